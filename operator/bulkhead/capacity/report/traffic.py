"""Reads each serving workload's requests, replicas and latencies from Prometheus, for `size inference`.

Prometheus computes the rates, pod by pod, so a counter that resets costs nothing. A window with no samples is left out.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise
from math import ceil, inf
from statistics import median
from typing import NamedTuple

from bulkhead.capacity.report.clusters import identify
from bulkhead.capacity.report.engines import ENGINES, POD_OF_A_WORKLOAD, Engine
from bulkhead.capacity.report.prometheus import MINUTE, Prometheus, Series, moment, selector
from bulkhead.capacity.sizing.inference.history import Latencies, RateWindow, Traffic
from bulkhead.capacity.sizing.inference.slo import Objective
from bulkhead.capacity.sizing.steps import show_seconds
from bulkhead.errors import BulkheadError
from bulkhead.files import values

MOST_WINDOWS = 50_000
_PAGE = 720
"""The windows of one query, which bounds the memory that a histogram takes here and in the server."""
_SLIDES = 4
"""The peak's window moves by this fraction of itself."""
_PROBE = 10 * MINUTE


@dataclass(frozen=True)
class Question:
    """What to read. Times are Unix milliseconds."""

    start: int
    end: int
    window: Fraction = Fraction(60)
    objectives: Sequence[Objective] = ()
    models: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    engine: Engine | None = None
    overrides: Mapping[str, str] = field(default_factory=dict)


class _Key(NamedTuple):
    """One workload. A label that its series lack is empty."""

    namespace: str
    workload: str
    model_name: str

    @classmethod
    def of(cls, series: Series) -> "_Key":
        workload = series.labels.get("workload") or _workload_of(series.label("pod"))
        return cls(series.label("namespace"), workload, series.label("model_name"))

    def agrees_with(self, other: "_Key") -> bool:
        return all(ours == theirs for ours, theirs in zip(self, other, strict=True) if ours and theirs)


def _workload_of(pod: str) -> str:
    return found[1] if (found := re.fullmatch(POD_OF_A_WORKLOAD, pod)) else ""


def _latencies(buckets: Mapping[float, float], objective: Objective) -> Latencies:
    edge = max((edge for edge in buckets if edge <= float(objective.seconds)), default=0)
    after = min((bound for bound in buckets if bound > edge), default=inf)
    return Latencies(max(buckets.values()), buckets.get(edge, 0), edge, after)


