"""One level of load in a load test, whichever tool measured it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import ceil

from bulkhead.capacity.sizing.inference.slo import Metric, Percentile
from bulkhead.capacity.sizing.inference.tokens import Lengths


@dataclass(frozen=True)
class Latency:
    """In seconds: the statistics that a report states, and each request's own value where it has them."""

    stated: Mapping[Percentile, Fraction]
    samples: Sequence[float] = ()

    def at(self, percentile: Percentile) -> tuple[Percentile, Fraction] | None:
        """The percentile, or failing that the next one up, which bounds it."""
        if percentile in self.stated:
            return percentile, self.stated[percentile]
        if percentile is None:
            return None
        if self.samples:
            return percentile, Fraction(str(sorted(self.samples)[ceil(len(self.samples) * percentile / 100) - 1]))
        above = min((rank for rank in self.stated if rank is not None and rank > percentile), default=None)
        return None if above is None else (above, self.stated[above])


@dataclass(frozen=True)
class Stage:
    """One level of load: a rate of arrivals, a number of clients that each wait for their answer, or neither."""

    asked: Fraction | None
    clients: int | None
    served: Fraction
    completed: int
    failed: int
    latency: Mapping[Metric, Latency]
    tokens: Lengths
    setup: Mapping[str, str]
    """What the report says that it ran on: the `model`, the `GPU`, parallel widths such as `TP`, and the `width`."""
    client_wait: Fraction = Fraction()
    """The mean seconds by which requests left the load generator late, which no latency includes."""

    def mean(self, metric: Metric) -> Fraction | None:
        return self.latency[metric].stated.get(None)
