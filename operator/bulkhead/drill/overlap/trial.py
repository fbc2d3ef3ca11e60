"""Runs a workload's copy on one pool: starts it, kills it, starts it again, and lets a Job run to its end.

The replacement is made here and not by a controller, so the kill costs a Job none of its retries.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from bulkhead.api.conditions import some
from bulkhead.api.names import Json
from bulkhead.diagnose.subject import Target, evident
from bulkhead.diagnose.why import Answer, refused
from bulkhead.drill import pods
from bulkhead.drill.overlap.workload import TrialWorkload
from bulkhead.drill.resources import LABEL, DrillResources
from bulkhead.errors import BulkheadError
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from bulkhead.kube.parse import records
from bulkhead.planner.pools.model import Pool, Reservation

_OVER_QUOTA = "exceeded quota"
_QUOTA_LAG = 20
"""The seconds for which a quota may still count a pod that is gone."""


@dataclass(slots=True)
class Evidence:
    """What one pool did with the workload. Times are in seconds, and None for a step that was not reached."""

    pool: str
    namespace: str
    admitted: bool = False
    nodes: list[str] = field(default_factory=list)
    to_node: float | None = None
    cold_start: float | None = None
    """From having a node to Ready."""
    recovery: float | None = None
    """From the kill until the replacement is Ready."""
    result: str | None = None
    duration: float | None = None
    """From its first pod's node to its end, in the run that was not killed."""
    problem: Answer | None = None

    def to_json(self) -> Json:
        times = {
            "secondsToNode": self.to_node,
            "coldStartSeconds": self.cold_start,
            "recoverySeconds": self.recovery,
            "durationSeconds": self.duration,
        }
        return {
            "pool": self.pool,
            "namespace": self.namespace,
            "passed": self.problem is None,
            "admitted": self.admitted,
            "nodes": self.nodes,
            **{key: None if seconds is None else round(seconds, 2) for key, seconds in times.items()},
            "result": self.result,
            "cause": self.problem and self.problem.cause,
            "fixes": list(self.problem.fixes) if self.problem else [],
        }


class _Stopped(Exception):
    def __init__(self, answer: Answer) -> None:
        self.answer = answer


@dataclass(frozen=True, slots=True)
class Overlap:
    """What the trials of all pools share."""

    resources: DrillResources
    workload: TrialWorkload
    timeout: int
    """The seconds that a copy gets to become Ready, and that a Job then gets to end."""
    explain: Callable[[str, Target], Answer]
    """Why a pod or Job of this namespace waits, as `bulkhead why` says it."""
    tell: Callable[[str], None]


