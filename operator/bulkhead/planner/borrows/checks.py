"""Why a borrow may not start, or may not go on. Each check reads the stored status, and returns its reason in words."""

from collections.abc import Collection
from datetime import datetime, timedelta

from bulkhead.api import names
from bulkhead.api.base import format_duration, format_time
from bulkhead.api.borrow import HISTORY, BreakGlassBorrow, Ending, PastLoan
from bulkhead.api.conditions import Reason, Type
from bulkhead.planner.borrows import extensions, terms, windows
from bulkhead.planner.borrows.extensions import Chains
from bulkhead.planner.borrows.lender import Lender
from bulkhead.planner.state.cluster import ClusterState

_SHORTEST = timedelta(seconds=5)
"""A window with less than this left is not worth opening a loan for."""
_LONGEST_REST = timedelta(hours=1)
"""A recalled standing borrow resumes after lending.idleFor. Each recall in a window doubles that, up to this."""


class BorrowChecks:
    """The checks of one borrow. `lender` is None if its reservation does not exist."""

    def __init__(self, cluster: ClusterState, borrow: BreakGlassBorrow, lender: Lender | None, chains: Chains) -> None:
        self.cluster, self.clock, self.borrow, self.chains = cluster, cluster.clock, borrow, chains
        self.reservation = lender.pool.obj if lender else None
        self.terms = lender.terms if lender else None

    def refusal(self) -> str | None:
        borrow, approval, pools = self.borrow, self.borrow.status.approval, self.cluster.pools
        if approval and (approval.uid != borrow.metadata.uid or approval.by == borrow.spec.requested_by):
            return "The approval is not a second person's approval of this very borrow. Create the borrow again."
        if approval and (since := self.cluster.snapshot.observed.approval_since) and since >= borrow.created:
            return (
                f"The policy {names.APPROVAL_POLICY} is not older than this borrow, so nothing vouches for its "
                "requester and approver. Create the borrow again."
            )
        is_spared = borrow.namespace in pools.serving or borrow.namespace in self.cluster.snapshot.exempt
        if is_spared and not borrow.spec.burst_pool:
            return f"The namespace {borrow.namespace} is serving or exempt, so its pods are never evicted. Use another."
        if self.reservation is None:
            return None
        reservation = self.reservation
        deleted = terms.being_deleted(reservation, self.clock, lent=borrow.spec.repeat_until is not None)
        return deleted or terms.forbidden(borrow, reservation) or terms.too_long(borrow, reservation)

    def cannot_go_on(self) -> str | None:
        """Why a loan under way must be recalled whole."""
        if (reservation := self.reservation) is None:
            return self.no_reservation()
        return (
            terms.being_deleted(reservation, self.clock, lent=True)
            or terms.forbidden(self.borrow, reservation)
            or terms.not_yet(self.borrow, reservation, self.cluster)
        )

    def cannot_extend(self, extendable: Collection[str]) -> tuple[Ending, str] | None:
        if (name := self.borrow.spec.extends) is None:
            return None
        if (before := self.chains.extended_by(self.borrow)) is None:
            return Ending.REFUSED, f"There was no borrow named {name} in this namespace to extend."
        if successor := self.chains.successor(before):
            return Ending.REFUSED, f"The borrow {name} has been extended already. Extend {successor.name}."
        if before.status.started_at and (not self.terms or before.loan not in extendable):
            return Ending.LAPSED, f"The borrow {name} ended, or was extended by another, first."
        if self.terms is None:
            return Ending.REFUSED, self.no_reservation()
        why = extensions.forbidden(self.borrow, before, self.terms, self.clock.now)
        return (Ending.REFUSED, why) if why else None

    def lapse(self) -> str | None:
        borrow, approved = self.borrow, self.borrow.status.approval is not None
        if (borrow.spec.repeat_until and approved) or not self.clock.reached(borrow.created + borrow.spec.start_within):
            return None
        within, last = format_duration(borrow.spec.start_within), borrow.status.condition(Type.READY)
        if not approved:
            return f"Not approved within {within}."
        cause = last.message if last and last.reason != Reason.AWAITING_APPROVAL else "The approval came too late."
        return f"Not Active within {within}. {cause}"

    def revocation(self) -> str | None:
        for borrow in (self.borrow, *self.chains.ending_together(self.borrow)):
            own = borrow is self.borrow
            if revocation := borrow.status.revocation:
                act = "Revoked" if own else f"The borrow {borrow.name} was revoked"
                return signed(f"{act} by {revocation.by}", revocation.comment)
            if borrow.deleting:
                return "The borrow was deleted." if own else f"The borrow {borrow.name} was deleted."
        return None

    def outside_window(self) -> str | None:
        """Why the windows allow no loan to start now."""
        borrow, clock = self.borrow, self.clock
        if self.terms is None or not terms.bound_by_windows(borrow, self.terms):
            return None
        window = windows.current(self.terms.windows, clock.now, timedelta())
        loans = self._loans_in_this_window()
        # The duration counts from the first of these loans, which one more would push out of a full history.
        if window and len(loans) < HISTORY and all(loan.reason is Ending.RECALLED for loan in loans):
            end = self.end_in_this_window() if loans else window.end
            if not clock.reached(end - _SHORTEST):
                return None
        opening = windows.next_opening(self.terms.windows, clock.now)
        clock.reached(opening)
        if borrow.spec.repeat_until is None and opening >= borrow.created + borrow.spec.start_within:
            return f"The next window opens at {format_time(opening)}, too late: ask again with a longer startWithin."
        return f"The next window opens at {format_time(opening)}."

    def resumes_at(self) -> datetime | None:
        """After a recall, the nodes must stay free for a while, so that a loan does not flap with serving's load."""
        past = self.borrow.status.loans
        recalls = len(self._loans_in_this_window())
        if self.terms and not self.terms.windows and past and past[-1].reason is Ending.RECALLED:
            recalls = 1
        if not recalls or not self.terms:
            return None
        rest: timedelta = min(self.terms.idle_for * 2 ** (recalls - 1), max(self.terms.idle_for, _LONGEST_REST))
        return self.borrow.status.resumes_at or self.clock.now.replace(microsecond=0) + rest

    def _loans_in_this_window(self) -> list[PastLoan]:
        if not self.borrow.status.loans or not self.terms or not self.terms.windows:
            return []
        since = windows.open_since(self.terms.windows, self.clock.now)
        return [loan for loan in self.borrow.status.loans if since and loan.started_at >= since]

    def end_in_this_window(self) -> datetime:
        """When a loan that starts now would end. One that resumes gets only what is left of the duration."""
        assert self.terms
        now, recalled = self.clock.now, self._loans_in_this_window()
        start = recalled[0].started_at if recalled else now.replace(microsecond=0)
        return terms.latest_end(self.borrow, self.terms, start, now)

    def no_reservation(self) -> str:
        return f"There is no reservation named {self.borrow.spec.reservation}; `kubectl get ir` lists them."


def signed(act: str, comment: str) -> str:
    return f'{act}: "{comment}".' if comment else f"{act}."
