"""How many nodes no schedule can do without.

However early or late a job runs, some of it falls inside a given window. That work, summed over jobs and divided by
the window's length, needs GPUs. Every window gives a true bound, and so does every subset of the jobs: a short list
tries all windows, and a long one tries neighbourhoods of growing size, which keeps the time near linear.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from bulkhead.capacity.sizing.burst.jobs import Job

_ALL_WINDOWS_UP_TO = 200


@dataclass(frozen=True)
class Crowding:
    """A window, and the work that must fall in it, counted in slots of `slot_gpus` GPUs on one node."""

    start: int
    end: int
    slot_seconds: int
    slot_gpus: int
    slots_per_node: int

    @property
    def nodes(self) -> Fraction:
        return Fraction(self.slot_seconds, (self.end - self.start) * self.slots_per_node)


_Work = tuple[int, int, int, int]
"""Latest start, earliest start, seconds, slots."""


def most_crowded(jobs: Sequence[Job], gpus_per_node: int) -> Crowding | None:
    """None if no job has a deadline."""
    due = [(job, job.deadline, job.gang(gpus_per_node)) for job in jobs if job.deadline is not None]
    # Jobs of 3 GPUs leave 2 of every 8 unused. Counting in slots of 3 sees that, where counting GPUs does not.
    awkward = Counter(gang.gpus_each for _, _, gang in due if gpus_per_node % gang.gpus_each)
    found: list[Crowding] = []
    for slot in (1, *sorted(size for size, _ in awkward.most_common(3))):
        work = sorted(
            (deadline - job.seconds, job.earliest, job.seconds, gang.nodes * (gang.gpus_each // slot))
            for job, deadline, gang in due
            if gang.gpus_each >= slot
        )
        for start, near in _starts(work):
            found.append(Crowding(start, *_best_end(start, near), slot, gpus_per_node // slot))
    return max(found, key=lambda window: (window.nodes, window.end - window.start), default=None)


def _starts(work: list[_Work]) -> Iterator[tuple[int, list[_Work]]]:
    """Instants at which to open a window, each with the jobs to count in it."""
    if len(work) <= _ALL_WINDOWS_UP_TO:
        instants = {at for latest, earliest, seconds, _ in work for at in (latest, earliest, earliest + seconds)}
        yield from ((at, work) for at in sorted(instants))
        return
    yield min(earliest for _, earliest, _, _ in work), work
    reach = 16
    while reach < 8 * len(work):
        for index in range(0, len(work), min(reach, len(work)) // 8):
            near = work[max(index - reach, 0) : index + reach]
            yield from ((at, near) for at in work[index][:2])
        reach *= 8


def _best_end(start: int, work: list[_Work]) -> tuple[int, int]:
    """The end that makes the window fullest, and the work in it.

    As the end moves later, a job's share is nothing until its latest start, and then grows by a second a second until
    it is all that the job has left after `start` when run at its earliest.
    """
    changes = []
    for latest, earliest, seconds, slots in work:
        if (left := seconds if earliest >= start else earliest + seconds - start) > 0:
            begins = latest if latest > start else start
            changes += [(begins, slots), (begins + left, -slots)]
    best_end, best, total, rate, now = start + 1, 0, 0, 0, start
    for at, change in sorted(changes):
        total += rate * (at - now)
        rate, now = rate + change, at
        if total and total * (best_end - start) >= best * (at - start):
            best_end, best = at, total
    return best_end, best
