"""A usage history for `bulkhead size mix`, read from Prometheus."""

from datetime import datetime
from fractions import Fraction

from bulkhead.capacity.report.prometheus import Prometheus, millis
from bulkhead.capacity.sizing.mix.history import MAX_GPUS, Samples
from bulkhead.errors import BulkheadError

MAX_SAMPLES = 2_000_000
GPUS_IN_USE = 'sum(max by (pool, state) (bulkhead_gpus{state=~"serving|training|lent"}))'


def query_samples(prometheus: Prometheus, query: str, start: datetime, end: datetime, step_seconds: int) -> Samples:
    first, last, step = millis(start), millis(end), step_seconds * 1000
    if first >= last:
        raise BulkheadError("--from must be before --to.")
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
