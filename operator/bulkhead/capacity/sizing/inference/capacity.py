"""What one replica can serve: the rate of the heaviest measured stage that kept up and met the SLO.

Past saturation a load generator queues requests itself and latency looks flat, so such a stage never counts, however
good its latency. Nothing is interpolated, because latency between two stages is anything but a straight line.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import dropwhile, takewhile

from bulkhead.capacity.sizing.inference.slo import Metric, Objective, label
from bulkhead.capacity.sizing.inference.stage import Stage
from bulkhead.capacity.sizing.inference.tokens import LIKE_MIX, Lengths
from bulkhead.capacity.sizing.steps import Working, count, percent, show, show_seconds
from bulkhead.errors import BulkheadError

_KEEPS_UP = Fraction(95, 100)
_MOST_TAIL = Fraction(1, 10)
_MOST_WAIT = 1
_HANDFUL = 10
_MOST_FAILED = Fraction(1, 100)
_LEAST_GAIN = Fraction(105, 100)


@dataclass(frozen=True)
class Verdict:
    stage: Stage
    latencies: tuple[Fraction | None, ...]
    """The measured latency for each objective, in seconds."""
    saturated: bool
    fault: str | None

    @property
    def qps(self) -> Fraction:
        return min(self.stage.served, self.stage.asked or self.stage.served)

    @property
    def load(self) -> str:
        if self.stage.asked:
            return f"{show(self.stage.asked)} req/s"
        return count(self.stage.clients, "client") if self.stage.clients else "unlimited"


@dataclass(frozen=True)
class Sweep:
    objectives: tuple[Objective, ...]
    verdicts: tuple[Verdict, ...]
    chosen: Verdict


def _tail(stages: Sequence[Stage]) -> Fraction:
    """The seconds that a run lasts past its last arrival with no queue at all: the quickest answer of the sweep."""
    decoding = [(stage.mean(Metric.TPOT) or 0) * (stage.tokens.output or 0) for stage in stages]
    whole = [stage.mean(Metric.E2E) for stage in stages]
    return Fraction(min(filter(None, decoding if any(decoding) else whole), default=0))


def _saturation(stage: Stage, stages: Sequence[Stage], tail: Fraction) -> str | None:
    if stage.asked:
        # A handful of requests shows no rate. If each ended before the next began, there was no queue either.
        whole = stage.mean(Metric.E2E)
        if stage.completed < _HANDFUL and whole and (whole + stage.client_wait) * stage.asked < 1:
            return None
        tail_share = min(tail * stage.served / stage.completed, _MOST_TAIL) if stage.completed else 0
        if stage.served < _KEEPS_UP * stage.asked * (1 - tail_share):
            return f"served {percent(stage.served / stage.asked, 0)} of the rate"
        if stage.client_wait > _MOST_WAIT:
            return f"requests waited {show_seconds(stage.client_wait)} in the client"
        return None
    if not stage.clients:
        return "every request was sent at once"
    fewer = (other for other in stages if other.clients and other.clients * _LEAST_GAIN**2 < stage.clients)
    is_flat = any(other.served * _LEAST_GAIN > stage.served for other in fewer)
    return "more clients got no more done" if is_flat else None


def _latency(stage: Stage, objective: Objective, working: Working) -> Fraction | None:
    found = stage.latency[objective.metric].at(objective.percentile)
    if found and found[0] != objective.percentile:
        working.warn(f"the sweep has no {objective.name}, so its {label(found[0])}, which is no lower, stands in.")
    return found[1] if found else None


def _judge(stages: Sequence[Stage], objectives: Sequence[Objective], working: Working) -> list[Verdict]:
    verdicts, tail = [], _tail(stages)
    for stage in stages:
        latencies = tuple(_latency(stage, slo, working) for slo in objectives)
        saturation = _saturation(stage, stages, tail)
        faults = [f"saturated: {saturation}"] if saturation else []
        if stage.failed > _MOST_FAILED * (stage.completed + stage.failed) or not stage.served:
            faults.insert(0, f"{show(stage.failed)} of {show(stage.completed + stage.failed)} requests failed")
        for objective, latency in zip(objectives, latencies, strict=True):
            if latency is None or latency > objective.seconds:
                faults.append(f"{'does not report' if latency is None else 'misses'} {objective.name}")
        verdicts.append(Verdict(stage, latencies, bool(saturation), next(iter(faults), None)))
    # Of two runs at one load, one that fails comes first and so rules the load out.
    return sorted(verdicts, key=lambda verdict: (_order(verdict.stage, stages), not verdict.fault))


def _order(stage: Stage, stages: Sequence[Stage]) -> tuple[bool, Fraction, int]:
    """Throughput may fall as clients are added, so such a stage ranks by the most that fewer clients achieved."""
    lighter = (other.served for other in stages if other.clients and other.clients <= (stage.clients or 0))
    return not (stage.asked or stage.clients), stage.asked or max(lighter, default=stage.served), stage.clients or 0


def _refusal(verdicts: Sequence[Verdict], objectives: Sequence[Objective]) -> BulkheadError:
    lines = [f"no stage of the sweep meets the SLO ({', '.join(map(str, objectives))}):"]
    for verdict in verdicts[:20]:
        pairs = zip(objectives, verdict.latencies, strict=True)
        seen = "".join(f", {objective.name} {show_seconds(value)}" for objective, value in pairs if value is not None)
        lines.append(f"  {verdict.load}: served {show(verdict.stage.served)} req/s{seen}; {verdict.fault}")
    if missing := [slo for n, slo in enumerate(objectives) if all(one.latencies[n] is None for one in verdicts)]:
        lines.append(f"No stage reports {missing[0].name}. Measure it, or state the SLO with --ttft, --tpot or --e2e.")
    elif all(verdict.saturated for verdict in verdicts):
        lines.append("Every stage is saturated. Measure again at rates below those served, for a minute or more each.")
    else:
        lines.append("Measure lower rates, relax the SLO, or give a replica more GPUs and measure again.")
    return BulkheadError("\n".join(lines))


def _caveats(capacity: Sweep, working: Working) -> None:
    chosen, stage = capacity.chosen, capacity.chosen.stage
    position = next(index for index, verdict in enumerate(capacity.verdicts) if verdict is chosen)
    lighter, heavier = capacity.verdicts[:position], capacity.verdicts[position + 1 :]
    if not heavier:
        working.warn("the sweep's heaviest stage meets the SLO, so a replica may do more. Measure higher rates.")
    if any(verdict.fault for verdict in lighter):
        working.warn("the sweep's lightest stage fails though a heavier one passes. It is taken to be warm-up.")
    if any(not verdict.fault for verdict in heavier):
        working.warn(f"a stage passes above one that fails. Capacity is taken below the failure, at {chosen.load}.")
    if stage.clients:
        working.warn(
            "the chosen stage has a fixed number of clients, which is smoother than real traffic. Sweep by rate."
        )
    for slo in capacity.objectives:
        if slo.percentile and slo.percentile < 100 and 0 < stage.completed * (100 - slo.percentile) < 100:
            working.warn(f"the chosen stage has {count(stage.completed, 'request')}, too few to show a {slo.name}.")
    first, later, whole = (stage.mean(metric) for metric in (Metric.TTFT, Metric.TPOT, Metric.E2E))
    has_tpot = any(slo.metric is Metric.TPOT for slo in capacity.objectives)
    if has_tpot and first and later and whole and stage.tokens.output and stage.tokens.output > 1:
        implied = (whole - first) / (stage.tokens.output - 1)
        if implied > later * Fraction(3, 2):
            working.warn(
                f"the sweep states a mean TPOT of {show_seconds(later)}, but its request latency and token counts "
                f"imply {show_seconds(implied)}. The stated figure was used; check how the tool counts tokens."
            )


def capacity_at(stages: Sequence[Stage], objectives: Sequence[Objective], working: Working) -> Sweep:
    verdicts = _judge(stages, objectives, working)
    # A cold server may fail its first stages. After the first pass, the first failure ends the search.
    passing = list(takewhile(lambda verdict: not verdict.fault, dropwhile(lambda verdict: verdict.fault, verdicts)))
    if not passing:
        raise _refusal(verdicts, objectives)
    capacity = Sweep(tuple(objectives), tuple(verdicts), passing[-1])
    slo = " and ".join(map(str, objectives))
    working.step("Measured capacity", f"served at {passing[-1].load}, with {slo}", f"{show(passing[-1].qps)} req/s")
    _caveats(capacity, working)
    return capacity


def token_factor(measured: Lengths, demand: Lengths | None, working: Working) -> Fraction:
    """How many of the benchmark's requests one of the traffic's is worth, and never less than one.

    One sweep cannot tell what prefill costs from what decoding costs. Scaling by the larger of the two ratios keeps
    both rates of tokens within what was measured, whichever matters more.
    """
    if demand is None:
        working.step("Token mix", "requests are taken to be like the sweep's", str(measured) or "not stated")
        return Fraction(1)
    ratios = demand.ratios(measured)
    if not ratios or any(bool(ours) != bool(theirs) for ours, theirs in zip(demand, measured, strict=True)):
        working.warn("the traffic or the sweep lacks token counts, so their token mix could not be compared in full.")
    factor = max([Fraction(1), *ratios.values()])
    if ratios:
        working.step("Token mix", f"traffic over sweep: max(1, {', '.join(ratios)})", f"{show(factor)} ×")
    differs = f"TOKEN MIX DIFFERS: at its peak the traffic has {demand} a request, and the sweep {measured}."
    if factor > LIKE_MIX:
        working.warn(
            f"{differs} A replica's capacity was divided by {show(factor)}, to keep its tokens a second within what "
            "was measured. That does not prove the SLO, as longer requests are slower at any load. "
            "Measure again with the traffic's lengths."
        )
    elif any(ratio * LIKE_MIX < 1 for ratio in ratios.values()):
        working.warn(
            f"{differs} Capacity is never scaled up, so this may reserve more than is needed. "
            "Measure again with the traffic's lengths."
        )
    return factor
