"""`bulkhead status`: the node map."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated

import typer

from bulkhead.cli import contexts, node_map, options, reading, team
from bulkhead.cli.output import Format, Output, emit, out
from bulkhead.diagnose.status import Overview, overview
from bulkhead.diagnose.team import team_view
from bulkhead.errors import BulkheadError
from bulkhead.kube.cache.snapshot import snapshot_of
from bulkhead.kube.client import installation, kinds
from bulkhead.kube.client.rest import Client
from bulkhead.planner.records.snapshot import Snapshot

app = typer.Typer()


@app.command()
def status(
    kubeconfig: options.Kubeconfig = None,
    context: contexts.Contexts = None,
    all_contexts: contexts.AllContexts = False,
    timeout: contexts.Timeout = contexts.DEFAULT_TIMEOUT,
    namespace: options.Namespace = None,
    user: options.As = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Give every node and workload a line, however many there are.")
    ] = False,
    output: Output = Format.TEXT,
) -> None:
    """Show what every GPU is doing, the pools' conditions, and the live borrows. With -n, also how a team stands."""
    selection = contexts.Selection(kubeconfig, context, all_contexts, user, timeout)
    if selection.is_several:
        _show_several(selection.ask(lambda client: _overview(client, namespace)), output)
        return
    found = _overview(options.connect(kubeconfig, selection.only_context, user), namespace)
    if output is not Format.TEXT:
        emit(found.to_json(), output)
        return
    node_map.show(found, datetime.now(UTC), everything=everything)
    if found.team:
        if found.counted:
            out.print()
        team.show(found.team, datetime.now(UTC))
    if found.counted and not found.pools:
        out.print("There are no pools yet. Apply an InferenceReservation and a BurstPool: see examples/.")


def _overview(client: Client, namespace: str | None) -> Overview:
    reading.require_bulkhead(client)
    whole, now = reading.whole(client), datetime.now(UTC)
    own = namespace or client.namespace
    standing = team_view(own, lambda kind: reading.visible(client, kind, own)) if namespace or not whole else None
    found = overview(whole or _resources(client, own, is_a_team=bool(standing)), now, counted=whole is not None)
    if why := installation.staleness(client):
        found = found.outdated(why, now)
    borrows = (borrow for borrow in found.borrows if namespace in (None, borrow.namespace))
    return replace(found, borrows=tuple(borrows), team=standing)


def _show_several(answers: list[contexts.ContextAnswer[Overview]], output: Format) -> None:
    if output is Format.TEXT:
        for answer in answers:
            answer.print_heading()
            if answer.value:
                node_map.summarize(answer.value, datetime.now(UTC))
    else:
        emit({"clusters": [answer.to_json(Overview.to_json) for answer in answers]}, output)
    if any(answer.error for answer in answers):
        raise typer.Exit(1)


def _resources(client: Client, namespace: str, *, is_a_team: bool) -> Snapshot:
    reservations, bursts, borrows = (
        reading.visible(client, k) for k in (kinds.RESERVATION, kinds.BURST_POOL, kinds.BORROW)
    )
    if borrows is None:
        borrows = reading.visible(client, kinds.BORROW, namespace)
    if reservations is None and borrows is None and not is_a_team:
        raise BulkheadError(
            f"you may read neither the pools nor the borrows in the namespace {namespace}. Pass your team's namespace "
            "with -n, or ask for the ClusterRole bulkhead-team there, or for bulkhead-viewer."
        )
    if reservations is None and not is_a_team:
        client.on_warning(
            f"this shows only the borrows in {namespace}. Either it is no team of an enforced pool, or you lack the "
            "ClusterRole bulkhead-team there."
        )
    elif not is_a_team:
        client.on_warning("you may not list the whole cluster's nodes, pods and quotas, so there is no node map.")
    return snapshot_of([*(reservations or ()), *(bursts or ()), *(borrows or ())])
