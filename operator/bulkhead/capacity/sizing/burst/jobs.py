"""Jobs, and the table that lists them. Times are whole seconds since the list's start."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import islice
from pathlib import Path

from bulkhead.capacity.sizing.burst import shape
from bulkhead.capacity.sizing.burst.timeline import Gang
from bulkhead.capacity.sizing.burst.units import gigabytes
from bulkhead.capacity.sizing.steps import show
from bulkhead.capacity.tables.columns import CLUSTER, Column
from bulkhead.capacity.tables.table import Reading, Row, Table, read_table
from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.source import MIB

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
    *shape.COLUMNS,
    Column("hours", ("duration", "duration hours", "run time", "runtime hours", "elapsed"), units=_TIME),
    Column(
        "earliest start",
        ("earliest", "start", "not before", "release", "earliest start hours"),
        required=False,
        units=_TIME,
    ),
    Column("deadline", ("due", "finish by", "deadline hours", "end"), units=_TIME),
    Column("must finish", required=False),
    Column(
        "checkpoint gb",
        ("checkpoint", "checkpoint size", "checkpoint size gb", "checkpoint gib"),
        required=False,
        units="[kmgt]i?b",
    ),
    CLUSTER,
    Column("fabric", ("interconnect",), required=False),
    Column("depends on", ("after", "depends", "dependency", "dependencies", "needs", "prerequisites"), required=False),
)
_SACCT = (Column("account"), Column("submit"), Column("job id", ("job id raw",)))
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

    def gang(self, gpus_per_node: int) -> Gang:
        nodes = max(self.nodes, -(-self.gpus // gpus_per_node))
        return Gang(nodes, self.gpus if nodes == 1 else gpus_per_node)


@dataclass(frozen=True)
class JobList:
    """Jobs, with what their reader had to warn of."""

    jobs: tuple[Job, ...]
    origin: datetime | None = None
    """When second 0 is, if the list has dates."""
    warnings: tuple[str, ...] = ()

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
    team: str,
    start: datetime | None = None,
    gpus_per_node: int = 8,
    day_first: bool | None = None,
    where: Sequence[tuple[str, str]] = (),
) -> JobList:
    """`team` is for rows that name none. `start` is what hours count from, and no job starts before it."""
    warnings: list[str] = []
    table = read_table(path, _COLUMNS, limit=_MAX_BYTES, reading=Reading(day_first, where, warnings.append))
    rows = list(islice(_sacct_jobs(table) if shape.is_sacct(table.first) else table, MAX_JOBS + 1))
    if len(rows) > MAX_JOBS:
        raise BulkheadError(f"{table.name} lists more than {MAX_JOBS:,} jobs. Size its busiest weeks alone.")
    windows = [(_instant(row, _start_column(row)), _instant(row, "deadline")) for row in rows]
    origin = start or _origin(rows, windows)
    jobs = [_job(row, window, origin, team, gpus_per_node) for row, window in zip(rows, windows, strict=True)]
    table.warn_of_unused()
    return JobList(_linked(jobs, rows), origin, tuple(warnings))


def _sacct_jobs(table: Table) -> Iterator[Row]:
    """Slurm's accounting also has rows for each job's steps, such as 101.batch, and for jobs that never ran."""
    for column in _SACCT:
        table.add(column)
    if "job id" not in table.headings:
        raise BulkheadError(
            f"{table.name} has no JobID, which tells jobs from their steps. Add it to sacct's --format."
        )
    if values.key(table.headings["deadline"]) == "end":
        table.reading.warn("sacct records no deadline, so each job is due when it really ended.")
    return (row for row in table if "." not in row.text("job id") and _seconds(row, "hours"))


def _start_column(row: Row) -> str:
    return "submit" if row.heading("submit") else "earliest start"


def _linked(jobs: list[Job], rows: list[Row]) -> tuple[Job, ...]:
    """A cell of dependencies is one job's name, or a list of names."""
    names = {job.name for job in jobs}

    def after(row: Row) -> tuple[str, ...]:
        if (text := row.text("depends on")) in names:
            return (text,)
        parts = (part.strip() for part in re.split("[,;|\n]", text) if _given(row, "depends on"))
        return tuple(dict.fromkeys(name for part in parts for name in ([part] if part in names else part.split())))

    return tuple(replace(job, after=after(row)) for job, row in zip(jobs, rows, strict=True))


_Instant = datetime | Fraction | None


def _given(row: Row, column: str) -> bool:
    return row.text(column).casefold() not in _NOTHING


def _seconds(row: Row, column: str) -> Fraction:
    unit, heading = row.unit(column), values.key(row.heading(column))
    unit = unit if unit in values.SECONDS else "h" if "hours" in heading else ""
    if column == "hours" and (clock := re.fullmatch(r"(\d{1,6}):([0-5]\d)", row.text(column))):
        if values.SECONDS.get(unit) not in (60, 3600):
            raise row.error(f"{clock[0]} could be hours or minutes. Write it like 1:30:00, or name the column hours.")
        return (int(clock[1]) + Fraction(int(clock[2]), 60)) * values.SECONDS[unit]
    return row.duration(column, unit or "h")


def _instant(row: Row, column: str) -> _Instant:
    """A date, or seconds from the start."""
    if not _given(row, column):
        return None
    if _DATE.search(row.text(column)) or (
        _SERIAL.fullmatch(row.text(column)) and row.unit(column) not in values.SECONDS
    ):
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


def _job(row: Row, window: tuple[_Instant, _Instant], origin: datetime | None, team: str, gpus_per_node: int) -> Job:
    # Parts of a second round against the job, so that a schedule in whole seconds holds for the exact times too.
    (earliest, deadline), asked = window, shape.read_shape(row, gpus_per_node)
    owner = next((column for column in ("team", "account") if row.text(column)), None)
    job = Job(
        name=row.text("name") or f"line {row.line}",
        gpus=asked.gpus,
        nodes=asked.nodes,
        model=asked.model,
        seconds=math.ceil(_seconds(row, "hours")),
        earliest=0 if earliest is None else max(math.ceil(_offset(earliest, origin)), 0),
        deadline=None if deadline is None else math.floor(_offset(deadline, origin)),
        must_finish=_given(row, "must finish") and row.boolean("must finish"),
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
