"""What one replica can serve, from a workload's own history: the highest load at which its SLO still held.

A percentile of one minute is noise, so windows are joined into periods with enough requests to show it. The periods are
then ordered by their load for each replica, and the limit is where they stop meeting the SLO two times in three. An
incident at a low load therefore does not lower the limit, and one lucky period at a high load does not raise it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate
from math import floor, log10
from typing import NamedTuple

from bulkhead.capacity.sizing.inference.peak import check_length, show_instant
from bulkhead.capacity.sizing.inference.slo import Objective
from bulkhead.capacity.sizing.inference.tokens import LIKE_MIX, Lengths
from bulkhead.capacity.sizing.steps import Working, count, percent, show, show_seconds
from bulkhead.errors import BulkheadError

_SHORTEST_PERIOD = 300
_IN_THE_TAIL = 3
"""A period has enough requests for this many to lie beyond the percentile."""
_FAULT_WEIGHT = 2
"""A period that misses the SLO outweighs this many that meet it."""
_CONFIRMED_BY = 3
"""The periods that it takes to show that a load holds, or that it does not."""
_MARGIN_PERIODS, _MOST_MARGIN = 10, 0.05
"""Near the limit a period meets the SLO by luck, so capacity is this many periods lower, or this share if less."""
_MOST_FAILED = 0.01


class Latencies(NamedTuple):
    """Observations a second in one window, from a histogram."""

    total: float
    within: float
    """In the buckets that end within the objective."""
    edge: float
    """The seconds at which the last of those buckets ends."""
    next_edge: float


@dataclass(frozen=True)
class RateWindow:
    """The rates a second of one workload over one window."""

    end: float
    """In Unix seconds."""
    requests: float
    replicas: float
    errors: float
    input_tokens: float
    output_tokens: float
    latencies: Mapping[Objective, Latencies]


@dataclass(frozen=True)
class Traffic:
    """One workload's traffic, as Prometheus recorded it."""

    name: str
    """The Deployment, StatefulSet or LeaderWorkerSet where the pods' names show it, or else the model."""
    namespace: str
    models: tuple[str, ...]
    source: str
    window: Fraction
    windows: Sequence[RateWindow]
    peak_qps: float
    peak_end: float
    gpus_per_replica: int | None = None
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Spell:
    """Consecutive windows with enough requests to judge the SLO."""

    qps: float
    replicas: float
    input_tokens: float
    """A second, as are the output tokens."""
    output_tokens: float
    met: bool


@dataclass(frozen=True)
class HeldLoad:
    """The load for each replica at which the SLO held."""

    qps: Fraction
    is_floor: bool
    """History shows no limit, so a replica may do more."""
    loads: Sequence[tuple[float, bool]]
    """Each period's load, and whether it met the SLO."""


def _rounded(rate: float, places: int = 4) -> Fraction:
    """To a few significant digits, so that the printed arithmetic can be redone."""
    return round(Fraction(rate), max(places - 1 - floor(log10(rate)), 0))


def _joined(windows: Sequence[RateWindow], objectives: Sequence[Objective]) -> Spell:
    def meets(objective: Objective) -> bool:
        seen = [window.latencies[objective] for window in windows]
        within, total = sum(counts.within for counts in seen), sum(counts.total for counts in seen)
        return total > 0 and 100 * within / total >= float(objective.percentile or 0) - 1e-9

    requests, number = sum(window.requests for window in windows), len(windows)
    return Spell(
        qps=requests / number,
        replicas=sum(window.replicas for window in windows) / number,
        input_tokens=sum(window.input_tokens for window in windows) / number,
        output_tokens=sum(window.output_tokens for window in windows) / number,
        met=sum(window.errors for window in windows) <= _MOST_FAILED * requests and all(map(meets, objectives)),
    )


def _periods(history: Traffic, windows: Sequence[RateWindow], objectives: Sequence[Objective]) -> Iterator[Spell]:
    tails = (1 - (slo.percentile or 0) / 100 for slo in objectives)
    least = _IN_THE_TAIL / float(max(min(tails, default=Fraction(1, 100)), Fraction(1, 1000)))
    seconds, first, requests = float(history.window), 0, 0.0
    for after, window in enumerate(windows, 1):
        requests += window.requests * seconds
        if requests >= least and (after - first) * seconds >= _SHORTEST_PERIOD:
            yield _joined(windows[first:after], objectives)
            first, requests = after, 0


def peak_mix(history: Traffic) -> Lengths:
    """Each rate of tokens in its own busiest period, over the requests of the busiest."""
    periods = list(_periods(history, history.windows, ())) or [_joined(history.windows, ())]
    busiest = max(period.qps for period in periods) or 1
    rates = max(period.input_tokens for period in periods), max(period.output_tokens for period in periods)
    return Lengths(*(Fraction(round(rate / busiest)) for rate in rates))


