"""Tokens, latency and cost of each served model, from the metrics of vLLM and SGLang.

A model's pods are matched to the operator's workloads by name, and the model takes those workloads' cost. Models that
share a workload split its cost by their tokens.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bulkhead.capacity.report.clusters import Cluster
from bulkhead.capacity.report.counters import Held
from bulkhead.capacity.report.engines import OF_A_SCRAPE, metrics_for
from bulkhead.capacity.report.ledger import Amount, group, total
from bulkhead.capacity.report.meter import Metered
from bulkhead.capacity.report.prometheus import DAY, MINUTE, Prometheus, Series
from bulkhead.capacity.sizing.inference.slo import Metric, Objective
from bulkhead.capacity.sizing.steps import percent

_BY_MODEL = "model_name, namespace, exported_namespace"
_LONGEST_QUERY = 31 * DAY
_SERVING = ("serving", "overflow")


@dataclass(frozen=True)
class Attainment:
    """How many of a model's requests met a latency objective."""

    objective: Objective
    within_seconds: float
    """The histogram's last bucket within the objective, which is what can be counted."""
    share: float
    met: bool | None
    """None where the objective lies inside a bucket, and that bucket's requests decide."""


@dataclass(frozen=True)
class ServedModel:
    """What one team's deployment of a model served in the period."""

    team: str
    name: str
    prompt_tokens: float
    generated_tokens: float
    amount: Amount | None
    """None if some of its pods match no workload."""
    ttft_p99_seconds: float | None
    """The bucket that holds the 99th percentile ends here."""
    attainment: Sequence[Attainment]

    def cost_per_million(self, tokens: float) -> float | None:
        return self.amount.cost * 1e6 / tokens if self.amount and self.amount.cost is not None and tokens else None


class _Source(NamedTuple):
    """A model in a workload. The workload is None where the pod matches none."""

    team: str
    model: str
    workload: str | None


Buckets = Mapping[float, float]
"""Requests at or under each number of seconds."""


def attainment(buckets: Buckets, objective: Objective) -> Attainment:
    limit, requests = float(objective.seconds), max(buckets.values())
    below = max((edge for edge in buckets if edge <= limit), default=0)
    above = min((edge for edge in buckets if edge >= limit), default=max(buckets))
    least, most = (round(100 * buckets.get(edge, 0) / requests, 9) for edge in (below, above))
    wanted = float(objective.percentile or 0)
    return Attainment(objective, below, least / 100, True if least >= wanted else False if most < wanted else None)


def _p99(buckets: Buckets) -> float | None:
    enough = 0.99 * max(buckets.values(), default=0) * (1 - 1e-9)
    return min((edge for edge, requests in buckets.items() if requests >= enough and edge < float("inf")), default=None)


