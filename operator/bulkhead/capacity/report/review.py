"""Gathers the whole review."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bulkhead.capacity.report import findings
from bulkhead.capacity.report.clusters import Cluster
from bulkhead.capacity.report.ledger import Ledger
from bulkhead.capacity.report.loans import Loan, read_loans
from bulkhead.capacity.report.meter import Metered, meter
from bulkhead.capacity.report.period import Period, date
from bulkhead.capacity.report.prices import Commitment, Prices, blend
from bulkhead.capacity.report.prometheus import HOUR, Prometheus, selector
from bulkhead.capacity.sizing.steps import percent, show


@dataclass(frozen=True)
class Review:
    metered: Metered
    ledger: Ledger
    priced: bool
    commitments: Sequence[Commitment]
    """Those that ran in the period, the first to end first."""
    loans: Sequence[Loan]
    findings: Sequence[findings.Finding]
    warnings: Sequence[str]

    @property
    def period(self) -> Period:
        return self.metered.period


def review(
    prometheus: Prometheus, period: Period, prices: Prices | None, notice: int, labels: Mapping[str, str]
) -> Review:
    """`notice` is how long before its end a commitment is flagged. `labels` choose one cluster's series."""
    metered = meter(prometheus, period, labels)
    cluster = Cluster(labels, metered.targets)
    loans = read_loans(prometheus, period, cluster)
    rates = blend(prices or Prices(), metered.intervals)
    commitments = sorted(prices.commitments if prices else (), key=lambda each: each.end)
    ledger = Ledger.of(metered, rates.per_gpu_hour)
    found = [
        *findings.stranded(metered, ledger, _recent_peaks(prometheus, period, labels)),
        *findings.ending(commitments, period, notice),
        *findings.unused(rates.unused_gpu_hours, metered.hours),
        *findings.frequent_borrowers(loans, period, ledger),
    ]
    warnings = [*_coverage(metered), *(_unpriced(ledger) if prices else ()), *dict.fromkeys(prometheus.warnings)]
    running = [each for each in commitments if (each.start or 0) < period.end and each.end > period.start]
    return Review(metered, ledger, prices is not None, running, loans, found, warnings)


def _recent_peaks(prometheus: Prometheus, period: Period, labels: Mapping[str, str]) -> dict[str, float]:
    serving = selector("bulkhead_gpus", {**labels, "state": "serving"})
    peaks = prometheus.query(f"max_over_time({serving}[{findings.RECENT}ms])", period.end)
    return {series.label("pool"): series.value for series in sorted(peaks, key=lambda series: series.value)}


def _coverage(metered: Metered) -> Iterator[str]:
    length = metered.period.length / HOUR
    if metered.gaps:
        start, end = max(metered.gaps, key=lambda gap: gap[1] - gap[0])
        missing = length - metered.hours
        several = f"{len(metered.gaps):,} gaps, the longest " if len(metered.gaps) > 1 else ""
        yield (
            f"{show(missing)} hours of the period ({percent(missing / length)}) are not counted, because the operator "
            f"was down or Prometheus has no record of it: {several}from "
            f"{date(start)} to {date(end)} UTC."
        )
    if metered.estimated_hours > max(length / 100, 0.25):
        yield (
            f"{show(metered.estimated_hours)} hours of the period are estimated from the time around them, "
            "because the operator or Prometheus was down."
        )


def _unpriced(ledger: Ledger) -> Iterator[str]:
    unpriced = {
        f"{key.product or 'unlabelled GPUs'} in {key.pool}" for key, each in ledger.pools.items() if each.cost is None
    }
    if unpriced:
        yield (
            f"there is no price for {', '.join(sorted(unpriced))}, so every cost that would include them is left "
            "empty. Add a row for each, or one with no SKU and no pool for all."
        )
