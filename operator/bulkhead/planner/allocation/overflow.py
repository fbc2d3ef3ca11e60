"""Counts the GPUs that a reservation's serving pods use in the burst pool to which it overflows."""

from collections.abc import Mapping
from fractions import Fraction

from bulkhead.planner.allocation.assignment import PoolAllocation
from bulkhead.planner.pools.gpu_resources import worth
from bulkhead.planner.pools.model import Pool, Reservation
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.planner.state.node_pods import gpus_of


def overflow_left(
    cluster: ClusterState, pool: Reservation, allocations: Mapping[Pool, PoolAllocation]
) -> Fraction | None:
    """The GPUs by which a reservation's overflow is below its limit. None if it has no overflow."""
    target, overflow = cluster.pools.overflow_of(pool), pool.obj.spec.overflow
    if target is None or overflow is None:
        return None
    there = (pod for node in allocations[target].nodes for pod in cluster.snapshot.pods.get(node.name, ()))
    mine = [pod for pod in there if cluster.serves(pod, pool) and not pod.deletion_timestamp]
    unit = pool.node_spec.resource
    used = sum(gpus_of(mine, resource) * worth(resource, unit) for resource in {unit, *pool.other_resources})
    return Fraction(overflow.max_gpus - used)
