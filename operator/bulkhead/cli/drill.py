"""`bulkhead drill`: the acceptance tests, on any cluster."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from bulkhead.api.conditions import some
from bulkhead.capacity.pages import html
from bulkhead.cli import drill_traffic as flags
from bulkhead.cli import options, reading
from bulkhead.cli.output import Format, Output, emit, err, out, printable
from bulkhead.cli.prose import hanging
from bulkhead.cli.steps import Html
from bulkhead.drill import real_replica
from bulkhead.drill.page import page
from bulkhead.drill.results import Check, DrillResult, Outcome, Report
from bulkhead.drill.run import Drill, Test
from bulkhead.drill.slo import TrafficTest
from bulkhead.drill.traffic import MOST_SECONDS, probe
from bulkhead.errors import BulkheadError
from bulkhead.kube.client.rest import Client
from bulkhead.render.placeholder import IMAGE
from bulkhead.sandbox.cluster import Sandbox

app = typer.Typer()

_MARKS = {
    Outcome.PASSED: ("PASS", "bold green"),
    Outcome.FAILED: ("FAIL", "bold red"),
    Outcome.SKIPPED: ("SKIP", "bold yellow"),
}


@app.command()
def drill(
    reservation: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="The reservation to drill. Repeatable.", show_default="all")
    ] = None,
    test: Annotated[list[Test] | None, typer.Option(help="Run only this test. Repeatable.", show_default="all")] = None,
    image: Annotated[
        str,
        typer.Option(
            help="The image of the drill's pods: any that just keeps running, and whose USER is a number above 0."
        ),
    ] = IMAGE,
    url: flags.Url = None,
    model: flags.Model = None,
    qps: flags.Qps = None,
    ttft: flags.Ttft = None,
    max_errors: flags.MaxErrors = None,
    tokens: flags.Tokens = None,
    hold: flags.Hold = None,
    kill_replica: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Kill this real pod, or one of this workload, in the replica test."),
    ] = None,
    html_path: Html = None,
    yes: options.Yes = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = None,
    user: options.As = None,
    output: Output = Format.TEXT,
) -> None:
    """Prove that the partition holds, with pods of the drill's own. -n chooses the team that plays training."""
    traffic = flags.traffic_test(url, model, qps, ttft, max_errors, tokens, hold)
    if html_path and (html_path.is_dir() or not os.access(html_path.parent, os.W_OK)):
        raise BulkheadError(f"cannot write {html_path}. Name a file in a folder that you can write to.")
    client = options.connect(kubeconfig, context, user)
    reading.require_bulkhead(client)
    if (snapshot := reading.whole(client)) is None:
        raise BulkheadError("the drill must see every node and pod to keep out of their way. Ask an admin to run it.")
    chosen = list(dict.fromkeys(reservation or sorted(reservation.name for reservation in snapshot.reservations)))
    planned = Drill(client, chosen, test or tuple(Test), image, namespace, _sandbox(client, kubeconfig))
    planned.check(snapshot)
    if (traffic or kill_replica) and len(chosen) > 1:
        raise BulkheadError(
            f"--url and --kill-replica are for one reservation. Pass one, like --reservation {chosen[0]}."
        )
    if kill_replica and Test.REPLICA not in planned.tests:
        raise BulkheadError("--kill-replica is part of the replica test. Add --test replica.")
    victim = real_replica.choose(snapshot, chosen[0], kill_replica) if kill_replica else None
    planned = replace(planned, traffic=traffic, victim=victim)
    if not yes:
        err.print(_warning(planned), soft_wrap=True)
        options.confirm("Run the drill?", yes)
    if victim:
        options.confirm(f"Kill {victim.key}, a real replica? The requests that it is serving will fail.", yes)
    if traffic:
        probe(traffic.traffic.load)
    client.on_warning = lambda _: None  # The drill's pods break rules on purpose.
    printer = Printer(out if output is Format.TEXT else err, name_reservations=len(chosen) > 1)
    try:
        report = planned.run(printer)
    except KeyboardInterrupt:
        err.print("Interrupted. The drill has removed all that it made.")
        raise
    printer.conclude(report, output, traffic, html_path)


class Printer:
    def __init__(self, console: Console, *, name_reservations: bool = False) -> None:
        self.console, self.name_reservations = console, name_reservations

    def began(self, test: Test, title: str, reservation: str) -> None:
        heading = f"{list(Test).index(test) + 1}. {title}" + (f" ({reservation})" if self.name_reservations else "")
        self.console.print(heading, style="bold", soft_wrap=True)

    def checked(self, check: Check) -> None:
        self._line(
            check.outcome,
            f"{check.seconds:5.1f} s",
            Text.assemble(check.claim, (f": {printable(check.evidence)}", "dim")),
        )

    def ended(self, result: DrillResult) -> None:
        if result.reason:
            self._line(result.outcome, " " * 7, Text(printable(result.reason)))
        self.console.print()

    def conclude(
        self, report: Report, output: Format, traffic: TrafficTest | None = None, html_path: Path | None = None
    ) -> None:
        counts = ", ".join(f"{report.count(outcome)} {outcome.value}" for outcome in Outcome if report.count(outcome))
        tested = report.passed or report.count(Outcome.FAILED)
        verdict = "passed" if report.passed else "FAILED" if tested else "could test nothing"
        style = "bold green" if report.passed else "bold red"
        summary = f"The drill {verdict}: {counts}, in {report.seconds:.0f} s."
        self.console.print(summary, style=style)
        if output is not Format.TEXT:
            emit(report.to_json() | ({"traffic": traffic.to_json()} if traffic else {}), output)
        if html_path:
            html.write(page(report, summary, traffic), html_path)
            err.print(f"Wrote {printable(str(html_path))}", soft_wrap=True)
        if not report.passed:
            raise typer.Exit(1)

    def _line(self, outcome: Outcome, time: str, text: Text) -> None:
        hanging(self.console, Text.assemble("  ", _MARKS[outcome], (f" {time}  ", "dim")), text)


def _warning(planned: Drill) -> str:
    lines = [
        f"This drills {some(planned.reservations)} on {planned.client.configuration.host}.",
        "  - For a minute or so, its pods take the reservation's free GPUs, the spare and one team's free quota.",
        "  - It evicts and preempts nobody, and gives way if a real serving pod starts to wait.",
    ]
    if {Test.BORROW, Test.SPIKE}.intersection(planned.tests):
        lines.append("  - Where a reservation lends, it borrows a node, as two made-up users with the shipped roles.")
    if planned.traffic:
        load = planned.traffic.traffic.load
        lines.append(
            f"  - It sends requests to {printable(load.url)}, {load.qps:g} a second on top of real traffic, "
            f"until it ends or for {MOST_SECONDS // 60} minutes."
        )
    if planned.victim:
        lines.append(f"  - Of your own pods, it kills {planned.victim.key}, which its controller then replaces.")
    if planned.sandbox and Test.NODE in planned.tests:
        lines.append("  - In this sandbox it kills and revives a node, so nodes may change pools.")
    return "\n".join([*lines, "  - It removes all that it makes, and all that an earlier drill left."])


def _sandbox(client: Client, kubeconfig: Path | None) -> Sandbox | None:
    """The sandbox on this machine that the client talks to."""
    for path in filter(None, str(kubeconfig or os.environ.get("KUBECONFIG", "")).split(os.pathsep)):
        sandbox = Sandbox(Path(path).resolve().parent)
        simulated = sandbox.process("kubelets").running
        if simulated and sandbox.client.configuration.host == client.configuration.host:
            return sandbox
    return None
