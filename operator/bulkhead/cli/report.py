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
from bulkhead.capacity.report.prometheus import Prometheus, millis
from bulkhead.capacity.report.review import review
from bulkhead.cli import parsers
from bulkhead.cli.output import Format
from bulkhead.cli.parsers import option
from bulkhead.cli.steps import Html, present
from bulkhead.files import values

app = typer.Typer()


class ReportFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"
    CSV = "csv"
    HTML = "html"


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
    labels: parsers.Labels = None,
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
    result = review(Prometheus(url, headers or ()), period, listed, int(notice * 1000), parsers.labels(labels))
    shown = page(result)
    if output is ReportFormat.CSV:
        present(shown, Format.TEXT, html, export.as_csv(result))
    elif output is ReportFormat.HTML:
        present(shown, Format.TEXT, html, render(shown))
    else:
        present(shown, Format(output.value), html, export.as_json(result))
