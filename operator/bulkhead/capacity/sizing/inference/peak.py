"""The busiest window of a trace. The window slides, so a burst that straddles two clock minutes is seen whole."""

from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from bulkhead.capacity.sizing.inference.trace import SECOND, Trace
from bulkhead.capacity.sizing.steps import Working, count, show

_DAY = 86_400
_PLOTTED = 600


@dataclass(frozen=True)
class Peak:
    """Requests, input tokens and output tokens are each counted in their own busiest window."""

    window: Fraction
    requests: int
    input_tokens: int
    output_tokens: int
    start: int

    @property
    def qps(self) -> Fraction:
        return self.requests / self.window


def show_seconds(seconds: Fraction) -> str:
    for unit, size, below in (("ms", Fraction(1, 1000), 1), ("s", 1, 120), ("min", 60, 7200), ("h", 3600, 2 * _DAY)):
        if seconds < below:
            return f"{show(seconds / size, 1 if size < 1 else 2)} {unit}"
    return f"{show(seconds / _DAY, 1)} days"


def covered(trace: Trace) -> Fraction:
    """The seconds that the trace stands for: first arrival to last, and one mean gap for the last."""
    number = len(trace.requests)
    return Fraction((trace.requests[-1].at - trace.requests[0].at) * number, (number - 1) * SECOND)


def find_peak(trace: Trace, window: Fraction) -> Peak:
    window = min(window, covered(trace))
    requests, width = trace.requests, -(-window * SECOND // 1)
    oldest = inputs = outputs = most = most_inputs = most_outputs = start = 0
    for newest, (at, input_tokens, output_tokens) in enumerate(requests):
        inputs, outputs = inputs + input_tokens, outputs + output_tokens
        while at - requests[oldest].at >= width:
            inputs, outputs = inputs - requests[oldest].input_tokens, outputs - requests[oldest].output_tokens
            oldest += 1
        if newest - oldest + 1 > most:
            most, start = newest - oldest + 1, requests[oldest].at
        most_inputs, most_outputs = max(most_inputs, inputs), max(most_outputs, outputs)
    return Peak(window, most, most_inputs, most_outputs, start)


def _even_gap(trace: Trace) -> Fraction | None:
    """The seconds between rows, where they come as regularly and as seldom as samples do."""
    gap = trace.requests[1].at - trace.requests[0].at
    is_even = len(trace.requests) >= 10 and all(later.at - each.at == gap for each, later in pairwise(trace.requests))
    return Fraction(gap, SECOND) if is_even and gap >= SECOND else None


def explain_peak(trace: Trace, window: Fraction, working: Working) -> Peak:
    peak, seconds, number = find_peak(trace, window), covered(trace), len(trace.requests)
    read_as = f" (times read as {trace.unit})" if trace.unit else ""
    working.step("Mean", f"{count(number, 'request')} / {show(seconds)} s{read_as}", f"{show(number / seconds)} req/s")
    moment = trace.moment(peak.start)
    offset = Fraction(peak.start - trace.requests[0].at, SECOND)
    when = f"from {moment:%Y-%m-%d %H:%M:%S} UTC" if moment else f"{show(offset)} s into the trace"
    working.step(
        "Peak", f"{count(peak.requests, 'request')} / {show(peak.window)} s, {when}", f"{show(peak.qps)} req/s"
    )
    if gap := _even_gap(trace):
        working.warn(
            f"the rows are exactly {show_seconds(gap)} apart, like samples of a metric, yet each is counted as one "
            "request. If they are samples, pass the peak as --qps."
        )
    if trace.uncounted:
        working.warn(
            f"a token count is missing for {count(trace.uncounted, 'request')}, so the trace's mean stands in."
        )
    if seconds < _DAY * Fraction(99, 100):
        mean = ", less than one window, so its mean stands in for the peak" if peak.window < window else ""
        working.warn(
            f"the trace covers only {show_seconds(seconds)}{mean}. Check that it holds the busiest hour of the week."
        )
    return peak


def rates(trace: Trace, window: Fraction) -> list[tuple[float, float]]:
    """Points for a plot: seconds from the start, and the rate of the busiest window in each stretch."""
    origin, width = trace.requests[0].at, int(window * SECOND) or 1
    windows = (trace.requests[-1].at - origin) // width + 1
    together = -(-windows // _PLOTTED)
    busiest = [0] * -(-windows // together)
    for index, number in Counter((each.at - origin) // width for each in trace.requests).items():
        busiest[index // together] = max(busiest[index // together], number)
    # The last stretch is cut short, and would read as a fall in demand.
    return [(index * together * float(window), number / float(window)) for index, number in enumerate(busiest[:-1])]
