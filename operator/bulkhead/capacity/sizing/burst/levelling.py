"""An order of jobs that flattens the load, as a guide for the search. Nodes are ignored here, so it proves nothing.

Placing jobs by urgency alone lets a long job with slack sit on the coming peak. Here each job in turn moves to where it
adds least to a steep function of the load, on a grid that is coarse enough to keep the time linear.
"""

from collections.abc import Sequence
from itertools import accumulate
from operator import sub

from bulkhead.capacity.sizing.burst.jobs import Job

_CELLS_A_JOB = 100
_POWERS = (2, 2, 4, 4, 8, 8, 16, 16)
"""One sweep each: gentle ones spread the work, and steep ones then cut the peaks."""


def levelled(jobs: Sequence[Job]) -> list[Job]:
    """In order of their levelled starts. Jobs with no deadline come last."""
    due = [(job, job.deadline) for job in jobs if job.deadline is not None]
    due.sort(key=lambda pair: -pair[0].gpus * pair[0].seconds)
    if not due:
        return list(jobs)
    cells, span = _CELLS_A_JOB * len(due), max(deadline for _, deadline in due)
    cell = max(sum(deadline - job.earliest for job, deadline in due) // cells, span // (8 * cells), 1)
    load, starts = [0] * (span // cell + 2), dict[int, int]()
    for power in _POWERS:
        for index, (job, deadline) in enumerate(due):
            gpus, length = job.gpus, max(round(job.seconds / cell), 1)
            # A little slack is kept back, for the waits that whole nodes will add.
            latest = deadline - job.seconds - (deadline - job.seconds - job.earliest) // 16
            first, last = round(job.earliest / cell), round(latest / cell)
            if (at := starts.get(index)) is not None:
                load[at : at + length] = [level - gpus for level in load[at : at + length]]
            added = [0, *accumulate((level + gpus) ** power - level**power for level in load[first : last + length])]
            costs = list(map(sub, added[length:], added))
            at = starts[index] = first + costs.index(min(costs))
            load[at : at + length] = [level + gpus for level in load[at : at + length]]
    ordered = [due[index][0] for index in sorted(starts, key=starts.__getitem__)]
    return ordered + [job for job in jobs if job.deadline is None]
