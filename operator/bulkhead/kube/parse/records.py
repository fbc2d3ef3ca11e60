"""From the API server's JSON to the planner's records.

A cluster has many pods and few kinds of pod, so equal parts are stored once.
"""

from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from sys import intern
from typing import TypeVar

from bulkhead.api import names
from bulkhead.api.conditions import LONGEST_CAUSE
from bulkhead.api.names import Json
from bulkhead.kube.parse import constraints, devices
from bulkhead.kube.parse.quantities import LATEST, amount, moment, whole_number
from bulkhead.kube.parse.readiness import readiness
from bulkhead.planner.records.controllers import AIBRIX_ROLE, TEMPLATE_HASH
from bulkhead.planner.records.node_fields import AUTOSCALER_ANNOTATIONS, TAINT_KEYS, ManagedNodeFields, NodeState
from bulkhead.planner.records.pods import DEFAULT_SCHEDULER, LONGEST_GRACE, UNBOUND, Pod, Rejection
from bulkhead.planner.records.snapshot import UNMEASURED, Node, QuotaUsage
from bulkhead.scheduling.model import Amounts
from bulkhead.scheduling.selectors import Taint, Toleration

_OUR_LABELS = frozenset({names.POOL, names.CLASS, names.LOAN, names.HALF, names.REPLICA_SIZE})
_REMOVAL_TAINTS = frozenset({"karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"})
LEADER_WORKER_SET, RAY_GROUP = "leaderworkerset.sigs.k8s.io/name", "ray.io/group"
GANG_KEYS = (
    "jobset.sigs.k8s.io/jobset-name",
    "leaderworkerset.sigs.k8s.io/group-key",
    "kueue.x-k8s.io/pod-group-name",
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "scheduling.k8s.io/group-name",
    "pod-group-name",
    "training.kubeflow.org/job-name",
    "ray.io/cluster",
)
"""The labels and annotations that name a pod's gang, the widest grouping first."""
_INDEPENDENT_OWNERS = ("ReplicaSet", "DaemonSet", "ReplicationController", "Node")
_REJECTED = "Pod was rejected: "

T = TypeVar("T")


def node(raw: Json) -> Node:
    meta, spec, status = raw["metadata"], raw.get("spec") or {}, raw.get("status") or {}
    labels, annotations, taints = meta.get("labels") or {}, meta.get("annotations") or {}, spec.get("taints") or ()
    managed = ManagedNodeFields(
        pool=labels.get(names.POOL),
        pool_class=labels.get(names.CLASS),
        loan=labels.get(names.LOAN),
        half=labels.get(names.HALF),
        provisioned_for=annotations.get(names.PROVISIONED_FOR),
        replica_size=labels.get(names.REPLICA_SIZE),
        taints=frozenset(Taint(t["key"], t.get("value", ""), t["effect"]) for t in taints if t["key"] in TAINT_KEYS),
        state=NodeState.parse(annotations[names.STATE]) if names.STATE in annotations else None,
        autoscaler_annotations=frozenset(key for key in AUTOSCALER_ANNOTATIONS if annotations.get(key) == "true"),
    )
    extended, machine = _split(amounts(status.get("allocatable")))
    return Node(
        name=intern(meta["name"]),
        labels={intern(key): intern(value) for key, value in labels.items() if key not in _OUR_LABELS},
        capacity=_shared_dict(_split(amounts(status.get("capacity")))[0]),
        allocatable=_shared_dict(extended),
        machine=_shared_dict(tuple({**UNMEASURED, **dict(machine)}.items())),
        leaving=bool(meta.get("deletionTimestamp")) or any(taint["key"] in _REMOVAL_TAINTS for taint in taints),
        ready=condition_of(raw, "Ready").get("status") == "True",
        cordoned=spec.get("unschedulable", False),
        managed=_once(managed),
        other_taints=tuple(taint for taint in taints if taint["key"] not in TAINT_KEYS),
        uid=meta.get("uid", ""),
        created=moment(meta["creationTimestamp"]) if meta.get("creationTimestamp") else None,
        resource_version=meta.get("resourceVersion", ""),
    )


