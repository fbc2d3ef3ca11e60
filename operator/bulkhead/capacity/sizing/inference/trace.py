"""Reads a log of requests, one a row, from CSV or JSON."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.records import Record, read_records
from bulkhead.files.source import MIB, display_name
from bulkhead.files.table import Column

LIMIT = 256 * MIB
SECOND = 10**6
UNITS = {"s": SECOND, "ms": 1000, "us": 1}

_TIMES = (
    "timestamp",
    "time",
    "arrival time",
    "arrival",
    "arrived at",
    "start time",
    "created at",
    "datetime",
    "date",
    "ts",
)
_SUFFIXES = {"ms": "ms", "millis": "ms", "milliseconds": "ms", "us": "us", "s": "s", "sec": "s", "seconds": "s"}
_COLUMNS = (
    Column("timestamp", (*_TIMES[1:], *(f"{time} {unit}" for time in _TIMES for unit in _SUFFIXES))),
    Column(
        "input tokens",
        (
            "context tokens",
            "prompt tokens",
            "input length",
            "input len",
            "prompt len",
            "request tokens",
            "num prefill tokens",
        ),
        required=False,
    ),
    Column(
        "output tokens",
        (
            "generated tokens",
            "completion tokens",
            "output length",
            "output len",
            "response tokens",
            "num decode tokens",
        ),
        required=False,
    ),
    Column("rate", ("qps", "rps", "requests", "request count", "requests per second", "count"), required=False),
)
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_UNKNOWN = -1
_LONGEST = 366 * 86_400 * SECOND


class Request(NamedTuple):
    at: int
    """In microseconds."""
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Trace:
    name: str
    requests: list[Request]
    """In order of arrival."""
    unit: str | None
    """The unit of a trace whose times are offsets, not dates."""
    uncounted: int = 0
    """Requests that lack a count of tokens which others have, as failed ones do. They are given the mean."""

    def moment(self, at: int) -> datetime | None:
        return None if self.unit else _EPOCH + at * _MICROSECOND


def _unit(first: Record, stated: str | None) -> str | None:
    """Dates and Unix times speak for themselves. Reading an offset in the wrong unit is wrong a thousandfold."""
    try:
        offset = values.number(first.text("timestamp"), ".")
    except values.BadValue:
        return None
    if values.from_epoch(offset):
        return None
    heading = values.key(first.heading("timestamp"))
    named = (_SUFFIXES.get(heading.removeprefix(values.key(time))) for time in _TIMES)
    # Mooncake's format, which load generators have taken up, counts milliseconds.
    mooncake = "ms" if values.key(first.heading("input tokens")) == "inputlength" else None
    if unit := stated or next(filter(None, named), mooncake):
        return unit
    raise first.error(
        f"the time {values.quoted(first.text('timestamp'))} has no unit. If times count from the start, pass "
        "--time-unit s or ms. If a spreadsheet turned dates into numbers, format them like 2025-01-31 14:00:00."
    )


def _tokens(record: Record, column: str) -> int:
    return _UNKNOWN if record.text(column).casefold() in values.NO_VALUE else record.whole(column)


def _fill_in(requests: list[Request]) -> int:
    """Put the mean in place of each unknown count, and say how many requests needed it."""
    inputs, outputs = (
        math.ceil(fmean(known)) if (known := [each[side] for each in requests if each[side] != _UNKNOWN]) else 0
        for side in (1, 2)
    )
    guessed = 0
    for index, (at, given_in, given_out) in enumerate(requests):
        if _UNKNOWN in (given_in, given_out):
            filled = Request(
                at, *(mean if n == _UNKNOWN else n for n, mean in ((given_in, inputs), (given_out, outputs)))
            )
            guessed += filled != (at, max(given_in, 0), max(given_out, 0))
            requests[index] = filled
    return guessed


def read_trace(path: Path, time_unit: str | None = None) -> Trace:
    records = read_records(path, _COLUMNS, limit=LIMIT)
    first = next(records)
    if heading := first.heading("rate"):
        raise first.error(
            f"the column {values.quoted(heading)} suggests totals per interval, but a trace has one row a request. "
            "Pass the peak as --qps, or remove the column."
        )
    unit = _unit(first, time_unit)
    requests = sorted(
        Request(
            int(each.number("timestamp") * UNITS[unit])
            if unit
            else (each.timestamp("timestamp") - _EPOCH) // _MICROSECOND,
            _tokens(each, "input tokens"),
            _tokens(each, "output tokens"),
        )
        for each in chain([first], records)
    )
    name, span = display_name(path), requests[-1].at - requests[0].at
    if not span:
        raise BulkheadError(f"every request in {name} has the same time, so it shows no rate. Pass a longer trace.")
    if span > _LONGEST:
        raise BulkheadError(f"{name} spans more than a year. Check its times and their unit, or pass a part of it.")
    return Trace(name, requests, unit, _fill_in(requests))
