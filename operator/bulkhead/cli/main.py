"""The entry point. Only the module of the command in use is imported, which keeps the operator small."""

import gc
import io
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup, TyperOption

from bulkhead import __version__
from bulkhead.cli.output import fail
from bulkhead.errors import BulkheadError

# Each module has a Typer named `app` that holds the commands listed for it.
_MODULES: dict[str, tuple[str, ...]] = {
    "demo": ("demo",),
    "sandbox": ("sandbox",),
    "run": ("run",),
    "init": ("init",),
    "status": ("status",),
    "why": ("why",),
    "plan": ("plan", "snapshot"),
    "borrow": ("borrow", "extend", "approve", "deny", "revoke"),
    "drill": ("drill",),
    "overlap": ("overlap",),
    "doctor": ("doctor",),
    "uninstall": ("uninstall",),
    "size": ("size",),
    "report": ("report",),
}
_HELP = ["-h", "--help"]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Split a GPU cluster into reserved inference pools and training burst pools, size the split, and prove it."""


class _Root(TyperGroup):
    """Typer's help would print `<bool>` after each flag, as if the flag took a value."""

    def make_context(self, *args: Any, **kwargs: Any) -> Any:
        _hide_flag_types(self)
        return super().make_context(*args, **kwargs)


def _hide_flag_types(command: Any) -> None:
    for parameter in command.get_params(typer.Context(command, help_option_names=_HELP)):
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    for subcommand in getattr(command, "commands", {}).values():
        _hide_flag_types(subcommand)


def build(command: str | None = None) -> typer.Typer:
    app = typer.Typer(
        cls=_Root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": _HELP},
        callback=_root,
    )
    chosen = [module for module, commands in _MODULES.items() if command in commands]
    for module in chosen or _MODULES:
        try:
            app.add_typer(import_module(f"bulkhead.cli.{module}").app)
        except ModuleNotFoundError:
            if chosen:  # Otherwise the help lists the commands that can run here.
                raise
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows, or the C locale, cannot spell all that we print.
        sys.stdout.reconfigure(encoding="utf-8")
    gc.disable()  # What the imports make lives as long as the process, so collecting it only costs time.
    try:
        app = build(sys.argv[1] if len(sys.argv) > 1 else None)
        gc.freeze()
        gc.enable()
        app(prog_name="bulkhead")
    except BulkheadError as error:
        fail(str(error))
    except ModuleNotFoundError as error:
        fail(
            f"this command needs the Python module {error.name}, which is not installed. The operator's image has "
            "only what `bulkhead run` needs. For every command, run `pip install .` in a checkout of Bulkhead."
        )
