"""Evictions as values. Every phase that wants a pod off its node proposes one of these."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from math import ceil

from bulkhead.planner.records.clock import Clock
from bulkhead.planner.records.pods import LONGEST_GRACE, Pod

_RETRY = timedelta(seconds=2)
_SLACK = timedelta(seconds=2)


class Cause(StrEnum):
    """Why a pod is evicted. `pod_actions.gate` says when each cause is enough."""

    INTRUDER = "Intruder"
    """It is on a reserved node with no right to be there."""
    RECLAIM = "Reclaim"
    """Its loan has ended, or its node was recalled."""
    OVER_LIMIT = "OverLimit"
    """It is trough work that its own team's must-finish work has pushed past the team's maxGpus."""
    DISPLACED = "Displaced"
    """A pod that waits needs its room."""
    FAILOVER = "Failover"
    """The declared failure of the replicas that run now needs its room."""
    DRAIN = "Drain"
    """Its node was reserved, and its time to finish has run out or serving could not preempt it."""
    SCHEDULE = "Schedule"
    """An entry of the reservation's schedule begins."""


@dataclass(frozen=True, slots=True)
class Eviction:
    """A pod that must leave its node within `grace` seconds."""

    pod: Pod
    pool: str
    cause: Cause
    message: str
    grace: int
    force: bool = True
    """Whether to go past a PodDisruptionBudget."""
    waiting: Pod | None = None
    """The waiting pod that gets the room."""

    @property
    def beneficiary(self) -> str:
        """Who gains: a pod, by its namespace and name, or else the pool."""
        return self.waiting.key if self.waiting else self.pool


def leave_by(
    pods: Iterable[Pod],
    deadline: datetime,
    pool: str,
    cause: Cause,
    why: str,
    clock: Clock,
    *,
    respects_pdb: bool = False,
) -> Iterator[Eviction]:
    """Evict with as much of each pod's grace period as the deadline leaves.

    With `respects_pdb`, disruption budgets hold for as long as the pod would still get its whole grace period.
    """
    left = max(1, ceil((deadline - clock.now).total_seconds()))
    for pod in pods:
        if pod.deletion_timestamp is None:
            force = not respects_pdb or clock.reached(deadline - timedelta(seconds=pod.grace))
            if not force:
                clock.reached(clock.now + _RETRY)
            yield Eviction(pod, pool, cause, why, min(pod.grace, left), force)
        elif pod.grace >= LONGEST_GRACE:  # its deletionTimestamp has overflowed, and says nothing
            yield Eviction(pod, pool, cause, why, left)
        elif pod.deletion_timestamp > deadline + _SLACK and pod.grace > 1:
            # Someone else began the deletion, with more time. A shorter grace counts from when they did.
            excess = ceil((pod.deletion_timestamp - deadline).total_seconds())
            yield Eviction(pod, pool, cause, why, max(1, pod.grace - excess))
