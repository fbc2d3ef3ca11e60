"""A latency objective, such as a first token within 200 ms for 99% of requests."""

import re
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction

from bulkhead.capacity.sizing.steps import show, show_seconds
from bulkhead.files import values


class Metric(StrEnum):
    TTFT = "TTFT"
    TPOT = "TPOT"
    E2E = "E2E"


Percentile = Fraction | None
"""None is the mean."""


def label(percentile: Percentile) -> str:
    return "mean" if percentile is None else f"p{show(percentile, 3)}"


@dataclass(frozen=True)
class Objective:
    metric: Metric
    percentile: Percentile
    seconds: Fraction

    @property
    def name(self) -> str:
        return f"{self.metric} {label(self.percentile)}"

    def __str__(self) -> str:
        return f"{self.name} ≤ {show_seconds(self.seconds)}"


def percentile_of(name: str) -> Fraction | None:
    """The percentile that a name such as `p99.9` or `median` stands for, if it is one."""
    named = {"median": "p50", "max": "p100"}.get(name, name)
    return Fraction(named[1:]) if re.fullmatch(r"p(100|\d\d?(\.\d{1,3})?)", named, re.ASCII) else None


def parse_objective(metric: Metric, text: object) -> Objective:
    name, *limit = re.split(r"\s*(?:<=|[=<:≤])\s*", str(text).strip().lower(), maxsplit=1)
    percentile = percentile_of(name)
    if not limit or not (percentile or name == "mean"):
        raise values.BadValue(f"{values.quoted(text)} is not an objective. Write it like p99=200ms")
    return Objective(metric, percentile, values.duration(limit[0]))
