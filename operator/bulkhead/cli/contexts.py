"""Asks several clusters one question, in parallel and within a time limit."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Generic, TypeVar

import typer
from rich.text import Text

from bulkhead.api.conditions import some
from bulkhead.api.names import Json
from bulkhead.cli.options import PANEL
from bulkhead.cli.output import out, printable, warn
from bulkhead.errors import BulkheadError
from bulkhead.kube.client.kubeconfig import connectors
from bulkhead.kube.client.rest import Client

T = TypeVar("T")

Contexts = Annotated[
    list[str] | None,
    typer.Option("--context", help="The kubeconfig context. Repeat it for several clusters.", rich_help_panel=PANEL),
]
AllContexts = Annotated[
    bool, typer.Option("--all-contexts", help="Ask every context of the kubeconfig.", rich_help_panel=PANEL)
]
Timeout = Annotated[
    int,
    typer.Option(
        "--context-timeout",
        min=1,
        max=3600,
        metavar="SECONDS",
        help="How long each of several clusters has to answer.",
        rich_help_panel=PANEL,
    ),
]
DEFAULT_TIMEOUT = 30
_GRACE = 0.5
"""Further seconds in which a request or a credential plugin that has timed out can report its own error."""


@dataclass(frozen=True, slots=True)
class ContextAnswer(Generic[T]):
    """What one context answered, or why it did not."""

    context: str
    value: T | None = None
    error: str = ""

    def to_json(self, fields: Callable[[T], Json]) -> Json:
        return {"context": self.context} | ({"error": self.error} if self.value is None else fields(self.value))

    def print_heading(self) -> None:
        failure = Text.assemble(("  error: ", "bold red"), printable(self.error)) if self.error else ""
        out.print(Text.assemble((printable(self.context), "bold underline"), failure), soft_wrap=True)


@dataclass(frozen=True, slots=True)
class Selection:
    """The clusters and the user that a command's flags name."""

    kubeconfig: Path | None
    contexts: Sequence[str] | None
    all_contexts: bool
    user: str | None
    timeout: int

    def __post_init__(self) -> None:
        if self.all_contexts and self.contexts:
            raise typer.BadParameter("pass either --all-contexts or --context, not both.")

    @property
    def is_several(self) -> bool:
        return self.all_contexts or len(set(self.contexts or ())) > 1

    @property
    def only_context(self) -> str | None:
        return self.contexts[0] if self.contexts else None

    def ask(self, question: Callable[[Client], T]) -> list[ContextAnswer[T]]:
        """One answer for each context, in order. The threads are daemons, so one that is stuck delays nothing."""
        known = connectors(self.kubeconfig, self.timeout)
        if unknown := set(self.contexts or ()) - known.keys():
            raise BulkheadError(f"the kubeconfig has no context named {some(unknown)}. It has {some(known, 20)}.")
        late = f"no answer within {self.timeout} s. If the cluster is large or far, raise --context-timeout."
        answers: dict[str, ContextAnswer[T]] = {
            name: ContextAnswer(name, error=late) for name in self.contexts or known
        }

        def ask_one(name: str) -> None:
            try:
                client = Client(known[name](), self.timeout)
                client.on_warning = lambda message: warn(f"{name}: {message}")
                answers[name] = ContextAnswer(name, question(client.acting_as(self.user) if self.user else client))
            except BulkheadError as error:
                answers[name] = ContextAnswer(name, error=str(error).partition("\n")[0])
            except Exception as error:  # one cluster's strange answer must not hide the others'
                answers[name] = ContextAnswer(name, error=f"its answer could not be read: {error!r}")

        threads = [threading.Thread(target=ask_one, args=(name,), daemon=True) for name in answers]
        deadline = time.monotonic() + self.timeout + _GRACE
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        return list(answers.values())
