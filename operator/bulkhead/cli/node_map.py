"""Draws an overview: for each pool its conditions, its workloads and its nodes, and last what needs attention."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby

from rich.text import Text

from bulkhead.api.base import format_time
from bulkhead.api.borrow import BreakGlassBorrow, Phase
from bulkhead.api.conditions import Condition, Reason, Type, count, some
from bulkhead.api.nodes import Mode
from bulkhead.cli import node_rows
from bulkhead.cli.output import out, printable
from bulkhead.cli.prose import hanging
from bulkhead.diagnose.approval import asked_gpus, span, verdict
from bulkhead.diagnose.replicas import ReplicaCounts
from bulkhead.diagnose.status import Overview, PoolView

LISTED_NODES = 24
"""The most nodes that get a line each."""
_FEW_WORKLOADS, _MOST_WORKLOADS, _MOST_FINISHING = 2, 20, 5
_BESIDE_A_NAME = 50
"""The columns that a workload's counts need. A name that leaves fewer is not aligned with the others."""
_ALWAYS_SHOWN = (Type.READY, Type.SERVING_READY, Type.FAILOVER_READY)
_URGENT = (Type.READY, Type.SERVING_READY)
_AS_ASKED = (Reason.NO_DEMAND, Reason.NOT_STARTED, Reason.ENDED, Reason.WARN_MODE, Reason.RENEWING)
"""The reasons of a false condition that calls for no action."""


def show(overview: Overview, now: datetime, *, brief: bool = False, everything: bool = False) -> None:
    """`brief` leaves out the legend and the conditions that hold, for a map that is drawn again and again.

    `everything` gives each node and workload a line, however many there are.
    """
    listed = everything or sum(len(pool.nodes) for pool in overview.pools) <= LISTED_NODES
    margin = 4 if brief else 0
    if overview.stale:
        _print(Text(f"Status is out of date. {printable(overview.stale)} Run `bulkhead doctor`.", "bold red"), margin)
        out.print()
    for pool in overview.pools:
        _flow(_heading(pool, counted=overview.counted), margin)
        for line in (*_conditions(pool, brief=brief), *_shrink(pool, now), *_finishing(pool, now, listed=listed)):
            _print(line, margin + 2)
        if pool.replicas and not (brief or overview.stale):
            gap = [Text()] * (len(pool.replicas) > _FEW_WORKLOADS)
            for line in (*gap, *_workloads(pool.replicas, None if everything else _MOST_WORKLOADS), *gap):
                _print(line, margin + 2)
        if listed:
            for line in node_rows.listed(pool.nodes, max((len(node.name) for node in pool.nodes), default=0), now):
                _print(line, margin + 2)
        else:
            for lead, words in node_rows.grouped(pool.nodes, now):
                hanging(out, Text.assemble(" " * (margin + 2), lead), words, _indent(lead, pool, margin))
        if not brief:
            out.print()
    if overview.outside:
        names = some(overview.outside, len(overview.outside) if everything else 3)
        _print(Text(f"In no pool: {count(len(overview.outside), 'GPU node')} ({names})"), margin)
    if brief:
        return
    if overview.outside:
        out.print()
    if overview.borrows:
        _print(Text("Borrows", "bold"))
        for borrow in overview.borrows:
            _print(_borrow(borrow, now), 2)
            hanging(out, "    ", Text(printable(verdict(borrow.status)), "dim"))
        out.print()
    if overview.counted and overview.pools:
        legend()
        if not listed:
            _print(Text("Alike nodes share a row, which draws one of them. --all lists every node.", "dim"))
    if troubles := [] if overview.stale else list(_troubles(overview)):
        out.print()
        _flow([Text("Needs attention: ", "bold"), *_joined(troubles, ", ")])


def summarize(overview: Overview, now: datetime) -> None:
    """One cluster among several: a line for each pool, each condition that does not hold, and each borrow."""
    if overview.stale:
        _print(Text(f"Status is out of date. {printable(overview.stale)}", "bold red"), 2)
    for pool in overview.pools:
        _flow(_heading(pool, counted=overview.counted), 2)
        for line in () if overview.stale else _conditions(pool, brief=True):
            _print(line, 4)
    for borrow in overview.borrows:
        _print(_borrow(borrow, now), 2)
    if overview.counted and not overview.pools:
        _print(Text("There are no pools yet."), 2)


def legend() -> None:
    _flow([Text("Each mark is a GPU:  "), *_joined(node_rows.keys(), "  ")])


def _print(text: Text, indent: int = 0) -> None:
    hanging(out, " " * indent, text, indent + 4)


