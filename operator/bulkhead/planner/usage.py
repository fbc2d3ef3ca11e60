"""What each GPU is doing. The node map and the metrics count alike, because both count here."""

from collections import Counter
from enum import StrEnum

from bulkhead.planner.admission import KNOWN_GPUS
from bulkhead.planner.cluster_state import Seat, Survey, gpus_of


class State(StrEnum):
    SERVING = "serving"
    SPARE = "spare"
    IDLE = "idle"
    LENT = "lent"
    TRAINING = "training"
    UNAVAILABLE = "unavailable"
    """On a node that is NotReady, cordoned but empty, or short of them."""


def resource_of(seat: Seat) -> str | None:
    """The resource that is counted on a node: its pool's, or else the GPU that it has most of."""
    if seat.holder:
        return seat.holder.choice.resource
    known = (each for each in seat.node.capacity if each.startswith(KNOWN_GPUS))
    return max(known, key=seat.node.size, default=None)


def on_node(survey: Survey, seat: Seat) -> Counter[State]:
    """Each of a node's GPUs, in exactly one state. All of a lent node's are lent, whether or not they are in use."""
    node, resource = seat.node, resource_of(seat)
    if resource is None:
        return Counter()
    size = max(node.size(resource), seat.state.gpus if seat.state else 0)
    if not node.ready:
        return +Counter({State.UNAVAILABLE: size})
    load = survey.load(seat)
    serving = min(size, gpus_of(load.serving, resource))
    training = min(size - serving, load.used(resource) - gpus_of((*load.serving, *load.borrowers), resource))
    used = serving + training
    lent = seat.name in survey.lent
    free = max(0, (node.allocatable.get(resource, 0) if lent else node.usable(resource)) - used)
    rest = State.LENT if lent else State.SPARE if seat.spare and seat.holder is seat.owner else State.IDLE
    return +Counter(
        {State.SERVING: serving, State.TRAINING: training, rest: free, State.UNAVAILABLE: size - used - free}
    )
