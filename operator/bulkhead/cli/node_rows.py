"""Draws a pool's nodes, with a mark for each GPU. Every state has a mark of its own, so colour only repeats the text.

A small fleet gets a row for each node. In a large one, alike nodes share a row, and the odd ones come first, by name.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from rich.text import Text

from bulkhead.api.conditions import count, some
from bulkhead.cli.output import printable
from bulkhead.diagnose.approval import span
from bulkhead.diagnose.status import NodeSummary, total
from bulkhead.planner.state.usage import State

_WIDEST_BAR, _MOST_NAMES, _MOST_ODD_ROWS = 16, 4, 12
_LOOK = {
    State.SERVING: ("S", "bold green"),
    State.TRAINING: ("T", "bold blue"),
    State.LENT: ("L", "bold magenta"),
    State.SPARE: ("+", "bold cyan"),
    State.IDLE: (".", "dim"),
    State.UNAVAILABLE: ("X", "bold red"),
}
_UNUSED_LOAN = ("l", "magenta")


def keys() -> list[Text]:
    """Each mark with its meaning."""
    marks = [Text.assemble(look, f" {state.value}") for state, look in _LOOK.items()]
    return [*marks[:3], Text.assemble(_UNUSED_LOAN, " lent and unused"), *marks[3:]]


def shares(gpus: Mapping[State, int], borrowed: int) -> list[str]:
    used = {State.LENT: f" with {borrowed:,} in use" if borrowed else " and unused"}
    return [f"{gpus[state]:,} {state.value}{used.get(state, '')}" for state in _LOOK if gpus.get(state)]


def listed(nodes: Sequence[NodeSummary], width: int, now: datetime) -> Iterator[Text]:
    """A row for each node, whose name is padded to `width`."""
    mixed = _is_mixed(nodes)
    for node, bar in zip(nodes, _bars(nodes), strict=True):
        remark = _remark([node], now, mixed=mixed)
        counts = ", ".join(shares(node.gpus, node.borrowed))
        yield Text.assemble(f"{node.name:{width}}  ", bar, f"  {counts}", *((" (", remark, ")") if remark else ()))


def grouped(nodes: Sequence[NodeSummary], now: datetime) -> Iterator[tuple[Text, Text]]:
    """For each group of alike nodes, the bar of its middle node with its size, and then its words."""
    by_likeness = defaultdict(list)
    for node in nodes:
        by_likeness[_likeness(node)].append(node)
    groups = [sorted(by_likeness[key], key=_busy_gpus) for key in sorted(by_likeness)]
    odd, usual = ([group for group in groups if bool(group[0].note) is noted] for noted in (True, False))
    shown, mixed = [*odd[:_MOST_ODD_ROWS], *usual], _is_mixed(nodes)
    digits = len(f"{max(map(len, shown), default=0):,}")
    for group, bar in zip(shown, _bars([group[len(group) // 2] for group in shown]), strict=True):
        first, gpus = group[0], total(group)
        words = Text(", ".join(shares(gpus, sum(node.borrowed for node in group))))
        if remark := _remark(group, now, mixed=mixed):
            words = remark if first.fault else Text.assemble(words, " (", remark, ")")
        rare_slices = not first.gpu.is_whole and len(group) <= _MOST_NAMES
        if first.fault or State.SPARE in gpus or rare_slices or (first.note and State.LENT not in gpus):
            words.append(f": {some((node.name for node in group), 2 if group[_MOST_NAMES:] else _MOST_NAMES)}")
        yield Text.assemble(bar, f"  {len(group):>{digits},} {'node ' if len(group) == 1 else 'nodes'}  "), words
    if hidden := sum(map(len, odd[_MOST_ODD_ROWS:])):
        yield Text(), Text(f"and {count(hidden, 'more odd node')}, which --all lists", "yellow")


def _likeness(node: NodeSummary) -> tuple[object, ...]:
    """Sorts faults first, and then by state. Nodes that are partly in use are alike, however much of them is."""
    states = tuple(index for index, state in enumerate(_LOOK) if node.gpus.get(state))
    unused_loan = node.borrowed < node.gpus.get(State.LENT, 0)
    usage = (states, unused_loan, not node.borrowed)
    return not node.fault, node.fault, usage, node.note, node.replaced_at is None, node.gpu, -sum(node.gpus.values())


def _busy_gpus(node: NodeSummary) -> int:
    return node.gpus.get(State.SERVING, 0) + node.gpus.get(State.TRAINING, 0) + node.borrowed


def _is_mixed(nodes: Sequence[NodeSummary]) -> bool:
    return len({node.gpu.product for node in nodes}) > 1


def _remark(group: Sequence[NodeSummary], now: datetime, *, mixed: bool) -> Text:
    """What the marks do not say of some alike nodes. The product is named only in a pool that has several."""
    first = group[0]
    due = [f"replaced in {span(now, min(times))}"] if (times := [n.replaced_at for n in group if n.replaced_at]) else []
    product = [str(first.gpu)] if not first.gpu.is_whole else [first.gpu.product] * mixed
    parts = [(first.fault, "bold red"), *((printable(part), "") for part in (*due, *first.remarks, *product))]
    return Text(", ").join(Text(part, style) for part, style in parts if part)


def _bars(nodes: Sequence[NodeSummary]) -> list[Text]:
    bars = list(map(_bar, nodes))
    width = max([8, *map(len, bars)])
    for bar in bars:
        bar.pad_right(width - len(bar))
    return bars


def _bar(node: NodeSummary) -> Text:
    """A node with many slices of GPUs is drawn to scale."""
    scale, runs = max(1, sum(node.gpus.values()) / _WIDEST_BAR), []
    for state, look in _LOOK.items():
        unused = node.gpus.get(state, 0) - node.borrowed if state is State.LENT else 0
        runs += [(look, node.gpus.get(state, 0) - unused), (_UNUSED_LOAN, unused)]
    return Text.assemble(*((mark * max(1, round(gpus / scale)), style) for (mark, style), gpus in runs if gpus))
