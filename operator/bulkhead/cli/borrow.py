"""`bulkhead borrow`, `extend`, `approve`, `deny` and `revoke`. The API server holds the rules; these ask it."""

import shlex
import sys
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from textwrap import indent
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from bulkhead.api import names
from bulkhead.api.borrow import BreakGlassBorrow, Ending, Phase
from bulkhead.api.conditions import Reason, Type, some
from bulkhead.api.names import Json
from bulkhead.api.reservation import InferenceReservation
from bulkhead.cli import contexts, options, parsers, reading
from bulkhead.cli.output import Format, Output, emit, err, out, printable, warn
from bulkhead.cli.prose import hanging
from bulkhead.diagnose.approval import preview, verdict
from bulkhead.diagnose.joining import loan_lines
from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.kube.cache.apis import optional_apis
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import Client
from bulkhead.kube.parse.resources import read_resource
from bulkhead.kube.write import borrows

app = typer.Typer()

Name = Annotated[
    str, typer.Argument(metavar="NAME", help="The borrow. Without -n, it is looked for in every namespace.")
]
Comment = Annotated[str, typer.Option("--comment", "-m", help="A note for the record.")]
_TITLES = {"who": "Who", "why": "Why", "asks": "Asks for", "nodes": "Nodes", "keeps": "Serving keeps", "back": "Back"}


def _span(text: str) -> timedelta:
    values.duration(text)  # refuses a bare number: nobody who types 2 means two seconds
    return timedelta(seconds=float(parsers.span(text)))


@app.command()
def borrow(
    gpus: Annotated[int, typer.Option(min=1, help="The most GPUs. They are rounded up to whole nodes.")],
    duration: Annotated[timedelta, parsers.option("--duration", _span, "2h", "How long, from activation.")],
    reason: Annotated[str, typer.Option(help="Why, for the approver and the record.")],
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A name for the borrow.")] = None,
    reservation: Annotated[
        str | None, typer.Option(help="What to borrow from.", show_default="the one that lends to the namespace")
    ] = None,
    min_gpus: Annotated[
        int | None,
        typer.Option(
            min=0, help="The fewest GPUs to start with. The loan grows as nodes fall idle.", show_default="--gpus"
        ),
    ] = None,
    burst_pool: Annotated[
        str | None,
        typer.Option(help="Borrow for the bulkhead-trough pods of all this pool's teams, which need no edit."),
    ] = None,
    checkpointable: Annotated[
        bool, typer.Option("--checkpointable", help="Your word that the work can yield at any time. Required.")
    ] = False,
    start_within: Annotated[
        timedelta | None, parsers.option("--start-within", _span, "1h", "It lapses unless it is Active by then.")
    ] = None,
    repeat_until: Annotated[
        datetime | None,
        parsers.option("--repeat-until", values.timestamp, "DATE", "Borrow again until then, in each window if any."),
    ] = None,
    extendable_to: Annotated[
        timedelta | None,
        parsers.option("--extendable-to", _span, "6h", "Pods may run on through extensions, up to this in all."),
    ] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = None,
    user: options.As = None,
    output: Output = Format.TEXT,
) -> None:
    """Ask to borrow a reservation's idle nodes. A second person must approve."""
    if not checkpointable:
        raise BulkheadError(
            "serving may take borrowed nodes back at any moment. If your work can stop and resume, say so with "
            "--checkpointable. If it cannot, it cannot borrow."
        )
    client = _connect(kubeconfig, context, user)
    namespace = namespace or client.namespace
    terms: Json = {"gpus": gpus, "duration": duration, "start_within": start_within, "repeat_until": repeat_until}
    terms |= {"extendable_to": extendable_to, "min_gpus": min_gpus, "burst_pool": burst_pool}
    asked = borrows.ask(client, namespace, name, reservation or _lender(client, namespace, burst_pool), reason, terms)
    seen = borrows.watch(client, asked, lambda live: bool(live.status.conditions))
    _report(client, seen, output, "asked for")
    if output is Format.TEXT:
        _print_lines(client, seen)


@app.command()
def extend(
    name: Name,
    by: Annotated[timedelta, parsers.option("--by", _span, "1h", "How much longer, from the loan's present end.")],
    reason: Annotated[str, typer.Option(help="Why, for the approver and the record.")],
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = None,
    user: options.As = None,
    output: Output = Format.TEXT,
) -> None:
    """Ask to keep an Active borrow's nodes for longer. This makes a new borrow, which a second person must approve."""
    client = _connect(kubeconfig, context, user)
    asked = borrows.extend(client, borrows.holder(client, borrows.find(client, name, namespace)), by, reason)
    _report(client, borrows.watch(client, asked, lambda live: bool(live.status.conditions)), output, "asked for")


