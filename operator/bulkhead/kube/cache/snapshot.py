"""Builds the Snapshot from the records of each kind: for the operator from its caches, for a command from one list."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Final

from bulkhead.api import names
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.names import Json
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation
from bulkhead.kube.cache import apis
from bulkhead.kube.cache.apis import Apis
from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import Kind
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.parse import autoscalers, constraints, controllers, devices, node_claims, records
from bulkhead.kube.parse.controllers import ControllerObject
from bulkhead.kube.parse.device_counter import count_devices
from bulkhead.kube.parse.resources import AnyResource, read_resource
from bulkhead.planner.records.controllers import TEMPLATE_HASH, Controller, kind_of_source
from bulkhead.planner.records.pods import PodList
from bulkhead.planner.records.snapshot import Snapshot
from bulkhead.scheduling.volumes import Storage

log = logging.getLogger(__name__)

_Key = tuple[str, str]
Records = Mapping[str, Sequence[tuple[_Key, Any]]]
"""By the name of a kind, each object's key and record. Two API groups may have a kind of one name."""

OURS = f"{names.MANAGED_BY}={names.MANAGER}"
"""The label selector for what the operator makes."""
NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"
FAILED_POD = replace(kinds.POD, name="FailedPod")
"""A second watch of pods, because the first sees only those that have not ended."""
RESOURCES = (kinds.RESERVATION, kinds.BURST_POOL, kinds.BORROW)
STORAGE = (kinds.CLAIM, kinds.VOLUME, kinds.STORAGE_CLASS)

_SELECTORS: Final[Mapping[Kind, Mapping[str, str]]] = {
    kinds.POD: {"fields": NOT_ENDED},
    FAILED_POD: {"fields": "status.phase=Failed"},
    kinds.QUOTA: {"labels": OURS},
    kinds.REPLICA_SET: {"labels": f"!{TEMPLATE_HASH}"},
}
"""For the kinds of which only some objects are read."""
READERS: Final[Mapping[str, Callable[[Json], Any]]] = {
    kinds.NODE.name: records.node,
    kinds.POD.name: records.pod,
    kinds.NODE_CLAIM.name: node_claims.node_claim,
    FAILED_POD.name: records.rejection,
    kinds.NAMESPACE.name: records.namespace_labels,
    kinds.DAEMON_SET.name: records.daemon_tolerations,
    kinds.PRIORITY_CLASS.name: records.negative_priority,
    kinds.QUOTA.name: records.counted,
    kinds.NODE_POOL.name: records.node_pool_labels,
    kinds.CLAIM.name: constraints.claim,
    kinds.VOLUME.name: constraints.volume_affinity,
    kinds.STORAGE_CLASS.name: constraints.binds_late,
    kinds.DEVICE_TAINT_RULES[0].name: devices.taint_rule,
    **{kind.name: reader for kind, reader in devices.READERS.items()},
    **{kind.name: autoscalers.autoscaler for kind in kinds.AUTOSCALERS},
    **{kind.name: read_resource for kind in RESOURCES},
}
"""By the name of a kind, what makes an object's record, or None of one that need not be kept.

Every other kind is a controller or an owner, which `controllers.read` takes.
"""


def selectors(kind: Kind, *, managed: bool = False) -> Mapping[str, str]:
    """Which objects of a kind are read. Of a kind that the operator manages, those are its own."""
    return {"labels": OURS} if managed else _SELECTORS.get(kind, {})


def build(by_kind: Records, pods: Mapping[str, PodList], served: Apis) -> Snapshot:
    """The snapshot, with its devices not yet counted. No policy counts as observed: only the operator probes."""

    def of(kind: Kind) -> dict[_Key, Any]:
        return dict(by_kind.get(kind.name, ()))

    def named(kind: Kind) -> dict[str, Any]:
        return {name: record for (_, name), record in by_kind.get(kind.name, ())}

    def listed(*kind_names: str) -> list[Any]:
        return [record for name in dict.fromkeys(kind_names) for _, record in by_kind.get(name, ())]

    namespaces, makers = named(kinds.NAMESPACE), listed(*(name for name in by_kind if name not in READERS))
    binding_late = {name for name, binds_late in named(kinds.STORAGE_CLASS).items() if binds_late}
    has_storage = any(kind.name in by_kind for kind in STORAGE)
    snapshot = Snapshot(
        nodes=named(kinds.NODE),
        pods=pods,
        namespaces=frozenset(namespaces),
        namespace_labels=namespaces,
        storage=Storage(of(kinds.CLAIM), named(kinds.VOLUME), binding_late) if has_storage else None,
        devices=devices.inventory(of),
        controllers=_without_history(makers),
        supporting_controllers=[controller for maker in makers for controller in maker.supporting],
        owners=[maker.owner for maker in makers if maker.owner],
        autoscalers=listed(*(kind.name for kind in kinds.AUTOSCALERS)),
        rejections=listed(FAILED_POD.name),
        yielding_classes=set(named(kinds.PRIORITY_CLASS)),
        daemon_sets=of(kinds.DAEMON_SET),
        counted=of(kinds.QUOTA),
        node_claims={claim.node: claim for claim in listed(kinds.NODE_CLAIM.name)},
        unlisted=served.unlisted,
        unlisted_owners=served.unlisted_owners,
        mutation=next((version for version in kinds.MUTATION_VERSIONS if version in served.versions), None),
        kueue=next((version for version in kinds.KUEUE_VERSIONS if version in served.versions), None),
        karpenter=kinds.NODE_POOL.api_version in served.versions,
        karpenter_labels=frozenset().union(*listed(kinds.NODE_POOL.name)),
    )
    return with_resources(snapshot, listed(*(kind.name for kind in RESOURCES)))


