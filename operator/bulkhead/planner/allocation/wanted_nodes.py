"""The nodes that a pool lacks: for a reservation by its demand, for a burst pool by its waiting pods."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import filterfalse, islice
from typing import NamedTuple

from bulkhead.api.reservation import Unit
from bulkhead.planner.allocation import node_supply
from bulkhead.planner.allocation.assignment import PoolAllocation
from bulkhead.planner.demand.peak import Demand, Shape
from bulkhead.planner.fit.serving_pods import ServingPods
from bulkhead.planner.fit.waiting_work import WaitingWork
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.records.actions import Machine
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ADOPTION, ClusterState, ManagedNode
from bulkhead.planner.state.node_pods import gpus_of
from bulkhead.scheduling import volumes
from bulkhead.scheduling.model import PodInfo
from bulkhead.scheduling.selectors import Requirement, Selector, matches

PROVIDERS_LABELS = (
    "topology.kubernetes.io/",
    "node.kubernetes.io/instance-type",
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "karpenter.",
)
"""Prefixes of the labels that an autoscaler knows of a node before it exists. Others may be added only later."""
_NEW_ZONE = ":new"
"""Begins the name of a zone that has no node yet. No real label can have it."""


class WantedNode(NamedTuple):
    """A node to ask for."""

    gpus: int
    requirements: Selector = ()
    machine: Machine = Machine()


def is_for(pool: Reservation, pod: Pod) -> bool:
    """Whether a serving pod needs this reservation's kind of node, and not other hardware."""
    reservation = pool.discovery.reservation_of(pod.info)
    return reservation is not None and reservation.name == pool.name


def for_reservation(
    cluster: ClusterState,
    pool: Reservation,
    allocation: PoolAllocation,
    serving: ServingPods,
    starting: Sequence[ManagedNode],
    most: int,
) -> list[WantedNode]:
    """The first `most` nodes that a reservation lacks, were the starting nodes not there."""
    if not (allocation.shortfall or allocation.judged_by_pods or allocation.costly or allocation.renewing):
        return []
    demand, resource = pool.demand, pool.node_spec.resource
    needs = {_launch_requirements(workload.pod) for workload in serving.demand.workloads}
    common = tuple(sorted(set.intersection(*map(set, needs)))) if needs else ()
    gpus = node_supply.node_size(cluster, pool, demand.widest_pod, common)
    size, unmet, unanswered = gpus or demand.widest_pod, list[Selector](), _is_unanswered(cluster, pool)
    lacking: list[tuple[int, Selector]] = []
    if allocation.shortfall or allocation.judged_by_pods:
        today = node_supply.matching(cluster, pool, common)
        fleet = {node: shape for node, shape in allocation.fleet.items() if node not in starting}
        unmet = _unmet(cluster, pool, fleet, needs)
        if len(needs) > 1:  # Only a node that suits a workload shows what more of its kind would be worth.
            suited = [node for node, _ in cluster.alike(today) if serving.misfits(node, size) < 1]
            lacking = _like_todays(serving, fleet, size, suited, most)
        if len(needs) <= 1 or not (lacking or unmet):
            lacking = _lacking(cluster, pool, allocation, serving, fleet, gpus, today, most)
        if not unanswered:  # The node with the stricter needs may do for the others too.
            unmet = [required for required in unmet if not any(set(required) < set(stricter) for stricter in unmet)]
            del lacking[: len(unmet)]
    # A new node takes the place of one with training only if the two are alike.
    for node in (*(node for node in allocation.costly if node.obj.size(resource) == gpus), *allocation.renewing):
        own = _met_by(node, (*needs, *map(_launch_requirements, serving.restarts_from(node))))
        lacking.append((node.obj.size(resource), (*own, *_place(demand, demand.shape(0, node.obj.labels)))))
    special, plain = [(size, required) for required in unmet], [(gpus, (*common, *more)) for gpus, more in lacking]
    wanted = plain + special if unanswered else special + plain
    machines = {size: _machine(cluster, pool, serving, size) for size in {size for size, _ in wanted}}
    return [WantedNode(size, tuple(sorted(set(required))), machines[size]) for size, required in wanted[:most]]


def _unmet(
    cluster: ClusterState, pool: Reservation, fleet: Collection[ManagedNode], needs: set[Selector]
) -> list[Selector]:
    """What only some pods require, such as the zone of their volume, and no node within reach offers them."""
    resource = pool.node_spec.resource
    used = {node: gpus_of(cluster.pods_on(node).serving, resource) for node in fleet}
    least, below_peak = dict.fromkeys(needs if len(needs) > 1 else (), 0), pool.demand.gpus - sum(used.values())
    for pod in cluster.waiting.get(pool, ()):
        own = _launch_requirements(volumes.resolve(pod.info, cluster.snapshot.storage))
        if own and own not in needs and pod.gpus(resource) <= below_peak and is_for(pool, pod):
            least[own] = pod.gpus(resource)

    def is_offered(required: Selector) -> bool:
        roomy = (node for node in fleet if used[node] + least[required] <= node.obj.size(resource))
        return any(matches(required, node.obj.labels) for node in roomy)

    return sorted(filterfalse(is_offered, least))


