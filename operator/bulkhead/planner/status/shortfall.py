"""Why a reservation is short, in words. Each node that it passed over is given the first cause that applies."""

from collections import defaultdict

from bulkhead.api.conditions import count, some
from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.state import gpu_labels, usage
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.planner.state.preexisting import left_alone_for


def shortfall(cluster: ClusterState, pool: Reservation, allocation: Allocation) -> str:
    gpus = allocation.pools[pool].shortfall
    demand, choice = pool.demand, pool.node_spec
    failure = f", after {demand.failure}" if demand.failures else ""
    short = f"Short of {count(gpus, 'GPU')} for a peak of {demand.gpus}{failure}."
    equipped = [node for node in cluster.nodes.values() if node.obj.size(choice.resource)]
    if not equipped and choice.device_class:
        return f"{short} No ResourceSlice has a device of {choice.device_class}. Check its DRA driver."
    if not equipped:
        return f"{short} No node has {choice.resource}. Check the device plugin, or spec.nodes.resource."
    matching = [node for node in equipped if choice.matches(node.obj.labels)]
    if not matching:
        products = {node.obj.labels.get(choice.product_label, "none") for node in equipped}
        seen = f" The values of {choice.product_label} are: {some(products)}." if choice.products else ""
        return f"{short} No node with {choice.resource} matches spec.nodes.{seen}"
    causes = defaultdict(list)
    for node in matching:
        if cause := _unfit(cluster, pool, node, allocation):
            causes[cause].append(node.name)
    passed = "; ".join(f"{some(nodes, 3)} ({cause})" for cause, nodes in causes.items())
    parts = (short, passed and f"Not counted: {passed}.", _remedy(pool, matching))
    return " ".join(filter(None, parts))


def _unfit(cluster: ClusterState, pool: Reservation, node: ManagedNode, allocation: Allocation) -> str | None:
    demand, obj, desired_pool = pool.demand, node.obj, allocation.desired_pools.get(node)
    if pool not in node.matches:
        return f"{gpu_labels.unwanted_slices(obj, pool.node_spec)}: spec.nodes asks for whole GPUs"
    if fault := usage.fault(node, pool.node_spec.resource):
        return fault
    if obj.size(pool.node_spec.resource) < demand.widest_pod:
        return f"too small for a pod of {demand.widest_pod}"
    for label in (demand.zone_label, *demand.topology_keys):
        if label and not obj.labels.get(label):
            return f"no label {label}"
    if desired_pool is pool:
        return None
    if node.is_pinned and node.current_pool:
        return f"pinned to {node.current_pool.name}, whose label it came with"
    if refusal := cluster.snapshot.refused_nodes.get(node.name):
        return f"its labels cannot be changed: {refusal}"
    serving, gpus = allocation.serving[pool], obj.size(pool.node_spec.resource)
    if serving.misfits(node, gpus) == 1:
        return f"no serving pod fits: {serving.why_unusable(node, gpus)}"
    if lesser := serving.gpus.why_no_spare(node):
        return lesser
    pods = cluster.pods_on(node)
    if isinstance(desired_pool, Reservation):
        return f"held by {desired_pool.name}"
    if undeclared := left_alone_for(cluster, node):
        return f"busy with GPU pods of {some({pod.namespace for pod in undeclared}, 3)}, which no pool lists"
    if pods.serving:
        return "busy with another reservation's pods"
    if pods.foreign_pods and allocation.pools[pool].waits_until:
        return "left to training while a new node is awaited"
    if pods.foreign_pods and pool.copy_of:
        return f"busy with training, which is left alone for healing.after in case this renames {pool.copy_of}"
    return "busy with training, which Warn mode does not evict" if pods.foreign_pods and not pool.enforced else None


def _remedy(pool: Reservation, matching: list[ManagedNode]) -> str:
    demand = pool.demand
    if all(node.obj.size(pool.node_spec.resource) < demand.widest_pod for node in matching):
        return "Split the replica with podsPerReplica, or add larger nodes."
    if demand.zone_label and demand.failures:
        zones = {node.obj.labels.get(demand.zone_label) for node in matching} - {None, ""}
        if len(zones) <= demand.failures:
            return f"The nodes are in {count(len(zones), 'zone')}: add nodes in another, or change spec.failover."
    rules = (
        f"A replica of {peak.name} takes a whole {peak.topology_key}."
        if peak.exclusive
        else f"A replica stays within one {peak.topology_key}."
        for peak in demand.workloads
        if peak.topology_key
    )
    return " ".join(("Add nodes, widen spec.nodes, or ask for less.", *list(dict.fromkeys(rules))[:3]))
