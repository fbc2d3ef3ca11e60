"""Prints a page in the terminal: the same blocks as its HTML, less the drawings, with the answer last."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Annotated

import rich.box
import rich.table
import typer
from rich.cells import cell_len
from rich.text import Text

from bulkhead.capacity.pages import html
from bulkhead.capacity.pages.blocks import Heading, Page, Paragraph, Steps, Table
from bulkhead.cli.output import Format, emit, err, out, printable, warn
from bulkhead.cli.prose import hanging

Html = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Also write the result, with plots, as one HTML page.")
]

_UNBOUNDED, _NARROWEST_PROSE, _GAP = 10_000, 30, 2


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


def print_page(page: Page, *, whole_names: bool = False) -> None:
    """With `whole_names` a terminal splits no word, and gets row by row a table that would not fit otherwise."""
    fitted = whole_names and out.is_terminal
    for block in page.blocks:
        match block:
            case Heading():
                out.print(Text(printable(block.text), "bold"))
                continue
            case Paragraph():
                lead = (f"{printable(block.lead)}: " if block.lead else "", "bold")
                hanging(out, "", Text.assemble(lead, printable(block.text)))
            case Steps():
                _print_table(_grid([(step.name, step.working, step.result) for step in block.steps]))
            case Table() if fitted and _needed_width(block) > out.width:
                _print_records(block)
            case Table():
                _print_table(_table(block, _widths(block) if fitted else [None] * len(block.columns)))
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


def _bounds(block: Table) -> list[tuple[int, int]]:
    """For each column, the least readable width, which splits no word, and the width that it would like."""
    bounds = []
    for cells in zip_longest(block.columns, *block.rows, fillvalue=""):
        whole = max(cell_len(printable(cell)) for cell in cells)
        word = max((cell_len(word) for cell in cells for word in printable(cell).split()), default=0)
        bounds.append((max(word, _NARROWEST_PROSE) if whole > 2 * _NARROWEST_PROSE else word, whole))
    return bounds


def _needed_width(block: Table) -> int:
    return sum(least + _GAP for least, _ in _bounds(block)) - _GAP


def _widths(block: Table) -> Sequence[int | None]:
    """Shares out the terminal. Columns that lack little get it all, and the others equal parts of the rest."""
    bounds, left = _bounds(block), out.width - _needed_width(block)
    widths = [least for least, _ in bounds]
    for turn, index in enumerate(sorted(range(len(bounds)), key=lambda index: bounds[index][1] - widths[index])):
        more = min(bounds[index][1] - widths[index], left // (len(bounds) - turn))
        widths[index] += more
        left -= more
    return widths


def _print_records(block: Table) -> None:
    """A table that is too wide for the terminal, row by row. Short values share a line."""
    for first, *rest in block.rows:
        hanging(out, "  ", Text(printable(first), "bold"), 2)
        named = [(column, printable(cell)) for column, cell in zip(block.columns[1:], rest, strict=False) if cell]
        for is_short, run in groupby(named, lambda field: len(field[1]) <= _NARROWEST_PROSE):
            fields = [Text.assemble((f"{column}: " * bool(column), "dim"), cell) for column, cell in run]
            for line in [Text("  ").join(fields)] if is_short else fields:
                hanging(out, "    ", line, 6)


def _table(block: Table, widths: Sequence[int | None]) -> rich.table.Table:
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, (column, width) in enumerate(zip(_cells(block.columns), widths, strict=True)):
        table.add_column(column, justify="right" if block.is_right(index) else "left", overflow="fold", width=width)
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
