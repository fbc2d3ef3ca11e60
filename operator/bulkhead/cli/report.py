"""`bulkhead report`."""

import time
from datetime import datetime
from enum import StrEnum
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer

from bulkhead.capacity.pages.html import render
from bulkhead.capacity.report import export
from bulkhead.capacity.report.page import page
from bulkhead.capacity.report.period import Period
from bulkhead.capacity.report.prices import read_prices
from bulkhead.capacity.report.prometheus import LABEL_NAME, Prometheus, millis
from bulkhead.capacity.report.review import review
from bulkhead.cli import parsers
from bulkhead.cli.output import Format
from bulkhead.cli.parsers import option
from bulkhead.cli.steps import Html, present
from bulkhead.errors import BulkheadError
from bulkhead.files import values

app = typer.Typer()


class ReportFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"
    CSV = "csv"
    HTML = "html"


def _labels(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair or not LABEL_NAME.fullmatch(pair.partition("=")[0]):
            raise BulkheadError(
                f"--label {values.quoted(pair)} is not a label and its value. Write it like cluster=prod."
            )
    return dict(pair.partition("=")[::2] for pair in pairs)


def _notice(text: str) -> Fraction:
    return values.duration(text, "d")


@app.command()
def report(
    url: Annotated[str, typer.Option("--prometheus", metavar="URL", help="The Prometheus that scrapes the operator.")],
    start: Annotated[datetime, option("--from", parsers.instant, "DATE", "A date in UTC, or a time ago like 30d.")],
    end: Annotated[
        datetime | None,
        option(
            "--to", parsers.instant, "DATE", "The end. A date alone means the start of that day.", show_default="now"
        ),
    ] = None,
    prices: Annotated[Path | None, typer.Option(metavar="FILE", help="A CSV of prices and commitments.")] = None,
    notice: Annotated[
        Fraction,
        option("--notice", _notice, "DAYS", "Flag commitments that end this soon after --to.", show_default="90"),
    ] = Fraction(90 * 86_400),
    labels: Annotated[
        list[str] | None,
        typer.Option(
            "--label",
            metavar="NAME=VALUE",
            help="Only series with this label, to choose one cluster. Repeatable.",
            rich_help_panel=parsers.PROMETHEUS,
        ),
    ] = None,
    headers: parsers.Headers = None,
    output: Annotated[
        ReportFormat, typer.Option("--output", "-o", case_sensitive=False, help="Output format.")
    ] = ReportFormat.TEXT,
    html: Html = None,
) -> None:
    """Review GPU-hours and cost by pool, team and workload, with the borrow log."""
    now = round(time.time() * 1000)
    period = Period(millis(start), min(millis(end), now) if end else now)
    listed = read_prices(prices) if prices else None
    result = review(Prometheus(url, headers or ()), period, listed, int(notice * 1000), _labels(labels or []))
    shown = page(result)
    if output is ReportFormat.CSV:
        present(shown, Format.TEXT, html, export.as_csv(result))
    elif output is ReportFormat.HTML:
        present(shown, Format.TEXT, html, render(shown))
    else:
        present(shown, Format(output.value), html, export.as_json(result))
