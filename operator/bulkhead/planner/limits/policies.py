"""Works out, from the pools and the open loans, what the admission policies must know."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping

from bulkhead.api import names
from bulkhead.planner.allocation.assignment import PoolAllocation
from bulkhead.planner.allocation.overflow import overflow_left
from bulkhead.planner.allocation.placeholders import uses_karpenter
from bulkhead.planner.borrows.step import BorrowPlan
from bulkhead.planner.fit.replicas import domains_with_room
from bulkhead.planner.limits.quotas import has_a_queue
from bulkhead.planner.limits.usual_pools import usual_limits
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.records.admission import AdmissionConfig, ExclusiveRoom, PoolRules
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling.selectors import HOSTNAME, NODE_NAME
from bulkhead.scheduling.volumes import Storage

_HARDWARE_LABELS = (
    names.GPU_PRODUCT,
    "node.kubernetes.io/instance-type",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "amd.com/gpu.product-name",
)
"""The node labels by which pods usually ask for a kind of GPU."""
_MOST_LISTED = 200
"""The most hostnames of a reservation, and the most volume claims, that the policies list."""


def admission_config(
    cluster: ClusterState,
    allocations: Mapping[Pool, PoolAllocation],
    borrow_plan: BorrowPlan,
    miscounted: Container[str],
) -> AdmissionConfig:
    """`miscounted` has the namespaces whose quotas have missed a pod."""
    pools, now = cluster.pools, cluster.clock.now
    return AdmissionConfig(
        pools=tuple(
            _pool_rules(cluster, pool, label, allocations[pool], miscounted)
            for label, pool in sorted(pools.by_label.items())
        ),
        loans=tuple(borrow_plan.open),
        closed=frozenset(pool.name for pool in pools.bursts if not pool.obj.spec.is_open(now)),
        full=frozenset(pool.name for pool in pools.reservations if _overflow_is_full(cluster, pool, allocations)),
        at_limit=frozenset(
            (namespace, pool)
            for (namespace, _), limit in usual_limits(cluster).items()
            for pool in limit.pools
            if limit.is_reached
        ),
        nonpreempting=frozenset(p.name for p in pools.reservations if _has_outranked_replicas(cluster, p, allocations)),
        node_labels=tuple(_node_labels(cluster)),
        outside_claims=tuple(sorted(_outside_claims(cluster))[:_MOST_LISTED]),
        gpu_nodes_only=_has_gpu_nodes_only(cluster),
        outside_resources=pools.outside_resources,
        exclusive_rooms=tuple(sorted(_exclusive_rooms(cluster, allocations))),
        exempt=cluster.snapshot.exempt,
        mutation=cluster.snapshot.mutation,
        karpenter=cluster.snapshot.karpenter,
        provisioned=frozenset(p.name for p in pools.by_name.values() if _is_delayed(cluster, p, allocations[p])),
    )


def _is_delayed(cluster: ClusterState, pool: Pool, allocation: PoolAllocation) -> bool:
    """Whether a pool's pods get their scale-up delay at admission.

    A pinned node is of use without the operator. So there serving's pods get the delay only from a live operator.
    """
    is_pinned = isinstance(pool, Reservation) and any(node.is_pinned for node in allocation.nodes)
    return pool.provisioning is not None and not uses_karpenter(cluster, pool) and not is_pinned


def _pool_rules(
    cluster: ClusterState, pool: Pool, label: str, allocation: PoolAllocation, miscounted: Container[str]
) -> PoolRules:
    """A successor has the same rules under each former name, but its overflow only once."""
    term = pool.obj.spec if isinstance(pool, Burst) else None
    overflow = cluster.pools.overflow_of(pool) if isinstance(pool, Reservation) else None
    stay = pool.obj.spec.failover.replace_after if isinstance(pool, Reservation) else None
    backed = cluster.snapshot.devices.backed_by(pool.node_spec.device_class)
    on_demand = isinstance(pool, Burst) and pool.on_demand is not None
    lending = (lender.obj.spec.lending for lender in cluster.pools.reservations)
    may_borrow = isinstance(pool, Burst) and pool.enforced and not on_demand and label == pool.name
    return PoolRules(
        name=label,
        reserved=isinstance(pool, Reservation),
        enforced=pool.enforced,
        resource=pool.node_spec.resource,
        namespaces=_admitted_namespaces(cluster, pool, miscounted),
        overflow=overflow.name if overflow and label == pool.name else None,
        starts_at=term.starts_at if term else None,
        ends_at=term.ends_at if term else None,
        owner=term.owner if term else None,
        stays_for=None if stay is None else int(stay.total_seconds()),
        on_demand=on_demand,
        borrows=may_borrow and any(terms and label in terms.to_pools for terms in lending),
        fabric_label=pool.node_spec.fabric_label if isinstance(pool, Reservation) else None,
        packs_by=pool.packs_by if isinstance(pool, Reservation) else None,
        other_resources=(*allocation.offered(pool.other_resources), *filter(None, [backed])),
    )


def _admitted_namespaces(cluster: ClusterState, pool: Pool, miscounted: Container[str]) -> tuple[str, ...]:
    """A selected team gets in only once its quotas are counted, because its first Job may arrive with its namespace."""
    if not (isinstance(pool, Burst) and pool.enforced and pool.members.selected):
        return pool.namespaces
    seen, counted = cluster.snapshot.observed.admission, cluster.snapshot.counted
    admitted = (rules.namespaces for rules in (seen.pools if seen else ()) if rules.name == pool.name)

    def is_limited(namespace: str) -> bool:
        if seen and namespace in miscounted:  # A new operator cannot yet tell which teams are in already.
            return False
        if pool.node_spec.device_class:
            return bool(counted.get((namespace, names.DEVICE_QUOTA)))
        total = counted.get((namespace, names.BURST_CLASS)) or has_a_queue(cluster, namespace)
        return bool(total and counted.get((namespace, names.MUST_FINISH_CLASS)))

    waiting = {namespace for namespace in set(pool.members.selected).difference(*admitted) if not is_limited(namespace)}
    return tuple(namespace for namespace in pool.namespaces if namespace not in waiting) if waiting else pool.namespaces


def _exclusive_rooms(cluster: ClusterState, allocations: Mapping[Pool, PoolAllocation]) -> Iterator[ExclusiveRoom]:
    """A replica counts only once its nodes are labelled, or its leader could land in a domain that is too small."""
    for pool in (pool for pool in cluster.pools.reservations if pool.enforced and not pool.failed):
        exclusive = [peak for peak in pool.demand.workloads if peak.exclusive]
        for peak in exclusive:
            wanted = sum(p.replicas for p in exclusive if (p.peers, p.topology_key) == (peak.peers, peak.topology_key))
            lacking = max(0, wanted - len(domains_with_room(allocations[pool].nodes, peak.topology_key)))
            yield ExclusiveRoom(peak.peers, peak.name, pool.name, max(0, peak.replicas - lacking))


def _node_labels(cluster: ClusterState) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """For each pool, the labels that tell its nodes from others, with the values that its nodes can have.

    Admission does not pin a pod to a pool that these rule out. The spec gives some of them, and a reservation's nodes
    give more. A burst pool's do not, since an autoscaler may bring it nodes of any kind that its spec allows.
    """
    for pool in sorted(cluster.pools.by_name.values(), key=lambda pool: pool.name):
        spec = pool.node_spec
        allowed = _labels_of_its_nodes(cluster, pool) if isinstance(pool, Reservation) and _is_choosy(pool) else {}
        allowed |= {
            requirement.key: set(requirement.values)
            for requirement in spec.selector.match_expressions
            if requirement.operator == "In"
        }
        allowed |= {key: {value} for key, value in spec.selector.match_labels.items()}
        allowed |= {spec.product_label: set(spec.products)} if spec.products else {}
        for label in (pool.name, *(pool.former_names if isinstance(pool, Reservation) else ())):
            yield from ((label, key, tuple(sorted(values))) for key, values in sorted(allowed.items()))


def _is_choosy(pool: Reservation) -> bool:
    """Whether a pod that asks for one of its resources could also find that on a node which it cannot hold."""
    return bool(pool.node_spec.products or pool.node_spec.selector.labels or pool.other_resources)


def _labels_of_its_nodes(cluster: ClusterState, pool: Reservation) -> dict[str, set[str]]:
    """The labels of which a GPU node that the spec rules out has a value of its own, with the matching nodes' values.

    They are the usual hardware labels, and those by which a workload asks for such a node. An empty value stands for
    a label that no matching node has.
    """
    outside = (workload.controller for workload in pool.all_workloads if workload.outside)
    selectors = (terms for made in outside if made for terms in made.pod.constraints.node_affinity)
    asked = {rule.key for terms in selectors for term in terms for rule in term} - {NODE_NAME}
    if len(cluster.nodes) > _MOST_LISTED:
        asked.discard(HOSTNAME)
    matching, others = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    nodes, resource = cluster.nodes.values(), pool.node_spec.resource
    for node in nodes if HOSTNAME in asked else (example for example, _ in cluster.alike(nodes)):
        for key in node.obj.labels.keys() & {*_HARDWARE_LABELS, *asked} if node.obj.capacity else ():
            (matching if pool in node.matches and node.obj.size(resource) else others)[key].add(node.obj.labels[key])
    telling = [key for key, values in others.items() if values - matching[key]]
    return {key: matching[key] or {""} for key in telling if matching[key] or key in asked}


def _outside_claims(cluster: ClusterState) -> Iterator[tuple[str, str]]:
    storage = cluster.snapshot.storage or Storage()
    choosy = {pool for pool in cluster.pools.reservations if _is_choosy(pool)}
    for (namespace, name), claim in storage.claims.items() if choosy else ():
        for pool in choosy.intersection(cluster.pools.serving.get(namespace, ())):
            if not pool.discovery.could_use(pool.obj, storage.volumes.get(claim.volume, ())):
                yield from ((label, f"{namespace}/{name}") for label in (pool.name, *pool.former_names))


def _has_gpu_nodes_only(cluster: ClusterState) -> bool:
    """A node with a taint of somebody else's does not count, unless that taint only tells of the node's state."""

    def is_elsewhere(node: ManagedNode) -> bool:
        is_open = all(taint.key.startswith("node.kubernetes.io/") for taint in node.obj.foreign_taints)
        return is_open and not any(node.obj.size(pool.node_spec.resource) for pool in node.matches)

    return not any(is_elsewhere(node) for node, _ in cluster.alike(cluster.nodes.values()))


def _has_outranked_replicas(
    cluster: ClusterState, pool: Reservation, allocations: Mapping[Pool, PoolAllocation]
) -> bool:
    """Whether serving pods from before the mutation still run, which a new pod of the serving class could preempt."""
    if not (cluster.snapshot.mutation and pool.enforced):
        return False
    nodes = (*allocations[pool].nodes, *allocations[pool].incoming)
    return any(
        kind.info.priority < names.PRIORITIES[names.SERVING_CLASS]
        and cluster.serves(kind, pool)
        and any(map(kind.info.request, (pool.node_spec.resource, *pool.other_resources)))
        and not kind.info.terminating
        for mix in {id(node.pods.kinds): node.pods.kinds for node in nodes}.values()
        for kind in mix
    )


def _overflow_is_full(cluster: ClusterState, pool: Reservation, allocations: Mapping[Pool, PoolAllocation]) -> bool:
    left = overflow_left(cluster, pool, allocations)
    smallest = min((replica.gpus_per_pod for replica in pool.demand.replicas), default=1)
    return left is not None and smallest > left
