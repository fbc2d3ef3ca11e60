"""Reads demand over time: a log with one request a row, or a series of rates such as a dashboard exports.

A log may have tens of millions of rows. DuckDB converts the cells that are written in the usual ways, and only the
other rows go through Python.
"""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from bulkhead.capacity.sizing.steps import count, listed
from bulkhead.capacity.tables.columns import CLUSTER, DATE, TIME_UNITS, Column, unit_of
from bulkhead.capacity.tables.table import Reading, Row, Table, Warn, read_table
from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.source import MIB

if TYPE_CHECKING:
    import numpy as np

Integers: TypeAlias = "np.typing.NDArray[np.int64]"

LIMIT = 2048 * MIB
MAX_REQUESTS = 50_000_000
SECOND = 10**6

_TIMES = ("time", "arrival time", "arrival", "arrived at", "start time", "created at", "datetime", "date", "ts")
_NGINX_TIMES = ("time local", "time iso8601")
_INPUTS = ("context tokens", "prompt tokens", "request tokens", "num prefill tokens")
_OUTPUTS = ("generated tokens", "completion tokens", "response tokens", "num decode tokens")
_RATES = Column("rate", required=False, units=".*")
COLUMNS = (
    Column("timestamp", (*_TIMES, "created", *_NGINX_TIMES), units=TIME_UNITS, role="time", is_instant=True),
    DATE,
    Column("input tokens", (*_INPUTS, "input length", "input len", "prompt length", "prompt len"), required=False),
    Column("output tokens", (*_OUTPUTS, "output length", "output len"), required=False),
    Column("model", ("model name", "served model name", "model id"), required=False, uniform=True),
    CLUSTER,
    _RATES,
)
_TOKENS = ("input tokens", "output tokens")
_TOTALS = r"(n|num|number of|total|api|successful)([ _]\w+)?[ _]?(requests|calls)"
_COUNTS = Column("requests", ("request count", "count"), required=False, units=".*", pattern=_TOTALS)
_RATE = re.compile(
    r"^[qr]p[sm]\b|\bi?rate\(\S*request(?!\w*_(sum|bucket|tokens|bytes_total)\b)|req(uest)?s?[ _(]*(/|per)|"
    r"^request[ _]rate",
    re.IGNORECASE,
)
_PER = re.compile(r"(?:(?<=[a-z\s(])/|^/|per[ _]?|\b[qr]p(?=[sm]\b)|\breqp) *([a-z]+)")
_CELL = re.compile(r"(.*?\d) *(k|mil\b|) *([a-z][a-z/ ]*|/ *[a-z]+)?")
_ISO = r"[12]\d{3}-\d\d-\d\d[T ]([01]\d|2[0-3]):\d\d:[0-5]\d(\.\d+)?(Z| UTC|[+-][01]\d(:?[0-5]\d)?)?"
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_UNKNOWN, _UNREAD = -1, -2
_LONGEST = 366 * 86_400 * SECOND


@dataclass(frozen=True)
class Trace:
    """Requests in order of arrival, as three arrays of one length. Times are in microseconds."""

    at: Integers
    input_tokens: Integers
    output_tokens: Integers
    unit: str | None
    """The unit of a trace whose times are offsets, not dates."""
    uncounted: int = 0
    """Requests that lack a count of tokens which others have, as failed ones do. They are given the mean."""


@dataclass(frozen=True)
class RateSeries:
    """Samples of requests a second in order of time, which is in microseconds."""

    heading: str
    samples: list[tuple[int, Fraction]]
    unit: str | None


def _unit(first: Row, stated: str | None) -> str | None:
    """Dates and Unix times speak for themselves. Reading an offset in the wrong unit is wrong a thousandfold."""
    try:
        offset = values.number(first.text("timestamp"), ".")
    except values.BadValue:
        return None
    if values.from_epoch(offset):
        return None
    named = first.time_unit("timestamp")
    if stated and named and values.SECONDS[stated] != values.SECONDS[named]:
        raise first.error(f"the heading says that times are in {named}, and --time-unit says {stated}. Keep one.")
    # Mooncake's format, which load generators have taken up, counts milliseconds.
    mooncake = "ms" if values.key(first.heading("input tokens")) == "inputlength" else None
    if unit := named or mooncake:
        return unit
    raise first.error(
        f"the time {values.quoted(first.text('timestamp'))} has no unit. If times count from the start, pass "
        "--time-unit s or ms. If a spreadsheet turned dates into numbers, format them like 2025-01-31 14:00:00."
    )


