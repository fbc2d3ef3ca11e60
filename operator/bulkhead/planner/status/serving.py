"""ServingReady and `status.unready`: whether each workload of a serving namespace has the ready replicas that it wants.

A workload that is short of replicas is only starting, until a cause is known or its progress deadline has passed. The
deadline counts from when it fell short or last gained a ready pod, so a long rollout that moves never reaches it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from bulkhead.api.base import format_duration, format_time
from bulkhead.api.conditions import LONGEST_CAUSE, WORKLOAD_FAULTS, ConditionResult, Reason, count, some
from bulkhead.api.reservation import MAX_LISTED_WORKLOADS, UnreadyWorkload
from bulkhead.planner.demand.discovery import BARE_PODS
from bulkhead.planner.demand.workload import Workload
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records.controllers import PROGRESS_DEADLINE, Controller, kind_of_source
from bulkhead.planner.records.pods import UNBOUND, Pod, Rejection
from bulkhead.planner.records.roles import PodRole
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.planner.state.rejections import Rejections
from bulkhead.planner.status.replicas import PATIENCE, MissingReplicas

_Key = tuple[str, str]
_REASONS = {reason.value: reason for reason in Reason}
_REJECTION_LASTS = timedelta(minutes=1)
"""How long after a rejection a workload that is still short is not taken to be starting."""


class _Wanted(NamedTuple):
    """A workload with GPUs or without, and the replicas that it wants."""

    key: _Key
    replicas: int
    controller: Controller | None = None
    with_gpus: Sequence[Workload] = ()
    """One for each size of pod. Empty for a workload with no GPU."""

    def __str__(self) -> str:
        kind, _, name = self.key[1].partition("/")
        return f"{kind} {self.key[0]}/{name}" if name else f"the set of bare pods in {self.key[0]}"


class _Trouble(NamedTuple):
    reason: Reason
    message: str


class ServingNamespaces:
    """The pods, controllers and rejections of all serving namespaces, sorted once for every reservation."""

    def __init__(self, cluster: ClusterState) -> None:
        self.cluster, self.rejections, snapshot = cluster, Rejections(cluster), cluster.snapshot
        serving = cluster.pools.serving
        down, lists = set(cluster.nodes_down), snapshot.pods.items()
        self.unwell = self._by_workload(pod for node, pods in lists for pod in (pods if node in down else pods.unwell))
        self.last_rejection: dict[_Key, Rejection] = {
            _key(rejection.pod): rejection
            for rejection in sorted(self.rejections.recent, key=lambda rejection: (rejection.at, rejection.pod.name))
        }
        self.deadlines = {
            owner.key: owner.progress_deadline
            for owner in snapshot.owners
            if owner.progress_deadline and owner.key[0] in serving
        }
        self.owners = {owner.key: owner.owner for owner in snapshot.owners if owner.key[0] in serving}
        self.supporting: dict[Reservation, list[_Wanted]] = defaultdict(list)
        for wanted in self._without_gpus():
            self.supporting[serving[wanted.key[0]][0]].append(wanted)

    @cached_property
    def pods(self) -> Mapping[_Key, list[Pod]]:
        """Read only for a workload whose controller does not say that all is well."""
        return self._by_workload(pod for pods in self.cluster.snapshot.pods.values() for pod in pods)

    def _by_workload(self, pods: Iterable[Pod]) -> Mapping[_Key, list[Pod]]:
        found, serving = defaultdict(list), self.cluster.pools.serving
        for pod in [pod for pod in pods if pod.namespace in serving and not pod.deletion_timestamp]:
            found[_key(pod)].append(pod)
        return dict(found)

    def _without_gpus(self) -> Iterator[_Wanted]:
        """Where no controller is known, the pods that are meant to keep running stand in for one."""
        cluster, snapshot = self.cluster, self.cluster.snapshot
        known = {controller.key for controller in snapshot.controllers}
        for controller in snapshot.supporting_controllers:
            pod = controller.pod
            if pod.namespace in cluster.pools.serving:
                known.add(controller.key)
                if not pod.yields and pod.priority_class not in snapshot.yielding_classes:
                    yield _Wanted(controller.key, controller.replicas, controller)
        for key in sorted(self.unwell.keys() - known):
            pods = self.pods[key] if key[1] != BARE_PODS else ()
            if pods and all(map(self._supports, pods)):
                yield _Wanted(key, len(pods))

    def _supports(self, pod: Pod) -> bool:
        is_supporting = self.cluster.role(pod) is PodRole.SUPPORTING
        return is_supporting and not (pod.runs_to_completion or pod.daemon_set or pod.yields)


class ServingReport:
    """Judges one reservation's workloads. A namespace's workloads with no GPU belong to its first reservation."""

    def __init__(self, namespaces: ServingNamespaces, pool: Reservation, missing: MissingReplicas) -> None:
        self._namespaces, self._cluster, self._pool, self._missing = namespaces, namespaces.cluster, pool, missing
        self._stored = {(entry.namespace, entry.source): entry for entry in pool.obj.status.unready}
        judged = () if pool.failed else filter(None, map(self._judge, self._workloads()))
        self._unready = sorted(
            judged, key=lambda found: (not found[0].reason, found[0].reason in WORKLOAD_FAULTS, found[1].key)
        )

    def entries(self) -> Sequence[UnreadyWorkload]:
        if self._pool.failed:
            return self._pool.obj.status.unready
        return [entry for entry, _, _ in self._unready[:MAX_LISTED_WORKLOADS]]

    def condition(self) -> ConditionResult:
        """Its reason is one of capacity if any workload's is."""
        if self._pool.failed:
            return ConditionResult(False, Reason.RECONCILE_FAILED, "Not known, because planning this pool failed.")
        troubled = [(wanted, trouble) for _, wanted, trouble in self._unready if trouble]
        if not troubled:
            starting = some(str(wanted) for _, wanted, _ in self._unready)
            message = f"Replicas are starting, and not yet late: {starting}." if starting else "Every replica is ready."
            return ConditionResult(True, Reason.AS_DECLARED, message)
        more = f" Also in trouble: {some(str(wanted) for wanted, _ in troubled[1:])}." if troubled[1:] else ""
        return ConditionResult(False, troubled[0][1].reason, troubled[0][1].message + more)

    def ready(self, workload: Workload) -> int:
        """The workload's ready replicas."""
        if workload.controller and workload.controller.ready is not None:
            return workload.controller.ready
        unwell = self._own(self._namespaces.unwell.get(workload.key, []), [workload])
        unready = sum(pod.node != UNBOUND and not self._is_ready(pod) for pod in unwell)
        return max(0, workload.pods.bound - unready) // workload.pods_per_replica

    def _workloads(self) -> Iterator[_Wanted]:
        sizes = defaultdict(list)
        for workload in self._pool.all_workloads:
            sizes[workload.key].append(workload)
        for key, workloads in sizes.items():
            yield _Wanted(key, sum(workload.wanted for workload in workloads), workloads[0].controller, workloads)
        yield from self._namespaces.supporting.get(self._pool, ())

    def _judge(self, wanted: _Wanted) -> tuple[UnreadyWorkload, _Wanted, _Trouble | None] | None:
        """None for a workload that has its ready replicas, and no pod in trouble."""
        key, controller = wanted.key, wanted.controller
        lacking = next(filter(None, map(self._lacks_capacity, wanted.with_gpus)), None)
        seems_ready = controller is None or (controller.ready or 0) >= wanted.replicas
        if seems_ready and not lacking and key not in self._namespaces.unwell:
            return None
        pods = self._own(self._namespaces.pods.get(key, []), wanted.with_gpus)
        if not wanted.with_gpus or any(map(self._is_ready, pods)):  # A GPU group with no ready worker serves nothing.
            pods = list(map(_ready_if_idle, pods))
        size = controller.pods_per_replica if controller else 1
        unready = [pod for pod in pods if not self._is_ready(pod)]
        if not (controller or lacking) and unready and all(pod.runs_to_completion for pod in unready):
            return None  # A Job's pod or a debug pod needs a node, and has no duty to be ready on it.
        # A group that keeps being made again has a ready leader each time, which is no progress.
        broken = {pod.gang for pod in unready} if kind_of_source(key[1]) == "LeaderWorkerSet" else set()
        sound = [pod for pod in pods if self._is_ready(pod) and not (pod.gang and pod.gang in broken)]
        ready = len(sound) // size
        if controller and controller.ready is not None and kind_of_source(key[1]) == "LeaderWorkerSet":
            ready = controller.ready
        trouble = lacking or self._fault(wanted, unready, ready)
        if ready >= wanted.replicas and not trouble:
            return None
        stored, now = self._stored.get(key), self._cluster.clock.now.replace(microsecond=0)
        began = stored.since if stored else min((now, *map(_since, unready)))
        since = max((began, *(pod.readiness.since for pod in sound if pod.readiness.since)))
        earlier = _REASONS.get(stored.reason or "") if stored and stored.since == since else None
        trouble = trouble or self._falls_short(wanted, pods, unready, ready, since, earlier)
        entry = UnreadyWorkload(
            namespace=key[0],
            source=key[1],
            wanted=wanted.replicas,
            ready=ready,
            since=since,
            reason=trouble.reason.value if trouble else None,
        )
        return entry, wanted, trouble

    def _own(self, pods: list[Pod], with_gpus: Sequence[Workload]) -> list[Pod]:
        """Pods that stand in for a controller may be of several sizes, and some may be another reservation's."""
        pool = self._pool
        if not with_gpus or with_gpus[0].controller:
            return pods
        asked = {(workload.gpus_per_pod, workload.resource, workload.outside) for workload in with_gpus}
        return [
            p for p in pods if self._cluster.serves(p, pool) and pool.discovery.request_of(p.info, pool.obj) in asked
        ]

    def _is_ready(self, pod: Pod) -> bool:
        return pod.readiness.ready and self._has_a_working_node(pod) and not self._has_a_fault(pod)

    def _has_a_working_node(self, pod: Pod) -> bool:
        return (node := self._cluster.snapshot.nodes.get(pod.node)) is not None and node.ready

    def _has_a_fault(self, pod: Pod) -> bool:
        """A crash loop is over once a run has lasted, and its pod was ready by then or has been since."""
        readiness = pod.readiness
        if readiness.fault is None or readiness.fault_until is None:
            return readiness.fault is not None
        never_recovered = not readiness.ready and _since(pod) < readiness.fault_until
        return never_recovered or not self._cluster.clock.reached(readiness.fault_until)

    # The causes, in the order in which they are looked for.

    def _lacks_capacity(self, workload: Workload) -> _Trouble | None:
        """A GPU pod that is refused, or has no node that works, counts at once: its room should have been there."""
        missing = self._missing
        if refusal := missing.refusal(workload):
            return _refused(workload, refusal)
        if waiting := missing.waiting(workload):
            return _unscheduled(workload, waiting, missing.why_waiting(workload, _oldest(waiting)))
        if missing.stranded(workload):
            return self._node_down(workload, missing.on_dead_nodes[workload.key])
        return None

    def _fault(self, wanted: _Wanted, unready: Sequence[Pod], ready: int) -> _Trouble | None:
        """A crash loop or a failed pull counts even in a surge pod, since its rollout will never end."""
        if not (faulty := [pod for pod in unready if self._has_a_working_node(pod) and self._has_a_fault(pod)]):
            return None
        pod = _oldest(faulty)
        assert pod.readiness.fault
        return _Trouble(pod.readiness.fault, f"{_has(wanted, ready)}. In the pod {pod.name}, {pod.readiness.recorded}.")

    def _falls_short(
        self,
        wanted: _Wanted,
        pods: Sequence[Pod],
        unready: Sequence[Pod],
        ready: int,
        since: datetime,
        earlier: Reason | None,
    ) -> _Trouble | None:
        """The trouble of a workload that has too few ready replicas. `earlier` is the reason that was last stored."""
        clock, controller, has = self._cluster.clock, wanted.controller, _has(wanted, ready)
        rejection = self._namespaces.last_rejection.get(wanted.key)
        if rejection and not clock.reached(rejection.at + _REJECTION_LASTS):
            by_node = self._namespaces.rejections.blames_the_node(rejection)
            said = f"The kubelet of {rejection.pod.node} rejected a pod: {rejection.reason}: {rejection.message}"
            return _Trouble(Reason.NODE_REJECTS_PODS if by_node else Reason.PODS_REJECTED, f"{has}. {said}")
        if controller and controller.failure:
            return _refused(wanted, controller.failure)
        deadline = timedelta(seconds=self._deadline(wanted))
        placed = [pod for pod in unready if self._has_a_working_node(pod)]
        late = [pod for pod in placed if clock.reached(_since(pod) + deadline)]
        overdue = clock.reached(since + deadline)
        # With no GPU, a replica may well wait for an autoscaler's node while the others serve.
        if not wanted.with_gpus and (overdue or not ready):
            if waiting := [pod for pod in unready if pod.node == UNBOUND and clock.reached(pod.created + PATIENCE)]:
                return _unscheduled(wanted, waiting, "A scheduling gate holds it back." * _oldest(waiting).gated)
            if lost := [pod for pod in unready if pod.node != UNBOUND and not self._has_a_working_node(pod)]:
                return self._node_down(wanted, lost)
        found = _what_holds_up(_oldest(late or unready)) if unready else "Its controller has not created their pods."
        uncreated = earlier == Reason.REPLICAS_REFUSED and len(pods) < wanted.replicas and not unready
        # A pod that takes the place of one that failed or waited is no recovery, until it is ready.
        outage = not ready and earlier in (Reason.NODE_DOWN, Reason.READINESS_LOST)
        lasts = overdue or uncreated or outage or earlier == Reason.CRASH_LOOP
        if earlier and earlier != Reason.PROGRESS_DEADLINE_EXCEEDED and lasts and not late:
            return _Trouble(earlier, f"{has}, and has not recovered since {format_time(since)}. {found}")
        if late or overdue:
            past = f"{has}, past its progress deadline of {format_duration(deadline)}."
            return _Trouble(Reason.PROGRESS_DEADLINE_EXCEEDED, f"{past} {found}")
        if not ready and any(pod.readiness.lost for pod in placed):
            return _Trouble(Reason.READINESS_LOST, f"{has}, and has not recovered since {format_time(since)}. {found}")
        return None

    def _deadline(self, wanted: _Wanted) -> int:
        namespaces = self._namespaces
        owners = namespaces.deadlines.get((wanted.key[0], namespaces.owners.get(wanted.key, "")))
        if owners and kind_of_source(wanted.key[1]) != "Deployment":
            return owners
        return wanted.controller.progress_deadline if wanted.controller else PROGRESS_DEADLINE

    def _node_down(self, workload: Workload | _Wanted, pods: Sequence[Pod]) -> _Trouble:
        down = {pod.node for pod in pods}
        if down.isdisjoint(self._cluster.nodes):
            state, fix = "no longer exists", "Kubernetes replaces them in about a minute."
        elif kind_of_source(workload.key[1]) in ("StatefulSet", "LeaderWorkerSet"):
            taint = "node.kubernetes.io/out-of-service"
            state, fix = (
                "is not Ready",
                f"Its pods are replaced only once the node is deleted or has the taint {taint}.",
            )
        else:
            sooner = "spec.failover.replaceAfter, or else after " if isinstance(workload, Workload) else ""
            state, fix = "is not Ready", f"Kubernetes replaces them after {sooner}five minutes."
        return _Trouble(Reason.NODE_DOWN, f"{workload} has pods on {some(down)}, which {state}. {fix}")


