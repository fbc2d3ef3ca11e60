"""Judges the traffic phase by phase: before the drill, and then during each of its tests.

A phase begins where the one before it ended, so every request counts in exactly one.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import ceil, inf
from statistics import fmean

from bulkhead.api.conditions import count
from bulkhead.api.names import Json
from bulkhead.capacity.sizing.inference.slo import Objective, Percentile, label
from bulkhead.capacity.sizing.steps import percent, show_seconds
from bulkhead.drill.resources import DrillResources
from bulkhead.drill.results import Check, Failed, Skipped, judged
from bulkhead.drill.traffic import MOST_IN_FLIGHT, LoadGenerator, TimedRequest

BEFORE = "before"
_HELD = ("burst", "replica", "spike")
"""The tests that leave the cluster under strain, which is then kept up for a while."""
_MOST_LATE = 0.01


def shown(seconds: float | None) -> str:
    return "none" if seconds is None else show_seconds(Fraction(seconds))


def _judged(holds: bool, claim: str, evidence: str) -> Check:
    return replace(judged(holds, claim, evidence), of_traffic=True)


@dataclass(frozen=True, slots=True)
class Slo:
    """What the endpoint must keep to in each phase."""

    objectives: Sequence[Objective]
    most_errors: Fraction

    @property
    def tolerance(self) -> float:
        """The seconds by which a request may leave late and still be the load that was asked for."""
        return min(max(float(min(objective.seconds for objective in self.objectives)) / 2, 0.1), 1)


@dataclass(frozen=True, slots=True)
class TrafficPhase:
    """The requests that were due between two moments, all of which have ended."""

    name: str
    start: float
    end: float
    requests: Sequence[TimedRequest]
    slo: Slo

    @property
    def sent(self) -> int:
        return sum(request.late is not None for request in self.requests)

    @property
    def errors(self) -> Counter[str]:
        return Counter(request.error for request in self.requests if request.error)

    @property
    def late(self) -> int:
        """The requests that were sent late, or never."""
        return sum((inf if request.late is None else request.late) > self.slo.tolerance for request in self.requests)

    @property
    def client_fell_behind(self) -> bool:
        return self.late > _MOST_LATE * len(self.requests)

    def ttft(self, percentile: Percentile) -> float | None:
        if not (seen := sorted(request.first_token for request in self.requests if request.first_token is not None)):
            return None
        return fmean(seen) if percentile is None else seen[ceil(len(seen) * percentile / 100) - 1]

    @property
    def met(self) -> bool:
        latencies = ((self.ttft(objective.percentile), objective.seconds) for objective in self.slo.objectives)
        is_quick = all(seen is not None and seen <= limit for seen, limit in latencies)
        return is_quick and self.errors.total() <= self.slo.most_errors * self.sent

    def checks(self) -> Iterator[Check]:
        latencies = ", ".join(
            f"{objective.name} {shown(self.ttft(objective.percentile))} of {show_seconds(objective.seconds)} allowed"
            for objective in self.slo.objectives
        )
        errors = count(self.errors.total(), "error")
        if self.errors:
            causes = ", ".join(f"{cause}: {number:,}" for cause, number in self.errors.most_common(3))
            errors += f" ({causes}), with {percent(self.slo.most_errors)} allowed"
        tails = (goal.percentile for goal in self.slo.objectives if goal.percentile and goal.percentile < 100)
        few = ", too few for that percentile, so the slowest stands in" * any(
            self.sent * (100 - p) < 100 for p in tails
        )
        claim = "The SLO holds before the drill" if self.name == BEFORE else "The SLO holds meanwhile"
        yield _judged(self.met, claim, f"{latencies}; {errors}; {count(self.sent, 'request')}{few}")
        if self.client_fell_behind:
            yield _judged(
                False,
                "The drill's client keeps its rate",
                f"it fell behind, and sent {self.late:,} of {count(len(self.requests), 'request')} late or never, so "
                f"the endpoint had less load than asked. It keeps at most {MOST_IN_FLIGHT} in flight. Lower --qps, "
                "or run the drill on a less busy machine",
            )

    def to_json(self) -> Json:
        names: dict[str, Percentile] = {"p50": Fraction(50), "p99": Fraction(99), "max": Fraction(100)}
        names |= {label(objective.percentile): objective.percentile for objective in self.slo.objectives}
        return {
            "name": self.name,
            "seconds": round(self.end - self.start, 2),
            "requests": self.sent,
            "errors": self.errors.total(),
            "ttftSeconds": {name: (seen := self.ttft(rank)) and round(seen, 4) for name, rank in names.items()},
            "met": self.met,
            "clientFellBehind": self.client_fell_behind,
        }


@dataclass(slots=True)
class TrafficTest:
    """Adds the checks of the SLO to each test of a drill."""

    traffic: LoadGenerator
    slo: Slo
    hold: float
    """The seconds of traffic before the first test, and after each one that strains the cluster."""
    phases: list[TrafficPhase] = field(default_factory=list)

    def during(self, name: str, checks: Iterator[Check], resources: DrillResources) -> Iterator[Check]:
        if not self.phases:
            resources.wait(lambda: False, self.hold)
            yield from self._close(BEFORE, resources)
        try:
            yield from checks
            if name in _HELD:
                resources.wait(lambda: False, self.hold)
        except (Failed, Skipped):
            yield from self._close(name, resources)
            raise
        yield from self._close(name, resources)

    def _close(self, name: str, resources: DrillResources) -> Iterator[Check]:
        start, end = self.phases[-1].end if self.phases else 0, self.traffic.now()
        due = slice(*(ceil(min(moment, self.traffic.most_seconds) * self.traffic.load.qps) for moment in (start, end)))
        deadline = end + self.traffic.load.timeout + 10
        while len(self.traffic.requests) < due.stop or not all(request.ended for request in self.traffic.requests[due]):
            resources.heed_signals()
            if self.traffic.now() > deadline:
                raise Failed("The drill's client stopped, so the SLO is not known.")
            time.sleep(0.05)
        if requests := self.traffic.requests[due]:
            self.phases.append(phase := TrafficPhase(name, start, end, requests, self.slo))
            yield from phase.checks()
        if end > self.traffic.most_seconds:
            limit = show_seconds(Fraction(self.traffic.most_seconds))
            yield _judged(
                False, "The traffic lasts", f"it stopped at its limit of {limit}. Run fewer tests with --test"
            )

    def to_json(self) -> Json:
        load = self.traffic.load
        return {"url": load.url, "model": load.model, "qps": load.qps, "phases": [p.to_json() for p in self.phases]}
