"""`bulkhead doctor`: is this cluster fit for Bulkhead, and is Bulkhead well on it?"""

from dataclasses import asdict
from textwrap import indent

import typer
from rich.text import Text

from bulkhead.api.conditions import count
from bulkhead.api.names import Json
from bulkhead.cli import contexts
from bulkhead.cli.options import As, Kubeconfig, Namespace, connect
from bulkhead.cli.output import Format, Output, emit, out, printable
from bulkhead.diagnose.doctor.checks import Diagnosis, examine
from bulkhead.diagnose.doctor.findings import Result

app = typer.Typer()

_STYLES = {Result.OK: "green", Result.WARN: "bold yellow", Result.FAIL: "bold red"}


@app.command()
def doctor(
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: contexts.Contexts = None,
    all_contexts: contexts.AllContexts = False,
    timeout: contexts.Timeout = contexts.DEFAULT_TIMEOUT,
    namespace: Namespace = None,
    user: As = None,
) -> None:
    """Check versions, policy support, DaemonSets, RBAC and the operator, and give each fix. Exits 1 on a failure."""
    selection = contexts.Selection(kubeconfig, context, all_contexts, user, timeout)
    if selection.is_several:
        answers = selection.ask(lambda client: list(examine(client, namespace)))
        raise typer.Exit(0 if _show_several(answers, output) else 1)
    checks = []
    for check in examine(connect(kubeconfig, selection.only_context, user), namespace):
        checks.append(check)
        if output is Format.TEXT:
            _print(check)
    if output is not Format.TEXT:
        emit(_to_json(checks), output)
    raise typer.Exit(0 if _is_healthy(checks) else 1)


def _show_several(answers: list[contexts.ContextAnswer[list[Diagnosis]]], output: Format) -> bool:
    """True if every cluster is healthy. As text, the checks that pass are only counted."""
    healthy = all(answer.value is not None and _is_healthy(answer.value) for answer in answers)
    if output is not Format.TEXT:
        emit({"healthy": healthy, "clusters": [answer.to_json(_to_json) for answer in answers]}, output)
        return healthy
    for answer in answers:
        answer.print_heading()
        if answer.value is not None:
            faults = [check for check in answer.value if check.result is not Result.OK]
            for check in faults:
                _print(check, margin="  ")
            passed = count(len(answer.value) - len(faults), "other check" if faults else "check")
            out.print(Text.assemble(("  ok    ", _STYLES[Result.OK]), passed))
    return healthy


def _is_healthy(checks: list[Diagnosis]) -> bool:
    return all(check.result is not Result.FAIL for check in checks)


def _to_json(checks: list[Diagnosis]) -> Json:
    return {"healthy": _is_healthy(checks), "checks": [asdict(check) for check in checks]}


def _print(check: Diagnosis, margin: str = "") -> None:
    verdict = (f"{margin}{check.result.value:<6}", _STYLES[check.result])
    out.print(Text.assemble(verdict, (f"{check.name}: ", "bold"), printable(check.message)), soft_wrap=True)
    if check.fix:
        out.print(indent(printable(check.fix), margin + " " * 6), soft_wrap=True)
