"""Sizes each app, then asks the planner how many nodes hold them all through the declared failure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, prod

from pydantic import ValidationError

from bulkhead.api.reservation import MAX_REPLICAS, Failover, InferenceReservation, Unit, Workload
from bulkhead.capacity.report.products import matching
from bulkhead.capacity.sizing.inference.brief import App, Brief
from bulkhead.capacity.sizing.inference.capacity import Capacity, capacity_at, token_factor
from bulkhead.capacity.sizing.inference.history import Held, History, explain_history, held_load, peak_mix, plotted
from bulkhead.capacity.sizing.inference.peak import explain_peak, mean_token_rate, rates
from bulkhead.capacity.sizing.inference.sweep import of_one_length, read_sweep
from bulkhead.capacity.sizing.inference.tokens import Mix
from bulkhead.capacity.sizing.inference.trace import read_trace
from bulkhead.capacity.sizing.inference.warm import warm_replicas
from bulkhead.capacity.sizing.steps import Working, count, percent, show
from bulkhead.capacity.tables.table import Reading
from bulkhead.errors import BulkheadError
from bulkhead.planner.demand.peak import nodes_needed


@dataclass(frozen=True)
class SizedApp:
    workload: Workload
    working: Working
    peak_qps: Fraction | None = None
    replica_qps: Fraction | None = None
    capacity: Capacity | None = None
    history: tuple[tuple[float, float], ...] = ()
    tokens_per_second: Fraction | None = None
    """The mean, of input and output together."""
    tokens: Mix | None = None
    held: Held | None = None
    warm: int = 0
    """The part of the workload's replicas that the peak does not need."""

    @property
    def gpus(self) -> int:
        return (self.workload.replicas + self.workload.max_surge) * self.workload.gpus_per_replica


@dataclass(frozen=True)
class Sized:
    brief: Brief
    apps: tuple[SizedApp, ...]
    working: Working
    reservation: InferenceReservation
    nodes_at_peak: int
    nodes: int

    @property
    def gpus(self) -> int:
        return self.nodes * self.brief.gpus_per_node