def pod(raw: Json) -> Pod | None:
    """None for a pod that has ended, and so holds no GPU."""
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
    if status.get("phase") in ("Succeeded", "Failed"):
        return None
    selector = spec.get("nodeSelector") or {}
    owner = controller_reference(meta)
    pool, loan, bound = selector.get(names.POOL), selector.get(names.LOAN), spec.get("nodeName")
    namespace, labels = intern(meta.get("namespace", "default")), meta.get("labels") or {}
    extended, machine = _split(+constraints.requests(spec))
    priority_class = intern(spec.get("priorityClassName", ""))
    grace = meta.get("deletionGracePeriodSeconds", spec.get("terminationGracePeriodSeconds", 30))
    unschedulable = not bound and condition_of(raw, "PodScheduled").get("reason") == "Unschedulable"
    may_borrow = loan or (priority_class == names.TROUGH_CLASS and "activeDeadlineSeconds" in spec)
    created = moment(meta["creationTimestamp"]) if meta.get("creationTimestamp") else LATEST
    serves_ray = "ray.io/serve" in labels and labels.get("ray.io/node-type") == "worker"
    return Pod(
        namespace=namespace,
        name=meta["name"],
        uid=meta.get("uid", ""),
        created=created,
        node=intern(bound) if bound else UNBOUND,
        requests=_shared_dict(extended),
        claims=bool(spec.get("resourceClaims")),
        claim_references=devices.references(spec, status) if spec.get("resourceClaims") else (),
        priority_class=priority_class,
        tolerations=tolerations(spec),
        pool=pool and intern(pool),
        loan=loan and intern(loan),
        workload=intern(_workload(meta, owner)),
        controller=intern(_controller(meta, owner)),
        daemon_set=intern(owner["name"]) if owner.get("kind") == "DaemonSet" else None,
        grace=1 if grace < 0 else min(grace, LONGEST_GRACE),
        deadline=spec.get("activeDeadlineSeconds"),
        # Only a borrower's start matters. Any other pod's would be a change to plan for, to no end.
        started=moment(status["startTime"]) if may_borrow and status.get("startTime") else None,
        deletion_timestamp=moment(meta["deletionTimestamp"]) if meta.get("deletionTimestamp") else None,
        unschedulable=unschedulable,
        # From 1.35 the scheduler also nominates a node for a pod that fits at once, while it prepares the binding.
        nominated=status.get("nominatedNodeName") if unschedulable else None,
        scheduler=intern(spec.get("schedulerName") or DEFAULT_SCHEDULER),
        in_pod_group="schedulingGroup" in spec,
        gated=bool(spec.get("schedulingGates")),
        priority=spec.get("priority", names.PRIORITIES.get(priority_class, 0)),
        preempts=spec.get("preemptionPolicy") != "Never",
        labels=_once(tuple(map(_once, sorted(labels.items())))),
        machine=_once(machine),
        constraints=_once(constraints.constraints(spec, namespace, labels, (names.POOL, names.LOAN))),
        gang=intern(_gang(meta, owner)),
        owner_kind=intern(owner.get("kind", "")),
        stays_for=_once(max(_tolerated_for(spec, key) for key in names.OUTAGE_TAINTS)) if extended else LONGEST_GRACE,
        deletion_cost=whole_number((meta.get("annotations") or {}).get(names.DELETION_COST, "")),
        episode=_episode(meta),
        spreads=spreads(spec),
        scale_up_delay=None if bound else (meta.get("annotations") or {}).get(names.SCALE_UP_DELAY),
        readiness=readiness(status, created)._replace(may_be_idle=serves_ray and status.get("phase") == "Running"),
        runs_to_completion=spec.get("restartPolicy", "Always") != "Always",
        resource_version=meta.get("resourceVersion", ""),
    )


def rejection(raw: Json) -> Rejection | None:
    """None for a pod that has not failed, or has failed after a kubelet admitted it."""
    status = raw.get("status") or {}
    reason, message = status.get("reason", ""), status.get("message", "")
    if status.get("phase") != "Failed" or not (message.startswith(_REJECTED) or reason == "UnexpectedAdmissionError"):
        return None
    rejected = pod({"metadata": raw["metadata"], "spec": raw["spec"]})
    assert rejected
    # A Binding leaves managedFields as they are, so only a pod's author can own its nodeName.
    owned = ((entry.get("fieldsV1") or {}).get("f:spec") or () for entry in raw["metadata"].get("managedFields") or ())
    return Rejection(
        pod=rejected,
        at=moment(status["startTime"]) if status.get("startTime") else rejected.created,
        reason=intern(reason[:LONGEST_CAUSE]),
        message=intern(message.removeprefix(_REJECTED)[:LONGEST_CAUSE]),
        named_its_node=any("f:nodeName" in fields for fields in owned),
    )


def controller_reference(meta: Json) -> Json:
    """The owner reference to an object's controller. Empty if it has none."""
    return next((owner for owner in meta.get("ownerReferences") or () if owner.get("controller")), {})


def daemon_tolerations(daemon_set: Json) -> tuple[Toleration, ...]:
    return tolerations(daemon_set["spec"]["template"]["spec"])


def node_pool_labels(raw: Json) -> frozenset[tuple[str, str]]:
    """The labels, with each of their values, that a NodePool of Karpenter's gives its nodes."""
    template = (raw.get("spec") or {}).get("template") or {}
    chosen = (rule for rule in (template.get("spec") or {}).get("requirements") or () if rule["operator"] == "In")
    labels = (template.get("metadata") or {}).get("labels") or {}
    return frozenset(
        (*labels.items(), *((rule["key"], value) for rule in chosen for value in rule.get("values") or ()))
    )


def namespace_labels(raw: Json) -> Mapping[str, str] | None:
    """None for a namespace that is being deleted."""
    meta = raw["metadata"]
    return None if meta.get("deletionTimestamp") else meta.get("labels") or {}


