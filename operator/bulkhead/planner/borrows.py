"""A borrow's life: Pending, Approved, Active, Reclaiming, Finished.

Each pass takes at most one step from the stored status, and only a stored status admits pods. So a crash between any
two writes leaves a state from which the next pass goes on.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from math import ceil

from bulkhead.api import names
from bulkhead.api.base import format_duration, format_time
from bulkhead.api.borrow import HISTORY, BreakGlassBorrow, Ending, Offer, PastLoan, Phase, Reclaim
from bulkhead.api.conditions import ConditionResult, Reason, Type, conditions, count, some
from bulkhead.planner import terms, windows
from bulkhead.planner.actions import Cause, Deadline, Eviction, StatusUpdate
from bulkhead.planner.admission import Loan
from bulkhead.planner.cluster_state import ClusterState
from bulkhead.planner.evictions import leave_by
from bulkhead.planner.lender import Lender
from bulkhead.planner.pods import Pod

BORROWED_QUOTA = "bulkhead-borrowed"
MARGIN = timedelta(seconds=2)
"""Time for admission to close and a kubelet to report. A reclaim starts this much early and is overdue this late."""
_SHORTEST = timedelta(seconds=5)
"""A window with less than this left is not worth opening a loan for."""
_LOAN_FIELDS = ("gpus", "loan", "started_at", "expires_at", "reclaim_within", "reclaim")


@dataclass(slots=True)
class BorrowPlan:
    """What the borrows need in this pass: their status, the open loans, and what ends the others."""

    reports: list[StatusUpdate] = field(default_factory=list)
    open: list[Loan] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    """The loan label of each lent node."""
    closing: set[str] = field(default_factory=set)
    """Namespaces in which a policy that is still in force admits pods to a loan that is being reclaimed."""
    evictions: list[Eviction] = field(default_factory=list)
    deadlines: list[Deadline] = field(default_factory=list)


def settle(cluster: ClusterState, lenders: Mapping[str, Lender]) -> BorrowPlan:
    """End the loans that must end, then take the next step of every borrow, oldest first."""
    borrow_plan, live = BorrowPlan(), []
    for borrow in cluster.snapshot.borrows:
        if borrow.status.phase is not Phase.FINISHED:
            live.append(borrow)
        elif names.FINALIZER in borrow.metadata.finalizers:  # Once that is removed, it is only a record.
            borrow_plan.reports.append(StatusUpdate(borrow, borrow.status, keep=False))
    machines = [
        BorrowStateMachine(cluster, borrow, lenders.get(borrow.spec.reservation), borrow_plan) for borrow in live
    ]
    machines.sort(key=lambda machine: (machine.borrow.created, machine.borrow.namespace, machine.borrow.name))
    running = [machine for machine in machines if machine.status.holds_nodes and not machine.status.reclaim]
    for machine in running:
        machine.end_if_due()
    for name in {machine.borrow.spec.reservation for machine in running} & lenders.keys():
        mine = [machine for machine in running if machine.lender is lenders[name] and not machine.status.reclaim]
        recalls = lenders[name].recalls([machine.borrow for machine in mine])
        for machine in mine:
            if why := recalls.get(machine.borrow.loan):
                machine.begin_reclaim(Ending.RECALLED, why)
    borrow_plan.reports += [machine.advance() for machine in machines]
    return borrow_plan


class BorrowStateMachine:
    """Works out one unfinished borrow's next status, and adds what its loan needs to the plan."""

    def __init__(
        self, cluster: ClusterState, borrow: BreakGlassBorrow, lender: Lender | None, borrow_plan: BorrowPlan
    ) -> None:
        self.cluster, self.borrow, self.lender, self.borrow_plan = cluster, borrow, lender, borrow_plan
        self.clock, self.observed, self.status = cluster.clock, cluster.snapshot.observed, borrow.status
        self.terms = lender.terms if lender else None
        self.pods: list[Pod] = cluster.borrowers(borrow) if self.status.holds_nodes else []
        self.findings: dict[Type, ConditionResult] = {}
        self.needs_approval_probe = False

    def advance(self) -> StatusUpdate:
        borrow = self.borrow
        if self.status.approval and not self.status.decided_at:
            self._set(decided_at=self.clock.now, offer=None)
        if self.status.reclaim:
            ready = self._reclaim(self.status.reclaim)
        else:
            ready = self._run() if self.status.holds_nodes else self._wait()
        generation = borrow.metadata.generation
        found = conditions(borrow.status, {Type.READY: ready} | self.findings, generation, self.clock.now)
        self._set(conditions=found, observed_generation=generation)
        return StatusUpdate(borrow, self.status, keep=True, needs_approval_probe=self.needs_approval_probe)

    # Before the loan.

    def _wait(self) -> ConditionResult:
        borrow, spec, approval = self.borrow, self.borrow.spec, self.status.approval
        if approval and approval.decision == "Denied":
            return self._finish(Ending.DENIED, _signed(f"Denied by {approval.by}", approval.comment))
        if why := self._revocation():
            return self._finish(Ending.REVOKED, why)
        if problem := self.cluster.snapshot.invalid.get(borrow.metadata.uid):
            return self._unreadable(problem)
        if why := self._refusal():
            return self._finish(Ending.REFUSED, why)
        if spec.repeat_until and self.clock.reached(spec.repeat_until):
            return self._finish(Ending.EXPIRED if approval else Ending.LAPSED, "The time in repeatUntil has come.")
        if why := self._lapse():
            return self._finish(Ending.LAPSED, why)
        if approval is None:
            offer = self._offer()
            # A requester may not read the reservation, and needs reclaimWithin for the pods' grace period.
            self._set(offer=offer, reclaim_within=self.terms.reclaim_within if self.terms else None)
            how = f"Waits for a second person to run `bulkhead approve {borrow.name} -n {borrow.namespace}`."
            return ConditionResult(False, Reason.AWAITING_APPROVAL, f"{how} {offer.message}")
        self._set(phase=Phase.APPROVED)
        return self._start()

    def _unreadable(self, problem: str) -> ConditionResult:
        """A borrow of a later release waits for that release. A refusal is final, and would outlast an upgrade."""
        if not self.borrow.spec.repeat_until and (why := self._lapse()):
            return self._finish(Ending.LAPSED, why)
        if self.borrow.spec.repeat_until and self.clock.reached(self.borrow.spec.repeat_until):
            return self._finish(Ending.LAPSED, "The time in repeatUntil has come.")
        fix = "Upgrade Bulkhead, or create the borrow again without it."
        return ConditionResult(False, Reason.INVALID_SPEC, f"{problem}. {fix}")

    def _offer(self) -> Offer:
        """What the borrow would get, for an approver who may not see the pods from which this follows."""
        nodes = self.lender.offer(self.borrow.spec.gpus) if self.lender else self._no_reservation()
        if isinstance(nodes, str):
            gpus, message = 0, nodes
        else:
            assert self.lender
            gpus = sum(map(self.lender.size, nodes))
            message = f"It would get {count(gpus, 'GPU')} on {some(node.name for node in nodes)}."
        return Offer(gpus=gpus, message=" ".join(filter(None, (self._closed(), message))))

    def _lapse(self) -> str | None:
        borrow, approved = self.borrow, self.status.approval is not None
        if (borrow.spec.repeat_until and approved) or not self.clock.reached(borrow.created + borrow.spec.start_within):
            return None
        within, last = format_duration(borrow.spec.start_within), borrow.status.condition(Type.READY)
        if not approved:
            return f"Not approved within {within}."
        cause = last.message if last and last.reason != Reason.AWAITING_APPROVAL else "The approval came too late."
        return f"Not Active within {within}. {cause}"

    def _closed(self) -> str | None:
        """Why the windows allow no loan to start now."""
        borrow, clock = self.borrow, self.clock
        if self.terms is None or not terms.bound_by_windows(borrow, self.terms):
            return None
        window = windows.current(self.terms.windows, clock.now, timedelta())
        used = window and any(loan.started_at >= window.start for loan in self.status.loans)
        if window and not used and not clock.reached(window.end - _SHORTEST):
            return None
        opening = windows.next_opening(self.terms.windows, clock.now)
        clock.reached(opening)
        if borrow.spec.repeat_until is None and opening >= borrow.created + borrow.spec.start_within:
            return f"The next window opens at {format_time(opening)}, too late: ask again with a longer startWithin."
        return f"The next window opens at {format_time(opening)}."

    def _refusal(self) -> str | None:
        borrow, approval, pools = self.borrow, self.status.approval, self.cluster.pools
        if approval and (approval.uid != borrow.metadata.uid or approval.by == borrow.spec.requested_by):
            return "The approval is not a second person's approval of this very borrow. Create the borrow again."
        if approval and (since := self.observed.approval_since) and since >= borrow.created:
            return (
                f"The policy {names.APPROVAL_POLICY} is not older than this borrow, so nothing vouches for its "
                "requester and approver. Create the borrow again."
            )
        if borrow.namespace in pools.serving or borrow.namespace in self.cluster.snapshot.exempt:
            return f"The namespace {borrow.namespace} is serving or exempt, so its pods are never evicted. Use another."
        if self.lender is None:
            return None
        reservation = self.lender.pool.obj
        return terms.forbidden(borrow, reservation) or terms.too_long(borrow, reservation)

    def _start(self) -> ConditionResult:
        borrow, lender, now = self.borrow, self.lender, self.clock.now
        if lender is None or self.terms is None:
            return ConditionResult(False, Reason.NOTHING_TO_LEND, self._no_reservation())
        if why := self._closed():
            return ConditionResult(borrow.spec.repeat_until is not None, Reason.OUTSIDE_WINDOW, why)
        offer = lender.offer(borrow.spec.gpus)
        if isinstance(offer, str):
            return ConditionResult(False, Reason.NOTHING_TO_LEND, offer)
        if self.observed.approval_since is None:
            self.needs_approval_probe = True
            return ConditionResult(
                False,
                Reason.APPROVAL_UNGUARDED,
                f"The policy {names.APPROVAL_POLICY} has not been seen to enforce the two-person rule. "
                "If this lasts, run `bulkhead doctor`.",
            )
        if names.FINALIZER not in borrow.metadata.finalizers:  # without it, a deletion would lose track of the loan
            return ConditionResult(False, Reason.ACTIVATING, "Adding the finalizer.")
        start = now.replace(microsecond=0)
        lender.lend(offer)
        self._set(
            nodes=tuple(sorted(node.name for node in offer)),
            gpus=sum(lender.size(node) for node in offer),
            loan=borrow.loan,
            started_at=start,
            expires_at=terms.latest_end(borrow, self.terms, start, now),
            reclaim_within=self.terms.reclaim_within,
        )
        return self._activating()

    # The loan.

    def end_if_due(self) -> None:
        if why := self._revocation():
            self.begin_reclaim(Ending.REVOKED, why)
            return
        if self.status.phase is Phase.APPROVED and (why := self._lapse()):
            self.begin_reclaim(Ending.LAPSED, why)
            return
        grace = timedelta(
            seconds=max((pod.grace for pod in self.pods if pod.node and not pod.deletion_timestamp), default=0)
        )
        end = self._end()
        due = self.clock.reached(end - min(grace, self._reclaim_within()) - MARGIN)
        if due and end == self.status.expires_at:
            self.begin_reclaim(Ending.EXPIRED, "The time is up.", end)
        elif why := terms.forbidden(self.borrow, self.lender.pool.obj) if self.lender else self._no_reservation():
            self.begin_reclaim(Ending.RECALLED, why)
        elif due:
            in_time = end - self.clock.now >= grace
            self.begin_reclaim(Ending.RECALLED, "The lending terms now end this loan sooner.", end if in_time else None)

    def _run(self) -> ConditionResult:
        borrow, status, end = self.borrow, self.status, self._end()
        assert self.lender  # or end_if_due would have recalled the loan
        self.borrow_plan.labels |= dict.fromkeys(status.nodes, borrow.loan)
        self.borrow_plan.open.append(
            Loan(
                id=borrow.loan,
                namespace=borrow.namespace,
                borrow=borrow.name,
                reservation=borrow.spec.reservation,
                resource=self.lender.resource,
                nodes=status.nodes,
                gpus=status.gpus or 0,
                ends_at=end,
                longest_run=ceil(borrow.spec.duration.total_seconds()),
                longest_grace=int(self._reclaim_within().total_seconds()),
            )
        )
        for pod in self.pods:
            if pod.started and not pod.deletion_timestamp:
                seconds = max(1, int((end - pod.started).total_seconds()))
                if pod.deadline is None or seconds < pod.deadline:
                    self.borrow_plan.deadlines.append(Deadline(pod, seconds))
        if status.phase is Phase.APPROVED and not (borrow.loan in self.observed.admitted and all(self._labelled())):
            return self._activating()
        self._set(phase=Phase.ACTIVE)
        lent = f"{count(status.gpus or 0, 'GPU')} on {some(status.nodes)}"
        return ConditionResult(True, Reason.ACTIVE, f"Has {lent} until {format_time(end)}.")

    # After it.

    def begin_reclaim(self, reason: Ending, message: str, deadline: datetime | None = None) -> None:
        now = self.clock.now
        deadline = deadline or min(now + self._reclaim_within(), self.status.expires_at or now)
        reclaim = Reclaim(reason=reason, message=message, started_at=now, deadline=deadline)
        self._set(phase=Phase.RECLAIMING, reclaim=reclaim)

    def _reclaim(self, reclaim: Reclaim) -> ConditionResult:
        borrow, guards, clock = self.borrow, self.observed.admission, self.clock
        # A policy takes up to a second to load, and a Job needs less to replace its pod. A quota of no pods closes
        # admission in milliseconds, so evictions need not wait for the policy.
        shut = (guards is not None and not guards.lends(borrow.loan)) or clock.reached(reclaim.started_at + MARGIN)
        if not shut:
            self.borrow_plan.closing.add(borrow.namespace)
        if shut or self.cluster.snapshot.counted.get((borrow.namespace, BORROWED_QUOTA), {}).get("pods") == 0:
            why = f"The borrow {borrow.name} is ending. {reclaim.message}"
            pool = borrow.spec.reservation
            self.borrow_plan.evictions += leave_by(self.pods, reclaim.deadline, pool, Cause.RECLAIM, why, clock)
        if self.pods or not shut:
            self.borrow_plan.labels |= dict.fromkeys(self.status.nodes, borrow.loan)
        elif not any(self._labelled()):
            return self._return(reclaim)
        if self.pods and clock.reached(reclaim.deadline + MARGIN):
            late = f"Still there after {format_time(reclaim.deadline)}: {some(pod.name for pod in self.pods)}."
            fix = "Look for a finalizer on the pod, or a node that is down."
            self.findings[Type.OVERDUE] = ConditionResult(True, Reason.PODS_REMAIN, f"{late} {fix}")
            return ConditionResult(False, Reason.PODS_REMAIN, late)
        return ConditionResult(False, Reason.RECLAIMING, f"{reclaim.message} Back by {format_time(reclaim.deadline)}.")

    def _return(self, reclaim: Reclaim) -> ConditionResult:
        status, now, until = self.status, self.clock.now, self.borrow.spec.repeat_until
        took = now - reclaim.started_at
        loan = PastLoan(
            nodes=status.nodes,
            gpus=status.gpus or 0,
            started_at=status.started_at or now,
            returned_at=now,
            reason=reclaim.reason,
            reclaim_seconds=took.total_seconds(),
        )
        self._set(loans=(*status.loans, loan)[-HISTORY:])
        if self.borrow.status.condition(Type.OVERDUE):
            self.findings[Type.OVERDUE] = ConditionResult(False, Reason.FINISHED, "The nodes came back late.")
        message = f"{reclaim.message} The nodes were back in {format_duration(took)}."
        if until and until > max(now, status.expires_at or now) and not self._revocation() and not self._refusal():
            self._set(phase=Phase.APPROVED, nodes=(), **dict.fromkeys(_LOAN_FIELDS))
            return ConditionResult(True, Reason.OUTSIDE_WINDOW, message)
        return self._finish(reclaim.reason, message)

    def _finish(self, reason: Ending, message: str) -> ConditionResult:
        self._set(phase=Phase.FINISHED, reason=reason, finished_at=self.clock.now, offer=None)
        return ConditionResult(True, Reason(reason.value), message)

    def _set(self, **changes: object) -> None:
        """Most borrows do not change in a pass, and then keep their stored status without the cost of a copy."""
        if any(getattr(self.status, name) != value for name, value in changes.items()):
            self.status = self.status.but(**changes)

    def _end(self) -> datetime:
        """`expiresAt`, or sooner if the terms have been tightened since."""
        end = self.status.expires_at or self.clock.now
        if self.terms is None:
            return end
        return min(end, terms.latest_end(self.borrow, self.terms, self.status.started_at or end, self.clock.now))

    def _reclaim_within(self) -> timedelta:
        spans = (self.status.reclaim_within, self.terms.reclaim_within if self.terms else None)
        return min(filter(None, spans), default=MARGIN)

    def _labelled(self) -> list[bool]:
        nodes = self.cluster.snapshot.nodes
        return [nodes[name].managed.loan == self.borrow.loan for name in self.status.nodes if name in nodes]

    def _revocation(self) -> str | None:
        if revocation := self.status.revocation:
            return _signed(f"Revoked by {revocation.by}", revocation.comment)
        return "The borrow was deleted." if self.borrow.deleting else None

    def _no_reservation(self) -> str:
        return f"There is no reservation named {self.borrow.spec.reservation}; `kubectl get ir` lists them."

    def _activating(self) -> ConditionResult:
        message = f"Opening {some(self.status.nodes)}, until a dry-run pod is admitted. {self.observed.problem}"
        return ConditionResult(False, Reason.ACTIVATING, message.strip())


def _signed(act: str, comment: str) -> str:
    return f'{act}: "{comment}".' if comment else f"{act}."
