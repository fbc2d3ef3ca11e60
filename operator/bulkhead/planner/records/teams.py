"""What the operator tells a team, in an annotation on one of the team's quotas.

The pools are cluster-scoped, so no right in a namespace can show them. `bulkhead status -n TEAM` reads this instead.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Final

from bulkhead.api import names

ANNOTATION: Final = f"{names.GROUP}/team"


@dataclass(frozen=True, slots=True)
class TeamLimits:
    """What one burst pool allows the team."""

    pool: str
    resource: str
    max_gpus: int
    must_finish_gpus: int
    guaranteed_gpus: int


@dataclass(frozen=True, slots=True)
class LendingOffer:
    """A reservation that lends to the team or, with `burst_pool`, to the trough work of the team's pool."""

    reservation: str
    burst_pool: str | None
    max_gpus: int
    max_duration: str
    lendable_gpus: int | None
    """None where so many teams may borrow that telling each of every change would flood the API server."""
    active_borrow: str | None = None
    """The borrow by which the burst pool already has such a loan, as namespace/name."""


@dataclass(frozen=True, slots=True)
class TeamSummary:
    limits: tuple[TeamLimits, ...]
    offers: tuple[LendingOffer, ...]
    finishing: tuple[tuple[str, datetime], ...]
    """Each reserved node on which the team's work may finish, and until when."""
