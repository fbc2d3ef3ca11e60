"""A preview for people: one page, which the terminal prints or a pull request takes as Markdown."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from bulkhead.api.base import format_time
from bulkhead.api.conditions import count, some
from bulkhead.capacity.pages.blocks import Block, Heading, Page, Paragraph, Table
from bulkhead.diagnose.plan.patches import Patch
from bulkhead.diagnose.plan.result import EvictedPod, Harm, Place, Preview, QuotaChange

T = TypeVar("T")
_FEW, _NAMES = 3, 6
_ROWS = 25
"""The most rows of a table in Markdown, since GitHub takes no comment past 65,536 characters."""


def page(preview: Preview) -> Page:
    blocks: list[Block] = []
    for title, table in _tables(preview):
        if table.rows:
            blocks += [Heading(title), table]
    if preview.patches:
        blocks += [Heading("Patches that manifests need, since this cluster has no mutating policies")]
        blocks += [Paragraph(_command(patch)) for patch in preview.patches]
    if preview.problems:
        blocks.append(Heading("Problems"))
        about = ((f"{problem.pool}: " if problem.pool else "", problem) for problem in preview.problems)
        blocks += [Paragraph(f"{pool}{problem.reason}. {problem.message}") for pool, problem in about]
    later = f", played on to {format_time(preview.at)}" if preview.at else ""
    return Page(
        f"Bulkhead plan, for the cluster as of {format_time(preview.taken_at.replace(microsecond=0))}{later}",
        _summary(preview),
        blocks,
    )


def _command(patch: Patch) -> str:
    text = json.dumps(patch.patch, separators=(",", ":"))
    if not patch.applies_in_place:
        return f"{patch.kind} {patch.namespace}/{patch.name} must be created again, with this merged in: {text}"
    return shlex.join(
        ["kubectl", "-n", patch.namespace, "patch", patch.kind.lower(), patch.name, "--type=merge", "-p", text]
    )


def markdown(shown: Page) -> str:
    parts = [f"### {shown.title}", f"**{_escaped(shown.summary)}**"]
    paragraphs = 0
    for block in shown.blocks:
        if isinstance(block, Heading):
            parts.append(f"#### {block.text}")
        elif isinstance(block, Table):
            rule = ["--:" if block.is_right(index) else "---" for index in range(len(block.columns))]
            rows = (block.columns, rule, *(map(_escaped, row) for row in block.rows[:_ROWS]))
            parts += ["\n".join(f"| {' | '.join(row)} |" for row in rows), *_more(len(block.rows))]
        elif isinstance(block, Paragraph) and (paragraphs := paragraphs + 1) <= _ROWS:
            parts.append(_escaped(block.text))
    return "\n\n".join((*parts, *_more(paragraphs))) + "\n"


def _more(rows: int) -> list[str]:
    return [f"And {rows - _ROWS:,} more, which `-o json` lists."] if rows > _ROWS else []


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~&@#$])", r"\\\1", " ".join(text.split()))


def _summary(preview: Preview) -> str:
    refused = sum(refusal.enforced for refusal in preview.refusals)
    stranded = sum(workload.enforced for workload in preview.stranded)
    changes = (
        (len(preview.resources), "resource", "applied"),
        (len(preview.nodes), "node", "changed"),
        (len(preview.evictions), "pod", "evicted"),
        (len(preview.quotas), "quota", "changed"),
        (len(preview.borrows), "borrow", "affected"),
    )
    troubles = (
        (sum(work.gpus for work in preview.finishing), "reserved GPU", "left to training for now"),
        (refused, "workload", "refused"),
        (len(preview.refusals) - refused, "workload", "refused once enforced"),
        (stranded, "workload", "stranded"),
        (len(preview.stranded) - stranded, "workload", "stranded once enforced"),
        (sum(pool.shortfall_gpus for pool in preview.pools), "GPU", "short"),
        (len(preview.patches), "workload", "to patch"),
        (len(preview.problems), "problem", "to look at"),
        (len(preview.harms), "harm", "done"),
    )

    def listed(items: Sequence[tuple[int, str, str]]) -> str:
        return ", ".join(f"{count(number, noun)} {verb}" for number, noun, verb in items if number or noun == "pod")

    first = f"Plan: {listed(changes)}." if preview.changed else "No changes."
    return f"{first} {listed(troubles)}." if listed(troubles) else first


def _tables(preview: Preview) -> Iterator[tuple[str, Table]]:
    def table(columns: str, align: str, rows: Iterator[Sequence[object]]) -> Table:
        return Table(columns.split("|"), [[str(cell) for cell in row] for row in rows], align)

    yield "Harm that the files would do", table("Harm|To|Why", "lll", _harms(preview))

    resources = (
        (
            resource.action,
            resource.kind,
            "/".join(filter(None, (resource.namespace, resource.name))),
            ", ".join(resource.fields),
        )
        for resource in preview.resources
    )
    yield "Resources", table("Action|Kind|Name|Fields", "llll", resources)

    moves = defaultdict(list)
    for node in preview.nodes:
        moves[_place(node.before), _place(node.after)].append(node.name)
    nodes = ((*move, len(moved), some(moved, _NAMES)) for move, moved in sorted(moves.items()))
    yield "Nodes that change", table("From|To|Count|Nodes", "llrl", nodes)

    yield "Pods that would be evicted", table("Pod|Node|GPUs|Cause|Why", "llrll", _evictions(preview.evictions))

    finishing = (
        (
            _nodes([work.node for work in alike]),
            first.pool,
            sum(work.gpus for work in alike),
            first.work,
            format_time(first.until),
        )
        for first, alike in _grouped(preview.finishing, lambda work: (work.pool, work.work, work.until))
    )
    title = "Work that may finish on reserved nodes, unless serving needs its room"
    yield title, table("Node|Pool|GPUs|Work|Until", "llrll", finishing)

    for title, workloads in (
        ("Workloads whose next pod would be refused", preview.refusals),
        ("Workloads that would be left without a node", preview.stranded),
    ):
        for enforced, when in ((True, ""), (False, " once Warn becomes Enforce")):
            chosen = (workload for workload in workloads if workload.enforced is enforced)
            rows = ((f"{workload.kind} {workload.namespace}/{workload.name}", workload.message) for workload in chosen)
            yield f"{title}{when}", table("Workload|Why", "ll", rows)

    quotas = (
        (quota.namespace, quota.name, quota.resource, _limit(quota.before), _limit(quota.after), _used(quota))
        for quota in preview.quotas
    )
    yield "Quotas", table("Namespace|Quota|Resource|From|To|In use", "lllrrl", quotas)

    borrows = (
        (
            f"{borrow.namespace}/{borrow.name}",
            borrow.before or "-",
            f"{borrow.after} {borrow.reason or ''}".strip(),
            borrow.message,
        )
        for borrow in preview.borrows
    )
    yield "Borrows", table("Borrow|From|To|Why", "llll", borrows)

    pools = (
        (pool.name, pool.kind, pool.mode, len(pool.nodes), pool.gpus, pool.shortfall_gpus, some(pool.spare_nodes))
        for pool in preview.pools
    )
    yield "Pools afterwards", table("Pool|Kind|Mode|Nodes|GPUs|Short|Spare", "lllrrrl", pools)


def _grouped(items: Iterable[T], likeness: Callable[[T], Hashable]) -> Iterator[tuple[T, Sequence[T]]]:
    """The items of each row, with the first of them. More than a few alike items share a row."""
    groups = defaultdict(list)
    for item in items:
        groups[likeness(item)].append(item)
    for group in groups.values():
        yield from [(group[0], group)] if len(group) > _FEW else ((item, [item]) for item in group)


def _nodes(names: Sequence[str]) -> str:
    return names[0] if len(distinct := set(names)) == 1 else count(len(distinct), "node")


def _of_any_node(message: str, node: str) -> str:
    """An eviction's message, without the name of its node."""
    named = re.sub(rf"\b([Tt]he node )?{re.escape(node)}(?![\w-])", "its node", message) if node else message
    return named[:1].upper() + named[1:]