def _workload(app: App, replicas: int, gpus_per_node: int, working: Working) -> Workload:
    if replicas > MAX_REPLICAS:
        raise BulkheadError(
            f"{show(replicas)} replicas is past the limit of {show(MAX_REPLICAS)}. Check the two rates."
        )
    pods = -(-app.gpus_per_replica // gpus_per_node)
    if app.gpus_per_replica % pods or pods > 512:
        raise BulkheadError(
            f"a replica of {app.gpus_per_replica} GPUs does not split evenly over nodes of {gpus_per_node}. "
            "Check the GPUs per replica and per node."
        )
    at_peak = f"({show(replicas)} + {show(app.surge)} surge)" if app.surge else count(replicas, "replica")
    working.step(
        "GPUs",
        f"{at_peak} × {app.gpus_per_replica}" + (f", in {pods} pods each" if pods > 1 else ""),
        show((replicas + app.surge) * app.gpus_per_replica),
    )
    # Fields left unset stay out of the manifest.
    optional = {"pods_per_replica": pods, "max_surge": app.surge, "role": app.role}
    stated = {name: value for name, value in optional.items() if value != Workload.model_fields[name].default}
    return Workload.model_validate(
        {"name": app.name, "replicas": replicas, "gpus_per_replica": app.gpus_per_replica, **stated}
    )


@dataclass(frozen=True)
class _Demand:
    """An app's traffic."""

    peak_qps: Fraction
    tokens: Mix | None = None
    plot: tuple[tuple[float, float], ...] = ()
    tokens_per_second: Fraction | None = None


def _demand(app: App, history: History | None, working: Working) -> _Demand:
    if history:
        return _Demand(explain_history(history, working), peak_mix(history), tuple(plotted(history)))
    if app.trace:
        trace = read_trace(app.trace, app.time_unit, app.rate_column, Reading(app.day_first, app.where, working.warn))
        peak = explain_peak(trace, app.window, working)
        return _Demand(peak.qps, peak.tokens, tuple(rates(trace, peak.window)), mean_token_rate(trace))
    if not app.qps:
        raise BulkheadError("a model's demand is read from its history. Pass --prometheus to `size inference`.")
    working.step("Peak", "given", f"{show(app.qps, 4)} req/s")
    return _Demand(app.qps)


def _measured(app: App, tokens: Mix | None, products: Sequence[str], working: Working) -> tuple[Fraction, Capacity]:
    stages = of_one_length(read_sweep(app.benchmark), tokens, working)
    capacity = capacity_at(stages, app.objectives, working)
    setup = capacity.chosen.stage.setup
    widths = [int(setup[name]) for name in ("TP", "PP", "DP") if setup.get(name, "").isdecimal()]
    if prod(widths) > app.gpus_per_replica:
        raise BulkheadError(f"the sweep measured a replica of {prod(widths)} GPUs. Pass that as --gpus-per-replica.")
    gpu = setup.get("GPU")
    if gpu and (others := [each for each in products if not (matching(gpu, [each]) or matching(each, [gpu]))]):
        working.warn(f"the sweep ran on {gpu}, so it may not hold for {', '.join(others)}. Measure on that GPU model.")
    factor = token_factor(capacity.chosen.stage.tokens, tokens, working)
    replica_qps = capacity.chosen.qps / factor
    if factor > 1:
        working.step("Replica capacity", f"{show(capacity.chosen.qps)} / {show(factor)}", f"{show(replica_qps)} req/s")
    return replica_qps, capacity


def _with_observed_gpus(app: App, history: History, working: Working) -> App:
    seen, is_stated = history.gpus_per_replica, "gpus_per_replica" in app.model_fields_set
    if seen and not is_stated:
        working.step("GPUs a replica", "as its pods request them", show(seen))
        return app.model_copy(update={"gpus_per_replica": seen})
    if not (seen or is_stated):
        working.warn("Prometheus does not show a replica's GPUs, so 1 is assumed. Pass --gpus-per-replica.")
    elif seen and seen != app.gpus_per_replica:
        working.warn(f"a replica is given as {count(app.gpus_per_replica, 'GPU')}, but its pods request {seen}.")
    return app


def size_app(app: App, brief: Brief, history: History | None = None) -> SizedApp:
    working = Working()
    if app.replicas:
        return SizedApp(_workload(app, app.replicas, brief.gpus_per_node, working), working)
    if not (app.replica_qps or app.objectives):
        raise BulkheadError(
            f"a {'benchmark' if app.benchmark else 'history'} is read at an SLO. "
            "Give one, like --ttft p99=200ms, --tpot p95=50ms or --e2e p99=5s."
        )

    demand = _demand(app, history, working)
    app = _with_observed_gpus(app, history, working) if history else app
    tokens, wanted = app.tokens or demand.tokens, demand.peak_qps * (1 + app.headroom)
    if app.headroom:
        added = f"{show(demand.peak_qps, 4)} + {percent(app.headroom, 2)}"
        working.step("With headroom", added, f"{show(wanted, 4)} req/s")

    capacity, held = None, None
    if replica_qps := app.replica_qps:
        working.step("Replica capacity", "given", f"{show(replica_qps, 4)} req/s")
        if app.objectives:
            working.warn("a replica's capacity was given, not read off a benchmark, so the SLO was not checked.")
    elif history and not app.benchmark:
        held = held_load(history, app.objectives, working)
        replica_qps = held.qps
    else:
        replica_qps, capacity = _measured(app, tokens, brief.products, working)

    replicas = ceil(wanted / replica_qps)
    working.step("Replicas", f"ceil({show(wanted, 4)} / {show(replica_qps, 4)})", show(replicas))
    warm = warm_replicas(app, replicas, brief, working)
    return SizedApp(
        workload=_workload(app, replicas + warm, brief.gpus_per_node, working),
        working=working,
        peak_qps=demand.peak_qps,
        replica_qps=replica_qps,
        capacity=capacity,
        history=demand.plot,
        tokens_per_second=demand.tokens_per_second,
        tokens=tokens,
        held=held,
        warm=warm,
    )


def _sized_apps(brief: Brief, histories: Mapping[str, History]) -> list[SizedApp]:
    sized = []
    for app in brief.apps:
        try:
            sized.append(size_app(brief.settled(app), brief, histories.get(app.name)))
        except BulkheadError as error:
            raise BulkheadError(f"{app.name}: {error}") if len(brief.apps) > 1 else error from None
    return sized


def _manifest(brief: Brief, apps: list[SizedApp]) -> InferenceReservation:
    nodes = {name: value for name in ("products", "fabric_label") if (value := getattr(brief, name))}
    spec = {
        "namespaces": brief.namespaces,
        **({"nodes": nodes} if nodes else {}),
        "workloads": [each.workload for each in apps],
        "failover": brief.failover.to_json(),
    }
    try:
        return InferenceReservation.model_validate({"metadata": {"name": brief.name}, "spec": spec})
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        raise BulkheadError(f"the reservation's {fault['loc'][-1]} would be refused: {fault['msg']}.") from None


def describe(failover: Failover) -> str:
    return f"the loss of {count(failover.count, failover.unit.lower())}"


def size(brief: Brief, histories: Mapping[str, History] = {}) -> Sized:
    """`histories` has one for each app that names a model, by the app's name."""
    apps, working = _sized_apps(brief, histories), Working()
    reservation = _manifest(brief, apps)
    spec, per_node, total = reservation.spec, brief.gpus_per_node, sum(each.gpus for each in apps)
    at_peak = nodes_needed(spec.but(failover=Failover(count=0)), per_node)
    nodes = nodes_needed(spec, per_node, zones=brief.zones)
    if len(apps) > 1:
        working.step("GPUs at the peak", " + ".join(show(each.gpus) for each in apps), show(total))
    working.step("Nodes at the peak", f"{count(total, 'GPU')}, in whole pods on nodes of {per_node}", show(at_peak))
    if brief.failover.count:
        spread = f" of {brief.zones}" if brief.failover.unit is Unit.ZONE else ""
        working.step(
            "With failover",
            f"{show(at_peak)} + {show(nodes - at_peak)} for {describe(brief.failover)}{spread}",
            show(nodes),
        )
    working.step("Reserved GPUs", f"{count(nodes, 'node')} × {per_node}", show(nodes * per_node))
    if any(each.workload.pods_per_replica > 1 for each in apps) and not brief.fabric_label:
        working.warn(
            "a replica spans nodes, and nothing keeps them on one fabric. Name its node label with --fabric-label."
        )
    return Sized(brief, tuple(apps), working, reservation, at_peak, nodes)
