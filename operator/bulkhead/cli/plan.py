"""`bulkhead plan` and `bulkhead snapshot`: see what a change would do before it is made."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from bulkhead.api.base import format_time
from bulkhead.cli.options import As, Context, Kubeconfig, Namespace, connect
from bulkhead.cli.output import Format, Output, emit, printable, warn
from bulkhead.cli.steps import print_page
from bulkhead.diagnose.plan import saved
from bulkhead.diagnose.plan.changes import preview
from bulkhead.diagnose.plan.manifests import Manifests, read_manifests
from bulkhead.diagnose.plan.page import markdown, page
from bulkhead.errors import BulkheadError
from bulkhead.files import values

app = typer.Typer()

_CHANGES, _HARM = 2, 3
_MOST_YEARS = 10


class PlanFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"
    MARKDOWN = "markdown"


class _UsageIsAnError(TyperCommand):
    """A mistyped flag would exit with 2, which a pipeline takes for a plan with changes."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            error.exit_code = 1
            raise


@app.command(cls=_UsageIsAnError)
def plan(
    files: Annotated[
        list[Path] | None,
        typer.Option("--filename", "-f", help="A YAML or JSON file, a folder of them, or - for stdin."),
    ] = None,
    more: Annotated[list[Path] | None, typer.Argument(metavar="FILE", help="More files, as in -f *.yaml.")] = None,
    snapshot: Annotated[
        Path | None, typer.Option(help="Plan against this file from `bulkhead snapshot`, and ask no cluster.")
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Show the cluster at this later time, such as 2027-03-01T08:00Z. Needs no -f."
        ),
    ] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Also plan to delete the pools that the files lack.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit 3 if the files would do harm, and otherwise 0, changes or not.")
    ] = False,
    output: Annotated[
        PlanFormat, typer.Option("--output", "-o", case_sensitive=False, help="Output format.")
    ] = PlanFormat.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    user: As = None,
) -> None:
    """Show what applying files would change, and write nothing. Exits 0 for no change, 2 for changes, 1 on error."""
    paths = [*(files or ()), *(more or ())]
    if not files and (prune or not at):
        raise BulkheadError("name the files to plan with -f." + ("" if prune else " Or give a time with --at."))
    if snapshot == Path("-") and snapshot in paths:
        raise BulkheadError("-f and --snapshot cannot both read standard input. Save one of them to a file.")
    if snapshot:
        manifests = read_manifests(paths, namespace or "default") if paths else Manifests()
        reading = saved.read_saved(snapshot)
    else:
        client = connect(kubeconfig, context, user)
        manifests = read_manifests(paths, namespace or client.namespace) if paths else Manifests()
        reading = saved.reading_of(saved.take(client))
    if paths and not (manifests.resources or manifests.workloads):
        warn("the files hold no InferenceReservation, BurstPool or BreakGlassBorrow, and no workload.")
    for message in (*manifests.warnings, *reading.warnings):
        warn(message)
    result = preview(reading, manifests, prune=prune, at=_later(at, reading.taken_at) if at else None)
    if output is PlanFormat.TEXT:
        print_page(page(result), whole_names=True)
    elif output is PlanFormat.MARKDOWN:
        print(printable(markdown(page(result))), end="")
    else:
        emit(result.model_dump(mode="json", by_alias=True), Format(output.value))
    if check:
        raise typer.Exit(_HARM if result.harms else 0)
    raise typer.Exit(_CHANGES if result.changed else 0)


def _later(text: str, taken_at: datetime) -> datetime:
    try:
        moment = values.timestamp(text).replace(microsecond=0)
    except ValueError as error:
        raise BulkheadError(f"--at: {error}") from None
    if not taken_at.replace(microsecond=0) <= moment or moment.year > taken_at.year + _MOST_YEARS:
        read_at = format_time(taken_at.replace(microsecond=0))
        raise BulkheadError(f"--at must be after {read_at}, when the cluster was read, and within {_MOST_YEARS} years.")
    return moment


@app.command()
def snapshot(
    output: Output = Format.JSON, kubeconfig: Kubeconfig = None, context: Context = None, user: As = None
) -> None:
    """Print what `plan --snapshot` needs of a cluster. It holds no environment, command, image or address."""
    objects = saved.take(connect(kubeconfig, context, user))
    if output is Format.YAML:
        emit({"apiVersion": "v1", "kind": "List", "items": objects}, output)
    else:
        print(saved.as_json(objects))
