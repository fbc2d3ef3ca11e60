"""`bulkhead size plan`."""

from pathlib import Path
from typing import Annotated

import typer

from bulkhead.capacity.pages import plan as pages
from bulkhead.capacity.sizing.plan.plan import make_plan
from bulkhead.capacity.sizing.plan.spec import PlanSpec
from bulkhead.cli.output import yaml_stream
from bulkhead.cli.steps import Html, SheetFormat, SheetOutput, present_sheet
from bulkhead.files.documents import read_document
from bulkhead.files.source import MIB

app = typer.Typer()


@app.command()
def plan(
    file: Annotated[
        Path,
        typer.Option(
            "--file",
            "-f",
            metavar="FILE",
            help="YAML with gpuModels and their prices, and any of serving, training, dataPreparation, "
            "strategicReserve and commitments.",
        ),
    ],
    output: SheetOutput = SheetFormat.TEXT,
    html: Html = None,
) -> None:
    """Join all demand into the mix to buy and its cost. -o yaml prints the pools to apply, and -o csv the months."""
    made = make_plan(read_document(file, limit=MIB).parse(PlanSpec), file.parent)
    data = pages.as_csv(made) if output == "csv" else pages.data(made)
    if output == "yaml":
        data = yaml_stream(pool.resource.manifest() for pool in made.pools)
    present_sheet(pages.page(made), output, html, data)