class ModelReader:
    """Reads the engines' metrics for one period, and prices them with `charged`, each workload's charge."""

    def __init__(
        self, prometheus: Prometheus, cluster: Cluster, metered: Metered, charged: Mapping[Held, Amount]
    ) -> None:
        self._prometheus, self._cluster, self._metered = prometheus, cluster, metered
        serving = {key: amount for key, amount in charged.items() if key.use in _SERVING}
        self._workloads = group(serving, lambda key: (key.team, key.workload))

    def read(self, objectives: Sequence[Objective], warn: Callable[[str], None]) -> list[ServedModel]:
        prompt, generated = self._tokens(metrics_for("input-tokens")), self._tokens(metrics_for("output-tokens"))
        tokens = prompt + generated
        in_workload: dict[tuple[str, str | None], float] = defaultdict(float)
        sources = defaultdict(list)
        for source, count in tokens.items():
            in_workload[source.team, source.workload] += count
            sources[source.team, source.model].append(source)
        wanted = {Metric.TTFT, *(slo.metric for slo in objectives)}
        histograms = {metric: self._buckets(metrics_for(metric.lower()) if tokens else ()) for metric in wanted}
        models = []
        for key, own in sorted(sources.items()):
            parts = [
                self._workloads[source.team, source.workload]
                * (tokens[source] / in_workload[source.team, source.workload])
                for source in own
                if source.workload is not None
            ]
            counts = (sum(counter[source] for source in own) for counter in (prompt, generated))
            measured = [attainment(found, slo) for slo in objectives if (found := histograms[slo.metric].get(key))]
            amount = total(parts) if len(parts) == len(own) else None
            models.append(
                ServedModel(
                    *key, next(counts), next(counts), amount, _p99(histograms[Metric.TTFT].get(key, {})), measured
                )
            )
        if unmatched := [model.name for model in models if model.amount is None]:
            warn(
                f"some pods of {', '.join(unmatched)} match no serving workload in the pools, so no cost is given. "
                "Their metrics need the labels namespace and pod."
            )
        if missing := [slo.metric for slo in objectives if not histograms[slo.metric]]:
            warn(f"there is no histogram of {' or '.join(missing)} from vLLM or SGLang, so no attainment is given.")
        if tokens and (share := self._unscraped_share({(source.team, source.workload) for source in tokens})) > 0.05:
            warn(
                f"the engines were not scraped for {percent(share)} of their workloads' GPU-hours, so tokens are too "
                "few and the cost of a token is too high."
            )
        return models

    def _source(self, series: Series) -> _Source:
        team, pod = series.label("namespace"), series.label("pod")
        # A controller's pods are its name and some suffixes. Bare pods are the workload "".
        names = [pod.rsplit("-", parts)[0] for parts in range(1, pod.count("-") + 1)] + [""] * bool(pod)
        workload = next((name for name in names if (team, name) in self._workloads), None)
        return _Source(team, series.label("model_name"), workload)

    def _increase(self, metrics: Sequence[str], by: str) -> Iterator[Series]:
        period = self._metered.period
        for metric in metrics:
            for start in range(period.start, period.end, _LONGEST_QUERY):
                end = min(start + _LONGEST_QUERY, period.end)
                grown = f"increase({self._cluster.foreign(metric)}[{end - start}ms])"
                yield from self._prometheus.query(f"sum by ({by}) (max without ({OF_A_SCRAPE}) ({grown}))", end)

    def _tokens(self, metrics: Sequence[str]) -> Counter[_Source]:
        tokens: Counter[_Source] = Counter()
        for series in self._increase(metrics, f"{_BY_MODEL}, pod, exported_pod"):
            tokens[self._source(series)] += round(series.value)
        return tokens

    def _buckets(self, metrics: Sequence[str]) -> dict[tuple[str, str], Buckets]:
        found: dict[tuple[str, str], dict[float, float]] = defaultdict(lambda: defaultdict(float))
        for series in self._increase(metrics, f"{_BY_MODEL}, le"):
            found[series.label("namespace"), series.label("model_name")][float(series.labels["le"])] += series.value
        return {key: dict(buckets) for key, buckets in found.items() if any(buckets.values())}

    def _unscraped_share(self, workloads: set[tuple[str, str | None]]) -> float:
        """The share of these workloads' GPU-hours in intervals with no sample from their engines."""
        period, scraped = self._metered.period, set()
        # Samples fall on multiples of the step, wherever intervals start, so each interval gets several.
        step = max((period.edges[1] - period.start) // 4_000 * 1000, MINUTE)
        for metric in metrics_for("input-tokens"):
            present = f"last_over_time({self._cluster.foreign(metric)}[{max(step, 5 * MINUTE)}ms])"
            query = f"count by (namespace, exported_namespace, pod, exported_pod) ({present})"
            for series in self._prometheus.query_range(query, period.start + 1, period.end + step - 1, step):
                team, _, workload = self._source(series)
                scraped |= {(team, workload, n) for at, _ in series.samples for n, _ in period.overlaps(at - step, at)}
        hours = {True: 0.0, False: 0.0}
        for index, interval in enumerate(self._metered.intervals):
            for key, gpu_hours in interval.gpu_hours.items():
                if isinstance(key, Held) and key.use in _SERVING and (key.team, key.workload) in workloads:
                    hours[(key.team, key.workload, index) in scraped] += gpu_hours
        return hours[False] / (sum(hours.values()) or 1)
