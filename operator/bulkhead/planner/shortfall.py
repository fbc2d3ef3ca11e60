"""Why a reservation is short, in words. Each node that it passed over is given the first cause that applies."""

from collections import defaultdict

from bulkhead.api.conditions import count, some
from bulkhead.planner.cluster_state import Seat, Survey
from bulkhead.planner.health import is_whole
from bulkhead.planner.pools import Reservation


def shortfall(survey: Survey, pool: Reservation, gpus: int) -> str:
    demand, choice = pool.demand, pool.choice
    failure = f", after {demand.failure}" if demand.failures else ""
    short = f"Short of {count(gpus, 'GPU')} for a peak of {demand.gpus}{failure}."
    equipped = [seat for seat in survey.seats.values() if seat.node.size(choice.resource)]
    if not equipped:
        return f"{short} No node has {choice.resource}. Check the device plugin, or spec.nodes.resource."
    matching = [seat for seat in equipped if choice.matches(seat.node.labels)]
    if not matching:
        products = {seat.node.labels.get(choice.product_label, "none") for seat in equipped}
        seen = f" The values of {choice.product_label} are: {some(products)}." if choice.products else ""
        return f"{short} No node with {choice.resource} matches spec.nodes.{seen}"
    causes = defaultdict(list)
    for seat in matching:
        if cause := _unfit(survey, pool, seat):
            causes[cause].append(seat.name)
    passed = "; ".join(f"{some(nodes, 3)} ({cause})" for cause, nodes in causes.items())
    parts = (short, passed and f"Not counted: {passed}.", _remedy(pool, matching))
    return " ".join(filter(None, parts))


def _unfit(survey: Survey, pool: Reservation, seat: Seat) -> str | None:
    demand, node, owner = pool.demand, seat.node, seat.owner
    if pool not in seat.matches:
        return "time-sliced, and not listed in spec.nodes.products"
    if not is_whole(node, pool.choice.resource, seat.state.gpus if seat.state and seat.holder is pool else 0):
        return "NotReady" if not node.ready else "cordoned" if node.cordoned else "short of GPUs"
    if node.size(pool.choice.resource) < demand.widest_pod:
        return f"too small for a pod of {demand.widest_pod}"
    for label in (demand.zone_label, demand.fabric_label):
        if label and not node.labels.get(label):
            return f"no label {label}"
    if owner is pool:
        return None
    load = survey.load(seat)
    if isinstance(owner, Reservation):
        return f"held by {owner.name}"
    if load.undeclared:
        return f"busy with GPU pods of {some({pod.namespace for pod in load.undeclared}, 3)}, which no pool lists"
    if load.serving:
        return "busy with another reservation's pods"
    return "busy with training, which Warn mode does not evict" if load.outsiders and not pool.enforced else None


def _remedy(pool: Reservation, matching: list[Seat]) -> str:
    demand = pool.demand
    if all(seat.node.size(pool.choice.resource) < demand.widest_pod for seat in matching):
        return "Split the replica with podsPerReplica, or add larger nodes."
    if demand.zone_label and demand.failures:
        zones = {seat.node.labels.get(demand.zone_label) for seat in matching} - {None, ""}
        if len(zones) <= demand.failures:
            return f"The nodes are in {count(len(zones), 'zone')}: add nodes in another, or change spec.failover."
    within = f" A replica stays within one {demand.fabric_label}." if demand.fabric_label else ""
    return f"Add nodes, widen spec.nodes, or ask for less.{within}"
