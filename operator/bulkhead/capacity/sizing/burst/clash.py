"""A second lower bound, for a wide gang that cannot dodge the other jobs.

A job with less slack than its length is certain to be running from its latest start to its earliest end. Wherever in
its window a gang goes, it runs beside some of those. Averages over a window, as in `bound`, do not see this.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

from bulkhead.capacity.sizing.burst.jobs import Job

_WIDEST = 100
"""Only so many jobs are tried, which keeps the time linear."""


@dataclass(frozen=True)
class Clash:
    """A job, and the load that it cannot avoid running beside."""

    job: Job
    gpus: int
    """The GPUs that the job itself holds."""
    beside: int
    """The GPUs that other jobs are certain to hold at some time while it runs."""


def worst_clash(jobs: Sequence[Job], gpus_per_node: int) -> Clash | None:
    """None if no job has a deadline."""
    due = [(job, job.deadline, job.gang(gpus_per_node).gpus) for job in jobs if job.deadline is not None]
    changes = Counter({0: 0})
    for job, deadline, gpus in due:
        if deadline - job.seconds < job.earliest + job.seconds:
            changes[deadline - job.seconds] += gpus
            changes[job.earliest + job.seconds] -= gpus
    cuts = sorted(changes)
    certain = list(accumulate(changes[at] for at in cuts))

    def clash(job: Job, deadline: int, gpus: int) -> Clash:
        own = range(deadline - job.seconds, job.earliest + job.seconds)
        within = range(bisect_right(cuts, job.earliest) - 1, bisect_left(cuts, deadline))
        pieces = [(max(cuts[n], job.earliest), certain[n] - gpus * (cuts[n] in own)) for n in within]
        levels = sorted({level for _, level in pieces})
        return Clash(
            job, gpus, levels[bisect_left(levels, True, key=partial(_has_room, pieces, deadline, job.seconds))]
        )

    widest = sorted(due, key=lambda entry: (-entry[2], -entry[0].seconds))[:_WIDEST]
    return max((clash(*entry) for entry in widest), key=lambda found: found.gpus + found.beside, default=None)


def _has_room(pieces: Sequence[tuple[int, int]], end: int, seconds: int, limit: int) -> bool:
    """Whether the level stays within the limit for so many seconds on end. A piece is its start and its level."""
    since = None
    for start, level in (*pieces, (end, limit + 1)):
        if level <= limit:
            since = start if since is None else since
        elif since is not None and start - since >= seconds:
            return True
        else:
            since = None
    return False
