"""A sized reservation as a page and as JSON."""

from collections.abc import Iterator
from fractions import Fraction
from statistics import fmean

from bulkhead.api.reservation import Role
from bulkhead.capacity.pages.blocks import (
    Band,
    Bars,
    Block,
    Figures,
    Heading,
    Line,
    Page,
    Plot,
    Steps,
    Table,
    Threshold,
)
from bulkhead.capacity.pages.svg import BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY
from bulkhead.capacity.sizing.inference.capacity import Capacity
from bulkhead.capacity.sizing.inference.history import Held
from bulkhead.capacity.sizing.inference.peak import show_seconds
from bulkhead.capacity.sizing.inference.reservation import Sized, SizedApp, describe
from bulkhead.capacity.sizing.steps import Step, Working, count, plain, show


def _stage_table(capacity: Capacity) -> Table:
    rows = [
        (
            each.load,
            show(each.stage.served),
            *("" if latency is None else show_seconds(latency) for latency in each.latencies),
            each.fault or ("meets the SLO: chosen" if each is capacity.chosen else "meets the SLO"),
        )
        for each in capacity.verdicts
    ]
    names = [each.name for each in capacity.objectives]
    chosen = frozenset(index for index, each in enumerate(capacity.verdicts) if each is capacity.chosen)
    return Table(("Load", "Served req/s", *names, "Verdict"), rows, "rr" + "r" * len(names) + "l", chosen)


def _latency_plots(capacity: Capacity) -> Iterator[Plot]:
    for index, objective in enumerate(capacity.objectives):
        points: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
        for each in capacity.verdicts:
            if (latency := each.latencies[index]) is not None:
                points[each.saturated].append((float(each.stage.asked or each.stage.served), float(latency * 1000)))
        lines = [
            Line("Kept up", points[False], marks=True, colour=BLUE),
            Line("Saturated: never counts", points[True], marks=True, joined=False, colour=RED),
        ]
        limit, chosen = float(objective.seconds * 1000), capacity.chosen
        heights = [limit, *(height for line in lines for _, height in line.points)]
        yield Plot(
            f"{objective.name} of one replica",
            "requests a second offered",
            "ms",
            [line for line in lines if line.points],
            [
                Threshold(f"SLO: {show_seconds(objective.seconds)}", limit),
                Threshold(f"chosen: {chosen.load}", float(chosen.stage.asked or chosen.qps), vertical=True),
            ],
            log_y=max(heights) > 30 * min(heights),
        )


def _demand_plot(app: SizedApp, peak_qps: Fraction) -> Plot:
    unit, size = ("hours", 3600) if app.history[-1][0] > 3 * 3600 else ("minutes", 60)
    line = Line("Requests a second", [(at / size, rate) for at, rate in app.history])
    peak = Threshold(f"busiest sliding window: {show(peak_qps)}", float(peak_qps))
    return Plot("Demand", f"{unit} from the start", "requests a second", [line], [peak])


