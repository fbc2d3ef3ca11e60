"""Keeps the namespaces of a reservation with discovery out of each other's room.

A namespace's share is the part of the nodes' GPUs that its reserved replicas need. Its quota leaves the others' shares
free at all times, so the operator need not be there when it grows. The status carries the shares through a restart.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from bulkhead.api.reservation import Share
from bulkhead.planner.allocation.assignment import PoolAllocation
from bulkhead.planner.demand.discovery import Workload
from bulkhead.planner.demand.sizing import gpus_by_namespace
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.planner.state.holdings import Stage


class Shares:
    """The shares of one reservation's namespaces."""

    def __init__(self, cluster: ClusterState, pool: Reservation, allocation: PoolAllocation) -> None:
        spec, resource = pool.obj.spec, pool.node_spec.resource
        self._cluster, self._pool = cluster, pool
        self._reserved = gpus_by_namespace(pool.size.reserved)
        nodes = cluster.alike((*allocation.nodes, *allocation.incoming))
        self._largest_node = max((node.obj.size(resource) for node, _ in nodes), default=0)
        usable = sum(node.obj.usable(resource) * number for node, number in nodes)
        self._held = {namespace: cluster.holdings.by_place(namespace, resource) for namespace in pool.namespaces}

        stored = Counter({share.namespace: share.gpus for share in pool.obj.status.shares})
        running = Counter({namespace: held[pool] for namespace, held in self._held.items()})
        self._shares = self._reserved & (stored | running)
        # Room that is short goes to the namespace that lacks the least. What a namespace has, it keeps.
        self._unshared = max(0, min(usable, spec.limit.max_gpus if spec.limit else usable) - self._shares.total())
        for namespace, lacking in reversed((self._reserved - self._shares).most_common()):
            self._shares[namespace] += (more := min(lacking, self._unshared))
            self._unshared -= more

    @property
    def status(self) -> Sequence[Share]:
        if self._pool.failed:
            return self._pool.obj.status.shares
        return [Share(namespace=namespace, gpus=gpus) for namespace, gpus in sorted(self._shares.items()) if gpus]

    def limits(self) -> Iterator[tuple[str, int]]:
        """The most that each namespace may hold, if some other namespace has a share."""
        pool, spec, shared = self._pool, self._pool.obj.spec, self._shares.total()
        if spec.discovery is None:
            return
        unreserved = max(spec.discovery.max_gpus, pool.demand.gpus) - self._reserved.total()
        overflow = spec.overflow.max_gpus if spec.overflow and self._cluster.pools.overflow_of(pool) else 0
        idle = {name: held[Stage.LOST] + held[Stage.LEAVING] + held[None] for name, held in self._held.items()}
        excess = Counter({name: held.total() - idle[name] for name, held in self._held.items()}) - self._shares
        all_excess, by_namespace = excess.total(), defaultdict[str, list[Workload]](list)
        for workload in pool.all_workloads:
            by_namespace[workload.namespace].append(workload)

        for namespace in (namespace for namespace in pool.namespaces if self._shares[namespace] < shared):
            share, workloads = self._shares[namespace], by_namespace[namespace]
            mine = [workload for workload in workloads if not (workload.resource or workload.misfit)]
            if _gpus((workload, workload.peak) for workload in mine) > share:
                # It could grow past its share, and would then fill the spare for good.
                more = min(self._unshared, unreserved) + overflow - (all_excess - excess[namespace])
            elif mine and all(workload.controller for workload in mine):
                more = self._unshared + overflow
            else:  # Pods with no known controller must be admitted before the reservation can grow for them.
                more = max(self._unshared, min(unreserved, self._largest_node)) + overflow
            if _gpus((workload, workload.needed) for workload in mine) <= share:
                more = max(more, _gpus((workload, _with_surge(workload)) for workload in mine) - share)
            held = self._held[namespace]
            yield namespace, share + max(0, more) + held[Stage.LOST] + held[Stage.LEAVING] + self._elsewhere(workloads)

    def _elsewhere(self, workloads: Iterable[Workload]) -> int:
        """The GPUs of the pods that count against the quota, and that no node of the reservation would run."""
        return sum(
            (sum(workload.pods) * workload.gpus_per_pod)
            if workload.misfit
            else (_with_surge(workload) + (workload.controller is None)) * workload.gpus_per_replica
            for workload in workloads
            if workload.misfit or workload.resource == self._pool.node_spec.resource
        )


def _with_surge(workload: Workload) -> int:
    """The replicas that a workload's controller asks for now. A rollout whose surge is refused all but stops."""
    rolls = workload.controller and workload.controller.rolling_out
    return workload.wanted + (workload.strategy.max_surge.of(workload.wanted) if rolls else 0)


def _gpus(replicas: Iterable[tuple[Workload, int]]) -> int:
    return sum(workload.gpus_per_replica * number for workload, number in replicas)
