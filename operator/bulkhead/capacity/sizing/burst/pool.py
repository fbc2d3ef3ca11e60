"""From a job list to a pool for each GPU model: its size, each team's limits, and what could still go wrong on it."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from itertools import accumulate

from bulkhead.capacity.products import fullest_names, only_match
from bulkhead.capacity.sizing.burst.bound import Crowding, most_crowded
from bulkhead.capacity.sizing.burst.clash import worst_clash
from bulkhead.capacity.sizing.burst.dependencies import narrowed
from bulkhead.capacity.sizing.burst.jobs import Job, JobList
from bulkhead.capacity.sizing.burst.search import Booking, smallest_pools
from bulkhead.capacity.sizing.steps import Working, count, listed, percent, show
from bulkhead.errors import BulkheadError


@dataclass(frozen=True)
class Site:
    """The nodes, and the paths to storage and between nodes, that the jobs will have."""

    gpus_per_node: int = 8
    grace_seconds: Fraction = Fraction(120)
    checkpoint_gb_per_second: Fraction | None = None
    fabric_label: str | None = None
    node_sizes: Mapping[str, int] = field(default_factory=dict)
    """The GPUs in a node of each model that differs from `gpus_per_node`."""

    def node_size(self, model: str) -> int:
        named = only_match(model, self.node_sizes)
        return self.node_sizes[named] if named else self.gpus_per_node


@dataclass(frozen=True)
class TeamPeak:
    """The most that a team runs at once in the schedule."""

    namespace: str
    gpus: int
    must_finish_gpus: int = 0

    def as_json(self) -> dict[str, object]:
        return {"namespace": self.namespace, "maxGpus": self.gpus, "mustFinishGpus": self.must_finish_gpus}


@dataclass(frozen=True)
class JobPool:
    """The nodes of one GPU model. The model is empty where the jobs name none."""

    model: str
    gpus_per_node: int
    nodes: int
    lower_bound_nodes: int
    must_finish_nodes: int
    """The nodes that the jobs which must finish would need alone."""
    schedule: Sequence[Booking]
    """In order of start. Nodes are numbered through all the pools."""
    teams: Sequence[TeamPeak]

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node


@dataclass(frozen=True)
class SizedJobs:
    """The pools on which a job list meets its deadlines. Its properties are totals over them."""

    jobs: JobList
    hardware: Site
    pools: Sequence[JobPool]
    working: Working

    @property
    def nodes(self) -> int:
        return sum(pool.nodes for pool in self.pools)

    @property
    def lower_bound_nodes(self) -> int:
        return sum(pool.lower_bound_nodes for pool in self.pools)

    @property
    def must_finish_nodes(self) -> int:
        return sum(pool.must_finish_nodes for pool in self.pools)

    @property
    def gpus(self) -> int:
        return sum(pool.gpus for pool in self.pools)

    @cached_property
    def schedule(self) -> list[Booking]:
        return sorted((placed for pool in self.pools for placed in pool.schedule), key=_by_start)

    @property
    def teams(self) -> list[TeamPeak]:
        return _teams(self.schedule)

    @property
    def gpu_hours(self) -> Fraction:
        return Fraction(sum(placed.job.gpus * placed.job.seconds for placed in self.schedule), 3600)

    @property
    def hours(self) -> Fraction:
        """From the first start to the last end."""
        return Fraction(max(placed.end for placed in self.schedule) - self.schedule[0].start, 3600)

    @property
    def utilisation(self) -> Fraction:
        return self.gpu_hours / (self.gpus * self.hours)


def _by_start(placed: Booking) -> tuple[int, tuple[int, ...]]:
    return placed.start, placed.nodes


def _with_models(jobs: Sequence[Job], working: Working) -> tuple[list[Job], list[str]]:
    """The jobs with one spelling for each GPU model, and the models by falling amount of work."""
    spelled, work = fullest_names({job.model for job in jobs}), Counter[str]()
    for name in sorted(name for name, model in spelled.items() if name != model):
        working.step("GPU model", f"{name} is taken to mean", spelled[name])
    for job in jobs:
        work[spelled[job.model]] += job.gpus * job.seconds
    models = [model for model, seconds in work.most_common() if model and seconds] or [""]
    if work[""] and models[0]:
        anywhere = [job.name for job in jobs if job.gpus and not job.model]
        working.warn(f"no GPU model is named for {listed(anywhere)}, so the {models[0]} pool is sized to hold them.")
    return [replace(job, model=spelled[job.model] or models[0]) for job in jobs], models


def _search(
    jobs: Sequence[Job], job_list: JobList, per_node: Mapping[str, int], working: Working
) -> tuple[dict[str, int], dict[str, int], list[Booking]]:
    """For each model that the jobs use, the lower bound and the nodes found. Then the schedule."""
    bounds = {}
    for model, size in per_node.items():
        if own := [job for job in jobs if job.gpus and job.model == model]:
            if len(per_node) > 1:
                working.step("GPU model", f"{count(len(own), 'job')}, on nodes of {size}", model)
            bounds[model] = _lower_bound(own, job_list, size, working)
    # Models are searched together only if jobs depend on each other. A job with no GPU then still takes its time.
    if any(job.after for job in jobs):
        return bounds, *smallest_pools(jobs, per_node, bounds)
    apart = [
        smallest_pools([job for job in jobs if job.gpus and job.model == model], per_node, {model: bound})
        for model, bound in bounds.items()
    ]
    sizes = {model: nodes for found, _ in apart for model, nodes in found.items()}
    return bounds, sizes, [placed for _, schedule in apart for placed in schedule]


def size_pool(job_list: JobList, hardware: Site, working: Working) -> SizedJobs:
    given, models = _with_models(job_list.jobs, working)
    if strange := sorted(hardware.node_sizes.keys() - {only_match(model, hardware.node_sizes) for model in models}):
        working.warn(f"a node's size is given for {listed(strange)}, which no job asks for.")
    if not (on_gpus := [job for job in given if job.gpus]):
        raise BulkheadError("no job asks for a GPU, so there is no pool to size. Check the gpus column.")
    if len(on_gpus) < len(given):
        working.step("Left out", "no GPU asked for", count(len(given) - len(on_gpus), "job"))
    gpu_hours = Fraction(sum(job.gpus * job.seconds for job in on_gpus), 3600)
    working.step("Work", f"GPUs × hours, over {count(len(on_gpus), 'job')}", count(gpu_hours, "GPU-hour"))

    jobs, per_node = narrowed(given), {model: hardware.node_size(model) for model in models}
    bounds, sizes, schedule = _search(jobs, job_list, per_node, working)
    urgent = [job for job in jobs if job.must_finish]
    urgent_sizes = sizes if len(urgent) == len(jobs) else _search(urgent, job_list, per_node, Working())[1]
    # The schedule shows each job with the user's own times.
    stated = {id(job): replace(own, must_finish=job.must_finish) for job, own in zip(jobs, given, strict=True)}
    pools: list[JobPool] = []
    for model, nodes in sizes.items():
        first = sum(pool.nodes for pool in pools)
        own = [
            Booking(stated[id(placed.job)], placed.start, tuple(first + node for node in placed.nodes))
            for placed in sorted(schedule, key=_by_start)
            if placed.job.gpus and placed.job.model == model
        ]
        least = min(urgent_sizes.get(model, 0), nodes)
        pools.append(JobPool(model, per_node[model], nodes, bounds[model], least, own, _teams(own)))
        _check_fabric([placed.job for placed in own], per_node[model], hardware, working)
    sized = SizedJobs(job_list, hardware, pools, working)
    _explain_size(sized)
    _check_checkpoints(on_gpus, hardware, working)
    return sized


def _explain_size(sized: SizedJobs) -> None:
    step = sized.working.step
    for pool in sized.pools:
        model = f", {pool.model}" * bool(pool.model)
        step(f"Pool{model}", "the fewest nodes on which a schedule was found", count(pool.nodes, "node"))
        if pool.must_finish_nodes:
            why = "the same, for the jobs that must finish and those that they wait for"
            step(f"Must finish{model}", why, count(pool.must_finish_nodes, "node"))
    step("GPUs", " + ".join(f"{pool.nodes:,} × {pool.gpus_per_node}" for pool in sized.pools), f"{sized.gpus:,}")
    busy = f"{show(sized.gpu_hours)} / ({sized.gpus:,} GPUs × {show(sized.hours)} h)"
    step("Busy", busy, percent(sized.utilisation))


def _lower_bound(jobs: Sequence[Job], job_list: JobList, per_node: int, working: Working) -> int:
    largest = max(jobs, key=lambda job: job.gang(per_node).gpus)
    needs = [largest.gang(per_node).nodes]
    why = "the nodes that it asks for" if largest.nodes == needs[0] > 1 else f"ceil({largest.gpus:,} / {per_node})"
    working.step("Largest gang", f"{largest.name}: {why}", count(needs[0], "node"))
    if crowding := most_crowded(jobs, per_node):
        needs.append(math.ceil(crowding.nodes))
        _explain(crowding, job_list, working)
    if (clash := worst_clash(jobs, per_node)) and (nodes := -(-(clash.gpus + clash.beside) // per_node)) > max(needs):
        needs.append(nodes)
        working.step(
            "Certain overlap",
            f"{clash.job.name}, wherever it runs: ceil(({clash.gpus:,} + {clash.beside:,} of other jobs) / {per_node})",
            count(nodes, "node"),
        )
    if len(needs) > 1:
        working.step("Lower bound", f"max({', '.join(f'{need:,}' for need in needs)})", count(max(needs), "node"))
    return max(needs)


def _explain(crowding: Crowding, job_list: JobList, working: Working) -> None:
    hours, work = Fraction(crowding.end - crowding.start, 3600), Fraction(crowding.slot_seconds, 3600)
    working.step(
        "Tightest window", f"{job_list.when(crowding.start)} to {job_list.when(crowding.end)}", f"{show(hours)} h"
    )
    slots = "" if crowding.slot_gpus == 1 else f", in slots of {crowding.slot_gpus} GPUs"
    unit = "slot" if slots else "GPU"
    working.step("Work held in it", f"however early or late each job runs{slots}", count(work, f"{unit}-hour"))
    working.step(
        "Nodes for that",
        f"ceil({show(work)} / {show(hours)} h / {count(crowding.slots_per_node, unit)} a node)",
        count(math.ceil(crowding.nodes), "node"),
    )


def _peak(bookings: Sequence[Booking]) -> int:
    starts, ends = [(run.start, run.job.gpus) for run in bookings], [(run.end, -run.job.gpus) for run in bookings]
    return max(accumulate(change for _, change in sorted(starts + ends)), default=0)


def _teams(schedule: Sequence[Booking]) -> list[TeamPeak]:
    by_team = defaultdict(list)
    for booking in schedule:
        by_team[booking.job.team].append(booking)
    return [
        TeamPeak(team, _peak(placed), _peak([booked for booked in placed if booked.job.must_finish]))
        for team, placed in sorted(by_team.items())
    ]


def _check_checkpoints(jobs: Sequence[Job], hardware: Site, working: Working) -> None:
    saving = sorted((job for job in jobs if job.checkpoint_gb), key=lambda job: -job.checkpoint_gb)
    if not saving:
        return
    largest, grace, speed = saving[0], hardware.grace_seconds, hardware.checkpoint_gb_per_second
    needed = f"{show(Fraction(math.ceil(largest.checkpoint_gb / grace * 100), 100))} GB/s"
    working.step("Checkpoint path", f"{largest.name}: {show(largest.checkpoint_gb)} GB / {show(grace)} s", needed)
    if speed is None:
        working.warn(
            f"the checkpoint path is not checked. It must write {needed} to save {largest.name} within the grace "
            f"period of {show(grace)} s. Give its speed with --checkpoint-bandwidth."
        )
    elif slow := [job for job in saving if job.checkpoint_gb > speed * grace]:
        times = [f"{job.name} ({math.ceil(job.checkpoint_gb / speed):,} s)" for job in slow]
        working.warn(
            f"at {show(speed)} GB/s the checkpoint path cannot save {listed(times)} within the grace period of "
            f"{show(grace)} s, so an eviction loses the work since the last checkpoint. "
            f"It takes a path of {needed}, a longer grace period or smaller checkpoints."
        )


def _check_fabric(jobs: Sequence[Job], per_node: int, hardware: Site, working: Working) -> None:
    wide = [job for job in jobs if job.gang(per_node).nodes > 1]
    if not hardware.fabric_label and (unnamed := [job.name for job in wide if not job.fabric]):
        working.warn(
            f"no fabric is named for multi-node {'job' if len(unnamed) == 1 else 'jobs'} {listed(unnamed)}. Over "
            "ordinary Ethernet a gang can run far longer than its hours. Fill in the fabric column, or name the node "
            "label that tells fabrics apart with --fabric-label."
        )
    if len(fabrics := sorted({job.fabric.casefold() for job in wide if job.fabric})) > 1:
        working.warn(
            f"the jobs name several fabrics ({listed(fabrics)}), and the schedule takes any node to serve any of them. "
            "If they are different nodes, size each fabric's jobs apart."
        )
    if ragged := [job.name for job in wide if job.gpus < job.gang(per_node).gpus]:
        working.warn(
            f"multi-node gangs hold whole nodes, so GPUs stand empty beside {listed(ragged)}. "
            f"Use multiples of {per_node} GPUs."
        )
