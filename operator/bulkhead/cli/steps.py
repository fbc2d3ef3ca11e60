"""Prints a page in the terminal: the same blocks as its HTML, less the drawings, with the answer last."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import rich.box
import rich.table
import typer
from rich.text import Text

from bulkhead.capacity.pages import html
from bulkhead.capacity.pages.blocks import Heading, Page, Paragraph, Steps, Table
from bulkhead.cli.output import Format, emit, err, out, printable, warn

Html = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Also write the result, with plots, as one HTML page.")
]

_UNBOUNDED = 10_000


class SheetFormat(StrEnum):
    """The values of `--output` for a result that finance reads: those of other commands, CSV and HTML."""

    TEXT = "text"
    JSON = "json"
    YAML = "yaml"
    CSV = "csv"
    HTML = "html"


SheetOutput = Annotated[SheetFormat, typer.Option("--output", "-o", case_sensitive=False, help="Output format.")]


def present_sheet(page: Page, output: SheetFormat, html_path: Path | None, data: Mapping[str, object] | str) -> None:
    """For CSV, `data` is its text."""
    usual = Format.TEXT if output in ("csv", "html") else Format(output.value)
    present(page, usual, html_path, html.render(page) if output == "html" else data)


def present(page: Page, output: Format, html_path: Path | None, data: Mapping[str, object] | str) -> None:
    """Answer as asked: the page for a person, or `data` for a program. Warnings always go to standard error."""
    if html_path:
        html.write(page, html_path)
    if isinstance(data, str):  # Already in the form that was asked for.
        print(data, end="")
    elif output is Format.TEXT:
        print_page(page)
    else:
        emit(data, output)
    for message in page.warnings:
        warn(message)
    if html_path:
        err.print(f"Wrote {printable(str(html_path))}", soft_wrap=True)


def print_page(page: Page) -> None:
    for block in page.blocks:
        match block:
            case Heading():
                out.print(Text(printable(block.text), "bold"))
                continue
            case Paragraph():
                lead = (f"{printable(block.lead)}: " if block.lead else "", "bold")
                out.print(Text.assemble(lead, printable(block.text)), soft_wrap=not out.is_terminal)
            case Steps():
                _print_table(_grid([(step.name, step.working, step.result) for step in block.steps]))
            case Table():
                _print_table(_table(block))
            case _:  # A drawing, or the headline figures, for which the summary stands in.
                continue
        out.print()
    out.print(Text(printable(page.summary), "bold"), soft_wrap=True)


def _cells(row: Sequence[str]) -> list[Text]:
    return [Text(printable(cell)) for cell in row]


def _grid(rows: Sequence[Sequence[str]]) -> rich.table.Table:
    grid = rich.table.Table.grid(padding=(0, 2))
    for style in ("", "dim", "bold"):
        grid.add_column(style=style, overflow="fold")
    for row in rows:
        grid.add_row(*_cells(row))
    return grid


def _table(block: Table) -> rich.table.Table:
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(_cells(block.columns)):
        table.add_column(column, justify="right" if block.is_right(index) else "left", overflow="fold")
    for index, row in enumerate(block.rows):
        table.add_row(*_cells(row), style="bold" if index in block.strong else None)
    return table


def _print_table(table: rich.table.Table) -> None:
    """Fit a terminal. Into a pipe or a file, keep each row on one line, for grep."""
    if out.is_terminal:
        out.print(table)
        return
    for line in out.render_lines(table, out.options.update(width=_UNBOUNDED), pad=False):
        print("".join(segment.text for segment in line).rstrip())
