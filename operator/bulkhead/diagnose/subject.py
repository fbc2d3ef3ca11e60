"""What a pod, or the events about a workload, say for themselves. This takes no rights beyond their namespace."""

from collections.abc import Sequence
from dataclasses import dataclass

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.diagnose.why import Answer, refused

_KINDS = {"po": "pod", "deploy": "deployment", "rs": "replicaset", "sts": "statefulset", "ds": "daemonset"}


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

    def pods(self, pods: Sequence[Json]) -> list[Json]:
        """Its pods, with those that most need explaining first."""
        mine = [pod for pod in pods if any(map(self.is_, pod["metadata"].get("ownerReferences") or ()))]
        mine.sort(key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)
        return sorted(mine, key=lambda pod: (pod["status"]["phase"] != "Pending", pod["status"]["phase"] != "Running"))

    def refusal(self, events: Sequence[Json], pods: Sequence[Json]) -> Answer | None:
        """From its last FailedCreate event, unless one of its pods has been created since."""
        last = max((each for each in events if self.is_(each["involvedObject"])), key=_when, default=None)
        if last is None or any(pod["metadata"]["creationTimestamp"] > _when(last) for pod in pods):
            return None
        answer = refused(last["message"])
        return Answer(f"{answer.cause} (From a FailedCreate event at {_when(last)}.)", answer.fixes)


def evident(pod: Json) -> Answer | None:
    """The answer for any pod but one that the scheduler has yet to place."""
    spec, status = pod["spec"], pod["status"]
    node, disruption = spec.get("nodeName"), _condition(pod, "DisruptionTarget")
    if disruption.get("status") == "True":
        return Answer(f"It was evicted. {disruption.get('message', '')}")
    if status.get("reason") == "DeadlineExceeded" and names.LOAN in spec.get("nodeSelector", {}):
        return Answer("It was stopped because its borrow's time was up.", ("Ask again with `bulkhead borrow`.",))
    if status["phase"] in ("Succeeded", "Failed"):
        return Answer(f"It has ended. {status.get('message', '')}".strip())
    if pod["metadata"].get("deletionTimestamp"):
        return Answer("It is being deleted.")
    if node and status["phase"] == "Running":
        return Answer(f"It does not wait: it runs on {node}.")
    if node:
        return Answer(f"It has its place on {node}, and waits for the kubelet there. {_held_up(status)}".strip())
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


def scheduler_says(pod: Json) -> str:
    return str(_condition(pod, "PodScheduled").get("message", ""))


def _held_up(status: Json) -> str:
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    waiting: Json = next((each["state"]["waiting"] for each in containers if "waiting" in each["state"]), {})
    return ": ".join(waiting[key] for key in ("reason", "message") if waiting.get(key))


def _condition(pod: Json, kind: str) -> Json:
    return next((each for each in pod["status"].get("conditions") or () if each["type"] == kind), {})


def _when(event: Json) -> str:
    return str(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])
