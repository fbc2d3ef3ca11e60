"""Conditions, their named reasons, and the one helper that sets them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Final, Literal

from pydantic import Field

from bulkhead.api.base import Model, Time, keyed


class Type(StrEnum):
    READY = "Ready"
    ACCEPTED = "Accepted"
    FILLED = "Filled"
    TAINTED = "Tainted"
    FAILOVER_READY = "FailoverReady"
    SERVING_READY = "ServingReady"
    DEMAND_COVERED = "DemandCovered"
    OPEN = "Open"
    QUEUE_READY = "QueueReady"
    OVERFLOW_READY = "OverflowReady"
    PROVISIONED = "Provisioned"
    RENEWED = "Renewed"
    PREEMPTION_HELPS = "PreemptionHelps"
    WORKLOADS_FIT = "WorkloadsFit"
    TOPOLOGY_HELD = "TopologyHeld"
    OVERDUE = "Overdue"


class Reason(StrEnum):
    AS_DECLARED = "AsDeclared"
    # Pools.
    INVALID_SPEC = "InvalidSpec"
    RECONCILE_FAILED = "ReconcileFailed"
    STATUS_STALE = "StatusStale"
    NAME_CONFLICT = "NameConflict"
    NAMESPACE_CONFLICT = "NamespaceConflict"
    NODE_CONFLICT = "NodeConflict"
    SHORTFALL = "Shortfall"
    DEVICE_CLASS_UNKNOWN = "DeviceClassUnknown"
    NO_NODES = "NoNodes"
    NODE_REFUSED = "NodeRefused"
    NODES_PENDING = "NodesPending"
    QUOTAS_PENDING = "QuotasPending"
    POLICIES_PENDING = "PoliciesPending"
    TAINT_WITHHELD = "TaintWithheld"
    WARN_MODE = "WarnMode"
    DELETING = "Deleting"
    NO_SPARE = "NoSpare"
    NO_FAILOVER_DECLARED = "NoFailoverDeclared"
    REPLICAS_REFUSED = "ReplicasRefused"
    REPLICAS_UNSCHEDULABLE = "ReplicasUnschedulable"
    NODE_DOWN = "NodeDown"
    PODS_REJECTED = "PodsRejected"
    CRASH_LOOP = "CrashLoop"
    READINESS_LOST = "ReadinessLost"
    IMAGE_PULL_FAILED = "ImagePullFailed"
    PROGRESS_DEADLINE_EXCEEDED = "ProgressDeadlineExceeded"
    NEEDS_OPERATOR = "NeedsOperator"
    NODE_REJECTS_PODS = "NodeRejectsPods"
    DEMAND_EXCEEDS_SPEC = "DemandExceedsSpec"
    MAX_GPUS_REACHED = "MaxGpusReached"
    CEILING_UNKNOWN = "CeilingUnknown"
    REPLICA_SPLIT = "ReplicaSplit"
    LEADER_MISPLACED = "LeaderMisplaced"
    NOT_STEERED = "NotSteered"
    NO_NODE_FITS = "NoNodeFits"
    SCHEDULE_UNMET = "ScheduleUnmet"
    POD_TOO_WIDE = "PodTooWide"
    NOT_STARTED = "NotStarted"
    ENDED = "Ended"
    ON_DEMAND = "OnDemand"
    NO_DEMAND = "NoDemand"
    MAX_DURATION_REACHED = "MaxDurationReached"
    NODES_REQUESTED = "NodesRequested"
    MAX_NODES_REACHED = "MaxNodesReached"
    NODES_UNUSED = "NodesUnused"
    PLACEHOLDER_REFUSED = "PlaceholderRefused"
    RENEWING = "Renewing"
    RENEWAL_BLOCKED = "RenewalBlocked"
    KUEUE_MISSING = "KueueMissing"
    QUEUES_PENDING = "QueuesPending"
    QUEUE_INACTIVE = "QueueInactive"
    TOO_MANY_FABRICS = "TooManyFabrics"
    GUARANTEES_UNMET = "GuaranteesUnmet"
    POOL_MISSING = "PoolMissing"
    LIMIT_REACHED = "LimitReached"
    BACK_OFF = "BackOff"
    STRANDED = "Stranded"
    # Borrows.
    AWAITING_APPROVAL = "AwaitingApproval"
    APPROVAL_UNGUARDED = "ApprovalUnguarded"
    OUTSIDE_WINDOW = "OutsideWindow"
    NOTHING_TO_LEND = "NothingToLend"
    RESUMING = "Resuming"
    ACTIVATING = "Activating"
    ACTIVE = "Active"
    RECLAIMING = "Reclaiming"
    FINISHED = "Finished"
    PODS_REMAIN = "PodsRemain"
    EXPIRED = "Expired"
    REVOKED = "Revoked"
    RECALLED = "Recalled"
    DENIED = "Denied"
    LAPSED = "Lapsed"
    REFUSED = "Refused"
    EXTENDED = "Extended"


WORKLOAD_FAULTS: Final = (
    Reason.CRASH_LOOP,
    Reason.IMAGE_PULL_FAILED,
    Reason.PODS_REJECTED,
    Reason.READINESS_LOST,
    Reason.PROGRESS_DEADLINE_EXCEEDED,
)
"""The reasons of ServingReady for which the pods have their nodes, so that it falls to the workload's owner."""
LONGEST_CAUSE: Final = 500
"""The most characters of another program's message that a condition quotes."""


