"""Sizes each app, then asks the planner how many nodes hold them all through the declared failure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from math import ceil

from pydantic import ValidationError

from bulkhead.api.reservation import MAX_REPLICAS, DeclaredWorkload, Failover, InferenceReservation, Role, Unit
from bulkhead.capacity.products import fits
from bulkhead.capacity.sizing.inference.brief import App, Brief
from bulkhead.capacity.sizing.inference.capacity import Sweep, capacity_at, token_factor
from bulkhead.capacity.sizing.inference.history import HeldLoad, Traffic, explain_history, held_load, peak_mix
from bulkhead.capacity.sizing.inference.peak import explain_peak, mean_token_rate, rates, thinned
from bulkhead.capacity.sizing.inference.sweep import of_one_length, read_sweep
from bulkhead.capacity.sizing.inference.tokens import Lengths
from bulkhead.capacity.sizing.inference.trace import read_trace
from bulkhead.capacity.sizing.inference.warm import warm_replicas
from bulkhead.capacity.sizing.steps import Working, count, percent, show
from bulkhead.errors import BulkheadError
from bulkhead.planner.demand.peak import Reserved, nodes_needed
from bulkhead.planner.records.controllers import Strategy


@dataclass
class SizedApp:
    """An app, and what is found out about it step by step. One with a fixed number of replicas has no demand."""

    app: App
    workload: DeclaredWorkload = field(init=False)
    working: Working = field(default_factory=Working)
    peak_qps: Fraction | None = None
    replica_qps: Fraction | None = None
    capacity: Sweep | None = None
    plot: Sequence[tuple[float, float]] = ()
    tokens_per_second: Fraction | None = None
    """The mean, of input and output together."""
    tokens: Lengths | None = None
    held: HeldLoad | None = None
    warm: int = 0
    """The part of the workload's replicas that the peak does not need."""

    @property
    def gpus(self) -> int:
        return Reserved.declared(self.workload).replicas * self.workload.gpus_per_replica

    def at(self, scale: Fraction, brief: Brief, working: Working) -> tuple[DeclaredWorkload, int]:
        """The workload for `scale` times the requests, and how many of its replicas are warm ones."""
        if not (self.peak_qps and self.replica_qps):
            replicas = ceil((self.app.replicas or 0) * (scale if self.app.role is Role.SERVING else 1))
            return _workload(self.app, replicas, brief.gpus_per_node, working), 0
        wanted = self.peak_qps * (1 + self.app.headroom) * scale
        replicas = ceil(wanted / self.replica_qps)
        working.step("Replicas", f"ceil({show(wanted, 4)} / {show(self.replica_qps, 4)})", show(replicas))
        warm = warm_replicas(self.app, replicas, brief, working)
        return _workload(self.app, replicas + warm, brief.gpus_per_node, working), warm


@dataclass(frozen=True)
class SizedBrief:
    brief: Brief
    apps: tuple[SizedApp, ...]
    working: Working
    reservation: InferenceReservation
    nodes_at_peak: int
    nodes: int

    @property
    def gpus(self) -> int:
        return self.nodes * self.brief.gpus_per_node


