"""A sized burst pool as a page, and as JSON."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from fractions import Fraction
from itertools import groupby

from bulkhead.api.base import format_time
from bulkhead.capacity.pages.blocks import Block, Figures, Heading, Page, Paragraph, Schedule, Slot, Steps, Table
from bulkhead.capacity.pages.svg import ORANGE, SKY
from bulkhead.capacity.sizing.burst.pool import JobPool, SizedJobs
from bulkhead.capacity.sizing.burst.search import Booking
from bulkhead.capacity.sizing.steps import count, percent, plain, show

_MOST_SLOTS = 20_000


def _hours(seconds: int) -> Fraction:
    return Fraction(seconds, 3600)


def _runs(numbers: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Each run of consecutive numbers, as its first and its length."""
    for _, pairs in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        yield run[0], len(run)


def _nodes(placed: Booking) -> str:
    return ", ".join(f"{first}-{first + size - 1}" if size > 1 else f"{first}" for first, size in _runs(placed.nodes))


def _slots(sized: SizedJobs, pool: JobPool) -> Iterator[Slot]:
    per_node = pool.gpus_per_node
    free_from: dict[int, list[int]] = defaultdict(lambda: [0] * per_node)
    for placed in pool.schedule:
        job = placed.job
        boxes: list[tuple[float, float]] = list(_runs(placed.nodes))
        if job.gpus < per_node and len(placed.nodes) == 1:
            # In order of start, any GPUs that are free at the start will do.
            node, cards = placed.nodes[0], free_from[placed.nodes[0]]
            taken = [card for card, at in enumerate(cards) if at <= placed.start][: job.gpus]
            for card in taken:
                cards[card] = placed.end
            boxes = [(node + first / per_node, size / per_node) for first, size in _runs(taken)]
        due = "" if job.deadline is None else f", due {sized.jobs.when(job.deadline)}"
        detail = f"{count(job.gpus, 'GPU')}, {sized.jobs.when(placed.start)} to {sized.jobs.when(placed.end)}{due}"
        group = ("Must finish", ORANGE) if job.must_finish else ("Other jobs", SKY)
        yield from (Slot(job.name, placed.start / 3600, placed.end / 3600, *box, *group, detail) for box in boxes)


def _drawing(sized: SizedJobs) -> Block:
    slots = [slot for pool in sized.pools for slot in _slots(sized, pool)]
    if len(slots) > _MOST_SLOTS:
        return Paragraph("The schedule is too large to draw.")
    models = [pool.model or "node" for pool in sized.pools for _ in range(pool.nodes)]
    lanes, origin = [f"{model} {number}" for number, model in enumerate(models)], sized.jobs.origin
    return Schedule("Jobs on nodes", "UTC" if origin else "Hours from the start", lanes, slots, origin)


def summary(sized: SizedJobs) -> str:
    verdict = (
        "No smaller pool can."
        if sized.nodes == sized.lower_bound_nodes
        else f"No pool under {count(sized.lower_bound_nodes, 'node')} can; for those between, no schedule was found."
    )
    sizes = [f"{count(pool.nodes, f'{pool.model} node'.strip())} ({count(pool.gpus, 'GPU')})" for pool in sized.pools]
    pools = f"Pools of {' and '.join(sizes)} meet" if len(sizes) > 1 else f"A pool of {sizes[0]} meets"
    urgent = f" The work that must finish needs {count(sized.must_finish_nodes, 'node')} on its own."
    return f"{pools} every deadline. {verdict}{urgent * bool(sized.must_finish_nodes)}"


def page(sized: SizedJobs) -> Page:
    def when(second: int | None) -> str:
        return "-" if second is None else sized.jobs.when(second).removeprefix("hour ")

    unit = "UTC" if sized.jobs.origin else "h"
    jobs = [
        (
            placed.job.name,
            placed.job.team,
            "yes" if placed.job.must_finish else "",
            show(placed.job.gpus),
            _nodes(placed),
            when(placed.start),
            when(placed.end),
            "-" if placed.job.deadline is None else show(_hours(placed.job.deadline - placed.end)),
        )
        for placed in sized.schedule
    ]
    columns = ("Job", "Team", "Must finish", "GPUs", "Nodes", f"Start ({unit})", f"End ({unit})", "Slack (h)")
    teams = [
        (team.namespace + f" on {pool.model}" * bool(pool.model), show(team.gpus), show(team.must_finish_gpus))
        for pool in sized.pools
        for team in pool.teams
    ]
    figures = (
        ("Nodes", show(sized.nodes)),
        ("GPUs", show(sized.gpus)),
        *[("For must-finish work", count(sized.must_finish_nodes, "node"))] * bool(sized.must_finish_nodes),
        ("Lower bound", count(sized.lower_bound_nodes, "node")),
        ("Busy", percent(sized.utilisation)),
    )
    blocks: list[Block] = [
        Figures(figures),
        Heading("Arithmetic"),
        Steps(sized.working.steps),
        Heading("Schedule"),
        _drawing(sized),
        Table(columns, jobs, "lllrl"),
        Heading("Teams' limits"),
        Table(("Team", "Most GPUs at once", "Of which must finish"), teams),
    ]
    return Page("Burst pool size", summary(sized), blocks, sized.working.warnings)


def data(sized: SizedJobs) -> dict[str, object]:
    origin = sized.jobs.origin

    def instant(name: str, second: int | None) -> dict[str, object]:
        return {
            f"{name}Hour": None if second is None else plain(_hours(second)),
            name: format_time(origin + timedelta(seconds=second)) if origin and second is not None else None,
        }

    return {
        "nodes": sized.nodes,
        "gpus": sized.gpus,
        "gpusPerNode": sized.hardware.gpus_per_node,
        "lowerBoundNodes": sized.lower_bound_nodes,
        "gpuHours": plain(sized.gpu_hours),
        "utilisation": plain(sized.utilisation),
        "mustFinishNodes": sized.must_finish_nodes,
        "teams": [team.as_json() for team in sized.teams],
        "pools": [
            {
                "gpuModel": pool.model or None,
                "nodes": pool.nodes,
                "gpus": pool.gpus,
                "lowerBoundNodes": pool.lower_bound_nodes,
                "mustFinishNodes": pool.must_finish_nodes,
                "teams": [team.as_json() for team in pool.teams],
            }
            for pool in sized.pools
        ],
        "schedule": [
            {
                "name": placed.job.name,
                "kind": placed.job.kind,
                "team": placed.job.team,
                "mustFinish": placed.job.must_finish,
                "gpus": placed.job.gpus,
                "gpuModel": placed.job.model or None,
                "nodes": list(placed.nodes),
                **instant("start", placed.start),
                **instant("end", placed.end),
                **instant("deadline", placed.job.deadline),
            }
            for placed in sized.schedule
        ],
        **sized.working.as_json(),
    }
