"""BreakGlassBorrow."""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from bulkhead.api import names
from bulkhead.api.base import MAX_GPUS, Duration, Model, PoolName, Resource, Rule, Time, between
from bulkhead.api.conditions import Status

HISTORY = 32

User = Annotated[str, Field(min_length=1, max_length=320)]
Comment = Annotated[str, Field(max_length=1024)]


class Phase(StrEnum):
    PENDING = "Pending"
    APPROVED = "Approved"
    ACTIVE = "Active"
    RECLAIMING = "Reclaiming"
    FINISHED = "Finished"


class Ending(StrEnum):
    EXPIRED = "Expired"
    REVOKED = "Revoked"
    RECALLED = "Recalled"
    DENIED = "Denied"
    LAPSED = "Lapsed"
    REFUSED = "Refused"
    EXTENDED = "Extended"


class BorrowSpec(Model):
    """What is asked for. It cannot be changed."""

    reservation: PoolName
    """The InferenceReservation to borrow from."""
    gpus: Annotated[int, Field(ge=1, le=MAX_GPUS)]
    """The most GPUs. They are rounded up to whole nodes, and charged so."""
    min_gpus: Annotated[int, Field(ge=0, le=MAX_GPUS)] | None = None
    """The fewest GPUs with which the loan starts; gpus unless set. With 0 it outlasts a recall of all its nodes."""
    burst_pool: PoolName | None = None
    """Borrows for the bulkhead-trough pods of all this pool's teams, which need no label or edit."""
    duration: Duration
    """How long, from activation. A closing window cuts it short."""
    reason: Annotated[str, Field(min_length=1, max_length=1024)]
    """Why, for the approver and the record."""
    checkpointable: bool
    """The requester's word that the work can yield at any time."""
    requested_by: User
    """The Kubernetes user who asks, as `kubectl auth whoami` prints it."""
    start_within: Duration = timedelta(hours=1)
    """A borrow that is not Active by then lapses. A standing borrow need only be approved by then."""
    repeat_until: Time | None = None
    """Makes a standing borrow: approved once, and lent again until then, in each window if there are any."""
    extendable_to: Duration | None = None
    """Its pods may run on through approved extensions, up to this in all. A dead operator leaves them until then."""
    extends: PoolName | None = None
    """Makes an extension: the nodes of this Active borrow, for `duration` from that borrow's end."""

    rules = (
        Rule("a borrow's spec cannot be changed; create another borrow", "self == oldSelf"),
        Rule(
            "checkpointable must be true: a job that cannot yield cannot borrow",
            "self.checkpointable",
            lambda self: self.checkpointable,
        ),
        Rule(
            "minGpus cannot be larger than gpus",
            "!has(self.minGpus) || self.minGpus <= self.gpus",
            lambda self: self.least_gpus <= self.gpus,
        ),
        between("duration", "1s", "720h"),
        between("start_within", "1s", "720h"),
        between("extendable_to", "1s", "720h"),
        Rule(
            "extendableTo includes duration, so it cannot be shorter",
            "!has(self.extendableTo) || duration(self.extendableTo) >= duration(self.duration)",
            lambda self: self.extendable_to is None or self.extendable_to >= self.duration,
        ),
        Rule(
            "set at most one of repeatUntil, extendableTo and extends",
            "[has(self.repeatUntil), has(self.extendableTo), has(self.extends)].filter(set, set).size() <= 1",
            lambda self: sum(field is not None for field in (self.repeat_until, self.extendable_to, self.extends)) <= 1,
        ),
    )

    @property
    def least_gpus(self) -> int:
        return self.gpus if self.min_gpus is None else self.min_gpus


class Approval(Model):
    """The second person's decision. It is final."""

    decision: Literal["Approved", "Denied"]
    """The decision."""
    by: User
    """Who decided. The API server checks that it is the caller."""
    uid: Annotated[str, Field(max_length=64)]
    """The borrow's metadata.uid, so that a decision cannot be replayed on another."""
    comment: Comment = ""
    """A note for the record."""


