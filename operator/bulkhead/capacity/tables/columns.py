"""Matches the columns that a command wants to the headings that a file has."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bulkhead.errors import BulkheadError
from bulkhead.files import values

TIME_UNITS = "|".join(values.SECONDS)
_SUFFIX = re.compile(rf"(?:[ _-]|(?<=[a-z])(?=[A-Z]))(?i:{TIME_UNITS})$")
_BRACKETS = re.compile(r"[(\[（]\s*(.*?)[\s)\]）]*$", re.DOTALL)
_SCALES = (
    rf"{TIME_UNITS}|(month|quarter|year|step|epoch|node|hundred|thousand|million)s?|milli\w*|"
    r"[kmgt]i?b(ps)?|k|x?1?,?000s?|[x×] ?\d+|per"
)
_PLAIN = re.compile(r"|utc|gmt|iso.*|unix|count|number|no\.?|#|total|tokens?|gpus?|optional|required")
_UNIT = re.compile(rf"[%/]|(?<!\w)({_SCALES})\b", re.IGNORECASE)


@dataclass(frozen=True)
class Column:
    """A column that a command reads. It is matched in any case, spacing and punctuation, with or without brackets."""

    name: str
    aliases: tuple[str, ...] = ()
    required: bool = True
    units: str = ""
    """A pattern of the units in the heading's brackets that the command honours. Any other unit is refused."""
    uniform: bool = False
    """Rows that differ here are unlike things, such as two models, and are only merged where the user asks."""
    pattern: str = ""
    """Where no name matches, the column is the one heading that this matches in lower case."""
    role: str = ""
    """The word in the flag that names the column, where that is not its name: `time` for --time-column."""
    is_instant: bool = False
    """Its cells may hold only the time of day, with the date in another column."""
    heading: str = ""
    """The heading that the user named. It takes the place of the name, the aliases and the pattern."""
    has_flag: bool = False

    @property
    def field(self) -> str:
        return f"{self.role or self.name} column".replace(" ", "_")

    @property
    def flag(self) -> str:
        return "--" + self.field.replace("_", "-")


_GPU_NAMES = ("gpu type", "gpu product", "gpu name", "product", "sku", "accelerator", "accelerator name")
GPU_MODEL = Column("gpu model", _GPU_NAMES, required=False)
CLUSTER = Column("cluster", ("cluster name", "cluster id"), required=False, uniform=True)
DATE = Column("date", ("day",), required=False)


def unit_of(heading: str | None) -> str:
    """What a heading such as `Duration (min)` has in brackets, in lower case."""
    return found[1].casefold() if (found := _BRACKETS.search(heading or "")) else ""


def time_unit(heading: str | None) -> str:
    """The unit of time that a heading such as `Duration (min)`, `run_s`, `timeMs` or `hours` names, if any."""
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", heading or "")
    return next((word.lower() for word in reversed(words) if word.lower() in values.SECONDS), "")


def check_unit(column: Column, heading: str, file: str, warn: Callable[[str], None]) -> None:
    """Refuse a unit that the command does not honour, and warn of any other word in brackets, which may be one."""
    unit, names = unit_of(heading), map(values.key, (column.name, *column.aliases))
    is_named = values.key(unit) and values.key(heading) in names  # GPUs (per node)
    if is_named or (column.heading and not column.units) or re.fullmatch(column.units, unit) or _PLAIN.fullmatch(unit):
        return
    if _UNIT.search(unit):
        raise BulkheadError(
            f"{file}: the column {values.quoted(heading)} has a unit that is not read for {column.name}. "
            "Convert its values, and remove the unit from the heading."
        )
    warn(f"{file}: {values.quoted(heading)} is read as plain {column.name}. What is in brackets has no effect.")


def locate(header: Sequence[str], column: Column) -> list[list[int]]:
    """The positions of the headings that match, in groups of equally good ones, best first."""
    bare = [_BRACKETS.sub("", _SUFFIX.sub("", cell) if column.units == TIME_UNITS else cell) for cell in header]
    nested = [cell.rpartition(".")[2] for cell in header]  # usage.prompt_tokens
    names = [values.key(name) for name in ([column.heading] if column.heading else (column.name, *column.aliases))]
    spellings = [list(map(values.key, cells)) for cells in (header, bare, nested)]
    groups = ([at for at, key in enumerate(keys) if key == name] for keys in spellings for name in names)
    similar = [at for at, cell in enumerate(header) if column.pattern and re.fullmatch(column.pattern, cell.lower())]
    return list(filter(None, groups)) or [similar] * (len(similar) == 1 and not column.heading)


def missing(header: Sequence[str], columns: Sequence[Column]) -> list[Column]:
    """The required columns that a header lacks, or all columns if it has none of them."""
    absent = [column for column in columns if not locate(header, column)]
    return [column for column in absent if column.required] or absent * (len(absent) == len(columns))


def not_found(file: str, header: Sequence[str], columns: Sequence[Column]) -> BulkheadError:
    wanted = " and no column ".join(column.heading or column.name for column in columns)
    present = ", ".join(values.quoted(cell) for cell in header[:20] if cell)
    flags = " and ".join(f"{column.flag} HEADING" for column in columns if column.has_flag and not column.heading)
    fix = f" If it has another name, pass {flags}." if flags else ""
    return BulkheadError(f"{file} has no column {wanted}. Its header seems to be: {present}.{fix}")
