"""Runs the tests on each reservation in turn, and times them."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Protocol

from bulkhead.api.conditions import some
from bulkhead.drill import loans, real_replica, routes, serving
from bulkhead.drill.resources import DrillResources
from bulkhead.drill.results import Check, DrillResult, Failed, Outcome, Report, Skipped, is_ours
from bulkhead.drill.scenario import Scenario, allows
from bulkhead.drill.slo import TrafficTest
from bulkhead.errors import BulkheadError
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.parse.records import condition_of
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.records.snapshot import Snapshot
from bulkhead.render.placeholder import IMAGE
from bulkhead.sandbox.cluster import Sandbox


class Test(StrEnum):
    BURST = "burst"
    REPLICA = "replica"
    IDLE = "idle"
    BORROW = "borrow"
    SPIKE = "spike"
    NODE = "node"


ACCEPTANCE = (Test.BURST, Test.REPLICA, Test.IDLE)
_TESTS: Mapping[Test, tuple[str, Callable[[Scenario], Iterator[Check]]]] = {
    Test.BURST: ("A training burst touches no reserved GPU", serving.burst),
    Test.REPLICA: ("The spare absorbs a killed replica", serving.replica),
    Test.IDLE: ("Training cannot use the idle reservation, by any route", routes.idle),
    Test.BORROW: ("A borrow needs approval, and ends on time", loans.borrow),
    Test.SPIKE: ("A traffic spike takes lent GPUs back", loans.spike),
    Test.NODE: ("The reservation outlives a node, and heals", serving.node),
}


class Observer(Protocol):
    def began(self, test: Test, title: str, reservation: str) -> None: ...

    def checked(self, check: Check) -> None: ...

    def ended(self, result: DrillResult) -> None:
        """Called when a test ends, before its pods are removed."""


@dataclass(frozen=True, slots=True)
class Drill:
    client: Client
    reservations: Sequence[str]
    tests: Collection[Test] = tuple(Test)
    image: str = IMAGE
    trainer: str | None = None
    """The namespace that plays training, if the drill is not to choose."""
    sandbox: Sandbox | None = None
    traffic: TrafficTest | None = None
    victim: Pod | None = None
    """The real replica that the replica test kills, in place of one of the drill's own."""

    def check(self, snapshot: Snapshot) -> None:
        """Refuse what cannot work, before anything is made."""
        known = [reservation.name for reservation in snapshot.reservations]
        if not known:
            raise BulkheadError("this cluster has no InferenceReservation to drill. Apply one, or try `bulkhead demo`.")
        if unknown := set(self.reservations).difference(known):
            raise BulkheadError(f"there is no reservation called {some(unknown)}. There is {some(known, 20)}.")
        served = {
            namespace
            for reservation in snapshot.reservations
            for namespace in (*reservation.spec.namespaces, *reservation.status.namespaces)
        }
        if self.trainer and self.trainer not in set(snapshot.namespaces) - served - snapshot.exempt:
            raise BulkheadError(
                f"-n names the namespace that plays training, and {self.trainer} is a serving one, an exempt one or "
                "absent. Name a team's, or leave -n out."
            )
        if lacking := [
            verb for verb in ("create", "watch", "patch", "delete") if not allows(self.client, verb, "pods")
        ]:
            raise BulkheadError(f"the drill needs the right to {some(lacking)} pods in every namespace. Ask an admin.")

    def run(self, observer: Observer) -> Report:
        start, results = time.monotonic(), list[DrillResult]()
        resources = DrillResources(self.client, patience=30 if self.sandbox else 120)
        with resources.running(), self.traffic.traffic.running() if self.traffic else nullcontext():
            for reservation in self.reservations:
                scenario, broken = Scenario(resources, reservation, self.image, self.trainer, self.sandbox), False
                resources.clear()
                for test in (known for known in Test if known in self.tests):
                    futile = broken and test not in ACCEPTANCE
                    results.append(_run(test, self._steps(test, scenario), scenario, observer, futile=futile))
                    broken |= results[-1].partition_failed and test in ACCEPTANCE
        return Report(tuple(results), time.monotonic() - start)

    def _steps(self, test: Test, scenario: Scenario) -> Iterator[Check]:
        if self.victim and test is Test.REPLICA:
            steps = real_replica.replica(scenario, self.victim)
        else:
            steps = _TESTS[test][1](scenario)
        return self.traffic.during(test.value, steps, scenario.resources) if self.traffic else steps


def _run(test: Test, steps: Iterator[Check], scenario: Scenario, observer: Observer, *, futile: bool) -> DrillResult:
    title, _ = _TESTS[test]
    observer.began(test, title, scenario.name)
    checks: list[Check] = []
    start = last = time.monotonic()
    ending: Outcome | None = None
    reason = None
    try:
        if futile:
            raise Skipped("An acceptance test failed.")
        _await_nodes(scenario)
        for check in steps:
            checks.append(replace(check, seconds=time.monotonic() - last))
            observer.checked(checks[-1])
            last = time.monotonic()
    except Skipped as why:
        ending, reason = Outcome.SKIPPED, str(why)
    except Failed as why:
        ending, reason = Outcome.FAILED, str(why)
    except ApiError as error:
        foreign = error.status in (400, 403, 422) and not is_ours(error) and not is_ours(error.__cause__)
        ending, reason = Outcome.SKIPPED if foreign else Outcome.FAILED, f"The API server refused the drill: {error}"
    found = {check.outcome for check in checks if not check.of_traffic or check.outcome is Outcome.FAILED}
    usual = Outcome.PASSED if Outcome.PASSED in found else Outcome.SKIPPED
    outcome = Outcome.FAILED if Outcome.FAILED in found else ending or usual
    seconds = time.monotonic() - start
    result = DrillResult(
        test.value, title, scenario.name, outcome, reason, tuple(checks), seconds, ending is Outcome.FAILED
    )
    if ending:
        scenario.resources.clear()
    observer.ended(result)
    return result


def _await_nodes(scenario: Scenario) -> None:
    """A reservation that was applied a moment ago gets time to be enforced."""

    def status() -> tuple[bool, bool, str]:
        live = scenario.client.get(kinds.RESERVATION, scenario.name)
        found, ready = live.get("status", {}), condition_of(live, "Ready")
        current = found.get("observedGeneration") == live["metadata"]["generation"]
        passing = not current or ready.get("reason", "").endswith("Pending")
        return passing, bool(found.get("nodes")), ready.get("message", "The operator has not seen it.")

    scenario.resources.wait(lambda: not status()[0], 10)
    _, has_nodes, message = status()
    if not has_nodes:
        raise Failed(f"The reservation {scenario.name} holds no node. {message}")
