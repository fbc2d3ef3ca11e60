"""`bulkhead run`."""

from datetime import timedelta
from enum import StrEnum
from typing import Annotated

import typer

from bulkhead.api import names
from bulkhead.api.base import parse_duration
from bulkhead.cli import options
from bulkhead.controller import logs
from bulkhead.controller.endpoints import Address
from bulkhead.errors import BulkheadError
from bulkhead.kube.client.rest import Client

app = typer.Typer()


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@app.command()
def run(
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="The operator's own namespace, which holds its Lease.")
    ] = names.DEFAULT_NAMESPACE,
    exempt_namespace: Annotated[
        list[str] | None,
        typer.Option(help=f"A namespace that no rule touches. Repeat it. Default: {', '.join(names.DEFAULT_EXEMPT)}."),
    ] = None,
    lease_duration: Annotated[str, typer.Option(help="How long a standby waits for a silent leader.")] = "15s",
    metrics_address: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve /metrics here.")] = None,
    health_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve /healthz and /livez here.")
    ] = None,
    borrow_retention: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Delete a borrow this long after it finished. By default it is kept."),
    ] = None,
    log_level: Annotated[Level, typer.Option(case_sensitive=False, help="Audit lines are logged at any.")] = Level.INFO,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Run the operator, in or outside a cluster."""
    from bulkhead.controller.process import OperatorProcess, RunSettings  # kopf is slow, and --help needs none

    settings = RunSettings(
        namespace=namespace,
        exempt=frozenset((*(exempt_namespace or names.DEFAULT_EXEMPT), "kube-system", namespace)),
        lease_seconds=_lease_seconds(lease_duration),
        metrics=_address("--metrics-address", metrics_address),
        health=_address("--health-address", health_address),
        borrow_retention=_retention(borrow_retention),
    )
    client = Client.connect(kubeconfig, context)
    logs.configure(log_level.value)
    OperatorProcess(client, settings).run()


def _lease_seconds(text: str) -> float:
    try:
        seconds = parse_duration(text).total_seconds()
    except ValueError as error:
        raise BulkheadError(f"--lease-duration: {error}") from error
    if not 1 <= seconds <= 600:
        raise BulkheadError(f"--lease-duration must be between 1s and 10m, not {text}.")
    return seconds


def _retention(text: str | None) -> timedelta | None:
    if text is None:
        return None
    try:
        span = parse_duration(text)
    except ValueError as error:
        raise BulkheadError(f"--borrow-retention: {error}") from error
    if not timedelta(seconds=1) <= span <= timedelta(hours=999_999):
        raise BulkheadError(f"--borrow-retention must be between 1s and 999999h, not {text}. Leave it out to keep all.")
    return span


def _address(flag: str, text: str | None) -> Address | None:
    if text is None:
        return None
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise BulkheadError(f"{flag} takes HOST:PORT, such as 127.0.0.1:8080, [::1]:8080 or :8080, not {text!r}.")
    return Address(host.strip("[]"), int(port))
