"""A drill's report as a page."""

from collections.abc import Iterator
from fractions import Fraction

from bulkhead.capacity.pages.blocks import Block, Heading, Line, Page, Paragraph, Plot, Table, Threshold
from bulkhead.capacity.pages.svg import BLUE, ORANGE, RED
from bulkhead.capacity.sizing.steps import show
from bulkhead.drill.results import Report
from bulkhead.drill.slo import TrafficPhase, TrafficTest, shown

_PLOTTED = 1500


def _plot(test: TrafficTest) -> Plot:
    """Plots time to first token: in a long run, the slowest of each few. Failed and unsent requests lie on top."""
    requests = [request for phase in test.phases for request in phase.requests]
    together = -(-len(requests) // _PLOTTED)
    groups = [requests[index : index + together] for index in range(0, len(requests), together)]
    latencies = (
        (group[0].due, [request.first_token * 1000 for request in group if request.first_token]) for group in groups
    )
    answered = [(due, max(seen)) for due, seen in latencies if seen]
    limits = [Threshold(f"SLO: {objective}", float(objective.seconds * 1000)) for objective in test.slo.objectives]
    heights = [*(limit.value for limit in limits), *(height for _, height in answered)]
    top = 1.2 * max(heights)
    failed = [(group[0].due, top) for group in groups if any(request.error for request in group)]
    unsent = [(group[0].due, 1.1 * top) for group in groups if any(request.late is None for request in group)]
    series = (("First token", answered, BLUE), ("Error", failed, RED), ("Not sent", unsent, ORANGE))
    return Plot(
        "Time to the first token",
        "seconds from the start",
        "ms",
        [Line(name, points, marks=True, joined=False, colour=colour) for name, points, colour in series if points],
        [*limits, *(Threshold(phase.name, phase.start, vertical=True) for phase in test.phases[1:])],
        log_y=top > 30 * min(heights),
    )


def _row(phase: TrafficPhase) -> tuple[str, ...]:
    verdict = ("met" if phase.met else "MISSED") + ", but the client fell behind" * phase.client_fell_behind
    latencies = (shown(phase.ttft(Fraction(percentile))) for percentile in (50, 99, 100))
    return phase.name, show(phase.sent), show(phase.errors.total()), *latencies, verdict


def _traffic(test: TrafficTest) -> Iterator[Block]:
    load = test.traffic.load
    yield Heading("Traffic")
    yield Paragraph(
        f"Requests for {load.model} went to {load.url}, {show(load.qps)} a second, each with about "
        f"{show(load.input_tokens)} tokens in and at most {show(load.output_tokens)} out."
    )
    yield _plot(test)
    columns = ("Phase", "Requests", "Errors", "TTFT p50", "TTFT p99", "Slowest", "SLO")
    yield Table(columns, [_row(phase) for phase in test.phases], "lrrrrrl")


def page(report: Report, summary: str, traffic: TrafficTest | None) -> Page:
    blocks = list(_traffic(traffic)) if traffic and traffic.phases else []
    for result in report.results:
        blocks.append(Heading(f"{result.title} ({result.reservation}): {result.outcome.value}"))
        if rows := [(check.outcome.value, check.claim, check.evidence) for check in result.checks]:
            blocks.append(Table(("Outcome", "Check", "Evidence"), rows, "lll"))
        if result.reason:
            blocks.append(Paragraph(result.reason))
    return Page("Drill", summary, blocks)
