"""Judges whether the nodes that a reservation has been given cover its peak and its declared failure."""

from collections import Counter
from functools import cached_property
from itertools import chain

from bulkhead.api.conditions import count, some
from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.demand.peak import Shape
from bulkhead.planner.fit.failover import FailoverModel
from bulkhead.planner.fit.node_view import Occupancy
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records.pods import DEFAULT_SCHEDULER
from bulkhead.planner.state.cluster import ClusterState, ManagedNode


class Coverage:
    """One reservation's nodes, held against its pods. Lending and FailoverReady both rest on it."""

    def __init__(self, cluster: ClusterState, pool: Reservation, allocation: Allocation) -> None:
        self.cluster, self.pool, self.allocation = cluster, pool, allocation.pools[pool]
        self.serving, self._needed = allocation.serving[pool], allocation.needed
        self.resource = pool.node_spec.resource

    @cached_property
    def failover(self) -> FailoverModel:
        return FailoverModel(self.cluster, self.pool, self.serving, self._gpus)

    @property
    def absorbs_at_rest(self) -> bool:
        """Whether the failure would be absorbed once the terminating, foreign and yielding pods have gone."""
        return FailoverModel(self.cluster, self.pool, self.serving, self._gpus, Occupancy.AT_REST).absorbs()

    @cached_property
    def cannot_preempt(self) -> bool:
        """Whether only the operator can make room for serving: it needs DRA devices, or has another scheduler."""
        templates = (workload.controller.pod for workload in self.pool.workloads if workload.controller)
        running = (pod for node in self.allocation.nodes for pod in self.cluster.pods_on(node).serving)
        return bool(self.pool.node_spec.device_class) or any(
            pod.needs_devices or pod.scheduler != DEFAULT_SCHEDULER for pod in chain(templates, running)
        )

    @cached_property
    def _gpus(self) -> dict[ManagedNode, int]:
        sizes = {node.likeness: self.size(node) for node, _ in self._alike}
        return {node: sizes[node.likeness] for node in self.allocation.nodes}

    @cached_property
    def _alike(self) -> list[tuple[ManagedNode, int]]:
        return self.cluster.alike(self.allocation.nodes)

    @cached_property
    def has_the_gpus(self) -> bool:
        """Whether the healthy nodes, lent ones among them, have the GPUs for the peak after the failure."""
        pool, fleet = self.pool, Counter[Shape]()
        for node, number in self._alike:
            if (gpus := self.size(node)) and pool in node.matches:
                fleet[pool.demand.shape(gpus, node.obj.labels)] += number
        return not pool.demand.missing_after_failure(fleet)

    @cached_property
    def holds_the_peak(self) -> bool:
        """Whether those nodes also suit the real pods' other constraints."""
        serving = self.serving
        return not serving.is_known or not serving.demand.missing_after_failure(serving.fleet(self._gpus))

    @cached_property
    def _out(self) -> list[ManagedNode]:
        """The needed nodes that are out, and within the healing delay."""
        out = (
            node for node in self.allocation.nodes if node.state and node.state.out_since and not node.state.replaced
        )
        return [node for node in out if node in self._needed]

    @property
    def doubted(self) -> list[str]:
        """The nodes that are out only for their labels or their GPU count. That stops new loans, and recalls none."""
        return [node.name for node in self._out if not node.is_down]

    @property
    def unlabelled(self) -> list[str]:
        """The needed nodes that are being claimed. That may wait for the policies, and no pod can use them yet."""
        joining = (node for node in self.allocation.nodes if node.current_pool is not self.pool)
        return [node.name for node in joining if node in self._needed]

    @cached_property
    def trouble(self) -> str | None:
        """Why the reservation needs every node that it has."""
        name = self.pool.name
        if out := [node.name for node in self._out if node.is_down]:
            return f"The reservation {name} has a node out: {some(out)}."
        if self.allocation.shortfall:
            return f"The reservation {name} is short of {count(self.allocation.shortfall, 'GPU')}."
        if not self.has_the_gpus:
            return f"The reservation {name} is waiting for nodes."
        return None

    def size(self, node: ManagedNode) -> int:
        """The GPUs that a node offers now. One that is in doubt counts for no more than it had."""
        usable, state = node.obj.usable(self.resource), node.state
        return min(usable, state.gpus) if state and state.out_since else usable