@app.command()
def approve(
    name: Name,
    comment: Comment = "",
    yes: options.Yes = False,
    kubeconfig: options.Kubeconfig = None,
    context: contexts.Contexts = None,
    all_contexts: contexts.AllContexts = False,
    timeout: contexts.Timeout = contexts.DEFAULT_TIMEOUT,
    namespace: options.Namespace = None,
    user: options.As = None,
    output: Output = Format.TEXT,
) -> None:
    """Show what a borrow would take and when it gives it back, then approve it. An approval is final."""
    selection = contexts.Selection(kubeconfig, context, all_contexts, user, timeout)
    chosen, where = selection.only_context, {}
    if selection.is_several:
        chosen, namespace = _locate(selection, name, namespace, unattended=yes)
    client = _connect(kubeconfig, chosen, user)
    if selection.is_several:
        where = {"Cluster": f"{chosen} ({client.configuration.host})"}
    found = _undecided(client, name, namespace)
    borrows.decide(client, found, "Approved", comment, dry_run=True)  # so that nobody confirms what is then refused
    found = borrows.watch(client, found, lambda live: bool(live.status.conditions))
    lender = next((pool for pool in _reservations(client) or () if pool.name == found.spec.reservation), None)
    shown = asdict(preview(found, lender, reading.whole(client), datetime.now(UTC)))
    _print_facts(_console(output), found, where | {_TITLES[key]: text for key, text in shown.items()})
    options.confirm(printable(f"Approve on {chosen}?") if where else "Approve?", yes)
    borrows.decide(client, _undecided(client, found.name, found.namespace, found), "Approved", comment)
    _report(client, borrows.watch(client, found, _has_settled), output, "approved")


@app.command()
def deny(
    name: Name,
    comment: Comment = "",
    yes: options.Yes = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = None,
    user: options.As = None,
    output: Output = Format.TEXT,
) -> None:
    """Deny a borrow. A denial is final, but the requester may ask again."""
    client = _connect(kubeconfig, context, user)
    found = _undecided(client, name, namespace)
    borrows.decide(client, found, "Denied", comment, dry_run=True)
    _confirm_at_a_terminal(f"Deny {found.spec.requested_by} the borrow {found.namespace}/{found.name}?", yes)
    borrows.decide(client, found, "Denied", comment)
    _report(client, borrows.watch(client, found, _is_finished), output, "denied")


@app.command()
def revoke(
    name: Name,
    comment: Comment = "",
    yes: options.Yes = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = None,
    user: options.As = None,
    output: Output = Format.TEXT,
) -> None:
    """End a borrow now. Its pods are evicted with their grace period, and its nodes go back. Its extensions end too."""
    client = _connect(kubeconfig, context, user)
    found = borrows.find(client, name, namespace)
    holder = borrows.holder(client, found)
    if not (found.status.revocation or _is_finished(holder)):
        evicts = f" Its pods on {some(found.status.nodes)} are evicted." if found.status.nodes else ""
        _confirm_at_a_terminal(
            f"Revoke {found.spec.requested_by}'s borrow {found.namespace}/{found.name}?{evicts}", yes
        )
        borrows.revoke(client, found, comment)
    _report(client, borrows.watch(client, holder, _is_finished), output, "over" if _is_finished(holder) else "revoked")


def _connect(kubeconfig: options.Kubeconfig, context: str | None, user: str | None) -> Client:
    client = options.connect(kubeconfig, context, user)
    reading.require_bulkhead(client)
    return client


def _locate(selection: contexts.Selection, name: str, namespace: str | None, *, unattended: bool) -> tuple[str, str]:
    """The context and namespace of the only borrow of that name that waits for a decision."""
    answers = selection.ask(lambda client: borrows.waiting(client, name, namespace))
    silent = [answer for answer in answers if answer.error]
    for answer in silent:
        warn(f"{answer.context}: {answer.error}")
    found = [(answer.context, borrow.namespace) for answer in answers for borrow in answer.value or ()]
    if not found:
        among = some(answer.context for answer in answers if not answer.error) or "any cluster that answered"
        raise BulkheadError(f"no borrow called {name} waits for a decision on {among}.")
    choices = " or ".join(f"--context={shlex.quote(context)} -n {where}" for context, where in found)
    if len(found) > 1:
        raise BulkheadError(f"several borrows called {name} wait. Choose one with {choices}")
    if silent and unattended:
        raise BulkheadError(
            f"{some(answer.context for answer in silent)} might also have a borrow called {name}, so nothing was "
            f"approved. Leave out --yes, or choose the one that was found with {choices}"
        )
    return found[0]


def _confirm_at_a_terminal(question: str, yes: bool) -> None:
    """Saying no to a borrow is the safe direction, so a script need not confirm it."""
    options.confirm(printable(question), yes or not sys.stdin.isatty())


