"""The busiest window of a trace. The window slides, so a burst that straddles two clock minutes is seen whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction
from itertools import pairwise
from statistics import median_low

from bulkhead.capacity.sizing.inference.tokens import Lengths
from bulkhead.capacity.sizing.inference.trace import SECOND, Integers, RateSeries, Trace
from bulkhead.capacity.sizing.steps import Exact, Working, count, show, show_seconds

_DAY = 86_400
_PLOTTED = 600
_AT_ONCE = 2**20
"""The windows that are counted in one step, which bounds the memory of a long trace."""


@dataclass(frozen=True)
class Busiest:
    """Requests, input tokens and output tokens are each counted in their own busiest window."""

    window: Fraction
    requests: Exact
    input_tokens: int
    output_tokens: int
    start: int

    @property
    def qps(self) -> Fraction:
        return self.requests / self.window

    @property
    def tokens(self) -> Lengths:
        return Lengths(Fraction(self.input_tokens, self.requests), Fraction(self.output_tokens, self.requests))


def covered(trace: Trace) -> Fraction:
    """The seconds that the trace stands for: first arrival to last, and one mean gap for the last."""
    number = len(trace.at)
    return Fraction(int(trace.at[-1] - trace.at[0]) * number, (number - 1) * SECOND)


def mean_token_rate(trace: Trace | RateSeries | None) -> Fraction | None:
    """Input and output tokens a second, where the trace counts both."""
    if isinstance(trace, Trace) and all(totals := [int(trace.input_tokens.sum()), int(trace.output_tokens.sum())]):
        return sum(totals) / covered(trace)
    return None


def _busiest(at: Integers, width: int, weights: "Integers | None" = None) -> tuple[int, int]:
    """The most requests, or the most weight, in any window, and the start of the first such window."""
    totals = None if weights is None else weights.cumsum()
    most, start = 0, int(at[0])
    for index in range(0, len(at), _AT_ONCE):
        starts = at[index : index + _AT_ONCE]
        first, after = at.searchsorted(starts), at.searchsorted(starts + width)
        held = (
            after - first if totals is None or weights is None else totals[after - 1] - totals[first] + weights[first]
        )
        if held.max() > most:
            most, start = int(held.max()), int(starts[held.argmax()])
    return most, start


def find_peak(trace: Trace, window: Fraction) -> Busiest:
    window = min(window, covered(trace))
    width = -(-window * SECOND // 1)
    requests, start = _busiest(trace.at, width)
    inputs, outputs = (_busiest(trace.at, width, tokens)[0] for tokens in (trace.input_tokens, trace.output_tokens))
    return Busiest(window, requests, inputs, outputs, start)


def show_instant(second: float) -> str:
    return f"{datetime.fromtimestamp(second, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _when(demand: Trace | RateSeries, at: int, first: int) -> str:
    offset = f"{show(Fraction(at - first, SECOND))} s into the trace"
    return offset if demand.unit else f"from {show_instant(at // SECOND)}"


def check_length(seconds: Fraction, working: Working, consequence: str = "", what: str = "trace") -> None:
    if seconds < _DAY * Fraction(99, 100):
        working.warn(
            f"the {what} covers only {show_seconds(seconds)}{consequence}. "
            "Check that it holds the busiest hour of the week."
        )


def _explain_series(series: RateSeries, window: Fraction, working: Working) -> Busiest:
    samples = series.samples
    apart = Fraction(median_low(later[0] - sample[0] for sample, later in pairwise(samples)), SECOND)
    at, qps = max(samples, key=lambda sample: sample[1])
    working.step("Rates", f"{series.heading}, every {show_seconds(apart)}", count(len(samples), "sample"))
    working.step("Peak", f"the highest sample, {_when(series, at, samples[0][0])}", f"{show(qps)} req/s")
    if apart > window:
        working.warn(
            f"the rates are {show_seconds(apart)} apart, so a shorter burst is not seen. "
            f"Export a sample every {show_seconds(window)}, or add --headroom."
        )
    check_length(Fraction(samples[-1][0] - samples[0][0], SECOND) + apart, working)
    return Busiest(apart, qps * apart, 0, 0, at)


def explain_peak(trace: Trace | RateSeries, window: Fraction, working: Working) -> Busiest:
    if isinstance(trace, RateSeries):
        return _explain_series(trace, window, working)
    peak, seconds, number = find_peak(trace, window), covered(trace), len(trace.at)
    read_as = f" (times read as {trace.unit})" if trace.unit else ""
    working.step("Mean", f"{count(number, 'request')} / {show(seconds)} s{read_as}", f"{show(number / seconds)} req/s")
    when = _when(trace, peak.start, int(trace.at[0]))
    working.step(
        "Peak", f"{count(peak.requests, 'request')} / {show(peak.window)} s, {when}", f"{show(peak.qps)} req/s"
    )
    gap = int(trace.at[1] - trace.at[0])
    if number >= 10 and gap >= SECOND and (trace.at[1:] - trace.at[:-1] == gap).all():
        working.warn(
            f"the rows are exactly {show_seconds(Fraction(gap, SECOND))} apart, like samples of a metric, yet each is "
            "counted as one request. If they are samples, name their rates with --rate-column."
        )
    if trace.uncounted:
        working.warn(
            f"a token count is missing for {count(trace.uncounted, 'request')}, so the trace's mean stands in."
        )
    check_length(
        seconds, working, ", less than one window, so its mean stands in for the peak" * (peak.window < window)
    )
    return peak


def thinned(samples: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Points for a plot, from seconds and rates: the seconds from the start, and the highest rate in each stretch."""
    together = -(-len(samples) // _PLOTTED)
    stretches = (samples[index : index + together] for index in range(0, len(samples), together))
    return [(stretch[0][0] - samples[0][0], max(rate for _, rate in stretch)) for stretch in stretches]


def rates(trace: Trace | RateSeries, window: Fraction) -> list[tuple[float, float]]:
    """Points for a plot: seconds from the start, and the rate of the busiest window in each stretch."""
    if isinstance(trace, RateSeries):
        return thinned([(at / SECOND, float(rate)) for at, rate in trace.samples])
    width = int(window * SECOND) or 1
    edges = range(int(trace.at[0]), int(trace.at[-1]) + 1, width)
    together, points = -(-len(edges) // _PLOTTED), []
    # The last stretch is cut short, and would read as a fall in demand.
    for index in range(0, len(edges) - together, together):
        before = trace.at.searchsorted(edges[index : index + together + 1])
        points.append((index * float(window), int((before[1:] - before[:-1]).max()) / float(window)))
    return points
