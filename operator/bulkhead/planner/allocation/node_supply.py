"""The nodes that an autoscaler has brought each pool with `provisioning`, and whether it may bring more.

A node that comes is annotated with the pool that asked for it. The annotation outlives the pool's status and UID, so a
pool that is restored from Git or a backup does not spend its `maxNodes` again.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from bulkhead.api.provisioning import ProvisioningStatus, Tally
from bulkhead.planner.pools.model import Pool, Reservation
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ADOPTION, ClusterState, ManagedNode
from bulkhead.scheduling.selectors import Selector, matches, matches_all

LAUNCH = timedelta(minutes=15)
"""How long a launch may take. Both autoscalers give a node that long to join."""
_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(minutes=10), timedelta(hours=24)


@dataclass(frozen=True, slots=True)
class Supply:
    """One pool's nodes from the autoscaler."""

    nodes: Sequence[ManagedNode]
    """The nodes that came for the pool and are not leaving, in whichever pool: each is still paid for."""
    arrivals: Sequence[ManagedNode]
    """Those that have just come, and that the pool's status does not list yet."""
    starting: Sequence[ManagedNode]
    """Those that were not yet in use at the last plan, and still have time."""
    room: int
    """How many more nodes `maxNodes` allows."""
    unused: Tally | None
    """How often nodes were of no use, since the pool's spec last changed."""


def supplies(cluster: ClusterState) -> dict[Pool, Supply]:
    pools = [pool for pool in cluster.pools.by_name.values() if pool.obj.spec.provisioning]
    came = {pool: provisioned(cluster, pool) for pool in pools}
    arrivals = {pool: [node for node in came[pool] if _is_unlisted(cluster, pool, node)] for pool in pools}
    if asking := [pool for pool in pools if _awaited(pool) and not pool.failed]:
        counted, pods = {node for nodes in came.values() for node in nodes}, placeholders_by_pool(cluster)
        for node in cluster.nodes.values():
            if not (node.obj.managed.state or node.obj.managed.provisioned_for or node in counted):
                askers = [p for p in asking if len(arrivals[p]) < _awaited(p) and _could_answer(node, p, pods)]
                if askers:
                    pool = max(askers, key=lambda asker: _fits_any(node, pods.get(asker.name, ())))
                    came[pool].append(node)
                    arrivals[pool].append(node)
    return {pool: _supply(cluster, pool, came[pool], arrivals[pool]) for pool in pools}


def _supply(cluster: ClusterState, pool: Pool, came: list[ManagedNode], arrivals: list[ManagedNode]) -> Supply:
    status, starting = stored(pool), list(arrivals)
    if status.starting_nodes and status.last_arrival and not cluster.clock.reached(status.last_arrival + ADOPTION):
        starting += (node for node in came if node.name in status.starting_nodes)
    edited = pool.obj.status.observed_generation != pool.obj.metadata.generation
    return Supply(came, arrivals, starting, _room(pool, came), None if edited else status.unused)


def stored(pool: Pool) -> ProvisioningStatus:
    return pool.obj.status.provisioning or ProvisioningStatus()


def provisioned(cluster: ClusterState, pool: Pool) -> list[ManagedNode]:
    """The nodes that are on record as having come for the pool, in their annotation or in its status."""
    listed = frozenset(stored(pool).nodes)
    return [
        node
        for node in cluster.nodes.values()
        if (node.obj.managed.provisioned_for == pool.name or node.name in listed) and not node.obj.leaving
    ]


def room(cluster: ClusterState, pool: Pool) -> int:
    """How many more nodes the pool may ask for."""
    return _room(pool, provisioned(cluster, pool)) if pool.provisioning else 0


def _room(pool: Pool, came: Sequence[ManagedNode]) -> int:
    return max(0, pool.provisioning.max_nodes - len(came)) if pool.provisioning else 0


