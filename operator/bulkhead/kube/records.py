"""From the API server's JSON to the planner's records.

A cluster has many pods and few kinds of pod, so equal parts are stored once.
"""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from sys import intern
from typing import TypeVar

from kubernetes.utils import parse_quantity

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.planner.node_fields import AUTOSCALER_ANNOTATIONS, TAINT_KEYS, ManagedNodeFields, NodeState, Taint
from bulkhead.planner.snapshot import UNBOUND, Node, Pod, Toleration

_OUR_LABELS = frozenset({names.POOL, names.CLASS, names.LOAN})

T = TypeVar("T")


def node(raw: Json) -> Node:
    meta, spec, status = raw["metadata"], raw.get("spec") or {}, raw.get("status") or {}
    labels, annotations, taints = meta.get("labels") or {}, meta.get("annotations") or {}, spec.get("taints") or ()
    marks = ManagedNodeFields(
        pool=labels.get(names.POOL),
        pool_class=labels.get(names.CLASS),
        loan=labels.get(names.LOAN),
        taints=frozenset(Taint(t["key"], t.get("value", ""), t["effect"]) for t in taints if t["key"] in TAINT_KEYS),
        state=NodeState.parse(annotations[names.STATE]) if names.STATE in annotations else None,
        autoscaler_annotations=frozenset(key for key in AUTOSCALER_ANNOTATIONS if annotations.get(key) == "true"),
    )
    return Node(
        name=intern(meta["name"]),
        labels={intern(key): intern(value) for key, value in labels.items() if key not in _OUR_LABELS},
        capacity=_amounts(_extended(status.get("capacity"))),
        allocatable=_amounts(_extended(status.get("allocatable"))),
        ready=_condition(status, "Ready").get("status") == "True",
        cordoned=spec.get("unschedulable", False),
        managed=_once(marks),
        other_taints=tuple(each for each in taints if each["key"] not in TAINT_KEYS),
        uid=meta.get("uid", ""),
        resource_version=meta.get("resourceVersion", ""),
    )


def pod(raw: Json) -> Pod | None:
    """None for a pod that has ended, and so holds no GPU."""
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
    if status.get("phase") in ("Succeeded", "Failed"):
        return None
    selector = spec.get("nodeSelector") or {}
    owner: Json = next((each for each in meta.get("ownerReferences") or () if each.get("controller")), {})
    pool, loan, bound = selector.get(names.POOL), selector.get(names.LOAN), spec.get("nodeName")
    return Pod(
        namespace=intern(meta.get("namespace", "default")),
        name=meta["name"],
        uid=meta.get("uid", ""),
        created=_time(meta.get("creationTimestamp") or "8999-01-01T00:00:00Z"),
        node=intern(bound) if bound else UNBOUND,
        requests=requests(spec),
        claims=bool(spec.get("resourceClaims")),
        priority_class=intern(spec.get("priorityClassName", "")),
        tolerations=tolerations(spec),
        pool=pool and intern(pool),
        loan=loan and intern(loan),
        workload=intern(_workload(meta, owner)),
        daemon_set=intern(owner["name"]) if owner.get("kind") == "DaemonSet" else None,
        grace=meta.get("deletionGracePeriodSeconds", spec.get("terminationGracePeriodSeconds", 30)),
        deadline=spec.get("activeDeadlineSeconds"),
        # Only a borrower's start matters. Any other pod's would be a change to plan for, to no end.
        started=_time(status["startTime"]) if loan and status.get("startTime") else None,
        deletion_timestamp=_time(meta["deletionTimestamp"]) if meta.get("deletionTimestamp") else None,
        unschedulable=not bound and _condition(status, "PodScheduled").get("reason") == "Unschedulable",
        nominated=None if bound else status.get("nominatedNodeName"),
        resource_version=meta.get("resourceVersion", ""),
    )


def requests(spec: Json) -> Mapping[str, int]:
    """A pod's extended resources. Init containers run one at a time, each beside the sidecars before it."""
    if not any(map(_asked, (*spec["containers"], *(spec.get("initContainers") or ())))):
        return _amounts(())
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers") or ():
        asked = Counter(_amounts(_asked(container)))
        if container.get("restartPolicy") == "Always":
            running += asked
        else:
            peak |= running + asked
    for container in spec["containers"]:
        running.update(_amounts(_asked(container)))
    return _amounts(tuple((peak | running).items()))


def tolerations(spec: Json) -> tuple[Toleration, ...]:
    found = (
        Toleration(each.get("key", ""), each.get("operator") == "Exists", each.get("value", ""), each.get("effect", ""))
        for each in spec.get("tolerations") or ()
        if each.get("effect") != "NoExecute"
    )
    return _once(tuple(found))


def counted(quota: Json) -> Mapping[str, int]:
    """The limits that a ResourceQuota enforces now."""
    status = quota.get("status") or {}
    hard, used = status.get("hard") or {}, status.get("used") or {}
    return {name: int(parse_quantity(amount)) for name, amount in hard.items() if name in used}


def _workload(meta: Json, owner: Json) -> str:
    """The name that a pod's replicas, and its runs, share. A bare pod has none."""
    name: str = owner.get("name", "")
    if owner.get("kind") == "ReplicaSet":
        return name.removesuffix(f"-{(meta.get('labels') or {}).get('pod-template-hash')}")
    stem, _, minute = name.rpartition("-")
    return stem if owner.get("kind") == "Job" and len(minute) == 8 and minute.isdigit() else name  # a CronJob's


def _condition(status: Json, kind: str) -> Json:
    return next((each for each in status.get("conditions") or () if each["type"] == kind), {})


def _asked(container: Json) -> tuple[tuple[str, str], ...]:
    return _extended((container.get("resources") or {}).get("limits"))


def _extended(quantities: Json | None) -> tuple[tuple[str, str], ...]:
    return tuple(each for each in quantities.items() if "/" in each[0]) if quantities else ()


@lru_cache(4096)
def _amounts(quantities: tuple[tuple[str, str | int], ...]) -> Mapping[str, int]:
    return {name: int(parse_quantity(amount)) for name, amount in quantities}


@lru_cache(4096)
def _time(text: str) -> datetime:
    return datetime.fromisoformat(text)


@lru_cache(4096)
def _first_seen(value: object) -> object:
    return value


def _once(value: T) -> T:
    return _first_seen(value)  # type: ignore[return-value]
