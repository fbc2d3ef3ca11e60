"""A borrow's life: Pending, Approved, Active, Reclaiming, Finished.

Each reconcile takes at most one step from the stored status, and only a stored status admits pods. So a crash between
any two writes leaves a state from which the next reconcile goes on.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from math import ceil

from bulkhead.api import names
from bulkhead.api.base import format_duration, format_time
from bulkhead.api.borrow import HISTORY, BreakGlassBorrow, Ending, Offer, PastLoan, Phase, Reclaim, Returned
from bulkhead.api.conditions import ConditionResult, Reason, Type, conditions, count, some
from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.allocation.coverage import Coverage
from bulkhead.planner.borrows import extensions, may_borrow, terms
from bulkhead.planner.borrows.checks import BorrowChecks, signed
from bulkhead.planner.borrows.extensions import Chains
from bulkhead.planner.borrows.lender import Lender
from bulkhead.planner.records.actions import Deadline, Recreate, StatusUpdate
from bulkhead.planner.records.admission import Loan
from bulkhead.planner.records.evictions import Cause, Eviction, leave_by
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState

BORROWED_QUOTA = "bulkhead-borrowed"
MARGIN = timedelta(seconds=2)
"""Time for admission to close and a kubelet to report. A reclaim starts this much early and is overdue this late."""
_LOAN_FIELDS = ("gpus", "loan", "started_at", "expires_at", "reclaim_within", "reclaim")


@dataclass(slots=True)
class BorrowPlan:
    """What the borrows need in this reconcile: their status, the open loans, and what ends the others."""

    lenders: dict[str, Lender]
    """By reservation, what is left to lend once this plan's new loans are made."""
    reports: list[StatusUpdate] = field(default_factory=list)
    open: list[Loan] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    """The loan label of each lent node."""
    closing: set[str] = field(default_factory=set)
    """Namespaces in which a policy that is still in force admits pods to a loan that is being reclaimed."""
    evictions: list[Eviction] = field(default_factory=list)
    deadlines: list[Deadline] = field(default_factory=list)
    moves: list[Recreate] = field(default_factory=list)
    """The waiting pods that change between a loan and their burst pool."""
    extendable: set[str] = field(default_factory=set)
    """The loans that go on, and that no extension has taken over in this plan."""


def settle(cluster: ClusterState, allocation: Allocation, coverage: Iterable[Coverage]) -> BorrowPlan:
    """End the loans that must end, then take the next step of every borrow, oldest first."""
    lenders = {covered.pool.name: Lender(covered, allocation) for covered in coverage}
    borrow_plan, live, chains = BorrowPlan(lenders), [], Chains(cluster.snapshot.borrows)
    for borrow in cluster.snapshot.borrows:
        if borrow.status.phase is not Phase.FINISHED:
            live.append(borrow)
        elif names.FINALIZER in borrow.metadata.finalizers:  # Once that is removed, it is only a record.
            successor = chains.successor(borrow)  # Deleting an extended borrow must still end its loan.
            keep = successor is not None and successor.status.has_loan
            borrow_plan.reports.append(StatusUpdate(borrow, borrow.status, keep=keep))
    machines = [BorrowStateMachine(cluster, borrow, chains, borrow_plan) for borrow in live]
    machines.sort(key=lambda machine: (machine.borrow.created, machine.borrow.namespace, machine.borrow.name))
    running = [machine for machine in machines if machine.is_running]
    for machine in running:
        machine.end_if_due()
    for name in {machine.borrow.spec.reservation for machine in running} & lenders.keys():
        mine = [machine for machine in running if machine.lender is lenders[name] and not machine.status.reclaim]
        recalls = lenders[name].recalls([machine.borrow for machine in mine])
        for machine in mine:
            if why := recalls.get(machine.borrow.loan):
                machine.begin_reclaim(Ending.RECALLED, why)
    borrow_plan.extendable = {machine.borrow.loan for machine in running if machine.is_running}
    borrow_plan.reports += [machine.advance() for machine in machines]
    return borrow_plan


