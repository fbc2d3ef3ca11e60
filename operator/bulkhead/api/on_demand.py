"""A burst pool that opens and shuts by rule, and the record of each time that it was open."""

from datetime import timedelta
from typing import Annotated, Final, Literal

from pydantic import Field

from bulkhead.api.base import Duration, Model, Time, between

EPISODES_KEPT: Final = 16


class OnDemand(Model):
    """When the pool opens to its teams, and when it shuts again."""

    after_waiting: Duration = timedelta(minutes=10)
    """It opens when a team's GPU pod has waited this long for its other pools."""
    close_after_idle: Duration = timedelta(minutes=15)
    """It shuts when no team's pod has run on it, or waited for it, for this long."""
    max_duration: Duration = timedelta(hours=24)
    """It shuts to new pods after this long. Those that run may finish, and it opens again only once they have."""

    rules = (
        between("after_waiting", "0s", "720h"),
        between("close_after_idle", "1s", "720h"),
        between("max_duration", "1s", "8760h"),
    )


class Episode(Model):
    """One time that an on-demand pool was open."""

    started_at: Time
    """When it opened."""
    cause: Annotated[str, Field(max_length=1024)]
    """The pod that had waited, and for how long."""
    team: str
    """That pod's namespace."""
    owner: str
    """The pool's owner at the time."""
    idle_since: Time | None = None
    """Set while it is open and nothing runs or waits."""
    ended_at: Time | None = None
    """When it shut."""
    reason: Literal["Idle", "MaxDuration", "SpecChanged"] | None = None
    """Why it shut."""
    gpus: int = 0
    """The GPUs that the teams' pods hold on the pool."""
    gpu_hours: float = 0
    """The GPU-hours that they held until countedAt, with those of pods that ran on after the end."""
    counted_at: Time
    """When gpuHours was last brought up to date: at each change of gpus, and every five minutes."""
