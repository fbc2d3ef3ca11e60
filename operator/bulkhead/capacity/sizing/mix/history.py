"""A usage history: how many GPUs were wanted when, and for how long each level held.

A sample holds until the next one. Where the next is far later than usual, the time between is a gap: nothing is known
of it, so it is left out and not taken for zero.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from fractions import Fraction
from itertools import accumulate, pairwise
from math import lcm
from pathlib import Path
from statistics import median_low

from bulkhead.capacity.sizing.steps import Exact, Working, count, percent, show
from bulkhead.capacity.tables.columns import CLUSTER, GPU_MODEL, Column
from bulkhead.capacity.tables.table import Reading, Row, read_table
from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.source import MIB

LIMIT = 64 * MIB
MAX_GPUS = 10_000_000
_FORTNIGHT = 14 * 86_400
_COUNTED_IN = {"hour": 3600, "minute": 60, "day": 86_400}
_TIME_COLUMNS = ("timestamp", "datetime", "date", "ts", "start", "period", *_COUNTED_IN)
_NOT_DEMAND = "util|mem|temp|power|hour|second|cost|price|percent|%|model|type|product|idle|free|spare|avail"
_SOME_GPUS = rf"(?!.*({_NOT_DEMAND})).*gpus?(?![a-z]).*"
_OTHER_UNIT = re.compile(r"milli ?_?gpu|gpus?[ _-]?(milli|node|second|minute|hour|day)", re.IGNORECASE)
_FIRST_DATE = 10**9

Samples = dict[int, Exact]
"""GPUs by Unix second, or by seconds from the start where the history has no dates."""


def read_samples(
    path: Path | str,
    gpus_columns: Sequence[str],
    working: Working,
    *,
    time_column: str | None = None,
    sum_repeats: bool = False,
    day_first: bool | None = None,
    where: Sequence[tuple[str, str]] = (),
    check_model: Callable[[str], None] = lambda name: None,
) -> Samples:
    """Several columns are added up, and with `sum_repeats` so are rows of one instant, such as one for each team.

    With no `gpus_columns`, the column is `gpus`, or else the only one whose heading speaks of GPUs.
    `check_model` is called with each GPU model that the rows name.
    """
    if len({values.key(name) for name in gpus_columns}) < len(gpus_columns):
        raise BulkheadError("a --gpus-column is given twice, which would count its GPUs twice. Give each once.")
    time = Column(time_column) if time_column else Column("time", _TIME_COLUMNS)
    wanted = [Column(name) for name in gpus_columns] or [Column("gpus", pattern=_SOME_GPUS)]
    unlike = (
        replace(GPU_MODEL, uniform=True),
        Column("model", ("model name",), required=False, uniform=True),
        replace(CLUSTER, uniform=not sum_repeats),
    )
    reading = Reading(day_first, where, working.warn)
    table = read_table(path, [replace(time, units="ms|s"), *wanted, *unlike], limit=LIMIT, reading=reading)
    for model in filter(None, table.distinct(GPU_MODEL.name) if GPU_MODEL.name in table.sql else ()):
        check_model(model)
    gpus_columns = [column.name for column in wanted]
    samples: Samples = {}
    empty = partial = repeats = 0
    for row in table:
        given = [name for name in gpus_columns if row.text(name).casefold() not in values.NO_VALUE]
        if not given:
            empty += 1
            continue
        partial += len(given) < len(gpus_columns)
        at, gpus = _second(row, time.name), sum(_gpus(row, name) for name in given)
        if at not in samples:
            samples[at] = gpus
        elif sum_repeats:
            samples[at] += gpus
        elif samples[at] == gpus:
            repeats += 1
        else:
            raise row.error(
                f"{values.quoted(row.text(time.name))} came before with another value. If each row is one team's or "
                "pool's share, pass --sum-repeats. If the clocks went back, give the times an offset. "
                "If another column has the full time, name it with --time-column."
            )
    if not samples:
        raise BulkheadError(f"{table.name} has no number under {', '.join(gpus_columns)}. Check --gpus-column.")
    for name in gpus_columns:
        _check_counts_gpus(table.headings[name], table.name, samples)
    if empty:
        working.warn(f"left out {count(empty, 'row')} with no number of GPUs.")
    if partial:
        working.warn(f"an empty cell beside a number counts as no GPUs, in {count(partial, 'row')}.")
    if repeats:
        working.warn(f"left out {count(repeats, 'row')} with the time and value of another. --sum-repeats adds them.")
    table.warn_of_unused()
    return samples


def _check_counts_gpus(heading: str, file: str, samples: Samples) -> None:
    """GPU-hours are a number of GPUs only where the samples are an hour apart."""
    if not (unit := _OTHER_UNIT.search(heading)):
        return
    interval = median_low([later - at for at, later in pairwise(sorted(samples))] or [0])
    if values.SECONDS.get((unit[1] or "").lower()) != interval:
        raise BulkheadError(
            f"{file}: the column {values.quoted(heading)} does not count GPUs in use. "
            "Convert its values, and name it gpus."
        )


def _second(row: Row, column: str) -> int:
    """A date, or a count under a heading such as `hour`."""
    text = row.text(column)
    if len(text) < 8 and text.isdigit() and (unit := _COUNTED_IN.get(values.key(row.heading(column)).rstrip("s"))):
        return row.whole(column) * unit
    return round(row.timestamp(column).timestamp())


def origin(second: int) -> datetime | None:
    return datetime.fromtimestamp(second, UTC) if _FIRST_DATE <= second < 4 * _FIRST_DATE else None


def _gpus(row: Row, column: str) -> Exact:
    gpus: Exact = row.whole(column) if row.text(column).isdigit() else row.number(column)
    if not 0 <= gpus <= MAX_GPUS:
        raise row.error(f"{row.heading(column)} is {row.text(column)}, and must be from 0 to {MAX_GPUS:,} GPUs.")
    return gpus


class Curve:
    """The load-duration curve: the history sorted by level, with running sums that answer in logarithmic time."""

    def __init__(self, seconds_at: Iterable[tuple[Exact, int]]) -> None:
        pairs = sorted(seconds_at, key=lambda pair: (float(pair[0]), pair[0]))
        self.levels = [level for level, _ in pairs]
        self._seconds_below = [0, *accumulate(seconds for _, seconds in pairs)]
        self._work_below = [0, *accumulate(level * seconds for level, seconds in pairs)]
        self.seconds = self._seconds_below[-1]
        self.peak = self.levels[-1]
        self.mean = Fraction(self._work_below[-1], self.seconds)

    @staticmethod
    def stacked(curves: "Sequence[Curve]") -> "Curve":
        """Several demands whose busy times coincide: each percentile is the sum of theirs."""
        whole = lcm(*(curve.seconds for curve in curves))
        rises: dict[int, Exact] = defaultdict(int)
        for curve in curves:
            for below, (lower, level) in zip(curve._seconds_below, pairwise([0, *curve.levels]), strict=False):
                rises[below * whole // curve.seconds] += level - lower
        edges = sorted(rises)
        lengths = (later - at for at, later in pairwise([*edges, whole]))
        return Curve(zip(accumulate(rises[at] for at in edges), lengths, strict=True))

    def share_above(self, level: Exact) -> Fraction:
        """The share of the time in which demand is above the level."""
        return 1 - Fraction(self._seconds_below[bisect_right(self.levels, level)], self.seconds)

    def excess(self, level: Exact) -> Fraction:
        """The mean of the demand that is above the level."""
        at = bisect_right(self.levels, level)
        above = self._work_below[-1] - self._work_below[at] - level * (self.seconds - self._seconds_below[at])
        return Fraction(above, self.seconds)

    def percentile(self, share: Exact) -> Exact:
        """The lowest level that demand stays within for this share of the time."""
        return self.levels[max(bisect_left(self._seconds_below, share * self.seconds) - 1, 0)]


@dataclass(frozen=True)
class History:
    """Samples of GPUs in use, the usual seconds between them, and their load-duration curve."""

    samples: Sequence[tuple[int, Exact]]
    """In order of time."""
    interval: int
    curve: Curve

    @property
    def hours(self) -> Fraction:
        """The time for which usage is known."""
        return Fraction(self.curve.seconds, 3600)


def _date(second: int) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if (moment := origin(second)) else f"hour {show(Fraction(second, 3600))}"


def _span(seconds: int) -> str:
    unit, length = next((each for each in (("day", 86_400), ("hour", 3600)) if seconds >= each[1]), ("minute", 60))
    return count(Fraction(round(Fraction(seconds * 10, length)), 10) or Fraction(seconds, length), unit)


def history_of(samples: Samples, working: Working, *, zeros_are_gaps: bool = False) -> History:
    times = sorted(samples)
    if len(times) < 2:
        raise BulkheadError("the history has fewer than two samples, so it covers no time. Give a fortnight or more.")
    interval = median_low(later - at for at, later in pairwise(times))
    kept = [(at, samples[at]) for at in times if samples[at] or not zeros_are_gaps]
    if not any(gpus for _, gpus in kept):
        raise BulkheadError("the history shows no GPU in use, so there is nothing to buy. Check the column or query.")
    seconds_at: Counter[Exact] = Counter()
    gaps = []
    for at, gpus, length in _lengths(kept, interval):
        # Half an interval of slack allows for jitter, and for the 25-hour day of a daily series.
        if 2 * length > 3 * interval:
            gaps.append((length - interval, at + interval))
            length = interval
        seconds_at[gpus] += length
    history = History(kept, interval, Curve(seconds_at.items()))
    working.step(
        "History",
        f"{len(kept):,} samples, {_span(interval)} apart, {_date(kept[0][0])} to {_date(kept[-1][0])}",
        f"{show(history.hours)} h",
    )
    _check(history, gaps, seconds_at[0], working)
    return history


def _lengths(samples: Sequence[tuple[int, Exact]], interval: int) -> Iterator[tuple[int, Exact, int]]:
    yield from ((at, gpus, later - at) for (at, gpus), (later, _) in pairwise(samples))
    yield *samples[-1], interval


def _check(history: History, gaps: Sequence[tuple[int, int]], zero_seconds: int, working: Working) -> None:
    curve = history.curve
    if curve.seconds < _FORTNIGHT:
        working.warn(
            f"the history covers {_span(curve.seconds)}, less than a fortnight, so it may miss the weekly cycle. "
            "Gather more before you commit to a term."
        )
    if gaps:
        missing, (longest, began) = sum(length for length, _ in gaps), max(gaps)
        working.warn(
            f"the history has {count(len(gaps), 'gap')}, {_span(missing)} in all "
            f"({percent(Fraction(missing, missing + curve.seconds))}); the longest is {_span(longest)} from "
            f"{_date(began)}. Gaps are left out, not counted as zero."
        )
    # Zeros under a load that otherwise stays high are more likely an outage of the meter than of the work.
    zeros = Fraction(zero_seconds, curve.seconds)
    if 0 < zeros < Fraction(1, 4) and (low := curve.percentile(zeros + (1 - zeros) / 20)) > curve.mean / 4:
        working.warn(
            f"usage reads zero for {_span(zero_seconds)} ({percent(zeros)}), though it otherwise seldom falls below "
            f"{show(low)} GPUs. These may be gaps in the record. They count as zero; --zeros-are-gaps leaves them out."
        )
    if history.interval > 3600:
        working.warn(
            f"samples are {_span(history.interval)} apart. If they are averages they hide the peaks, and the mix "
            "commits to too much. Use hourly samples or finer."
        )
