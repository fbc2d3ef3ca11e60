"""Jobs that wait for other jobs. A job waits for every job that has one of the names in its `after`."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from graphlib import CycleError, TopologicalSorter

from bulkhead.capacity.sizing.burst.jobs import Job
from bulkhead.capacity.sizing.steps import show
from bulkhead.errors import BulkheadError
from bulkhead.files import values


def prerequisites_first(jobs: Sequence[Job]) -> list[int]:
    """The jobs' positions in the same order, except that each is held back until its prerequisites have come."""
    if not any(job.after for job in jobs):
        return list(range(len(jobs)))
    left, waiting = Counter(job.name for job in jobs), [len(job.after) for job in jobs]
    dependants = defaultdict(list)
    for at, job in enumerate(jobs):
        for name in job.after:
            dependants[name].append(at)
    ready, order = [at for at, job in enumerate(jobs) if not job.after], []
    while ready:
        order.append(heapq.heappop(ready))
        left[name := jobs[order[-1]].name] -= 1
        for at in () if left[name] else dependants[name]:
            waiting[at] -= 1
            if not waiting[at]:
                heapq.heappush(ready, at)
    return order


def _check(jobs: Sequence[Job]) -> None:
    names, graph = {job.name for job in jobs}, TopologicalSorter[str]()
    for job in jobs:
        if unknown := [name for name in job.after if name not in names]:
            raise BulkheadError(
                f"{job.name} depends on {values.quoted(unknown[0])}, and no job has that name. Add it, or correct it."
            )
        graph.add(job.name, *job.after)
    try:
        graph.prepare()
    except CycleError as cycle:
        raise BulkheadError(f"these jobs wait for each other: {' → '.join(cycle.args[1])}. Remove one link.") from None


def narrowed(jobs: Sequence[Job]) -> list[Job]:
    """The jobs with what dependencies imply: later starts, earlier deadlines, and prerequisites that must finish."""
    _check(jobs)
    found, order = list(jobs), prerequisites_first(jobs)
    ends: dict[str, int] = defaultdict(int)
    for at in order:
        job = found[at] = replace(jobs[at], earliest=max([jobs[at].earliest, *(ends[name] for name in jobs[at].after)]))
        ends[job.name] = max(ends[job.name], job.earliest + job.seconds)
        if job.after and job.deadline is not None and (late := job.earliest + job.seconds - job.deadline) > 0:
            raise BulkheadError(
                f"{job.name} waits for {', '.join(job.after)}, and so ends at least {show(Fraction(late, 3600), 4)} h "
                "after its deadline on any pool. Move the deadline, or shorten the chain."
            )
    dues: dict[str, float] = defaultdict(lambda: math.inf)
    needed = set[str]()
    for at in reversed(order):
        job = found[at]
        due = min(dues[job.name], math.inf if job.deadline is None else job.deadline)
        must_finish = job.must_finish or job.name in needed
        found[at] = replace(job, deadline=None if due == math.inf else int(due), must_finish=must_finish)
        for name in job.after:
            dues[name] = min(dues[name], due - job.seconds)
        needed.update(job.after if must_finish else ())
    return found