def _time(row: Row, unit: str | None) -> int:
    if unit:
        at = int(row.number("timestamp") * values.SECONDS[unit] * SECOND)
    else:
        at = (row.timestamp("timestamp") - _EPOCH) // _MICROSECOND
    if abs(at) > 2**61:
        raise row.error("the time is out of range. Check it, and its unit.")
    return at


def _tokens(row: Row, column: str) -> int:
    tokens = _UNKNOWN if row.text(column).casefold() in values.NO_VALUE else row.whole(column)
    if tokens >= 10**9:
        raise row.error(f"{tokens:,} is too many tokens for one request. Check {row.heading(column)}.")
    return tokens


def _time_sql(table: Table, unit: str | None) -> str:
    """What `_time` gives for ISO 8601 and plain numbers, and NULL for any other spelling.

    No cast may fail, even in a branch that is not taken: DuckDB can move a repeated expression out of its CASE.
    """
    cell, decimals = table.sql["timestamp"], r"(\.\d+)?" if table.cells.separator == "," else ""
    if unit:
        if values.SECONDS[unit] > 1:
            return "NULL"
        places = len(str(values.SECONDS[unit] * SECOND)) - 1
        digits = f"split_part({cell}, '.', 1) || rpad(split_part({cell}, '.', 2), {places}, '0')"
        return rf"CASE WHEN regexp_full_match({cell}, '\d{{1,12}}{decimals}') THEN try_cast({digits} AS BIGINT) END"
    return (
        f"CASE WHEN regexp_full_match({cell}, '{_ISO}') THEN epoch_us(try_cast({cell} AS TIMESTAMPTZ)) "
        rf"WHEN regexp_full_match({cell}, '[1-3]\d{{9}}(\d{{3}}){{0,3}}{decimals}') "
        f"THEN try_cast(rpad(replace({cell}, '.', ''), 16, '0') AS BIGINT) END"
    )


def _tokens_sql(table: Table, column: str) -> str:
    cell = table.sql.get(column, "''")
    is_plain = rf"regexp_full_match({cell}, '\d{{1,9}}(\.0)?')"
    return f"CASE WHEN {cell} = '' THEN {_UNKNOWN} WHEN {is_plain} THEN try_cast({cell} AS INT) END"


def _requests(table: Table, unit: str | None) -> list[Integers]:
    """The times, input tokens and output tokens, in order of time."""
    usual = [_time_sql(table, unit), *(_tokens_sql(table, column) for column in _TOKENS)]
    selected = ", ".join(f"coalesce({sql}, {_UNREAD}) AS v{n}" for n, sql in enumerate(usual))
    query = f"SELECT {selected} FROM cells WHERE {table.filter} LIMIT {MAX_REQUESTS + 1}"
    arrays: list[Any] = list(table.cells.query(query).fetchnumpy().values())
    at, inputs, outputs = arrays
    if len(at) > MAX_REQUESTS:
        raise BulkheadError(f"{table.name} has more than {MAX_REQUESTS:,} requests. Pass its busiest days.")
    if len(unread := ((at == _UNREAD) | (inputs == _UNREAD) | (outputs == _UNREAD)).nonzero()[0]):
        rows = table.rows(f"{table.filter} AND ({' OR '.join(f'{sql} IS NULL' for sql in usual)})")
        for index, row in zip(unread, rows, strict=True):
            at[index], inputs[index], outputs[index] = _time(row, unit), *(_tokens(row, column) for column in _TOKENS)
    if (at[1:] < at[:-1]).any():
        order = at.argsort()
        for array in arrays:
            array[:] = array[order]
    return arrays


