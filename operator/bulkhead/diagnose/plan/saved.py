"""A cluster in a file, for planning where no cluster can be reached.

The format is a plain Kubernetes List, so `kubectl get -o yaml` writes one too, and `sandbox up --nodes-file` reads one.
Only the fields listed here are saved, so nothing else, such as an environment or a command, can leak. Nodes keep all
their labels. Other objects keep only those that Bulkhead reads, or that some selector in the file selects by.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.api.conditions import some
from bulkhead.api.names import Json
from bulkhead.diagnose.plan.objects import Found, objects_in
from bulkhead.errors import BulkheadError
from bulkhead.files.documents import LIMIT, read_documents
from bulkhead.files.source import display_name
from bulkhead.files.values import key
from bulkhead.kube.cache import apis, snapshot
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.parse import autoscalers, controllers, records, workloads
from bulkhead.kube.parse.constraints import VOLUME_TOPOLOGY
from bulkhead.kube.parse.workloads import WorkloadTemplate
from bulkhead.planner.records import groups
from bulkhead.planner.records.controllers import AIBRIX_ROLE, KNATIVE_SERVICE, TEMPLATE_HASH
from bulkhead.planner.records.node_fields import AUTOSCALER_ANNOTATIONS
from bulkhead.planner.records.snapshot import Snapshot

_LIMIT = 4 * LIMIT
DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)
_NOTE = "bulkhead-snapshot"
"""The ConfigMap, in the file alone, that says when it was taken."""


def _whole(*fields: str) -> Json:
    return dict.fromkeys(fields)


# For each field to keep, what to keep of it, or of each of its items. None keeps it all.
_METADATA = _whole("name", "namespace", "uid", "generation", "finalizers", "creationTimestamp", "deletionTimestamp") | {
    "deletionGracePeriodSeconds": None,
    "ownerReferences": _whole("apiVersion", "kind", "name", "uid", "controller"),
    "labels": None,
    "annotations": _whole(
        names.STATE,
        names.PROVISIONED_FOR,
        names.SCALE_UP_DELAY,
        names.EXEMPT,
        names.DELETION_COST,
        groups.EXCLUSIVE_TOPOLOGY,
        *sorted(AUTOSCALER_ANNOTATIONS),
        *records.GANG_KEYS,
        *autoscalers.KNATIVE_CEILINGS,
        *autoscalers.KNATIVE_FLOORS,
        autoscalers.AIBRIX_MODE,
    ),
}
_ALWAYS_KEPT_LABELS = frozenset(
    (
        names.MANAGED_BY,
        workloads.QUEUED,
        TEMPLATE_HASH,
        *records.GANG_KEYS,
        *VOLUME_TOPOLOGY,
        *groups.REPLICA_LABELS,
        *groups.INDEX_LABELS,
    )
) | {records.LEADER_WORKER_SET, records.RAY_GROUP, autoscalers.KEDA_LABEL, KNATIVE_SERVICE, AIBRIX_ROLE}
_PORT = _whole("hostPort", "containerPort", "protocol", "hostIP")
_PROBE = _whole("initialDelaySeconds", "periodSeconds", "failureThreshold")
_PROBES = dict.fromkeys(("startupProbe", "readinessProbe"), _PROBE)
_CONTAINER = _whole("name", "resources", "restartPolicy") | {"ports": _PORT} | _PROBES
_CLAIM_SPEC = _whole("accessModes", "storageClassName", "volumeName")
_VOLUME = {
    "persistentVolumeClaim": _whole("claimName"),
    "ephemeral": {"volumeClaimTemplate": {"spec": _CLAIM_SPEC}},
}
_POD_SPEC = _whole(
    "nodeName",
    "nodeSelector",
    "tolerations",
    "affinity",
    "topologySpreadConstraints",
    "schedulerName",
    "restartPolicy",
    "schedulingGroup",
    "hostNetwork",
    "overhead",
    "resources",
    "priority",
    "preemptionPolicy",
    "priorityClassName",
    "resourceClaims",
    "schedulingGates",
    "terminationGracePeriodSeconds",
    "activeDeadlineSeconds",
) | {"containers": _CONTAINER, "initContainers": _CONTAINER, "volumes": _VOLUME}
_LABELLED = {"metadata": {"labels": _METADATA["labels"]}}
_TEMPLATE = {"template": _LABELLED | {"spec": _POD_SPEC}}
_RAY_GROUP = _whole("groupName", "replicas", "minReplicas", "maxReplicas", "numOfHosts", "suspend") | _TEMPLATE
_CONTROLLER_SPEC = {
    **_whole(
        "replicas", "progressDeadlineSeconds", "strategy", "rolloutStrategy", "suspend", "enableInTreeAutoscaling"
    ),
    **_TEMPLATE,
    "jobTemplate": _LABELLED | {"spec": _TEMPLATE},
    "leaderWorkerTemplate": _whole("size") | dict.fromkeys(("leaderTemplate", "workerTemplate"), _TEMPLATE["template"]),
    "headGroupSpec": _TEMPLATE,
    "workerGroupSpecs": _RAY_GROUP,
}
_DEVICE = _whole("name", "attributes", "capacity", "taints") | {"consumesCounters": _whole("counterSet")}
_DEVICE_CLAIM = {"devices": _whole("requests", "constraints")}
_ALLOCATED = _whole("request", "driver", "pool", "device", "adminAccess")
_CONDITIONS = {"conditions": _whole("type", "status", "reason")}
_AUTOSCALER = {
    "spec": _whole("scaleTargetRef", "subTargetSelector", "minReplicas", "maxReplicas", "reachability")
    | {"schedules": _whole("maxReplicas")},
    "status": _whole(*autoscalers.REPLICA_COUNTS),
}
_ROLLOUT_STRATEGY: Json = {"canary": _whole("maxSurge", "dynamicStableScale") | {"trafficRouting": {}}}
_OWNER = {"spec": _whole("replicas"), "status": _whole("replicas", "selector")}
"""For the objects of any other kind, which lie between an autoscaler and its pods."""
_TELLING_WHEN_EMPTY = ("spec", "canary", "trafficRouting")
_KEPT: dict[str, Json] = {
    kinds.NODE.name: {
        "spec": _whole("taints", "unschedulable"),
        "status": _whole("capacity", "allocatable") | _CONDITIONS,
    },
    kinds.POD.name: {
        "spec": _POD_SPEC,
        "status": _whole("phase", "startTime", "nominatedNodeName", "resourceClaimStatuses")
        | {"conditions": _whole("type", "status", "reason", "lastTransitionTime")},
    },
    **{
        kind.name: {"spec": _CONTROLLER_SPEC, "status": _whole("readyReplicas") | _CONDITIONS}
        for kind in (*workloads.CONTROLLERS, *controllers.OPTIONAL, kinds.REPLICA_SET)
    },
    **dict.fromkeys((kind.name for kind in kinds.AUTOSCALERS), _AUTOSCALER),
    **{kind.name: _whole("spec", "status") for kind in (*snapshot.RESOURCES, kinds.QUOTA)},
    kinds.CLAIM.name: {"spec": _CLAIM_SPEC},
    kinds.VOLUME.name: {"spec": _whole("nodeAffinity")},
    kinds.STORAGE_CLASS.name: _whole("volumeBindingMode"),
    kinds.DEVICE_CLASS.name: {"spec": _whole("selectors", "extendedResourceName")},
    kinds.RESOURCE_SLICE.name: {"spec": _whole("nodeName", "driver", "pool") | {"devices": _DEVICE}},
    kinds.RESOURCE_CLAIM.name: {
        "spec": _DEVICE_CLAIM,
        "status": {"allocation": {"devices": {"results": _ALLOCATED}}, "reservedFor": _whole("uid")},
    },
    kinds.CLAIM_TEMPLATE.name: {"spec": {"spec": _DEVICE_CLAIM}},
    kinds.DEVICE_TAINT_RULES[0].name: {"spec": _whole("deviceSelector") | {"taint": _whole("effect")}},
    kinds.ROLLOUT.name: {"spec": _whole("replicas", "progressDeadlineSeconds") | {"strategy": _ROLLOUT_STRATEGY}},
    kinds.NODE_CLAIM.name: {
        "spec": _whole("expireAfter"),
        "status": _whole("nodeName") | {"conditions": _whole("type", "status", "lastTransitionTime")},
    },
    kinds.NODE_POOL.name: {"spec": {"template": {"metadata": {"labels": None}, "spec": _whole("requirements")}}},
    kinds.NAMESPACE.name: {},
    kinds.PRIORITY_CLASS.name: _whole("value", "globalDefault"),
    apis.KIND: _whole("versions", "unlisted", "unlistedOwners"),
}


@dataclass(frozen=True, slots=True)
class ClusterDump:
    snapshot: Snapshot
    workloads: Sequence[WorkloadTemplate]
    taken_at: datetime
    objects: Sequence[Json] = field(default=(), repr=False)

    @property
    def warnings(self) -> list[str]:
        if not (unlisted := some(self.snapshot.unlisted)):
            return []
        return [f"this may be too hopeful, since the reader may not list {unlisted}. See examples/plan-reader.yaml."]

    def with_objects(self, applied: Sequence[Json]) -> "ClusterDump":
        """The cluster after `kubectl apply` of some workloads. One that gives no replicas keeps those that it has."""
        if not applied:
            return self
        wanted = {(obj["kind"], *snapshot.key_of(obj)): obj for obj in applied}
        applied_kinds, kept = {obj["kind"] for obj in applied}, []
        for live in self.objects:
            if live["kind"] not in applied_kinds or (key := (live["kind"], *snapshot.key_of(live))) not in wanted:
                kept.append(live)
            elif "replicas" in live.get("spec", ()):
                wanted[key] = wanted[key] | {"spec": {"replicas": live["spec"]["replicas"]} | wanted[key]["spec"]}
        return replace(reading_of([*kept, *wanted.values()]), taken_at=self.taken_at)


def take(client: Client) -> list[Json]:
    taken = {"takenAt": format_time(datetime.now(UTC))}
    note = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": _NOTE}, "data": taken}
    try:
        return [note, *stripped([*snapshot.fetch(client), *workloads.fetch(client)])]
    except ApiError as error:
        if error.status != 403:
            raise
        raise BulkheadError(f"{error}. Ask for the role in examples/plan-reader.yaml, or for a snapshot.") from None


def stripped(objects: Sequence[Json]) -> list[Json]:
    shape = _whole("apiVersion", "kind") | {"metadata": _METADATA}
    picked = [dict(_pick(obj, shape | _KEPT.get(obj["kind"], _OWNER))) for obj in objects]
    scaled_by = (label for obj in picked for label, _ in controllers.scale_selector(obj))
    keys = _ALWAYS_KEPT_LABELS.union(_selected_keys(picked), scaled_by)
    return [obj if obj["kind"] == kinds.NODE.name else _with_labels(obj, keys) for obj in picked]


def _selected_keys(value: Any) -> Iterator[str]:
    """The keys of every label selector, at any depth."""
    if isinstance(value, dict):
        yield from value.get("matchLabels") or ()
        yield from (
            expression["key"] for expression in value.get("matchExpressions") or () if "key" in expression
        )  # not a quota's
        yield from (*value.get("matchLabelKeys", ()), *value.get("mismatchLabelKeys", ()))
        value = [part for name, part in value.items() if name not in ("labels", "matchLabels", "nodeSelector")]
    for part in value if isinstance(value, list) else ():
        yield from _selected_keys(part)


def _with_labels(value: Any, keys: Collection[str]) -> Any:
    """An object, and the templates in it, with only these labels and Bulkhead's own."""
    if isinstance(value, list):
        return [_with_labels(item, keys) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(metadata := value.get("metadata"), dict) and "labels" in metadata:
        labels = {k: v for k, v in metadata["labels"].items() if k in keys or k.startswith(f"{names.GROUP}/")}
        value = value | {"metadata": metadata | {"labels": labels}}
    return {name: _with_labels(part, keys) for name, part in value.items()}


def as_json(objects: Sequence[Json]) -> str:
    """The snapshot as JSON with one object on each line, so that two snapshots can be compared with diff."""
    lines = ",\n".join(json.dumps(obj, separators=(",", ":")) for obj in objects)
    return f'{{"apiVersion":"v1","kind":"List","items":[\n{lines}\n]}}'


def reading_of(objects: Sequence[Json]) -> ClusterDump:
    notes = (obj for obj in objects if obj["kind"] == "ConfigMap" and obj["metadata"]["name"] == _NOTE)
    taken_at = next((datetime.fromisoformat(note["data"]["takenAt"]) for note in notes), datetime.now(UTC))
    return ClusterDump(
        snapshot.snapshot_of(objects), workloads.workloads_of(objects), taken_at.astimezone(UTC), objects
    )


def read_saved(path: Path) -> ClusterDump:
    found = [item for document in read_documents(path, limit=_LIMIT) for item in objects_in(document)]
    if not any(item.kind in (kinds.NODE.name, apis.KIND) for item in found):
        raise BulkheadError(f"{display_name(path)} holds no Node. Write it with `bulkhead snapshot`.")
    spellings = {kind.lower(): kind for kind in _KEPT}
    for item in found:
        if (meant := spellings.get(key(item.kind), item.kind)) != item.kind:
            raise item.error(f"expected {meant}.", ["kind"])
    wanted = [item for item in found if item.kind and not _anothers(item)]
    try:
        return _checked(wanted)
    except DAMAGE:
        for item in wanted:
            try:
                _checked([item])
            except DAMAGE as error:
                raise item.error(f"cannot read this {item.kind}: {fault(error)}. Take the snapshot again.") from None
        raise


def fault(error: Exception) -> str:
    """What is wrong with an object on which `reading_of` raised one of DAMAGE."""
    return f"it has no {error}" if isinstance(error, KeyError) else str(error).splitlines()[0]


def _checked(found: Sequence[Found]) -> ClusterDump:
    objects = []
    for number, item in enumerate(found):
        objects.append(item.data | {"metadata": {"uid": f"saved-{number}"} | item.data.get("metadata", {})})
    reading = reading_of(objects)
    for pod in (pod for there in reading.snapshot.pods.values() for pod in there):
        if not all(time.tzinfo for time in (pod.created, pod.started, pod.deletion_timestamp) if time):
            raise ValueError("a time has no zone")
    return reading


def _anothers(found: Found) -> bool:
    """Whether it is somebody else's quota, as `kubectl get` would list too."""
    name = metadata.get("name") if isinstance(metadata := found.data.get("metadata"), dict) else ""
    return found.kind == kinds.QUOTA.name and not str(name).startswith(f"{names.MANAGER}-")


def _pick(value: Any, kept: Json | None) -> Any:
    if kept is None:
        return value
    if isinstance(value, list):
        return [_pick(item, kept) for item in value]
    if not isinstance(value, dict):  # A custom resource may define its status as text.
        return {}
    picked = ((key, _pick(value[key], within)) for key, within in kept.items() if value.get(key) is not None)
    return {key: part for key, part in picked if part != {} or key in _TELLING_WHEN_EMPTY}
