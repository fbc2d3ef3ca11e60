"""kubectl's flags, which every cluster command takes."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from bulkhead.cli.output import err, warn
from bulkhead.errors import BulkheadError
from bulkhead.kube.client.rest import Client

PANEL = "Cluster"

Kubeconfig = Annotated[Path | None, typer.Option("--kubeconfig", help="The kubeconfig file.", rich_help_panel=PANEL)]
Context = Annotated[str | None, typer.Option("--context", help="The kubeconfig context.", rich_help_panel=PANEL)]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="The namespace.", rich_help_panel=PANEL)]
As = Annotated[str | None, typer.Option("--as", help="The user to impersonate.", rich_help_panel=PANEL)]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


def connect(kubeconfig: Path | None, context: str | None, user: str | None = None) -> Client:
    client = Client.connect(kubeconfig, context)
    client.on_warning = warn
    return client.acting_as(user) if user else client


def confirm(question: str, yes: bool) -> None:
    """Go on only if the user agrees. The question goes to standard error, so that `-o json` stays clean."""
    if yes:
        return
    err.print(f"{question} [y/N] ", end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BulkheadError("not confirmed, so nothing was changed. Answer y, or pass --yes.")