class _Reader:
    """Reads the workloads of one engine."""

    def __init__(self, prometheus: Prometheus, question: Question, engine: Engine, pods: Sequence[Series]) -> None:
        """`pods` are the engine's series of requests. There are none where the user's queries stand alone."""
        self._prometheus, self._question, self._engine, self._pods = prometheus, question, engine, pods
        self._interval = self._scrape_interval() if pods else 0
        self._width = max(ceil(question.window), round(self._interval)) * 1000
        # A range one scrape longer than the window has samples that span the whole window.
        own = engine.queries(question.labels, self._width / 1000 + self._interval) if pods else {}
        self._queries = own | dict(question.overrides)
        self._keys: list[_Key] = []

    def _scrape_interval(self) -> float:
        """In seconds, from the samples of the busiest ten minutes."""
        question, metric = self._question, selector(self._engine.metrics["requests"], self._question.labels)
        counted = f"max(count_over_time({metric}[{_PROBE}ms]))"
        probes = self._prometheus.query_range(counted, question.start + _PROBE, question.end + _PROBE, _PROBE)
        _, at = max(((number, at) for probe in probes for at, number in probe.samples), default=(0, question.end))
        raw = self._prometheus.query(f"{metric}[{_PROBE}ms]", at)
        gaps = [later[0] - sample[0] for series in raw for sample, later in pairwise(series.samples)]
        return round(median(gaps or [_PROBE]) / 1000, 1)

    def _pages(self, name: str, step: int) -> Iterator[list[Series]]:
        first, last = self._question.start + self._width, self._question.end
        for start in range(first, last + 1, _PAGE * self._width) if name in self._queries else ():
            end = min(start + _PAGE * self._width - 1, last)
            yield list(self._prometheus.query_range(self._queries[name], start, end, step))

    def _owner(self, name: str, series: Series) -> _Key | None:
        """The workload of a series. One from the user's own query may have fewer labels, or more."""
        key = _Key.of(series)
        if name == "requests" or key in self._keys:
            return key
        is_foreign = bool(self._question.overrides.keys() & {name, "requests"})
        owners = [known for known in self._keys if is_foreign and known.agrees_with(key)]
        if len(owners) > 1:
            raise BulkheadError(
                f"a series of the query for {name} fits several workloads. Keep the labels model_name and namespace "
                "in it, or choose one workload with --model or --label."
            )
        return next(iter(owners), None)

    def _rates(self, name: str, step: int) -> dict[_Key, dict[int, float]]:
        found: dict[_Key, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for series in (series for page in self._pages(name, step) for series in page):
            if key := self._owner(name, series):
                for at, value in series.samples:
                    found[key][at] += value
        return found

    def _histograms(self) -> dict[tuple[_Key, int], dict[Objective, Latencies]]:
        found: dict[tuple[_Key, int], dict[Objective, Latencies]] = defaultdict(dict)
        for metric in {slo.metric for slo in self._question.objectives}:
            objectives, name = [slo for slo in self._question.objectives if slo.metric is metric], metric.lower()
            for page in self._pages(name, self._width):
                buckets: dict[tuple[_Key, int], dict[float, float]] = defaultdict(lambda: defaultdict(float))
                for series in page:
                    if not re.fullmatch(r"\+Inf|\d+(\.\d*)?(e[+-]?\d+)?", series.label("le")):
                        raise BulkheadError(f"the query for {name} must give the rates of buckets, by their label le.")
                    if key := self._owner(name, series):
                        edge = float(series.label("le"))
                        for at, value in series.samples:
                            buckets[key, at][edge] += value
                for place, counts in buckets.items():
                    found[place] |= {slo: _latencies(counts, slo) for slo in objectives}
        return found

    def _models(self, key: _Key) -> tuple[str, ...]:
        if key.model_name:
            return (key.model_name,)
        behind = (pod for pod in self._pods if key.agrees_with(_Key.of(pod)))
        return tuple(sorted({pod.label("model_name") for pod in behind} - {""})) or ("serving",)

    def _name(self, key: _Key) -> str:
        workload = key.workload.removesuffix("-epp") if self._engine.is_gateway else key.workload
        return workload or self._models(key)[0]

    def _is_wanted(self, key: _Key) -> bool:
        return not self._question.models or not {self._name(key), *self._models(key)}.isdisjoint(self._question.models)

    def _gpus_per_replica(self, key: _Key, at: int) -> int | None:
        """From kube-state-metrics. The pods `name-3` and `name-3-1` of a LeaderWorkerSet are one replica."""
        if self._engine.is_gateway or not key.workload:
            return None
        cluster = {name: f"{re.escape(value)}|" for name, value in identify(pod.labels for pod in self._pods).items()}
        requested = selector("kube_pod_container_resource_requests", {}, {**cluster, "resource": ".*_com_gpu"})
        containers = {
            (series.label("pod"), series.label("container")): series.value
            for series in self._prometheus.query(requested, at)
            if series.label("namespace") == key.namespace
        }
        replicas: Counter[str] = Counter()
        for (pod, _), gpus in containers.items():
            leader = pod.rpartition("-")[0] if re.fullmatch(rf"{re.escape(key.workload)}-\d+-\d+", pod) else pod
            if _workload_of(leader) == key.workload:
                replicas[leader] += round(gpus)
        return max(replicas.values(), default=0) or None

    def _warnings(self, last: int) -> Iterator[str]:
        if self._width > ceil(self._question.window) * 1000:
            yield f"it is scraped every {show_seconds(Fraction(self._width, 1000))}, so a shorter burst is not seen."
        if self._question.end - last > max(60 * MINUTE, 2 * self._width):
            yield f"it was last seen at {moment(last):%Y-%m-%d %H:%M} UTC. If it is gone, leave it out with --model."

    def read(self) -> Iterator[Traffic]:
        slide = self._width // _SLIDES
        requests = self._rates("requests", slide)
        self._keys = [key for key, rates in requests.items() if max(rates.values()) > 0 and self._is_wanted(key)]
        if not self._keys:
            return
        queue, latencies = self._rates("queue", slide), self._histograms()
        others = [self._rates(name, self._width) for name in ("replicas", "errors", "input-tokens", "output-tokens")]
        for key in self._keys:
            rates = requests[key]
            ends = sorted(at for at in rates if at % self._width == 0)
            if not ends:
                continue
            # An engine counts a request when it finishes. While its queue grows, more arrive than that.
            peak, peak_end = max((rate + max(queue[key].get(at, 0), 0), at) for at, rate in rates.items())
            windows = []
            for at in ends:
                replicas, errors, inputs, outputs = (other[key].get(at, 0) for other in others)
                windows.append(RateWindow(at / 1000, rates[at], replicas, errors, inputs, outputs, latencies[key, at]))
            yield Traffic(
                name=self._name(key),
                namespace=key.namespace,
                models=self._models(key),
                source=self._engine.name if self._pods else "your queries",
                window=Fraction(self._width, 1000),
                windows=windows,
                peak_qps=peak,
                peak_end=peak_end / 1000,
                gpus_per_replica=self._gpus_per_replica(key, ends[-1]),
                warnings=list(self._warnings(ends[-1])),
            )


def _exporters(prometheus: Prometheus, question: Question) -> list[tuple[Engine, list[Series]]]:
    """Each engine that Prometheus has scraped, with its series. The gateway counts the same requests a second time."""
    found: list[tuple[Engine, list[Series]]] = []
    for engine in [question.engine] if question.engine else ENGINES:
        metric = selector(engine.metrics["requests"], question.labels)
        query = f"last_over_time({metric}[{question.end - question.start}ms])"
        if not (engine.is_gateway and found) and (pods := prometheus.query(query, question.end)):
            found.append((engine, pods))
    identify(pod.labels for _, pods in found for pod in pods)
    return found


def read_histories(prometheus: Prometheus, question: Question, warn: Callable[[str], None]) -> list[Traffic]:
    if question.end <= question.start:
        raise BulkheadError("--from must be before --to.")
    if question.end - question.start > MOST_WINDOWS * question.window * 1000:
        raise BulkheadError(f"that is more than {MOST_WINDOWS:,} windows. Use a later --from or a longer --window.")
    if any(slo.percentile is None for slo in question.objectives):
        raise BulkheadError("a history is judged by percentiles, not by a mean. Write the SLO like p50=200ms.")
    exporters = _exporters(prometheus, question)
    if "requests" in question.overrides and len(exporters) != 1:
        exporters = [(ENGINES[0], [])]
    if not exporters:
        wanted = question.engine.name if question.engine else "vLLM, SGLang or llm-d"
        raise BulkheadError(
            f"{prometheus.name} has no metrics of {wanted} in that period. Check --from and --label, and that they "
            "are scraped; SGLang needs --enable-metrics. For another engine, give --query."
        )
    histories = [history for exporter in exporters for history in _Reader(prometheus, question, *exporter).read()]
    if question.overrides and len(sources := sorted({history.source for history in histories})) > 1:
        raise BulkheadError(f"--query cannot be for both {' and '.join(sources)}. Choose with --metrics or --model.")
    read = {name for history in histories for name in (history.name, *history.models)}
    if unread := [name for name in question.models if name not in read]:
        known = sorted({pod.label("model_name") for _, pods in exporters for pod in pods} - {""})
        raise BulkheadError(
            f"the history has no requests for {values.quoted(unread[0])}. Its models are: {', '.join(known) or 'none'}."
        )
    if not histories:
        raise BulkheadError(f"{prometheus.name} shows no requests in that period. Check --from, --label and --query.")
    for message in prometheus.warnings:
        warn(message)
    return sorted(histories, key=lambda history: (history.name, history.namespace, history.models))
