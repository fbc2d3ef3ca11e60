"""The rows of a table, by the columns that a command names.

Nothing that could change an answer is passed over: an unknown unit and a mix of unlike rows are refused, and unused
columns are named. A cell with two readings (1,234 or 01/02/2024) is settled by how the file's other cells are written.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import cache, cached_property
from pathlib import Path
from shlex import quote
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, PlainValidator, model_validator
from pydantic.alias_generators import to_snake

from bulkhead.api.base import Model
from bulkhead.capacity.products import fullest_names
from bulkhead.capacity.sizing.steps import listed
from bulkhead.capacity.tables.columns import GPU_MODEL, Column, check_unit, locate, missing, not_found, time_unit
from bulkhead.capacity.tables.load import Cells, literal
from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.source import display_name, open_bytes

T = TypeVar("T")
Warn = Callable[[str], None]

_THREE_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}(?![\d.,eE])")
_ROW_IDS = "(row|record|req|request|response|trace|span|session|user|job|run|u|uu|gu)?id"
"""Not every identifier: a pod's or a parent job's may change the answer."""
_REMARKS = re.compile(rf"|{_ROW_IDS}|notes?|comments?|description|owner|user|index|row|url|link|unnamed\d*")


def as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _unit_of_time(value: object) -> str:
    if (unit := str(value).strip().lower()) not in values.SECONDS:
        raise values.BadValue(f"{values.quoted(value)} is not a unit of time. Write ms, s, min or h")
    return unit


class Reading(Model):
    """What the user has said about a table, in flags or in the fields of a file that names it."""

    day_first: bool | None = None
    time_unit: Annotated[str | None, PlainValidator(_unit_of_time)] = None
    """Of bare numbers in columns of times and durations."""
    where: Annotated[tuple[tuple[str, str], ...], PlainValidator(lambda v: tuple(map(values.pair, as_list(v))))] = ()
    """Columns, each with a value or a pattern such as `*`. Rows are kept that match one value of every column."""
    headings: dict[str, Annotated[tuple[str, ...], BeforeValidator(as_list)]] = Field(default_factory=dict)
    """What fields such as `timeColumn` give, by `Column.field`."""

    @model_validator(mode="before")
    @classmethod
    def _gather_headings(cls, data: Any) -> Any:
        named = [key for key in data if str(key).endswith(("Column", "_column"))] if isinstance(data, dict) else []
        headings = {"headings": {to_snake(key): data[key] for key in named}}
        return {key: data[key] for key in data if key not in named} | headings if named else data

    def applied(self, columns: Sequence[Column]) -> Iterator[Column]:
        """The columns under the headings that the user gave them."""
        if unknown := self.headings.keys() - {column.field for column in columns}:
            flags = ", ".join(column.flag for column in columns)
            raise BulkheadError(f"this table takes no --{min(unknown).replace('_', '-')}. It takes {flags}.")
        for column in columns:
            named = () if column.heading else self.headings.get(column.field, ())
            if len(named) > 1:
                raise BulkheadError(f"{column.flag} is given twice. Name one column.")
            yield replace(column, heading=named[0], required=True) if named else replace(column, has_flag=True)


class Table:
    """A file's rows, which can be iterated more than once. `sql` has the expression for each column that it has."""

    def __init__(self, cells: Cells, columns: Sequence[Column], reading: Reading, warn: Warn = lambda _: None) -> None:
        self.cells, self.name, self.reading, self.warn = cells, cells.name, reading, warn
        self.headings: dict[str, str] = {}
        self.sql: dict[str, str] = {}
        self.proven: str | None = None
        self.filter, self._used, self.settle = "true", set[int](), cache(self._settle)
        if absent := missing(cells.header, columns):
            raise not_found(self.name, cells.header, absent)
        for column in columns:
            self.add(column)
        for named in dict.fromkeys(name for name, _ in reading.where):
            self._choose(named)
        chosen = {self.sql[f"where {name}"] for name, _ in reading.where}
        for column in (column for column in columns if column.name in self.sql):
            if column.is_instant:
                self._join_date(column.name)
            elif column.uniform and self.sql[column.name] not in chosen:
                self._require_uniform(column.name)
        if not (first := next(iter(self), None)):
            raise BulkheadError(f"{self.name} has no rows{' that match every --where' * bool(reading.where)}.")
        self.first = first

    def add(self, column: Column) -> None:
        """Read this column too, if the file has it."""
        if not (groups := locate(self.cells.header, column)):
            return
        heading = self.cells.header[groups[0][0]]
        if self.cells.is_csv and len(groups[0]) > 1:
            raise BulkheadError(f"{self.name}: two columns are named {heading}. Rename one.")
        check_unit(column, heading, self.name, self.warn)
        # Records of JSON may each spell a field their own way.
        places = groups[0] if self.cells.is_csv else list(dict.fromkeys(at for group in groups for at in group))
        self._used.update(places)
        self.headings[column.name] = heading
        self.sql[column.name] = f"coalesce({', '.join(f'c{at}' for at in places)}, '')"

    def _join_date(self, name: str) -> None:
        """Put a date before each time of day: that of `Start date` for `Start time`, or else that of `Date`."""
        heading, clock = self.headings[name], self.sql[name]
        if "time" in heading.lower():
            self.add(Column(f"{name} date", heading=heading.lower().replace("time", "date")))
        if (date := self.sql.get(f"{name} date") or self.sql.get("date", clock)) != clock:
            day = rf"regexp_replace(trim({date}), '[ T]0?0:00(:00)?$', '')"
            time = f"trim({clock})" + " || ':00'" * (values.key(heading) == "hour")
            is_split = rf"regexp_matches({time}, '^[0-2]?\d:\d\d') AND regexp_matches({day}, '\d{{4}}')"
            joined = f"if(contains({day}, ':'), {day}, {day} || ' ' || regexp_replace({time}, '^\\d:', '0\\0'))"
            self.sql[name] = f"if({is_split}, {joined}, {clock})"

    def _require_uniform(self, name: str) -> None:
        kinds = list(filter(None, self.distinct(name)))
        if len(set(fullest_names(kinds).values()) if name == GPU_MODEL.name else kinds) > 1:
            one, every = (quote(f"{self.headings[name]}={value}") for value in (kinds[0], "*"))
            raise BulkheadError(
                f"{self.name} has {len(kinds):,} values of {self.headings[name]}: {listed(map(values.quoted, kinds))}. "
                f"Choose one, like --where {one}, or take them as one with --where {every}."
            )

    def _choose(self, name: str) -> None:
        self.add(column := Column(f"where {name}", heading=name))
        if column.name not in self.sql:
            raise not_found(self.name, self.cells.header, [column])
        present, kept = self.distinct(column.name), []
        for pattern in (value for heading, value in self.reading.where if heading == name):
            if not (found := [cell for cell in present if cell == pattern or fnmatchcase(cell, pattern)]):
                cells = listed(map(values.quoted, present))
                raise BulkheadError(f"{self.name} has no row whose {name} is {pattern}. It has {cells}.")
            kept += found
        self.filter += f" AND trim({self.sql[column.name]}) IN ({', '.join(map(literal, kept))})"

    @property
    def unused(self) -> list[str]:
        """The headings that nothing reads, apart from identifiers and notes."""
        headings = (heading for at, heading in enumerate(self.cells.header) if at not in self._used)
        return [heading for heading in headings if not _REMARKS.fullmatch(values.key(heading))]

    def warn_of_unused(self) -> None:
        if unused := listed(map(values.quoted, self.unused)):
            self.warn(f"{self.name}: not used, so with no effect on the answer: {unused}.")

    def distinct(self, column: str) -> list[str]:
        found = self.cells.query(f"SELECT DISTINCT trim({self.sql[column]}) FROM cells WHERE {self.filter} ORDER BY 1")
        return [value for (value,) in found.fetchall()]

    def rows(self, condition: str) -> Iterator["Row"]:
        found = self.cells.query(f"SELECT line, {', '.join(self.sql.values())} FROM cells WHERE {condition}")
        for batch in iter(lambda: found.fetchmany(2048), []):
            yield from (Row(self, line, dict(zip(self.sql, cells, strict=True))) for line, *cells in batch)

    def __iter__(self) -> Iterator["Row"]:
        return self.rows(self.filter)

    def _settle(self, proof: Callable[[str], T | None], column: str | None = None) -> T | None:
        """What the first cell that proves anything, in the file or in one column, proves about their spelling."""
        found = (proof(row.text(name)) for row in self.rows("true") for name in ([column] if column else self.sql))
        return next((proven for proven in found if proven is not None), None)

    @cached_property
    def day_first(self) -> bool | None:
        """The order that the file's dates prove. A spreadsheet may have swapped some, and then they prove none."""
        orders = {values.is_day_first(row.text(name)) for row in self.rows("true") for name in self.sql} - {None}
        return orders.pop() if len(orders) == 1 else None