def _fill_in(inputs: Integers, outputs: Integers) -> int:
    """Put the mean in place of each unknown count, and say how many requests needed it."""
    guessed = []
    for tokens in (inputs, outputs):
        unknown = tokens == _UNKNOWN
        known, total = len(tokens) - int(unknown.sum()), int(tokens.sum(where=~unknown))
        tokens[unknown] = mean = -(-total // known) if known else 0
        guessed.append(unknown & (mean > 0))
    return int((guessed[0] | guessed[1]).sum())


def _rate(row: Row) -> Fraction:
    """Requests a second, from a number whose cell or heading may give another unit: `1.2K req/min`."""

    def parse(text: str) -> Fraction:
        if (
            not (cell := _CELL.fullmatch(text.lower()))
            or (rate := values.scaled(cell[1] + cell[2], row.mark(text))) < 0
        ):
            raise values.BadValue(f"{values.quoted(text)} is not a rate. Write it like 12.5 or 750 req/min")
        heading = (row.heading("rate") or "").lower()
        named = _PER.search(cell[3] or heading)
        is_scaled = re.search(r"\) *[*/] *\d|\d *\*", heading) or re.match(r"k\b|thousand|%", unit_of(heading))
        if (not (cell[3] and named) and (is_scaled or cell[3])) or (named and named[1] not in values.SECONDS):
            raise values.BadValue("its unit is not understood. Give requests a second, under the heading qps")
        return rate / (values.SECONDS[named[1]] if named else 1)

    return row.parse("rate", parse)


def _series(table: Table, unit: str | None) -> RateSeries:
    heading = table.headings["rate"]
    samples: dict[int, Fraction] = {}
    seen, repeats, empty = set(), 0, 0
    for row in table:
        if row.text("rate").casefold() in values.NO_VALUE:
            empty += 1
            continue
        at, rate = _time(row, unit), _rate(row)
        if samples.get(at, rate) != rate and not table.reading.where:
            raise row.error("this time came before with another rate. Choose rows with --where, which also adds them.")
        repeats += (key := (at, *(row.text(f"where {name}") for name, _ in table.reading.where))) in seen
        seen.add(key)
        samples[at] = rate + (samples.get(at, 0) if table.reading.where else 0)
    if len(samples) < 2 or not any(samples.values()):
        raise BulkheadError(f"{table.name} needs two or more rates under {heading}, not all zero. Or pass --qps.")
    if empty:
        table.warn(f"{count(empty, 'row')} of {table.name} had no rate, so the peak may lie there unseen.")
    if repeats:
        treated = "added to it" if table.reading.where else "left out, as the rate is the same. --where adds them"
        table.warn(f"{count(repeats, 'row')} of {table.name} had the time of another row, and got {treated}.")
    return RateSeries(heading, sorted(samples.items()), unit)


def _find_rates(table: Table) -> None:
    """Read the file's column of rates, if it has one. Totals for each interval are refused."""
    found = [heading for heading in table.unused if _RATE.search(heading)]
    if len(found) > 1:
        raise BulkheadError(
            f"{table.name} has several rates: {listed(map(values.quoted, found))}. Name one with --rate-column."
        )
    table.add(_COUNTS)
    if not found and (heading := table.headings.get(_COUNTS.name)):
        raise BulkheadError(
            f"{table.name}: the column {values.quoted(heading)} suggests totals, but a trace has one row a request. "
            'Give the heading its unit, like "requests per minute", or remove the column.'
        )
    for heading in found:
        table.add(replace(_RATES, heading=heading))


def _looks_sampled(table: Table, at: Integers) -> bool:
    """True for rows with no token counts whose times are mostly a fixed 5 s or more apart."""
    if not table.unused or table.sql.keys() & _TOKENS:
        return False
    gaps = at[1:10_000] - at[:-1][:9_999]
    gaps = gaps[gaps > 0]
    return bool(len(gaps) > 1 and gaps.min() >= 5 * SECOND and (gaps == gaps.min()).mean() > 0.5)


def read_trace(path: Path, reading: Reading, warn: Warn) -> Trace | RateSeries:
    # A column that is only called "rate" could be any rate, so it counts only where the user names it.
    columns = COLUMNS if _RATES.field in reading.headings else COLUMNS[:-1]
    table = read_table(path, columns, reading, warn, limit=LIMIT)
    unit = _unit(table.first, reading.time_unit)
    if "rate" not in table.sql:
        _find_rates(table)
    if "rate" in table.sql:
        table.warn_of_unused()
        return _series(table, unit)
    at, inputs, outputs = _requests(table, unit)
    if _looks_sampled(table, at):
        raise BulkheadError(
            f"the rows of {table.name} are evenly spaced, like samples of a metric. Name its requests a second with "
            f"--rate-column. If each row is one request, remove {listed(map(values.quoted, table.unused))}."
        )
    if at[0] == at[-1]:
        raise BulkheadError(
            f"every request in {table.name} has the same time, so it shows no rate. Pass a longer trace."
        )
    if at[-1] - at[0] > _LONGEST:
        raise BulkheadError(
            f"{table.name} spans more than a year. Check its times and their unit, or pass a part of it."
        )
    table.warn_of_unused()
    return Trace(at, inputs, outputs, unit, _fill_in(inputs, outputs))
