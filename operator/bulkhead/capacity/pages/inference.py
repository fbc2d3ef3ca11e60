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
from bulkhead.capacity.sizing.inference.capacity import Sweep
from bulkhead.capacity.sizing.inference.history import HeldLoad
from bulkhead.capacity.sizing.inference.reservation import SizedApp, SizedBrief, describe
from bulkhead.capacity.sizing.steps import Working, count, plain, show, show_seconds


def _stage_table(capacity: Sweep) -> Table:
    rows = [
        (
            verdict.load,
            show(verdict.stage.served),
            *("" if latency is None else show_seconds(latency) for latency in verdict.latencies),
            verdict.fault or ("meets the SLO: chosen" if verdict is capacity.chosen else "meets the SLO"),
        )
        for verdict in capacity.verdicts
    ]
    names = [slo.name for slo in capacity.objectives]
    chosen = frozenset(index for index, verdict in enumerate(capacity.verdicts) if verdict is capacity.chosen)
    return Table(("Load", "Served req/s", *names, "Verdict"), rows, "rr" + "r" * len(names) + "l", chosen)


def _latency_plots(capacity: Sweep) -> Iterator[Plot]:
    for index, objective in enumerate(capacity.objectives):
        points: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
        for verdict in capacity.verdicts:
            if (latency := verdict.latencies[index]) is not None:
                offered = verdict.stage.asked or verdict.stage.served
                points[verdict.saturated].append((float(offered), float(latency * 1000)))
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
    unit, size = ("hours", 3600) if app.plot[-1][0] > 3 * 3600 else ("minutes", 60)
    line = Line("Requests a second", [(at / size, rate) for at, rate in app.plot])
    peak = Threshold(f"busiest sliding window: {show(peak_qps)}", float(peak_qps))
    return Plot("Demand", f"{unit} from the start", "requests a second", [line], [peak])


def _held_plot(held: HeldLoad) -> Plot:
    """The periods in at most 40 groups of neighbouring loads."""
    together = max(-(-len(held.loads) // 40), min(5, len(held.loads) // 3))
    groups = (held.loads[index : index + together] for index in range(0, len(held.loads), together))
    points = [(fmean(load for load, _ in group), 100 * fmean(met for _, met in group)) for group in groups]
    chosen = Threshold(f"{'a floor' if held.is_floor else 'chosen'}: {show(held.qps)}", float(held.qps), vertical=True)
    line = Line("Periods that met the SLO", points, marks=True)
    return Plot("Where the SLO held", "requests a second for each replica", "% of periods", [line], [chosen])


def _split(sized: SizedBrief) -> Bars:
    serving = [app.workload for app in sized.apps if app.workload.role is Role.SERVING]
    used, at_peak = sum(app.gpus for app in sized.apps), sized.nodes_at_peak * sized.brief.gpus_per_node
    warm = sum(app.warm * app.workload.gpus_per_replica for app in sized.apps if app.workload in serving)
    parts = (
        ("Serving", sum(served.replicas * served.gpus_per_replica for served in serving) - warm, BLUE),
        ("Warm replicas", warm, GREEN),
        ("Surge", sum(served.max_surge * served.gpus_per_replica for served in serving), SKY),
        ("Silent loads", sum(app.gpus for app in sized.apps if app.workload.role is not Role.SERVING), PINK),
        ("Left over on whole nodes", at_peak - used, GREY),
        ("Spare nodes", sized.gpus - at_peak, ORANGE),
    )
    bands = [Band(f"{name}: {show(gpus)}", [gpus], colour) for name, gpus, colour in parts if gpus]
    return Bars("What the reserved GPUs are for", "GPUs", [sized.brief.name], bands)


def _combined(sized: SizedBrief) -> Working:
    combined = Working()
    for app in sized.apps:
        combined.add(app.working, app.workload.name if len(sized.apps) > 1 else "")
    combined.add(sized.working)
    return combined


def _replicas(sized: SizedBrief) -> int:
    return sum(app.workload.replicas for app in sized.apps if app.workload.role is Role.SERVING)


def page(sized: SizedBrief) -> Page:
    brief, replicas = sized.brief, _replicas(sized)
    figures = (
        ("Serving replicas", replicas),
        ("Nodes", sized.nodes),
        ("Spare nodes", sized.nodes - sized.nodes_at_peak),
        ("Reserved GPUs", sized.gpus),
    )
    blocks: list[Block] = [Figures([(name, show(value)) for name, value in figures])]
    fixed = Working()
    for app in sized.apps:
        if app.peak_qps is None:
            fixed.add(app.working, app.workload.name)
            continue
        blocks.append(Heading(f"App: {app.workload.name}"))
        if app.capacity:
            blocks += [_stage_table(app.capacity), *_latency_plots(app.capacity)]
        if app.held:
            blocks.append(_held_plot(app.held))
        if len(app.plot) > 1:
            blocks.append(_demand_plot(app, app.peak_qps))
        blocks.append(Steps(app.working.steps))
    blocks += [Heading(f"Reservation: {brief.name}"), Steps(fixed.steps + sized.working.steps), _split(sized)]
    summary = (
        f"Reserve {count(sized.nodes, 'node')} ({count(sized.gpus, 'GPU')}) for {count(replicas, 'serving replica')}, "
        + (f"through {describe(brief.failover)}." if brief.failover.count else "with no failover.")
    )
    return Page("Inference reservation", summary, blocks, _combined(sized).warnings)


def as_json(sized: SizedBrief) -> dict[str, object]:
    by_demand = [app for app in sized.apps if app.peak_qps and app.workload.role is Role.SERVING]
    return {
        "peakQps": plain(sum((app.peak_qps or 0 for app in by_demand), Fraction()) if by_demand else None),
        "replicaQps": plain(by_demand[0].replica_qps if len(by_demand) == 1 else None),
        "replicas": _replicas(sized),
        "workloadGpus": sum(app.gpus for app in sized.apps),
        "nodes": sized.nodes,
        "gpus": sized.gpus,
        "apps": [
            {
                "name": app.workload.name,
                "role": app.workload.role.value,
                "peakQps": plain(app.peak_qps),
                "replicaQps": plain(app.replica_qps),
                "replicaQpsIsFloor": bool(app.held and app.held.is_floor),
                "inputTokens": plain((app.tokens.input or None) if app.tokens else None),
                "outputTokens": plain((app.tokens.output or None) if app.tokens else None),
                "replicas": app.workload.replicas,
                "warmReplicas": app.warm,
                "gpus": app.gpus,
            }
            for app in sized.apps
        ],
        **_combined(sized).as_json(),
    }
