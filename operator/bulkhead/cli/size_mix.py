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
from bulkhead.capacity.sizing.buying.demand import yearly_growth
from bulkhead.capacity.sizing.buying.market import Contract, Market
from bulkhead.capacity.sizing.buying.orders import Ratio, parse_ratio
from bulkhead.capacity.sizing.mix import compare
from bulkhead.capacity.sizing.mix.history import COLUMNS, history_of, read_samples
from bulkhead.capacity.sizing.steps import Working
from bulkhead.capacity.tables.table import Reading
from bulkhead.cli import parsers
from bulkhead.cli.output import Format, Output
from bulkhead.cli.parsers import PROMETHEUS, option
from bulkhead.cli.size_tables import reads_table
from bulkhead.cli.steps import Html, present
from bulkhead.errors import BulkheadError

app = typer.Typer()

_FILE = "A history in a file"
_PLAN = "The plan"


@app.command()
@reads_table(COLUMNS)
def mix(
    reading: Reading,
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
    gpus_per_node: Annotated[
        int | None, typer.Option(min=1, max=4096, metavar="N", help="For prices that are for a node.")
    ] = None,
    usage: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A CSV of times and GPUs in use.", rich_help_panel=_FILE)
    ] = None,
    sum_repeats: Annotated[
        bool,
        typer.Option(
            "--sum-repeats", help="Add up rows of one instant, as with a row for each team.", rich_help_panel=_FILE
        ),
    ] = False,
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
    start: Annotated[datetime | None, parsers.when("--from", "30d")] = None,
    end: Annotated[datetime | None, parsers.when("--to", "now")] = None,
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
            yearly_growth,
            "PERCENT",
            "The change in demand a year, like 40% or -20%.",
            rich_help_panel=_PLAN,
        ),
    ] = Fraction(0),
    what_ifs: Annotated[
        list[Fraction] | None,
        option(
            "--what-if",
            yearly_growth,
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
            parse_ratio,
            "O/R/D",
            "Shares of the peak to compare: owned/reserved/on-demand like 50/30/20, or 70/30. Repeatable.",
            rich_help_panel=_PLAN,
        ),
    ] = None,
    multiple_of: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=4096,
            metavar="N",
            help="Commit in steps of this many GPUs.",
            show_default="--gpus-per-node, or 1",
            rich_help_panel=_PLAN,
        ),
    ] = None,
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
        samples = read_samples(usage, reading, working, sum_repeats)
    elif url and not usage:
        if reading.where or reading.headings:
            raise BulkheadError("--where and the columns are for --usage. Narrow --prometheus with --label or --query.")
        prometheus = Prometheus(url, headers or ())
        period = (start or parsers.instant("30d"), end or parsers.instant("now"))
        query = query or gpus_in_use(prometheus, parsers.labels(labels), gpu_model, *period, math.ceil(step))
        samples = query_samples(prometheus, query, *period, math.ceil(step))
        for message in prometheus.warnings:
            working.warn(message)
    else:
        raise BulkheadError("give one history: --usage FILE or --prometheus URL.")
    owned = Contract("owned", owned_price.per_gpu_hour(gpus_per_node), owned_term) if owned_price else None
    currency = money.common_currency(
        price.currency for price in (reserved_price, on_demand_price, owned_price) if price
    )
    reserved = Contract("reserved", reserved_price.per_gpu_hour(gpus_per_node), reserved_term)
    market = Market(on_demand_price.per_gpu_hour(gpus_per_node), reserved, owned, multiple_of or gpus_per_node or 1)
    history = history_of(samples, working, zeros_are_gaps=zeros_are_gaps)
    result = compare.compare(history, market, currency, working, growth, what_ifs or (), ratios or ())
    present(pages.page(result), output, html, pages.data(result))
