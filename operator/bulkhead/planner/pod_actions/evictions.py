"""Which pods must leave a reserved node. No serving pod is in any list that is read here."""

from collections.abc import Iterator, Sequence

from bulkhead.planner.allocation.assignment import PoolAllocation
from bulkhead.planner.fit.node_view import NodeView, Occupancy
from bulkhead.planner.fit.room import Room
from bulkhead.planner.pools.model import Pool, Reservation
from bulkhead.planner.records.evictions import Cause, Eviction, leave_by
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling.filters import Filters


def preexisting_pods(cluster: ClusterState, node: ManagedNode, pool: Pool) -> Sequence[Pod]:
    """The foreign pods that were on a node before this reservation was enforced there. They may finish."""
    foreign, state = cluster.pods_on(node).foreign_pods, node.state
    if not foreign or node.current_pool is not pool or not state or not state.enforced:
        return foreign
    listed, since = state.preexisting, state.enforced_at
    return [p for p in foreign if p.uid in listed or (since and p.created < since and not cluster.is_gpu_pod(p))]


def intruders(cluster: ClusterState, node: ManagedNode, pool: Pool) -> list[Pod]:
    allowed = {pod.uid for pod in preexisting_pods(cluster, node, pool)}
    return [pod for pod in cluster.pods_on(node).foreign_pods if pod.uid not in allowed]


def evictions(cluster: ClusterState, pool: Reservation, allocation: PoolAllocation) -> Iterator[Eviction]:
    clock, within = cluster.clock, pool.obj.spec.healing.drain_within
    for node in allocation.incoming:
        if node.state and node.state.moving_to == pool.name and node.state.moving_since:
            why = f"The node {node.name} is moving to the reservation {pool.name}."
            pods, deadline = cluster.pods_on(node).foreign_pods, node.state.moving_since + within
            yield from leave_by(pods, deadline, pool.name, Cause.DRAIN, why, clock, respects_pdb=True)
    for node in allocation.nodes:
        if cluster.pods_on(node).foreign_pods:
            why = f"The node {node.name} is reserved for {pool.name}, and the pod has no loan."
            yield from leave_by(
                intruders(cluster, node, pool), clock.now + within, pool.name, Cause.INTRUDER, why, clock
            )
    why = f"Serving in the reservation {pool.name} needs these GPUs."
    displaced = _in_the_way(cluster, pool, allocation.nodes)
    yield from leave_by(displaced, clock.now + within, pool.name, Cause.DISPLACED, why, clock)


def _in_the_way(cluster: ClusterState, pool: Reservation, nodes: Sequence[ManagedNode]) -> Iterator[Pod]:
    """The preexisting and yielding pods whose room a serving pod waits for, and has not got by preemption.

    A pod is chosen only if the serving pod would then fit its node. A deletion that has begun already counts as room,
    and is chosen again so that it cannot be drawn out.
    """
    if not (waiting := cluster.waiting.get(pool)):
        return
    movable = {node: [*preexisting_pods(cluster, node, pool), *cluster.pods_on(node).yielding] for node in nodes}
    if not (movable := {node: pods for node, pods in movable.items() if pods}):
        return
    view, resource = NodeView(cluster, pool, Occupancy.NOW), pool.node_spec.resource
    wanted = {pod.uid: view.waiting(pod)._replace(preempts=False) for pod in waiting}
    filters = Filters(wanted.values(), view.surroundings(without=nodes), packed_resource=resource)
    infos = {node: view.node_info(node, node.obj.usable(resource)) for node in nodes}
    room, hopeless = Room(filters, infos, lambda pod: not pod.deletion_timestamp and not pod.loan), set[int]()
    for pod in sorted(waiting, key=lambda pod: (not pod.nominated, -pod.gpus(resource))):
        if (index := filters.index[info := wanted[pod.uid]]) in hopeless:
            continue
        victims: Sequence[Pod] = ()
        roomy = (*(node for node in nodes if node.name == pod.nominated), *room.free_for(info))
        if roomy:
            target = roomy[0]
        else:
            emptiest = sorted(movable, key=lambda node: room.used(node, resource))
            choices = ((node, sorted(movable[node], key=lambda each: each.gpus(resource))) for node in emptiest)
            if (found := room.clear_for(info, choices)) is None:
                hopeless.add(index)
                continue
            target, victims = found
        yield from victims
        yield from (each for each in movable.get(target, ()) if each.deletion_timestamp)
        room.place(pod.uid, info, target, victims)