def with_resources(snapshot: Snapshot, read: Sequence[tuple[AnyResource, str | None]]) -> Snapshot:
    return replace(
        snapshot,
        reservations=tuple(resource for resource, _ in read if isinstance(resource, InferenceReservation)),
        burst_pools=tuple(resource for resource, _ in read if isinstance(resource, BurstPool)),
        borrows=tuple(resource for resource, _ in read if isinstance(resource, BreakGlassBorrow)),
        invalid={resource.metadata.uid: problem for resource, problem in read if problem},
    )


def _without_history(makers: Sequence[ControllerObject]) -> list[Controller]:
    """The controllers, less the empty ReplicaSets that a rollout keeps. If all its sets are empty, the newest stays."""
    found: list[Controller] = []
    histories = defaultdict(list)
    for made, owner, _ in makers:
        if made and owner and kind_of_source(owner.key[1]) == kinds.REPLICA_SET.name:
            histories[owner.key[0], owner.owner].append((owner.created, owner.key, made[0]))
        else:
            found += made
    for history in histories.values():
        found += [revision for *_, revision in history if revision.replicas] or [max(history)[-1]]
    return found


def read(client: Client) -> Snapshot:
    return snapshot_of(fetch(client))


def snapshot_of(objects: Iterable[Json]) -> Snapshot:
    """Kinds that the planner does not read are passed over."""
    by_kind: dict[str, list[tuple[_Key, Any]]] = defaultdict(list)
    served, exempt = Apis(), None
    for obj in objects:
        if obj["kind"] == apis.KIND:
            served = Apis.from_json(obj)
        elif obj["kind"] in READERS or controllers.may_make_pods(obj):
            of_kind, record = by_kind[obj["kind"]], READERS.get(obj["kind"], controllers.read)(obj)
            of_kind += [] if record is None else [(key_of(obj), record)]
        if obj["kind"] == kinds.PRIORITY_CLASS.name:
            exempt = (obj["metadata"].get("annotations") or {}).get(names.EXEMPT) or exempt
    pods = defaultdict(list)
    for _, pod in by_kind[kinds.POD.name]:
        pods[pod.node].append(pod)
    snapshot = build(by_kind, {node: PodList(there) for node, there in pods.items()}, served)
    return count_devices(replace(snapshot, exempt=frozenset(exempt.split(","))) if exempt else snapshot)


def fetch(client: Client) -> list[Json]:
    """Every object that the planner reads. Bulkhead need not be installed."""
    refused: list[Kind] = []

    def listed(*wanted: Kind, unless: Sequence[int] = ()) -> list[Json]:
        """Lists the kinds. The result is empty if any of the lists fails with an HTTP status in `unless`."""
        try:
            return [obj for kind in wanted for obj in client.items(kind, None, **selectors(kind))]
        except ApiError as error:
            if error.status not in unless:
                raise
            return []

    def if_allowed(wanted: Iterable[Kind]) -> list[Json]:
        allowed = {kind: apis.may_list(client, kind) for kind in wanted}
        refused.extend(kind for kind in allowed if not allowed[kind])
        return [
            obj for kind in filter(allowed.get, allowed) for obj in listed(kind, unless=(404,)) if _is_readable(obj)
        ]

    found = [obj for kind in RESOURCES for obj in listed(kind, unless=(404,))]
    # A reader who may not list DRA's kinds is turned away only if some pool counts devices.
    counts_devices = any("deviceClass" in resource["spec"].get("nodes", ()) for resource in found)
    without_dra = (404,) if counts_devices else (403, 404)
    if listed(kinds.DEVICE_CLASS, unless=without_dra):
        found += listed(*devices.READERS, unless=without_dra)
        found += if_allowed(apis.taint_rules(client))
    found += listed(kinds.NODE, kinds.NAMESPACE, kinds.DAEMON_SET, kinds.PRIORITY_CLASS, kinds.QUOTA)
    found += if_allowed((*controllers.BUILT_IN, kinds.AUTOSCALER, *apis.workload_kinds(client)))
    found += listed(kinds.NODE_CLAIM, unless=(403, 404)) + listed(kinds.NODE_POOL, unless=(403, 404))
    found += listed(*STORAGE, unless=(403,))  # Volumes are then named as not checked.
    found += listed(kinds.POD)
    scalers = [autoscalers.autoscaler(obj) for obj in found if READERS.get(obj["kind"]) is autoscalers.autoscaler]
    owners, offered = found, apis.owner_kinds(client, scalers)
    named = {kind_of_source(scaler.target[1]) for scaler in scalers}
    while owners:
        named.update(records.controller_reference(obj["metadata"]).get("kind", "") for obj in owners)
        owners = if_allowed([offered.pop(name) for name in sorted(named & offered.keys() - READERS.keys())])
        found += owners
    return [Apis.of(client, apis.optional_apis(client), refused).to_json(), *found]


def _is_readable(obj: Json) -> bool:
    """An API server accepts workloads that could never make a pod. As in the operator, one must not stop a command."""
    try:
        READERS.get(obj["kind"], controllers.read)(obj)
    except Exception as error:
        log.warning("Left out the %s %s, which cannot be read: %r.", obj["kind"], "/".join(key_of(obj)), error)
        return False
    return True


def key_of(obj: Json) -> _Key:
    """An object's namespace, empty if it has none, and name."""
    return obj["metadata"].get("namespace") or "", obj["metadata"]["name"]
