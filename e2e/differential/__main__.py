"""`python -m e2e.differential [--cases 500] [--seed 0]`: does FailoverReady agree with kube-scheduler?"""

import argparse
import sys
from collections import Counter

from bulkhead.sandbox.cluster import Sandbox
from e2e.differential.trial import run
from e2e.harness import Cluster

BATCH = 40
MOST_FALSE_ALARMS = 0.02


def main():
    parser = argparse.ArgumentParser(description="Compare FailoverReady with what kube-scheduler then does.")
    parser.add_argument("--cases", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0, help="The first case. Each later one has the next seed.")
    options = parser.parse_args()
    trials, seed = [], options.seed
    while (left := options.cases - len(trials)) > 0:
        seeds = range(seed, seed := seed + min(BATCH, left))
        with Sandbox.start(nodes=0) as sandbox:
            batch = run(Cluster(sandbox.kubeconfig, sandbox), seeds)
        for each in batch:
            if each.ready == bool(each.stuck):
                about = f"{each.case.name}, {each.case.count} {each.case.unit}, {sorted(each.case.features)}"
                print(f"False {each.ready}: {about}\n  {each.message}", *each.stuck, sep="\n  ")
        trials += batch
        print(f"{len(trials)} cases, to seed {seed - 1}", flush=True)
    outcomes = Counter((each.ready, not each.stuck) for each in trials)
    print(f"True, and every failure was absorbed: {outcomes[True, True]}")
    print(f"False, and some replacement did not bind: {outcomes[False, False]}")
    print(f"False True: {outcomes[True, False]}\nFalse False: {outcomes[False, True]}")
    print("Cases with each feature:", dict(Counter(name for each in trials for name in each.case.features)))
    return int(outcomes[True, False] > 0 or outcomes[False, True] > MOST_FALSE_ALARMS * len(trials))


sys.exit(main())
