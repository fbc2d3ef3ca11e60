"""Tells the foreign pods on a reserved node that may stay from those that may not.

A pod that was there before the node was reserved is preexisting. On a node that was claimed from outside any enforced
pool it may run to its end. On a node that was taken from such a pool it is finishing, and has healing.finishWithin.
Any other foreign pod is an intruder.
"""

from collections.abc import Sequence

from bulkhead.api.conditions import Type
from bulkhead.planner.pools.model import Burst, Pool
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling.selectors import tolerated


def preexisting_pods(cluster: ClusterState, node: ManagedNode, pool: Pool) -> Sequence[Pod]:
    """The foreign pods that were on a node before this reservation was enforced there."""
    foreign, state = cluster.pods_on(node).foreign_pods, node.state
    if not foreign or node.current_pool is not pool or not state or not state.enforced:
        return foreign
    listed, since = state.preexisting, state.enforced_at
    return [p for p in foreign if p.uid in listed or (since and p.created < since and not cluster.is_gpu_pod(p))]


def intruders(cluster: ClusterState, node: ManagedNode, pool: Pool) -> list[Pod]:
    allowed = {pod.uid for pod in preexisting_pods(cluster, node, pool)}
    return [pod for pod in cluster.pods_on(node).foreign_pods if pod.uid not in allowed]


def finishing_pods(cluster: ClusterState, node: ManagedNode) -> list[Pod]:
    """The pods that still run on a node which its reservation took from another pool."""
    if not (node.current_pool and node.state and node.state.finishing):
        return []
    return [pod for pod in preexisting_pods(cluster, node, node.current_pool) if not pod.deletion_timestamp]


def left_alone_for(cluster: ClusterState, node: ManagedNode) -> Sequence[Pod]:
    """The GPU pods of namespaces in no pool that keep a reservation from taking a node.

    A pod that came past a burst pool's taint, as a Binding can, is not among them. It gives way like training.
    """
    pods, pool = cluster.pods_on(node).undeclared, node.current_pool
    tainted = pool.obj.status.condition(Type.TAINTED) if pods and isinstance(pool, Burst) else None
    if not (pool and tainted and tainted.status == "True"):
        return pods
    since, taint = tainted.last_transition_time, pool_taint(pool.name)
    return [pod for pod in pods if pod.created <= since or tolerated(taint, pod.tolerations)]
