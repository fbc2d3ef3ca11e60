"""Explains a pod from its own status, or a workload from its events, with no rights beyond their namespace."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import orjson

from bulkhead.api import names
from bulkhead.api.conditions import Reason
from bulkhead.api.names import Json
from bulkhead.diagnose.recorded import when
from bulkhead.diagnose.why import Answer, refused
from bulkhead.kube.client import kinds
from bulkhead.kube.parse import controllers, next_pods, records
from bulkhead.kube.parse.quantities import LATEST
from bulkhead.kube.parse.readiness import readiness

_KINDS = {
    "po": "pod",
    "deploy": "deployment",
    "rs": "replicaset",
    "sts": "statefulset",
    "ds": "daemonset",
    "lws": "leaderworkerset",
}


@dataclass(frozen=True, slots=True)
class Target:
    """A name as kubectl takes it: `trainer`, `job/trainer` or `deployments.apps/model`."""

    kind: str | None
    name: str

    @classmethod
    def parse(cls, text: str) -> "Target":
        kind, _, name = text.rpartition("/")
        kind = kind.lower().partition(".")[0]
        return cls(_KINDS.get(kind, kind.removesuffix("s")) or None, name)

    def may_be(self, kind: str) -> bool:
        return self.kind in (None, kind.lower())

    def is_(self, reference: Json) -> bool:
        """Whether an owner, or an event's object, is the target or a ReplicaSet of it."""
        kind, name = reference.get("kind", "").lower(), reference.get("name", "")
        if kind == "replicaset" and self.kind in (None, "deployment") and name.rpartition("-")[0] == self.name:
            return True
        return name == self.name and self.kind in (None, kind)

    def pods(self, pods: Sequence[Json], down: Collection[str] = ()) -> list[Json]:
        """Its pods, the worst first. `down` names the nodes that are known to be gone or not Ready."""
        mine = [pod for pod in pods if any(map(self.is_, _owners(pod)))]
        admitted = [pod for pod in mine if pod["status"].get("startTime") and not records.rejection(pod)]
        last_admitted = max((pod["metadata"]["creationTimestamp"] for pod in admitted), default="")
        mine.sort(key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)
        return sorted(mine, key=lambda pod: _rank(pod, down, last_admitted))

    def refusal(self, events: Sequence[Json], pods: Sequence[Json]) -> Answer | None:
        """From its last FailedCreate event, unless one of its pods has been created since."""
        last = max((event for event in events if self.is_(event["involvedObject"])), key=when, default=None)
        if last is None or any(pod["metadata"]["creationTimestamp"] > when(last) for pod in pods):
            return None
        answer = refused(last["message"])
        return Answer(f"{answer.cause} (From a FailedCreate event at {when(last)}.)", answer.fixes)


def missing_pods(workload: Json, pods: Sequence[Json]) -> list[Json]:
    """For each template that has fewer live pods than the workload wants, the next pod."""
    spec, live = workload["spec"], [pod for pod in pods if pod["status"]["phase"] in ("Pending", "Running")]
    if workload["kind"] in (kind.name for kind in controllers.OPTIONAL):
        have = Counter(pod.controller for pod in map(records.pod, live) if pod and pod.requests)
        groups = controllers.controllers(workload)
        return [
            orjson.loads(manifest)
            for group in groups
            if have[group.source] < group.replicas * group.pods_per_replica
            for manifest in group.manifests
        ]
    wanted = 0 if spec.get("suspend") or _has_ended(workload) else spec.get("replicas", spec.get("parallelism", 0))
    return [next_pods.of_workload(workload)] if len(live) < wanted else []


def without_pods(workload: Json) -> Answer:
    """The answer for a workload that has no pod, and is not refused one."""
    kind, spec, namespace = workload["kind"], workload["spec"], workload["metadata"]["namespace"]
    if spec.get("suspend"):
        fix = f"If Kueue holds it, see `kubectl describe workloads -n {namespace}`. Otherwise set spec.suspend: false."
        return Answer(f"The {kind} is suspended, so it has no pods.", (fix,))
    if not missing_pods(workload, ()):
        return Answer(f"The {kind} wants no pod now.")
    if failure := controllers.failure(workload):
        return Answer(f"The {kind} has created no pod: {failure}")
    describe = f"kubectl describe {kind.lower()} -n {namespace} {workload['metadata']['name']}"
    fix = f"Check that its controller runs, and see `{describe}`."
    return Answer(f"The {kind} has created no pod, and no refusal is known.", (fix,))


