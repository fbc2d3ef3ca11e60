"""Jobs, and the table that lists them. Times are whole seconds since the list's start."""

import math
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import islice
from pathlib import Path

from bulkhead.capacity.sizing.burst.units import gigabytes
from bulkhead.capacity.sizing.steps import show
from bulkhead.capacity.tables.columns import Column
from bulkhead.capacity.tables.table import Row, read_table
from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.source import MIB, display_name

MAX_JOBS = 10_000
MAX_GPUS = 32_768
_MAX_BYTES = 8 * MIB
_MAX_SECONDS = 10 * 365 * 86_400
_SECOND = timedelta(seconds=1)

_TIME = "|".join(values.SECONDS)
_COLUMNS = (
    Column("name", ("job", "job name", "id", "job id"), required=False),
    Column("kind", ("type", "job type"), required=False),
    Column("team", ("namespace",), required=False),
    Column("gpus", ("gpu", "gpu count", "num gpus", "gpu num")),
    Column("hours", ("duration", "duration hours", "run time", "runtime hours"), units=_TIME),
    Column(
        "earliest start",
        ("earliest", "start", "not before", "release", "earliest start hours"),
        required=False,
        units=_TIME,
    ),
    Column("deadline", ("due", "finish by", "deadline hours"), units=_TIME),
    Column("must finish", required=False),
    Column(
        "checkpoint gb",
        ("checkpoint", "checkpoint size", "checkpoint size gb", "checkpoint gib"),
        required=False,
        units="[kmgt]i?b",
    ),
    Column("fabric", ("interconnect",), required=False),
)
_NOTHING = ("", "-", "none", "n/a", "no")
_DATE = re.compile(r"^\d{8}[T ]\d|\d[-/.]\d+[-/.]\d|^(?=.*\b\d{4}\b).*[A-Za-z]{3}.*\d")
_SERIAL = re.compile(r"([45]\d{4}|\d{8,})([.,]\d+)?")
"""A date as a number: a spreadsheet's, 20270104, or Unix time. As hours it would pass for five years or more."""
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@dataclass(frozen=True)
class Job:
    name: str
    gpus: int
    seconds: int
    earliest: int = 0
    deadline: int | None = None
    must_finish: bool = False
    checkpoint_gb: Fraction = Fraction(0)
    fabric: str = ""
    team: str = "research"
    kind: str = "training"


@dataclass(frozen=True)
class JobList:
    jobs: tuple[Job, ...]
    origin: datetime | None = None
    """When second 0 is, if the list has dates."""

    def when(self, second: int) -> str:
        if not self.origin:
            return f"hour {show(Fraction(second, 3600))}"
        return f"{self.origin + second * _SECOND:%Y-%m-%d %H:%M:%S}".removesuffix(":00")


def namespace(text: str) -> str:
    """A team as its namespace: `Data Prep` is data-prep."""
    name = re.sub(r"[\s_]+", "-", text.strip().lower())
    if not _NAMESPACE.fullmatch(name):
        raise values.BadValue(f"{values.quoted(text)} cannot be a namespace. Use a-z, 0-9 and -, at most 63 of them")
    return name


def read_jobs(path: Path | str, team: str, start: datetime | None = None) -> JobList:
    """`team` is for rows that name none. `start` is what hours count from, and no job starts before it."""
    rows = list(islice(read_table(path, _COLUMNS, limit=_MAX_BYTES), MAX_JOBS + 1))
    if len(rows) > MAX_JOBS:
        raise BulkheadError(f"{display_name(path)} lists more than {MAX_JOBS:,} jobs. Size its busiest weeks alone.")
    windows = [(_instant(row, "earliest start"), _instant(row, "deadline")) for row in rows]
    origin = start or _origin(rows, windows)
    return JobList(tuple(_job(row, window, origin, team) for row, window in zip(rows, windows, strict=True)), origin)


_Instant = datetime | Fraction | None


