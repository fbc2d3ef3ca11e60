"""What each pool reports. Status speaks of what is on the cluster already, not of what the plan is about to write."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.api.conditions import ConditionResult, Reason, Type, conditions, count, some
from bulkhead.api.nodes import PoolStatus
from bulkhead.api.reservation import ReservationStatus
from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.allocation.provisioning import Request
from bulkhead.planner.borrows.lender import Lender
from bulkhead.planner.limits.queues import queue_ready
from bulkhead.planner.limits.quotas import Quota
from bulkhead.planner.limits.shares import Shares
from bulkhead.planner.node_actions.labelling import Labelling
from bulkhead.planner.pod_actions.on_demand import Episodes
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.records.actions import NodeAction, StatusUpdate
from bulkhead.planner.records.admission import AdmissionConfig
from bulkhead.planner.records.snapshot import AnyPool
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.planner.state.health import is_whole
from bulkhead.planner.state.node_pods import gpus_of
from bulkhead.planner.state.rejections import Suspicion
from bulkhead.planner.status import renewal
from bulkhead.planner.status.evictions import finishing
from bulkhead.planner.status.failover import failover_ready
from bulkhead.planner.status.serving import ServingNamespaces
from bulkhead.planner.status.shortfall import shortfall
from bulkhead.planner.status.stranded import stranded
from bulkhead.planner.status.topology import topology_held
from bulkhead.planner.status.workloads import WorkloadReport

_FINE = ConditionResult(True, Reason.AS_DECLARED, "")


class StatusBuilder:
    """Works out each pool's status from the results of the other phases."""

    def __init__(
        self,
        cluster: ClusterState,
        allocation: Allocation,
        labelling: Labelling,
        admission: AdmissionConfig,
        quotas: Sequence[Quota],
        requests: Mapping[Pool, Request],
    ) -> None:
        self.requests, self.stranded = requests, stranded(cluster)
        self.cluster, self.allocations, self.withheld, self.admission = (
            cluster,
            allocation.pools,
            labelling.withheld,
            admission,
        )
        self.serving = ServingNamespaces(cluster)
        self.allocation, snapshot = allocation, cluster.snapshot
        seen = snapshot.observed.admission
        in_force = {rules.name: rules for rules in seen.pools} if seen else {}
        self.unseen = {
            rules.name: rules.differs_in(in_force[rules.name]) for rules in admission.pools if rules.name in in_force
        }
        """By pool, the namespaces of which the policies in force do not yet know. None if they lack more than that."""
        lagging = [q for q in quotas if q.name != names.BORROWED_CLASS and snapshot.counted.get(q.key) != q.hard]
        self.uncounted = {
            quota.namespace for quota in lagging if not (quota.follows_pods and quota.key in snapshot.counted)
        }
        self.recounting = {quota.namespace for quota in lagging}
        self.unwritten: dict[str | None, list[str]] = defaultdict(list)
        for change in labelling.changes:
            before, after = change.node.managed, change.managed
            if (before.pool, before.tainted) != (after.pool, after.tainted):
                self.unwritten[after.pool].append(change.node.name)
        # A node that leaves is struck off at once. Otherwise it would seem a member whose labels were removed by hand.
        leaving = {
            change.node.name for change in labelling.changes if change.step in (NodeAction.SWAP, NodeAction.RELEASE)
        }
        self.rejecting = [node for node in cluster.nodes.values() if node.obj.rejects_pods]
        self.labelled: set[str] = set()
        self.held: dict[str, list[ManagedNode]] = defaultdict(list)
        for name, node in cluster.nodes.items():
            if state := node.obj.managed.state:
                self.labelled.add(state.pool)
            elif node.current_pool is allocation.desired_pools.get(node) and node.state and not node.state.adopted_at:
                state = node.state
            if state and name not in leaving:
                self.held[node.current_pool.name if node.current_pool else state.pool].append(node)

    def reports(
        self,
        lenders: Mapping[str, Lender],
        episodes: Mapping[Burst, Episodes],
        back_offs: Mapping[str, ConditionResult],
    ) -> Iterator[StatusUpdate]:
        pools = self.cluster.pools

        def preemption(pool: Pool) -> dict[Type, ConditionResult]:
            return {Type.PREEMPTION_HELPS: back_offs[pool.name]} if pool.name in back_offs else {}

        for pool in pools.reservations:
            yield self._reservation(pool, lenders[pool.name], preemption(pool))
        for burst in pools.bursts:
            on_demand = episodes[burst]
            is_open = self._open(burst) | ({Type.OPEN: on_demand.open} if on_demand.open else {})
            if on_demand.open and not on_demand.open.ok and burst in self.withheld:
                message = f"{on_demand.open.message} But its taint is withheld from some nodes, which keep no pod out."
                is_open[Type.OPEN] = replace(on_demand.open, message=message)
            results = self._common(burst, is_open | self._queue(burst) | preemption(burst))
            yield self._report(burst.obj, results, keep=True, episodes=on_demand.history, **self._counts(burst))
        for resource, result in pools.inert:
            keep = result.reason is Reason.DELETING and resource.name in self.labelled
            yield self._report(resource, {Type.READY: result, Type.ACCEPTED: result}, keep=keep)

    def _reservation(self, pool: Reservation, lender: Lender, more: dict[Type, ConditionResult]) -> StatusUpdate:
        cluster, allocation, resource = self.cluster, self.allocations[pool], pool.node_spec.resource
        held = self.held[pool.name]
        winding_down = pool.obj.deleting or len(pool.served) > len(pool.namespaces)
        node_pods = [cluster.pods_on(node) for node in held] if winding_down else []
        serving = [pod for pods in node_pods for pod in (*pods.serving, *pods.anchored)]
        spares = [
            s.name for s in held if s in self.allocation.spares and s.state and is_whole(s.obj, resource, s.state.gpus)
        ]
        lent = (cluster.nodes[name] for name in lender.lent if name in cluster.nodes)
        unfinished = list(finishing(lender.coverage, (node for node in held if node.state and node.state.finishing)))
        workloads = WorkloadReport(self.serving, pool, allocation.nodes)
        own = {
            Type.FAILOVER_READY: failover_ready(lender.coverage, lender.lent),
            Type.SERVING_READY: workloads.serving.condition(),
            Type.DEMAND_COVERED: workloads.demand_covered(),
        }
        own |= renewal.renewed(pool, allocation.renewal, self.requests[pool].condition)
        results = self._common(pool, own | topology_held(lender.coverage) | self._overflow(pool) | more)
        if pool.obj.deleting:
            waits = (
                f"Waits for its serving pods to go: {some(pod.key for pod in serving)}. To undo the deletion, apply "
                "it under another name, which takes the nodes over in place."
            )
            results[Type.READY] = ConditionResult(
                False, Reason.DELETING, waits if serving else "Giving the nodes back."
            )
        return self._report(
            pool.obj,
            results,
            keep=not pool.obj.deleting or pool.name in self.labelled,
            workloads=workloads.entries(),
            unready=workloads.serving.entries(),
            shares=Shares(cluster, pool, allocation).status,
            shrink=pool.obj.status.shrink if pool.failed else pool.size.shrink,
            spare_nodes=spares,
            required_gpus=pool.obj.status.required_gpus if pool.failed else pool.demand.gpus,
            scheduled_gpus=pool.obj.status.scheduled_gpus if pool.failed else pool.size.scheduled_gpus,
            silent_gpus=pool.demand.silent_gpus,
            shortfall_gpus=allocation.shortfall,
            lendable_gpus=lender.lendable_gpus(),
            lent_gpus=lender.lent_gpus,
            borrowed_gpus=sum(gpus_of(cluster.pods_on(node).borrowers, resource) for node in lent),
            finishing_gpus=sum(node.gpus for node in unfinished),
            finishing=unfinished,
            renewal=renewal.entries(pool, allocation.renewal),
            leaving_namespaces=sorted(({pod.namespace for pod in serving} & pool.served).difference(pool.namespaces)),
            **self._counts(pool),
        )

    def _counts(self, pool: Pool) -> dict[str, object]:
        held, resource = self.held[pool.name], pool.node_spec.resource
        return {
            "nodes": [node.name for node in held],
            "node_count": len(held),
            "provisioning": self.requests[pool].status,
            "gpus": sum(node.obj.usable(resource) * number for node, number in self.cluster.alike(held)),
            "namespaces": pool.namespaces,
        }

    def _report(
        self, resource: AnyPool, results: dict[Type, ConditionResult], *, keep: bool, **fields: object
    ) -> StatusUpdate:
        generation = resource.metadata.generation
        found = conditions(resource.status, results, generation, self.cluster.clock.now)
        model: type[PoolStatus] | type[ReservationStatus] = type(resource.status)
        return StatusUpdate(
            resource, model.model_validate(fields | {"conditions": found, "observed_generation": generation}), keep
        )

    def _common(self, pool: Pool, own: dict[Type, ConditionResult]) -> dict[Type, ConditionResult]:
        rivalry = self._rivalry(pool)
        accepted = pool.objection or pool.members.contested or rivalry
        filled, tainted = self._filled(pool), self._tainted(pool)
        starved = rivalry if not self.allocations[pool].nodes else None
        blocking = (pool.objection, starved, filled, self._policies(pool), self._quotas(pool))
        ready = _first_failure(blocking)
        if ready is None:
            note = _first_failure([own.get(Type.OPEN), tainted, accepted]) or filled
            absent = [namespace for namespace in pool.namespaces if namespace not in self.cluster.snapshot.namespaces]
            ready = ConditionResult(
                True,
                note.reason,
                note.message + (f" No such namespace: {some(absent)}." if absent else "") + self._arrivals(pool),
            )
        if pool in self.stranded:
            own = own | {Type.WORKLOADS_FIT: self.stranded[pool]}
        if provisioned := self.requests[pool].condition:
            own = own | {Type.PROVISIONED: provisioned}
        return {Type.READY: ready, Type.ACCEPTED: accepted, Type.FILLED: filled, Type.TAINTED: tainted} | own

    def _arrivals(self, pool: Pool) -> str:
        if pool.obj.spec.namespace_selectors and not pool.namespaces:
            return " No namespace has the labels that it selects."
        waiting = pool.members.selected.keys() & self.uncounted.union(self.unseen.get(pool.name) or ())
        return f" Waiting for their quotas and policies: {some(waiting)}." if waiting else ""

    def _rivalry(self, pool: Pool) -> ConditionResult:
        if rivals := self.allocations[pool].rivals:
            message = f"Some matching nodes are held by {some(rivals)}. Narrow spec.nodes so that the pools differ."
            return ConditionResult(False, Reason.NODE_CONFLICT, message)
        return _FINE

    def _filled(self, pool: Pool) -> ConditionResult:
        allocation = self.allocations[pool]
        if allocation.shortfall and isinstance(pool, Reservation):
            return ConditionResult(False, Reason.SHORTFALL, shortfall(self.cluster, pool, self.allocation))
        pending = {*self.unwritten[pool.name], *(node.name for node in allocation.incoming)}
        if successor := allocation.renewal.joining:  # The reservation is whole without it.
            pending.discard(successor.name)
        if pending:
            drained = allocation.incoming if isinstance(pool, Reservation) else ()
            foreign = (pod for node in drained for pod in self.cluster.pods_on(node).foreign_pods)
            stays = self.allocation.serving[pool].lets_finish if isinstance(pool, Reservation) else bool
            pods = [pod.key for pod in foreign if pod.deletion_timestamp or not stays(pod)]
            wait = f", once these pods have left: {some(pods)}" if pods else ""
            return ConditionResult(False, Reason.NODES_PENDING, f"Taking {some(pending)}{wait}.")
        busy = (
            f" Left out while GPU pods of other namespaces run there: {some(allocation.busy)}."
            if allocation.busy
            else ""
        )
        if closed := self._closed(pool):
            held = f"Holds {count(len(self.held[pool.name]), 'node')}.{busy}"
            return ConditionResult(True, Reason.NODE_REJECTS_PODS, f"{held} {closed} {self._refused(pool)}".strip())
        if refused := self._refused(pool):
            held = f"Holds {count(len(self.held[pool.name]), 'node')}.{busy}"
            return ConditionResult(True, Reason.NODE_REFUSED, f"{held} {refused}")
        if not allocation.nodes and isinstance(pool, Burst):
            message = f"No free node matches spec.nodes and has {pool.node_spec.resource}.{busy}"
            return ConditionResult(True, Reason.NO_NODES, message)
        return ConditionResult(True, Reason.AS_DECLARED, f"Holds {count(len(self.held[pool.name]), 'node')}.{busy}")

    def _closed(self, pool: Pool) -> str:
        """Names the nodes, held or matched by the pool, that are closed because they reject pods."""
        mine = [node for node in self.rejecting if pool in (*node.matches, node.current_pool)]
        if not (ends := [suspicion.until for node in mine if (suspicion := Suspicion.of(node.obj))]):
            return ""
        return (
            f"Closed for rejecting serving pods: {some(node.name for node in mine)}. The next try is at "
            f"{format_time(min(ends))}, or when the node or its device plugin restarts."
        )

    def _refused(self, pool: Pool) -> str:
        """Names the nodes, held or matched by the pool, that cannot change pools."""
        refusals, nodes = self.cluster.snapshot.refused_nodes, self.cluster.nodes
        mine = [n for n in sorted(refusals) if n in nodes and pool in (*nodes[n].matches, nodes[n].current_pool)]
        if not mine:
            return ""
        return f"Left where they are, since their labels cannot be changed: {some(mine)} ({refusals[mine[0]]})."

    def _tainted(self, pool: Pool) -> ConditionResult:
        withheld = ""
        if owners := self.withheld.get(pool):
            fixes = {
                f"{{key: {names.POOL}, operator: Exists, effect: NoSchedule}} to a DaemonSet"
                if owner.startswith("DaemonSet")
                else f"{{key: {names.POOL}, value: {pool.name}, effect: NoSchedule}} to a serving workload"
                for owner in owners
            }
            withheld = (
                f"withheld from {some(set().union(*owners.values()))}, because {some(owners)} could not come back "
                f"under it. Add the toleration {', and '.join(sorted(fixes))}."
            )
        if not pool.enforced:
            forecast = withheld and f" Under Enforce the taint would be {withheld}"
            return ConditionResult(
                False, Reason.WARN_MODE, f"Warn mode: nodes are labelled, and nothing is enforced.{forecast}"
            )
        return ConditionResult(False, Reason.TAINT_WITHHELD, f"The taint is {withheld}") if withheld else _FINE

    def _policies(self, pool: Pool) -> ConditionResult:
        observed, unseen = self.cluster.snapshot.observed, self.unseen.get(pool.name)
        seen, problem = observed.admission, observed.problem
        if pool.enforced and seen and seen.mutation != self.admission.mutation:
            message = f"New pods are not seen to get their pool. {problem}"
            return ConditionResult(False, Reason.POLICIES_PENDING, message.strip())
        follows_labels = pool.obj.spec.namespace_selectors and _was_ready(pool) and not problem
        if unseen is not None and (follows_labels or not unseen):
            return _FINE
        return ConditionResult(
            False, Reason.POLICIES_PENDING, f"The admission policies are not yet seen in force. {problem}".strip()
        )

    def _quotas(self, pool: Pool) -> ConditionResult:
        # The preemptible quota changes with every must-finish pod, which must not make a Ready pool flap.
        uncounted = self.recounting.intersection(pool.namespaces)
        if _was_ready(pool):
            uncounted = (uncounted & self.uncounted) - pool.members.selected.keys()
        if uncounted:
            return ConditionResult(
                False, Reason.QUOTAS_PENDING, f"The quotas are not yet counted in {some(uncounted)}."
            )
        return _FINE

    def _open(self, pool: Burst) -> dict[Type, ConditionResult]:
        spec, clock = pool.obj.spec, self.cluster.clock
        if spec.starts_at and not clock.reached(spec.starts_at):
            return {
                Type.OPEN: ConditionResult(
                    False, Reason.NOT_STARTED, f"Admits nothing until {format_time(spec.starts_at)}."
                )
            }
        if spec.ends_at and clock.reached(spec.ends_at):
            return {
                Type.OPEN: ConditionResult(False, Reason.ENDED, f"Admits nothing since {format_time(spec.ends_at)}.")
            }
        return {Type.OPEN: _FINE} if spec.starts_at or spec.ends_at else {}

    def _queue(self, pool: Burst) -> dict[Type, ConditionResult]:
        if pool.obj.spec.queue is None:
            return {}
        return {Type.QUEUE_READY: queue_ready(self.cluster, pool, self.allocations[pool])}

    def _overflow(self, pool: Reservation) -> dict[Type, ConditionResult]:
        overflow = pool.obj.spec.overflow
        if overflow is None:
            return {}
        result = _FINE
        if self.cluster.pools.overflow_of(pool) is None:
            result = ConditionResult(
                False,
                Reason.POOL_MISSING,
                f"There is no BurstPool named {overflow.burst_pool}. Create it, or correct spec.overflow.",
            )
        elif pool.name in self.admission.full:
            message = f"Serving has all that overflow.maxGpus allows on {overflow.burst_pool}: {overflow.max_gpus}."
            result = ConditionResult(False, Reason.LIMIT_REACHED, message)
        return {Type.OVERFLOW_READY: result}


def _was_ready(pool: Pool) -> bool:
    """Whether the pool was Ready with its present spec. It then stays Ready as selected namespaces come and go."""
    stored = pool.obj.status
    return stored.holds(Type.READY) and stored.observed_generation == pool.obj.metadata.generation


def _first_failure(results: Iterable[ConditionResult | None]) -> ConditionResult | None:
    return next((result for result in results if result and not result.ok), None)
