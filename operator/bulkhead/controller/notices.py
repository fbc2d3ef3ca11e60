"""The series behind the alerts that tell people about one borrow: a request, a coming end, and a recall."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import chain, islice, zip_longest

from bulkhead.api.base import format_duration, format_time
from bulkhead.api.borrow import BreakGlassBorrow, Ending, PastLoan, Phase
from bulkhead.controller import metric_definitions as the
from bulkhead.controller.metric_definitions import Sample
from bulkhead.planner.borrows.extensions import Chains

_MOST_REQUESTS, _MOST_OF_A_NAMESPACE = 200, 10
_LONGEST_PURPOSE = 300
_RECALL_KEPT = timedelta(hours=1)


def samples(
    borrows: Sequence[BreakGlassBorrow], ended: Iterable[tuple[BreakGlassBorrow, PastLoan]], now: datetime
) -> Iterator[Sample]:
    """`ended` holds recent loans, whose borrows may have been deleted."""
    for borrow in _undecided(borrows):
        yield the.REQUEST, (*_labels(borrow), _terms(borrow), _one_line(borrow.spec.reason)), borrow.spec.gpus
    for borrow in borrows:
        status = borrow.status
        if status.phase is Phase.ACTIVE and status.expires_at:
            stop = status.expires_at - (status.reclaim_within or timedelta())
            yield the.STOP, (*_labels(borrow), "true" if borrow.spec.repeat_until else ""), stop.timestamp()
    past = chain(ended, ((borrow, borrow.status.loans[-1]) for borrow in borrows if borrow.status.loans))
    endings = [
        (borrow, loan.reason, loan.returned_at - timedelta(seconds=loan.reclaim_seconds)) for borrow, loan in past
    ]
    endings += [(borrow, it.reason, it.started_at) for borrow in borrows if (it := borrow.status.reclaim)]
    # Trough work expects to lose its nodes, so a part of a burst pool's loan goes back without an alert.
    partly = (borrow for borrow in borrows if not borrow.spec.burst_pool)
    endings += [(borrow, Ending.RECALLED, began) for borrow in partly if (began := borrow.status.recalled_at)]
    chains = Chains(borrows)
    recalls = {
        _labels(borrow): began
        for borrow, reason, began in sorted(endings, key=lambda ending: ending[2])
        if began > now - _RECALL_KEPT and _surprises(borrow, reason, chains)
    }
    yield from ((the.RECALL, labels, began.timestamp()) for labels, began in recalls.items())


def _undecided(borrows: Sequence[BreakGlassBorrow]) -> Iterator[BreakGlassBorrow]:
    """The namespaces take turns, so that one team's hundreds of requests hide nobody else's."""
    by_namespace = defaultdict(list)
    for borrow in borrows:
        status = borrow.status
        # A borrow without conditions has not been judged yet, and may be about to be refused.
        if status.phase is Phase.PENDING and status.conditions and not status.approval:
            by_namespace[borrow.namespace].append(borrow)
    newest = (
        sorted(waiting, key=lambda borrow: borrow.created, reverse=True)[:_MOST_OF_A_NAMESPACE]
        for waiting in by_namespace.values()
    )
    return islice(filter(None, chain.from_iterable(zip_longest(*newest))), _MOST_REQUESTS)


def _surprises(borrow: BreakGlassBorrow, reason: Ending, chains: Chains) -> bool:
    if reason is not Ending.REVOKED:
        return reason is Ending.RECALLED
    revocations = (link.status.revocation for link in (borrow, *chains.ending_together(borrow)))
    return any(revocation and revocation.by != borrow.spec.requested_by for revocation in revocations)


def _labels(borrow: BreakGlassBorrow) -> tuple[str, ...]:
    return borrow.namespace, borrow.name, borrow.spec.reservation, _one_line(borrow.spec.requested_by)


def _terms(borrow: BreakGlassBorrow) -> str:
    spec, duration = borrow.spec, format_duration(borrow.spec.duration)
    if spec.repeat_until:
        return f"{duration} in each window until {format_time(spec.repeat_until)}"
    if spec.extendable_to:
        return f"{duration}, extendable to {format_duration(spec.extendable_to)}"
    return f"{duration} more, extending {spec.extends}" if spec.extends else duration


def _one_line(text: str) -> str:
    """A line break or a control character could make a user's text pass for another part of a message."""
    line = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return line if len(line) <= _LONGEST_PURPOSE else line[: _LONGEST_PURPOSE - 1] + "…"
