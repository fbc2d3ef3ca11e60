"""Makes a file into the DuckDB view `cells`: a `line` number, and the text columns `c0`, `c1` and so on.

DuckDB reads a private copy, because a pipe can be read only once and DuckDB does not report a row's line. Each line of
the copy starts with its number. Titles, comments, repeated headers and totals are left out of it.
"""

import csv
import json
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from io import BufferedReader
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bulkhead.capacity.tables.columns import Column, missing, not_found
from bulkhead.errors import BulkheadError
from bulkhead.files.documents import json_documents
from bulkhead.files.source import MIB, decoded, limited

if TYPE_CHECKING:
    import duckdb

_HEADER_WITHIN = 50
_COMMENT = r'[ "]*# |//|```'
_SETTINGS: dict[str, Any] = {"threads": 1, "autoinstall_known_extensions": False}
_BATCH = 2048
"""The rows that DuckDB works on at once."""


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''").replace("\0", "") + "'"


class Cells:
    """A file that DuckDB can query. `place` is what its `line` numbers count: lines, or records."""

    def __init__(self, name: str, stream: BufferedReader, columns: Sequence[Column], limit: int) -> None:
        import duckdb  # Not at the top, so that commands which read no table start sooner.
        from xopen import xopen

        self._error = duckdb.Error
        self.name, self.place, self.separator, self.is_csv = name, "line", ",", False
        self._copy = Path(tempfile.mkdtemp(prefix="bulkhead-"), "table")
        weakref.finalize(self, shutil.rmtree, self._copy.parent, ignore_errors=True)
        self._database = duckdb.connect(config={**_SETTINGS, "temp_directory": str(self._copy.parent)})
        self.query("SET GLOBAL TimeZone = 'UTC'")
        with xopen(stream, "rb", threads=0) as uncompressed:
            data = limited(uncompressed, name, limit)
            self.header = self._parquet(data) if data.peek(4)[:4] == b"PAR1" else self._text(decoded(data), columns)

    def query(self, sql: str) -> "duckdb.DuckDBPyConnection":
        try:
            return self._database.cursor().execute(f"SET enable_progress_bar = false; {sql}")
        except self._error as error:
            cause = str(error).replace(str(self._copy), self.name)
            line = found[1] if (found := re.search(r"Original Line:\s+(\d+)", cause)) else None
            if line and "Expected Number of Columns" in cause:
                cause = f"more cells than the header has. Put quotes around a value that holds {self.separator!r}"
            elif line:
                cause = "this row cannot be split into cells. Check its quotes"
            raise BulkheadError(f"{self.name}{f', line {line}' if line else ''}: {cause.splitlines()[0]}.") from None

    def _parquet(self, stream: BufferedReader) -> list[str]:
        with self._copy.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        self.query("SET memory_limit = '512MB'")  # A row group is read whole, where text is read as a stream.
        self.place, file = "record", f"read_parquet({literal(self._copy)})"
        header = [name for name, *_ in self.query(f"DESCRIBE FROM {file}").fetchall()]
        cells = ", ".join(f"#{at + 1}::TEXT c{at}" for at in range(len(header)))
        self.query(f"CREATE VIEW cells AS SELECT row_number() OVER () line, {cells} FROM {file}")
        return header

    def _text(self, text: Iterable[str], columns: Sequence[Column]) -> list[str]:
        is_empty = re.compile(rf"{_COMMENT}|\s*$").match
        lines = enumerate(text, 1)
        if not (first := next((pair for pair in lines if not is_empty(pair[1])), None)):
            raise BulkheadError(f"{self.name} is empty.")
        lines_from_first = chain([first], lines)
        if not re.match(r"\s*(\{|\[\s*($|[{\]]))", first[1]):
            return self._csv(lines_from_first, columns)
        records: Iterable[tuple[int, str]] = (pair for pair in lines_from_first if not is_empty(pair[1]))
        if not re.fullmatch(r"\{.*\}", first[1].strip()):  # Not one record a line, so it is made into that.
            whole = "".join("\n" if is_empty(line) else line for _, line in lines_from_first)
            found = (document.data for document in json_documents(whole, self.name, first[0]))
            items = chain.from_iterable(data if isinstance(data, list) else [data] for data in found)
            self.place, records = "record", enumerate(map(json.dumps, items), 1)
        return self._json(records)

    def _spool(self, view: str, lines: Iterator[str], width: int, dialect: str) -> None:
        largest, longest = 0, 2 * MIB
        with self._copy.open("wb") as copy:
            while batch := list(islice(lines, _BATCH)):
                largest = max(largest, size := copy.write("".join(batch).encode()))
                if size > longest:
                    longest = max(longest, *(len(line.encode()) + 1 for line in batch))
        # DuckDB caches up to its limit, so that is low unless the rows are wide, as in a log that holds the prompts.
        self.query(f"SET memory_limit = '{192 * MIB + 16 * largest}B'")
        dialect += f", max_line_size={longest}, buffer_size={max(30 * MIB, 2 * longest)}"
        types = {"line": "BIGINT"} | {f"c{at}": "TEXT" for at in range(width)}
        options = f"auto_detect=false, header=false, parallel=false, null_padding=true, columns={types}, {dialect}"
        self.query(f"CREATE VIEW {view} AS FROM read_csv({literal(self._copy)}, {options})")

    def _json(self, records: Iterable[tuple[int, str]]) -> list[str]:
        self._spool("records", (f"{n}\x1f{line.strip()}\n" for n, line in records), 1, "sep='\x1f', quote=''")
        shape = "json_structure(if(json_valid(c0) AND c0 ^@ '{', c0, 'null'))"
        shapes = self.query(f"SELECT {shape}, min(line) FROM records GROUP BY 1 ORDER BY 2").fetchall()
        if faulty := next((line for kinds, line in shapes if not kinds.startswith("{")), None):
            raise BulkheadError(f"{self.name}, {self.place} {faulty}: not valid JSON, or not an object with fields.")
        leaves = dict.fromkeys(path for kinds, _ in shapes for path in _leaves(json.loads(kinds)))
        parents = {path[:depth] for path in leaves for depth in range(len(path))}  # Null in some records.
        if not (paths := [path for path in leaves if path not in parents]):
            raise BulkheadError(f"{self.name} has no records.")
        pointers = ("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path) for path in paths)
        cells = ", ".join(f"records.c0 ->> {literal(pointer)} AS c{at}" for at, pointer in enumerate(pointers))
        self.query(f"CREATE VIEW cells AS SELECT line, {cells} FROM records")
        return [".".join(path) for path in paths]

    def _csv(self, lines: Iterator[tuple[int, str]], columns: Sequence[Column]) -> list[str]:
        mark, header = self._find_header(lines, columns)
        self.separator, self.is_csv, between = mark, True, re.escape(mark)
        repeated = between.join(f' *"?{re.escape(cell)}"? *' for cell in header)
        total = rf' *"?(?i:(?:sub[ -]?|grand )?totals?):?"? *({between}[\d\s.,+"{between}-]*)?'
        is_no_row = re.compile(rf'{_COMMENT}|(?:(?:[\s{between}]|"")*+|(?=.*--)[-:+\s{between}]*|{total}|{repeated})$')
        padded = re.compile(rf'(?<={between}) +(?=")|(?:{between} *(?:"" *)?)+$')
        # A long log's lines start with a digit. Sparing them the pattern saves much of its time.
        digits = set("0123456789") - {header[0][:1]}
        rows = (f"{n}{mark}{row.rstrip()}\n" for n, row in lines if row[0] in digits or not is_no_row.match(row))
        tidy = (padded.sub("", row) if '"' in row or " " + mark in row else row for row in rows)
        # A quote that is never closed swallows the rest of the file, and with it this last line, numbered 0.
        self._spool("lines", chain(tidy, ["0\n"]), len(header), f"sep={literal(mark)}, quote='\"', escape='\"'")
        [(end, last)] = self.query("SELECT min(line), max(line) FROM lines").fetchall()
        if end != 0:
            raise BulkheadError(f"{self.name}, line {last}: a cell is never closed. Check the quotes in this row.")
        self.query("CREATE VIEW cells AS FROM lines WHERE line > 0")
        return header

    def _find_header(self, lines: Iterator[tuple[int, str]], columns: Sequence[Column]) -> tuple[str, list[str]]:
        """The header is the first line that has the required columns under one of the usual separators."""
        tried = []
        for _, line in islice(lines, _HEADER_WITHIN):
            for mark in sorted(",;\t|", key=line.count, reverse=True):
                cells = next(csv.reader([line[:100_000]], delimiter=mark, skipinitialspace=True))
                header = [cell.strip() for cell in cells]
                if not (absent := missing(header, columns)):
                    return mark, header
                tried.append((header, absent))
        raise not_found(self.name, *min(tried, key=lambda guess: (len(guess[1]), -sum(map(bool, guess[0])))))


def _leaves(structure: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for key, kind in structure.items():
        if isinstance(kind, dict):
            yield from _leaves(kind, (*path, key))
        elif isinstance(kind, str):
            yield (*path, key)
