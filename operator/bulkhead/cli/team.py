"""Prints one team's part of `bulkhead status`."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.text import Text

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.api.conditions import count, some
from bulkhead.cli.output import out, printable
from bulkhead.cli.prose import hanging
from bulkhead.diagnose.approval import span
from bulkhead.diagnose.team import TeamView

_MOST_LINES = 12


def show(team: TeamView, now: datetime) -> None:
    _section(f"The team {team.namespace}", list(_holdings(team)))
    waiting = [
        f"{work.name}{f' ({_size(work.pods, work.gpus)})' if work.pods else ''}: {work.cause}" for work in team.waiting
    ]
    _section(
        "Waiting",
        waiting,
        f"For what to change: bulkhead why {team.waiting[0].name} -n {team.namespace}" if waiting else "",
    )
    finishing = [
        f"{work.name} on {some(work.nodes)}, until {format_time(work.until)} (in {span(now, work.until)})"
        for work in team.finishing
    ]
    _section("Finishing on reserved nodes", finishing, "It is stopped sooner if serving needs the room.")
    _section(
        "Can borrow", list(_offers(team)) or ["Nothing: no reservation lends to this team."], _borrow_command(team)
    )


def _section(title: str, lines: Sequence[str], footer: str = "") -> None:
    if lines:
        out.print(printable(title), style="bold")
        more = [f"and {len(lines) - _MOST_LINES:,} more, which -o json lists"] if len(lines) > _MOST_LINES else []
        for line in (*lines[:_MOST_LINES], *more):
            hanging(out, "  ", printable(" ".join(line.split())))
        if footer:
            out.print(Text(f"  {printable(footer)}", "dim"), soft_wrap=True)
        out.print()


def _size(pods: int, gpus: int) -> str:
    return count(pods, "pod") + (f", {count(gpus, 'GPU')}" if gpus else "")


def _holdings(team: TeamView) -> Iterator[str]:
    for resource, held in team.holds.items():
        pools = [limits for limits in team.summary.limits if limits.resource == resource]
        own = {work: gpus for work, gpus in held.items() if work != "borrowed"}
        of = f" of {resource.removeprefix(names.DEVICE_RESOURCES)}" if len(team.holds) > 1 else ""
        parts = ": " + ", ".join(f"{gpus:,} {work}" for work, gpus in own.items()) if own else ""
        borrowed = f"; and {held['borrowed']:,} borrowed" if "borrowed" in held else ""
        limit = count(sum(pool.max_gpus for pool in pools), "GPU")
        yield f"Holds {sum(own.values()):,} of {limit}{of}{parts}{borrowed}"
        for pool in pools:
            shares = ((pool.guaranteed_gpus, "guaranteed"), (pool.must_finish_gpus, "as must-finish"))
            yield f"The pool {pool.pool} allows {pool.max_gpus:,}" + "".join(
                f", {gpus:,} {share}" for gpus, share in shares if gpus
            )


def _offers(team: TeamView) -> Iterator[str]:
    for offer in team.summary.offers:
        whom = f", for the trough work of the pool {offer.burst_pool}" if offer.burst_pool else ""
        idle = f"{count(offer.lendable_gpus, 'GPU')} now, and " if offer.lendable_gpus is not None else ""
        terms = f"{idle}at most {offer.max_gpus:,} for {offer.max_duration}"
        if offer.active_borrow:
            terms = f"the borrow {offer.active_borrow} is Active. Use priorityClassName: {names.TROUGH_CLASS}"
        yield f"From {offer.reservation}{whom}: {terms}"


def _borrow_command(team: TeamView) -> str:
    open_offers = (offer for offer in team.summary.offers if not offer.active_borrow)
    if not (offer := max(open_offers, key=lambda offer: offer.lendable_gpus or 0, default=None)):
        return ""
    pool = f" --burst-pool {offer.burst_pool}" if offer.burst_pool else ""
    size = f"--gpus {offer.lendable_gpus}" if offer.lendable_gpus else f"--gpus {max(1, offer.max_gpus)} --min-gpus 1"
    return (
        f"To ask: bulkhead borrow -n {team.namespace} --reservation {offer.reservation}{pool} {size} "
        f"--duration {offer.max_duration} --checkpointable --reason WHY"
    )