class Trial:
    def __init__(self, overlap: Overlap, pool: Pool, namespace: str) -> None:
        self._overlap, self._resources, self._workload = overlap, overlap.resources, overlap.workload
        self._pool, self._namespace = pool, namespace
        self._evidence = Evidence(pool.name, namespace)
        self._copy = ""
        """The name of the pod or Job that runs now."""
        self._deadline = 0.0
        self._began: float | None = None
        """When the first pod of that copy had a node."""

    def run(self) -> Evidence:
        earlier = self._refused_by_quota()
        self._resources.lookout = lambda: self._give_way(earlier)
        try:
            self._give_way(earlier)
            self._measure()
        except _Stopped as stopped:
            self._evidence.problem = stopped.answer
        self._resources.clear()
        return self._evidence

    def _measure(self) -> None:
        evidence = self._evidence
        created = self._create()
        evidence.admitted = True
        placed = self._await_nodes()
        evidence.to_node, evidence.nodes = placed - created, sorted({*map(pods.node_of, self._pods())} - {""})
        self._tell(f"It has a place on {some(evidence.nodes)}.")
        evidence.cold_start = self._await_ready() - placed
        if not (self._workload.is_job and any(map(_has_succeeded, self._pods()))):
            self._tell("It is Ready. Killing it, and starting another.")
            killed = self._kill()
            self._create()
            self._await_nodes()
            evidence.recovery = self._await_ready() - killed
        if self._workload.is_job:
            self._tell("Waiting for the Job to end.")
            self._deadline = time.monotonic() + self._overlap.timeout
            self._await(self._job_is_complete, "the Job had not ended")
            evidence.result, evidence.duration = "Complete", time.monotonic() - (self._began or placed)

    # The steps. Each returns the time at which it was done.

    def _create(self) -> float:
        resources, pool, namespace = self._resources, self._pool, self._namespace
        if namespace not in pool.namespaces:
            raise _Stopped(_not_a_member(pool, namespace))
        self._copy, lifetime = resources.name("copy"), 2 * self._overlap.timeout + 60
        # A Job is accepted even if its pods are not, so one of them is tried first.
        probe = self._workload.pod(resources.name("probe"), namespace, pool, resources.labels)
        resources.wait(lambda: _OVER_QUOTA not in self._refusal(probe, dry_run=True), _QUOTA_LAG * resources.had_pods)
        copy = self._workload.copy(self._copy, namespace, pool, resources.labels, lifetime)
        refusal, asked = self._refusal(probe, dry_run=True), time.monotonic()
        if refusal := refusal or self._refusal(copy, dry_run=False):
            raise _Stopped(refused(refusal))
        self._deadline, self._began = asked + self._overlap.timeout, None
        return asked

    def _await_nodes(self) -> float:
        def is_placed() -> bool:
            if placed := sum(bool(pods.node_of(pod)) for pod in self._pods()):
                self._began = self._began or time.monotonic()
            return placed >= self._workload.width

        self._await(lambda: is_placed() or any(map(pods.turned_down, self._pods())), "it had no node")
        if not is_placed():
            self._tell(f"It waits for a node. {self._explain().cause}")
            self._await(is_placed, "it had no node")
        return time.monotonic()

    def _await_ready(self) -> float:
        def is_ready() -> bool:
            return sum(pods.is_ready(pod) or _has_succeeded(pod) for pod in self._pods()) >= self._workload.width

        self._await(is_ready, "it was not Ready")
        return time.monotonic()

    def _kill(self) -> float:
        resources, victims, killed = self._resources, self._pods(), time.monotonic()
        resources.client.delete(self._kind, self._copy, self._namespace, grace=1)
        if not resources.wait(lambda: all(resources.is_gone(pod["metadata"]["name"]) for pod in victims)):
            fix = f"Check the kubelet of {some(self._evidence.nodes)}, and the pod's finalizers."
            raise _Stopped(Answer(f"It was still there {resources.patience:.0f} s after the kill.", (fix,)))
        return killed

    # What the copy is doing.

    @property
    def _kind(self) -> kinds.Kind:
        return kinds.JOB if self._workload.is_job else kinds.POD

    def _pods(self) -> list[Json]:
        return self._resources.pods_of(self._copy) if self._workload.is_job else [self._resources.pod(self._copy)]

    def _refusal(self, manifest: Json, *, dry_run: bool) -> str:
        try:
            self._resources.create(manifest, dry_run=dry_run)
        except ApiError as error:
            if error.transient and not error.by_webhook:
                raise
            return str(error)
        return ""

    def _await(self, check: Callable[[], object], otherwise: str) -> None:
        def has_happened() -> object:
            self._stop_if_lost()
            return check()

        if not self._resources.wait(has_happened, self._deadline - time.monotonic()):
            answer = self._explain()
            raise _Stopped(Answer(f"After {self._overlap.timeout:,} s {otherwise}. {answer.cause}", answer.fixes))

    def _stop_if_lost(self) -> None:
        """Stops the trial if a pod was evicted, which would spoil the times. A Job may retry a pod that failed."""
        seen = self._pods()
        if evicted := next(filter(pods.is_disrupted, seen), None):
            fix = "A copy gives way to all other work. Try again when the pool has room."
            raise _Stopped(Answer(_state(evicted), (fix,)))
        if not self._workload.is_job:
            if self._resources.is_gone(self._copy):
                raise _Stopped(Answer("Somebody else deleted it."))
            if pods.has_ended(seen[0]):
                raise _Stopped(Answer(_state(seen[0]), ("Run work that ends as a Job.",) * _has_succeeded(seen[0])))
        else:
            self._job_is_complete()

    def _job_is_complete(self) -> bool:
        """A Job that has failed stops the trial. The server is asked only while none of its pods runs."""
        seen = self._pods()
        if not all(pods.has_ended(pod) or self._resources.is_gone(pod["metadata"]["name"]) for pod in seen):
            return False
        if (job := self._resources.client.find(kinds.JOB, self._copy, self._namespace)) is None:
            raise _Stopped(Answer("Somebody else deleted it."))
        conditions = {
            condition["type"]: condition
            for condition in job["status"].get("conditions") or ()
            if condition["status"] == "True"
        }
        if failed := conditions.get("Failed"):
            self._evidence.result = "Failed"
            last = "".join(_state(pod) for pod in seen[-1:])
            raise _Stopped(Answer(f"The Job failed: {failed.get('message', '')}. {last}".strip()))
        return "Complete" in conditions

    def _explain(self) -> Answer:
        seen = self._pods()
        if len(seen) < self._workload.width or not all(map(pods.node_of, seen)):
            try:
                return self._overlap.explain(self._namespace, Target(self._kind.name.lower(), self._copy))
            except BulkheadError as error:  # The other pools are still to be tried.
                return Answer(f"The cause is not known: {error}")
        slowest = min(reversed(seen), key=pods.is_ready)
        return Answer(_state(slowest), ("If it only needs longer, raise --timeout.",))

    def _tell(self, message: str) -> None:
        self._overlap.tell(f"{self._pool.name}: {message}")

    # Giving way.

    def _refused_by_quota(self) -> set[tuple[str, str]]:
        """Other workloads that a quota has refused a pod, each with the version of the Event that says so."""
        return {
            (f"{self._namespace}/{name}", event["metadata"]["resourceVersion"])
            for event in self._resources.client.items(kinds.EVENT, self._namespace, fields="reason=FailedCreate")
            if _OVER_QUOTA in event.get("message", "")
            and f"-{self._resources.id}-" not in (name := event["involvedObject"]["name"])
        }

    def _give_way(self, earlier: set[tuple[str, str]]) -> None:
        """Stops the trial if its copy keeps a real pod from starting, by quota or by holding its GPUs."""
        blocked = {workload for workload, _ in self._refused_by_quota() - earlier}
        pool, client = self._pool, self._resources.client
        for namespace in pool.namespaces if isinstance(pool, Reservation) else ():
            unbound = map(records.pod, client.items(kinds.POD, namespace, labels=f"!{LABEL}", fields="spec.nodeName="))
            waiting = (pod for pod in unbound if pod and pod.unschedulable and pod.pool in (None, pool.name))
            blocked |= {pod.key for pod in waiting if pod.gpus(pool.node_spec.resource)}
        if blocked:
            raise _Stopped(Answer(f"Stopped, to make room for {some(blocked)}.", ("Try again when it has started.",)))


