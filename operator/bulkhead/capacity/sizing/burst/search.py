"""Finds the fewest nodes on which it can schedule every job by its deadline.

The problem is NP-hard. For one pool size, jobs are placed in some order, each as early as it fits; a job that comes
out late moves up the order, and the next round tries again. The size is found by bisection from the lower bound. Effort
is counted in steps and the shuffles are seeded, so the same list gives the same answer everywhere.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median_low

from bulkhead.capacity.sizing.burst.jobs import Job
from bulkhead.capacity.sizing.burst.levelling import levelled
from bulkhead.capacity.sizing.burst.timeline import Gang, Timeline
from bulkhead.errors import BulkheadError

MAX_NODES = 4096
_EFFORT = 2_000_000
"""What one pool size gets, in the timeline's steps: a fraction of a second."""
_TO_THE_SECOND_UP_TO = 500
_GRAINS = (1, 10, 60, 300, 900, 1800, 3600)


@dataclass(frozen=True)
class Placement:
    job: Job
    start: int
    nodes: tuple[int, ...]

    @property
    def end(self) -> int:
        return self.start + self.job.seconds


def smallest_pool(jobs: Sequence[Job], gpus_per_node: int, at_least: int) -> tuple[int, list[Placement]]:
    """The number of nodes, and the schedule on them in order of start. `at_least` must hold the largest gang."""
    orders = [levelled(jobs), *(sorted(jobs, key=key) for key in _ORDERS)]
    failed, nodes, stride = at_least - 1, at_least, max(at_least // 16, 1)
    while nodes > MAX_NODES or (best := _schedule(orders, nodes, gpus_per_node)) is None:
        if nodes >= MAX_NODES:
            raise BulkheadError(f"these jobs need more than the limit of {MAX_NODES:,} nodes. Size them in parts.")
        failed, nodes, stride = nodes, min(nodes + stride, MAX_NODES), stride * 2
    while nodes - failed > 1:
        middle = (failed + nodes) // 2
        if (found := _schedule(orders, middle, gpus_per_node)) is None:
            failed = middle
        else:
            nodes, best = middle, found
    return nodes, sorted(best, key=lambda each: (each.start, each.nodes))


def _grain(jobs: Sequence[Job]) -> int:
    """Long lists book time in steps of about a thirtieth of a typical job."""
    if len(jobs) <= _TO_THE_SECOND_UP_TO:
        return 1
    typical = median_low(job.seconds for job in jobs)
    return max(each for each in _GRAINS if each == 1 or each * 30 <= typical)


def _due(job: Job) -> float:
    return math.inf if job.deadline is None else job.deadline


def _latest_start(job: Job) -> float:
    return _due(job) - job.seconds


# These follow the levelled order. Best first, as hack/bench_burst.py measures them: a long list has effort for one.
_ORDERS: tuple[Callable[[Job], tuple[float, ...]], ...] = (
    lambda job: (_latest_start(job), not job.must_finish, -job.gpus),
    lambda job: (_latest_start(job) - 1800 * math.log2(job.gpus),),
    lambda job: (_due(job), -job.gpus, job.earliest),
    lambda job: (job.deadline is None, -job.gpus, _latest_start(job)),
)


def _schedule(orders: Sequence[list[Job]], nodes: int, gpus_per_node: int) -> list[Placement] | None:
    jobs = orders[0]
    grain, chance, effort = _grain(jobs), random.Random(0), 0
    gangs = {gpus: Gang.of(gpus, gpus_per_node) for gpus in {job.gpus for job in jobs}}

    def attempt(order: list[Job]) -> tuple[list[Placement], list[int]]:
        """The schedule, and the positions of its late jobs."""
        nonlocal effort
        timeline = Timeline(nodes, gpus_per_node, grain)
        placed = [Placement(job, *timeline.place(gangs[job.gpus], job.earliest, job.seconds)) for job in order]
        effort += timeline.effort + 30 * len(order)
        return placed, [at for at, each in enumerate(placed) if each.end > _due(each.job)]

    tried = []
    for order in orders:
        placed, late = attempt(order)
        if not late:
            return placed
        tried.append((order, late))
        if effort > _EFFORT and len(tried) > 1:
            return None
    order, late = min(tried, key=lambda each: len(each[1]))
    while effort < min(_EFFORT, 2_000 * len(jobs) ** 2):
        # Each late job jumps ahead, by anything from one place to all the way.
        ranks = [float(at) for at in range(len(order))]
        for at in late:
            ranks[at] -= (at + 1) ** chance.random() + 0.5
        for _ in range(chance.randrange(3)):
            at = chance.randrange(len(order))
            ranks[at] += chance.choice((-1, 1)) * (len(order) ** chance.random() + 0.5)
        changed = [job for _, job in sorted(zip(ranks, order, strict=True), key=lambda each: each[0])]
        placed, now_late = attempt(changed)
        if not now_late:
            return placed
        if len(now_late) <= len(late) or chance.random() < 0.2:
            order, late = changed, now_late
    return None