def _is_unanswered(cluster: ClusterState, pool: Pool) -> bool:
    """Whether no node has come for so long that what the pool asks for may not exist."""
    status = node_supply.stored(pool)
    since = status.last_arrival or status.since
    return bool(status.asked_nodes and since and cluster.clock.reached(since + ADOPTION))


def _met_by(node: ManagedNode, needs: Iterable[Selector]) -> Selector:
    """The requirements of each workload or pod that a node suits."""
    return tuple(rule for required in needs if matches(required, node.obj.labels) for rule in required)


def _like_todays(
    serving: ServingPods, fleet: Mapping[ManagedNode, Shape], gpus: int, suited: Sequence[ManagedNode], most: int
) -> list[tuple[int, Selector]]:
    """More nodes like the suited ones, judged by the real pods."""
    demand, examples = serving.demand, {serving.shape(node, gpus): node for node in suited}
    needs = {_launch_requirements(workload.pod) for workload in demand.workloads}
    held = Counter(serving.shape(node, shape.gpus) for node, shape in fleet.items())
    shapes = _most_helpful(demand, held, set(examples), most) if examples else []
    return [(gpus, (*_met_by(examples[shape], needs), *_place(demand, shape))) for shape in shapes]


def _lacking(
    cluster: ClusterState,
    pool: Reservation,
    allocation: PoolAllocation,
    serving: ServingPods,
    fleet: Mapping[ManagedNode, Shape],
    gpus: int | None,
    today: Sequence[ManagedNode],
    most: int,
) -> list[tuple[int, Selector]]:
    """Nodes like today's. Where a size, a zone or a fabric is unknown, one node is asked for first to show it."""
    demand, judged = pool.demand, serving.demand if allocation.judged_by_pods else pool.demand
    held = Counter(fleet.values())
    if allocation.judged_by_pods:
        held = Counter(serving.shape(node, shape.gpus) for node, shape in fleet.items())
    if not judged.missing_after_failure(held):
        return []
    if gpus is None or (not today and (demand.zone_label or demand.fabric_label)):
        return [(gpus or demand.widest_pod, ())]
    examples = [node for node, _ in cluster.alike(today)]
    if allocation.judged_by_pods:
        if suited := [node for node in examples if not serving.misfits(node, gpus)]:
            return _like_todays(serving, fleet, gpus, suited, most)
        held = Counter(shape for node, shape in fleet.items() if not serving.misfits(node, shape.gpus))
    places = {demand.shape(gpus, node.obj.labels) for node in examples} or {Shape(gpus)}
    zones, fabrics = sorted({shape.zone for shape in places} - {""}), sorted({shape.fabric for shape in places} - {""})
    if zones and _may_choose(cluster, demand.zone_label):
        new_zones = range(demand.failures + 1 - len(zones))
        places |= {min(places)._replace(zone=f"{_NEW_ZONE}-{number}") for number in new_zones}
    shapes = _most_helpful(demand, held.copy(), places, most)
    known = [(gpus, _place(demand, shape)) for shape in shapes if not shape.zone.startswith(_NEW_ZONE)]
    if demand.zone_label and len(known) < len(shapes):
        return [*known, (gpus, (Requirement(demand.zone_label, "NotIn", tuple(zones)),))]
    exclusive = sum(peak.replicas for peak in demand.workloads if peak.exclusive)
    too_few = exclusive and 0 < len(fabrics) < exclusive + (0 if demand.unit is Unit.NODE else demand.failures)
    label = demand.fabric_label
    if label and too_few and _may_choose(cluster, label) and demand.missing_after_failure(held + Counter(shapes)):
        return [*known, (gpus, (Requirement(label, "NotIn", tuple(fabrics)),))]
    return known


def _may_choose(cluster: ClusterState, label: str | None) -> bool:
    """Whether a `NotIn` on a label gets a true value. Karpenter invents one for a label that no NodePool defines."""
    snapshot, known = cluster.snapshot, bool(label and label.startswith(PROVIDERS_LABELS))
    return known or not snapshot.karpenter or any(key == label for key, _ in snapshot.karpenter_labels)


