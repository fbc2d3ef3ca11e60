"""A reservation's terms for lending."""

from datetime import timedelta
from typing import Annotated, Literal, get_args
from zoneinfo import ZoneInfo

from pydantic import Field

from bulkhead.api.base import Duration, Gpus, Model, Name, PoolName, Rule, between, keyed, unique
from bulkhead.api.nodes import MAX_NAMESPACES

Day = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
DAYS: tuple[Day, ...] = get_args(Day)
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"


def _is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return False
    return True


class Window(Model):
    """Hours in which nodes may be lent. A window belongs to the day on which it starts."""

    days: Annotated[tuple[Day, ...], Field(min_length=1, max_length=7), keyed(), unique()] = DAYS
    """The days on which it starts."""
    start: Annotated[str, Field(pattern=f"^{_CLOCK}$", max_length=5)]
    """The local time at which it opens, as "22:00"."""
    end: Annotated[str, Field(pattern=f"^({_CLOCK}|24:00)$", max_length=5)]
    """The local time at which it closes; on the next day, unless that is later than start."""
    time_zone: Annotated[str, Field(min_length=1, max_length=64)] = "UTC"
    """An IANA time zone, such as Europe/Berlin."""

    rules = (
        Rule(
            "timeZone must be an IANA time zone, such as Europe/Berlin",
            "self.timeZone != 'Local' && !self.timeZone.contains(':') && "
            "timestamp('2026-01-01T00:00:00Z').getHours(self.timeZone) >= 0",
            lambda self: _is_zone(self.time_zone),
        ),
    )


class Lending(Model):
    """The terms on which idle nodes may be borrowed."""

    to: Annotated[tuple[Name, ...], Field(max_length=MAX_NAMESPACES), keyed(), unique()] = ()
    """The namespaces that may borrow."""
    to_pools: Annotated[tuple[PoolName, ...], Field(max_length=16), keyed(), unique()] = ()
    """The burst pools for whose trough work a borrow may be made. This needs mutating admission policies."""
    max_gpus: Gpus
    """The most GPUs on loan at once, counted in whole nodes."""
    max_duration: Duration = timedelta(hours=8)
    """The longest loan."""
    reclaim_within: Duration = timedelta(seconds=60)
    """How soon after a revocation or recall the nodes are empty, and so a borrower's longest grace period."""
    idle_for: Duration = timedelta(minutes=2)
    """How long serving must do without a node before a loan grows onto it."""
    windows: Annotated[tuple[Window, ...], Field(max_length=16)] = ()
    """When nodes may be lent; empty means at any hour."""
    outside_windows: Literal["Deny", "Allow"] = "Deny"
    """Allow lets a one-off borrow run at any hour."""
    max_repeat: Duration | None = None
    """Allows standing borrows, for this long."""
    without_preemption: Literal["Deny", "Allow"] = "Deny"
    """Allow lends DRA devices, and lends to a burst pool, although kube-scheduler cannot preempt for serving: with the
    operator dead, the nodes return only when the loan expires."""

    rules = (
        Rule(
            "name who may borrow, in to or toPools",
            "(has(self.to) && size(self.to) > 0) || (has(self.toPools) && size(self.toPools) > 0)",
            lambda self: bool(self.to or self.to_pools),
        ),
        between("idle_for", "0s", "24h"),
        between("max_duration", "1s", "720h"),
        between("reclaim_within", "1s", "1h"),
        between("max_repeat", "1s", "8784h"),
    )
