"""Options whose values are parsed like cells of a file, and those that name a Prometheus."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import Annotated, Any

import typer

from bulkhead.errors import BulkheadError
from bulkhead.files import values


def option(flag: str, parser: Callable[[str], object], metavar: str, text: str, **more: Any) -> Any:
    """An option whose parser's complaint is shown whole, which Typer would cut down to the value."""

    def parse(value: object) -> object:
        try:
            return parser(value) if isinstance(value, str) else value
        except values.BadValue as error:
            raise BulkheadError(f"{flag}: {error}.") from None

    return typer.Option(flag, parser=parse, metavar=metavar, help=text, **more)


def span(text: str) -> Fraction:
    """Seconds, from one to ten years."""
    seconds = values.duration(text, "s")
    if not 1 <= seconds <= 3650 * 86_400:
        raise values.BadValue(f"{values.quoted(text)} is not between a second and ten years")
    return seconds


def instant(text: str) -> datetime:
    """A date, `now`, or a time ago: `30d` or Grafana's `now-30d`."""
    ago = text.strip().lower().removeprefix("now").removeprefix("-")
    try:
        values.duration(ago or "0s" * bool(text.strip()))
    except values.BadValue:
        return values.timestamp(text)
    return datetime.now(UTC).replace(microsecond=0) - timedelta(seconds=int(values.period(ago or "0s")))


def _header(text: str) -> str:
    name, colon, value = text.partition(":")
    if not (colon and name.strip() and text.isascii() and text.isprintable()):
        raise values.BadValue("write it like 'X-Scope-OrgID: finance'")  # Not quoted back: it may be a secret.
    return f"{name.strip()}:{value.strip()}"


PROMETHEUS = "Prometheus"
Headers = Annotated[
    list[str] | None,
    option(
        "--header",
        _header,
        "'NAME: VALUE'",
        "An HTTP header, such as a tenant. Repeatable.",
        rich_help_panel=PROMETHEUS,
    ),
]
Labels = Annotated[
    list[str] | None,
    typer.Option(
        "--label",
        metavar="NAME=VALUE",
        help="Only series with this label, to choose one cluster. Repeatable.",
        rich_help_panel=PROMETHEUS,
    ),
]


def when(flag: str, default: str) -> Any:
    return option(flag, instant, "DATE", "A date, or a time ago.", show_default=default, rich_help_panel=PROMETHEUS)


def labels(pairs: list[str] | None) -> dict[str, str]:
    """The values of `--label`, by name."""
    for pair in pairs or ():
        if not re.match(r"[A-Za-z_]\w*=", pair, re.ASCII):
            raise BulkheadError(
                f"--label {values.quoted(pair)} is not a label and its value. Write it like cluster=prod."
            )
    return dict(pair.partition("=")[::2] for pair in pairs or ())
