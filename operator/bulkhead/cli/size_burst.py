"""`bulkhead size burst`."""

from datetime import datetime
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer

from bulkhead.capacity.pages import burst as pages
from bulkhead.capacity.sizing.burst import jobs, units
from bulkhead.capacity.sizing.burst.manifest import burst_pools
from bulkhead.capacity.sizing.burst.pool import Site, size_pool
from bulkhead.capacity.sizing.steps import Working
from bulkhead.capacity.tables.table import Reading
from bulkhead.cli import parsers
from bulkhead.cli.output import Format, Output, err, yaml_stream
from bulkhead.cli.size_tables import reads_table
from bulkhead.cli.steps import Html, present
from bulkhead.files import values

app = typer.Typer()

_POOL = "The BurstPool (-o yaml)"


def _node_size(text: str) -> str:
    if not 1 <= values.whole(values.pair(text)[1]) <= 128:
        raise values.BadValue("a node has 1 to 128 GPUs")
    return text


@app.command()
@reads_table(jobs.COLUMNS)
def burst(
    reading: Reading,
    job_list: Annotated[
        Path,
        typer.Option(
            "--jobs",
            "-f",
            metavar="FILE",
            help="A table of gpus, hours and deadline, or a scheduler's history, such as the output of sacct -P.",
        ),
    ],
    gpus_per_node: Annotated[int, typer.Option(min=1, max=128, metavar="N", help="GPUs in a node.")] = 8,
    node_sizes: Annotated[
        list[str] | None,
        parsers.option("--node-size", _node_size, "MODEL=N", "The same for one GPU model, like L4=4. Repeatable."),
    ] = None,
    max_wait: Annotated[
        Fraction | None,
        parsers.option("--max-wait", values.period, "DURATION", "How long a job with no deadline may queue."),
    ] = None,
    start: Annotated[
        datetime | None,
        parsers.option("--start", parsers.instant, "DATE", "When the list begins. By default, its earliest start."),
    ] = None,
    bandwidth: Annotated[
        Fraction | None,
        parsers.option(
            "--checkpoint-bandwidth",
            units.gigabytes_a_second,
            "SPEED",
            "How fast one job can write its checkpoint, like 2GB/s.",
        ),
    ] = None,
    grace: Annotated[
        Fraction,
        parsers.option(
            "--grace-period", parsers.span, "DURATION", "How long an evicted job has to write it.", show_default="2m"
        ),
    ] = Site.grace_seconds,
    fabric_label: Annotated[
        str | None, typer.Option(metavar="LABEL", help="The node label whose values tell fabrics apart.")
    ] = None,
    name: Annotated[str, typer.Option(help="The pool's name.", rich_help_panel=_POOL)] = "training",
    team: Annotated[
        str,
        parsers.option(
            "--namespace", jobs.namespace, "NAME", "The team of jobs that name none.", rich_help_panel=_POOL
        ),
    ] = "research",
    products: Annotated[
        list[str] | None,
        typer.Option("--product", metavar="SKU", help="An allowed GPU product. Repeatable.", rich_help_panel=_POOL),
    ] = None,
    output: Output = Format.TEXT,
    html: Html = None,
) -> None:
    """Find a small pool on which a list of jobs meets every deadline, and the schedule that proves it."""
    sizes = {model: values.whole(size) for model, size in map(values.pair, node_sizes or ())}
    working, largest = Working(), max([gpus_per_node, *sizes.values()])
    listed = jobs.read_jobs(job_list, reading, working.warn, team, start, largest, max_wait)
    sized = size_pool(listed, Site(gpus_per_node, grace, bandwidth, fabric_label, sizes), working)
    data: dict[str, object] | str = pages.data(sized)
    if output is Format.YAML:
        data = yaml_stream(pool.manifest() for pool in burst_pools(sized, name, products or ()))
    present(pages.page(sized), output, html, data)
    if output is Format.YAML:
        # A BurstPool takes the nodes that it finds, so the number that it needs is not in the manifest.
        err.print(pages.summary(sized), soft_wrap=True)
