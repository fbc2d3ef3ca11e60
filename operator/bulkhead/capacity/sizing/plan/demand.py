"""Sizes each part of a plan as its own command would, into the GPUs that it needs of one model.

Serving and the strategic reserve hold their nodes all the time: they are the floor. Training and data preparation
come and go, so each is a load-duration curve.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

from pydantic.alias_generators import to_camel

from bulkhead.api.reservation import MAX_REPLICAS, InferenceReservation, Role
from bulkhead.capacity.sizing.burst.jobs import read_jobs
from bulkhead.capacity.sizing.burst.pool import Hardware, Pool, TeamPeak, size_pool
from bulkhead.capacity.sizing.inference import reservation
from bulkhead.capacity.sizing.inference.brief import App
from bulkhead.capacity.sizing.inference.warm import warm_replicas
from bulkhead.capacity.sizing.mix.history import Curve, history_of, read_samples
from bulkhead.capacity.sizing.mix.purchase import HOURS_A_MONTH
from bulkhead.capacity.sizing.plan.spec import GpuModel, PlanSpec, Reserve, Serving, Work
from bulkhead.capacity.sizing.steps import Exact, Working, count, show
from bulkhead.errors import BulkheadError
from bulkhead.planner.demand.peak import nodes_needed

_FIELDS = {*App.model_fields, *Serving.model_fields, *Work.model_fields}


class Purpose(StrEnum):
    SERVING = "Serving"
    RESERVE = "Strategic reserve"
    TRAINING = "Training"
    DATA_PREPARATION = "Data preparation"


@dataclass(frozen=True)
class Floor:
    """A reservation, and the GPUs that it holds in each month of the plan."""

    purpose: Purpose
    model: GpuModel
    reservation: InferenceReservation
    nodes: int
    """Today."""
    gpus: Sequence[int]
    tokens_per_month: Fraction | None = None
    """Today."""


@dataclass(frozen=True)
class Burst:
    """Today's demand of some training or data preparation for one GPU model."""

    purpose: Purpose
    model: GpuModel
    curve: Curve
    teams: Sequence[TeamPeak]
    must_finish_gpus: int = 0


def _in_fields(message: str) -> str:
    """A message of another size command, with each flag spelled as the plan's field."""

    def field(flag: re.Match[str]) -> str:
        name = flag[1].replace("-", "_")
        return to_camel(name) if name in _FIELDS else "dayFirst: false" if name == "month_first" else flag[0]

    return re.sub(r"(?<=[ /])--([a-z-]+)", field, message)


@contextmanager
def part(name: str, whole: Working) -> Iterator[Working]:
    """The working of one part of the file. Its name goes before its steps, its warnings and any error."""
    try:
        yield (own := Working())
    except BulkheadError as error:
        raise BulkheadError(f"{name}: {_in_fields(str(error))}") from None
    for step in own.steps:
        whole.step(f"{name}: {step.name}", step.working, step.result)
    for message in own.warnings:
        whole.warn(f"{name}: {_in_fields(message)}")


def _grown_nodes(sized: reservation.Sized, scale: Fraction) -> int:
    """The nodes at `scale` times the requests. An app with a fixed number of replicas keeps it."""
    workloads = []
    for stated, app in zip(sized.brief.apps, sized.apps, strict=True):
        replicas = app.workload.replicas
        if app.peak_qps and app.replica_qps:
            needed = app.peak_qps * (1 + sized.brief.settled(stated).headroom) / app.replica_qps
            replicas = math.ceil(needed * scale)
            replicas += warm_replicas(sized.brief.settled(stated), replicas, sized.brief, Working())
        if replicas > MAX_REPLICAS:
            raise BulkheadError(f"{stated.name} would grow past {MAX_REPLICAS:,} replicas. Check growth.")
        workloads.append(app.workload.but(replicas=replicas))
    spec = sized.reservation.spec.but(workloads=workloads)
    return nodes_needed(spec, sized.brief.gpus_per_node, zones=sized.brief.zones)


def _tokens_per_month(sized: reservation.Sized, working: Working) -> Fraction | None:
    rates = [app.tokens_per_second for app in sized.apps if app.workload.role is Role.SERVING]
    if not rates or not all(rates):
        working.warn("its tokens are not known, so neither is their cost. Give tokensPerMonth, or traces with tokens.")
        return None
    rate = sum(filter(None, rates), Fraction())
    tokens = rate * 3600 * HOURS_A_MONTH
    working.step("Tokens a month", f"the traces' mean of {show(rate)} a second × {HOURS_A_MONTH} h", show(tokens, 0))
    return tokens


def serving_floor(serving: Serving, spec: PlanSpec, scales: Sequence[Fraction], working: Working) -> Floor:
    model = spec.model_named(serving.gpu_model)
    nodes = {"products": (model.product,), "gpus_per_node": model.gpus_per_node}
    sized = reservation.size(
        serving.model_copy(update={**nodes, "fabric_label": serving.fabric_label or model.fabric_label})
    )
    for app in sized.apps:
        with part(app.workload.name, working) as own:
            own.steps, own.warnings = app.working.steps, app.working.warnings
    working.steps += sized.working.steps
    working.warnings += sized.working.warnings
    # Today's reservation is applied in month 1, even where demand is falling.
    grown = {scale: _grown_nodes(sized, scale) for scale in set(scales)}
    monthly = [max(grown[scales[0]], sized.nodes), *(grown[scale] for scale in scales[1:])]
    gpus = [each * model.gpus_per_node for each in monthly]
    if gpus[-1] != sized.gpus:
        working.step("With growth", f"sized anew for the requests of month {len(gpus)}", count(gpus[-1], "GPU"))
    tokens = serving.tokens_per_month or _tokens_per_month(sized, working)
    return Floor(Purpose.SERVING, model, sized.reservation, sized.nodes, gpus, tokens)


