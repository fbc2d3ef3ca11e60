"""Keeps the namespaces of a reservation with discovery out of each other's room.

A namespace's share is the part of the nodes' GPUs that its reserved replicas need. Its quota leaves the others' shares
free at all times, so the operator need not be there when it grows. The status carries the shares through a restart.

A namespace has one quota for all its reservations, so its room in each of the others is kept tight too.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from bulkhead.api.reservation import Share
from bulkhead.planner.allocation.assignment import PoolAllocation
from bulkhead.planner.demand.sizing import gpus_by_namespace
from bulkhead.planner.demand.workload import Workload
from bulkhead.planner.pools.model import Pool, Reservation
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.planner.state.holdings import Stage


def share_limits(
    cluster: ClusterState, allocations: Mapping[Pool, PoolAllocation]
) -> Iterator[tuple[tuple[Reservation, str], int]]:
    """By reservation and namespace, the part of the quota of each namespace that could take another's share."""
    shares = {pool: Shares(cluster, pool, allocations[pool]) for pool in cluster.pools.reservations}
    for namespace, pools in cluster.pools.serving.items():
        for resource in {pool.node_spec.resource for pool in pools}:
            own = [pool for pool in pools if pool.node_spec.resource == resource]
            if not any(shares[pool].has_neighbours(namespace) for pool in own):
                continue
            held = cluster.holdings.by_place(namespace, resource)
            outgrown = {pool for pool in own if shares[pool].could_outgrow(namespace)}
            rooms = {pool: shares[pool].room(namespace, only_as_asked=bool(outgrown - {pool})) for pool in own}
            # A controller that is being refused would use a leaving pod's room twice: as it leaves, and once it has.
            is_refused = any(shares[pool].needed(namespace) > rooms[pool] for pool in outgrown)
            rooms[own[0]] += held[Stage.LOST] + (0 if is_refused else held[Stage.LEAVING])
            for pool, room in rooms.items():
                yield (pool, namespace), room + shares[pool].elsewhere(namespace)


class Shares:
    """The shares of one reservation's namespaces."""

    def __init__(self, cluster: ClusterState, pool: Reservation, allocation: PoolAllocation) -> None:
        spec, resource = pool.obj.spec, pool.node_spec.resource
        self._cluster, self._pool = cluster, pool
        self._reserved = gpus_by_namespace(pool.size.reserved)
        nodes = cluster.alike((*allocation.nodes, *allocation.incoming))
        self._largest_node = max((node.obj.size(resource) for node, _ in nodes), default=0)
        usable = sum(node.obj.usable(resource) * number for node, number in nodes)
        if not pool.provisioning and any(node.is_pinned for node in allocation.nodes):
            usable = max(usable, self._reserved.total())  # Its nodes come only for pods that are admitted and wait.
        self._held = {namespace: cluster.holdings.by_place(namespace, resource) for namespace in pool.namespaces}
        self._workloads = defaultdict[str, list[Workload]](list)
        for workload in pool.all_workloads:
            self._workloads[workload.namespace].append(workload)

        stored = Counter({share.namespace: share.gpus for share in pool.obj.status.shares})
        running = Counter({namespace: held[pool] for namespace, held in self._held.items()})
        self._shares = self._reserved & (stored | running)
        # Room that is short goes to the namespace that lacks the least. What a namespace has, it keeps.
        self._unshared = max(0, min(usable, spec.limit.max_gpus if spec.limit else usable) - self._shares.total())
        for namespace, lacking in reversed((self._reserved - self._shares).most_common()):
            self._shares[namespace] += (more := min(lacking, self._unshared))
            self._unshared -= more
        self._shared, self._all_reserved = self._shares.total(), self._reserved.total()
        places = (pool, cluster.pools.overflow_of(pool), Stage.STARTING, Stage.UNSCHEDULABLE)
        using = {name: sum(held[place] for place in places if place) for name, held in self._held.items()}
        self._excess = Counter(using) - self._shares
        self._all_excess = self._excess.total()

    @property
    def status(self) -> Sequence[Share]:
        if self._pool.failed:
            return self._pool.obj.status.shares
        return [Share(namespace=namespace, gpus=gpus) for namespace, gpus in sorted(self._shares.items()) if gpus]

    def has_neighbours(self, namespace: str) -> bool:
        """Whether some other namespace has a share."""
        return self._pool.obj.spec.discovery is not None and self._shares[namespace] < self._shared

    def could_outgrow(self, namespace: str) -> bool:
        """Whether its workloads could grow past its share, towards a neighbour's."""
        peak = _gpus((workload, workload.peak) for workload in self._demand_of(namespace))
        return self.has_neighbours(namespace) and peak > self._shares[namespace]

    def room(self, namespace: str, *, only_as_asked: bool) -> int:
        """The most GPUs that its pods may hold. `only_as_asked` leaves none idle, for use in another reservation."""
        pool, spec = self._pool, self._pool.obj.spec
        share, mine = self._shares[namespace], self._demand_of(namespace)
        unreserved = max(spec.discovery.max_gpus if spec.discovery else 0, pool.demand.gpus) - self._all_reserved
        overflow = spec.overflow.max_gpus if spec.overflow and self._cluster.pools.overflow_of(pool) else 0
        has_controllers = all(workload.controller for workload in mine)
        if self.could_outgrow(namespace):  # It would fill the spare for good.
            more = min(self._unshared, unreserved) + overflow - (self._all_excess - self._excess[namespace])
        elif mine and has_controllers:
            more = self._unshared + overflow
        else:  # Pods with no known controller must be admitted before the reservation can grow for them.
            more = max(self._unshared, min(unreserved, self._largest_node)) + overflow
        room, asked = share + max(0, more), _gpus((workload, _with_surge(workload)) for workload in mine)
        if self.needed(namespace) <= share:
            room = max(room, asked)
        return min(room, asked) if only_as_asked and has_controllers else room

    def needed(self, namespace: str) -> int:
        """The GPUs that its workloads ask for now."""
        return _gpus((workload, workload.needed) for workload in self._demand_of(namespace))

    def _demand_of(self, namespace: str) -> list[Workload]:
        return [workload for workload in self._workloads[namespace] if not (workload.resource or workload.misfit)]

    def elsewhere(self, namespace: str) -> int:
        """The GPUs of the pods that count against the quota, and that no node of the reservation would run."""
        return sum(
            (sum(workload.pods) * workload.gpus_per_pod)
            if workload.misfit
            else (_with_surge(workload) + (workload.controller is None)) * workload.gpus_per_replica
            for workload in self._workloads[namespace]
            if workload.misfit or workload.resource == self._pool.node_spec.resource
        )


def _with_surge(workload: Workload) -> int:
    """The replicas that a workload's controller asks for now. A rollout whose surge is refused all but stops."""
    rolls = workload.controller and workload.controller.rolling_out
    return workload.wanted + (workload.strategy.max_surge.of(workload.wanted) if rolls else 0)


def _gpus(replicas: Iterable[tuple[Workload, int]]) -> int:
    return sum(workload.gpus_per_replica * number for workload, number in replicas)