def _given(row: Row, column: str) -> bool:
    return row.text(column).casefold() not in _NOTHING


def _unit(row: Row, column: str) -> str | None:
    """The unit that a heading such as `Duration (min)` gives in brackets."""
    found = re.search(r"[(\[] *([A-Za-z]+) *[)\]]", row.heading(column) or "")
    return found[1].lower() if found and found[1].lower() in values.SECONDS else None


def _seconds(row: Row, column: str) -> Fraction:
    return row.duration(column, _unit(row, column) or "h")


def _instant(row: Row, column: str) -> _Instant:
    """A date, or seconds from the start."""
    if not _given(row, column):
        return None
    if _DATE.search(row.text(column)) or (_SERIAL.fullmatch(row.text(column)) and not _unit(row, column)):
        return row.timestamp(column)
    return _seconds(row, column)


def _origin(rows: list[Row], windows: list[tuple[_Instant, _Instant]]) -> datetime | None:
    dated = next((row for row, window in zip(rows, windows, strict=True) if _has(window, datetime)), None)
    if dated is None:
        return None
    starts = [earliest for earliest, _ in windows if isinstance(earliest, datetime)]
    if not starts or any(_has(window, Fraction) for window in windows):
        why = "hours too" if starts else "no date for an earliest start"
        raise dated.error(f"the list has dates, and {why}. Say when it begins, like --start 2027-01-04.")
    return min(starts)


def _has(window: tuple[_Instant, _Instant], kind: type) -> bool:
    return any(isinstance(each, kind) for each in window)


def _offset(instant: datetime | Fraction, origin: datetime | None) -> Fraction:
    if isinstance(instant, datetime):
        return Fraction((instant - (origin or instant)) // timedelta(microseconds=1), 10**6)
    return instant


def _checkpoint(row: Row) -> Fraction:
    if not _given(row, "checkpoint gb"):
        return Fraction(0)
    in_heading = re.search(r"[KMGT]i?B\b", row.heading("checkpoint gb") or "", re.IGNORECASE)
    unit = in_heading[0] if in_heading else "GB"
    return row.parse("checkpoint gb", lambda text: gigabytes(text, unit, row.mark(text)))


def _job(row: Row, window: tuple[_Instant, _Instant], origin: datetime | None, team: str) -> Job:
    # Parts of a second round against the job, so that a schedule in whole seconds holds for the exact times too.
    earliest, deadline = window
    job = Job(
        name=row.text("name") or f"line {row.line}",
        gpus=row.whole("gpus"),
        seconds=math.ceil(_seconds(row, "hours")),
        earliest=0 if earliest is None else max(math.ceil(_offset(earliest, origin)), 0),
        deadline=None if deadline is None else math.floor(_offset(deadline, origin)),
        must_finish=_given(row, "must finish") and row.boolean("must finish"),
        checkpoint_gb=_checkpoint(row),
        fabric=row.text("fabric") if _given(row, "fabric") else "",
        team=row.parse("team", namespace) if row.text("team") else team,
        kind=row.text("kind").lower() or "training",
    )
    if job.seconds == 0:
        raise row.error(f"{job.name} runs for no time. Give its hours, or remove the row.")
    if job.gpus > MAX_GPUS:
        raise row.error(f"{job.name} asks for {job.gpus:,} GPUs, and the limit is {MAX_GPUS:,}.")
    if max(job.earliest + job.seconds, job.deadline or 0) > _MAX_SECONDS:
        raise row.error(f"{job.name} ends more than ten years after the list begins. Check its hours and dates.")
    if job.deadline is not None and job.earliest + job.seconds > job.deadline:
        room = show(Fraction(max(job.deadline - job.earliest, 0), 3600), 4)
        raise row.error(
            f"{job.name} runs for {show(Fraction(job.seconds, 3600), 4)} h, but has {room} h from its earliest start "
            "to its deadline, so no pool can meet it. Move one of the two."
        )
    return job
