"""Who pays: the hours that no pod held are shared out among teams, and teams are grouped by a namespace label."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping

from bulkhead.capacity.report.clusters import Cluster
from bulkhead.capacity.report.counters import Held
from bulkhead.capacity.report.ledger import Amount, Ledger, group, total
from bulkhead.capacity.report.period import Period
from bulkhead.capacity.report.prometheus import Prometheus
from bulkhead.errors import BulkheadError


def charge_out(ledger: Ledger) -> dict[Held, Amount]:
    """Each workload's share of what was paid and no pod held.

    A pool's empty hours go to the workloads that it exists for, by their GPU-hours in it. A borrower takes none, since
    it only used what was idle. What is left, such as a strategic reserve or an unused commitment, goes to all by cost.
    """
    shares: dict[Held, Amount] = defaultdict(Amount)

    def share(amount: Amount, weights: Mapping[Held, float]) -> None:
        whole = sum(weights.values())
        for key, weight in weights.items():
            shares[key] += amount * (weight / whole)

    common, held = ledger.outside_pools, group(ledger.held, lambda key: key.pool)
    reservations = {key.pool for key in ledger.pools if key.pool_class != "burst"}
    for pool, amount in group(ledger.pools, lambda key: key.pool).items():
        uses = ("serving",) if pool in reservations else ("serving", "training", "overflow")
        owners = {key: held.gpu_hours for key, held in ledger.held.items() if key.pool == pool and key.use in uses}
        empty = amount - held.get(pool, Amount())
        if any(owners.values()):
            share(empty, owners)
        else:
            common += empty
    by_cost = bool(total(ledger.held.values()).cost)
    share(common, {key: (held.cost or 0) if by_cost else held.gpu_hours for key, held in ledger.held.items()})
    return dict(shares)


def namespace_labels(
    prometheus: Prometheus, period: Period, cluster: Cluster, label: str, warn: Callable[[str], None]
) -> dict[str, str]:
    """Each namespace's value of a Kubernetes label, from kube-state-metrics. Where it changed, the longest held."""
    # kube-state-metrics spells example.com/costCentre as label_example_com_cost_centre.
    name = "label_" + re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", re.sub(r"\W", "_", label, flags=re.ASCII)).lower()
    samples = f"count_over_time({cluster.foreign('kube_namespace_labels')}[{period.length}ms])"
    seen: dict[str, list[str]] = defaultdict(list)
    found = prometheus.query(f"sum by (namespace, exported_namespace, {name}) ({samples})", period.end)
    for series in sorted(found, key=lambda series: -series.value):
        if name in series.labels:
            seen[series.label("namespace")].append(series.labels[name])
    if not seen:
        raise BulkheadError(
            f"{prometheus.name} has no kube_namespace_labels with {name} in the period. Label the namespaces, and run "
            f"kube-state-metrics with --metric-labels-allowlist='namespaces=[{label}]'."
        )
    if changed := sorted(f"{team} ({labels[0]})" for team, labels in seen.items() if len(set(labels)) > 1):
        warn(f"{label} changed in the period. These count under the value that they had longest: {', '.join(changed)}.")
    return {team: labels[0] for team, labels in seen.items()}
