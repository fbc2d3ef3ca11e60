"""`bulkhead init`: propose a first split."""

from pathlib import Path
from typing import Annotated

import typer

from bulkhead.cli.options import As, Context, Kubeconfig, connect
from bulkhead.cli.output import warn
from bulkhead.diagnose.init.proposal import propose
from bulkhead.diagnose.init.text import as_yaml
from bulkhead.diagnose.plan import saved

app = typer.Typer()


@app.command()
def init(
    serving: Annotated[list[str] | None, typer.Option(metavar="NS", help="A namespace that serves. Repeat it.")] = None,
    training: Annotated[
        list[str] | None, typer.Option(metavar="NS", help="A namespace that trains. Repeat it.")
    ] = None,
    snapshot: Annotated[
        Path | None, typer.Option(help="Read this file from `bulkhead snapshot`, and ask no cluster.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    user: As = None,
) -> None:
    """Print pools for a cluster, sized from its workloads and in Warn mode. It writes nothing."""
    reading = (
        saved.read_saved(snapshot) if snapshot else saved.reading_of(saved.take(connect(kubeconfig, context, user)))
    )
    for message in reading.warnings:
        warn(message)
    print(as_yaml(propose(reading, _listed(serving), _listed(training))), end="")


def _listed(values: list[str] | None) -> list[str]:
    return [name for value in values or () for name in value.replace(",", " ").split()]
