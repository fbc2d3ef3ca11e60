"""Jobs, and the table that lists them. Times are whole seconds since the list's start."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import islice
from pathlib import Path

from bulkhead.capacity.sizing.burst import shape
from bulkhead.capacity.sizing.burst.timeline import Footprint
from bulkhead.capacity.sizing.burst.units import gigabytes
from bulkhead.capacity.sizing.steps import count, show
from bulkhead.capacity.tables.columns import CLUSTER, DATE, TIME_UNITS, Column, not_found
from bulkhead.capacity.tables.table import Reading, Row, Table, Warn, read_table
from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.source import MIB

MAX_JOBS = 50_000
MAX_GPUS = 32_768
_MAX_BYTES = 8 * MIB
_MAX_SECONDS = 10 * 365 * 86_400
_SECOND = timedelta(seconds=1)
_Instant = datetime | Fraction | None
_Window = tuple[_Instant, _Instant]

_RUNS = ("duration", "run time", "run", "elapsed", "elapsed time")
_SUBMITS = ("submit", "submit time", "submitted", "submitted at", "submitted time", "submission time", "arrival time")
_STARTS = ("earliest", "not before", "release", *_SUBMITS, "start", "start time", "start date")
_ENDS = ("end", "end time", "finish time")
_CHECKPOINTS = ("checkpoint", "checkpoint size", "checkpoint size gb", "checkpoint gib")
_DEADLINE = Column("deadline", ("due", "finish by", *_ENDS), required=False, units=TIME_UNITS, is_instant=True)
COLUMNS = (
    Column("name", ("job", "job name", "id", "job id"), required=False),
    Column("kind", ("type", "job type"), required=False),
    Column("team", ("namespace",), required=False),
    *shape.COLUMNS,
    Column("hours", _RUNS, units=TIME_UNITS, role="duration"),
    Column("earliest start", _STARTS, required=False, units=TIME_UNITS, role="time", is_instant=True),
    _DEADLINE,
    DATE,
    Column("must finish", required=False),
    Column("checkpoint gb", _CHECKPOINTS, required=False, units="[kmgt]i?b", role="checkpoint"),
    CLUSTER,
    Column("fabric", ("interconnect",), required=False),
    Column("depends on", ("after", "depends", "dependency", "dependencies", "needs", "prerequisites"), required=False),
)
_NOTHING = ("", "-", "none", "n/a", "no", "unknown")
_DATE = re.compile(r"^\d{8}[T ]\d|\d[-/.]\d+[-/.]\d|^(?=.*\b\d{4}\b).*[A-Za-z]{3}.*\d")
_SERIAL = re.compile(r"([45]\d{4}|\d{8,})([.,]\d+)?")
"""A date as a number: a spreadsheet's, 20270104, or Unix time. As hours it would pass for five years or more."""
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@dataclass(frozen=True)
class Job:
    """One gang, which runs without a break. `after` names the jobs that must end before it starts."""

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
    nodes: int = 1
    """The fewest nodes that it asks for. A job on several nodes holds them whole."""
    model: str = ""
    after: tuple[str, ...] = ()

    def gang(self, gpus_per_node: int) -> Footprint:
        nodes = max(self.nodes, -(-self.gpus // gpus_per_node))
        return Footprint(nodes, self.gpus if nodes == 1 else gpus_per_node)


@dataclass(frozen=True)
class JobList:
    """Jobs, and the date that their seconds count from."""

    jobs: tuple[Job, ...]
    origin: datetime | None = None
    """None if the list has no dates."""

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


def read_jobs(
    path: Path | str,
    reading: Reading,
    warn: Warn,
    team: str,
    start: datetime | None = None,
    gpus_per_node: int = 8,
    max_wait: Fraction | None = None,
) -> JobList:
    """`team` is for rows that name none. `start` is what hours count from, and no job starts before it.

    A scheduler's history has no deadlines, so its jobs get one: `max_wait` after the earliest that they could end.
    """
    table = read_table(path, COLUMNS, reading, warn, limit=_MAX_BYTES)
    first, due = table.first, values.key(table.headings.get("deadline", ""))
    if not (due or first.heading("earliest start") or max_wait is not None):
        raise not_found(table.name, table.cells.header, [replace(_DEADLINE, has_flag=True)])
    is_history = not due or shape.is_sacct(first) or values.key(first.heading("earliest start")).startswith("subm")
    # A history may count in anything, so its bare numbers are not taken for hours.
    unit = reading.time_unit or (first.time_unit("hours") if is_history else "h")
    rows = list(islice(_sacct_jobs(table) if shape.is_sacct(first) else table, MAX_JOBS + 1))
    if len(rows) > MAX_JOBS:
        raise BulkheadError(f"{table.name} lists more than {MAX_JOBS:,} jobs. Size its busiest weeks alone.")
    ran = [row for row in rows if not is_history or (_given(row, "hours") and _seconds(row, "hours", unit))]
    if not ran:
        raise BulkheadError(f"no job in {table.name} has a run time. Check --duration-column.")
    if len(ran) < len(rows):
        warn(f"left out {count(len(rows) - len(ran), 'job')} that never ran.")
    windows = [(_instant(row, "earliest start", unit), _instant(row, "deadline", unit)) for row in ran]
    if is_history and not first.time_unit("earliest start") and any(isinstance(at, Fraction) for at, _ in windows):
        warn(f"{first.heading('earliest start')} has no unit, so it is read in {unit}. --time-unit gives another.")
    origin = start or _origin(ran, windows)
    jobs = [_job(row, window, unit, origin, team, gpus_per_node) for row, window in zip(ran, windows, strict=True)]
    has_ended = is_history and due in map(values.key, _ENDS)
    if max_wait is None and (has_ended or not due):
        taken = "is due when it really ended" if has_ended else "must start when it was submitted"
        warn(f"{table.name} has no deadline, so each job {taken}. Allow another wait with --max-wait, like 4h.")
    for at, job in enumerate(jobs if max_wait is not None or not due else ()):
        if has_ended or job.deadline is None:
            jobs[at] = replace(job, deadline=job.earliest + job.seconds + int(max_wait or 0))
    table.warn_of_unused()
    return JobList(_linked(jobs, ran), origin)


def _sacct_jobs(table: Table) -> Iterator[Row]:
    """Slurm's accounting also has rows for each job's steps, such as 101.batch."""
    table.add(Column("account"))
    table.add(Column("job id", ("job id raw",)))
    if "job id" not in table.headings:
        raise BulkheadError(f"{table.name} has no JobID, which tells jobs from steps. Add it to sacct's --format.")
    return (row for row in table if "." not in row.text("job id"))


def _linked(jobs: list[Job], rows: list[Row]) -> tuple[Job, ...]:
    """A cell of dependencies is one job's name, or a list of names."""
    names = {job.name for job in jobs}

    def after(row: Row) -> tuple[str, ...]:
        if (text := row.text("depends on")) in names:
            return (text,)
        parts = (part.strip() for part in re.split("[,;|\n]", text) if _given(row, "depends on"))
        return tuple(dict.fromkeys(name for part in parts for name in ([part] if part in names else part.split())))

    return tuple(replace(job, after=after(row)) for job, row in zip(jobs, rows, strict=True))


def _given(row: Row, column: str) -> bool:
    return row.text(column).casefold() not in _NOTHING


def _seconds(row: Row, column: str, usual_unit: str | None) -> Fraction:
    text, named = row.text(column), row.time_unit(column)
    if column == "hours" and (clock := re.fullmatch(r"(\d{1,6}):([0-5]\d)", text)):
        if not named or values.SECONDS[named] not in (60, 3600):
            raise row.error(f"{clock[0]} could be hours or minutes. Write it like 1:30:00, or name the column hours.")
        return (int(clock[1]) + Fraction(int(clock[2]), 60)) * values.SECONDS[named]
    if not (named or usual_unit) and re.fullmatch(r"[\d.,]+", text):
        raise row.error(f"{row.heading(column)} is {text}, with no unit. Pass --time-unit, like s or h.")
    return row.parse(column, lambda text: values.duration(text, named or usual_unit, row.mark(text)))


def _instant(row: Row, column: str, usual_unit: str | None) -> _Instant:
    """A date, or seconds from the start."""
    if not _given(row, column):
        return None
    text, is_in_hours = row.text(column), values.SECONDS.get(row.time_unit(column) or usual_unit or "") == 3600
    is_serial = _SERIAL.fullmatch(text) and (is_in_hours or values.from_epoch(values.number(text, ".")))
    return row.timestamp(column) if is_serial or _DATE.search(text) else _seconds(row, column, usual_unit)


def _origin(rows: list[Row], windows: list[_Window]) -> datetime | None:
    dated = [row for row, window in zip(rows, windows, strict=True) if datetime in map(type, window)]
    starts = [earliest for earliest, _ in windows if isinstance(earliest, datetime)]
    if dated and (not starts or any(Fraction in map(type, window) for window in windows)):
        why = "hours too" if starts else "no date for an earliest start"
        raise dated[0].error(f"the list has dates, and {why}. Say when it begins, like --start 2027-01-04.")
    return min(starts, default=None)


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


def _job(row: Row, window: _Window, unit: str | None, origin: datetime | None, team: str, gpus_per_node: int) -> Job:
    # Parts of a second round against the job, so that a schedule in whole seconds holds for the exact times too.
    (earliest, deadline), (gpus, nodes, model) = window, shape.read_shape(row, gpus_per_node)
    owner = next((column for column in ("team", "account") if row.text(column)), None)
    job = Job(
        name=row.text("name") or f"line {row.line}",
        gpus=gpus,
        nodes=nodes,
        model=model,
        seconds=math.ceil(_seconds(row, "hours", unit)),
        earliest=0 if earliest is None else max(math.ceil(_offset(earliest, origin)), 0),
        deadline=None if deadline is None else math.floor(_offset(deadline, origin)),
        must_finish=_given(row, "must finish") and row.parse("must finish", values.boolean),
        checkpoint_gb=_checkpoint(row),
        fabric=row.text("fabric") if _given(row, "fabric") else "",
        team=row.parse(owner, namespace) if owner else team,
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
