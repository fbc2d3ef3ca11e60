"""The borrow log. Finished borrows leave the cluster, so it is read from the series that each loan had."""

from dataclasses import dataclass

from bulkhead.capacity.report.clusters import Cluster
from bulkhead.capacity.report.period import Period
from bulkhead.capacity.report.prometheus import DAY, HOUR, Prometheus, Series

_NAMES = ("namespace", "borrow", "reservation", "requested_by", "approved_by")


@dataclass(frozen=True)
class PastLoan:
    """One grant of a BreakGlassBorrow. Times are Unix milliseconds."""

    team: str
    borrow: str
    reservation: str
    requested_by: str
    approved_by: str
    gpus: int
    """The most that it held."""
    start: int
    end: int | None
    """None if it was not seen to end."""
    reason: str
    reclaim_seconds: float | None
    gpu_hours: float | None = None
    """Lent over its whole life, used or not."""
    burst_pool: str = ""
    """Set for a loan to a whole pool, which the pool's teams use in their own namespaces."""


def read_loans(prometheus: Prometheus, period: Period, cluster: Cluster) -> list[PastLoan]:
    """Every loan that was live in the period, oldest first."""
    # A day on, to see the end of a loan that the period cuts through; an hour back, for one that began unscraped.
    until, window = period.end + DAY, period.length + DAY + HOUR

    def read(name: str) -> list[Series]:
        return prometheus.query(f"max_over_time({cluster.own(f'bulkhead_loan_{name}')}[{window}ms])", until)

    def by_loan(name: str) -> dict[str, float]:
        # Each operator pod that led during a loan has a series for it, and the last saw the most.
        return {series.label("loan"): series.value for series in sorted(read(name), key=lambda series: series.value)}

    starts, ends = by_loan("start_timestamp_seconds"), by_loan("end_timestamp_seconds")
    reclaims, lent, loans = by_loan("reclaim_seconds"), by_loan("gpu_seconds"), {}
    # A loan has one series while it is live and another, with its reason, once it has ended. The later one wins.
    for info in sorted(read("info"), key=lambda series: (series.label("reason"), series.value)):
        if (loan := info.label("loan")) in starts:
            team, borrow, pool, asker, approver = map(info.label, _NAMES)
            start, end = round(1000 * starts[loan]), round(1000 * ends[loan]) if loan in ends else None
            gpus, reason = round(info.value), info.label("reason")
            # A loan that was recorded without its GPU-seconds had one size throughout.
            hours = lent[loan] / 3600 if loan in lent else None if end is None else gpus * (end - start) / HOUR
            rest = reclaims.get(loan), hours, info.label("burst_pool")
            loans[loan] = PastLoan(team, borrow, pool, asker, approver, gpus, start, end, reason, *rest)
    live = (
        loan for loan in loans.values() if loan.start < period.end and (loan.end is None or loan.end > period.start)
    )
    return sorted(live, key=lambda loan: (loan.start, loan.team, loan.borrow))