def _indent(lead: Text, pool: PoolView, margin: int) -> int:
    """Names hang under a row's words, unless the pool's longest would not fit there."""
    under_words = margin + 2 + len(lead)
    return under_words if under_words + max(len(node.name) for node in pool.nodes) < out.width else margin + 6


def _flow(phrases: Sequence[Text], indent: int = 0) -> None:
    """Prints phrases as one line, which a terminal breaks only between them."""
    lines = [Text(" " * indent)]
    for phrase in phrases:
        if out.is_terminal and lines[-1].plain.strip() and len(lines[-1]) + len(phrase.plain.rstrip()) > out.width:
            lines.append(Text(" " * (indent + 4)))
        lines[-1].append_text(phrase)
    for line in lines:
        line.rstrip()
        out.print(line, soft_wrap=True)


def _joined(phrases: Sequence[Text | str], separator: str) -> list[Text]:
    return [Text.assemble(phrase, separator * (n < len(phrases))) for n, phrase in enumerate(phrases, 1)]


def _heading(pool: PoolView, *, counted: bool) -> list[Text]:
    resource, status = pool.obj, pool.obj.status
    kind = "burst pool" if resource.kind == "BurstPool" else "reservation"
    mode = ", in Warn mode" if resource.spec.mode is Mode.WARN else ""
    nodes, gpus = (len(pool.nodes), pool.gpus.total()) if counted else (status.node_count, status.gpus)
    size = f"{count(nodes, 'node')}, {count(gpus, 'GPU')}" + ": " * bool(pool.gpus)
    phrases = [Text.assemble((resource.name, "bold"), f" ({kind}{mode})  {size}")]
    phrases += _joined(node_rows.shares(pool.gpus, pool.borrowed), ", ")
    if pool.waiting_pods:
        phrases[-1].append("; ")
        phrases.append(Text(f"{pool.waiting_gpus:,} more wanted by {count(pool.waiting_pods, 'pod')}", "yellow"))
    return phrases


def _conditions(pool: PoolView, *, brief: bool) -> Iterator[Text]:
    """The three main conditions and an open episode always, after any that does not hold. None is said twice."""
    resource, said = pool.obj, set[str]()
    if resource.status.observed_generation != resource.metadata.generation:
        yield Text("The operator has not seen this spec yet. If that lasts, run `bulkhead doctor`.", "yellow")
    if (ready := resource.status.condition(Type.READY)) and ready.status == "Unknown":
        yield Text.assemble((f"Unknown ({ready.reason})", "bold yellow"), f": {printable(ready.message)}")
        return
    failing = {condition.reason: condition for condition in resource.status.conditions if condition.status != "True"}
    for condition in sorted(resource.status.conditions, key=_worst_first):
        if condition.status != "True":
            if not any(condition.message in message for message in said):
                said.add(condition.message)
                yield _failing(condition)
        elif not brief and (condition.type in _ALWAYS_SHOWN or condition.reason == Reason.ON_DEMAND):
            # A Ready that holds may quote a condition that does not, which has a line of its own.
            quoted = failing.get(condition.reason) if condition.type == Type.READY else None
            message = condition.message.removeprefix(quoted.message if quoted else "").strip()
            usual = condition.reason == Reason.AS_DECLARED and message.count(".") == 1 and condition.type in _URGENT
            if message or not quoted or quoted.type != Type.OPEN:
                yield Text.assemble(
                    (condition.type, "green"), "" if usual or not message else f": {printable(message)}"
                )


def _worst_first(condition: Condition) -> tuple[bool, bool]:
    is_well = condition.status == "True" or condition.reason in _AS_ASKED
    return is_well, not is_well and condition.type not in _URGENT


def _failing(condition: Condition) -> Text:
    message = printable(condition.message)
    if condition.reason == Reason.RENEWING:
        return Text.assemble((condition.reason, "cyan"), f": {message}")
    if condition.type == Type.OPEN:
        rest = message.removeprefix("Shut") if message.startswith("Shut") else f". {message}"
        return Text.assemble(("Shut", _style(condition)), rest)
    return Text.assemble(
        (f"Not {condition.type} ({condition.reason})", _style(condition)), f": {message}" * bool(message)
    )


def _style(failing: Condition) -> str:
    return "bold" if failing.reason in _AS_ASKED else "bold red" if failing.type in _URGENT else "bold yellow"


