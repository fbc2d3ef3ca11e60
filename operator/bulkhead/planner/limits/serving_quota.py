"""How many GPUs a reservation lets each of its namespaces ask for.

A ResourceQuota counts pods that wait, pods that are terminating and pods on a dead node, so one that matched the peak
would refuse replacements beside an idle spare. The serving quota is only a backstop, far above what the nodes can run,
unless it has `limit`, the overflow's limit or another namespace's share to enforce.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from bulkhead.planner.allocation.assignment import PoolAllocation
from bulkhead.planner.pools.gpu_resources import worth
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records.admission import AdmissionConfig
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.planner.state.holdings import Place, Stage

_GENERATIONS = 3
"""Room for the pods that run, for as many that are leaving, and for as many that wait. It needs no live operator."""


def serving_limits(
    cluster: ClusterState,
    pool: Reservation,
    resource: str,
    allocation: PoolAllocation,
    admission: AdmissionConfig,
    shared: Mapping[tuple[Reservation, str], int],
) -> Iterator[tuple[str, int, bool]]:
    """Each namespace, its limit, and whether that limit has been moved by the pods that exist now.

    `shared` has the limits that keep a namespace out of the others' shares.
    """
    spec, unit = pool.obj.spec, worth(resource, pool.node_spec.resource)
    nodes = cluster.alike((*allocation.nodes, *allocation.incoming))
    usable = sum(node.obj.usable(resource) * number for node, number in nodes)
    own = resource == pool.node_spec.resource
    held = sum(
        max(node.obj.size(resource), node.state.gpus if own and node.state else 0) * number
        for node, number in cluster.alike(allocation.nodes)
    )
    spare = sum(node.obj.usable(resource) * number for node, number in nodes if node.state and node.state.spare)
    by_namespace = {namespace: cluster.holdings.by_place(namespace, resource) for namespace in pool.namespaces}
    everyone: Counter[Place] = sum(by_namespace.values(), Counter())
    free = max(0, usable - everyone[pool])
    target = cluster.pools.overflow_of(pool)
    # Pods with no known controller are their own demand, so they must be admitted before the reservation has grown.
    ceiling = spec.discovery.max_gpus if spec.discovery else 0
    backstop = _GENERATIONS * max(held, max(pool.demand.gpus, ceiling) // unit)

    for namespace, mine in by_namespace.items():
        # A pod that needs nodes outside every pool takes none of the reservation's room.
        limit = max(backstop + _GENERATIONS * mine[None], mine.total() + free)
        at_rest = backstop
        if target and spec.overflow and not _overflow_is_shut(cluster, pool, admission):
            # Any pod may go to the overflow, and does so before it takes the spare. So the two share their room.
            room = max(spare, spec.overflow.max_gpus // unit)
            at_rest = usable - spare + room
            if pool.name in admission.full:
                room += min(spare, mine[Stage.LOST])
            else:
                largest = max((replica.gpus_per_pod for replica in pool.demand.replicas), default=0)
                room = max(room, everyone[target] + min(spare, largest))
            # The scheduler turns a pod down for room that it has given to others, before those are seen to be bound.
            waits_for_room = 0 if free > everyone[Stage.STARTING] else mine[Stage.UNSCHEDULABLE]
            running = mine[pool] + mine[target] + mine[Stage.STARTING] + waits_for_room
            limit = usable - spare + room + mine.total() - running
        if spec.limit:
            others = everyone.total() - everyone[Stage.LOST] - (mine.total() - mine[Stage.LOST])
            cap = max(0, spec.limit.max_gpus // unit - others) + mine[Stage.LOST]
            at_rest, limit = spec.limit.max_gpus // unit, min(limit, cap) if target else cap
        limit = min(limit, shared.get((pool, namespace), limit)) if own else limit
        yield namespace, limit, limit != at_rest


def _overflow_is_shut(cluster: ClusterState, pool: Reservation, admission: AdmissionConfig) -> bool:
    """Whether the mutation is seen to keep new pods off the overflow, so that the quota need not."""
    seen = cluster.snapshot.observed.admission
    return bool(seen and seen.mutation and pool.enforced and pool.name in seen.full & admission.full)