def _refused(workload: Workload | _Wanted, refusal: str) -> _Trouble:
    return _Trouble(Reason.REPLICAS_REFUSED, f"{workload} cannot create a pod: {refusal[:LONGEST_CAUSE]}")


def _unscheduled(workload: Workload | _Wanted, waiting: Sequence[Pod], cause: str) -> _Trouble:
    pod = _oldest(waiting)
    said = f"The scheduler says: {pod.readiness.recorded}" if pod.readiness.recorded and not pod.gated else ""
    parts = (f"{workload} has {count(len(waiting), 'pod')} with no node.", cause, said)
    return _Trouble(Reason.REPLICAS_UNSCHEDULABLE, " ".join(filter(None, parts)))


def _has(wanted: _Wanted, ready: int) -> str:
    return f"{wanted} has {ready:,} of {count(wanted.replicas, 'replica')} ready"


def _what_holds_up(pod: Pod) -> str:
    where = f"is not ready on {pod.node}" if pod.node != UNBOUND else "has no node"
    recorded = f": {pod.readiness.recorded.rstrip('.')}" if pod.readiness.recorded else ""
    return f"The pod {pod.name} {where}{recorded}. `bulkhead why` has its Events."


def _ready_if_idle(pod: Pod) -> Pod:
    return replace(pod, readiness=pod.readiness._replace(ready=True)) if pod.readiness.may_be_idle else pod


def _key(pod: Pod) -> _Key:
    return pod.namespace, pod.controller or BARE_PODS


def _since(pod: Pod) -> datetime:
    return pod.readiness.since or pod.created


def _oldest(pods: Iterable[Pod]) -> Pod:
    return min(pods, key=lambda pod: (pod.created, pod.name))
