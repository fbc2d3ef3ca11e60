"""What finance should act on. Each rule is one function."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from bulkhead.api.borrow import Ending
from bulkhead.capacity.report.counters import InPool
from bulkhead.capacity.report.episodes import PastEpisode
from bulkhead.capacity.report.idle import OFF_PEAK
from bulkhead.capacity.report.ledger import Ledger
from bulkhead.capacity.report.loans import PastLoan
from bulkhead.capacity.report.meter import Metered
from bulkhead.capacity.report.period import Period, date
from bulkhead.capacity.report.prices import Commitment
from bulkhead.capacity.report.prometheus import DAY, HOUR
from bulkhead.capacity.sizing.money import cents
from bulkhead.capacity.sizing.steps import count, percent, show

RECENT = 14 * DAY
_STRANDED_SHARE = 0.5
_FEWEST = 3
"""Loans, extensions and episodes are a habit from this many on. Loans and episodes must also come weekly."""


class AdviceKind(StrEnum):
    """The rule that raised a finding. The values are public."""

    STRANDED = "StrandedReservation"
    ENDING = "CommitmentEnding"
    UNUSED = "CommitmentUnused"
    BORROWER = "FrequentBorrower"
    EXTENDER = "FrequentExtender"
    BURST = "RecurringBurst"


@dataclass(frozen=True)
class Advice:
    """Something to act on about one pool, commitment or team."""

    kind: AdviceKind
    subject: str
    message: str


def stranded(
    metered: Metered, ledger: Ledger, recent_peaks: Mapping[str, float], currency: str = ""
) -> Iterator[Advice]:
    """Flags reservations that serving never half filled. The peak decides, since a reservation is sized for it."""
    latest = next(interval for interval in reversed(metered.intervals) if interval.hours)
    held: dict[str, float] = defaultdict(float)
    for key, gpu_hours in latest.gpu_hours.items():
        if (
            isinstance(key, InPool)
            and key.pool_class == "inference"
            and key.state in ("serving", "training", "idle", OFF_PEAK, "lent")
        ):
            held[key.pool] += gpu_hours / latest.hours
    for pool, gpus in sorted(held.items()):
        if (peak := recent_peaks.get(pool)) is not None and round(gpus) and peak <= _STRANDED_SHARE * round(gpus):
            _, waste = ledger.idle(pool)
            served = f"served on at most {show(peak)}" if peak else "served nothing"
            cost = f", which cost {cents(waste.cost, currency)}" if waste.cost else ""
            yield Advice(
                AdviceKind.STRANDED,
                pool,
                f"Reservation {pool} holds {count(round(gpus), 'GPU')} besides its spare, and {served} in what "
                f"is on record of the last {RECENT // DAY} days. In the period it wasted "
                f"{show(waste.gpu_hours, 1)} GPU-hours{cost}. Unless its peak is still to come, shrink it, merge it "
                "into another or delete it.",
            )


def _described(commitment: Commitment) -> str:
    parts = (
        f"{commitment.gpus:,} × {commitment.scope.sku or 'GPU'}",
        commitment.region,
        commitment.months and f"{commitment.months}-month term",
    )
    return f"Commitment {commitment.name} ({', '.join(str(part) for part in parts if part)})"


def ending(commitments: Sequence[Commitment], period: Period, notice: int) -> Iterator[Advice]:
    """Flags the commitments that end in the period, or within `notice` after it."""
    for row in commitments:
        day, left = date(row.end)[:10], count((row.end - period.end) // DAY, "day")
        if period.start <= row.end <= period.end:
            yield Advice(AdviceKind.ENDING, row.name, f"{_described(row)} ended on {day}. Check that it was renewed.")
        elif period.end < row.end <= period.end + notice:
            text = f"ends on {day}, {left} after the period. Size its renewal with 'bulkhead size mix'."
            yield Advice(AdviceKind.ENDING, row.name, f"{_described(row)} {text}")


def unused(left_over: Sequence[tuple[Commitment, float]], hours: float, currency: str) -> Iterator[Advice]:
    for row, gpu_hours in left_over:
        if gpu_hours >= hours:  # At least one GPU, on average.
            yield Advice(
                AdviceKind.UNUSED,
                row.name,
                f"{_described(row)} paid {cents(gpu_hours * row.price, currency)} for {show(gpu_hours, 1)} "
                "GPU-hours that no pool held. Check its SKU and pool, and that its nodes are in this cluster.",
            )


def frequent_borrowers(loans: Sequence[PastLoan], period: Period, ledger: Ledger) -> Iterator[Advice]:
    by_team = defaultdict(list)
    for loan in loans:
        # A loan and its extensions count once. A loan to a whole pool is a standing arrangement, and no team's habit.
        if loan.reason != Ending.EXTENDED and not loan.burst_pool:
            by_team[loan.team].append(loan)
    for team, taken in sorted(by_team.items()):
        if len(taken) >= max(_FEWEST, period.length / (7 * DAY)):
            own = {key: amount.gpu_hours for key, amount in ledger.held.items() if key.team == team}
            borrowed = sum(hours for key, hours in own.items() if key.use == "borrowed")
            share = percent(borrowed / sum(own.values()) if borrowed else 0)
            yield Advice(
                AdviceKind.BORROWER,
                team,
                f"Team {team} took {len(taken):,} loans of up to {count(max(loan.gpus for loan in taken), 'GPU')} and "
                f"ran {share} of its GPU-hours on them, {show(borrowed * HOUR / period.length, 1)} GPUs on average. "
                "Borrowed GPUs can be recalled at any time: if that work must finish, it needs a bigger pool.",
            )


def frequent_extenders(loans: Sequence[PastLoan]) -> Iterator[Advice]:
    for team, times in sorted(Counter(loan.team for loan in loans if loan.reason == Ending.EXTENDED).items()):
        if times >= _FEWEST:
            yield Advice(
                AdviceKind.EXTENDER,
                team,
                f"Team {team} had its loans extended {times:,} times, and each took a second person's approval. "
                "It should ask for the time that its work takes, or it needs a bigger pool.",
            )


def recurring_bursts(episodes: Sequence[PastEpisode], period: Period) -> Iterator[Advice]:
    by_pool = defaultdict(list)
    for episode in episodes:
        by_pool[episode.pool].append(episode)
    for pool, own in sorted(by_pool.items()):
        if len(own) >= max(_FEWEST, period.length / (7 * DAY)):
            [(team, times)] = Counter(episode.team for episode in own).most_common(1)
            gpu_hours = sum(episode.gpu_hours for episode in own)
            yield Advice(
                AdviceKind.BURST,
                pool,
                f"The on-demand pool {pool} opened {len(own):,} times, {times:,} of them for team {team}, and ran "
                f"{show(gpu_hours, 1)} GPU-hours, {show(gpu_hours * HOUR / period.length, 1)} GPUs on average. Demand "
                f"that keeps coming back deserves reserved capacity: its owner, {own[-1].owner}, can size that with "
                "'bulkhead size mix'.",
            )
