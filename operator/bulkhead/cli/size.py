"""`bulkhead size`: the commands that work out a pool from evidence. None of them needs a cluster."""

import typer

from bulkhead.cli import size_burst, size_inference, size_memory, size_mix, size_plan

size = typer.Typer(name="size", no_args_is_help=True, help="Work out the split from evidence, with no cluster.")
for module in (size_inference, size_memory, size_burst, size_mix, size_plan):
    size.add_typer(module.app)

app = typer.Typer()
app.add_typer(size)
