"""Splits a reservation's idle hours into insurance and waste.

A reservation is sized for its peak, so it is partly empty at every other hour by design. Idle GPUs up to the measured
peak are insurance. Only those that serving never reached are waste.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from bulkhead.capacity.report.clusters import Cluster
from bulkhead.capacity.report.counters import InPool, Key
from bulkhead.capacity.report.meter import Interval, Metered
from bulkhead.capacity.report.prometheus import Prometheus

OFF_PEAK = "off-peak"
"""The state that takes the place of `idle` for the GPU-hours that are insurance."""


def serving_peaks(prometheus: Prometheus, cluster: Cluster, end: int, window: int) -> dict[str, float]:
    """The most GPUs that serving held in each pool, in the `window` milliseconds before `end`."""
    peaks = prometheus.query(f"max_over_time({cluster.own('bulkhead_gpus', state='serving')}[{window}ms])", end)
    return {series.label("pool"): series.value for series in sorted(peaks, key=lambda series: series.value)}


def split_idle(metered: Metered, peaks: Mapping[str, float]) -> Metered:
    """Where the gauge of the peak was not kept, the highest mean of an interval stands in."""
    highest = defaultdict(float, peaks)
    for interval in metered.intervals:
        for pool, gpu_hours in _by_pool(interval, "serving").items():
            highest[pool] = max(highest[pool], gpu_hours / interval.hours)
    return replace(metered, intervals=[_split(interval, highest) for interval in metered.intervals])


def _is(key: InPool, state: str) -> bool:
    return (key.pool_class, key.state) == ("inference", state)


def _by_pool(interval: Interval, state: str) -> dict[str, float]:
    hours: dict[str, float] = defaultdict(float)
    for key, gpu_hours in interval.gpu_hours.items():
        if isinstance(key, InPool) and _is(key, state):
            hours[key.pool] += gpu_hours
    return hours


def _split(interval: Interval, peaks: Mapping[str, float]) -> Interval:
    idle, serving = _by_pool(interval, "idle"), _by_pool(interval, "serving")
    split: dict[Key, float] = {}
    for key, gpu_hours in interval.gpu_hours.items():
        if isinstance(key, InPool) and _is(key, "idle") and gpu_hours:
            below_peak = peaks[key.pool] * interval.hours - serving[key.pool]
            share = min(round(below_peak / idle[key.pool], 9), 1)
            parts = {key._replace(state=OFF_PEAK): gpu_hours * share, key: gpu_hours * (1 - share)}
            split.update((part, hours) for part, hours in parts.items() if hours > 0)
        else:
            split[key] = gpu_hours
    return replace(interval, gpu_hours=split)
