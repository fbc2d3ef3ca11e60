"""A usage history for `bulkhead size mix`, read from Prometheus."""

import re
from collections import defaultdict
from datetime import datetime
from fractions import Fraction

from bulkhead.capacity.products import matching
from bulkhead.capacity.report.clusters import Labels, require_one
from bulkhead.capacity.report.prometheus import Prometheus, millis, selector
from bulkhead.capacity.sizing.mix.history import MAX_GPUS, Samples
from bulkhead.errors import BulkheadError

MAX_SAMPLES = 2_000_000
_IN_USE = {"state": "serving|training|lent"}
_SECONDS = "bulkhead_pool_gpu_seconds_total"
_SHORTEST_RATE = 300


def gpus_in_use(
    prometheus: Prometheus, labels: Labels, model: str | None, start: datetime, end: datetime, step_seconds: int
) -> str:
    """The query for the serving, training and lent GPUs of one cluster and one GPU model, or of `all` models."""
    first, last = _bounds(start, end)
    require_one(prometheus, labels, first, last)
    seen = f"max by (pool, product) (last_over_time({selector(_SECONDS, labels, _IN_USE)}[{last - first}ms]))"
    pools: dict[str, set[str]] = defaultdict(set)
    for series in prometheus.query(seen, last):
        pools[series.label("product")].add(series.label("pool"))
    chosen = list(pools) if model is None else matching(model, pools)
    if model == "all" or (model is None and len(pools) < 2):
        return f"sum(max by (pool, state) ({selector('bulkhead_gpus', labels, _IN_USE)}))"
    if len(chosen) != 1:
        raise BulkheadError(
            f"the history holds {', '.join(sorted(name or 'unlabelled GPUs' for name in pools)) or 'no GPU model'}, "
            "and a price is for one model. Choose one with --gpu-model, or add them up with --gpu-model all."
        )
    own = pools.pop(chosen[0])
    if any(own & others for others in pools.values()):  # Only the counter tells the models within a pool apart.
        counter = selector(_SECONDS, {**labels, "product": chosen[0]}, _IN_USE)
        return f"sum(max by (pool, state) (rate({counter}[{max(2 * step_seconds, _SHORTEST_RATE)}s])))"
    gauge = selector("bulkhead_gpus", labels, _IN_USE | {"pool": "|".join(map(re.escape, sorted(own)))})
    return f"sum(max by (pool, state) ({gauge}))"


def _bounds(start: datetime, end: datetime) -> tuple[int, int]:
    if start >= end:
        raise BulkheadError("--from must be before --to.")
    return millis(start), millis(end)


def query_samples(prometheus: Prometheus, query: str, start: datetime, end: datetime, step_seconds: int) -> Samples:
    (first, last), step = _bounds(start, end), step_seconds * 1000
    if (last - first) // step > MAX_SAMPLES:
        raise BulkheadError(f"that is more than {MAX_SAMPLES:,} samples. Use a longer --step or a shorter period.")
    samples: Samples = {}
    for series in prometheus.query_range(query, first, last - 1, step):
        for at, gpus in series.samples:
            if at // 1000 in samples:
                raise BulkheadError("the query gives several series at once. Make it one, as with sum(...).")
            if not 0 <= gpus <= MAX_GPUS:
                raise BulkheadError(f"the query gives {gpus:g}, which is not a number of GPUs. Check --query.")
            samples[at // 1000] = int(gpus) if gpus.is_integer() else Fraction(f"{gpus:.6f}")
    if not samples:
        raise BulkheadError(f"{prometheus.name} has nothing for {query} in that period. Check --query and the dates.")
    return samples