def _most_helpful(demand: Demand, fleet: Counter[Shape], places: set[Shape], most: int) -> list[Shape]:
    """Add nodes to the fleet one at a time, each where it helps most, and keep those up to the last that helped."""

    def missing(*more: Shape) -> tuple[int, int]:
        return demand.missing_after_failure(larger := fleet + Counter(more)), demand.missing(larger)

    def rank(shape: Shape) -> tuple[object, ...]:
        in_zone = sum(held.gpus * nodes for held, nodes in fleet.items() if held.zone == shape.zone)
        in_fabric = sum(held.gpus * nodes for held, nodes in fleet.items() if held.fabric == shape.fabric)
        is_filled = 0 < exclusive <= in_fabric  # It holds its one replica, so the other domains come first.
        return (
            missing(shape),
            in_zone,
            in_fabric if is_filled else -in_fabric,
            shape.zone.startswith(_NEW_ZONE),
            shape[:3],
        )

    exclusive = max((peak.replica.gpus for peak in demand.workloads if peak.exclusive), default=0)
    added: list[Shape] = []
    best, useful = missing(), 0
    while len(added) < most and best[0]:
        added.append(min(places, key=rank))
        fleet[added[-1]] += 1
        if (now := missing()) < best:
            best, useful = now, len(added)
    return added[:useful]


def _place(demand: Demand, shape: Shape) -> Selector:
    labels = ((demand.zone_label, shape.zone), (demand.fabric_label, shape.fabric))
    return tuple(Requirement(key, "In", (value,)) for key, value in dict.fromkeys(labels) if key and value)


def _machine(cluster: ClusterState, pool: Reservation, serving: ServingPods, gpus: int) -> Machine:
    """The CPU and memory of the pods that would fill a node's GPUs, or of as many as fit today's nodes.

    No such node may exist. So once a request has gone unanswered, the smallest pod has to do.
    """
    demand = serving.demand
    workloads = [workload for workload in demand.workloads if workload.replica.gpus_per_pod <= gpus]
    if _is_unanswered(cluster, pool):
        return min((_machine_of(workload.pod) for workload in workloads), default=Machine())
    today = {serving.shape(node, gpus).classes[0] for node, _ in cluster.alike(node_supply.matching(cluster, pool))}
    machines = [Machine()]
    for workload in workloads:
        index, replica = demand.filters.index[workload.pod], workload.replica
        slots = max((demand.filters.slots(node_class, index) for node_class in today), default=0)
        pods = min(slots or gpus // replica.gpus_per_pod, workload.replicas * replica.pods)
        machines.append(Machine(*(pods * amount for amount in _machine_of(workload.pod))))
    return Machine(*map(max, zip(*machines, strict=True)))


def for_burst_pool(
    cluster: ClusterState, pool: Burst, work: WaitingWork, pods: Sequence[Pod], most: int
) -> list[WantedNode]:
    """The first `most` nodes that these waiting pods would fill."""
    resource = pool.node_spec.resource
    if not (kinds := work.without_room(pods) if pods else None):
        return []
    widest = max(kinds, key=lambda pod: pod.request(resource))
    known = node_supply.node_size(cluster, pool, widest.request(resource), _launch_requirements(widest))
    gpus = known or widest.request(resource)
    if not work.has_nodes:  # With no node to judge by, any pod may be one that no node could run. One node shows.
        fitting = [pod for pod in kinds if pod.request(resource) <= gpus]
        asks = sorted({(_launch_requirements(pod), _machine_of(pod)) for pod in fitting})
        if not known or len(asks) > 1:
            modest = sorted(dict(reversed(asks)).items())[: most if _is_unanswered(cluster, pool) else 1]
            return [WantedNode(gpus, required, machine) for required, machine in modest]
    nodes = islice(packed(kinds, resource, gpus), most)
    return [WantedNode(gpus, required, max(map(_machine_of, placed))) for required, placed in nodes]


def packed(kinds: Mapping[PodInfo, int], resource: str, gpus: int) -> Iterator[tuple[Selector, list[PodInfo]]]:
    """Fill one node after another, widest pods first. Yields each node's requirements, and the kinds of pod on it."""
    left = +Counter({pod: number for pod, number in kinds.items() if 0 < pod.request(resource) <= gpus})
    order = sorted(left, key=lambda pod: (-pod.request(resource), pod))
    needs = {pod: {requirement.key: requirement for requirement in _launch_requirements(pod)} for pod in order}
    while order := [pod for pod in order if left[pod]]:
        free, required, placed = gpus, dict[str, Requirement](), []
        for pod in order:
            agrees = all(required.get(key, requirement) == requirement for key, requirement in needs[pod].items())
            if agrees and (number := min(left[pod], free // pod.request(resource))):
                left[pod] -= number
                free -= number * pod.request(resource)
                required |= needs[pod]
                placed.append(pod)
        yield tuple(sorted(required.values())), placed


def _launch_requirements(pod: PodInfo) -> Selector:
    """What a pod, and its volumes, require of the labels that an autoscaler chooses."""
    selectors = (*pod.constraints.node_affinity, *pod.constraints.volume_affinity)
    certain = (requirement for terms in selectors if len(terms) == 1 for requirement in terms[0])
    return tuple(sorted({requirement for requirement in certain if requirement.key.startswith(PROVIDERS_LABELS)}))


def _machine_of(pod: PodInfo) -> Machine:
    return Machine(pod.request("cpu"), pod.request("memory"))
