"""`bulkhead overlap`: evidence that a workload runs on other capacity, before it moves there."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from fractions import Fraction
from math import ceil
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table
from rich.text import Text

from bulkhead.api.conditions import some
from bulkhead.cli import options, parsers, reading, why
from bulkhead.cli.output import Format, Output, emit, err, out, printable, warn
from bulkhead.cli.prose import hanging
from bulkhead.drill.overlap.trial import Evidence, Overlap, Trial
from bulkhead.drill.overlap.workload import TrialWorkload
from bulkhead.drill.resources import DrillResources
from bulkhead.drill.scenario import allows
from bulkhead.errors import BulkheadError
from bulkhead.files.documents import read_documents
from bulkhead.files.source import MIB, display_name
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import Client
from bulkhead.planner.pools.model import Pool
from bulkhead.planner.state.cluster import ClusterState

app = typer.Typer()

_PATIENCE = 120


@app.command()
def overlap(
    file: Annotated[
        Path, typer.Option("--filename", "-f", metavar="FILE", help="A Pod, Deployment, StatefulSet or Job.")
    ],
    pools: Annotated[
        list[str],
        typer.Option("--pool", metavar="POOL[=NAMESPACE]", help="A pool to run a copy on. Give two or more."),
    ],
    timeout: Annotated[
        Fraction,
        parsers.option(
            "--timeout",
            parsers.span,
            "DURATION",
            "How long a copy gets to become Ready, and a Job then to end.",
            show_default="10m",
        ),
    ] = Fraction(600),
    kept_labels: Annotated[
        list[str] | None,
        typer.Option("--keep-label", metavar="KEY", help="A label of the pods that the copies keep. Repeatable."),
    ] = None,
    yes: options.Yes = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = None,
    user: options.As = None,
    output: Output = Format.TEXT,
) -> None:
    """Run a copy of a workload on each of several pools, displacing nobody, and compare them."""
    documents = read_documents(file, limit=8 * MIB)
    workload = TrialWorkload.among(documents, display_name(file), kept_labels or ())
    if len({pool.partition("=")[0] for pool in pools}) < 2:
        raise BulkheadError("give two different pools to compare, like --pool old --pool new.")
    client = options.connect(kubeconfig, context, user)
    places = _places(client, pools, namespace or workload.namespace or client.namespace)
    _check_rights(client, workload)
    if len(documents) > 1:
        warn(f"only the {workload} is copied. Whatever else it needs must be in each namespace already.")
    if not yes:
        err.print(printable(_warning(client, workload, places)), soft_wrap=True)
        options.confirm("Run the copies?", yes)
    client.on_warning = lambda _: None  # They would come again for each copy and each dry run.
    resources = DrillResources(client, _PATIENCE)
    shared = Overlap(
        resources,
        workload,
        ceil(timeout),
        explain=lambda where, target: why.find(client, where, target).answer,
        tell=lambda message: err.print(printable(message), style="dim", soft_wrap=True),
    )
    try:
        with resources.running():
            found = [Trial(shared, pool, where).run() for pool, where in places]
    except KeyboardInterrupt:
        err.print("Interrupted. The copies are removed.")
        raise
    passed = not any(pool.problem for pool in found)
    if output is Format.TEXT:
        _print(workload, found)
    else:
        emit({"workload": str(workload), "passed": passed, "pools": [pool.to_json() for pool in found]}, output)
    if not passed:
        raise typer.Exit(1)


def _places(client: Client, asked: Sequence[str], default: str) -> list[tuple[Pool, str]]:
    """Each pool, with the namespace of its copy."""
    reading.require_bulkhead(client)
    if (snapshot := reading.whole(client)) is None:
        raise BulkheadError("the overlap test must see every node and pod to explain a wait. Ask an admin to run it.")
    known = ClusterState.of(snapshot, datetime.now(UTC)).pools.by_name
    named = [(name, namespace or default) for name, _, namespace in (text.partition("=") for text in asked)]
    if unknown := {name for name, _ in named}.difference(known):
        raise BulkheadError(f"there is no pool called {some(unknown)}. There is {some(known, 20) or 'none'}.")
    return [(known[name], namespace) for name, namespace in dict.fromkeys(named)]


def _check_rights(client: Client, workload: TrialWorkload) -> None:
    """Refuses to start unless the user may also watch and delete everything that the test creates."""
    for kind in (kinds.POD, kinds.JOB) if workload.is_job else (kinds.POD,):
        verbs = ("create", "list", "watch", "delete")
        if lacking := [verb for verb in verbs if not allows(client, verb, kind.plural, kind.group)]:
            raise BulkheadError(
                f"the overlap test needs the right to {some(lacking)} {kind.plural} in every namespace. Ask an admin."
            )


def _warning(client: Client, workload: TrialWorkload, places: Sequence[tuple[Pool, str]]) -> str:
    where = ", then ".join(f"on {pool.name} in the namespace {namespace}" for pool, namespace in places)
    return (
        f"This runs a copy of the {workload} {where}, at {client.configuration.host}.\n"
        "  - Each copy is started, killed and started again, with the workload's own command, volumes and secrets. "
        "What it writes, it really writes.\n"
        "  - It preempts nobody, and gives way to all other work.\n"
        "  - It removes all that it makes, and all that an earlier drill left."
    )


def _rows(workload: TrialWorkload, found: Evidence) -> Iterator[tuple[str, str]]:
    def seconds(value: float | None) -> str:
        return "-" if value is None else f"{value:,.1f} s"

    yield "Namespace", found.namespace
    yield "Admitted", "yes" if found.admitted else "no"
    yield "Nodes", some(found.nodes) or "-"
    yield "Time to a node", seconds(found.to_node)
    yield "Cold start to Ready", seconds(found.cold_start)
    too_brief = found.recovery is None and found.problem is None
    yield "Recovery after a kill", "ended before one" if too_brief else seconds(found.recovery)
    if workload.is_job:
        yield "Result", found.result or "-"
        yield "Duration", seconds(found.duration)


def _print(workload: TrialWorkload, found: Sequence[Evidence]) -> None:
    table = Table(printable(str(workload)), *(pool.pool for pool in found), box=None, pad_edge=False)
    for cells in zip(*(_rows(workload, pool) for pool in found), strict=True):
        table.add_row(cells[0][0], *(printable(value) for _, value in cells))
    out.print(table)
    for pool in found:
        if pool.problem:
            out.print(Text.assemble("\n", (pool.pool, "bold"), ": ", printable(pool.problem.cause)), soft_wrap=True)
            for fix in pool.problem.fixes:
                hanging(out, "  - ", printable(fix))
    if failed := [pool.pool for pool in found if pool.problem]:
        out.print(f"\nIt is not shown to run on {some(failed)}.", style="bold red", soft_wrap=True)
    else:
        out.print("\nIt runs on each pool.", style="bold green")