class Revocation(Model):
    """Ends the borrow early. It is final."""

    by: User
    """The requester or an approver. The API server checks that it is the caller."""
    comment: Comment = ""
    """A note for the record."""


class Offer(Model):
    """What a borrow would get if it were approved now."""

    gpus: int
    """The GPUs of the nodes that it would get, or 0."""
    message: str
    """The nodes, or why there are none, for the approver."""


class Reclaim(Model):
    """A reclaim that has begun."""

    reason: Ending
    """Why the loan ends."""
    message: str
    """The same, for people."""
    started_at: Time
    """When it began."""
    deadline: Time
    """When the nodes must be empty."""


class NodeRecall(Model):
    """A node that is on its way back while the loan goes on."""

    node: str
    """The node."""
    message: str
    """Why serving needs it."""
    started_at: Time
    """When it was recalled."""
    deadline: Time
    """When it must be empty."""


class IdleNode(Model):
    """A node that the loan takes once it has been idle for lending.idleFor."""

    name: str
    """The node."""
    since: Time
    """Since when serving has had no use for it."""


class Resized(Model):
    """What a loan held before it last grew or shrank."""

    at: Time
    """When that was."""
    gpu_seconds: float
    """The GPU-seconds that were lent until then."""
    most_gpus: int
    """The most GPUs that it has held at once."""


class PastLoan(Model):
    """A loan whose nodes are back."""

    nodes: tuple[str, ...]
    """The nodes that it had at its end."""
    gpus: int
    """The most GPUs that it held at once."""
    gpu_seconds: float | None = None
    """The GPU-seconds that were lent, if its size changed."""
    started_at: Time
    """When they were lent."""
    returned_at: Time
    """When the last pod was gone."""
    reason: Ending
    """Why the loan ended."""
    reclaim_seconds: float
    """How long the reclaim really took."""


class Extension(Model):
    """The loan that an extension has taken over."""

    borrows: Annotated[tuple[str, ...], Field(max_length=HISTORY)]
    """The borrows that held the loan before, oldest first. Revoking any of them ends it."""
    since: Time
    """When the first of them got the nodes. maxDuration counts from then."""
    extendable_to: Duration | None = None
    """The first borrow's extendableTo."""


class Returned(Model):
    """The part of an overdue loan that is back."""

    nodes: tuple[str, ...]
    """The nodes."""
    gpus: int
    """Their GPUs."""


