"""A person's writes to a borrow. Each is made in the caller's own name, which the approval policy checks."""

import itertools
import re
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Literal

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from bulkhead.api import names
from bulkhead.api.borrow import BorrowSpec, BreakGlassBorrow, Ending, Phase
from bulkhead.api.conditions import some
from bulkhead.api.names import Json
from bulkhead.errors import BulkheadError
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.parse.resources import read_resource

PATIENCE = 5
"""How many seconds a command waits to tell what the operator made of its write."""


def whoami(client: Client) -> str:
    return str(client.request("POST", kinds.SELF_REVIEW.path(), {})["status"]["userInfo"]["username"])


def ask(
    client: Client,
    namespace: str,
    name: str | None,
    reservation: str,
    reason: str,
    terms: Mapping[str, object],
    labels: Mapping[str, str] | None = None,
) -> BreakGlassBorrow:
    """`terms` are further fields of the spec. Without a name, the API server makes one."""
    fields = {
        "reservation": reservation,
        "reason": reason.strip(),
        "checkpointable": True,
        "requested_by": whoami(client),
    }
    try:
        spec = BorrowSpec.model_validate({to_camel(k): v for k, v in {**fields, **terms}.items() if v is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise BulkheadError(": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])) from None
    metadata = {"namespace": namespace, "labels": labels} | ({"name": name} if name else {"generateName": "borrow-"})
    manifest = {
        "apiVersion": names.API_VERSION,
        "kind": kinds.BORROW.name,
        "metadata": metadata,
        "spec": spec.to_json(),
    }
    try:
        return _read(client.create(manifest))
    except ApiError as error:
        if error.status == 409:
            raise BulkheadError(f"{namespace} has a borrow called {name} already. Choose another name.") from error
        raise _plainly(error, f"bulkhead-requester in the namespace {namespace}, or check -n") from error


def extend(client: Client, borrow: BreakGlassBorrow, by: timedelta, reason: str) -> BreakGlassBorrow:
    """Ask for an extension, named after the chain's first borrow: finetune-2, finetune-3 and so on."""
    if borrow.status.phase is not Phase.ACTIVE:
        raise BulkheadError(
            f"the borrow {borrow.name} is {borrow.status.phase}, and only an Active one can be extended. "
            "For a new loan, use `bulkhead borrow`."
        )
    others = _in_namespace(client, borrow.namespace)
    for other in others:
        if other.spec.extends == borrow.name and other.status.phase in (Phase.PENDING, Phase.APPROVED):
            raise BulkheadError(f"the extension {other.name} is waiting already. Have it approved, or revoke it first.")
    taken = {other.name for other in others}
    numbered = (f"{borrow.chain[0][:56].rstrip('.-')}-{number}" for number in itertools.count(2))
    name = next(name for name in numbered if name not in taken)
    terms = borrow.spec.model_dump(include={"gpus", "min_gpus", "burst_pool"}) | {
        "duration": by,
        "extends": borrow.name,
    }
    return ask(client, borrow.namespace, name, borrow.spec.reservation, reason, terms)


def holder(client: Client, borrow: BreakGlassBorrow) -> BreakGlassBorrow:
    """The borrow itself or, if it has been extended, the last borrow of its chain."""
    if borrow.status.reason is not Ending.EXTENDED:
        return borrow
    chain = (other for other in _in_namespace(client, borrow.namespace) if other.loan == borrow.loan)
    return max(chain, key=lambda other: len(other.chain), default=borrow)


def find(client: Client, name: str, namespace: str | None) -> BreakGlassBorrow:
    """Without a namespace: the only borrow of that name, or for someone who may not look around, the context's."""
    if namespace is None:
        try:
            found = [_read(raw) for raw in client.items(kinds.BORROW) if raw["metadata"]["name"] == name]
        except ApiError as error:
            if error.status != 403:
                raise
            return find(client, name, client.namespace)
        if len(found) > 1:
            raise BulkheadError(
                f"{some(borrow.namespace for borrow in found)} each have a borrow {name}. Choose with -n."
            )
    else:
        try:
            raw = client.find(kinds.BORROW, name, namespace) if name else None
        except ApiError as error:
            raise _plainly(error, "bulkhead-approver, or pass your team's namespace with -n") from error
        found = [_read(raw)] if raw else []
    if not found:
        where = f" in the namespace {namespace}" if namespace else ""
        raise BulkheadError(f"there is no borrow called {name}{where}. `kubectl get bgb -A` lists them.")
    return found[0]


def waiting(client: Client, name: str, namespace: str | None) -> list[BreakGlassBorrow]:
    """The undecided borrows of that name. A cluster without Bulkhead has none."""
    try:
        named = [_read(raw) for raw in client.items(kinds.BORROW, namespace) if raw["metadata"]["name"] == name]
    except ApiError as error:
        if error.status == 403 and namespace is None:
            return waiting(client, name, client.namespace)
        if error.status != 404:
            raise
        return []
    return [borrow for borrow in named if borrow.status.phase is Phase.PENDING and not borrow.status.approval]


def decide(
    client: Client,
    borrow: BreakGlassBorrow,
    decision: Literal["Approved", "Denied"],
    comment: str,
    *,
    dry_run: bool = False,
) -> None:
    approval = {"decision": decision, "by": whoami(client), "uid": borrow.metadata.uid, "comment": comment}
    _write(client, borrow, {"approval": approval}, dry_run)


def revoke(client: Client, borrow: BreakGlassBorrow, comment: str) -> None:
    _write(client, borrow, {"revocation": {"by": whoami(client), "comment": comment}}, dry_run=False)


def refresh(client: Client, borrow: BreakGlassBorrow) -> BreakGlassBorrow:
    raw = client.find(kinds.BORROW, borrow.name, borrow.namespace)
    if raw is None or raw["metadata"]["uid"] != borrow.metadata.uid:
        raise BulkheadError(f"the borrow {borrow.namespace}/{borrow.name} has been deleted meanwhile.")
    return _read(raw)


def watch(client: Client, borrow: BreakGlassBorrow, done: Callable[[BreakGlassBorrow], bool]) -> BreakGlassBorrow:
    """The borrow once it is done, or as it is after a few seconds."""
    end = time.monotonic() + PATIENCE
    while not done(borrow := refresh(client, borrow)) and time.monotonic() < end:
        time.sleep(0.1)
    return borrow


def _write(client: Client, borrow: BreakGlassBorrow, status: Json, dry_run: bool) -> None:
    try:
        client.patch(
            kinds.BORROW, borrow.name, {"status": status}, borrow.namespace, subresource="status", dry_run=dry_run
        )
    except ApiError as error:
        raise _plainly(error, "bulkhead-approver") from error


def _in_namespace(client: Client, namespace: str) -> list[BreakGlassBorrow]:
    return [_read(raw) for raw in client.items(kinds.BORROW, namespace)]


def _read(raw: Json) -> BreakGlassBorrow:
    borrow = read_resource(raw)[0]
    assert isinstance(borrow, BreakGlassBorrow)
    return borrow


def _plainly(error: ApiError, role: str) -> ApiError:
    """A policy's own words without their wrapping, or RBAC's with the role that is missing."""
    if said := re.search(r"denied request: (.*)", str(error), re.DOTALL):
        return ApiError(error.status, said[1])
    return ApiError(error.status, f"{error}\nAsk for the ClusterRole {role}.") if error.status == 403 else error
