"""Asks a cluster which of the APIs that may come and go it serves, and which of them the reader may list."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, Self

from bulkhead.api.names import Json
from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import Kind
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.parse import controllers
from bulkhead.planner.records.controllers import CONTROLLER_KINDS, Autoscaler

KIND: Final = "APIVersions"
"""The object in which a saved snapshot keeps `Apis`."""
_ALWAYS_MISSED = (*controllers.BUILT_IN, *controllers.OPTIONAL, *kinds.AUTOSCALERS, *kinds.DEVICE_TAINT_RULES)
"""The kinds without which a plan may be wrong. An owner is missed only by an autoscaler that leads to it."""


@dataclass(frozen=True, slots=True)
class Apis:
    """The optional API versions that a cluster serves. The other fields are those of `Snapshot`."""

    versions: Sequence[str] = ()
    unlisted: Sequence[str] = ()
    unlisted_owners: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, client: Client, versions: Iterable[str], refused: Collection[Kind]) -> Self:
        """Adds Karpenter's version, if it is served. `refused` are the kinds that could not be listed."""
        return cls(
            sorted({*versions, *([kinds.NODE_POOL.api_version] if client.serves(kinds.NODE_POOL) else ())}),
            [kind.name for kind in refused if kind in _ALWAYS_MISSED],
            {kind.name: kind.resource for kind in refused if kind not in _ALWAYS_MISSED},
        )

    @classmethod
    def from_json(cls, raw: Json) -> Self:
        return cls(list(raw["versions"]), list(raw.get("unlisted", ())), dict(raw.get("unlistedOwners", {})))

    def to_json(self) -> Json:
        unlisted = {"unlisted": self.unlisted, "unlistedOwners": self.unlisted_owners}
        return {"apiVersion": "v1", "kind": KIND, "versions": self.versions} | {k: v for k, v in unlisted.items() if v}


def optional_apis(client: Client) -> list[str]:
    """The newest versions of mutating policies and of Kueue that the cluster serves."""
    offers = (map(kinds.mutation_kinds, kinds.MUTATION_VERSIONS), map(kinds.kueue_kinds, kinds.KUEUE_VERSIONS))
    newest = (next((version for version in offer if all(map(client.serves, version))), None) for offer in offers)
    return [version[0].api_version for version in newest if version]


def workload_kinds(client: Client) -> list[Kind]:
    """ReplicaSets, and the controllers and autoscalers of other projects that the cluster serves."""
    optional = (*controllers.OPTIONAL, kinds.ROLLOUT, kinds.KNATIVE_AUTOSCALER, kinds.AIBRIX_AUTOSCALER)
    return [kinds.REPLICA_SET, *filter(client.serves, optional)]


def taint_rules(client: Client) -> list[Kind]:
    """The newest version of DeviceTaintRule that the cluster serves, if any."""
    return list(filter(client.serves, kinds.DEVICE_TAINT_RULES))[:1]


def owner_kinds(client: Client, autoscalers: Iterable[Autoscaler]) -> dict[str, Kind]:
    """By name, the kinds that may lie between an autoscaler and its pods: those of its target's API group.

    Anyone who may create an autoscaler chooses that group. So one that is down, or has nothing to scale, is left out.
    """
    wanted = {autoscaler.target_group for autoscaler in autoscalers if autoscaler.has_foreign_target}
    found: dict[str, Kind] = {}
    groups = client.request("GET", "/apis")["groups"] if wanted else ()
    for version in (
        served["groupVersion"] for group in groups if group["name"] in wanted for served in group["versions"]
    ):
        try:
            resources = client.request("GET", f"/apis/{version}")["resources"]
        except ApiError as error:
            if error.status not in (403, 404, 503):
                raise
            continue
        for resource in resources if any(listed["name"].endswith("/scale") for listed in resources) else ():
            if resource["namespaced"] and "watch" in resource["verbs"] and resource["kind"] not in CONTROLLER_KINDS:
                found.setdefault(resource["kind"], Kind(version, resource["kind"], resource["name"], True))
    return {name: kind for name, kind in found.items() if kind != kinds.ROLLOUT}  # That is read in any case.


def may_list(client: Client, kind: Kind) -> bool:
    """False only if the API server forbids it. Any other failure is left for the list itself to meet."""
    try:
        client.request("GET", kind.path(), query={"limit": 1})
    except ApiError as error:
        return error.status != 403
    return True
