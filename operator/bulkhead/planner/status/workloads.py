"""What a reservation says of its workloads: `status.workloads` and DemandCovered."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import ceil

from bulkhead.api.base import format_time
from bulkhead.api.conditions import ConditionResult, Reason, count, some
from bulkhead.api.reservation import MAX_LISTED_WORKLOADS, WorkloadStatus
from bulkhead.planner.demand import sizing
from bulkhead.planner.demand.peak import Demand, Fleet, Replica, Reserved
from bulkhead.planner.demand.workload import Workload
from bulkhead.planner.pools.gpu_resources import worth
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records.clock import Clock
from bulkhead.planner.state.cluster import ManagedNode
from bulkhead.planner.status.replicas import MissingReplicas
from bulkhead.planner.status.serving import ServingNamespaces, ServingReport

_MOST_LINES, _MOST_DOUBTS = 8, 3
_UNKNOWN = ConditionResult(False, Reason.RECONCILE_FAILED, "Not known, because planning this pool failed.")


class WorkloadReport:
    """Holds one reservation's workloads against their pods and against its nodes."""

    def __init__(self, namespaces: ServingNamespaces, pool: Reservation, nodes: Sequence[ManagedNode]) -> None:
        self._cluster, self._pool, self._nodes = namespaces.cluster, pool, nodes
        self._missing = MissingReplicas(namespaces.cluster, pool, nodes)
        self.serving = ServingReport(namespaces, pool, self._missing)
        self._resource = pool.node_spec.resource

    def entries(self) -> Sequence[WorkloadStatus]:
        """Each observed workload, and each that has gone and still has room held for it."""
        pool = self._pool
        if pool.failed:
            return pool.obj.status.workloads
        reserved = {(entry.key, entry.replica): entry for entry in pool.size.reserved if entry.key}
        found = []
        for workload in (workload for workload in pool.all_workloads if not workload.outside):
            size, missing = workload.pods_per_replica, self._missing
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
                ready=self.serving.ready(workload),
                waiting=-(-(len(missing.waiting(workload)) + missing.stranded(workload)) // size),
                refused=max(1, -(-workload.missing_pods // size)) if missing.refusal(workload) else 0,
            )
            found.append(entry)
        found += map(_lingering, reserved.values())
        if len(found) > MAX_LISTED_WORKLOADS:
            found.sort(key=lambda entry: (not (entry.waiting or entry.refused), -entry.gpus))
        return found[:MAX_LISTED_WORKLOADS]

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
