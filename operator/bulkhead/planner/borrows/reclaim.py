"""The steps that end a loan: shut admission, evict its pods, take the labels off and record it."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from bulkhead.api import names
from bulkhead.api.base import format_duration, format_time
from bulkhead.api.borrow import HISTORY, Ending, PastLoan, Phase, Reclaim, Returned
from bulkhead.api.conditions import ConditionResult, Reason, Type, some
from bulkhead.planner.borrows import resizing
from bulkhead.planner.borrows.step import BorrowStep
from bulkhead.planner.borrows.terms import MARGIN
from bulkhead.planner.records.evictions import Cause, leave_by
from bulkhead.planner.records.pods import Pod

_LOAN_FIELDS = ("gpus", "loan", "started_at", "expires_at", "reclaim_within", "reclaim", "resized", "recalled_at")


class ReclaimStep(BorrowStep):
    """The part of a loan's steps that takes all its nodes back."""

    def begin_reclaim(self, reason: Ending, message: str, deadline: datetime | None = None) -> None:
        now = self.clock.now
        deadline = deadline or min(now + self._reclaim_within(), self.status.expires_at or now)
        reclaim = Reclaim(reason=reason, message=message, started_at=now, deadline=deadline)
        self._set(phase=Phase.RECLAIMING, reclaim=reclaim, full_until=None, idle_nodes=())

    def _reclaim(self, reclaim: Reclaim) -> ConditionResult:
        borrow, admission, clock = self.borrow, self.observed.admission, self.clock
        # A policy takes up to a second to load, and a Job needs less to replace its pod. A quota of no pods closes
        # admission in milliseconds, so evictions need not wait for the policy. A burst pool's pods need the label.
        if borrow.spec.burst_pool:
            shut = not any(self._labelled(self.status.nodes))
        else:
            shut = admission is not None and not admission.lends(borrow.loan)
        shut = shut or clock.reached(reclaim.started_at + MARGIN)
        no_pods = self.cluster.snapshot.counted.get((borrow.namespace, names.BORROWED_CLASS), {}).get("pods") == 0
        if not shut and not borrow.spec.burst_pool:
            self.borrow_plan.closing.add(borrow.namespace)
        self.borrow_plan.evictions += resizing.evictions(self.cluster, borrow, self.status)
        if shut or (no_pods and not borrow.spec.burst_pool):
            why = f"The borrow {borrow.name} is ending. {reclaim.message}"
            self.borrow_plan.evictions += leave_by(
                self.pods, reclaim.deadline, borrow.lender, Cause.RECLAIM, why, clock
            )
        remaining = [pod for pod in self.pods if pod.node or not pod.deletion_timestamp]
        overdue = bool(remaining) and clock.reached(reclaim.deadline + MARGIN)
        if overdue and shut and all(pod.node for pod in remaining):
            self._return_empty_nodes({pod.node for pod in remaining})
        elif remaining or not shut:
            self._keep_labels(self.status.nodes)
        elif borrow.status.reclaim and not any(self._labelled(self.status.nodes)):  # The schema allows no shortcut.
            return self._return(reclaim)
        if overdue:
            return ConditionResult(False, Reason.PODS_REMAIN, self._overdue(remaining, reclaim.deadline))
        return ConditionResult(False, Reason.RECLAIMING, f"{reclaim.message} Back by {format_time(reclaim.deadline)}.")

    def _keep_labels(self, nodes: Iterable[str]) -> None:
        """A team's loan keeps its labels until its pods are gone, since a kubelet that restarts would kill them."""
        if not self.borrow.spec.burst_pool:
            kept = set(self.status.working_nodes).intersection(nodes)
            self.borrow_plan.labels |= dict.fromkeys(kept, self.borrow.node_label)

    def _overdue(self, pods: Iterable[Pod], deadline: datetime) -> str:
        late = f"Still there after {format_time(deadline)}: {some(pod.name for pod in pods)}."
        fix = "Look for a finalizer on the pod, or a node that is down."
        self.results[Type.OVERDUE] = ConditionResult(True, Reason.PODS_REMAIN, f"{late} {fix}")
        return late

    def _return_empty_nodes(self, occupied: set[str]) -> None:
        """Give back the rest of an overdue loan. A node leaves the status only once its label is seen to be gone."""
        status, nodes = self.status, self.cluster.snapshot.nodes
        self._keep_labels(occupied)
        empty = (name for name in status.nodes if name not in occupied)
        if not (back := [name for name in empty if name not in nodes or not nodes[name].managed.loan]):
            return
        sizes = (nodes[name].size(self.lender.resource) for name in back if self.lender and name in nodes)
        gpus, before = min(sum(sizes), status.gpus or 0), status.returned or Returned(nodes=(), gpus=0)
        self._set(
            nodes=tuple(name for name in status.nodes if name not in back),
            gpus=(status.gpus or 0) - gpus,
            recalls=tuple(recall for recall in status.recalls if recall.node not in back),
            returned=Returned(nodes=(*before.nodes, *back), gpus=before.gpus + gpus),
        )

    def _record_loan(self, reason: Ending, took: timedelta, returned_at: datetime) -> None:
        if returned := self.status.returned:  # The record is of the whole loan.
            nodes = tuple(sorted((*self.status.nodes, *returned.nodes)))
            self._set(nodes=nodes, gpus=(self.status.gpus or 0) + returned.gpus, returned=None)
        loan = PastLoan(
            nodes=self.status.nodes,
            gpus=self.status.most_gpus,
            gpu_seconds=self.status.gpu_seconds(returned_at) if self.status.resized else None,
            started_at=self.status.started_at or returned_at,
            returned_at=returned_at,
            reason=reason,
            reclaim_seconds=took.total_seconds(),
        )
        self._set(loans=(*self.status.loans, loan)[-HISTORY:], recalls=(), idle_nodes=(), used_gpus=None)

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

    def _reclaim_within(self) -> timedelta:
        spans = (self.status.reclaim_within, self.terms.reclaim_within if self.terms else None)
        return min(filter(None, spans), default=MARGIN)

    def _labelled(self, names: Iterable[str]) -> list[bool]:
        nodes = self.cluster.snapshot.nodes
        return [nodes[name].managed.loan == self.borrow.node_label for name in names if name in nodes]
