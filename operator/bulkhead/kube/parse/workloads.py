"""What the next pod of each workload will ask for.

A running pod cannot say, since admission may have added to it, so the built-in controllers' templates are read. For any
other controller, and for a bare pod, the pod that is there has to stand in.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import Kind
from bulkhead.kube.client.rest import Client
from bulkhead.kube.parse import records
from bulkhead.planner.records.pods import Pod
from bulkhead.scheduling.selectors import Requirement

CONTROLLERS = (
    kinds.DEPLOYMENT,
    kinds.STATEFUL_SET,
    kinds.DAEMON_SET,
    kinds.JOB,
    Kind("batch/v1", "CronJob", "cronjobs", True),
)
_TEMPLATED = frozenset(kind.name for kind in CONTROLLERS)
_BUILT_IN_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
QUEUED = "kueue.x-k8s.io/queue-name"


@dataclass(frozen=True, slots=True)
class WorkloadTemplate:
    kind: str
    name: str
    pod: Pod
    """Its `node` is set only by a template that names one."""
    priority: int = 0
    borrow: str | None = None
    """The borrow that its label names."""
    queued: bool = False
    """A queue holds it back, and says where it goes."""
    affinity: tuple[tuple[Requirement, ...], ...] = ()
    """Its required node affinity: alternatives, of which one must hold whole."""
    needs: frozenset[Requirement] = frozenset()
    selector: tuple[Requirement, ...] = ()
    """Its nodeSelector."""
    spec: Json = field(default_factory=dict, compare=False, repr=False)
    """The pod's spec as it was read."""
    live: bool = False
    """It is known only by a pod on the cluster, to which the operator may have added."""

    def __str__(self) -> str:
        return f"{self.kind} {self.pod.namespace}/{self.name}"


def fetch(client: Client) -> list[Json]:
    """Lists Jobs and CronJobs, which `workloads_of` reads and `snapshot.fetch` leaves out."""
    return [obj for kind in CONTROLLERS if kind.group == kinds.JOB.group for obj in client.items(kind)]


def workloads_of(objects: Sequence[Json]) -> list[WorkloadTemplate]:
    priorities = _BUILT_IN_PRIORITIES | names.PRIORITIES
    for obj in objects:
        if obj["kind"] == kinds.PRIORITY_CLASS.name:
            priorities[obj["metadata"]["name"]] = int(obj["value"])
            if obj.get("globalDefault"):
                priorities[""] = int(obj["value"])
    found: dict[tuple[str, str, str], WorkloadTemplate] = {}
    for obj in objects:
        if obj["kind"] in _TEMPLATED and (templated := _from_template(obj, priorities)):
            found[templated.pod.namespace, templated.name, templated.kind] = templated
    known = {key[:2] for key in found}
    for obj in objects:
        pod = records.pod(obj) if obj["kind"] == kinds.POD.name else None
        if pod and not pod.deletion_timestamp and (pod.namespace, pod.workload) not in known:
            kind, name = (records.controller_reference(obj["metadata"]) or obj)["kind"], pod.workload or pod.name
            workload = _workload(kind, name, replace(pod, node=""), obj, priorities)
            found.setdefault((pod.namespace, name, kind), replace(workload, live=bool(pod.uid)))
    return [found[key] for key in sorted(found)]


def needs(spec: Json) -> frozenset[Requirement]:
    """Those of Bulkhead's labels that a pod may not do without, by its selector or its required affinity."""
    required = (term for terms in _affinity(spec) for term in terms if term.operator in ("In", "Exists"))
    return frozenset(term for term in (*_selector(spec), *required) if _is_ours(term.key))


def _selector(spec: Json) -> tuple[Requirement, ...]:
    return tuple(Requirement(key, "In", (value,)) for key, value in (spec.get("nodeSelector") or {}).items())


def _affinity(spec: Json) -> tuple[tuple[Requirement, ...], ...]:
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
    return tuple(
        tuple(
            Requirement(expression["key"], expression["operator"], tuple(expression.get("values") or ()))
            for expression in alternative.get("matchExpressions") or ()
        )
        for alternative in required.get("nodeSelectorTerms") or ()
    )


def _from_template(obj: Json, priorities: Mapping[str, int]) -> WorkloadTemplate | None:
    meta, spec = obj["metadata"], obj["spec"]
    ended = any(records.condition_of(obj, kind).get("status") == "True" for kind in ("Complete", "Failed"))
    if ended or records.controller_reference(meta).get("kind") == "CronJob":
        return None
    maker = spec.get("jobTemplate", obj)
    template = maker["spec"]["template"]
    named = {"name": meta["name"], "namespace": meta.get("namespace", "default")}
    pod = records.pod({"metadata": named, "spec": template["spec"]})
    if pod is None:
        return None
    found = _workload(obj["kind"], meta["name"], pod, template, priorities)
    return replace(found, queued=True) if QUEUED in _labels(maker) else found


def _workload(kind: str, name: str, pod: Pod, raw: Json, priorities: Mapping[str, int]) -> WorkloadTemplate:
    spec = raw["spec"]
    return WorkloadTemplate(
        kind=kind,
        name=name,
        pod=pod,
        priority=priorities.get(pod.priority_class, 0),
        borrow=_labels(raw).get(names.BORROW),
        queued=bool(spec.get("schedulingGates")),
        affinity=_affinity(spec),
        needs=needs(spec),
        selector=_selector(spec),
        spec=spec,
    )


def _is_ours(label: str) -> bool:
    return label.startswith(f"{names.GROUP}/")


def _labels(obj: Json) -> Json:
    return (obj.get("metadata") or {}).get("labels") or {}