def explain_history(history: Traffic, working: Working) -> Fraction:
    """The peak, in requests a second."""
    windows, peak = history.windows, _rounded(history.peak_qps)
    seconds = Fraction(windows[-1].end - windows[0].end) + history.window
    working.step("History", f"{history.source} serving {', '.join(history.models)}", show_seconds(seconds))
    busiest = f"the busiest {show_seconds(history.window)}, to {show_instant(history.peak_end)}"
    working.step("Peak", busiest, f"{show(peak, 4)} req/s")
    if any(mix := peak_mix(history)):
        working.step("Tokens a request", "at the peak", str(mix))
    for message in history.warnings:
        working.warn(message)
    if (missing := 1 - len(windows) * history.window / seconds) > Fraction(1, 50):
        working.warn(f"{percent(missing, 0)} of the history has no samples. A peak in those gaps is not seen.")
    check_length(seconds, working, what="history")
    return peak


def _load(period: Spell, mix: Lengths) -> float:
    """Requests a second for each replica. Requests shorter than the peak's count for less, and none for more."""
    rates = zip(mix, (period.input_tokens, period.output_tokens), strict=True)
    longer = max((float(tokens) * period.qps / rate for tokens, rate in rates if tokens and rate), default=1)
    return period.qps / period.replicas / (longer if longer > LIKE_MIX else 1)


def _bucket_notes(windows: Sequence[RateWindow], objectives: Sequence[Objective]) -> Iterator[str]:
    for objective in objectives:
        _, _, edge, after = windows[-1].latencies[objective]
        if edge != float(objective.seconds):
            limit, lower = show_seconds(objective.seconds), show_seconds(Fraction(str(edge)))
            other = f" The next ends at {show_seconds(Fraction(str(after)))}." if after < float("inf") else ""
            yield (
                f"the histogram of {objective.metric} has no bucket that ends at {limit}, so the SLO was judged at "
                f"{lower}, which is stricter.{other}"
            )


def held_load(history: Traffic, objectives: Sequence[Objective], working: Working) -> HeldLoad:
    if not any(window.replicas for window in history.windows):
        raise BulkheadError("the history shows no count of replicas. Give one, as --query replicas=PROMQL.")
    for objective in objectives:
        if not any(objective in window.latencies for window in history.windows):
            raise BulkheadError(
                f"the history of {history.source} has no histogram of {objective.metric}. Leave that objective out, "
                f"or give the rates of a histogram's buckets, by le, as --query {objective.metric.lower()}=PROMQL."
            )
    windows = [
        window for window in history.windows if window.replicas and all(one in window.latencies for one in objectives)
    ]
    mix = peak_mix(history)
    loads = sorted((_load(period, mix), period.met) for period in _periods(history, windows, objectives))
    if len(loads) < _CONFIRMED_BY:
        raise BulkheadError(
            "the history has too few requests to show the SLO. Ask for a longer one with --from, give "
            "--replica-qps or --benchmark, or choose other models with --model."
        )
    slo, notes = " and ".join(map(str, objectives)), list(_bucket_notes(windows, objectives))
    scores = list(accumulate((1 if met else -_FAULT_WEIGHT for _, met in loads), initial=0))
    limit = scores.index(max(scores))
    passed = [load for load, met in loads[:limit] if met]
    if len(passed) < _CONFIRMED_BY:
        raise BulkheadError(
            f"the SLO ({slo}) held at no load: {show(sum(met for _, met in loads))} of {count(len(loads), 'period')} "
            "met it. " + "".join(f"T{note[1:]} " for note in notes) + "Relax the SLO, or give --benchmark."
        )
    load, missed = passed[-_CONFIRMED_BY], [load for load, met in loads[limit:] if not met]
    if is_floor := len(missed) < _CONFIRMED_BY:
        qps = _rounded(load)
    else:
        qps = _rounded(max(passed[-_MARGIN_PERIODS:][0], load * (1 - _MOST_MARGIN)))
    held = HeldLoad(qps, is_floor, loads)
    below = f"{slo} held in {show(len(passed))} of {count(limit, 'period')} up to {show(passed[-1])} req/s each"
    working.step("Replica capacity", below, f"{'at least ' * held.is_floor}{show(qps, 4)} req/s")
    for note in notes:
        working.warn(note)
    if held.is_floor:
        working.warn(
            f"the history never came near the limit, so {show(qps)} req/s is only a floor for what a replica can "
            "serve, and fewer replicas may do. A load test would show it: pass --benchmark."
        )
    elif missed[0] > qps * Fraction(5, 4):
        working.warn(
            f"the history has little between {show(qps)} req/s a replica, which held, and {show(missed[0])}, which "
            "did not. The limit may be anywhere between."
        )
    at_peak = min(windows, key=lambda window: abs(window.end - history.peak_end))
    if not held.is_floor and not _joined([at_peak], objectives).met:
        working.warn(
            "the SLO was missed at the peak, so clients that gave up or slowed down may hide more demand. "
            "Add --headroom, and size again once it holds."
        )
    return held
