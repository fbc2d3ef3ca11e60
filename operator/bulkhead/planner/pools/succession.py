"""How a new reservation takes over, in place, the nodes of one that is being deleted.

The successor counts those nodes as its own at once. A node keeps the old name in its label and taint for as long as a
pod selects that name, because a kubelet that restarts kills a pod whose selector no longer matches. Until the last
such label has gone, admission lets new pods use both names, and the old reservation keeps its finalizer.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta

from bulkhead.api import names
from bulkhead.api.nodes import Mode
from bulkhead.api.reservation import InferenceReservation
from bulkhead.planner.records.clock import Clock
from bulkhead.scheduling.model import PodInfo
from bulkhead.scheduling.selectors import Requirement

OVERLAP = timedelta(minutes=10)
"""How long before the deletion a successor may have been created. An older reservation is another SLA class."""


def successors(reservations: Sequence[InferenceReservation]) -> Mapping[str, InferenceReservation]:
    """By the name of each reservation that is being deleted, the oldest reservation that can take its place."""
    found: dict[str, InferenceReservation] = {}
    for old in reservations:
        if deleted := old.metadata.deletion_timestamp:
            for new in reservations:
                if old.created < new.created and deleted - OVERLAP <= new.created and _can_replace(new, old):
                    found.setdefault(old.name, new)
    return found


def suspected_rename(
    new: InferenceReservation, reservations: Iterable[InferenceReservation], clock: Clock
) -> str | None:
    """The live reservation that a new one is a copy of. GitOps tools may create the new name before they prune the old.

    The suspicion lasts for the healing delay.
    """
    for old in reservations if new.metadata.creation_timestamp else ():
        if old.created < new.created and old.spec == new.spec and not old.deleting:
            return None if clock.reached(new.created + new.spec.healing.after) else old.name
    return None


def _can_replace(new: InferenceReservation, old: InferenceReservation) -> bool:
    served = set(old.spec.namespaces)
    return (
        not new.deleting
        and new.spec.nodes.resource == old.spec.nodes.resource
        and (new.spec.mode is Mode.ENFORCE or old.spec.mode is Mode.WARN)
        and old.spec.namespace_selector in (None, new.spec.namespace_selector)
        and (served <= set(new.spec.namespaces) if served or old.spec.namespace_selector else _is_strategic(new))
    )


def _is_strategic(reservation: InferenceReservation) -> bool:
    return not (reservation.spec.namespaces or reservation.spec.namespace_selector)


def selected_pools(pod: PodInfo) -> frozenset[str]:
    """The pools that a pod's node selector or required affinity names."""
    requirements = (requirement for terms in pod.constraints.node_affinity for term in terms for requirement in term)
    return frozenset(
        name for requirement in requirements if requirement[:2] == (names.POOL, "In") for name in requirement.values
    )


def in_any_of(pod: PodInfo, pools: Sequence[str]) -> PodInfo:
    """A pod that selects one of a reservation's names, as admission would leave it now: selecting all of them."""

    def widened(each: Requirement) -> Requirement:
        if each[:2] != (names.POOL, "In") or set(pools).isdisjoint(each.values):
            return each
        return each._replace(values=tuple(sorted({*each.values, *pools})))

    affinity = tuple(tuple(tuple(map(widened, term)) for term in terms) for terms in pod.constraints.node_affinity)
    return pod._replace(constraints=pod.constraints._replace(node_affinity=affinity))
