"""Finds the fewest nodes on which it can schedule every job by its deadline.

The problem is NP-hard. For one pool size, jobs are placed in some order, each as early as it fits; a job that comes
out late moves up the order, and the next round tries again. The size is found by bisection from the lower bound. Effort
is counted in steps and the shuffles are seeded, so the same list gives the same answer everywhere.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low

from bulkhead.capacity.sizing.burst.dependencies import prerequisites_first
from bulkhead.capacity.sizing.burst.jobs import Job
from bulkhead.capacity.sizing.burst.levelling import levelled
from bulkhead.capacity.sizing.burst.timeline import Timeline
from bulkhead.errors import BulkheadError

MAX_NODES = 4096
_EFFORT = 2_000_000
"""What one pool size gets, in the timeline's steps: a fraction of a second."""
_TO_THE_SECOND_UP_TO = 500
_GRAINS = (1, 10, 60, 300, 900, 1800, 3600)


@dataclass(frozen=True)
class Booking:
    """When a job starts, and on which nodes."""

    job: Job
    start: int
    nodes: tuple[int, ...]

    @property
    def end(self) -> int:
        return self.start + self.job.seconds


def smallest_pools(
    jobs: Sequence[Job], gpus_per_node: Mapping[str, int], at_least: Mapping[str, int]
) -> tuple[dict[str, int], list[Booking]]:
    """The nodes of each GPU model, and the schedule on them. `at_least` must hold each model's largest gang.

    Models are sized in turn, each with those before it at their size and those after it unlimited.
    """
    orders = [levelled(jobs), *(sorted(jobs, key=key) for key in _ORDERS)]
    sizes: dict[str, int] = {}
    best: list[Booking] = []

    def attempt(model: str, nodes: int) -> list[Booking] | None:
        return _schedule(orders, sizes | {model: nodes}, gpus_per_node) if nodes <= MAX_NODES else None

    for model, least in at_least.items():
        failed, nodes, stride = least - 1, least, max(least // 16, 1)
        while (found := attempt(model, nodes)) is None:
            if nodes >= MAX_NODES:
                raise BulkheadError(f"these jobs need more than the limit of {MAX_NODES:,} nodes. Size them in parts.")
            failed, nodes, stride = nodes, min(nodes + stride, MAX_NODES), stride * 2
        best = found
        while nodes - failed > 1:
            middle = (failed + nodes) // 2
            if (found := attempt(model, middle)) is None:
                failed = middle
            else:
                nodes, best = middle, found
        sizes[model] = nodes
        orders.insert(0, [placed.job for placed in best])  # It still works if the next model has enough nodes.
    return sizes, best


def _grain(jobs: Sequence[Job]) -> int:
    """Long lists book time in steps of about a thirtieth of a typical job."""
    if len(jobs) <= _TO_THE_SECOND_UP_TO:
        return 1
    typical = median_low(job.seconds for job in jobs)
    return max(grain for grain in _GRAINS if grain == 1 or grain * 30 <= typical)


def _due(job: Job) -> float:
    return math.inf if job.deadline is None else job.deadline


def _latest_start(job: Job) -> float:
    return _due(job) - job.seconds


# These follow the levelled order. Best first, as hack/bench_burst.py measures them: a long list has effort for one.
_ORDERS: tuple[Callable[[Job], tuple[float, ...]], ...] = (
    lambda job: (_latest_start(job), not job.must_finish, -job.gpus),
    lambda job: (_latest_start(job) - 1800 * math.log2(job.gpus or 1),),
    lambda job: (_due(job), -job.gpus, job.earliest),
    lambda job: (job.deadline is None, -job.gpus, _latest_start(job)),
)


def _schedule(
    orders: Sequence[list[Job]], sizes: Mapping[str, int], gpus_per_node: Mapping[str, int]
) -> list[Booking] | None:
    jobs = orders[0]
    grain, chance, effort = _grain(jobs), random.Random(0), 0
    gangs = {id(job): job.gang(gpus_per_node[job.model]) for job in jobs if job.gpus and job.model in sizes}

    def attempt(order: list[Job]) -> tuple[list[Booking], list[int]]:
        """The schedule in the order of placing, and the positions in `order` of its late jobs."""
        nonlocal effort
        timelines = {model: Timeline(nodes, gpus_per_node[model], grain) for model, nodes in sizes.items()}
        placed, late, ends = [], [], dict[str, int]()
        for at in prerequisites_first(order):
            job, nodes = order[at], tuple[int, ...]()
            start = max(job.earliest, *(ends[name] for name in job.after)) if job.after else job.earliest
            if gang := gangs.get(id(job)):
                start, nodes = timelines[job.model].place(gang, start, job.seconds)
            placed.append(Booking(job, start, nodes))
            ends[job.name] = max(ends.get(job.name, 0), start + job.seconds)
            if start + job.seconds > _due(job):
                late.append(at)
        effort += sum(timeline.effort for timeline in timelines.values()) + 30 * len(order)
        return placed, late

    tried = []
    for order in orders:
        placed, late = attempt(order)
        if not late:
            return placed
        tried.append((order, late))
        if effort > _EFFORT and len(tried) > 1:
            return None
    order, late = min(tried, key=lambda pair: len(pair[1]))
    while effort < min(_EFFORT, 2_000 * len(jobs) ** 2):
        # Each late job jumps ahead, by anything from one place to all the way.
        ranks = [float(at) for at in range(len(order))]
        for at in late:
            ranks[at] -= (at + 1) ** chance.random() + 0.5
        for _ in range(chance.randrange(3)):
            at = chance.randrange(len(order))
            ranks[at] += chance.choice((-1, 1)) * (len(order) ** chance.random() + 0.5)
        changed = [job for _, job in sorted(zip(ranks, order, strict=True), key=lambda pair: pair[0])]
        placed, now_late = attempt(changed)
        if not now_late:
            return placed
        if len(now_late) <= len(late) or chance.random() < 0.2:
            order, late = changed, now_late
    return None