@dataclass(slots=True)
class Row:
    """One row's cells by column name. Every error names the file, the line and the column."""

    _table: Table
    line: int
    _cells: dict[str, str]

    @property
    def where(self) -> str:
        return f"{self._table.name}, {self._table.cells.place} {self.line}"

    def error(self, message: str) -> BulkheadError:
        return BulkheadError(f"{self.where}: {message}")

    def heading(self, column: str) -> str | None:
        """The column's name as the file spells it, or None where the file lacks it."""
        return self._table.headings.get(column)

    def time_unit(self, column: str) -> str | None:
        """The unit of a bare number in this column: the heading's, or else the one that the user stated."""
        return time_unit(self.heading(column)) or self._table.reading.time_unit

    def text(self, column: str) -> str:
        """The cell without the space around it. Empty where it is empty, or the file lacks an optional column."""
        text = self._cells.get(column, "")
        return (re.sub(r"\n\d+[,;\t|]?", "\n", text) if "\n" in text else text).strip()  # The copy numbers every line.

    def parse(self, column: str, parser: Callable[[str], T]) -> T:
        """The cell through any function that raises `BadValue`. An empty cell is an error: test `text` first."""
        if not (text := self.text(column)):
            raise self.error(f"{self.heading(column) or column} is empty. Fill it in, or remove the row.")
        try:
            return parser(text)
        except values.BadValue as error:
            raise self.error(f"{self.heading(column)}: {error}.") from None

    def mark(self, text: str, counts: str | None = None) -> str | None:
        """The decimal mark to read this text with. `counts` names its column, if that holds whole numbers."""
        if not (doubtful := _THREE_DECIMALS.match(text)):
            return None
        table = self._table
        if table.cells.separator == "," and "." in doubtful[0]:
            return "."
        if not (mark := table.proven or table.settle(_mark) or (counts and table.settle(_mark_of_count, counts))):
            raise values.ambiguous_number(doubtful[0])
        table.proven = mark  # The other columns are written the same way.
        return mark

    def number(self, column: str) -> Fraction:
        return self.parse(column, lambda text: values.number(text, self.mark(text)))

    def whole(self, column: str) -> int:
        return self.parse(column, lambda text: values.whole(text, self.mark(text, column)))

    def timestamp(self, column: str) -> datetime:
        return self.parse(column, self._timestamp)

    def _timestamp(self, text: str) -> datetime:
        stated = self._table.reading.day_first
        if stated is not None and values.is_day_first(text) is (not stated):
            raise values.BadValue(f"{values.quoted(text)} is not {'day' if stated else 'month'} first. Check the flag")
        try:
            return values.timestamp(text, stated)
        except values.Ambiguous:
            return values.timestamp(text, self._table.day_first)


def _mark(text: str) -> str | None:
    return values.decimal_mark(text.strip("$€£¥ "))


def _mark_of_count(text: str) -> str | None:
    """A count has no decimals, so in 1,234 the comma groups thousands. 1,000 proves nothing."""
    return None if not _THREE_DECIMALS.fullmatch(text) or text.endswith("000") else "." if "," in text else ","


def read_table(path: Path | str, columns: Sequence[Column], reading: Reading, warn: Warn, *, limit: int) -> Table:
    """A file with at least one row, or standard input for `-`. `limit` is in bytes, once it is uncompressed."""
    columns = list(reading.applied(columns))
    with open_bytes(path, limit) as stream:
        return Table(Cells(display_name(path), stream, columns, limit), columns, reading, warn)
