"""One reading of a cluster, for commands. The operator keeps its own up to date: see `store`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from bulkhead.api import names
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.names import Json
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.parse import constraints, controllers, devices, records
from bulkhead.kube.parse.device_counter import count_devices
from bulkhead.kube.parse.resources import AnyResource, read_resource
from bulkhead.planner.records.controllers import Controller
from bulkhead.planner.records.pods import PodList
from bulkhead.planner.records.snapshot import Snapshot
from bulkhead.scheduling.volumes import Storage

OURS = f"{names.MANAGED_BY}={names.MANAGER}"
"""The label selector for what the operator makes."""
NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"
RESOURCES = (kinds.RESERVATION, kinds.BURST_POOL, kinds.BORROW)

STORAGE = (kinds.CLAIM, kinds.VOLUME, kinds.STORAGE_CLASS)

_VERSIONS = "APIVersions"


def read(client: Client) -> Snapshot:
    return snapshot_of(fetch(client))


def fetch(client: Client) -> list[Json]:
    """Every object that the planner reads. Bulkhead need not be installed."""
    versions = optional_apis(client) + ([kinds.NODE_POOL.api_version] if client.serves(kinds.NODE_POOL) else [])
    found: list[Json] = [{"apiVersion": "v1", "kind": _VERSIONS, "versions": versions}]
    for kind in RESOURCES:
        try:
            found += client.items(kind)
        except ApiError as error:
            if error.status != 404:
                raise
    found += _device_objects(client, needed=any("deviceClass" in each["spec"].get("nodes", ()) for each in found[1:]))
    for kind in (kinds.NODE, kinds.NAMESPACE, kinds.DAEMON_SET, kinds.PRIORITY_CLASS):
        found += client.items(kind)
    found += client.items(kinds.QUOTA, labels=OURS)
    for kind in (*controllers.BUILT_IN, *controllers.OPTIONAL, kinds.AUTOSCALER):
        try:
            found += client.items(kind)
        except ApiError as error:
            if error.status == 403 and client.serves(kind):
                found[0].setdefault("unlisted", []).append(kind.name)
            elif error.status not in (403, 404):
                raise
    return found + _storage_objects(client) + client.items(kinds.POD, fields=NOT_ENDED)


def _storage_objects(client: Client) -> list[Json]:
    """None at all for a reader who may not list every kind. Volumes are then named as not checked."""
    try:
        return [each for kind in STORAGE for each in client.items(kind)]
    except ApiError as error:
        if error.status != 403:
            raise
        return []


def _device_objects(client: Client, *, needed: bool) -> list[Json]:
    """A reader who may not list them is turned away only if they are `needed`, for a pool that counts devices."""
    try:
        classes = client.items(kinds.DEVICE_CLASS)
        rest = (kind for kind in devices.READERS if classes and kind is not kinds.DEVICE_CLASS)
        return classes + [each for kind in rest for each in client.items(kind)]
    except ApiError as error:
        if error.status != 404 and (error.status != 403 or needed):
            raise
        return []


def optional_apis(client: Client) -> list[str]:
    """The newest versions of mutating policies and of Kueue that the cluster serves."""
    offers = (map(kinds.mutation_kinds, kinds.MUTATION_VERSIONS), map(kinds.kueue_kinds, kinds.KUEUE_VERSIONS))
    newest = (next((each for each in offer if all(map(client.serves, each))), None) for offer in offers)
    return [each[0].api_version for each in newest if each]


def with_apis(snapshot: Snapshot, versions: Sequence[str]) -> Snapshot:
    return replace(
        snapshot,
        mutation=next((each for each in kinds.MUTATION_VERSIONS if each in versions), None),
        karpenter=kinds.NODE_POOL.api_version in versions,
        kueue=next((each for each in kinds.KUEUE_VERSIONS if each in versions), None),
    )


def with_resources(snapshot: Snapshot, read: Sequence[tuple[AnyResource, str | None]]) -> Snapshot:
    return replace(
        snapshot,
        reservations=tuple(each for each, _ in read if isinstance(each, InferenceReservation)),
        burst_pools=tuple(each for each, _ in read if isinstance(each, BurstPool)),
        borrows=tuple(each for each, _ in read if isinstance(each, BreakGlassBorrow)),
        invalid={each.metadata.uid: problem for each, problem in read if problem},
    )


def snapshot_of(objects: Iterable[Json]) -> Snapshot:
    """Kinds that the planner does not read are passed over. No policy counts as observed: only the operator probes."""
    by_kind: dict[str, list[Json]] = defaultdict(list)
    for obj in objects:
        by_kind[obj["kind"]].append(obj)
    pods = defaultdict(list)
    for pod in filter(None, map(records.pod, by_kind[kinds.POD.name])):
        pods[pod.node].append(pod)
    labelled = ((key_of(each)[1], records.namespace_labels(each)) for each in by_kind[kinds.NAMESPACE.name])
    namespaces = {name: labels for name, labels in labelled if labels is not None}
    snapshot = Snapshot(
        nodes={node.name: node for node in map(records.node, by_kind[kinds.NODE.name])},
        pods={node: PodList(there) for node, there in pods.items()},
        namespaces=frozenset(namespaces),
        namespace_labels=namespaces,
        storage=_storage(by_kind),
        devices=devices.inventory(lambda kind: {key_of(e): devices.READERS[kind](e) for e in by_kind[kind.name]}),
        controllers=controllers_of(each for there in by_kind.values() for each in there),
        autoscalers=list(filter(None, map(controllers.autoscaler, by_kind[kinds.AUTOSCALER.name]))),
        yielding_classes={key_of(e)[1] for e in by_kind[kinds.PRIORITY_CLASS.name] if records.negative_priority(e)},
        unlisted=[kind for each in by_kind[_VERSIONS] for kind in each.get("unlisted", ())],
        daemon_sets={
            key_of(each): records.tolerations(each["spec"]["template"]["spec"])
            for each in by_kind[kinds.DAEMON_SET.name]
        },
        counted={key_of(each): records.counted(each) for each in by_kind[kinds.QUOTA.name]},
    )
    for each in by_kind[kinds.PRIORITY_CLASS.name]:
        if exempt := (each["metadata"].get("annotations") or {}).get(names.EXEMPT):
            snapshot = replace(snapshot, exempt=frozenset(exempt.split(",")))
    snapshot = with_apis(snapshot, [version for each in by_kind[_VERSIONS] for version in each["versions"]])
    resources = [read_resource(each) for kind in RESOURCES for each in by_kind[kind.name]]
    return count_devices(with_resources(snapshot, resources))


def controllers_of(objects: Iterable[Json]) -> list[Controller]:
    known = {kind.name for kind in (*controllers.BUILT_IN, *controllers.OPTIONAL)}
    return [each for obj in objects if obj["kind"] in known for each in controllers.controllers(obj) or ()]


def _storage(by_kind: Mapping[str, Sequence[Json]]) -> Storage | None:
    if not any(by_kind[kind.name] for kind in STORAGE):
        return None
    claims = ((key_of(each), constraints.claim(each)) for each in by_kind[kinds.CLAIM.name])
    return Storage(
        {key: claim for key, claim in claims if claim},
        {key_of(each)[1]: constraints.volume_affinity(each) for each in by_kind[kinds.VOLUME.name]},
        {key_of(each)[1] for each in by_kind[kinds.STORAGE_CLASS.name] if constraints.binds_late(each)},
    )


def key_of(obj: Json) -> tuple[str, str]:
    """An object's namespace, empty if it has none, and name."""
    return obj["metadata"].get("namespace") or "", obj["metadata"]["name"]
