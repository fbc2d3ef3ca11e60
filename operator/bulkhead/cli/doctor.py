"""`bulkhead doctor`: is this cluster fit for Bulkhead, and is Bulkhead well on it?"""

from dataclasses import asdict
from textwrap import indent

import typer
from rich.text import Text

from bulkhead.cli.options import As, Context, Kubeconfig, Namespace, connect
from bulkhead.cli.output import Format, Output, emit, out, printable
from bulkhead.diagnose.doctor.checks import Check, Result, examine

app = typer.Typer()

_STYLES = {Result.OK: "green", Result.WARN: "bold yellow", Result.FAIL: "bold red"}


@app.command()
def doctor(
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    user: As = None,
) -> None:
    """Check versions, policy support, DaemonSets, RBAC and the operator, and give each fix. Exits 1 on a failure."""
    checks = []
    for check in examine(connect(kubeconfig, context, user), namespace):
        checks.append(check)
        if output is Format.TEXT:
            _print(check)
    healthy = all(each.result is not Result.FAIL for each in checks)
    if output is not Format.TEXT:
        emit({"healthy": healthy, "checks": [asdict(each) for each in checks]}, output)
    raise typer.Exit(0 if healthy else 1)


def _print(check: Check) -> None:
    verdict = (f"{check.result.value:<6}", _STYLES[check.result])
    out.print(Text.assemble(verdict, (f"{check.name}: ", "bold"), printable(check.message)), soft_wrap=True)
    if check.fix:
        out.print(indent(printable(check.fix), " " * 6), soft_wrap=True)
