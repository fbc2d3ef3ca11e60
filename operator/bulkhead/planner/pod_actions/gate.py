"""The one gate that every eviction passes. Training loses a GPU only to something that uses it.

The phases propose evictions, each with a cause. The gate judges them by the present snapshot alone, so an eviction that
an outage called for is dropped once the node is back.

    Intruder, Reclaim, OverLimit   Always.
    Displaced                      A waiting pod would fit the emptied node, and no free or cheaper room.
    Failover                       The same, for the replacements after the declared failure.
    Drain, Schedule                The reservation's workloads could run on that node.

A pod that is newer than the one that waits has taken room which was free for both. Evicting such pods may only start a
cycle, so the gate backs off.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from bulkhead.planner.allocation.coverage import Coverage
from bulkhead.planner.fit.node_view import NodeView, Occupancy
from bulkhead.planner.fit.room import Room
from bulkhead.planner.pod_actions.evictions import closed_nodes
from bulkhead.planner.pod_actions.preemption import passes_holds
from bulkhead.planner.records.evictions import Cause, Eviction
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.records.roles import PodRole
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling.filters import Filters

_ALWAYS = (Cause.RECLAIM, Cause.OVER_LIMIT, Cause.INTRUDER)
_COMPARED = 8
"""For each waiting pod, the victims on this many of the cheapest nodes are compared."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """What the gate makes of the proposals of one plan."""

    evictions: tuple[Eviction, ...]
    """Those that pass, with at most one for each pod."""
    backing_off: tuple[Eviction, ...]
    """Those that would pass, were their room not likely to go to other pods."""
    awaited: frozenset[str]
    """The nodes in which waiting serving pods are to start."""


def gate(
    cluster: ClusterState, coverage: Iterable[Coverage], on_loan: Collection[str], proposals: Sequence[Eviction]
) -> Verdict:
    """`on_loan` names the nodes that stay lent."""
    passed = [eviction for cause in _ALWAYS for eviction in proposals if eviction.cause is cause]
    # A preemption in a burst pool has been through `Room` already, in order to hold its node.
    displacing = [eviction for eviction in proposals if eviction.waiting]
    awaited: set[str] = set()
    placed: set[str] = set()  # A pod may wait for several reservations, and needs room in one.
    displaces = any(eviction.cause is Cause.DISPLACED for eviction in proposals)
    by_pool: dict[tuple[str, Cause], list[Eviction]] = defaultdict(list)
    for eviction in proposals:
        by_pool[eviction.pool, eviction.cause].append(eviction)
    for covered in coverage:
        name = covered.pool.name
        passed += _where_serving_could_run(covered, [*by_pool[name, Cause.DRAIN], *by_pool[name, Cause.SCHEDULE]])
        leaving = {eviction.pod.uid for eviction in passed}
        waiting = [pod for pod in cluster.waiting.get(covered.pool, ()) if displaces and pod.uid not in placed]
        movable = by_pool[name, Cause.DISPLACED]
        for pod, node, evictions in _room_for(waiting, covered, movable, leaving):
            placed.add(pod.uid)
            if movable:
                awaited.add(node.name)
            displacing += evictions
        if by_pool[name, Cause.FAILOVER] and not awaited.intersection(node.name for node in covered.finishing):
            needed = {pod.uid for pod in covered.finishing_to_evict(on_loan)}
            passed += (eviction for eviction in by_pool[name, Cause.FAILOVER] if eviction.pod.uid in needed)
    in_vain = _in_vain(cluster, displacing)
    passed += (eviction for eviction in displacing if eviction.beneficiary not in in_vain)
    first = {eviction.pod.uid: eviction for eviction in reversed(passed)}
    held_back = tuple(eviction for eviction in displacing if eviction.beneficiary in in_vain)
    return Verdict(tuple(reversed(first.values())), held_back, frozenset(awaited))


def _where_serving_could_run(coverage: Coverage, proposals: Sequence[Eviction]) -> Iterator[Eviction]:
    for eviction in proposals:
        node = coverage.cluster.nodes[eviction.pod.node]
        if (gpus := coverage.size(node)) and coverage.serving.misfits(node, gpus) < 1:
            yield eviction


def _room_for(
    waiting: Sequence[Pod], coverage: Coverage, proposals: Sequence[Eviction], leaving: Collection[str]
) -> Iterator[tuple[Pod, ManagedNode, list[Eviction]]]:
    """For each waiting serving pod that can have one, its node and the fewest of the proposals that make room there.

    Pods that are terminating, borrowing or in `leaving` count as room. A pod that kube-scheduler has nominated for a
    node elsewhere needs none.
    """
    if not waiting:
        return
    cluster, pool, resource = coverage.cluster, coverage.pool, coverage.resource
    nodes = [*coverage.allocation.nodes, *closed_nodes(coverage)]
    own = {node.name for node in nodes}
    if not (waiting := [pod for pod in waiting if not pod.nominated or pod.nominated in own]):
        return
    proposed = {eviction.pod.uid: eviction for eviction in proposals}
    movable: dict[ManagedNode, list[Pod]] = defaultdict(list)
    for eviction in sorted(proposals, key=lambda eviction: eviction.pod.gpus(resource)):
        movable[cluster.nodes[eviction.pod.node]].append(eviction.pod)
    view = NodeView(cluster, pool, Occupancy.NOW)
    wanted = {pod.uid: view.waiting(pod)._replace(preempts=False) for pod in waiting}
    filters = Filters(wanted.values(), view.surroundings(without=nodes), packed_resource=resource)
    gone = {*leaving, *(pod.uid for node in nodes for pod in cluster.pods_on(node).borrowers)}
    room = Room(
        filters,
        {node: view.node_info(node, node.obj.usable(resource)) for node in nodes},
        lambda pod: not pod.deletion_timestamp and pod.uid not in gone,
    )
    cheapest, hopeless = coverage.cheapest_first(movable), set[int]()
    for pod in sorted(waiting, key=lambda pod: (not pod.nominated, -pod.gpus(resource))):
        if (index := filters.index[info := wanted[pod.uid]]) in hopeless:
            continue
        victims: Sequence[Pod] = ()
        if roomy := (*(node for node in nodes if node.name == pod.nominated), *room.free_for(info)):
            target = roomy[0]
        elif found := list(islice(room.clearings(info, ((node, movable[node]) for node in cheapest)), _COMPARED)):
            target, victims = min(found, key=lambda clearing: coverage.harm_of(clearing[1]))
        else:
            hopeless.add(index)
            continue
        room.place(pod.uid, info, target, victims)
        stopping = (other for other in movable.get(target, ()) if other.deletion_timestamp)
        why = f"The serving pod {pod.key} needs these GPUs."
        yield pod, target, [replace(proposed[victim.uid], message=why, waiting=pod) for victim in (*victims, *stopping)]


def _in_vain(cluster: ClusterState, evictions: Sequence[Eviction]) -> set[str]:
    """The waiting pods, by key, whose room would go to others. Evicting only some of the victims would not help.

    Victims stop one by one, so a lower pod that waits and passes the hold would take the room before it is whole.
    """
    victims = Counter(eviction.beneficiary for eviction in evictions if not eviction.pod.deletion_timestamp)
    lurking = (pod for pod in cluster.snapshot.pods.get(UNBOUND, ()) if victims and pod.needs_devices)
    passing = (pod for pod in lurking if cluster.role(pod) is PodRole.TRAINING and passes_holds(pod.tolerations))
    lowest = min((pod.priority for pod in passing), default=1 << 31)

    def is_overtaken(waiting: Pod | None) -> bool:
        if waiting is None or cluster.role(waiting) is not PodRole.TRAINING:
            return False
        return victims[waiting.key] > 1 and lowest < waiting.priority

    return {e.beneficiary for e in evictions if is_overtaken(e.waiting) or _has_come_back(cluster, e)}


def _has_come_back(cluster: ClusterState, eviction: Eviction) -> bool:
    """Only a pod that yields, or that passes the hold on a node, can take back the room that was made for another.

    Serving tries again, with each wait twice as long as the last. Training does not.
    """
    victim, waiting = eviction.pod, eviction.waiting
    if waiting is None or victim.deletion_timestamp or victim.created <= waiting.created:
        return False
    if cluster.role(waiting) is not PodRole.SERVING:
        return passes_holds(victim.tolerations)
    can_return = cluster.role(victim) is PodRole.YIELDING or passes_holds(victim.tolerations)
    return can_return and not cluster.clock.reached(victim.created + (victim.created - waiting.created))
