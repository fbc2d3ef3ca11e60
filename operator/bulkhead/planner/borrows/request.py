"""The steps of a borrow that has no loan: it waits for approval and for nodes, and then starts or extends one."""

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.api.borrow import Ending, Offer, Phase
from bulkhead.api.conditions import ConditionResult, Reason, Type, count, some
from bulkhead.planner.borrows import extensions, terms
from bulkhead.planner.borrows.checks import signed
from bulkhead.planner.borrows.lender import Lender
from bulkhead.planner.borrows.step import BorrowStep


class RequestStep(BorrowStep):
    """The next step of a borrow that is Pending, or Approved with no loan."""

    @property
    def lacks_nodes_to_start(self) -> bool:
        ready = self.status.condition(Type.READY)
        waits = ready is not None and ready.reason == Reason.NOTHING_TO_LEND
        return waits and not (self.checks.revocation() or self.checks.outside_window())

    def _next(self) -> ConditionResult:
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
        gpus, message = self._describe(self.lender) if self.lender else (0, self.checks.no_reservation())
        warning = terms.WITHOUT_PREEMPTION if self.lender and self.lender.coverage.cannot_preempt else None
        return Offer(gpus=gpus, message=" ".join(filter(None, (self.checks.outside_window(), message, warning))))

    def _describe(self, lender: Lender) -> tuple[int, str]:
        spec = self.borrow.spec
        nodes, note = terms.not_yet(self.borrow, lender.pool.obj, self.cluster) or lender.offer(spec), ""
        if after_recall := lender.offer_after_recall(spec):
            nodes, note = after_recall, " A burst pool's trough work would be evicted for it."
        if isinstance(nodes, str):
            return 0, nodes
        if (gpus := sum(map(lender.size, nodes))) < spec.gpus:
            growth = f"It would grow to {count(spec.gpus, 'GPU')} as nodes fall idle."
            note += f" {lender.why_nothing_for(spec) or growth}"
        where = f" on {some(node.name for node in nodes)}" if nodes else " now"
        return gpus, f"It would get {count(gpus, 'GPU')}{where}.{note}"

    def _start(self) -> ConditionResult:
        borrow, lender, now = self.borrow, self.lender, self.clock.now
        if lender is None or self.terms is None:
            return ConditionResult(False, Reason.NOTHING_TO_LEND, self.checks.no_reservation())
        if why := self.checks.outside_window():
            return ConditionResult(borrow.spec.repeat_until is not None, Reason.OUTSIDE_WINDOW, why)
        offer = terms.not_yet(borrow, lender.pool.obj, self.cluster) or self._open_to_it(lender).offer(borrow.spec)
        offer = terms.being_deleted(lender.pool.obj, self.clock, lent=False) or offer
        if isinstance(offer, str):
            return ConditionResult(False, Reason.NOTHING_TO_LEND, offer)
        self.borrow_plan.awaited += () if borrow.spec.burst_pool else offer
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
            gpus=sum(lender.size(node) for node in offer),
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
