"""BurstPool."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from bulkhead.api import names
from bulkhead.api.base import Gpus, Model, Name, Resource, Rule, Time, keyed, unique
from bulkhead.api.nodes import (
    MAX_NAMESPACES,
    NAME_FITS_A_LABEL,
    NO_PROVISIONING_OF_DEVICES,
    Mode,
    NamespaceSelector,
    NodeChoice,
    PoolStatus,
)
from bulkhead.api.on_demand import Episode, OnDemand
from bulkhead.api.provisioning import Provisioning

_SHARE = Rule(
    "mustFinishGpus is a share of maxGpus, so it cannot be larger",
    "self.mustFinishGpus <= self.maxGpus",
    lambda self: self.must_finish_gpus <= self.max_gpus,
)
_GUARANTEE = Rule(
    "guaranteedGpus is a share of maxGpus, so it cannot be larger",
    "self.guaranteedGpus <= self.maxGpus",
    lambda self: self.guaranteed_gpus <= self.max_gpus,
)


class Team(Model):
    """A namespace that may use the pool, and its limits."""

    namespace: Name
    """The team's namespace."""
    max_gpus: Gpus
    """The most GPUs that its pods may ask for at once, borrowed ones aside."""
    must_finish_gpus: Gpus = 0
    """How many of those may run as bulkhead-must-finish, which preempts other training."""
    guaranteed_gpus: Gpus = 0
    """How many of maxGpus the team gets back from other teams when it asks. This needs queue.kueue."""

    rules = (_SHARE, _GUARANTEE)


class TeamSelector(Model):
    """Makes a team of each namespace that has some labels."""

    namespace_selector: NamespaceSelector
    """The teams' namespaces. Whoever may label a namespace may then add a team."""
    max_gpus: Gpus
    """The most GPUs that the pods of each namespace may ask for at once, borrowed ones aside."""
    must_finish_gpus: Gpus = 0
    """How many of those may run as bulkhead-must-finish, which preempts other training."""
    guaranteed_gpus: Gpus = 0
    """How many of maxGpus the team gets back from other teams when it asks. This needs queue.kueue."""

    rules = (_SHARE, _GUARANTEE)


class Kueue(Model):
    """Keep Kueue's objects in step with the pool."""

    flavors_only: bool = False
    """Make ResourceFlavors alone, for those who own their ClusterQueues."""


class Queue(Model):
    """The queue for gang jobs."""

    kueue: Kueue
    """Use Kueue."""


class BurstPoolSpec(Model):
    """The nodes and the teams."""

    mode: Mode = Mode.ENFORCE
    """Warn labels nodes and warns; it never taints, limits or evicts."""
    nodes: NodeChoice = NodeChoice()
    """The pool takes every matching GPU node that no reservation holds."""
    teams: Annotated[tuple[Team, ...], Field(max_length=MAX_NAMESPACES), keyed("namespace"), unique("namespace")] = ()
    """The namespaces that may use the pool."""
    team_selectors: Annotated[tuple[TeamSelector, ...], Field(max_length=16)] = ()
    """Adds teams by their namespaces' labels. A listed team keeps its own limits, and then the first match counts."""
    owner: Annotated[str, Field(max_length=253)] | None = None
    """Whom to ask about the pool. Refusals name the owner."""
    starts_at: Time | None = None
    """No GPU pod is admitted before this time."""
    ends_at: Time | None = None
    """No GPU pod is admitted from this time on. Those that run may finish."""
    queue: Queue | None = None
    """The queue for gang jobs."""
    provisioning: Provisioning | None = None
    """Asks the cluster's autoscaler for the nodes that waiting pods need."""
    on_demand: OnDemand | None = None
    """Keeps the pool shut to its teams until their work has waited. Serving's overflow needs no wait."""

    rules = (
        Rule(
            "onDemand needs an owner, who answers for what the pool costs",
            "!has(self.onDemand) || (has(self.owner) && self.owner != '')",
            lambda self: not self.on_demand or bool(self.owner),
        ),
        Rule(
            "onDemand opens for pods that wait, and a queue holds jobs back before they have pods: set one of the two",
            "!has(self.onDemand) || !has(self.queue)",
            lambda self: not (self.on_demand and self.queue),
        ),
        Rule(
            "endsAt must be after startsAt",
            "!has(self.startsAt) || !has(self.endsAt) || self.startsAt < self.endsAt",
            lambda self: not (self.starts_at and self.ends_at) or self.starts_at < self.ends_at,
        ),
        NO_PROVISIONING_OF_DEVICES,
        Rule(
            "guaranteedGpus is kept by Kueue's queues, which take GPUs back from other teams: "
            "set queue.kueue, without flavorsOnly, or remove it",
            "(has(self.queue) && !self.queue.kueue.flavorsOnly) || "
            "((!has(self.teams) || self.teams.all(team, team.guaranteedGpus == 0)) && "
            "(!has(self.teamSelectors) || self.teamSelectors.all(team, team.guaranteedGpus == 0)))",
            lambda self: not self.has_guarantees or bool(self.queue and not self.queue.kueue.flavors_only),
        ),
        Rule(
            "Bulkhead's Kueue objects cannot limit DRA devices; remove queue or nodes.deviceClass",
            "!has(self.queue) || !has(self.nodes) || !has(self.nodes.deviceClass)",
            lambda self: not (self.queue and self.nodes.device_class),
        ),
    )

    @property
    def namespaces(self) -> tuple[str, ...]:
        return tuple(team.namespace for team in self.teams)

    @property
    def namespace_selectors(self) -> tuple[NamespaceSelector, ...]:
        return tuple(team.namespace_selector for team in self.team_selectors)

    @property
    def has_guarantees(self) -> bool:
        return any(team.guaranteed_gpus for teams in (self.teams, self.team_selectors) for team in teams)

    def is_open(self, now: datetime) -> bool:
        return (not self.starts_at or self.starts_at <= now) and (not self.ends_at or now < self.ends_at)


class BurstPoolStatus(PoolStatus):
    episodes: tuple[Episode, ...] = ()
    """With onDemand, the last 16 times that it was open, oldest first."""


class BurstPool(Resource):
    """GPU nodes for training and other work that can wait, shared by teams under quotas."""

    api_version: Literal["bulkhead.dev/v1alpha1"] = names.API_VERSION
    kind: Literal["BurstPool"] = "BurstPool"
    spec: BurstPoolSpec
    """The nodes and the teams."""
    status: BurstPoolStatus = BurstPoolStatus()
    """What the pool holds now."""

    rules = (NAME_FITS_A_LABEL,)
