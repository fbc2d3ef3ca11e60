"""`bulkhead init`: propose a first split."""

from pathlib import Path
from typing import Annotated

import typer

from bulkhead.cli.options import As, Context, Kubeconfig, connect
from bulkhead.cli.output import warn
from bulkhead.diagnose.init.lending import with_lending
from bulkhead.diagnose.init.proposal import propose
from bulkhead.diagnose.init.text import as_yaml
from bulkhead.diagnose.plan import saved
from bulkhead.errors import BulkheadError
from bulkhead.kube.write.borrows import whoami

app = typer.Typer()


@app.command()
def init(
    serving: Annotated[list[str] | None, typer.Option(metavar="NS", help="A namespace that serves. Repeat it.")] = None,
    training: Annotated[
        list[str] | None, typer.Option(metavar="NS", help="A namespace that trains. Repeat it.")
    ] = None,
    lend: Annotated[
        bool,
        typer.Option("--lend", help="Also lend idle reserved nodes to trough work, once a second person approves."),
    ] = False,
    snapshot: Annotated[
        Path | None, typer.Option(help="Read this file from `bulkhead snapshot`, and ask no cluster.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    user: As = None,
) -> None:
    """Print pools for a cluster, sized from its workloads and in Warn mode. It writes nothing."""
    if snapshot:
        if lend and not user:
            raise BulkheadError("a borrow names who asks for it. With --snapshot, give that user with --as.")
        reading = saved.read_saved(snapshot)
    else:
        client = connect(kubeconfig, context, user)
        reading, user = saved.reading_of(saved.take(client)), whoami(client) if lend else None
    proposal = propose(reading, _listed(serving), _listed(training))
    if lend and user:
        proposal = with_lending(proposal, reading, user)
    for message in (*reading.warnings, *proposal.not_lent):
        warn(message)
    print(as_yaml(proposal), end="")


def _listed(values: list[str] | None) -> list[str]:
    return [name for value in values or () for name in value.replace(",", " ").split()]
