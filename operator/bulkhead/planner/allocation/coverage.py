"""Judges whether the nodes that a reservation has been given cover its peak and its declared failure."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.api.conditions import count, some
from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.allocation.drain_cost import DrainCosts
from bulkhead.planner.allocation.selection import Option, by_harm
from bulkhead.planner.demand.peak import Shape
from bulkhead.planner.fit.failover import FailoverModel
from bulkhead.planner.fit.node_view import Occupancy
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records.pods import DEFAULT_SCHEDULER, Pod
from bulkhead.planner.state import usage
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.planner.state.node_pods import gpus_of
from bulkhead.planner.state.preexisting import finishing_pods

_BORROWERS = max(names.PRIORITIES[names.BORROWED_CLASS], names.PRIORITIES[names.TROUGH_CLASS])


class Strain(NamedTuple):
    """How far a reservation is from having room for its pods."""

    waiting_gpus: int
    """The GPUs without room of the pods that wait, and of those whose node is down."""
    exposure: int
    """A measure of the replacements that would have no room after the declared failure."""

    @classmethod
    def of(cls, model: FailoverModel, occupied: Collection[str]) -> "Strain":
        return cls(model.unplaced_waiting(occupied, with_displaced=True), model.exposure(occupied))

    def is_within(self, other: "Strain") -> bool:
        return self.waiting_gpus <= other.waiting_gpus and self.exposure <= other.exposure


class Coverage:
    """One reservation's nodes, held against its pods. Lending, the eviction gate and FailoverReady rest on it."""

    def __init__(self, cluster: ClusterState, pool: Reservation, allocation: Allocation) -> None:
        self.cluster, self.pool, self.allocation = cluster, pool, allocation.pools[pool]
        self.serving, self._needed = allocation.serving[pool], allocation.needed
        self.resource = pool.node_spec.resource
        self._costs = DrainCosts(cluster, self.resource)

    @cached_property
    def failover(self) -> FailoverModel:
        return FailoverModel(self.cluster, self.pool, self.serving, self._gpus, finishing=self.finishing)

    @cached_property
    def finishing(self) -> Mapping[ManagedNode, int]:
        """By node, the GPUs of the training that is finishing there."""
        taken = (node for node, _ in self._alike if node.current_pool is self.pool)
        return {node: gpus for node in taken if (gpus := gpus_of(finishing_pods(self.cluster, node), self.resource))}

    def occupied(self, lent: Collection[str]) -> set[str]:
        """These nodes and those with finishing work, for a question to the failover model."""
        return {*lent, *(node.name for node in self.finishing)}

    def strain(self, lent: Collection[str]) -> Strain:
        """What serving lacks while these nodes are lent, and the finishing work keeps its GPUs."""
        return Strain.of(self.failover, self.occupied(lent))

    def loans_to_recall(self, lent: Sequence[ManagedNode]) -> list[ManagedNode]:
        """The fewest and cheapest lent nodes with which serving would be as well off as with all of them."""
        out = {node.name for node in lent}
        if not any(self.strain(out)):
            return []
        best = self.strain(())
        return self._fewest(lent, lambda back: self.strain(out - back).is_within(best))

    def finishing_to_evict(self, lent: Collection[str]) -> list[Pod]:
        """The fewest and cheapest finishing pods that keep the declared failure from being absorbed.

        `lent` names the nodes that stay on loan. The surge of a rollout passes, so it costs training nothing. Nor does
        an outage that is still within the healing delay.
        """
        surging = any(w.pods.bound > w.wanted * w.pods_per_replica for w in self.pool.workloads)
        if not self.finishing or surging or self._out:
            return []
        at_rest = partial(
            FailoverModel, self.cluster, self.pool, self.serving, self._gpus, Occupancy.AT_REST, running_only=True
        )
        model = at_rest(finishing=self.finishing)
        occupied, best = self.occupied(lent), model.exposure(lent)
        nodes = self._fewest(list(self.finishing), lambda emptied: model.exposure(occupied - emptied) <= best)
        if not nodes:
            return []
        *whole, dearest = nodes  # Only a part of the last node may be needed, so its dearest pods are reprieved.
        victims, kept = [pod for node in whole for pod in finishing_pods(self.cluster, node)], 0
        occupied -= {node.name for node in whole}
        for pod in sorted(finishing_pods(self.cluster, dearest), key=lambda pod: self.harm_of([pod]), reverse=True):
            gpus = kept + pod.gpus(self.resource)
            if gpus == kept or at_rest(finishing={**self.finishing, dearest: gpus}).exposure(occupied) <= best:
                kept = gpus
            else:
                victims.append(pod)
        return victims

    def cheapest_first(self, nodes: Iterable[ManagedNode], needed: int = 1) -> list[ManagedNode]:
        """The nodes in the order of the work that stops if `needed` of them are emptied. Ties keep their order."""
        options = [Option(node, Shape(self.size(node)), cost=self._costs.of(node)) for node in nodes]
        ranked = (option.node for option in by_harm(options, nodes_needed=needed))

        def rank(node: ManagedNode) -> tuple[bool, bool]:
            pods = self.cluster.pods_on(node)
            work = [p for p in (*pods.borrowers, *pods.foreign_pods, *pods.yielding) if not p.deletion_timestamp]
            return _must_finish(work), any(pod.requests for pod in work)

        return sorted(ranked, key=rank)

    def harm_of(self, victims: Sequence[Pod]) -> tuple[bool, tuple[float, float]]:
        """What stops with these pods, for comparing one set of victims with another."""
        return _must_finish(victims), self._costs.of_pods(victims).share(1)

    def _fewest(self, nodes: Sequence[ManagedNode], enough: Callable[[set[str]], bool]) -> list[ManagedNode]:
        """Several nodes of one gang may cost less than one node each of several, so the ranking is made twice."""

        def choose(ranked: Sequence[ManagedNode]) -> list[ManagedNode]:
            length = bisect_left(range(len(ranked)), True, key=lambda n: enough({node.name for node in ranked[:n]}))
            chosen, essential = {node.name for node in ranked[:length]}, set()
            for node in reversed(ranked[:length]):
                if (kind := (node.obj.fingerprint, self.finishing.get(node))) not in essential:
                    chosen.remove(node.name) if enough(chosen - {node.name}) else essential.add(kind)
            return [node for node in ranked if node.name in chosen]

        if enough(set()):
            return []
        first = choose(self.cheapest_first(nodes))
        return choose(self.cheapest_first(nodes, len(first))) if len(first) > 1 else first

    @property
    def absorbs_at_rest(self) -> bool:
        """Whether the failure would be absorbed once the terminating, foreign and yielding pods have gone."""
        return FailoverModel(self.cluster, self.pool, self.serving, self._gpus, Occupancy.AT_REST).absorbs()

    @cached_property
    def cannot_preempt(self) -> str | None:
        """Why only the operator could take a lent node back for serving."""
        templates = (workload.controller.pod for workload in self.pool.workloads if workload.controller)
        running = (pod for node in self.allocation.nodes for pod in self.cluster.pods_on(node).serving)
        if self.pool.node_spec.device_class or any(
            pod.needs_devices or pod.scheduler != DEFAULT_SCHEDULER for pod in chain(templates, running)
        ):
            return "Serving needs DRA devices or has another scheduler, so kube-scheduler does not preempt for it."
        return self.serving.why_it_cannot_preempt(_BORROWERS)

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
        """Why the reservation lacks nodes. That stops new loans, and recalls only the nodes that serving needs."""
        name = self.pool.name
        if out := [f"{node.name} ({usage.fault(node, self.resource)})" for node in self._out if node.is_down]:
            nodes = count(len(out), "node") if out[1:] else "a node"
            return f"The reservation {name} has {nodes} out: {some(out, 3)}."
        if self.allocation.shortfall:
            return f"The reservation {name} is short of {count(self.allocation.shortfall, 'GPU')}."
        if not self.has_the_gpus:
            return f"The reservation {name} is waiting for nodes."
        return None

    def size(self, node: ManagedNode) -> int:
        """The GPUs that a node offers now. One that is in doubt counts for no more than it had."""
        usable, state = node.obj.usable(self.resource), node.state
        return min(usable, state.gpus) if state and state.out_since else usable


def _must_finish(pods: Iterable[Pod]) -> bool:
    return any(pod.priority_class == names.MUST_FINISH_CLASS for pod in pods)
