"""`python -m e2e.soak [--faults 1000] [--seed 1]`"""

import argparse
import shutil
import sys
import tempfile
from statistics import median

import pytest

from bulkhead.sandbox.cluster import Sandbox
from e2e.harness import Cluster
from e2e.soak.run import NODES, soak


def spread(seconds):
    return f"median {median(seconds):.1f} s, longest {max(seconds):.1f} s" if seconds else "none"


def report(outcome):
    verdict = outcome.verdict
    print(f"\nFaults: {outcome.faults.total()}")
    for name, count in outcome.faults.most_common():
        print(f"  {count:4} {name.replace('_', ' ')}")
    print(f"Operator at work again: {spread(outcome.resumption_seconds)}")
    print(f"Convergence: {spread(outcome.convergence_seconds)}")
    print(f"Placements: {verdict.placements}. Evictions: {verdict.evictions}. Loans: {outcome.loans}.")
    print(f"Borrowers gone on time: {verdict.borrowers_judged}. Late in an outage: {verdict.borrowers_excused}.")
    print(
        f"Intruders while the guards were removed: {len(verdict.intruder_seconds)}; {spread(verdict.intruder_seconds)}"
    )
    print(*(f"{case.capitalize()}: {count}." for case, count in sorted(verdict.seen.items())))
    print(f"Violations: {len(verdict.violations)}", *verdict.violations, sep="\n  ")


def main():
    parser = argparse.ArgumentParser(description="Inject faults into a sandbox, and check the promises throughout.")
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kubernetes", help="A version, or a folder of programs, as for `bulkhead sandbox up`.")
    options = parser.parse_args()
    passed = False
    with Sandbox.start(nodes=NODES, kubernetes=options.kubernetes, operator=False) as sandbox:
        try:
            cluster = Cluster(sandbox.kubeconfig, sandbox)
            outcome = soak(cluster, options.faults, options.seed, lambda line: print(line, flush=True))
            report(outcome)
            passed = not outcome.verdict.violations
        except pytest.fail.Exception as failure:
            print(failure)
        finally:
            if not passed:
                kept = shutil.copytree(sandbox.home.logs, tempfile.mkdtemp(prefix="bulkhead-soak-"), dirs_exist_ok=True)
                print(f"The logs and the recording are in {kept}.")
    return 0 if passed else 1


sys.exit(main())
