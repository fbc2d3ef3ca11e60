"""Gathers everything that the report shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from bulkhead.capacity.report import billing, charges, findings, idle
from bulkhead.capacity.report.clusters import Cluster
from bulkhead.capacity.report.counters import Held
from bulkhead.capacity.report.episodes import read_episodes
from bulkhead.capacity.report.ledger import Amount, Ledger, group
from bulkhead.capacity.report.loans import PastLoan, read_loans
from bulkhead.capacity.report.meter import Metered, meter
from bulkhead.capacity.report.models import ModelReader, ServedModel
from bulkhead.capacity.report.period import Period, date
from bulkhead.capacity.report.prices import Commitment, Prices
from bulkhead.capacity.report.prometheus import DAY, HOUR, Prometheus
from bulkhead.capacity.report.utilisation import read_utilisation
from bulkhead.capacity.sizing.inference.slo import Objective
from bulkhead.capacity.sizing.steps import percent, show
from bulkhead.errors import BulkheadError


@dataclass(frozen=True)
class Options:
    """What the user asked of a report, beyond its period."""

    prices: Prices | None = None
    region: str | None = None
    notice: int = 90 * DAY
    """How long before its end a commitment is flagged."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """The Prometheus labels that choose one cluster's series."""
    charge_out: bool = False
    group_by: str | None = None
    objectives: Sequence[Objective] = ()


@dataclass(frozen=True)
class Review:
    """A period's GPU-hours and their cost, ready to be shown or exported."""

    options: Options
    metered: Metered
    ledger: Ledger
    commitments: Sequence[Commitment]
    """The commitments that ran in the period, the first to end first."""
    charged: Mapping[Held, Amount]
    """What each workload pays: the hours that it held and, when charging out, its share of the rest."""
    groups: Mapping[str, str]
    """Each team's value of the label to group by."""
    models: Sequence[ServedModel]
    utilisation: Mapping[str, float]
    loans: Sequence[PastLoan]
    findings: Sequence[findings.Advice]
    warnings: Sequence[str]

    @property
    def period(self) -> Period:
        return self.metered.period

    @property
    def priced(self) -> bool:
        return self.options.prices is not None

    @property
    def currency(self) -> str:
        return self.options.prices.currency if self.options.prices else ""

    @property
    def by_group(self) -> dict[str, tuple[list[str], Amount]]:
        """The teams and the charge of each value of the label. Teams without the label are under ""."""
        teams = sorted({key.team for key in self.charged})
        amounts = group(self.charged, lambda key: self.groups.get(key.team, "")) if self.options.group_by else {}
        return {
            value: ([t for t in teams if self.groups.get(t, "") == value], amount) for value, amount in amounts.items()
        }


def review(prometheus: Prometheus, period: Period, options: Options, noted: Sequence[str] = ()) -> Review:
    """`noted` are the warnings from reading the prices."""
    metered = meter(prometheus, period, options.labels)
    cluster, warnings = Cluster(options.labels, metered.targets), [*_coverage(metered), *noted]
    peaks = recent_peaks = idle.serving_peaks(prometheus, cluster, period.end, findings.RECENT)
    if period.length > findings.RECENT:
        peaks = idle.serving_peaks(prometheus, cluster, period.end, period.length)
    metered = idle.split_idle(metered, peaks)

    prices = billing.applicable(options.prices or Prices(), metered.intervals, options.region, warnings.append)
    rates = billing.blend(prices, metered.intervals)
    ledger = Ledger.of(metered, rates.per_gpu_hour, rates.unused_gpu_hours, rates.uncounted_gpu_hours)
    warnings += _unpriced(ledger, rates) if options.prices else ()
    shares = charges.charge_out(ledger) if options.charge_out else {}
    charged = {key: held + shares.get(key, Amount()) for key, held in ledger.held.items()}
    label = options.group_by
    groups = charges.namespace_labels(prometheus, period, cluster, label, warnings.append) if label else {}

    loans, commitments = read_loans(prometheus, period, cluster), sorted(prices.commitments, key=lambda row: row.end)
    models: Sequence[ServedModel] = ()
    utilisation: Mapping[str, float] = {}
    try:  # The bill stands without these.
        models = ModelReader(prometheus, cluster, metered, charged).read(options.objectives, warnings.append)
        utilisation = read_utilisation(prometheus, period, cluster)
    except BulkheadError as error:
        warnings.append(f"models or utilisation are left out: {error}")
    found = [
        *findings.stranded(metered, ledger, recent_peaks, prices.currency),
        *findings.ending(commitments, period, options.notice),
        *findings.unused(rates.unused_gpu_hours, metered.hours, prices.currency),
        *findings.frequent_borrowers(loans, period, ledger),
        *findings.frequent_extenders(loans),
        *findings.recurring_bursts(read_episodes(prometheus, period, cluster), period),
    ]
    warnings = list(dict.fromkeys([*warnings, *prometheus.warnings]))
    running = [row for row in commitments if row.runs(period.start, period.end)]
    return Review(options, metered, ledger, running, charged, groups, models, utilisation, loans, found, warnings)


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


def _unpriced(ledger: Ledger, rates: billing.Rates) -> Iterator[str]:
    costless = (key for key, amount in ledger.pools.items() if amount.cost is None)
    unpriced = {f"{key.product or 'unlabelled GPUs'} in {key.pool}" for key in costless}
    if unpriced:
        yield (
            f"there is no price for {', '.join(sorted(unpriced))}, so every cost that would include them is left "
            "empty. Add a row for each, or one with no SKU and no pool for all."
        )
    if guessed := ", ".join(f"{product} in {pool}" for pool, product in rates.guessed):
        yield (
            f"there is no list price for {guessed}, so the hours beyond its commitments are priced as if they were "
            "committed. Add a row with its SKU and no term."
        )