def _workload(app: App, replicas: int, gpus_per_node: int, working: Working) -> DeclaredWorkload:
    surge = Strategy(app.surge, app.max_unavailable).room(replicas, full=app.full_surge)
    if (whole := app.surge.of(replicas)) and not app.full_surge:
        assumed = ", taking maxUnavailable as 0, not Kubernetes' 25%" * ("max_unavailable" not in app.model_fields_set)
        working.step("Rollout room", f"what it needs of a surge of {whole:,}{assumed}", count(surge, "replica"))
    if (most := max(replicas, surge)) > MAX_REPLICAS:
        raise BulkheadError(f"{most:,} replicas is past the limit of {MAX_REPLICAS:,}. Check the rates and any growth.")
    pods = -(-app.gpus_per_replica // gpus_per_node)
    if app.gpus_per_replica % pods or pods > 512:
        raise BulkheadError(
            f"a replica of {app.gpus_per_replica} GPUs does not split evenly over nodes of {gpus_per_node}. "
            "Check the GPUs per replica and per node."
        )
    at_peak = f"({show(replicas)} + {show(surge)} surge)" if surge else count(replicas, "replica")
    split = f", in {pods} pods each" if pods > 1 else ""
    working.step("GPUs", f"{at_peak} × {app.gpus_per_replica}{split}", show((replicas + surge) * app.gpus_per_replica))
    # Fields left unset stay out of the manifest.
    optional = {"pods_per_replica": pods, "max_surge": surge, "role": app.role}
    stated = {name: value for name, value in optional.items() if value != DeclaredWorkload.model_fields[name].default}
    return DeclaredWorkload.model_validate(
        {"name": app.name, "replicas": replicas, "gpus_per_replica": app.gpus_per_replica, **stated}
    )


def _read_demand(sized: SizedApp, history: Traffic | None) -> None:
    app, working = sized.app, sized.working
    if history:
        sized.peak_qps, sized.tokens = explain_history(history, working), peak_mix(history)
        sized.plot = thinned([(window.end, window.requests) for window in history.windows])
    elif app.trace:
        trace = read_trace(app.trace, app, working.warn)
        peak = explain_peak(trace, app.window, working)
        sized.peak_qps, sized.tokens, sized.plot = peak.qps, peak.tokens, rates(trace, peak.window)
        sized.tokens_per_second = mean_token_rate(trace)
    elif app.qps:
        sized.peak_qps = app.qps
        working.step("Peak", "given", f"{show(app.qps, 4)} req/s")
    else:
        raise BulkheadError("a model's demand is read from its history. Pass --prometheus to `size inference`.")
    sized.tokens = app.tokens or sized.tokens
    if app.headroom:
        added = f"{show(sized.peak_qps, 4)} + {percent(app.headroom, 2)}"
        working.step("With headroom", added, f"{show(sized.peak_qps * (1 + app.headroom), 4)} req/s")


def _read_benchmark(sized: SizedApp, products: Sequence[str], history: Traffic | None) -> None:
    app, working = sized.app, sized.working
    stages = of_one_length(read_sweep(app.benchmark), sized.tokens, working)
    sized.capacity = capacity_at(stages, app.objectives, working)
    setup, chosen = {name: value for stage in stages for name, value in stage.setup.items()}, sized.capacity.chosen
    width = int(setup["width"]) if setup.get("width", "").isdecimal() else None
    if width and app.gpus_per_replica != width and "gpus_per_replica" in app.model_fields_set:
        raise BulkheadError(
            f"the sweep measured a replica of {count(width, 'GPU')}, and --gpus-per-replica says "
            f"{app.gpus_per_replica}. Leave that out, or measure a replica of that size."
        )
    if width or not history:
        _set_width(sized, width, "the sweep")
    if (gpu := setup.get("GPU")) and (others := [product for product in products if not fits(gpu, product)]):
        working.warn(f"the sweep ran on {gpu}, so it may not hold for {', '.join(others)}. Measure on that GPU model.")
    factor = token_factor(chosen.stage.tokens, sized.tokens, working)
    sized.replica_qps = chosen.qps / factor
    if factor > 1:
        working.step("Replica capacity", f"{show(chosen.qps)} / {show(factor)}", f"{show(sized.replica_qps)} req/s")


def _set_width(sized: SizedApp, seen: int | None, source: str) -> None:
    """Take the GPUs of a replica from a source that shows them, unless they are already known."""
    app, working, is_known = sized.app, sized.working, "gpus_per_replica" in sized.app.model_fields_set
    if seen and not is_known:
        working.step("GPUs a replica", f"as {source} shows", show(seen))
        sized.app = app.model_copy(update={"gpus_per_replica": seen})
    elif not is_known:
        working.warn(f"{source} does not show a replica's GPUs, so 1 is assumed. Pass --gpus-per-replica.")
    elif seen and seen != app.gpus_per_replica:
        working.warn(f"a replica is taken to have {count(app.gpus_per_replica, 'GPU')}, but {source} shows {seen}.")


def _read_rates(sized: SizedApp, brief: Brief, history: Traffic | None) -> None:
    """Find the app's demand, and what one replica serves."""
    app, working = sized.app, sized.working
    if not (app.replica_qps or app.objectives):
        raise BulkheadError(
            f"a {'benchmark' if app.benchmark else 'history'} is read at an SLO. "
            "Give one, like --ttft p99=200ms, --tpot p95=50ms or --e2e p99=5s."
        )
    _read_demand(sized, history)
    if app.replica_qps:
        sized.replica_qps = app.replica_qps
        working.step("Replica capacity", "given", f"{show(app.replica_qps, 4)} req/s")
        if app.objectives:
            working.warn("a replica's capacity was given, not read off a benchmark, so the SLO was not checked.")
    elif history and not app.benchmark:
        sized.held = held_load(history, app.objectives, working)
        sized.replica_qps = sized.held.qps
    else:
        _read_benchmark(sized, brief.products, history)
    if history:
        _set_width(sized, history.gpus_per_replica, "Prometheus")


def _sized_apps(brief: Brief, histories: Mapping[str, Traffic]) -> list[SizedApp]:
    apps = [SizedApp(brief.settled(app)) for app in brief.apps]
    for sized in apps:
        try:
            if not sized.app.replicas:
                _read_rates(sized, brief, histories.get(sized.app.name))
            elif sized.app.role is Role.CANARY and "gpus_per_replica" not in sized.app.model_fields_set:
                _set_width(sized, apps[0].app.gpus_per_replica, apps[0].app.name)  # A canary is a copy of the model.
            sized.workload, sized.warm = sized.at(Fraction(1), brief, sized.working)
        except BulkheadError as error:
            raise BulkheadError(f"{sized.app.name}: {error}") if len(apps) > 1 else error from None
    return apps


def _manifest(brief: Brief, apps: list[SizedApp]) -> InferenceReservation:
    nodes = {name: value for name in ("products", "fabric_label") if (value := getattr(brief, name))}
    spec = {
        "namespaces": brief.namespaces,
        **({"nodes": nodes} if nodes else {}),
        "workloads": [app.workload for app in apps],
        "failover": brief.failover.to_json(),
    }
    try:
        return InferenceReservation.model_validate({"metadata": {"name": brief.name}, "spec": spec})
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        raise BulkheadError(f"the reservation's {fault['loc'][-1]} would be refused: {fault['msg']}.") from None


def describe(failover: Failover) -> str:
    return f"the loss of {count(failover.count, failover.unit.lower())}"


def size(brief: Brief, histories: Mapping[str, Traffic] = {}) -> SizedBrief:
    """`histories` has one for each app that names a model, by the app's name."""
    apps, working = _sized_apps(brief, histories), Working()
    reservation = _manifest(brief, apps)
    spec, per_node, total = reservation.spec, brief.gpus_per_node, sum(app.gpus for app in apps)
    at_peak = nodes_needed(spec.but(failover=Failover(count=0)), per_node)
    nodes = nodes_needed(spec, per_node, zones=brief.zones)
    if len(apps) > 1:
        working.step("GPUs at the peak", " + ".join(show(app.gpus) for app in apps), show(total))
    working.step("Nodes at the peak", f"{count(total, 'GPU')}, in whole pods on nodes of {per_node}", show(at_peak))
    if brief.failover.count:
        spread = f" of {brief.zones}" if brief.failover.unit is Unit.ZONE else ""
        sums = f"{show(at_peak)} + {show(nodes - at_peak)} for {describe(brief.failover)}{spread}"
        working.step("With failover", sums, show(nodes))
    working.step("Reserved GPUs", f"{count(nodes, 'node')} × {per_node}", show(nodes * per_node))
    if any(app.workload.pods_per_replica > 1 for app in apps) and not brief.fabric_label:
        working.warn(
            "a replica spans nodes, and nothing keeps them on one fabric. Name its node label with --fabric-label."
        )
    return SizedBrief(brief, tuple(apps), working, reservation, at_peak, nodes)
