"""The flags that say how to read a table. Every command that reads one takes the same."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import pydantic
import typer

from bulkhead.capacity.tables.columns import TIME_UNITS, Column
from bulkhead.capacity.tables.table import Reading
from bulkhead.errors import BulkheadError
from bulkhead.files.documents import plainly

M = TypeVar("M", bound=pydantic.BaseModel)
Command = Callable[..., None]

_FLAGS = {"namespaces": "namespace", "products": "product", "apps": "file"}


def given(**flags: object) -> dict[str, object]:
    return {name: value for name, value in flags.items() if value not in (None, [])}


def from_flags(model: type[M], flags: Mapping[str, object], flag: str | None = None) -> M:
    try:
        return model.model_validate(flags)
    except pydantic.ValidationError as invalid:
        fault = invalid.errors()[0]
        name = flag or str(fault["loc"][0]).replace("_", "-")
        raise BulkheadError(f"--{_FLAGS.get(name, name)}: {plainly(fault)}") from None


def reads_table(columns: Sequence[Column]) -> Callable[[Command], Command]:
    """Give a command --where and a flag to name each of these columns. It gets them as its argument `reading`."""
    option = functools.partial(typer.Option, rich_help_panel="Reading the table", show_default=False)
    keep = "Keep only the rows with this value, or pattern. Repeatable."
    flags: dict[str, Any] = {
        "where": Annotated[list[str] | None, option(metavar="HEADING=VALUE", help=keep)],
        "day_first": Annotated[bool | None, option("--day-first/--month-first", help="For dates like 01/02/2027.")],
    }
    if any(column.units == TIME_UNITS for column in columns):
        flags["time_unit"] = Annotated[str | None, option(metavar="UNIT", help="For bare numbers: ms, s, min or h.")]
    for column in columns:
        text = f"In place of {', '.join((column.name, *column.aliases[:2]))}."
        flags[column.field] = Annotated[list[str] | None, option(metavar="HEADING", help=text)]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            command(reading=from_flags(Reading, given(**{name: arguments.pop(name) for name in flags})), **arguments)

        own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "reading"]
        more = [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flags[n]) for n in flags]
        run.__dict__["__signature__"] = inspect.Signature(own + more)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in own + more}
        return run

    return decorate