def reserve_floor(reserve: Reserve, spec: PlanSpec, months: int, working: Working) -> Floor:
    model = spec.model_named(reserve.gpu_model)
    nodes = -(-reserve.gpus // model.gpus_per_node)
    working.step("Nodes", f"ceil({reserve.gpus:,} / {model.gpus_per_node})", show(nodes))
    if not reserve.lending:
        working.warn("it has no lending terms, so nobody can ever use it. Add lending: {to: [NAMESPACE], maxGpus: N}.")
    held = {
        "namespaces": [],
        "precedence": -1,
        "nodes": {"products": [model.product]},
        "workloads": [{"name": "held-back", "replicas": nodes, "gpusPerReplica": model.gpus_per_node}],
        "failover": {"count": 0},
        **({"lending": reserve.lending} if reserve.lending else {}),
    }
    manifest = InferenceReservation.model_validate({"metadata": {"name": reserve.name}, "spec": held})
    return Floor(Purpose.RESERVE, model, manifest, nodes, [nodes * model.gpus_per_node] * months)


def _node_spans(pool: Pool) -> Iterator[tuple[int, int]]:
    """The start and end of each unbroken stretch in which a node runs some job."""
    spans: dict[int, list[tuple[int, int]]] = {}
    for placed in pool.schedule:
        for node in placed.nodes:
            own = spans.setdefault(node, [])
            start, end = own.pop() if own and own[-1][1] >= placed.start else (placed.start, placed.end)
            own.append((start, max(end, placed.end)))
    return (span for own in spans.values() for span in own)


def recurring(pool: Pool, period: int) -> Curve:
    """The GPUs of the nodes in use when the schedule starts again every `period` seconds. Runs that overlap add up."""
    changes = Counter({0: 0, period: 0})
    for start, end in _node_spans(pool):
        changes[0] += end // period - start // period
        changes[start % period] += 1
        changes[end % period] -= 1
    seconds_at: Counter[Exact] = Counter()
    nodes = 0
    for at, later in pairwise(sorted(changes)):
        nodes += changes[at]
        seconds_at[nodes * pool.gpus_per_node] += later - at
    return Curve(seconds_at.items())


def _from_jobs(purpose: Purpose, work: Work, path: Path, spec: PlanSpec, working: Working) -> Iterator[Burst]:
    assert work.every
    sizes = {each.product: each.gpus_per_node for each in spec.gpu_models}
    listed = read_jobs(path, work.namespace, work.start, max(sizes.values()), work.day_first, work.where)
    models = {name: spec.model_named(name or work.gpu_model) for name in {job.model for job in listed.jobs if job.gpus}}
    jobs = tuple(replace(job, model=models[job.model].product if job.gpus else "") for job in listed.jobs)
    labels = [each.fabric_label for each in models.values()]
    used = {each.product: each.gpus_per_node for each in models.values()}
    hardware = Hardware(fabric_label=labels[0] if labels and all(labels) else None, node_sizes=used)
    # A plan names no storage, so checking the checkpoints is left to `size burst`.
    sized = size_pool(replace(listed, jobs=tuple(replace(job, checkpoint_gb=Fraction()) for job in jobs)), hardware)
    working.steps += sized.working.steps
    working.warnings += sized.working.warnings
    for pool in sized.pools:
        curve = recurring(pool, work.every)
        hours = show(Fraction(work.every, 3600))
        working.step("Mean", f"{pool.model} nodes in use, with this list every {hours} h", count(curve.mean, "GPU"))
        if (runs := math.ceil(sized.hours * 3600 / work.every)) > 1:
            working.warn(f"the schedule takes {show(sized.hours)} h and recurs every {hours} h, so its runs overlap.")
        peak = int(curve.peak)
        teams = [
            TeamPeak(each.namespace, min(each.gpus * runs, peak), min(each.must_finish_gpus * runs, peak))
            for each in pool.teams
        ]
        must_finish = min(pool.must_finish_nodes * pool.gpus_per_node * runs, peak)
        yield Burst(purpose, spec.model_named(pool.model), curve, teams, must_finish)


def bursts(purpose: Purpose, work: Work, folder: Path, spec: PlanSpec, working: Working) -> list[Burst]:
    if work.jobs:
        return list(_from_jobs(purpose, work, folder / work.jobs, spec, working))
    assert work.usage
    model = spec.model_named(work.gpu_model)

    def check_model(name: str) -> None:
        if model in spec.models_named(name):
            return
        if not work.gpu_model:
            raise BulkheadError(f"its usage is of {name}. Add that under gpuModels, or choose another with gpuModel.")
        working.warn(f"its usage is of {name}, and is planned as the same number of {model.product}.")

    samples = read_samples(
        folder / work.usage,
        work.gpus_column,
        working,
        time_column=work.time_column,
        sum_repeats=work.sum_repeats,
        day_first=work.day_first,
        where=work.where,
        check_model=check_model,
    )
    curve = history_of(samples, working, zeros_are_gaps=work.zeros_are_gaps).curve
    working.step("Mean", f"of a peak of {show(curve.peak)}", count(curve.mean, "GPU"))
    return [Burst(purpose, model, curve, [TeamPeak(work.namespace, math.ceil(curve.peak), 0)])]
