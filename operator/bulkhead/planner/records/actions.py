"""What a plan asks to have written."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from bulkhead.api.borrow import BorrowStatus, BreakGlassBorrow
from bulkhead.api.nodes import PoolStatus
from bulkhead.planner.records.node_fields import ManagedNodeFields
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.records.snapshot import AnyPool, Node
from bulkhead.scheduling.selectors import Requirement, Toleration


class NodeAction(StrEnum):
    """What a write to a node amounts to."""

    CLAIM = "Claim"
    """Into a pool, from outside any that is enforced."""
    CLOSE = "Close"
    """The start of a move: no new pod may land."""
    SWAP = "Swap"
    """The end of a move. A live pod list must confirm it first."""
    CANCEL = "Cancel"
    RELEASE = "Release"
    LOAN = "Loan"
    REPAIR = "Repair"
    UPDATE = "Update"


@dataclass(frozen=True, slots=True)
class Tolerate:
    """Tolerations to add to a pod: of pools that it missed, of a node's outage for fewer seconds, or of a hold."""

    pod: Pod
    pools: tuple[str, ...] = ()
    stays_for: int | None = None
    message: str = "It had missed its placement."
    hold: Toleration | None = None
    deadline: int | None = None
    """The activeDeadlineSeconds to set in the same write, for a pod that is let onto a loan."""
    episode: datetime | None = None
    """The start of the on-demand episode that lets the pod in, to be noted on the pod first."""


@dataclass(frozen=True, slots=True)
class NodeChange:
    """One write to a node: `managed` replaces the labels, taints and annotations that Bulkhead owns."""

    node: Node
    managed: ManagedNodeFields
    step: NodeAction
    source: str | None
    """The pool that the node is in."""
    target: str | None
    """The pool that it is in after the change, or after the move that the change starts."""
    after_move: ManagedNodeFields | None = None
    """For the start of a move, the write that will end it. A dry run must accept that before the node is closed."""
    tolerations: tuple[Tolerate, ...] = ()
    """What the node's pods are given first, if the change brings a pool's taint."""


@dataclass(frozen=True, slots=True)
class Deadline:
    """A lower activeDeadlineSeconds, with which the kubelet ends a loan even if the operator cannot."""

    pod: Pod
    seconds: int


@dataclass(frozen=True, slots=True)
class Recreate:
    """A pod to delete while it has no node, so that its controller's next pod passes through admission."""

    pod: Pod
    message: str


@dataclass(frozen=True, slots=True)
class Rank:
    """A pod's place in its ReplicaSet's scale-down order, and the label that draws other serving pods to its node."""

    pod: Pod
    cost: int | None
    packed: bool = False


@dataclass(frozen=True, slots=True)
class DelayScaleUp:
    """Whether a waiting pod should have the annotation with which Cluster Autoscaler adds no node for it."""

    pod: Pod
    delayed: bool


class Machine(NamedTuple):
    """What a new node must offer besides GPUs: thousandths of a CPU, and bytes of memory."""

    cpu: int = 0
    memory: int = 0


@dataclass(frozen=True, slots=True)
class Placeholder:
    """A pod to create, which fits none of today's nodes and so asks an autoscaler for one."""

    name: str
    pool: AnyPool
    resource: str
    gpus: int
    requirements: tuple[Requirement, ...]
    tolerations: tuple[Toleration, ...]
    machine: Machine


@dataclass(frozen=True, slots=True)
class RemovePlaceholder:
    """A placeholder whose node has come, or is no longer wanted."""

    pod: Pod


PlaceholderChange = Placeholder | RemovePlaceholder
PodChange = Tolerate | Recreate | Rank | DelayScaleUp


@dataclass(frozen=True, slots=True)
class StatusUpdate:
    """A resource, the status that it should have, and whether anything remains to clean up after it."""

    obj: AnyPool | BreakGlassBorrow
    status: PoolStatus | BorrowStatus
    keep: bool
    needs_approval_probe: bool = False
    """The borrow would start now, if the two-person rule had been seen in force."""
