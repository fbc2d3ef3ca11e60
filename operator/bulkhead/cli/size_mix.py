"""`bulkhead size mix`."""

import math
from datetime import datetime
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer

from bulkhead.capacity.pages import mix as pages
from bulkhead.capacity.report.history import gpus_in_use, query_samples
from bulkhead.capacity.report.prometheus import Prometheus
from bulkhead.capacity.sizing import money
from bulkhead.capacity.sizing.mix import compare
from bulkhead.capacity.sizing.mix.history import history_of, read_samples
from bulkhead.capacity.sizing.mix.purchase import Layer, Market, Ratio
from bulkhead.capacity.sizing.steps import Working
from bulkhead.cli import parsers
from bulkhead.cli.output import Format, Output
from bulkhead.cli.parsers import PROMETHEUS, option
from bulkhead.cli.steps import Html, present
from bulkhead.errors import BulkheadError
from bulkhead.files import values

app = typer.Typer()

_FILE = "A history in a file"
_PLAN = "The plan"


@app.command()
def mix(
    reserved_price: Annotated[
        money.Quote, option("--reserved-price", money.offer, "PRICE", "For a reserved GPU-hour, used or not.")
    ],
    on_demand_price: Annotated[
        money.Quote, option("--on-demand-price", money.offer, "PRICE", "For a GPU-hour on demand.")
    ],
    owned_price: Annotated[
        money.Quote | None,
        option(
            "--owned-price",
            money.offer,
            "PRICE",
            "For an owned GPU-hour: purchase and running costs, spread over the term.",
        ),
    ] = None,
    usage: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A CSV of times and GPUs in use.", rich_help_panel=_FILE)
    ] = None,
    gpus_columns: Annotated[
        list[str] | None,
        typer.Option(
            "--gpus-column",
            metavar="NAME",
            help="The column of GPUs. Repeat it to add columns up.",
            show_default="gpus",
            rich_help_panel=_FILE,
        ),
    ] = None,
    time_column: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The column of times.", show_default="time, timestamp or date", rich_help_panel=_FILE
        ),
    ] = None,
    sum_repeats: Annotated[
        bool,
        typer.Option(
            "--sum-repeats", help="Add up rows of one instant, as with a row for each team.", rich_help_panel=_FILE
        ),
    ] = False,
    where: parsers.Where = None,
    day_first: parsers.DayFirst = None,
    url: Annotated[
        str | None,
        typer.Option(
            "--prometheus", metavar="URL", help="Read the history from here instead.", rich_help_panel=PROMETHEUS
        ),
    ] = None,
    query: Annotated[
        str | None,
        typer.Option(
            metavar="PROMQL",
            help="One series of GPUs in use.",
            show_default="Bulkhead's serving, training and lent GPUs",
            rich_help_panel=PROMETHEUS,
        ),
    ] = None,
    labels: parsers.Labels = None,
    gpu_model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only GPUs of this product, or all.", rich_help_panel=PROMETHEUS),
    ] = None,
    start: Annotated[
        datetime | None,
        option(
            "--from", parsers.instant, "DATE", "A date, or a time ago.", show_default="30d", rich_help_panel=PROMETHEUS
        ),
    ] = None,
    end: Annotated[
        datetime | None,
        option(
            "--to", parsers.instant, "DATE", "A date, or a time ago.", show_default="now", rich_help_panel=PROMETHEUS
        ),
    ] = None,
    step: Annotated[
        Fraction,
        option(
            "--step",
            parsers.span,
            "DURATION",
            "The time between samples.",
            show_default="5m",
            rich_help_panel=PROMETHEUS,
        ),
    ] = Fraction(300),
    headers: parsers.Headers = None,
    zeros_are_gaps: Annotated[bool, typer.Option("--zeros-are-gaps", help="Leave out samples that read zero.")] = False,
    reserved_term: Annotated[
        int, option("--reserved-term", money.months, "TERM", "In months, or like 3y.", rich_help_panel=_PLAN)
    ] = 12,
    owned_term: Annotated[
        int, option("--owned-term", money.months, "TERM", "In months, or like 5y.", rich_help_panel=_PLAN)
    ] = 36,
    growth: Annotated[
        Fraction,
        option(
            "--growth",
            compare.yearly_growth,
            "PERCENT",
            "The change in demand a year, like 40% or -20%.",
            rich_help_panel=_PLAN,
        ),
    ] = Fraction(0),
    what_ifs: Annotated[
        list[Fraction] | None,
        option(
            "--what-if",
            compare.yearly_growth,
            "PERCENT",
            "Another growth to try the plan against. Repeatable.",
            show_default="30 points either side",
            rich_help_panel=_PLAN,
        ),
    ] = None,
    ratios: Annotated[
        list[Ratio] | None,
        option(
            "--ratio",
            compare.ratio,
            "O/R/D",
            "Shares of the peak to compare: owned/reserved/on-demand like 50/30/20, or 70/30. Repeatable.",
            rich_help_panel=_PLAN,
        ),
    ] = None,
    multiple_of: Annotated[
        int,
        typer.Option(
            min=1,
            max=4096,
            metavar="N",
            help="Commit in steps of this many GPUs, such as a node's.",
            rich_help_panel=_PLAN,
        ),
    ] = 1,
    output: Output = Format.TEXT,
    html: Html = None,
) -> None:
    """Find the cheapest split of a usage history into owned, reserved and on-demand GPUs."""
    working = Working()
    if (labels or gpu_model) and (query or not url):
        raise BulkheadError("--label and --gpu-model narrow the default query of --prometheus. Leave them out here.")
    if usage and not url:
        if start or end:
            raise BulkheadError("--from and --to are for --prometheus. A file is read whole.")
        chosen = [values.pair(each) for each in where or ()]
        samples = read_samples(
            usage,
            gpus_columns or (),
            working,
            time_column=time_column,
            sum_repeats=sum_repeats,
            day_first=day_first,
            where=chosen,
        )
    elif url and not usage:
        if where or gpus_columns:
            raise BulkheadError(
                "--where and --gpus-column are for --usage. Narrow --prometheus with --label or --query."
            )
        prometheus, period = (
            Prometheus(url, headers or ()),
            (start or parsers.instant("30d"), end or parsers.instant("now")),
        )
        query = query or gpus_in_use(prometheus, parsers.labels(labels), gpu_model, *period, math.ceil(step))
        samples = query_samples(prometheus, query, *period, math.ceil(step))
        for message in prometheus.warnings:
            working.warn(message)
    else:
        raise BulkheadError("give one history: --usage FILE or --prometheus URL.")
    owned = Layer("owned", owned_price.per_gpu_hour(), owned_term) if owned_price else None
    currency = money.common_currency(each.currency for each in (reserved_price, on_demand_price, owned_price) if each)
    reserved = Layer("reserved", reserved_price.per_gpu_hour(), reserved_term)
    market = Market(on_demand_price.per_gpu_hour(), reserved, owned, multiple_of, currency)
    history = history_of(samples, working, zeros_are_gaps=zeros_are_gaps)
    result = compare.compare(history, market, working, growth=growth, what_ifs=what_ifs or (), ratios=ratios or ())
    present(pages.page(result), output, html, pages.data(result))
