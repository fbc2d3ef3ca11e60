"""A drill's report as a page."""

from collections.abc import Iterator
from fractions import Fraction

from bulkhead.capacity.pages.blocks import Block, Heading, Line, Page, Paragraph, Plot, Table, Threshold
from bulkhead.capacity.pages.svg import BLUE, ORANGE, RED
from bulkhead.capacity.sizing.steps import show
from bulkhead.drill.results import Report
from bulkhead.drill.slo import Phase, TrafficTest, shown

_PLOTTED = 1500


def _plot(test: TrafficTest) -> Plot:
    """Of a long run, the slowest of each few requests. Errors and requests that were never sent lie along the top."""
    requests = [each for phase in test.phases for each in phase.requests]
    together = -(-len(requests) // _PLOTTED)
    groups = [requests[index : index + together] for index in range(0, len(requests), together)]
    latencies = ((group[0].due, [each.first_token * 1000 for each in group if each.first_token]) for group in groups)
    answered = [(due, max(seen)) for due, seen in latencies if seen]
    limits = [Threshold(f"SLO: {each}", float(each.seconds * 1000)) for each in test.slo.objectives]
    heights = [*(each.value for each in limits), *(height for _, height in answered)]
    top = 1.2 * max(heights)
    failed = [(group[0].due, top) for group in groups if any(each.error for each in group)]
    unsent = [(group[0].due, 1.1 * top) for group in groups if any(each.late is None for each in group)]
    series = (("First token", answered, BLUE), ("Error", failed, RED), ("Not sent", unsent, ORANGE))
    return Plot(
        "Time to the first token",
        "seconds from the start",
        "ms",
        [Line(name, points, marks=True, joined=False, colour=colour) for name, points, colour in series if points],
        [*limits, *(Threshold(each.name, each.start, vertical=True) for each in test.phases[1:])],
        log_y=top > 30 * min(heights),
    )


def _row(phase: Phase) -> tuple[str, ...]:
    verdict = ("met" if phase.met else "MISSED") + ", but the client fell behind" * phase.client_fell_behind
    latencies = (shown(phase.ttft(Fraction(each))) for each in (50, 99, 100))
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
    yield Table(columns, [_row(each) for each in test.phases], "lrrrrrl")


def page(report: Report, summary: str, traffic: TrafficTest | None) -> Page:
    blocks = list(_traffic(traffic)) if traffic and traffic.phases else []
    for result in report.results:
        blocks.append(Heading(f"{result.title} ({result.reservation}): {result.outcome.value}"))
        if rows := [(each.outcome.value, each.claim, each.evidence) for each in result.checks]:
            blocks.append(Table(("Outcome", "Check", "Evidence"), rows, "lll"))
        if result.reason:
            blocks.append(Paragraph(result.reason))
    return Page("Drill", summary, blocks)
