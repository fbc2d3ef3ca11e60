"""How much one operator's GPU-seconds grew from one of its scrapes to a later one.

The operator drops a series some time after it stops growing, and a nightly job's comes back from zero. Most series need
only their last value. Those that fell on the way are read sample by sample.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from bulkhead.capacity.report.prometheus import Prometheus, Series, selector

_NAMES_A_QUERY = 25


class InPool(NamedTuple):
    """GPUs of a pool in one state. Together these are all the pools' GPUs."""

    pool: str
    pool_class: str
    product: str
    state: str


class Held(NamedTuple):
    """GPUs that a workload's pods hold."""

    pool: str
    product: str
    team: str
    workload: str
    use: str


Key = InPool | Held


class _Counter(NamedTuple):
    """A counter metric, and the record that its labels are read into."""

    metric: str
    record: type[Key]
    labels: tuple[str, ...]
    narrowest: str
    """The label that best picks out a few series."""


_IN_POOL = _Counter("bulkhead_pool_gpu_seconds_total", InPool, ("pool", "class", "product", "state"), "state")
_HELD = _Counter("bulkhead_gpu_seconds_total", Held, ("pool", "product", "namespace", "workload", "use"), "workload")


def _counter_of(series: Series) -> _Counter:
    return _HELD if "use" in series.labels else _IN_POOL


def _key(series: Series) -> Key:
    counter = _counter_of(series)
    return counter.record(*map(series.label, counter.labels))


class Counters:
    """Reads the GPU-seconds counters of one scrape target, scrape by scrape."""

    def __init__(self, prometheus: Prometheus, target: Mapping[str, str]) -> None:
        self._prometheus, self._target = prometheus, target
        self._at: int | None = None
        self._totals: dict[Key, float] = {}

    def advance(self, at: int) -> dict[Key, float]:
        """Move on to the scrape at this instant. The first time, everything counts as growth."""
        passed = present = self._both("last_over_time({})", at, 1)
        if self._at is not None:
            window = at - self._at + 1
            passed = [*self._both("last_over_time({})", at, window), *self._fallen(at, window)]
        grown = {}
        for series in passed:
            values = [self._totals.get(key := _key(series), 0), *(value for _, value in series.samples)]
            if not (isinstance(key, InPool) and key.state == "waiting"):  # wished for, not paid for
                grown[key] = sum(new - old if new >= old else new for old, new in pairwise(values))
        self._at, self._totals = at, {_key(series): series.value for series in present}
        return grown

    def _range(self, counter: _Counter, window: int, patterns: Mapping[str, str] = {}) -> str:
        # With honorLabels, a series' own namespace takes the place of its target's.
        target = {name: value for name, value in self._target.items() if name not in counter.labels}
        return f"{selector(counter.metric, target, patterns)}[{window}ms]"

    def _both(self, expression: str, at: int, window: int) -> list[Series]:
        """In one round trip, since a report makes hundreds."""
        parts = (expression.format(self._range(counter, window)) for counter in (_IN_POOL, _HELD))
        return self._prometheus.query(" or ".join(parts), at)

    def _fallen(self, at: int, window: int) -> Iterator[Series]:
        fallen = self._both("resets({}) > 0", at, window)
        for counter in (_IN_POOL, _HELD):
            label = "exported_" * (counter.narrowest in self._target) + counter.narrowest
            names = sorted(
                {re.escape(series.labels.get(label, "")) for series in fallen if _counter_of(series) is counter}
            )
            for first in range(0, len(names), _NAMES_A_QUERY):
                pattern = "|".join(names[first : first + _NAMES_A_QUERY])
                yield from self._prometheus.query(self._range(counter, window, {label: pattern}), at)