def _held_plot(held: Held) -> Plot:
    """The periods in at most 40 groups of neighbouring loads."""
    together = max(-(-len(held.loads) // 40), min(5, len(held.loads) // 3))
    groups = (held.loads[index : index + together] for index in range(0, len(held.loads), together))
    points = [(fmean(load for load, _ in each), 100 * fmean(met for _, met in each)) for each in groups]
    chosen = Threshold(f"{'a floor' if held.is_floor else 'chosen'}: {show(held.qps)}", float(held.qps), vertical=True)
    line = Line("Periods that met the SLO", points, marks=True)
    return Plot("Where the SLO held", "requests a second for each replica", "% of periods", [line], [chosen])


def _split(sized: Sized) -> Bars:
    serving = [each.workload for each in sized.apps if each.workload.role is Role.SERVING]
    used, at_peak = sum(each.gpus for each in sized.apps), sized.nodes_at_peak * sized.brief.gpus_per_node
    warm = sum(each.warm * each.workload.gpus_per_replica for each in sized.apps if each.workload in serving)
    parts = (
        ("Serving", sum(each.replicas * each.gpus_per_replica for each in serving) - warm, BLUE),
        ("Warm replicas", warm, GREEN),
        ("Surge", sum(each.max_surge * each.gpus_per_replica for each in serving), SKY),
        ("Silent loads", sum(each.gpus for each in sized.apps if each.workload.role is not Role.SERVING), PINK),
        ("Left over on whole nodes", at_peak - used, GREY),
        ("Spare nodes", sized.gpus - at_peak, ORANGE),
    )
    bands = [Band(f"{name}: {show(gpus)}", [gpus], colour) for name, gpus, colour in parts if gpus]
    return Bars("What the reserved GPUs are for", "GPUs", [sized.brief.name], bands)


def _named_steps(app: SizedApp) -> list[Step]:
    return [Step(f"{app.workload.name}: {each.name}", each.working, each.result) for each in app.working.steps]


def _combined(sized: Sized) -> Working:
    combined, several = Working(), sum(bool(each.peak_qps) for each in sized.apps) > 1
    for app in sized.apps:
        combined.steps += _named_steps(app) if len(sized.apps) > 1 else app.working.steps
        combined.warnings += [f"{app.workload.name}: {each}" if several else each for each in app.working.warnings]
    return Working(combined.steps + sized.working.steps, combined.warnings + sized.working.warnings)


def _replicas(sized: Sized) -> int:
    return sum(each.workload.replicas for each in sized.apps if each.workload.role is Role.SERVING)


def page(sized: Sized) -> Page:
    brief, replicas = sized.brief, _replicas(sized)
    figures = (
        ("Serving replicas", replicas),
        ("Nodes", sized.nodes),
        ("Spare nodes", sized.nodes - sized.nodes_at_peak),
        ("Reserved GPUs", sized.gpus),
    )
    blocks: list[Block] = [Figures([(name, show(value)) for name, value in figures])]
    fixed: list[Step] = []
    for app in sized.apps:
        if app.peak_qps is None:
            fixed += _named_steps(app)
            continue
        blocks.append(Heading(f"App: {app.workload.name}"))
        if app.capacity:
            blocks += [_stage_table(app.capacity), *_latency_plots(app.capacity)]
        if app.held:
            blocks.append(_held_plot(app.held))
        if len(app.history) > 1:
            blocks.append(_demand_plot(app, app.peak_qps))
        blocks.append(Steps(app.working.steps))
    blocks += [Heading(f"Reservation: {brief.name}"), Steps(fixed + sized.working.steps), _split(sized)]
    summary = (
        f"Reserve {count(sized.nodes, 'node')} ({count(sized.gpus, 'GPU')}) for {count(replicas, 'serving replica')}, "
        + (f"through {describe(brief.failover)}." if brief.failover.count else "with no failover.")
    )
    return Page("Inference reservation", summary, blocks, _combined(sized).warnings)


def _number(rate: Fraction | int | None) -> float | None:
    return None if rate is None else plain(rate)


def as_json(sized: Sized) -> dict[str, object]:
    by_demand = [each for each in sized.apps if each.peak_qps and each.workload.role is Role.SERVING]
    return {
        "peakQps": _number(sum((each.peak_qps or 0 for each in by_demand), Fraction()) if by_demand else None),
        "replicaQps": _number(by_demand[0].replica_qps if len(by_demand) == 1 else None),
        "replicas": _replicas(sized),
        "workloadGpus": sum(each.gpus for each in sized.apps),
        "nodes": sized.nodes,
        "gpus": sized.gpus,
        "apps": [
            {
                "name": each.workload.name,
                "role": each.workload.role.value,
                "peakQps": _number(each.peak_qps),
                "replicaQps": _number(each.replica_qps),
                "replicaQpsIsFloor": bool(each.held and each.held.is_floor),
                "inputTokens": _number((each.tokens.input or None) if each.tokens else None),
                "outputTokens": _number((each.tokens.output or None) if each.tokens else None),
                "replicas": each.workload.replicas,
                "warmReplicas": each.warm,
                "gpus": each.gpus,
            }
            for each in sized.apps
        ],
        **_combined(sized).as_json(),
    }
