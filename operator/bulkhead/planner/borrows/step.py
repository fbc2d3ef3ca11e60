"""What every step of a borrow shares, and the plan to which each step adds."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from datetime import datetime

from bulkhead.api.base import format_time
from bulkhead.api.borrow import BreakGlassBorrow, Ending, Phase
from bulkhead.api.conditions import ConditionResult, Reason, Type, conditions, count, some
from bulkhead.planner.borrows import terms
from bulkhead.planner.borrows.checks import BorrowChecks
from bulkhead.planner.borrows.extensions import Chains
from bulkhead.planner.borrows.lender import Lender
from bulkhead.planner.records.actions import Deadline, PodChange, StatusUpdate
from bulkhead.planner.records.admission import Loan
from bulkhead.planner.records.evictions import Eviction
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode


@dataclass(slots=True)
class BorrowPlan:
    """What the borrows need in this reconcile: their status, the open loans, and what ends the others."""

    lenders: dict[str, Lender]
    """By reservation, what is left to lend once this plan's new loans are made."""
    reports: list[StatusUpdate] = field(default_factory=list)
    open: list[Loan] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    """The loan label of each lent node."""
    quotas: dict[str, int] = field(default_factory=dict)
    """By open loan, the GPUs that its pods may ask for. Pods may wait for the nodes that it has yet to grow onto."""
    closing: set[str] = field(default_factory=set)
    """Namespaces in which a policy that is still in force admits pods to a loan that is being reclaimed."""
    evictions: list[Eviction] = field(default_factory=list)
    deadlines: list[Deadline] = field(default_factory=list)
    moves: list[PodChange] = field(default_factory=list)
    """The waiting pods that change between a loan and their burst pool."""
    extendable: set[str] = field(default_factory=set)
    """The loans that go on, and that no extension has taken over in this plan."""
    awaited: list[ManagedNode] = field(default_factory=list)
    """The idle nodes that a team's borrow is about to get, and that no burst pool's may take meanwhile."""


class BorrowStep(ABC):
    """Works out one unfinished borrow's next status, and adds what its loan needs to the plan."""

    def __init__(
        self, cluster: ClusterState, borrow: BreakGlassBorrow, chains: Chains, borrow_plan: BorrowPlan
    ) -> None:
        self.cluster, self.borrow, self.borrow_plan = cluster, borrow, borrow_plan
        lender = self.lender
        self.clock, self.observed, self.status = cluster.clock, cluster.snapshot.observed, borrow.status
        self.terms, self.chains = lender.terms if lender else None, chains
        self.checks = BorrowChecks(cluster, borrow, lender, chains)
        self.pods: list[Pod] = cluster.borrowers(borrow) if self.status.has_loan else []
        self.results: dict[Type, ConditionResult] = {}
        self.needs_approval_probe = False

    @property
    def lender(self) -> Lender | None:
        pool = self.cluster.lender_of(self.borrow)
        return self.borrow_plan.lenders[pool.name] if pool else None

    def _open_to_it(self, lender: Lender) -> Lender:
        """What this borrow may choose from."""
        awaited = dict.fromkeys(self.borrow_plan.awaited if self.borrow.spec.burst_pool else ())
        taken = [node for node in awaited if node.current_pool is lender.pool and node.name not in lender.lent]
        return lender.after_lending(taken) if taken else lender

    def advance(self) -> StatusUpdate:
        borrow = self.borrow
        if self.status.approval and not self.status.decided_at:
            self._set(decided_at=self.clock.now, offer=None)
        if self.lender and self.lender.pool.name != borrow.lender:
            self._set(reservation=self.lender.pool.name)
        ready = self._next()
        generation = borrow.metadata.generation
        found = conditions(borrow.status, {Type.READY: ready} | self.results, generation, self.clock.now)
        self._set(conditions=found, observed_generation=generation)
        return StatusUpdate(borrow, self.status, keep=True, needs_approval_probe=self.needs_approval_probe)

    @abstractmethod
    def _next(self) -> ConditionResult:
        """Change `status`, and return its Ready condition."""

    def _finish(self, reason: Ending, message: str) -> ConditionResult:
        self._set(phase=Phase.FINISHED, reason=reason, finished_at=self.clock.now, offer=None, resumes_at=None)
        return ConditionResult(True, Reason(reason.value), message)

    def _set(self, **changes: object) -> None:
        """Most borrows do not change in a reconcile, and then keep their stored status without the cost of a copy."""
        if any(getattr(self.status, name) != value for name, value in changes.items()):
            self.status = self.status.but(**changes)

    def _end(self) -> datetime:
        """`expiresAt`, or sooner if the terms have been tightened since."""
        end = self.status.expires_at or self.clock.now
        if self.terms is None:
            return end
        start = self.status.lent_since or end
        length = end - start if self.status.extension else None
        return min(end, terms.latest_end(self.borrow, self.terms, start, self.clock.now, length))

    def _activating(self) -> ConditionResult:
        what = some(self.status.nodes) or "the loan"
        message = f"Opening {what}, until admission is seen to know it. {self.observed.problem}"
        return ConditionResult(False, Reason.ACTIVATING, message.strip())

    def _active(self, end: datetime) -> ConditionResult:
        status = self.status
        where = f" on {some(status.nodes)}" if status.nodes else ""
        message = f"Has {count(status.gpus or 0, 'GPU')}{where} until {format_time(end)}."
        if status.recalls:
            message += f" Giving back {some(recall.node for recall in status.recalls)}. {status.recalls[-1].message}"
        elif (status.gpus or 0) < self.borrow.spec.gpus:
            why = self.lender.why_nothing_for(self.borrow.spec) if self.lender else None
            message += " " + (why or f"It grows to {count(self.borrow.spec.gpus, 'GPU')} as nodes fall idle.")
        return ConditionResult(True, Reason.ACTIVE, message)
