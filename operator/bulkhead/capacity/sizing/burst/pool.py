"""From a job list to a pool: its size, each team's limits, and what could still go wrong on it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate

from bulkhead.capacity.sizing.burst.bound import Crowding, most_crowded
from bulkhead.capacity.sizing.burst.clash import worst_clash
from bulkhead.capacity.sizing.burst.jobs import Job, JobList
from bulkhead.capacity.sizing.burst.search import Placement, smallest_pool
from bulkhead.capacity.sizing.burst.timeline import Gang
from bulkhead.capacity.sizing.steps import Working, count, percent, show
from bulkhead.errors import BulkheadError


@dataclass(frozen=True)
class Hardware:
    gpus_per_node: int = 8
    grace_seconds: Fraction = Fraction(120)
    checkpoint_gb_per_second: Fraction | None = None
    fabric_label: str | None = None


@dataclass(frozen=True)
class TeamPeak:
    """The most that a team runs at once in the schedule."""

    namespace: str
    gpus: int
    must_finish_gpus: int


@dataclass(frozen=True)
class Sized:
    jobs: JobList
    hardware: Hardware
    nodes: int
    lower_bound_nodes: int
    schedule: Sequence[Placement]
    teams: Sequence[TeamPeak]
    gpu_hours: Fraction
    utilisation: Fraction
    """Of the pool, from the first start to the last end."""
    working: Working

    @property
    def gpus(self) -> int:
        return self.nodes * self.hardware.gpus_per_node


def size_pool(listed: JobList, hardware: Hardware) -> Sized:
    working, per_node = Working(), hardware.gpus_per_node
    jobs = [job for job in listed.jobs if job.gpus]
    if not jobs:
        raise BulkheadError("no job asks for a GPU, so there is no pool to size. Check the gpus column.")
    if len(jobs) < len(listed.jobs):
        working.step("Left out", "no GPU asked for", count(len(listed.jobs) - len(jobs), "job"))
    gpu_hours = Fraction(sum(job.gpus * job.seconds for job in jobs), 3600)
    working.step("Work", f"GPUs × hours, over {count(len(jobs), 'job')}", count(gpu_hours, "GPU-hour"))

    bound = _lower_bound(jobs, listed, per_node, working)
    nodes, schedule = smallest_pool(jobs, per_node, bound)
    gpus = nodes * per_node
    working.step("Pool", "the fewest nodes on which a schedule was found", count(nodes, "node"))
    working.step("GPUs", f"{nodes:,} × {per_node}", f"{gpus:,}")
    hours = Fraction(max(each.end for each in schedule) - schedule[0].start, 3600)
    utilisation = gpu_hours / (gpus * hours)
    working.step("Busy", f"{show(gpu_hours)} / ({gpus:,} GPUs × {show(hours)} h)", percent(utilisation))

    _check_checkpoints(jobs, hardware, working)
    _check_fabric(jobs, hardware, working)
    return Sized(listed, hardware, nodes, bound, schedule, _teams(schedule), gpu_hours, utilisation, working)


def _lower_bound(jobs: Sequence[Job], listed: JobList, per_node: int, working: Working) -> int:
    largest = max(jobs, key=lambda job: job.gpus)
    needs = [Gang.of(largest.gpus, per_node).nodes]
    working.step("Largest gang", f"{largest.name}: ceil({largest.gpus:,} / {per_node})", count(needs[0], "node"))
    if crowding := most_crowded(jobs, per_node):
        needs.append(math.ceil(crowding.nodes))
        _explain(crowding, listed, working)
    if (clash := worst_clash(jobs, per_node)) and (nodes := -(-(clash.gpus + clash.beside) // per_node)) > max(needs):
        needs.append(nodes)
        working.step(
            "Certain overlap",
            f"{clash.job.name}, wherever it runs: ceil(({clash.gpus:,} + {clash.beside:,} of other jobs) / {per_node})",
            count(nodes, "node"),
        )
    if len(needs) > 1:
        working.step("Lower bound", f"max({', '.join(f'{each:,}' for each in needs)})", count(max(needs), "node"))
    return max(needs)


def _explain(crowding: Crowding, listed: JobList, working: Working) -> None:
    hours, work = Fraction(crowding.end - crowding.start, 3600), Fraction(crowding.slot_seconds, 3600)
    working.step("Tightest window", f"{listed.when(crowding.start)} to {listed.when(crowding.end)}", f"{show(hours)} h")
    slots = "" if crowding.slot_gpus == 1 else f", in slots of {crowding.slot_gpus} GPUs"
    unit = "slot" if slots else "GPU"
    working.step("Work held in it", f"however early or late each job runs{slots}", count(work, f"{unit}-hour"))
    working.step(
        "Nodes for that",
        f"ceil({show(work)} / {show(hours)} h / {count(crowding.slots_per_node, unit)} a node)",
        count(math.ceil(crowding.nodes), "node"),
    )


def _peak(placements: Iterable[Placement]) -> int:
    changes = sorted(pair for each in placements for pair in ((each.start, each.job.gpus), (each.end, -each.job.gpus)))
    return max(accumulate(change for _, change in changes), default=0)


def _teams(schedule: Sequence[Placement]) -> list[TeamPeak]:
    by_team = defaultdict(list)
    for each in schedule:
        by_team[each.job.team].append(each)
    return [
        TeamPeak(team, _peak(placed), _peak(each for each in placed if each.job.must_finish))
        for team, placed in sorted(by_team.items())
    ]


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def _check_checkpoints(jobs: Sequence[Job], hardware: Hardware, working: Working) -> None:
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
            f"at {show(speed)} GB/s the checkpoint path cannot save {_some(times)} within the grace period of "
            f"{show(grace)} s, so an eviction loses the work since the last checkpoint. "
            f"It takes a path of {needed}, a longer grace period or smaller checkpoints."
        )


def _check_fabric(jobs: Sequence[Job], hardware: Hardware, working: Working) -> None:
    wide = [job for job in jobs if job.gpus > hardware.gpus_per_node]
    if not hardware.fabric_label and (unnamed := [job.name for job in wide if not job.fabric]):
        working.warn(
            f"no fabric is named for multi-node {'job' if len(unnamed) == 1 else 'jobs'} {_some(unnamed)}. Over "
            "ordinary Ethernet a gang can run far longer than its hours. Fill in the fabric column, or name the node "
            "label that tells fabrics apart with --fabric-label."
        )
    if len(fabrics := sorted({job.fabric.casefold() for job in wide if job.fabric})) > 1:
        working.warn(
            f"the jobs name several fabrics ({_some(fabrics)}), and the schedule takes any node to serve any of them. "
            "If they are different nodes, size each fabric's jobs apart."
        )
    if ragged := [job.name for job in wide if job.gpus % hardware.gpus_per_node]:
        working.warn(
            f"multi-node gangs hold whole nodes, so GPUs stand empty beside {_some(ragged)}. "
            f"Use multiples of {hardware.gpus_per_node} GPUs."
        )
