"""What a drill finds. A test is a generator of checks, so that each is shown as soon as it is known."""

import re
from dataclasses import dataclass
from enum import StrEnum

from bulkhead.api.names import Json


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True, slots=True)
class Check:
    outcome: Outcome
    claim: str
    evidence: str
    seconds: float = 0
    """The seconds since the previous check. The runner fills it in."""
    scene: bool = False
    """Whether the map should be drawn now, because the state that it shows is gone when the test ends."""
    of_traffic: bool = False
    """Whether the check is of the endpoint's SLO. Such a check can fail a test, but cannot show the partition."""

    def to_json(self) -> Json:
        found = {"claim": self.claim, "outcome": self.outcome.value, "evidence": self.evidence}
        return found | {"seconds": round(self.seconds, 2)}


def judged(holds: bool, claim: str, evidence: str, *, scene: bool = False) -> Check:
    return Check(Outcome.PASSED if holds else Outcome.FAILED, claim, evidence, scene=scene)


class Failed(Exception):
    """The test cannot go on, because of something that Bulkhead promises."""


class Skipped(Exception):
    """The test cannot run on this cluster, or not without disturbing somebody."""


@dataclass(frozen=True, slots=True)
class DrillResult:
    test: str
    title: str
    reservation: str
    outcome: Outcome
    reason: str | None
    """Why the test did not run to its end."""
    checks: tuple[Check, ...]
    seconds: float
    stopped_by_failure: bool = False

    @property
    def partition_failed(self) -> bool:
        """Whether it failed for more than a missed SLO."""
        failed = (check for check in self.checks if check.outcome is Outcome.FAILED)
        return self.stopped_by_failure or any(not check.of_traffic for check in failed)

    def to_json(self) -> Json:
        return {
            "name": self.test,
            "title": self.title,
            "reservation": self.reservation,
            "outcome": self.outcome.value,
            "reason": self.reason,
            "seconds": round(self.seconds, 2),
            "checks": [check.to_json() for check in self.checks],
        }


@dataclass(frozen=True, slots=True)
class Report:
    results: tuple[DrillResult, ...]
    seconds: float

    def count(self, outcome: Outcome) -> int:
        return sum(result.outcome is outcome for result in self.results)

    @property
    def passed(self) -> bool:
        """A drill that could test nothing has not passed."""
        return bool(self.count(Outcome.PASSED)) and not self.count(Outcome.FAILED)

    def to_json(self) -> Json:
        return {"passed": self.passed, "seconds": round(self.seconds, 2), "tests": [r.to_json() for r in self.results]}


def refusing_policy(message: object) -> str | None:
    """The policy of Bulkhead's that a refusal comes from. Any other refusal proves nothing about the partition."""
    found = re.search(r"Policy '(bulkhead-[\w-]+)'", str(message))
    return found[1] if found else None


def is_ours(message: object) -> bool:
    """Whether a refusal comes from something that the operator makes, or should have made."""
    return re.search(r"(Policy '|exceeded quota: |no PriorityClass with name )bulkhead-", str(message)) is not None