def _evictions(evictions: Sequence[EvictedPod]) -> Iterator[Sequence[object]]:
    for first, alike in _grouped(evictions, lambda pod: (pod.cause, _of_any_node(pod.message, pod.node))):
        pods = some((f"{pod.namespace}/{pod.name}" for pod in alike), _FEW)
        why = _of_any_node(first.message, first.node) if alike[1:] else first.message
        yield pods, _nodes([pod.node for pod in alike]), sum(pod.gpus for pod in alike), first.cause, why


def _harms(preview: Preview) -> Iterator[Sequence[object]]:
    nodes = {f"Pod {pod.namespace}/{pod.name}": pod.node for pod in preview.evictions}

    def why(harm: Harm) -> str:
        return _of_any_node(harm.message, nodes[harm.subject]) if harm.subject in nodes else harm.message

    for first, alike in _grouped(preview.harms, lambda harm: (harm.reason, why(harm))):
        yield first.reason, some((harm.subject for harm in alike), _FEW), why(first) if alike[1:] else first.message


def _place(place: Place) -> str:
    if place.pool is None:
        return "no pool"
    return place.pool + (" (lent)" if place.lent else "" if place.tainted else " (no taint)")


def _limit(limit: int | None) -> str:
    return "none" if limit is None else str(limit)


def _used(quota: QuotaChange) -> str:
    over = quota.after is not None and quota.used > quota.after
    return f"{quota.used}, so new pods are refused" if over else str(quota.used)
