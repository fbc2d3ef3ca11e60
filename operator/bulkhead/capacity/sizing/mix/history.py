"""A usage history: how many GPUs were wanted when, and for how long each level held.

A sample holds until the next one. Where the next is far later than usual, the time between is a gap: nothing is known
of it, so it is left out and not taken for zero.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from bulkhead.capacity.sizing.buying.demand import Curve
from bulkhead.capacity.sizing.steps import Exact, Working, count, percent, show, show_seconds
from bulkhead.capacity.tables.columns import CLUSTER, DATE, GPU_MODEL, TIME_UNITS, Column
from bulkhead.capacity.tables.table import Reading, Row, read_table
from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.source import MIB

LIMIT = 64 * MIB
MAX_GPUS = 10_000_000
_FORTNIGHT = 14 * 86_400
_TIMES = ("timestamp", "datetime", "hour", "date", "ts", "start", "start time", "period", "minute", "day")
_NOT_DEMAND = "util|mem|temp|power|hour|second|cost|price|percent|%|model|type|product|idle|free|spare|avail"
_SOME_GPUS = rf"(?!.*({_NOT_DEMAND})).*gpus?(?![a-z]).*"
_OTHER_UNIT = re.compile(r"milli ?_?gpu|gpus?[ _-]?(milli|node|second|minute|hour|day)", re.IGNORECASE)
_GPUS = Column("gpus", pattern=_SOME_GPUS)
COLUMNS = (
    _GPUS,
    Column("time", _TIMES, units=TIME_UNITS, is_instant=True),
    DATE,
    replace(GPU_MODEL, uniform=True),
    Column("model", ("model name",), required=False, uniform=True),
    CLUSTER,
)

Samples = dict[int, Exact]
"""GPUs by Unix second, or by seconds from the start where the history has no dates."""


def read_samples(
    path: Path | str,
    reading: Reading,
    working: Working,
    sum_repeats: bool = False,
    check_model: Callable[[str], None] = lambda name: None,
) -> Samples:
    """Several columns of GPUs are added up, and with `sum_repeats` so are rows of one instant, such as each team's.

    `check_model` is called with each GPU model that the rows name.
    """
    named = reading.headings.get(_GPUS.field, ())
    if len(set(map(values.key, named))) < len(named):
        raise BulkheadError("a --gpus-column is given twice, which would count its GPUs twice. Give each once.")
    wanted = [Column(f"gpus {heading}", role="gpus", heading=heading) for heading in named] or [_GPUS]
    columns = [*wanted, *COLUMNS[1:-1], replace(CLUSTER, uniform=not sum_repeats)]
    table = read_table(path, columns, reading, working.warn, limit=LIMIT)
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
        at, gpus = _second(row), sum(_gpus(row, name) for name in given)
        if at not in samples:
            samples[at] = gpus
        elif sum_repeats:
            samples[at] += gpus
        elif samples[at] == gpus:
            repeats += 1
        else:
            raise row.error(
                f"{values.quoted(row.text('time'))} came before with another value. If each row is one team's or "
                "pool's share, pass --sum-repeats. If the clocks went back, give the times an offset. "
                "If another column has the full time, name it with --time-column."
            )
    if not samples:
        raise BulkheadError(f"{table.name} has no number of GPUs. Check --gpus-column.")
    for name in gpus_columns:
        _check_counts_gpus(table.headings[name], table.name, samples)
        if short := next(table.rows(f"{table.filter} AND regexp_matches({table.sql[name]}, '[kK] *$')"), None):
            working.warn(f"numbers like {short.text(name)} are rounded. Export unformatted values for an exact answer.")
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


def _second(row: Row) -> int:
    """A date, or a count of the unit that a heading such as `hour`, or the user, names."""
    if (unit := row.time_unit("time")) and re.fullmatch(r"\d{1,7}(\.\d+)?", row.text("time")):
        return round(row.number("time") * values.SECONDS[unit])
    return round(row.timestamp("time").timestamp())


def _gpus(row: Row, column: str) -> Exact:
    text = row.text(column)
    gpus = row.whole(column) if text.isdigit() else row.parse(column, lambda _: values.scaled(text, row.mark(text)))
    if not 0 <= gpus <= MAX_GPUS:
        raise row.error(f"{row.heading(column)} is {text}, and must be from 0 to {MAX_GPUS:,} GPUs.")
    return gpus


@dataclass(frozen=True)
class Usage:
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
    return (
        f"{moment:%Y-%m-%d %H:%M}" if (moment := values.from_epoch(second)) else f"hour {show(Fraction(second, 3600))}"
    )


def history_of(samples: Samples, working: Working, *, zeros_are_gaps: bool = False) -> Usage:
    times = sorted(samples)
    if len(times) < 2:
        raise BulkheadError("the history has fewer than two samples, so it covers no time. Give a fortnight or more.")
    interval = median_low(later - at for at, later in pairwise(times))
    kept = [(at, samples[at]) for at in times if samples[at] or not zeros_are_gaps]
    if not any(gpus for _, gpus in kept):
        raise BulkheadError("the history shows no GPU in use, so there is nothing to buy. Check the column or query.")
    seconds_at: Counter[Exact] = Counter()
    gaps = []
    for (at, gpus), (later, _) in pairwise([*kept, (kept[-1][0] + interval, 0)]):
        # Half an interval of slack allows for jitter, and for the 25-hour day of a daily series.
        if 2 * (length := later - at) > 3 * interval:
            gaps.append((length - interval, at + interval))
            length = interval
        seconds_at[gpus] += length
    history = Usage(kept, interval, Curve(seconds_at.items()))
    working.step(
        "History",
        f"{len(kept):,} samples, {show_seconds(interval)} apart, {_date(kept[0][0])} to {_date(kept[-1][0])}",
        f"{show(history.hours)} h",
    )
    _check(history, gaps, seconds_at[0], working)
    return history


def _check(history: Usage, gaps: Sequence[tuple[int, int]], zero_seconds: int, working: Working) -> None:
    curve = history.curve
    if curve.seconds < _FORTNIGHT:
        working.warn(
            f"the history covers {show_seconds(curve.seconds)}, less than a fortnight, so it may miss the weekly "
            "cycle. Gather more before you commit to a term."
        )
    if gaps:
        missing, (longest, began) = sum(length for length, _ in gaps), max(gaps)
        working.warn(
            f"the history has {count(len(gaps), 'gap')}, {show_seconds(missing)} in all "
            f"({percent(Fraction(missing, missing + curve.seconds))}); the longest is {show_seconds(longest)} from "
            f"{_date(began)}. Gaps are left out, not counted as zero."
        )
    # Zeros under a load that otherwise stays high are more likely an outage of the meter than of the work.
    zeros = Fraction(zero_seconds, curve.seconds)
    if 0 < zeros < Fraction(1, 4) and (low := curve.percentile(zeros + (1 - zeros) / 20)) > curve.mean / 4:
        working.warn(
            f"usage reads zero for {show_seconds(zero_seconds)} ({percent(zeros)}), though it otherwise seldom falls "
            f"below {show(low)} GPUs. These may be gaps in the record. They count, unless you pass --zeros-are-gaps."
        )
    if history.interval > 3600:
        working.warn(
            f"samples are {show_seconds(history.interval)} apart. If they are averages they hide the peaks, and the "
            "mix commits to too much. Use hourly samples or finer."
        )