def evident(pod: Json, down: Collection[str] = ()) -> Answer | None:
    """The answer for any pod but one that the scheduler has yet to place. `down` is as for `Target.pods`."""
    spec, status = pod["spec"], pod["status"]
    node, disruption = spec.get("nodeName"), records.condition_of(pod, "DisruptionTarget")
    if _blocks_successor(pod):
        fix = f"If the machine is off, delete the Node {node} or taint it node.kubernetes.io/out-of-service:NoExecute."
        return Answer(
            f"It was evicted from {node}, and its StatefulSet replaces it only once that node confirms.", (fix,)
        )
    if disruption.get("status") == "True":
        return Answer(f"It was evicted. {disruption.get('message', '')}")
    if status.get("reason") == "DeadlineExceeded" and names.LOAN in spec.get("nodeSelector", {}):
        return Answer("It was stopped because its borrow's time was up.", ("Ask again with `bulkhead borrow`.",))
    if rejection := records.rejection(pod):
        fix = f"If other pods fail there too, look at the device plugin and the kubelet of {node}."
        return Answer(f"The kubelet of {node} rejected it: {rejection.reason}: {rejection.message}", (fix,))
    if status["phase"] in ("Succeeded", "Failed"):
        return Answer(f"It has ended. {status.get('message', '')}".strip())
    if pod["metadata"].get("deletionTimestamp"):
        return Answer("It is being deleted.")
    if node in down or _lost_its_node(pod):
        fix = f"Bring {node} back, or once the machine is off, delete the Node so that the pod is replaced."
        return Answer(f"It is on {node}, which is not Ready or is gone.", (fix,))
    if node:
        return _on_its_node(pod)
    if gates := [gate["name"] for gate in spec.get("schedulingGates") or ()]:
        queued = any(gate.startswith("kueue.") for gate in gates)
        fix = f"See `kubectl describe workloads -n {pod['metadata']['namespace']}` for what Kueue waits for."
        return Answer(f"The scheduler may not place it yet: it is gated by {', '.join(gates)}.", (fix,) * queued)
    if f"exceeded quota: {names.DEVICE_QUOTA}," in scheduler_says(pod):
        return refused(scheduler_says(pod))
    if "bulkhead-nodes" in scheduler_says(pod):
        fix = "Take out the toleration of reserved nodes, or add a nodeSelector that keeps the pod off them."
        return Answer("The scheduler chose a reserved node, which the policy bulkhead-nodes refused.", (fix,))
    return None


def _on_its_node(pod: Json) -> Answer:
    meta, node, status = pod["metadata"], pod["spec"]["nodeName"], pod["status"]
    found = readiness(status, LATEST)
    if found.ready:
        return Answer(f"It does not wait: it runs on {node}.")
    logs = f"kubectl logs -n {meta['namespace']} {meta['name']} --all-containers"
    if found.fault is Reason.CRASH_LOOP:
        return Answer(f"It is on {node}, and {found.recorded}.", (f"See why it exits:\n{logs} --previous",))
    if found.fault is Reason.IMAGE_PULL_FAILED:
        return Answer(f"It is on {node}, and {found.recorded}.", ("Check the image's name, and imagePullSecrets.",))
    if status["phase"] == "Running":
        return Answer(f"It runs on {node}, and is not ready.", (f"If it should be by now, see its log:\n{logs}",))
    return Answer(f"It has its place on {node}, and waits for the kubelet there. {_held_up(status)}".strip())


def _rank(pod: Json, down: Collection[str], last_admitted: str) -> int:
    """0 for the worst. A rejected pod is history once one that was created later has been admitted."""
    meta, node, status = pod["metadata"], pod["spec"].get("nodeName"), pod["status"]
    found, ended = readiness(status, LATEST), status["phase"] in ("Succeeded", "Failed")
    live = not ended and not meta.get("deletionTimestamp")
    worst_first = (
        _blocks_successor(pod) and not ended,
        live and (node in down or _lost_its_node(pod)),
        bool(records.rejection(pod)) and meta["creationTimestamp"] >= last_admitted,
        live and bool(found.fault) and not found.ready,
        live and not node,
        live and not found.ready,
        live,
        not ended,
        status["phase"] == "Failed",
        True,
    )
    return worst_first.index(True)


def _lost_its_node(pod: Json) -> bool:
    """When a node goes silent, the node controller sets Ready to False, and leaves ContainersReady as it was."""
    ready, containers = (records.condition_of(pod, kind).get("status") for kind in ("Ready", "ContainersReady"))
    return (ready, containers) == ("False", "True") and not pod["spec"].get("readinessGates")


def scheduler_says(pod: Json) -> str:
    return str(records.condition_of(pod, "PodScheduled").get("message", ""))


def _owners(pod: Json) -> list[Json]:
    """A LeaderWorkerSet makes its pods through StatefulSets, so only a label names it."""
    meta = pod["metadata"]
    group = (meta.get("labels") or {}).get(records.LEADER_WORKER_SET)
    return [
        *(meta.get("ownerReferences") or ()),
        *([{"kind": kinds.LEADER_WORKER_SET.name, "name": group}] if group else ()),
    ]


def _blocks_successor(pod: Json) -> bool:
    """Whether it is a StatefulSet's pod that a taint, as a rule a dead node's, has evicted."""
    evicted = records.condition_of(pod, "DisruptionTarget").get("reason") == "DeletionByTaintManager"
    return evicted and any(owner["kind"] == kinds.STATEFUL_SET.name for owner in _owners(pod))


def _has_ended(job: Json) -> bool:
    return any(records.condition_of(job, kind).get("status") == "True" for kind in ("Complete", "Failed"))


def _held_up(status: Json) -> str:
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    waiting: Json = next(
        (container["state"]["waiting"] for container in containers if "waiting" in container.get("state", ())), {}
    )
    return ": ".join(waiting[key] for key in ("reason", "message") if waiting.get(key))