def negative_priority(priority_class: Json) -> int | None:
    """None for a class whose pods do not yield."""
    value = int(priority_class.get("value", 0))
    return value if value < 0 else None


def tolerations(spec: Json) -> tuple[Toleration, ...]:
    found = (
        Toleration(
            listed.get("key", ""), listed.get("operator") == "Exists", listed.get("value", ""), listed.get("effect", "")
        )
        for listed in spec.get("tolerations") or ()
    )
    return _once(tuple(found))


def spreads(spec: Json) -> bool:
    """Whether a pod says itself how its replicas should lie. The terms that packing adds select on its label."""
    anti = (spec.get("affinity") or {}).get("podAntiAffinity") or {}
    terms = (
        *(spec.get("topologySpreadConstraints") or ()),
        *(term for terms_of_kind in anti.values() for term in terms_of_kind or ()),
    )
    selectors = (term.get("podAffinityTerm", term).get("labelSelector") or {} for term in terms)
    return any(names.PACKED not in (selector.get("matchLabels") or ()) for selector in selectors)


def _tolerated_for(spec: Json, key: str) -> int:
    """Kubernetes goes by the first toleration that matches a NoExecute taint."""
    for raw, toleration in zip(spec.get("tolerations") or (), tolerations(spec), strict=True):
        if toleration.tolerates(Taint(key, "", "NoExecute")):
            return int(raw.get("tolerationSeconds", LONGEST_GRACE))
    return 0


def _episode(meta: Json) -> datetime | None:
    text = (meta.get("annotations") or {}).get(names.EPISODE)
    try:
        return moment(text) if text else None
    except ValueError:
        return None


def counted(quota: Json) -> Mapping[str, int]:
    """The limits that a ResourceQuota enforces now."""
    status = quota.get("status") or {}
    hard, used = status.get("hard") or {}, status.get("used") or {}
    return {name: amount(name, quantity) for name, quantity in hard.items() if name in used}


def quota_usage(quota: Json) -> QuotaUsage:
    used = (quota.get("status") or {}).get("used") or {}
    scopes = ((quota.get("spec") or {}).get("scopeSelector") or {}).get("matchExpressions") or ()
    classes = {scope["operator"]: tuple(map(intern, scope.get("values") or ())) for scope in scopes}
    amounts = tuple((intern(name), amount(name, quantity)) for name, quantity in used.items())
    return QuotaUsage(amounts, classes.get("In", ()), classes.get("NotIn", ()))


def _workload(meta: Json, owner: Json) -> str:
    """The name that a pod's replicas, and its runs, share. A bare pod has none."""
    name: str = owner.get("name", "")
    if owner.get("kind") == "ReplicaSet":
        return name.removesuffix(f"-{(meta.get('labels') or {}).get(TEMPLATE_HASH)}")
    stem, _, minute = name.rpartition("-")
    return stem if owner.get("kind") == "Job" and len(minute) == 8 and minute.isdigit() else name  # a CronJob's


def _controller(meta: Json, owner: Json) -> str:
    labels, kind = meta.get("labels") or {}, owner.get("kind")
    if kind == "StatefulSet" and LEADER_WORKER_SET in labels:
        return f"LeaderWorkerSet/{labels[LEADER_WORKER_SET]}"
    if kind == "RayCluster":
        return f"{kind}/{owner['name']}/{labels.get(RAY_GROUP, '')}"
    if kind == "RoleSet" and AIBRIX_ROLE in labels:
        return f"{kind}/{owner['name']}/{labels[AIBRIX_ROLE]}"
    if kind == "ReplicaSet" and TEMPLATE_HASH in labels:
        kind = "Deployment"
    return f"{kind}/{_workload(meta, owner)}" if kind else ""


def condition_of(raw: Json, kind: str) -> Json:
    """An object's condition of this type. Empty if it has none."""
    conditions = (raw.get("status") or {}).get("conditions") or ()
    return next((condition for condition in conditions if condition["type"] == kind), {})


def _gang(meta: Json, owner: Json) -> str:
    marked = (meta.get("annotations") or {}) | (meta.get("labels") or {})
    if key := next((key for key in GANG_KEYS if marked.get(key)), None):
        return f"{key}={marked[key]}"
    return "" if not owner or owner["kind"] in _INDEPENDENT_OWNERS else f"{owner['kind']}/{owner['name']}"


def amounts(quantities: Json | None) -> dict[str, int]:
    return {name: amount(name, quantity) for name, quantity in (quantities or {}).items()}


def _split(amounts: Mapping[str, int]) -> tuple[Amounts, Amounts]:
    """The extended resources, and the others."""
    pairs = sorted(amounts.items())
    return tuple(pair for pair in pairs if "/" in pair[0]), tuple(pair for pair in pairs if "/" not in pair[0])


@lru_cache(4096)
def _shared_dict(amounts: Amounts) -> Mapping[str, int]:
    return dict(amounts)


@lru_cache(4096)
def _first_seen(value: object) -> object:
    return value


def _once(value: T) -> T:
    return _first_seen(value)  # type: ignore[return-value]
