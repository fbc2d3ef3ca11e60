"""`bulkhead report`."""

import time
from datetime import datetime
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bulkhead.capacity.report import export
from bulkhead.capacity.report.page import page
from bulkhead.capacity.report.period import Period
from bulkhead.capacity.report.prices import COLUMNS, read_prices
from bulkhead.capacity.report.prometheus import Prometheus, millis
from bulkhead.capacity.report.review import Options, review
from bulkhead.capacity.sizing.inference.slo import Metric, Objective, parse_objective
from bulkhead.capacity.tables.table import Reading
from bulkhead.cli import parsers
from bulkhead.cli.parsers import option
from bulkhead.cli.size_tables import reads_table
from bulkhead.cli.steps import Html, SheetFormat, SheetOutput, present_sheet
from bulkhead.files import values

app = typer.Typer()

_COST = "Cost"
_SLO = "SLO attainment, from vLLM or SGLang"


def _notice(text: str) -> Fraction:
    return values.period(text, "d")


def _objective(metric: Metric, text: str) -> Objective:
    if (objective := parse_objective(metric, text)).percentile is None:
        raise values.BadValue("attainment is a share of requests, so it needs a percentile. Write it like p99=200ms")
    return objective


@app.command()
@reads_table(COLUMNS)
def report(
    reading: Reading,
    url: Annotated[str, typer.Option("--prometheus", metavar="URL", help="The Prometheus that scrapes the operator.")],
    start: Annotated[datetime, option("--from", parsers.instant, "DATE", "A date in UTC, or a time ago like 30d.")],
    end: Annotated[
        datetime | None,
        option(
            "--to", parsers.instant, "DATE", "The end. A date alone means the start of that day.", show_default="now"
        ),
    ] = None,
    prices: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A CSV of prices and commitments.", rich_help_panel=_COST)
    ] = None,
    region: Annotated[
        str | None, typer.Option(metavar="NAME", help="Leave out the prices of other regions.", rich_help_panel=_COST)
    ] = None,
    gpus_per_node: Annotated[
        int | None,
        typer.Option(min=1, max=4096, metavar="N", help="For prices that are for a node.", rich_help_panel=_COST),
    ] = None,
    charge_out: Annotated[
        bool,
        typer.Option(
            "--charge-out", help="Share idle, spare and unused hours out among the teams.", rich_help_panel=_COST
        ),
    ] = False,
    group_by: Annotated[
        str | None,
        typer.Option(
            metavar="LABEL",
            help="Add teams up by a label of their namespaces, such as cost-centre.",
            rich_help_panel=_COST,
        ),
    ] = None,
    ttft: Annotated[
        Objective | None,
        option(
            "--ttft",
            partial(_objective, Metric.TTFT),
            "SLO",
            "Time to first token, like p99=500ms.",
            rich_help_panel=_SLO,
        ),
    ] = None,
    tpot: Annotated[
        Objective | None,
        option(
            "--tpot",
            partial(_objective, Metric.TPOT),
            "SLO",
            "Time per output token, like p95=50ms.",
            rich_help_panel=_SLO,
        ),
    ] = None,
    notice: Annotated[
        Fraction,
        option(
            "--notice",
            _notice,
            "DAYS",
            "Flag commitments that end this soon after --to.",
            show_default="90",
            rich_help_panel=_COST,
        ),
    ] = Fraction(90 * 86_400),
    labels: parsers.Labels = None,
    headers: parsers.Headers = None,
    output: SheetOutput = SheetFormat.TEXT,
    html: Html = None,
) -> None:
    """Review GPU-hours and cost by pool, team, model and workload, with the borrow log."""
    now = round(time.time() * 1000)
    period = Period(millis(start), min(millis(end), now) if end else now)
    noted: list[str] = []
    options = Options(
        prices=read_prices(prices, reading, noted.append, gpus_per_node) if prices else None,
        region=region,
        notice=int(notice * 1000),
        labels=parsers.labels(labels),
        charge_out=charge_out,
        group_by=group_by,
        objectives=[slo for slo in (ttft, tpot) if slo],
    )
    result = review(Prometheus(url, headers or ()), period, options, noted)
    present_sheet(page(result), output, html, export.as_csv(result) if output == "csv" else export.as_json(result))
