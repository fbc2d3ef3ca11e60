"""Borrows that extend one another. They form a chain that shares one loan: its label, its nodes and its pods.

An approved extension takes the loan over at once, in a single write of its own status that also sets the later end. The
borrow before it is then superseded, and finishes as Extended. Until that one write is stored, the earlier end stands.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property

from bulkhead.api.base import format_duration, format_time
from bulkhead.api.borrow import HISTORY, BorrowStatus, BreakGlassBorrow, Ending, Extension, Phase
from bulkhead.api.conditions import count, some
from bulkhead.api.lending import Lending
from bulkhead.planner.borrows import terms


class Chains:
    """Finds the other borrows of a borrow's chain, by their stored status."""

    def __init__(self, borrows: Sequence[BreakGlassBorrow]) -> None:
        self._borrows = borrows
        self._extensions: dict[tuple[str, str], list[BreakGlassBorrow]] = defaultdict(list)
        self._latest: dict[str, BreakGlassBorrow] = {}
        for borrow in sorted((borrow for borrow in borrows if borrow.spec.extends), key=_position):
            self._extensions[borrow.namespace, borrow.spec.extends or ""].append(borrow)
            if borrow.status.extension:
                self._latest[borrow.loan] = borrow

    @cached_property
    def _by_name(self) -> Mapping[tuple[str, str], BreakGlassBorrow]:
        return {(borrow.namespace, borrow.name): borrow for borrow in self._borrows}

    def extended_by(self, extension: BreakGlassBorrow) -> BreakGlassBorrow | None:
        """The borrow that `spec.extends` names. One that was created later under that name does not count."""
        found = self._by_name.get((extension.namespace, extension.spec.extends or ""))
        return found if found and found is not extension and found.created <= extension.created else None

    def earlier(self, borrow: BreakGlassBorrow) -> list[BreakGlassBorrow]:
        """The borrows that held this borrow's loan before it, oldest first."""
        names = borrow.status.extension.borrows if borrow.status.extension else ()
        found = (self._by_name.get((borrow.namespace, name)) for name in names)
        return [link for link in found if link and link.loan == borrow.loan]

    def successor(self, borrow: BreakGlassBorrow) -> BreakGlassBorrow | None:
        """The last borrow of the chain, if that is another one."""
        latest = self._latest.get(borrow.loan)
        return None if latest is borrow else latest

    def ending_together(self, borrow: BreakGlassBorrow) -> list[BreakGlassBorrow]:
        """The other borrows whose revocation ends this one. An extension joins these when it is approved."""
        approved = (
            extension
            for extension in self._extensions.get((borrow.namespace, borrow.name), ())
            if extension.status.approval
            and extension.status.approval.decision == "Approved"
            and extension.status.reason in (None, Ending.REVOKED)
            and self.extended_by(extension) is borrow
        )
        before = self.extended_by(borrow) if borrow.spec.extends and not borrow.status.extension else None
        return [*self.earlier(borrow), *approved, *([before] if before else ())]


def forbidden(extension: BreakGlassBorrow, before: BreakGlassBorrow, lending: Lending, now: datetime) -> str | None:
    """Why this borrow cannot extend that one."""
    spec, status = before.spec, before.status
    if spec.repeat_until:
        return f"The borrow {before.name} is a standing one, and its windows set its hours."
    if status.phase is not Phase.ACTIVE:
        return f"The borrow {before.name} is {status.phase}, and only an Active one can be extended."
    if (extension.spec.reservation, extension.spec.gpus) != (spec.reservation, spec.gpus):
        return f"An extension keeps the same nodes, so it must ask for {count(spec.gpus, 'GPU')} of {spec.reservation}."
    if (extension.spec.least_gpus, extension.spec.burst_pool) != (spec.least_gpus, spec.burst_pool):
        return f"An extension keeps the same loan, so it must repeat the minGpus and burstPool of {before.name}."
    if status.extension and len(status.extension.borrows) == HISTORY:
        return f"A loan can be extended {HISTORY} times at most."
    assert status.expires_at
    assert status.lent_since
    if (length := status.expires_at - status.lent_since + extension.spec.duration) > lending.max_duration:
        return (
            f"The reservation {spec.reservation} lends for at most {format_duration(lending.max_duration)} in all, "
            f"and this would make {format_duration(length)}."
        )
    if terms.latest_end(extension, lending, status.lent_since, now, length) <= status.expires_at:
        return f"The lending window closes by {format_time(status.expires_at)}, when the borrow {before.name} ends."
    return None


def taken_over(extension: BreakGlassBorrow, before: BreakGlassBorrow, lending: Lending, now: datetime) -> BorrowStatus:
    """The extension's status once it holds the loan."""
    status, chain = before.status, before.status.extension
    assert status.expires_at
    assert status.lent_since
    length = status.expires_at - status.lent_since + extension.spec.duration
    return extension.status.but(
        phase=Phase.ACTIVE,
        nodes=status.nodes,
        gpus=status.gpus,
        recalls=status.recalls,
        reservation=status.reservation,
        loan=before.loan,
        started_at=now.replace(microsecond=0),
        expires_at=terms.latest_end(extension, lending, status.lent_since, now, length),
        reclaim_within=status.reclaim_within,
        extension=Extension(
            borrows=(*(chain.borrows if chain else ()), before.name),
            since=status.lent_since,
            extendable_to=before.extendable_to,
        ),
    )


def pods_stop_at(borrow: BreakGlassBorrow, end: datetime, lending: Lending, now: datetime) -> datetime:
    """The pods' deadline in a loan that ends at `end`. A deadline cannot be raised, so it allows for extensions."""
    if borrow.extendable_to is None or borrow.status.lent_since is None:
        return end
    return max(end, terms.latest_end(borrow, lending, borrow.status.lent_since, now, borrow.extendable_to))


def describe(before: BreakGlassBorrow, status: BorrowStatus, lending: Lending, now: datetime) -> str:
    """What an extension with this status would do, for its approver."""
    assert before.status.expires_at
    assert status.expires_at
    lent = f"{count(status.gpus or 0, 'GPU')} on {some(status.nodes)}"
    keeps = f"It would keep {lent} until {format_time(status.expires_at)}."
    stop = pods_stop_at(before, before.status.expires_at, lending, now)
    if stop < status.expires_at:
        why = "extendableTo ends then" if before.extendable_to else "the first borrow declared no extendableTo"
        return f"{keeps} The pods that run now restart by {format_time(stop)}, because {why}."
    return f"{keeps} Its pods keep running. If the operator is dead, they stop at {format_time(stop)}."


def _position(borrow: BreakGlassBorrow) -> tuple[int, datetime, str]:
    return len(borrow.status.extension.borrows) if borrow.status.extension else 0, borrow.created, borrow.name