def paused_until(cluster: ClusterState, unused: Tally | None) -> datetime | None:
    """The end of the pause that follows nodes which were of no use. None once it is over."""
    if unused is None:
        return None
    until = unused.last_time + min(_LONGEST_PAUSE, _FIRST_PAUSE * (1 << min(max(unused.count - 1, 0), 10)))
    return None if cluster.clock.reached(until) else until


def _is_unlisted(cluster: ClusterState, pool: Pool, node: ManagedNode) -> bool:
    """Whether a node has been annotated ahead of the status. An old one is missing only from a status that was lost."""
    if node.name in stored(pool).nodes:
        return False
    return node.obj.created is not None and cluster.clock.now < node.obj.created + LAUNCH


def _awaited(pool: Pool) -> int:
    status = stored(pool)
    return status.asked_nodes + (status.cancelled.count if status.cancelled else 0)


def _could_answer(node: ManagedNode, pool: Pool, placeholders: Mapping[str, list[Pod]]) -> bool:
    """Whether a node that no pool has claimed is of the kind that a pool asked for, and has joined since.

    One that shows no GPU yet may be any node, unless it has the pool's label. Its autoscaler still counts it as coming.
    """
    status, spec, obj = stored(pool), pool.node_spec, node.obj
    cancelled = status.cancelled.last_time - LAUNCH if status.cancelled else None
    since = min(filter(None, [status.since, cancelled]), default=None)
    if not (since and obj.created and obj.created >= since) or obj.leaving:
        return False
    if node.state:
        return node.state.pinned and node.current_pool is pool
    widest_pod = pool.demand.widest_pod if isinstance(pool, Reservation) else 1
    least = min((pod.gpus(spec.resource) for pod in placeholders.get(pool.name, ())), default=widest_pod)
    return obj.size(spec.resource) >= max(1, least) and spec.matches(obj.labels)


def _fits_any(node: ManagedNode, placeholders: Iterable[Pod]) -> bool:
    return any(
        matches_all(pod.constraints.node_affinity, {**node.obj.labels, **node.obj.managed.labels})
        and all(gpus <= node.obj.size(resource) for resource, gpus in pod.requests.items())
        for pod in placeholders
    )


def placeholders_by_pool(cluster: ClusterState) -> dict[str, list[Pod]]:
    found: dict[str, list[Pod]] = {}
    for there in cluster.snapshot.pods.values():
        for pod in there.placeholders:
            if pod.namespace in cluster.snapshot.exempt and pod.placeholder_of:
                found.setdefault(pod.placeholder_of, []).append(pod)
    return found


def annotations(supplied: Mapping[Pool, Supply]) -> dict[ManagedNode, str]:
    """The nodes that still lack their annotation, each with the name of the pool that it came for."""
    came = ((node, pool) for pool, supply in supplied.items() for node in supply.nodes)
    return {node: pool.name for node, pool in came if not node.obj.managed.provisioned_for}


def matching(cluster: ClusterState, pool: Pool, required: Selector = ()) -> list[ManagedNode]:
    """Today's nodes of the kind that the pool would ask for, whoever holds them."""
    spec = pool.node_spec
    return [
        node
        for node in cluster.nodes.values()
        if node.obj.size(spec.resource) and spec.matches(node.obj.labels) and matches(required, node.obj.labels)
    ]


def node_size(cluster: ClusterState, pool: Pool, widest_pod: int = 1, required: Selector = ()) -> int | None:
    """The GPUs of the next node, if anything tells. Nodes that came before tell best."""
    if pool.provisioning and pool.provisioning.gpus_per_node:
        return pool.provisioning.gpus_per_node
    came = [node for node in provisioned(cluster, pool) if matches(required, node.obj.labels)]
    for nodes in (came, matching(cluster, pool, required)):
        sizes = Counter(gpus for node in nodes if (gpus := node.obj.size(pool.node_spec.resource)) >= widest_pod)
        if sizes:
            return max(sizes, key=lambda gpus: (sizes[gpus], gpus))
    return None
