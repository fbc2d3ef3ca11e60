"""The period under review, cut into the intervals in which it is priced and drawn."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from bulkhead.capacity.report.prometheus import DAY, HOUR, MINUTE, moment
from bulkhead.errors import BulkheadError

MAX_DAYS = 400
_MOST_INTERVALS = 130
_WIDTHS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, DAY, 7 * DAY)


def date(milliseconds: int) -> str:
    return f"{moment(milliseconds):%Y-%m-%d %H:%M}"


@dataclass(frozen=True)
class Period:
    """The start and end of a report, in Unix milliseconds."""

    start: int
    end: int

    def __post_init__(self) -> None:
        if self.start >= self.end:
            raise BulkheadError(f"--from ({date(self.start)} UTC) must be before --to, and before now.")
        if self.length > MAX_DAYS * DAY:
            raise BulkheadError(f"the period is longer than the limit of {MAX_DAYS} days. Report on it in parts.")

    @property
    def length(self) -> int:
        return self.end - self.start

    @cached_property
    def edges(self) -> list[int]:
        width = next(width for width in _WIDTHS if width * _MOST_INTERVALS >= self.length)
        return [*range(self.start, self.end, width), self.end]

    def overlaps(self, start: int, end: int) -> Iterator[tuple[int, float]]:
        """Each interval that this span touches, by index, with the hours that they share."""
        for index in range(max(bisect_right(self.edges, start) - 1, 0), len(self.edges) - 1):
            if (shared := min(end, self.edges[index + 1]) - max(start, self.edges[index])) <= 0:
                return
            yield index, shared / HOUR
