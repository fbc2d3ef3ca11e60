"""Sizes each part of a plan as its own command would, into the GPUs that it needs of one model.

Serving and the strategic reserve hold their nodes all the time: they are the floor. Training and data preparation
come and go, so each is a load-duration curve.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from fractions import Fraction
from functools import cache
from itertools import pairwise
from pathlib import Path

from pydantic.alias_generators import to_camel

from bulkhead.api.reservation import InferenceReservation, Role
from bulkhead.capacity.products import fits
from bulkhead.capacity.sizing.burst.jobs import read_jobs
from bulkhead.capacity.sizing.burst.manifest import pool_name
from bulkhead.capacity.sizing.burst.pool import JobPool, Site, TeamPeak, size_pool
from bulkhead.capacity.sizing.buying.demand import Curve, scale_at
from bulkhead.capacity.sizing.buying.market import HOURS_A_MONTH
from bulkhead.capacity.sizing.inference import reservation
from bulkhead.capacity.sizing.inference.brief import App
from bulkhead.capacity.sizing.mix.history import history_of, read_samples
from bulkhead.capacity.sizing.plan.spec import GpuModel, PlanSpec, Reserve, Serving, WorkSpec
from bulkhead.capacity.sizing.steps import Exact, Working, count, show, total
from bulkhead.errors import BulkheadError
from bulkhead.planner.demand.peak import nodes_needed

_FIELDS = {*App.model_fields, *GpuModel.model_fields, *Serving.model_fields, *WorkSpec.model_fields}


class Purpose(StrEnum):
    SERVING = "Serving"
    RESERVE = "Strategic reserve"
    TRAINING = "Training"
    DATA_PREPARATION = "Data preparation"


@dataclass(frozen=True)
class Floor:
    """A reservation, with its nodes and its tokens a month today."""

    purpose: Purpose
    model: GpuModel
    reservation: InferenceReservation
    nodes: int
    nodes_at: Callable[[Fraction], int]
    """The nodes that it needs for a multiple of today's requests."""
    tokens_per_month: Fraction | None = None

    def gpus(self, month: int, growth: Fraction) -> int:
        """The most that it needs at any time in the month."""
        return max(self.nodes_at(scale_at(growth, at)) for at in (month, month + 1)) * self.model.gpus_per_node


@dataclass(frozen=True)
class BurstDemand:
    """Today's demand of some training or data preparation for one GPU model."""

    purpose: Purpose
    model: GpuModel
    curve: Curve
    teams: Sequence[TeamPeak]
    must_finish_gpus: int = 0


@dataclass(frozen=True)
class ModelDemand:
    """All that needs one GPU model. Its bursts share the BurstPool named `pool`, and `curve` is their sum."""

    model: GpuModel
    floors: Sequence[Floor]
    bursts: Sequence[BurstDemand]
    pool: str
    curve: Curve


def _in_fields(message: str) -> str:
    """A message of another size command, with each flag spelled as the plan's field."""

    def field(flag: re.Match[str]) -> str:
        name = flag[1].replace("-", "_")
        is_field = name in _FIELDS or name.endswith("_column")
        return to_camel(name) if is_field else "dayFirst: false" if name == "month_first" else flag[0]

    return re.sub(r"(?<=[ /])--([a-z-]+)", field, message)


@contextmanager
def part(name: str, whole: Working) -> Iterator[Working]:
    """The working of one part of the file. Its name goes before its steps, its warnings and any error."""
    try:
        yield (own := Working())
    except BulkheadError as error:
        raise BulkheadError(f"{name}: {_in_fields(str(error))}") from None
    whole.add(Working(own.steps, list(map(_in_fields, own.warnings))), name)


def _tokens_per_month(sized: reservation.SizedBrief, working: Working) -> Fraction | None:
    rates = [app.tokens_per_second for app in sized.apps if app.workload.role is Role.SERVING]
    if not rates or not all(rates):
        working.warn("its tokens are not known, so neither is their cost. Give tokensPerMonth, or traces with tokens.")
        return None
    rate = total(filter(None, rates))
    tokens = rate * 3600 * HOURS_A_MONTH
    working.step("Tokens a month", f"the traces' mean of {show(rate)} a second × {HOURS_A_MONTH} h", show(tokens, 0))
    return tokens


def _serving_floor(serving: Serving, spec: PlanSpec, working: Working) -> Floor:
    model = spec.model_named(serving.gpu_model)
    nodes = {"products": (model.product,), "gpus_per_node": model.gpus_per_node}
    sized = reservation.size(
        serving.model_copy(update={**nodes, "fabric_label": serving.fabric_label or model.fabric_label})
    )
    for app in sized.apps:
        working.add(app.working, app.workload.name)
    working.add(sized.working)

    @cache
    def nodes_at(scale: Fraction) -> int:
        workloads = [app.at(scale, sized.brief, Working())[0] for app in sized.apps]
        return nodes_needed(sized.reservation.spec.but(workloads=workloads), model.gpus_per_node, zones=serving.zones)

    tokens = serving.tokens_per_month or _tokens_per_month(sized, working)
    return Floor(Purpose.SERVING, model, sized.reservation, sized.nodes, nodes_at, tokens)


