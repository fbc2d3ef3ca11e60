"""How commands print. Markup is off, so users' text stays text; style with `rich.text.Text`."""

import json
import sys
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, NoReturn

import typer
import yaml
from rich.console import Console
from rich.text import Text

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


Output = Annotated[Format, typer.Option("--output", "-o", case_sensitive=False, help="Output format.")]


def printable(text: str) -> str:
    """Users' text with its control characters, terminal escapes among them, spelled out. Line breaks stay."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def yaml_stream(documents: Iterable[object]) -> str:
    return yaml.safe_dump_all(json.loads(json.dumps(list(documents))), sort_keys=False, allow_unicode=True)


def emit(data: object, output: Format) -> None:
    """Print data for a program to read."""
    if output is Format.YAML:
        print(yaml_stream([data]), end="")
    else:
        print(json.dumps(data, indent=2, ensure_ascii=False))


def warn(message: str) -> None:
    err.print(Text.assemble(("warning: ", "bold yellow"), printable(message)), soft_wrap=True)


def fail(message: str) -> NoReturn:
    err.print(Text.assemble(("error: ", "bold red"), printable(message)), soft_wrap=True)
    sys.exit(1)
