"""A compressed day of serving and training, on four clusters that differ only in how they share their GPUs.

The clusters go through the day side by side and take turns to scale, so a busy machine slows them all alike.
"""

import csv
import math
import time
from collections import Counter
from contextlib import ExitStack
from datetime import datetime
from statistics import median

from bulkhead.sandbox.cluster import Sandbox
from e2e.bench import splits
from e2e.bench.day_cluster import CEILING, NODES, DayCluster, limit
from e2e.bench.measure import show
from e2e.harness import Cluster, eventually

STEPS = 24
WAVE = [round(11 - 5 * math.cos(2 * math.pi * step / STEPS)) for step in range(STEPS)]
"""The replicas at each step: from 6 to 16, and back."""
GANG = 4
QUIET = 2.0
"""The seconds without a change that end a step. The API server loads a changed policy within one."""
_TURN = 0.3
"""The seconds without a change after which the next cluster may scale."""
_SPLITS = {
    "Node pools by hand: the peak and one spare": splits.by_hand,
    "One shared pool in which serving preempts": splits.shared,
    "Bulkhead, as `init` writes it": splits.as_init_writes_it,
    "Bulkhead, as `init --lend` writes it, approved": splits.with_one_borrow,
}
_GOALS = {splits.as_init_writes_it: (0.73, 0, 24), splits.with_one_borrow: (0.90, 12, 22)}
"""On the wave: the least share of the limit, the most pods stopped, and the fewest steps with an empty node."""


def day(trace):
    yield from _table("The wave", WAVE, 1, _GOALS)
    if trace:
        yield from _table(f"Azure's trace, with gangs of {GANG} pods", shape_of(trace), GANG, {})
    else:
        yield "\nThe day on Azure's trace was skipped: it needs --trace."


def shape_of(trace):
    """The replicas at each step, in proportion to the requests of that part of the trace. The busiest needs all."""
    with trace.open(encoding="utf-8-sig") as file:
        times = [datetime.fromisoformat(row["TIMESTAMP"]) for row in csv.DictReader(file)]
    first, span = min(times), max(times) - min(times)
    requests = Counter(min(STEPS - 1, int(STEPS * (at - first) / span)) for at in times)
    return [max(1, math.ceil(CEILING * requests[step] / max(requests.values()))) for step in range(STEPS)]


def _table(title, replicas, gang, goals):
    with ExitStack() as stack:
        clusters = {}
        for split in _SPLITS.values():
            sandbox = stack.enter_context(Sandbox.start(nodes=NODES, operator=split in _GOALS))
            cluster = Cluster(sandbox.kubeconfig, sandbox)
            clusters[split] = stack.enter_context(DayCluster(cluster, split, replicas[0], gang))
        outcomes = _run(list(clusters.values()), replicas)
    floor = clusters[splits.shared].scale_ups
    yield f"\n{title}. Replicas: {' '.join(map(str, replicas))}\n"
    columns = ["", "Training's share of the limit", "Pods stopped", *["Gangs stopped"] * (gang > 1)]
    columns += ["Steps with an empty node", "Scale-up, median", "Slowest", "Goals"]
    yield f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|"
    for name, split in _SPLITS.items():
        cluster, missed = clusters[split], []
        gpus, empty = map(sum, zip(*outcomes[cluster], strict=True))
        share, seconds = gpus / sum(map(limit, replicas)), cluster.scale_ups
        if split in goals:
            least, most, spares = goals[split]
            missed += [f"a share of {least}"] * (share < least) + [f"{most} stopped"] * (cluster.stopped > most)
            missed += [f"{spares} steps"] * (empty < spares)
        missed += ["the shared pool's scale-up"] * (median(seconds) > median(floor))
        verdict = "" if split not in _GOALS else f"missed {', '.join(missed)}" if missed else "met"
        cells = [name, f"{share:.3f}", cluster.stopped * gang, *[cluster.stopped] * (gang > 1)]
        cells += [empty, show(median(seconds)), show(max(seconds)), verdict]
        yield f"| {' | '.join(map(str, cells))} |"


def _run(clusters, replicas):
    def settle():
        return all([cluster.is_settled(QUIET) for cluster in clusters])  # noqa: C419 - each must feed its queue

    outcomes = {cluster: [] for cluster in clusters}
    eventually(settle, "the start of the day", 180)
    for step, number in enumerate(replicas):
        first = step % len(clusters)
        for cluster in (*clusters[first:], *clusters[:first]):
            cluster.scale(number)
            eventually(lambda c=cluster: c.is_serving() and time.time() - c.changed_at > _TURN, "the new replicas")
        eventually(settle, f"the end of step {step}", 120)
        for cluster in clusters:
            outcomes[cluster].append(cluster.outcome())
    return outcomes
