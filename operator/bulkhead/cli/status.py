"""`bulkhead status`: the node map."""

from dataclasses import replace
from datetime import UTC, datetime

import typer

from bulkhead.cli import node_map, options, reading
from bulkhead.cli.output import Format, Output, emit, out, warn
from bulkhead.diagnose.status import overview
from bulkhead.errors import BulkheadError
from bulkhead.kube import installation, kinds
from bulkhead.kube.client import Client
from bulkhead.kube.snapshot import snapshot_of
from bulkhead.planner.snapshot import Snapshot

app = typer.Typer()


@app.command()
def status(
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = None,
    user: options.As = None,
    output: Output = Format.TEXT,
) -> None:
    """Show what every GPU is doing, each pool's conditions, and the live borrows (with -n, one namespace's)."""
    client = options.connect(kubeconfig, context, user)
    reading.require_bulkhead(client)
    whole, now = reading.whole(client), datetime.now(UTC)
    found = overview(whole or _resources(client, namespace or client.namespace), now, counted=whole is not None)
    if why := installation.staleness(client):
        found = found.outdated(why, now)
    if namespace:
        found = replace(found, borrows=tuple(each for each in found.borrows if each.namespace == namespace))
    if output is not Format.TEXT:
        emit(found.to_json(), output)
        return
    node_map.show(found, now)
    if whole and not found.pools:
        out.print("There are no pools yet. Apply an InferenceReservation and a BurstPool: see examples/.")


def _resources(client: Client, namespace: str) -> Snapshot:
    reservations, bursts, borrows = (
        reading.visible(client, k) for k in (kinds.RESERVATION, kinds.BURST_POOL, kinds.BORROW)
    )
    if borrows is None:
        borrows = reading.visible(client, kinds.BORROW, namespace)
    if reservations is None and borrows is None:
        raise BulkheadError(
            f"you may read neither the pools nor the borrows in the namespace {namespace}. "
            "Pass your team's namespace with -n, or ask for the ClusterRole bulkhead-viewer."
        )
    missing = "there is no node map" if reservations is not None else f"this shows only the borrows in {namespace}"
    warn(f"you may not list the whole cluster's nodes, pods and quotas, so {missing}.")
    return snapshot_of([*(reservations or ()), *(bursts or ()), *(borrows or ())])
