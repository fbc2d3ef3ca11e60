"""`bulkhead size plan`."""

from pathlib import Path
from typing import Annotated

import typer

from bulkhead.capacity.pages import plan as pages
from bulkhead.capacity.sizing.plan.plan import make_plan
from bulkhead.capacity.sizing.plan.spec import PlanSpec
from bulkhead.cli.output import Format, Output, yaml_stream
from bulkhead.cli.steps import Html, present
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
    output: Output = Format.TEXT,
    html: Html = None,
) -> None:
    """Join all demand into the mix to buy and its cost. With -o yaml, print the pools ready to apply."""
    made = make_plan(read_document(file, limit=MIB).parse(PlanSpec), file.parent)
    pools = [*(each.reservation for each in made.floors), *(each.manifest for each in made.pools)]
    data = yaml_stream(each.manifest() for each in pools) if output is Format.YAML else pages.data(made)
    present(pages.page(made), output, html, data)