class BorrowStatus(Status):
    phase: Phase = Phase.PENDING
    """Where the borrow stands."""
    reason: Ending | None = None
    """Why it is Finished."""
    approval: Approval | None = None
    """The second person's decision."""
    revocation: Revocation | None = None
    """Ends the borrow early."""
    offer: Offer | None = None
    """What it would get, while it waits for a decision."""
    decided_at: Time | None = None
    """When the operator saw the decision."""
    nodes: tuple[str, ...] = ()
    """The lent nodes. A finished borrow keeps them as its record."""
    gpus: int | None = None
    """The GPUs on those nodes, which is what counts against maxGpus."""
    used_gpus: int | None = None
    """The part of those GPUs that its pods use."""
    recalls: tuple[NodeRecall, ...] = ()
    """The lent nodes that serving is taking back."""
    recalled_at: Time | None = None
    """When serving last took back a part of the loan."""
    idle_nodes: tuple[IdleNode, ...] = ()
    """The nodes onto which the loan is about to grow."""
    resized: Resized | None = None
    """Set once the loan has grown or shrunk."""
    reservation: str | None = None
    """The reservation that lends, if it has succeeded the one in the spec."""
    loan: str | None = None
    """The loan's ID. It is the value of the bulkhead.dev/loan label on its nodes, unless spec.burstPool is."""
    started_at: Time | None = None
    """When the nodes were lent."""
    expires_at: Time | None = None
    """When they are back at the latest. Written once for each loan."""
    reclaim_within: Duration | None = None
    """The reservation's reclaimWithin. Once nodes are lent, it holds even if lending is switched off."""
    reclaim: Reclaim | None = None
    """The reclaim, once it has begun."""
    returned: Returned | None = None
    """The nodes that went back while others were overdue. They are no longer in `nodes`."""
    extension: Extension | None = None
    """Set once an extension has taken over its loan."""
    full_until: Time | None = None
    """Until then, pods that may borrow go to their burst pool, because one of them found no room on the loan."""
    resumes_at: Time | None = None
    """When a recalled standing borrow gets nodes again in this window, if they stay free."""
    finished_at: Time | None = None
    """When the borrow finished."""
    loans: Annotated[tuple[PastLoan, ...], Field(max_length=HISTORY)] = ()
    """The loans that have ended, oldest first: one, or a standing borrow's last 32."""

    rules = (
        Rule(
            "an approval or denial is final",
            "!has(oldSelf.approval) || (has(self.approval) && self.approval == oldSelf.approval)",
        ),
        Rule(
            "a revocation is final",
            "!has(oldSelf.revocation) || (has(self.revocation) && self.revocation == oldSelf.revocation)",
        ),
        Rule(
            "expiresAt cannot move",
            "!has(oldSelf.expiresAt) || (has(self.expiresAt) ? self.expiresAt == oldSelf.expiresAt "
            ": oldSelf.phase == 'Reclaiming' && self.phase == 'Approved')",
        ),
        Rule(
            "a finished borrow stays finished", "oldSelf.?phase.orValue('') != 'Finished' || self.phase == 'Finished'"
        ),
    )

    @property
    def has_loan(self) -> bool:
        """Whether a loan has started and has not ended. An elastic one may have no node just now."""
        return self.expires_at is not None and self.phase is not Phase.FINISHED

    @property
    def working_nodes(self) -> tuple[str, ...]:
        """The lent nodes that have not been recalled."""
        recalled = {recall.node for recall in self.recalls}
        return tuple(name for name in self.nodes if name not in recalled) if recalled else self.nodes

    @property
    def most_gpus(self) -> int:
        """The most GPUs that the loan has held at once."""
        return max(self.gpus or 0, self.resized.most_gpus if self.resized else 0)

    def gpu_seconds(self, now: datetime) -> float:
        """The GPU-seconds that the loan has held so far."""
        since, before = (self.resized.at, self.resized.gpu_seconds) if self.resized else (self.started_at or now, 0)
        return round(before + (self.gpus or 0) * max(0, (now - since).total_seconds()), 3)

    @property
    def lent_since(self) -> datetime | None:
        """When the loan began, which for an extension was under an earlier borrow."""
        return self.extension.since if self.extension else self.started_at


class BreakGlassBorrow(Resource):
    """A request to use a reservation's idle nodes for a bounded time. A second person must approve it."""

    api_version: Literal["bulkhead.dev/v1alpha1"] = names.API_VERSION
    kind: Literal["BreakGlassBorrow"] = "BreakGlassBorrow"
    spec: BorrowSpec
    """What is asked for. It cannot be changed."""
    status: BorrowStatus = BorrowStatus()
    """The decision, the loan and its record."""

    rules = (
        Rule(
            "a borrow's name is a label value, so it has at most 63 characters",
            "size(self.metadata.name) <= 63",
            lambda self: len(self.name) <= 63,
        ),
    )

    @property
    def namespace(self) -> str:
        return self.metadata.namespace or "default"

    @property
    def loan(self) -> str:
        """Its loan's ID. An extension keeps that of the first borrow."""
        return self.status.loan or names.loan_id(self.metadata.uid)

    @property
    def node_label(self) -> str:
        """The value of the loan label on its nodes. A burst pool's trough pods select it before any loan exists."""
        return self.spec.burst_pool or self.loan

    @property
    def lender(self) -> str:
        """The name of the reservation that lends to it."""
        return self.status.reservation or self.spec.reservation

    @property
    def chain(self) -> tuple[str, ...]:
        """The names by which pods join its loan: those of the borrows that it extends, and its own."""
        return (*(self.status.extension.borrows if self.status.extension else ()), self.name)

    @property
    def extendable_to(self) -> timedelta | None:
        return (self.status.extension or self.spec).extendable_to
