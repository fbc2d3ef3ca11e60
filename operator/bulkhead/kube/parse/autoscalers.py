"""From the JSON of HorizontalPodAutoscalers, and of Knative's and AIBrix's PodAutoscalers, to the planner's records."""

from bulkhead.api.names import Json
from bulkhead.kube.client import kinds
from bulkhead.kube.parse.quantities import INT32, whole_number
from bulkhead.planner.records.controllers import KNATIVE_SERVICE, Autoscaler

LARGEST = INT32
"""What KubeRay and Knative write when no ceiling was given."""
KEDA_LABEL, _KEDA_DEFAULT = "scaledobject.keda.sh/name", 100
KNATIVE_CEILINGS = ("autoscaling.knative.dev/max-scale", "autoscaling.knative.dev/maxScale")
KNATIVE_FLOORS = tuple(f"autoscaling.knative.dev/{name}" for name in ("min-scale", "minScale", "activation-scale"))
AIBRIX_MODE = "autoscaling.aibrix.ai/storm-service-mode"
REPLICA_COUNTS = ("currentReplicas", "desiredReplicas", "actualScale", "desiredScale")
"""The fields of an autoscaler's status that count its target's replicas."""


def autoscaler(raw: Json) -> Autoscaler:
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
    labels, annotations, target = meta.get("labels") or {}, meta.get("annotations") or {}, spec["scaleTargetRef"]
    if raw.get("apiVersion", "").startswith(kinds.KNATIVE_AUTOSCALER.group):
        most = knative_ceiling(annotations)
        least = max(_annotated(annotations, key) for key in KNATIVE_FLOORS)
    else:
        most, least = int(spec["maxReplicas"]), int(spec.get("minReplicas") or 0)
        most = max([most, *(int(window.get("maxReplicas") or 0) for window in spec.get("schedules") or ())])
    is_default = most >= LARGEST or (most == _KEDA_DEFAULT and KEDA_LABEL in labels)
    role = (spec.get("subTargetSelector") or {}).get("roleName", "")
    return Autoscaler(
        name=meta["name"],
        target=(meta.get("namespace", "default"), f"{target['kind']}/{target['name']}"),
        max_replicas=None if is_default or not most else most,
        min_replicas=max(1, least),
        target_group=target.get("apiVersion", "").rpartition("/")[0],
        replicas=max(int(status.get(field) or 0) for field in REPLICA_COUNTS),
        role="" if annotations.get(AIBRIX_MODE) == "replica" else role,
        service=labels.get(KNATIVE_SERVICE, ""),
        retired=spec.get("reachability") == "Unreachable",
    )


def knative_ceiling(annotations: Json) -> int:
    """0 if there is none."""
    return next((_annotated(annotations, key) for key in KNATIVE_CEILINGS if key in annotations), 0)


def _annotated(annotations: Json, key: str) -> int:
    return max(0, whole_number(annotations.get(key, "")) or 0)