def _not_a_member(pool: Pool, namespace: str) -> Answer:
    where = "spec.namespaces" if isinstance(pool, Reservation) else "spec.teams"
    fixes = [f"Add it to {where} of the {pool.obj.kind} {pool.name}."]
    if pool.namespaces:
        fixes.insert(
            0, f"Run the copy in one that is ({some(pool.namespaces)}): --pool {pool.name}={pool.namespaces[0]}"
        )
    return Answer(f"The namespace {namespace} is not in the pool {pool.name}.", tuple(fixes))


def _has_succeeded(pod: Json) -> bool:
    return bool(pod["status"]["phase"] == "Succeeded")


def _state(pod: Json) -> str:
    """What a pod that has a node is doing, with the last exit of a container that failed."""
    statuses = (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ()))
    exits = (
        f" The container {container['name']} exited with {ended['exitCode']} ({ended.get('reason', 'Error')})."
        for container in statuses
        if (ended := container["state"].get("terminated") or container.get("lastState", {}).get("terminated"))
        and ended["exitCode"]
    )
    if pods.is_disrupted(pod) or pod["status"]["phase"] != "Running":
        said = answer.cause if (answer := evident(pod)) else "It has no node."
    else:
        said = f"It runs on {pods.node_of(pod)}."
    return said + ("" if pods.is_disrupted(pod) else next(exits, ""))