def _reservations(client: Client) -> list[InferenceReservation] | None:
    found = reading.visible(client, kinds.RESERVATION)
    read = (read_resource(raw)[0] for raw in found or ())
    return None if found is None else [pool for pool in read if isinstance(pool, InferenceReservation)]


def _lender(client: Client, namespace: str, burst_pool: str | None) -> str:
    if (reservations := _reservations(client)) is None:
        raise BulkheadError(
            "you may not list the reservations, so name one with --reservation. "
            f"`bulkhead status -n {namespace}` shows those that lend to you."
        )
    lending = {pool.name: terms for pool in reservations if (terms := pool.spec.lending)}
    willing = [
        name
        for name, terms in lending.items()
        if (burst_pool in terms.to_pools if burst_pool else namespace in terms.to)
    ]
    whom = f"the pool {burst_pool}" if burst_pool else f"the namespace {namespace}"
    if len(willing) > 1:
        raise BulkheadError(f"{some(willing)} all lend to {whom}. Choose one with --reservation.")
    if not willing:
        field, flag = ("toPools", "--burst-pool") if burst_pool else ("to", "-n")
        pools = {name for terms in lending.values() for name in terms.to_pools}
        hint = f" With --burst-pool, you can borrow for {some(pools)}." if pools else ""
        raise BulkheadError(f"no reservation has {whom} in its spec.lending.{field}. Check {flag}.{hint}")
    return willing[0]


def _undecided(
    client: Client, name: str, namespace: str | None, shown: BreakGlassBorrow | None = None
) -> BreakGlassBorrow:
    found = borrows.find(client, name, namespace)
    if shown and shown.metadata.uid != found.metadata.uid:
        raise BulkheadError(f"the borrow {name} was replaced by another of that name meanwhile. Look at it again.")
    if _is_finished(found):
        raise BulkheadError(f"the borrow {name} is finished, so there is nothing to decide. {verdict(found.status)}")
    if approval := found.status.approval:
        raise BulkheadError(
            f"the borrow {name} was {approval.decision.lower()} by {approval.by} already, and that is final. "
            f"To end it: bulkhead revoke {name} -n {found.namespace}"
        )
    return found


def _is_finished(borrow: BreakGlassBorrow) -> bool:
    return borrow.status.phase is Phase.FINISHED


def _has_settled(borrow: BreakGlassBorrow) -> bool:
    ready = borrow.status.condition(Type.READY)
    passing = (Reason.AWAITING_APPROVAL, Reason.APPROVAL_UNGUARDED, Reason.ACTIVATING)
    return ready is not None and ready.reason not in passing


def _console(output: Format) -> Console:
    return out if output is Format.TEXT else err


def _print_facts(console: Console, borrow: BreakGlassBorrow, facts: dict[str, str]) -> None:
    """Each on one line, so that a requester's reason cannot pass for another fact."""
    console.print(f"The borrow {borrow.namespace}/{borrow.name}", style="bold", soft_wrap=True)
    for title, text in facts.items():
        hanging(console, Text(f"  {title:15}", "bold"), printable(" ".join(text.split())))


def _report(client: Client, borrow: BreakGlassBorrow, output: Format, act: str) -> None:
    status = borrow.status
    if output is not Format.TEXT:
        emit(client.get(kinds.BORROW, borrow.name, borrow.namespace), output)
    if status.reason in (Ending.REFUSED, Ending.LAPSED) and act in ("asked for", "approved"):
        raise BulkheadError(f"the borrow {borrow.name} is {status.reason.lower()}. {verdict(status)}")
    unheard = (status.phase is Phase.PENDING and act != "asked for") or (
        status.phase is Phase.ACTIVE and act == "revoked"
    )
    state = (
        "The operator has not acted on that yet. If this lasts, run `bulkhead doctor`." if unheard else verdict(status)
    )
    if output is Format.TEXT:
        out.print(printable(f"The borrow {borrow.namespace}/{borrow.name} is {act}. {state}"), soft_wrap=True)


def _print_lines(client: Client, borrow: BreakGlassBorrow) -> None:
    mutation = any(version in kinds.MUTATION_VERSIONS for version in optional_apis(client))
    if pool := borrow.spec.burst_pool:
        out.print(
            f"Once it is Active, the waiting {names.TROUGH_CLASS} pods of the pool {pool} use it, with no edit.",
            soft_wrap=True,
        )
    elif lines := loan_lines(borrow, mutation=mutation):
        out.print(
            f"\nOnce it is Active, a pod, or a Job's pod template, joins it with:\n\n{indent(lines, '    ')}\n",
            soft_wrap=True,
        )
    wait = (
        f"kubectl wait bgb/{borrow.name} -n {borrow.namespace} --for=jsonpath='{{.status.phase}}'=Active --timeout=1h"
    )
    out.print(f"To wait for that: {wait}", soft_wrap=True)