class BorrowStateMachine:
    """Works out one unfinished borrow's next status, and adds what its loan needs to the plan."""

    def __init__(
        self,
        cluster: ClusterState,
        borrow: BreakGlassBorrow,
        chains: Chains,
        borrow_plan: BorrowPlan,
    ) -> None:
        self.cluster, self.borrow, self.borrow_plan = cluster, borrow, borrow_plan
        lender = self.lender
        self.clock, self.observed, self.status = cluster.clock, cluster.snapshot.observed, borrow.status
        self.terms, self.chains = lender.terms if lender else None, chains
        self.checks = BorrowChecks(cluster, borrow, lender, chains)
        self.successor = chains.successor(borrow) if self.status.has_loan else None
        self.pods: list[Pod] = cluster.borrowers(borrow) if self.status.has_loan else []
        self.results: dict[Type, ConditionResult] = {}
        self.needs_approval_probe = False

    @property
    def lender(self) -> Lender | None:
        return self.borrow_plan.lenders.get(self.borrow.spec.reservation)

    @property
    def is_running(self) -> bool:
        return self.status.has_loan and not self.status.reclaim and not self.successor

    def advance(self) -> StatusUpdate:
        borrow = self.borrow
        if self.status.approval and not self.status.decided_at:
            self._set(decided_at=self.clock.now, offer=None)
        if self.successor:
            ready = self._hand_over(self.successor)
        elif self.status.reclaim:
            ready = self._reclaim(self.status.reclaim)
        else:
            ready = self._run() if self.status.has_loan else self._wait()
        generation = borrow.metadata.generation
        found = conditions(borrow.status, {Type.READY: ready} | self.results, generation, self.clock.now)
        self._set(conditions=found, observed_generation=generation)
        return StatusUpdate(borrow, self.status, keep=True, needs_approval_probe=self.needs_approval_probe)

    # Before the loan.

    def _wait(self) -> ConditionResult:
        borrow, spec, approval = self.borrow, self.borrow.spec, self.status.approval
        if approval and approval.decision == "Denied":
            return self._finish(Ending.DENIED, signed(f"Denied by {approval.by}", approval.comment))
        if why := self.checks.revocation():
            return self._finish(Ending.REVOKED, why)
        if problem := self.cluster.snapshot.invalid.get(borrow.metadata.uid):
            return self._unreadable(problem)
        if why := self.checks.refusal():
            return self._finish(Ending.REFUSED, why)
        if ending := self.checks.cannot_extend(self.borrow_plan.extendable):
            return self._finish(*ending)
        if spec.repeat_until and self.clock.reached(spec.repeat_until):
            return self._finish(Ending.EXPIRED if approval else Ending.LAPSED, "The time in repeatUntil has come.")
        if why := self.checks.lapse():
            return self._finish(Ending.LAPSED, why)
        if approval is None:
            offer = self._offer()
            # A requester may not read the reservation, and needs reclaimWithin for the pods' grace period.
            self._set(offer=offer, reclaim_within=self.terms.reclaim_within if self.terms else None)
            how = f"Waits for a second person to run `bulkhead approve {borrow.name} -n {borrow.namespace}`."
            return ConditionResult(False, Reason.AWAITING_APPROVAL, f"{how} {offer.message}")
        self._set(phase=Phase.APPROVED, resumes_at=None)
        return self._extend() if spec.extends else self._start()

    def _unreadable(self, problem: str) -> ConditionResult:
        """A borrow of a later release waits for that release. A refusal is final, and would outlast an upgrade."""
        if not self.borrow.spec.repeat_until and (why := self.checks.lapse()):
            return self._finish(Ending.LAPSED, why)
        if self.borrow.spec.repeat_until and self.clock.reached(self.borrow.spec.repeat_until):
            return self._finish(Ending.LAPSED, "The time in repeatUntil has come.")
        fix = "Upgrade Bulkhead, or create the borrow again without it."
        return ConditionResult(False, Reason.INVALID_SPEC, f"{problem}. {fix}")

    def _offer(self) -> Offer:
        """What the borrow would get, for an approver who may not see the pods from which this follows."""
        if self.borrow.spec.extends and self.terms and (before := self.chains.extended_by(self.borrow)):
            status = extensions.taken_over(self.borrow, before, self.terms, self.clock.now)
            return Offer(gpus=status.gpus or 0, message=extensions.describe(before, status, self.terms, self.clock.now))
        nodes = self.lender.offer(self.borrow.spec.gpus) if self.lender else self.checks.no_reservation()
        if isinstance(nodes, str):
            gpus, message = 0, nodes
        else:
            assert self.lender
            gpus = sum(map(self.lender.coverage.size, nodes))
            message = f"It would get {count(gpus, 'GPU')} on {some(node.name for node in nodes)}."
        warning = terms.WITHOUT_PREEMPTION if self.lender and self.lender.coverage.cannot_preempt else None
        return Offer(gpus=gpus, message=" ".join(filter(None, (self.checks.outside_window(), message, warning))))

    def _start(self) -> ConditionResult:
        borrow, lender, now = self.borrow, self.lender, self.clock.now
        if lender is None or self.terms is None:
            return ConditionResult(False, Reason.NOTHING_TO_LEND, self.checks.no_reservation())
        if why := self.checks.outside_window():
            return ConditionResult(borrow.spec.repeat_until is not None, Reason.OUTSIDE_WINDOW, why)
        offer = lender.offer(borrow.spec.gpus)
        if isinstance(offer, str):
            return ConditionResult(False, Reason.NOTHING_TO_LEND, offer)
        if resumes_at := self.checks.resumes_at():
            self._set(resumes_at=resumes_at)
            if not self.clock.reached(resumes_at):
                when = f"Resumes at {format_time(resumes_at)}, if the nodes stay free."
                return ConditionResult(True, Reason.RESUMING, when)
        if waiting := self._safeguards():
            return waiting
        self.borrow_plan.lenders[lender.pool.name] = lender.after_lending(offer)
        self._set(
            nodes=tuple(sorted(node.name for node in offer)),
            gpus=sum(lender.coverage.size(node) for node in offer),
            loan=borrow.loan,
            started_at=now.replace(microsecond=0),
            expires_at=self.checks.end_in_this_window(),
            resumes_at=None,
            reclaim_within=self.terms.reclaim_within,
        )
        return self._activating()

    def _safeguards(self) -> ConditionResult | None:
        """What must be in place before any borrow gets nodes."""
        if self.observed.approval_since is None:
            self.needs_approval_probe = True
            return ConditionResult(
                False,
                Reason.APPROVAL_UNGUARDED,
                f"The policy {names.APPROVAL_POLICY} has not been seen to enforce the two-person rule. "
                "If this lasts, run `bulkhead doctor`.",
            )
        if names.FINALIZER not in self.borrow.metadata.finalizers:  # or a deletion would lose track of the loan
            return ConditionResult(False, Reason.ACTIVATING, "Adding the finalizer.")
        return None

    # Extensions.

    def _extend(self) -> ConditionResult:
        if waiting := self._safeguards():
            return waiting
        before = self.chains.extended_by(self.borrow)
        assert before  # or cannot_extend would have objected
        assert self.terms
        self.borrow_plan.extendable.remove(before.loan)
        decided_at = self.status.decided_at
        self.status = extensions.taken_over(self.borrow, before, self.terms, self.clock.now)
        self._set(decided_at=decided_at, offer=None)
        return self._active(self._end())

    def _hand_over(self, successor: BreakGlassBorrow) -> ConditionResult:
        self._record_loan(Ending.EXTENDED, timedelta(), successor.status.started_at or self.clock.now)
        return self._finish(Ending.EXTENDED, f"The loan goes on under the borrow {successor.name}.")

    def _restart_before_deadline(self, pod: Pod, end: datetime) -> None:
        """Evict a pod whose deadline an extension has outrun. Left to the kubelet, it would count as a failure."""
        earlier, now = self.chains.earlier(self.borrow), self.clock.now
        if not (earlier and self.terms and pod.started and pod.deadline):
            return
        began = (each for each in (*earlier, self.borrow) if (each.status.started_at or now) + MARGIN <= pod.created)
        admitted_under = [earlier[0], *began][-1]
        limit = extensions.pods_stop_at(admitted_under, admitted_under.status.expires_at or end, self.terms, now)
        stop = pod.started + timedelta(seconds=pod.deadline)
        if limit - MARGIN <= stop < end - MARGIN and self.clock.reached(stop - timedelta(seconds=pod.grace) - MARGIN):
            why = f"The loan goes on under the borrow {self.borrow.name}, but this pod's deadline cannot be raised."
            pool = self.borrow.spec.reservation
            self.borrow_plan.evictions += leave_by([pod], stop, pool, Cause.RECLAIM, why, self.clock)

    # The loan.

    def end_if_due(self) -> None:
        if why := self.checks.revocation():
            self.begin_reclaim(Ending.REVOKED, why)
            return
        for earlier in self.chains.earlier(self.borrow):
            if begun := earlier.status.reclaim:  # A write that seemed to have failed let the extension in after all.
                self.begin_reclaim(begun.reason, begun.message, begun.deadline)
                return
        if self.status.phase is Phase.APPROVED and (why := self.checks.lapse()):
            self.begin_reclaim(Ending.LAPSED, why)
            return
        grace = timedelta(
            seconds=max((pod.grace for pod in self.pods if pod.node and not pod.deletion_timestamp), default=0)
        )
        end = self._end()
        due = self.clock.reached(end - min(grace, self._reclaim_within()) - MARGIN)
        if due and end == self.status.expires_at:
            self.begin_reclaim(Ending.EXPIRED, "The time is up.", end)
        elif why := terms.forbidden(self.borrow, self.lender.pool.obj) if self.lender else self.checks.no_reservation():
            self.begin_reclaim(Ending.RECALLED, why)
        elif due:
            in_time = end - self.clock.now >= grace
            self.begin_reclaim(Ending.RECALLED, "The lending terms now end this loan sooner.", end if in_time else None)

    def _run(self) -> ConditionResult:
        borrow, status, end = self.borrow, self.status, self._end()
        assert self.lender  # or end_if_due would have recalled the loan
        assert self.terms
        stop = extensions.pods_stop_at(borrow, end, self.terms, self.clock.now)
        durations = [each.spec.duration for each in (*self.chains.earlier(borrow), borrow)]
        self.borrow_plan.labels |= dict.fromkeys(status.nodes, borrow.loan)
        loan = Loan(
            id=borrow.loan,
            namespace=borrow.namespace,
            borrow=borrow.chain[0],
            reservation=borrow.spec.reservation,
            resource=self.lender.resource,
            nodes=status.nodes,
            gpus=status.gpus or 0,
            ends_at=end,
            longest_run=ceil(max(sum(durations, timedelta()), borrow.extendable_to or timedelta()).total_seconds()),
            longest_grace=int(self._reclaim_within().total_seconds()),
            stops_at=stop if stop > end else None,
            extensions=borrow.chain[1:],
        )
        self._set(full_until=may_borrow.full_until(self.cluster, loan, status.full_until))
        if not self.status.full_until:
            loan = replace(loan, room=may_borrow.room(self.cluster, loan, self.pods))
        self.borrow_plan.open.append(loan)
        if status.phase is Phase.ACTIVE:
            self.borrow_plan.moves += may_borrow.moves(self.cluster, self.lender.pool, loan, self.pods)
        for pod in self.pods:
            if pod.started and not pod.deletion_timestamp:
                seconds = max(1, int((stop - pod.started).total_seconds()))
                if pod.deadline is None or seconds < pod.deadline:
                    self.borrow_plan.deadlines.append(Deadline(pod, seconds))
                self._restart_before_deadline(pod, end)
        if status.phase is Phase.APPROVED and not (borrow.loan in self.observed.admitted and all(self._labelled())):
            return self._activating()
        self._set(phase=Phase.ACTIVE)
        return self._active(end)

    def _active(self, end: datetime) -> ConditionResult:
        lent = f"{count(self.status.gpus or 0, 'GPU')} on {some(self.status.nodes)}"
        return ConditionResult(True, Reason.ACTIVE, f"Has {lent} until {format_time(end)}.")

    # After it.

    def begin_reclaim(self, reason: Ending, message: str, deadline: datetime | None = None) -> None:
        now = self.clock.now
        deadline = deadline or min(now + self._reclaim_within(), self.status.expires_at or now)
        reclaim = Reclaim(reason=reason, message=message, started_at=now, deadline=deadline)
        self._set(phase=Phase.RECLAIMING, reclaim=reclaim, full_until=None)

    def _reclaim(self, reclaim: Reclaim) -> ConditionResult:
        borrow, admission, clock = self.borrow, self.observed.admission, self.clock
        # A policy takes up to a second to load, and a Job needs less to replace its pod. A quota of no pods closes
        # admission in milliseconds, so evictions need not wait for the policy.
        shut = (admission is not None and not admission.lends(borrow.loan)) or clock.reached(
            reclaim.started_at + MARGIN
        )
        if not shut:
            self.borrow_plan.closing.add(borrow.namespace)
        if shut or self.cluster.snapshot.counted.get((borrow.namespace, BORROWED_QUOTA), {}).get("pods") == 0:
            why = f"The borrow {borrow.name} is ending. {reclaim.message}"
            pool = borrow.spec.reservation
            self.borrow_plan.evictions += leave_by(self.pods, reclaim.deadline, pool, Cause.RECLAIM, why, clock)
        remaining = [pod for pod in self.pods if pod.node or not pod.deletion_timestamp]
        overdue = bool(remaining) and clock.reached(reclaim.deadline + MARGIN)
        if overdue and shut and all(pod.node for pod in remaining):
            self._return_empty_nodes({pod.node for pod in remaining})
        elif remaining or not shut:
            self.borrow_plan.labels |= dict.fromkeys(self.status.nodes, borrow.loan)
        elif not any(self._labelled()):
            return self._return(reclaim)
        if overdue:
            late = f"Still there after {format_time(reclaim.deadline)}: {some(pod.name for pod in remaining)}."
            fix = "Look for a finalizer on the pod, or a node that is down."
            self.results[Type.OVERDUE] = ConditionResult(True, Reason.PODS_REMAIN, f"{late} {fix}")
            return ConditionResult(False, Reason.PODS_REMAIN, late)
        return ConditionResult(False, Reason.RECLAIMING, f"{reclaim.message} Back by {format_time(reclaim.deadline)}.")

    def _return_empty_nodes(self, occupied: set[str]) -> None:
        """Give back the rest of an overdue loan. A node leaves the status only once its label is seen to be gone."""
        status, nodes = self.status, self.cluster.snapshot.nodes
        self.borrow_plan.labels |= dict.fromkeys(occupied, self.borrow.loan)
        empty = (name for name in status.nodes if name not in occupied)
        if not (back := [name for name in empty if name not in nodes or nodes[name].managed.loan != self.borrow.loan]):
            return
        sizes = (nodes[name].size(self.lender.resource) for name in back if self.lender and name in nodes)
        gpus, before = min(sum(sizes), status.gpus or 0), status.returned or Returned(nodes=(), gpus=0)
        self._set(
            nodes=tuple(name for name in status.nodes if name not in back),
            gpus=(status.gpus or 0) - gpus,
            returned=Returned(nodes=(*before.nodes, *back), gpus=before.gpus + gpus),
        )

    def _record_loan(self, reason: Ending, took: timedelta, returned_at: datetime) -> None:
        if returned := self.status.returned:  # The record is of the whole loan.
            nodes = tuple(sorted((*self.status.nodes, *returned.nodes)))
            self._set(nodes=nodes, gpus=(self.status.gpus or 0) + returned.gpus, returned=None)
        loan = PastLoan(
            nodes=self.status.nodes,
            gpus=self.status.gpus or 0,
            started_at=self.status.started_at or returned_at,
            returned_at=returned_at,
            reason=reason,
            reclaim_seconds=took.total_seconds(),
        )
        self._set(loans=(*self.status.loans, loan)[-HISTORY:])

    def _return(self, reclaim: Reclaim) -> ConditionResult:
        now, until = self.clock.now, self.borrow.spec.repeat_until
        took = now - reclaim.started_at
        self._record_loan(reclaim.reason, took, now)
        if self.borrow.status.condition(Type.OVERDUE):
            self.results[Type.OVERDUE] = ConditionResult(False, Reason.FINISHED, "The nodes came back late.")
        message = f"{reclaim.message} The nodes were back in {format_duration(took)}."
        used_until = now if reclaim.reason is Ending.RECALLED else max(now, self.status.expires_at or now)
        if until and until > used_until and not self.checks.revocation() and not self.checks.refusal():
            self._set(phase=Phase.APPROVED, nodes=(), **dict.fromkeys(_LOAN_FIELDS))
            return ConditionResult(True, Reason.OUTSIDE_WINDOW, message)
        return self._finish(reclaim.reason, message)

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

    def _reclaim_within(self) -> timedelta:
        spans = (self.status.reclaim_within, self.terms.reclaim_within if self.terms else None)
        return min(filter(None, spans), default=MARGIN)

    def _labelled(self) -> list[bool]:
        nodes = self.cluster.snapshot.nodes
        return [nodes[name].managed.loan == self.borrow.loan for name in self.status.nodes if name in nodes]

    def _activating(self) -> ConditionResult:
        message = f"Opening {some(self.status.nodes)}, until a dry-run pod is admitted. {self.observed.problem}"
        return ConditionResult(False, Reason.ACTIVATING, message.strip())