def _troubles(overview: Overview) -> Iterator[Text]:
    """The false conditions that no spec asks for, with serving's first, then overdue borrows and faulty nodes."""
    found = [(pool.obj.name, condition) for pool in overview.pools for condition in pool.obj.status.conditions]
    found.sort(key=lambda entry: (entry[1].type != Type.SERVING_READY, entry[1].type not in _URGENT))
    said = set()
    for name, condition in found:
        if condition.status == "False" and condition.reason not in _AS_ASKED and (name, condition.reason) not in said:
            said.add((name, condition.reason))
            yield Text(f"{name} ({condition.reason})", _style(condition))
    for borrow in overview.borrows:
        if borrow.status.holds(Type.OVERDUE):
            yield Text(f"{borrow.namespace}/{borrow.name} (Overdue)", "bold red")
    if faulty := sum(bool(node.fault) for pool in overview.pools for node in pool.nodes):
        yield Text(f"{count(faulty, 'node')} out of service or short of GPUs", "yellow")


def _workloads(workloads: Sequence[ReplicaCounts], most: int | None) -> Iterator[Text]:
    """A line for each workload, in columns."""
    shown = workloads[:most]
    names = [printable(workload.name) for workload in shown]
    width = max((len(name) for name in names if len(name) <= out.width - _BESIDE_A_NAME), default=0)
    digits = len(f"{max((max(w.ready, w.wanted, w.reserved or 0) for w in shown), default=0):,}")
    for name, workload in zip(names, shown, strict=True):
        style = "bold red" if workload.reason else "bold yellow" if workload.ready < workload.wanted else ""
        line = Text.assemble(
            f"{name:{width}}  ", (f"{workload.ready:{digits},} of {workload.wanted:{digits},} ready", style)
        )
        if workload.reserved is not None:
            line.append(f"  {workload.reserved:{digits},} reserved")
        counts = ((workload.waiting, "waiting"), (workload.refused, "refused"))
        beyond = workload.reserved is not None and workload.peak > max(workload.reserved, workload.wanted)
        remarks = (
            workload.reason or "starting" * (workload.ready + workload.waiting + workload.refused < workload.wanted),
            *(f"{n:,} {what}" for n, what in counts if n),
            f"may ask for {workload.peak:,}" * beyond,
        )
        yield line.append(f"  {', '.join(filter(None, remarks))}" * any(remarks), style or "yellow")
    if hidden := len(workloads) - len(shown):
        yield Text(f"and {count(hidden, 'more workload')}, which --all lists", "dim")


def _shrink(pool: PoolView, now: datetime) -> Iterator[Text]:
    if shrink := pool.shrink:
        when = f"{format_time(shrink.at.replace(microsecond=0))} (in {span(now, shrink.at)})"
        sizes = f"from {shrink.before:,} to {count(shrink.after, 'GPU')}"
        yield Text.assemble(("Shrinks", "cyan"), f" {sizes} of replicas at {when}, unless demand comes back.")


def _finishing(pool: PoolView, now: datetime, *, listed: bool) -> Iterator[Text]:
    """The work that is evicted soonest comes first. A large map leaves the names of the nodes to their rows."""
    ranked = sorted(pool.finishing, key=lambda node: (node.until, node.work))
    groups = [(key, list(nodes)) for key, nodes in groupby(ranked, lambda node: (node.until, node.work))]
    for (until, work), nodes in groups[: None if listed else _MOST_FINISHING]:
        where = f" on {some(node.name for node in nodes)}" * listed
        held = f"{count(sum(node.gpus for node in nodes), 'GPU')}{where}"
        yield Text.assemble(
            ("Finishing", "blue"), printable(f": {work}, {held}, until {format_time(until)} (in {span(now, until)})")
        )
    if not listed and groups[_MOST_FINISHING:]:
        yield Text("and more that is finishing, which --all lists", "dim")


def _borrow(borrow: BreakGlassBorrow, now: datetime) -> Text:
    spec, status = borrow.spec, borrow.status
    if status.has_loan:
        lent = status.gpus or 0
        size = count(lent, "GPU") if lent >= spec.gpus else f"{lent:,} of up to {count(spec.gpus, 'GPU')}"
    else:
        size = asked_gpus(spec)
    facts = [f"{size} of {borrow.lender}" + (f" for the pool {spec.burst_pool}" if spec.burst_pool else "")]
    if status.has_loan and status.used_gpus is not None:
        facts.append(f"{status.used_gpus:,} in use")
    if status.recalls:
        facts.append(f"giving back {some(recall.node for recall in status.recalls)}")
    facts.append(f"asked by {spec.requested_by}")
    if status.approval:
        facts.append(f"{status.approval.decision.lower()} by {status.approval.by}")
    if status.phase is Phase.ACTIVE and status.expires_at:
        facts.append(f"{span(now, status.expires_at)} left")
    overdue = status.holds(Type.OVERDUE)
    phase = ("Overdue", "bold red") if overdue else (status.phase.value, "bold magenta" if status.nodes else "yellow")
    return Text.assemble(f"{borrow.namespace}/{borrow.name}  ", phase, "  ", printable(", ".join(facts)))
