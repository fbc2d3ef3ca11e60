"""The rows of a table, by the columns that a command names.

Nothing that could change an answer is passed over: an unknown unit and a mix of unlike rows are refused, and unused
columns are named. A cell with two readings (1,234 or 01/02/2024) is settled by how the file's other cells are written.

    for row in read_table(path, [Column("gpus", ("gpu count",)), Column("owner", required=False)], limit=MIB):
        row.whole("gpus"), row.text("owner")
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import cache, cached_property
from pathlib import Path
from shlex import quote
from typing import TypeVar

from bulkhead.capacity.tables.columns import Column, check_unit, locate, missing, not_found, unit_of
from bulkhead.capacity.tables.load import Cells, literal
from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.source import display_name, open_bytes

T = TypeVar("T")

_THREE_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}(?![\d.,eE])")
_ROW_IDS = "(row|record|req|request|response|trace|span|session|user|job|run|u|uu|gu)?id"
"""Not every identifier: a pod's or a parent job's may change the answer."""
_REMARKS = re.compile(rf"|{_ROW_IDS}|notes?|comments?|description|owner|user|index|row|url|link|unnamed\d*")


@dataclass(frozen=True)
class Reading:
    """What the user has said about a table, and where warnings about it go."""

    day_first: bool | None = None
    where: Sequence[tuple[str, str]] = ()
    """Columns, each with a value or a pattern such as `*`. Rows are kept that match one value of every column."""
    warn: Callable[[str], None] = lambda message: None


class Table:
    """A file's rows, which can be iterated more than once. `sql` has the expression for each column that it has."""

    def __init__(self, cells: Cells, columns: Sequence[Column], reading: Reading) -> None:
        self.cells, self.name, self.reading, self.settle = cells, cells.name, reading, cache(self._settle)
        self.headings: dict[str, str] = {}
        self.sql: dict[str, str] = {}
        self.proven: str | None = None
        self.filter, self._used = "true", set[int]()
        if absent := missing(cells.header, columns):
            raise not_found(self.name, cells.header, absent)
        for column in columns:
            self.add(column)
        for named in dict.fromkeys(name for name, _ in reading.where):
            self._choose(named)
        if not (first := next(iter(self), None)):
            raise BulkheadError(f"{self.name} has no rows{' that match every --where' * bool(reading.where)}.")
        self.first = first
        chosen = {self.sql[name] for name, _ in reading.where}
        for name in (each.name for each in columns if each.uniform and each.name in self.sql):
            if self.sql[name] not in chosen and len(kinds := list(filter(None, self.distinct(name)))) > 1:
                raise unlike(self.name, self.headings[name], kinds)

    def add(self, column: Column) -> None:
        """Read this column too, if the file has it."""
        if not (groups := locate(self.cells.header, column)):
            return
        heading = self.cells.header[groups[0][0]]
        if self.cells.is_csv and len(groups[0]) > 1:
            raise BulkheadError(f"{self.name}: two columns are named {heading}. Rename one.")
        check_unit(column, heading, self.name, self.reading.warn)
        # Records of JSON may each spell a field their own way.
        places = groups[0] if self.cells.is_csv else list(dict.fromkeys(at for group in groups for at in group))
        self._used.update(places)
        self.headings[column.name] = heading
        self.sql[column.name] = f"coalesce({', '.join(f'c{at}' for at in places)}, '')"

    def _choose(self, name: str) -> None:
        self.add(Column(name))
        if name not in self.sql:
            raise not_found(self.name, self.cells.header, [Column(name)])
        present, kept = self.distinct(name), []
        for pattern in (value for column, value in self.reading.where if column == name):
            if not (found := [each for each in present if each == pattern or fnmatchcase(each, pattern)]):
                raise BulkheadError(f"{self.name} has no row whose {name} is {pattern}. It has {listed(present)}.")
            kept += found
        self.filter += f" AND trim({self.sql[name]}) IN ({', '.join(map(literal, kept))})"

    @property
    def unused(self) -> list[str]:
        """The headings that nothing reads, apart from identifiers and notes."""
        headings = (each for at, each in enumerate(self.cells.header) if at not in self._used)
        return [each for each in headings if not _REMARKS.fullmatch(values.key(each))]

    def warn_of_unused(self) -> None:
        if self.unused:
            self.reading.warn(f"{self.name}: not used, so with no effect on the answer: {listed(self.unused)}.")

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
        return next((each for each in found if each is not None), None)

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

    def unit(self, column: str) -> str:
        return unit_of(self.heading(column))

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

    def duration(self, column: str, unit: str | None = None) -> Fraction:
        return self.parse(column, lambda text: values.duration(text, unit, self.mark(text)))

    def boolean(self, column: str) -> bool:
        return self.parse(column, values.boolean)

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


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(values.quoted, names[:8])) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")


def unlike(source: str, column: str, kinds: Sequence[str]) -> BulkheadError:
    one, every = quote(f"{column}={kinds[0]}"), quote(f"{column}=*")
    return BulkheadError(
        f"{source} has {len(kinds):,} values of {column}: {listed(kinds)}. "
        f"Choose one, like --where {one}, or take them as one with --where {every}."
    )


def read_table(path: Path | str, columns: Sequence[Column], *, limit: int, reading: Reading | None = None) -> Table:
    """A file with at least one row, or standard input for `-`. `limit` is in bytes, once it is uncompressed."""
    with open_bytes(path, limit) as stream:
        return Table(Cells(display_name(path), stream, columns, limit), columns, reading or Reading())
