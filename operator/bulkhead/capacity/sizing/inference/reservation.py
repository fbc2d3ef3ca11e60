"""Sizes each app, then asks the planner how many nodes hold them all through the declared failure."""

from dataclasses import dataclass
from fractions import Fraction
from math import ceil

from pydantic import ValidationError

from bulkhead.api.reservation import MAX_REPLICAS, Failover, InferenceReservation, Unit, Workload
from bulkhead.capacity.sizing.inference.brief import App, Brief
from bulkhead.capacity.sizing.inference.capacity import Capacity, capacity_at, token_factor
from bulkhead.capacity.sizing.inference.peak import explain_peak, mean_token_rate, rates
from bulkhead.capacity.sizing.inference.sweep import read_sweep
from bulkhead.capacity.sizing.inference.trace import read_trace
from bulkhead.capacity.sizing.steps import Working, count, percent, show
from bulkhead.capacity.tables.table import Reading
from bulkhead.errors import BulkheadError
from bulkhead.planner.demand import nodes_needed


@dataclass(frozen=True)
class SizedApp:
    workload: Workload
    working: Working
    peak_qps: Fraction | None = None
    replica_qps: Fraction | None = None
    capacity: Capacity | None = None
    history: tuple[tuple[float, float], ...] = ()
    tokens_per_second: Fraction | None = None
    """The trace's mean, of input and output together."""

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


def _capacity(app: App, working: Working) -> Capacity:
    if not (objectives := (*app.ttft, *app.tpot)):
        raise BulkheadError("a benchmark is read at an SLO. Give one, like --ttft p99=200ms or --tpot p95=50ms.")
    return capacity_at(read_sweep(app.benchmark), objectives, working)


def size_app(app: App, gpus_per_node: int) -> SizedApp:
    working = Working()
    if app.replicas:
        return SizedApp(_workload(app, app.replicas, gpus_per_node, working), working)

    reading = Reading(app.day_first, app.where, working.warn)
    trace = read_trace(app.trace, app.time_unit, app.rate_column, reading) if app.trace else None
    peak = explain_peak(trace, app.window, working) if trace else None
    peak_qps = peak.qps if peak else app.qps
    assert peak_qps is not None
    if not peak:
        working.step("Peak", "given", f"{show(peak_qps, 4)} req/s")
    demand = peak_qps * (1 + app.headroom)
    if app.headroom:
        working.step("With headroom", f"{show(peak_qps, 4)} + {percent(app.headroom, 2)}", f"{show(demand, 4)} req/s")

    capacity, replica_qps = None, app.replica_qps
    if replica_qps:
        working.step("Replica capacity", "given", f"{show(replica_qps, 4)} req/s")
        if app.ttft or app.tpot:
            working.warn("a replica's capacity was given, not read off a benchmark, so the SLO was not checked.")
    else:
        capacity = _capacity(app, working)
        factor = token_factor(capacity.chosen.stage, peak, working)
        replica_qps = capacity.chosen.qps / factor
        if factor > 1:
            working.step(
                "Replica capacity", f"{show(capacity.chosen.qps)} / {show(factor)}", f"{show(replica_qps)} req/s"
            )

    replicas = ceil(demand / replica_qps)
    working.step("Replicas", f"ceil({show(demand, 4)} / {show(replica_qps, 4)})", show(replicas))
    history = tuple(rates(trace, peak.window)) if trace and peak else ()
    workload = _workload(app, replicas, gpus_per_node, working)
    return SizedApp(workload, working, peak_qps, replica_qps, capacity, history, mean_token_rate(trace))


def _sized_apps(brief: Brief) -> list[SizedApp]:
    sized = []
    for app in brief.apps:
        try:
            sized.append(size_app(brief.settled(app), brief.gpus_per_node))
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


def size(brief: Brief) -> Sized:
    apps, working = _sized_apps(brief), Working()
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
