"""Reading a cluster with the rights that the user has. The shipped roles show neither nodes nor other teams' pods."""

from bulkhead.api.names import Json
from bulkhead.errors import BulkheadError
from bulkhead.kube.cache import snapshot
from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import Kind
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.planner.records.snapshot import Snapshot


def require_bulkhead(client: Client) -> None:
    if not client.serves(kinds.RESERVATION):
        raise BulkheadError(
            f"Bulkhead is not installed on {client.configuration.host}. Check --context, or see docs/tasks/install.md."
        )


def whole(client: Client) -> Snapshot | None:
    """A snapshot of the cluster, or None if the user may not read all of it."""
    try:
        return snapshot.read(client)
    except ApiError as error:
        if error.status != 403:
            raise
        return None


def visible(client: Client, kind: Kind, namespace: str | None = None, *, fields: str = "") -> list[Json] | None:
    """The objects of a kind, or None if the user may not list them or the cluster does not serve the kind."""
    try:
        return client.items(kind, namespace, fields=fields)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return None
