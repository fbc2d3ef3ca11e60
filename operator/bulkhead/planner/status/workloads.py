"""What a reservation says of its workloads: `status.workloads`, ServingReady and DemandCovered."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from math import ceil

from bulkhead.api.base import format_time
from bulkhead.api.conditions import ConditionResult, Reason, count, some
from bulkhead.api.reservation import MAX_LISTED_WORKLOADS, WorkloadStatus
from bulkhead.planner.demand import sizing
from bulkhead.planner.demand.discovery import BARE_PODS, Workload
from bulkhead.planner.demand.peak import Demand, Fleet, Replica, Reserved
from bulkhead.planner.fit import misfits
from bulkhead.planner.pools.gpu_resources import worth
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records.clock import Clock
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode

PATIENCE = timedelta(seconds=5)
"""How long a pod may be without a node, if the scheduler has not yet turned it down."""

_MOST_LINES, _MOST_DOUBTS = 8, 3
LONGEST_CAUSE = 500
_UNKNOWN = ConditionResult(False, Reason.RECONCILE_FAILED, "Not known, because planning this pool failed.")


class WorkloadReport:
    """Holds one reservation's workloads against their pods and against its nodes."""

    def __init__(self, cluster: ClusterState, pool: Reservation, nodes: Sequence[ManagedNode]) -> None:
        self._cluster, self._pool, self._nodes = cluster, pool, nodes
        self._resource = pool.node_spec.resource

    def entries(self) -> Sequence[WorkloadStatus]:
        """Each observed workload, and each that has gone and still has room held for it."""
        pool = self._pool
        if pool.failed:
            return pool.obj.status.workloads
        reserved = {(entry.key, entry.replica): entry for entry in pool.size.reserved if entry.key}
        found = []
        for workload in (workload for workload in pool.all_workloads if not workload.outside):
            size, ready = workload.pods_per_replica, workload.controller.ready if workload.controller else None
            held = (
                None if workload.resource else reserved.pop((workload.key, Replica(workload.gpus_per_pod, size)), None)
            )
            entry = WorkloadStatus(
                namespace=workload.namespace,
                name=workload.name,
                source=workload.source,
                autoscaler=workload.autoscaler,
                resource=workload.resource,
                gpus_per_pod=workload.gpus_per_pod,
                pods_per_replica=size,
                peak=workload.peak,
                gpus=ceil(
                    workload.peak
                    * workload.gpus_per_replica
                    * worth(workload.resource or self._resource, self._resource)
                ),
                reserved=held.replicas if held else 0,
                wanted=workload.wanted,
                ready=max(0, workload.pods.bound - self._stranded(workload)) // size if ready is None else ready,
                waiting=-(-(len(self._waiting_of(workload)) + self._stranded(workload)) // size),
                refused=max(1, -(-workload.missing_pods // size)) if self._refusal(workload) else 0,
            )
            found.append(entry)
        found += map(_lingering, reserved.values())
        if len(found) > MAX_LISTED_WORKLOADS:
            found.sort(key=lambda entry: (not (entry.waiting or entry.refused), -entry.gpus))
        return found[:MAX_LISTED_WORKLOADS]

    def serving_ready(self) -> ConditionResult:
        if self._pool.failed:
            return _UNKNOWN
        troubled = [workload for workload in self._pool.all_workloads if self._is_troubled(workload)]
        if not troubled:
            return ConditionResult(True, Reason.AS_DECLARED, "No replica is refused, and none waits for a node.")
        reason, message = self._trouble(troubled[0])
        more = f" Also in trouble: {some(map(str, troubled[1:]))}." if troubled[1:] else ""
        return ConditionResult(False, reason, message + more)

    def demand_covered(self) -> ConditionResult:
        pool = self._pool
        if pool.failed:
            return _UNKNOWN
        spec, active = pool.obj.spec, [workload for workload in pool.workloads if workload.peak]
        peak, reserved = sum(workload.peak * workload.gpus_per_replica for workload in active), pool.demand.gpus
        overflow = spec.overflow.max_gpus if spec.overflow and self._cluster.pools.overflow_of(pool) else 0
        has = f"{reserved:,} are reserved" + (f", and {overflow:,} may overflow" if overflow else "")
        said = f"The workloads could ask for {count(peak, 'GPU')}. {has}."
        if misfit := next((workload.misfit for workload in active if workload.misfit), None):
            alike = some(str(workload) for workload in active if workload.misfit == misfit)
            message = f"No matching node has {misfit.fault} for one pod of {alike}. {misfit.fix}"
            return ConditionResult(False, misfit.reason, message)
        if spec.discovery:
            held = {(entry.key, entry.replica.gpus_per_pod): entry.replicas for entry in pool.size.reserved}
            short = sum(max(0, w.peak - held.get((w.key, w.gpus_per_pod), 0)) * w.gpus_per_replica for w in active)
            if short > overflow:
                fix = f"Raise spec.discovery.maxGpus to {reserved + short}, or lower a ceiling."
                return ConditionResult(False, Reason.MAX_GPUS_REACHED, f"{said} {fix}")
        elif peak > reserved + overflow or (peak <= reserved and self._shapes_differ(active)):
            shapes = " Its nodes would not hold pods of these sizes." if peak <= reserved else ""
            lines = " ".join(self._lines(active))
            fix = f"Set `discovery: {{maxGpus: {max(peak, reserved)}}}`, or put these in spec.workloads: {lines}"
            return ConditionResult(False, Reason.DEMAND_EXCEEDS_SPEC, f"{said}{shapes} {fix}")
        if unmet := self._unmet_entry():
            return ConditionResult(False, Reason.SCHEDULE_UNMET, unmet)
        sources = {workload.key for workload in pool.all_workloads}
        doubts = [workload.doubt for workload in pool.workloads if workload.doubt]
        if doubts := list(dict.fromkeys((*doubts, *pool.discovery.scaling.passed_over(pool.served, sources)))):
            more = f" And {len(doubts) - _MOST_DOUBTS:,} more like these." if doubts[_MOST_DOUBTS:] else ""
            known = f"The known peak is {count(peak, 'GPU')}. {has}."
            return ConditionResult(False, Reason.CEILING_UNKNOWN, f"{' '.join(doubts[:_MOST_DOUBTS])}{more} {known}")
        return ConditionResult(True, Reason.AS_DECLARED, said)

    def _unmet_entry(self) -> str:
        """Names the first entry of the schedule for which the matching nodes are too small or too few, if any.

        The nodes of a reservation that is filled no later do not count. A pool that may ask for nodes is not judged.
        """
        pool, spec, clock = self._pool, self._pool.obj.spec, self._cluster.clock
        for entry in (entry for entry in spec.schedule if not clock.reached(entry.ends_at)):
            if too_wide := [workload.name for workload in entry.workloads if not pool.could_run(workload)]:
                return (
                    f"No matching node has the GPUs for one pod of {some(too_wide)} in the schedule's entry "
                    f"{entry.name}, so nothing is reserved for it. Lower gpusPerReplica, or set podsPerReplica."
                )
        coming = [entry for entry in pool.schedule if not clock.reached(sizing.reserved_from(spec, entry))]
        if not coming or spec.provisioning:
            return ""
        rivals = {other for other in self._cluster.pools.reservations if other.obj.spec.precedence >= spec.precedence}
        nodes = [
            (node.obj, number)
            for node, number in self._cluster.alike(self._cluster.nodes.values())
            if node.current_pool is pool
            or (pool in node.matches and not node.is_pinned and node.current_pool not in rivals)
        ]
        for entry in sorted(coming, key=lambda entry: entry.starts_at):
            together = sizing.in_force(spec, pool.schedule, Clock(entry.starts_at))
            demand = Demand.of(spec, sizing.with_schedule(pool.obj, together, pool.runnable).reserved)
            fleet: Fleet = Counter()
            for node, number in nodes:
                fleet[demand.shape(node.size(self._resource), node.labels)] += number
            if missing := demand.missing_after_failure(fleet):
                return (
                    f"At {format_time(entry.starts_at)} the schedule's entry {entry.name} needs "
                    f"{count(demand.gpus, 'GPU')}, and the matching nodes would be {missing:,} short"
                    f"{f' after {demand.failure}' if demand.failures else ''}. Add nodes, or lower its replicas."
                )
        return ""

    def _shapes_differ(self, active: Sequence[Workload]) -> bool:
        """Whether nodes that hold the declared pods would not hold the real ones."""
        declared = self._pool.demand
        sizes = [
            Reserved(workload.name, Replica(workload.gpus_per_pod, workload.pods_per_replica), workload.peak)
            for workload in active
        ]
        if {size.replica for size in sizes} == declared.replicas.keys() and len(declared.replicas) == 1:
            return False
        real = Demand.of(self._pool.obj.spec, sizes)
        fleet: Fleet = Counter()
        for node, number in self._cluster.alike(self._nodes):
            fleet[real.shape(node.obj.size(self._resource), node.obj.labels)] += number
        return bool(real.missing(fleet)) and not declared.missing(fleet)

    def _lines(self, active: Sequence[Workload]) -> Iterator[str]:
        """The entries of spec.workloads that are missing or too small."""
        declared = {floor.name: floor for floor in self._pool.size.reserved}
        lines = []
        for workload in active:
            name, replica = workload.name[:63].rstrip(".-"), Replica(workload.gpus_per_pod, workload.pods_per_replica)
            if not (entry := declared.get(name)) or entry.replica != replica or entry.replicas < workload.peak:
                pods = f", podsPerReplica: {replica.pods}" if replica.pods > 1 else ""
                size = f"replicas: {workload.ceiling}, gpusPerReplica: {replica.gpus}{pods}, maxSurge: {workload.surge}"
                lines.append(f"- {{name: {name}, {size}}}")
        yield from lines[:_MOST_LINES]
        if len(lines) > _MOST_LINES:
            yield f"and {len(lines) - _MOST_LINES} more, which status.workloads lists."

    # What keeps a workload's replicas from starting.

    def _is_troubled(self, workload: Workload) -> bool:
        return bool(self._refusal(workload) or self._waiting_of(workload) or self._stranded(workload))

    def _trouble(self, workload: Workload) -> tuple[Reason, str]:
        if refusal := self._refusal(workload):
            return Reason.REPLICAS_REFUSED, f"{workload} cannot create a pod: {refusal[:LONGEST_CAUSE]}"
        if waiting := self._waiting_of(workload):
            cause = self._why_waiting(workload, min(waiting, key=lambda pod: (pod.created, pod.name)))
            return Reason.REPLICAS_UNSCHEDULABLE, f"{workload} has {count(len(waiting), 'pod')} with no node. {cause}"
        down = {pod.node for pod in self._on_dead_nodes[workload.key]}
        nodes = some(down)
        if down.isdisjoint(self._cluster.nodes):
            fix = "Kubernetes replaces them in about a minute."
            return Reason.NODE_DOWN, f"{workload} has pods on {nodes}, which no longer exists. {fix}"
        kind = workload.source.partition("/")[0]
        fix = (
            "Its pods are replaced only once the node is deleted or has the taint node.kubernetes.io/out-of-service."
            if kind in ("StatefulSet", "LeaderWorkerSet")
            else "Kubernetes replaces them after spec.failover.replaceAfter, or else after five minutes."
        )
        return Reason.NODE_DOWN, f"{workload} has pods on {nodes}, which is not Ready. {fix}"

    def _refusal(self, workload: Workload) -> str:
        """A dry run's refusal, which is current, or else the controller's last one."""
        if (controller := workload.controller) is None:
            return ""
        refused = self._cluster.snapshot.refused_workloads.get(workload.key) if workload.missing_pods else None
        return refused or (controller.failure if workload.wanted else "")

    def _why_waiting(self, workload: Workload, pod: Pod) -> str:
        if pod.gated:
            return "A scheduling gate holds it back."
        if pod.yields:
            return f"It yields, because its priority class {pod.priority_class} is negative. Name another class."
        if pod.nominated:
            there = self._cluster.snapshot.pods.get(pod.nominated, ())
            if any(other.deletion_timestamp and other.priority < pod.priority for other in there):
                return f"It waits for the pods that it preempted on {pod.nominated} to stop."
            return f"The scheduler has picked {pod.nominated} for it, and has not bound it yet."
        nodes, resource = self._nodes, workload.resource
        if resource and (workload.outside or not any(node.obj.size(resource) for node in nodes)):
            if not (nodes := [node for node in self._cluster.nodes.values() if node.obj.size(resource)]):
                return f"No node offers {resource}."
            return f"The reservation has no node of the kind that it needs. {self._misfits(pod, nodes)}"
        return self._misfits(pod, nodes) if nodes else "The reservation has no node."

    def _misfits(self, pod: Pod, nodes: Sequence[ManagedNode]) -> str:
        answers = misfits.misfits(self._cluster, pod, nodes)
        if all(answers.values()):
            return f"It does not fit {misfits.in_words(misfits.by_reason(answers))}."
        unjudged = f" Not checked: {some(pod.constraints.unjudged)}." if pod.constraints.unjudged else ""
        room = some((name for name, misfit in answers.items() if not misfit), 3)
        return f"The scheduler has not placed it, though {room} could take it.{unjudged} Ask `bulkhead why`."

    def _stranded(self, workload: Workload) -> int:
        """The wanted pods that are on a node which is down, and have no replacement."""
        if not (dead := self._on_dead_nodes.get(workload.key)):
            return 0
        counted = sum(1 for pod in dead if not pod.deletion_timestamp)
        return max(0, min(len(dead), workload.wanted * workload.pods_per_replica - sum(workload.pods) + counted))

    def _waiting_of(self, workload: Workload) -> list[Pod]:
        pods = self._waiting.get(workload.key, [])
        if workload.controller:
            return pods
        asked, pool = (workload.gpus_per_pod, workload.resource, workload.outside), self._pool
        return [pod for pod in pods if pool.discovery.request_of(pod.info, pool.obj) == asked]

    @cached_property
    def _waiting(self) -> Mapping[tuple[str, str], list[Pod]]:
        def is_stuck(pod: Pod) -> bool:
            turned_down = pod.unschedulable and not pod.nominated
            if pod.deletion_timestamp or self._pool.waits_its_turn(pod):
                return False
            return turned_down or self._cluster.clock.reached(pod.created + PATIENCE)

        return self._by_workload([pod for pod in (*self._own_pods(UNBOUND), *self._demoted()) if is_stuck(pod)])

    def _demoted(self) -> Iterator[Pod]:
        """The waiting pods that yield though their template names no class, because the cluster's default does."""
        controllers = (workload.controller for workload in self._pool.all_workloads)
        unranked = {controller.key for controller in controllers if controller and not controller.pod.priority_class}
        for pod in self._cluster.snapshot.pods.get(UNBOUND, ()):
            if pod.priority < 0 and not pod.loan and (pod.namespace, pod.controller) in unranked:
                yield pod

    @cached_property
    def _on_dead_nodes(self) -> Mapping[tuple[str, str], list[Pod]]:
        return self._by_workload([pod for node in self._cluster.nodes_down for pod in self._own_pods(node)])

    def _own_pods(self, node: str) -> Iterator[Pod]:
        pool = self._pool
        for pod in self._cluster.snapshot.pods.get(node, ()):
            if self._cluster.serves(pod, pool) and pool.discovery.request_of(pod.info, pool.obj):
                yield pod

    @staticmethod
    def _by_workload(pods: Sequence[Pod]) -> Mapping[tuple[str, str], list[Pod]]:
        found = defaultdict(list)
        for pod in pods:
            found[pod.namespace, pod.controller or BARE_PODS].append(pod)
        return dict(found)


def _lingering(reserved: Reserved) -> WorkloadStatus:
    assert reserved.key
    return WorkloadStatus(
        namespace=reserved.key[0],
        name=reserved.name,
        source=reserved.key[1],
        gpus_per_pod=reserved.replica.gpus_per_pod,
        pods_per_replica=reserved.replica.pods,
        reserved=reserved.replicas,
    )