def _reserve_floor(reserve: Reserve, spec: PlanSpec, working: Working) -> Floor:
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
    return Floor(Purpose.RESERVE, model, manifest, nodes, lambda scale: nodes)


def _node_spans(pool: JobPool) -> Iterator[tuple[int, int]]:
    """The start and end of each unbroken stretch in which a node runs some job."""
    spans: dict[int, list[tuple[int, int]]] = {}
    for placed in pool.schedule:
        for node in placed.nodes:
            own = spans.setdefault(node, [])
            start, end = own.pop() if own and own[-1][1] >= placed.start else (placed.start, placed.end)
            own.append((start, max(end, placed.end)))
    return (span for own in spans.values() for span in own)


def recurring(pool: JobPool, period: int) -> Curve:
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


def _from_jobs(purpose: Purpose, work: WorkSpec, path: Path, spec: PlanSpec, working: Working) -> Iterator[BurstDemand]:
    assert work.every
    every, largest = int(work.every.total_seconds()), max(model.gpus_per_node for model in spec.gpu_models)
    wait = None if work.max_wait is None else Fraction(work.max_wait.total_seconds())
    listed = read_jobs(path, work, working.warn, work.namespace, work.start, largest, wait)
    models = {name: spec.model_named(name or work.gpu_model) for name in {job.model for job in listed.jobs if job.gpus}}
    jobs = tuple(replace(job, model=models[job.model].product if job.gpus else "") for job in listed.jobs)
    labels = [model.fabric_label for model in models.values()]
    used = {model.product: model.gpus_per_node for model in models.values()}
    hardware = Site(fabric_label=labels[0] if labels and all(labels) else None, node_sizes=used)
    # A plan names no storage, so checking the checkpoints is left to `size burst`.
    jobs = tuple(replace(job, checkpoint_gb=Fraction()) for job in jobs)
    sized = size_pool(replace(listed, jobs=jobs), hardware, working)
    for pool in sized.pools:
        curve = recurring(pool, every)
        hours = show(Fraction(every, 3600))
        working.step("Mean", f"{pool.model} nodes in use, with this list every {hours} h", count(curve.mean, "GPU"))
        if (runs := math.ceil(sized.hours * 3600 / every)) > 1:
            working.warn(f"the schedule takes {show(sized.hours)} h and recurs every {hours} h, so its runs overlap.")
        peak = int(curve.peak)
        teams = [
            TeamPeak(team.namespace, min(team.gpus * runs, peak), min(team.must_finish_gpus * runs, peak))
            for team in pool.teams
        ]
        must_finish = min(pool.must_finish_nodes * pool.gpus_per_node * runs, peak)
        yield BurstDemand(purpose, spec.model_named(pool.model), curve, teams, must_finish)


def _bursts(purpose: Purpose, work: WorkSpec, folder: Path, spec: PlanSpec, working: Working) -> list[BurstDemand]:
    if work.jobs:
        return list(_from_jobs(purpose, work, folder / work.jobs, spec, working))
    assert work.usage
    model = spec.model_named(work.gpu_model)

    def check_model(name: str) -> None:
        if fits(name, model.product):
            return
        if not work.gpu_model:
            raise BulkheadError(f"its usage is of {name}. Add that under gpuModels, or choose another with gpuModel.")
        working.warn(f"its usage is of {name}, and is planned as the same number of {model.product}.")

    samples = read_samples(folder / work.usage, work, working, work.sum_repeats, check_model)
    curve = history_of(samples, working, zeros_are_gaps=work.zeros_are_gaps).curve
    working.step("Mean", f"of a peak of {show(curve.peak)}", count(curve.mean, "GPU"))
    return [BurstDemand(purpose, model, curve, [TeamPeak(work.namespace, math.ceil(curve.peak))])]


def needs_of(spec: PlanSpec, folder: Path, working: Working) -> list[ModelDemand]:
    """One for each of the plan's GPU models. Paths in the spec start from `folder`."""
    floors, bursts, found = [], [], []
    for serving in spec.serving:
        with part(serving.name, working) as own:
            floors.append(_serving_floor(serving.relative_to(folder), spec, own))
    if spec.strategic_reserve:
        with part(spec.strategic_reserve.name, working) as own:
            floors.append(_reserve_floor(spec.strategic_reserve, spec, own))
    for purpose, works in ((Purpose.TRAINING, spec.training), (Purpose.DATA_PREPARATION, spec.data_preparation)):
        for number, work in enumerate(works, 1):
            with part(purpose.lower() + f" {number}" * (len(works) > 1), working) as own:
                bursts += _bursts(purpose, work, folder, spec, own)
    for model in spec.gpu_models:
        shared = [burst for burst in bursts if burst.model is model]
        name = model.burst_pool or pool_name("training", model.product * (len(shared) < len(bursts)))
        curve = Curve.stacked([burst.curve for burst in shared] or [Curve([(0, 1)])])
        if len(shared) > 1:
            peaks = " + ".join(show(burst.curve.peak) for burst in shared)
            working.step(f"{name}: Peak", f"{peaks}, taking the busy times to coincide", count(curve.peak, "GPU"))
        found.append(ModelDemand(model, [floor for floor in floors if floor.model is model], shared, name, curve))
    return found