class Condition(Model):
    """One aspect of the resource's state."""

    type: Annotated[str, Field(max_length=64)]
    """The aspect."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: Annotated[str, Field(max_length=64)]
    """Why, in one word for programs."""
    message: str = ""
    """Why, and what to do about it, for people."""
    last_transition_time: Time
    """When the status last changed."""
    observed_generation: int = 0
    """The generation that was judged."""


class Status(Model):
    observed_generation: int = -1
    """The generation that the operator last acted on; -1 until it has seen the resource."""
    conditions: Annotated[tuple[Condition, ...], Field(max_length=16), keyed("type")] = ()
    """The resource's state, aspect by aspect. Ready sums it up."""

    def condition(self, kind: Type) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)

    def holds(self, kind: Type) -> bool:
        condition = self.condition(kind)
        return condition is not None and condition.status == "True"


@dataclass(frozen=True, slots=True)
class ConditionResult:
    """What a check found. Status, `plan` and `why` all print the same one."""

    ok: bool
    reason: Reason
    message: str


def conditions(
    old: Status, results: dict[Type, ConditionResult], generation: int, now: datetime
) -> tuple[Condition, ...]:
    """The results as conditions. `lastTransitionTime` moves only when a status does."""
    found = []
    for kind, result in results.items():
        before = old.condition(kind)
        unchanged = before is not None and before.status == str(result.ok)
        found.append(
            Condition(
                type=kind.value,
                status="True" if result.ok else "False",
                reason=result.reason.value,
                message=result.message,
                last_transition_time=before.last_transition_time
                if before and unchanged
                else now.replace(microsecond=0),
                observed_generation=generation,
            )
        )
    return tuple(found)


def unknown(old: Status, why: ConditionResult, now: datetime) -> tuple[Condition, ...]:
    """Ready and every other stored condition as Unknown, for a status that is no longer being refreshed."""
    stored = {earlier.type: earlier for earlier in old.conditions}
    result = []
    for kind in stored or (Type.READY.value,):
        before = stored.get(kind)
        since = before.last_transition_time if before and before.status == "Unknown" else now.replace(microsecond=0)
        result.append(
            Condition(
                type=kind,
                status="Unknown",
                reason=why.reason.value,
                message=why.message,
                last_transition_time=since,
                observed_generation=before.observed_generation if before else 0,
            )
        )
    return tuple(result)


def some(names: Iterable[str], most: int = 5) -> str:
    """A list for a message, which stays short however long the list is."""
    ordered: Sequence[str] = sorted(names)
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most} more" if len(ordered) > most else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
