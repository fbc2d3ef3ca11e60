"""`bulkhead uninstall`: take the partition away."""

from collections import defaultdict
from collections.abc import Iterator

import typer

from bulkhead.api.conditions import count, some
from bulkhead.cli.options import As, Context, Kubeconfig, Namespace, Yes, confirm, connect
from bulkhead.cli.output import Format, Output, emit, err, out, printable
from bulkhead.kube.client import installation
from bulkhead.uninstall import Removal, foresee, remove, require_stopped

app = typer.Typer()


@app.command()
def uninstall(
    yes: Yes = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    user: As = None,
) -> None:
    """Remove every pool and borrow, and all that the operator made. Stop the operator first. No pod is disturbed."""
    client = connect(kubeconfig, context, user)
    namespace = namespace or installation.service_account(client)[0]
    require_stopped(client, namespace)
    if not yes and ((foreseen := foresee(client)).objects or foreseen.nodes):
        lines = _lines(foreseen, f"From {client.configuration.host}, this removes:", "It keeps")
        err.print(printable("\n".join(lines)), soft_wrap=True)
        confirm("Training can then take any GPU. Go on?", yes)
    done = remove(client, namespace)
    if output is Format.TEXT:
        out.print(printable("\n".join(_lines(done, "Removed:", "Kept"))), soft_wrap=True)
    else:
        kept = [{"name": kept.what, "nodes": kept.nodes, "neededBy": kept.needed_by} for kept in done.kept]
        removed = [{"kind": kind, "name": name} for kind, name in done.objects]
        emit({"removed": removed, "nodes": done.nodes, "kept": kept}, output)


def _lines(removal: Removal, removes: str, keeps: str) -> Iterator[str]:
    yield removes if removal.objects or removal.nodes else "There was nothing to remove."
    by_kind = defaultdict(list)
    for kind, name in removal.objects:
        by_kind[kind].append(name)
    yield from (f"  {kind}: {some(found)}" for kind, found in by_kind.items())
    if removal.nodes:
        yield f"  Bulkhead's taints, labels and annotations on {count(len(removal.nodes), 'node')}"
    if removal.kept:
        yield f"{keeps} what pods still ask for:"
        for kept in removal.kept:
            what = f"The label {kept.what} on {some(kept.nodes)}" if kept.nodes else f"The priority class {kept.what}"
            yield f"  {what}, for {some(kept.needed_by, 3)}"
        yield "Run `bulkhead uninstall` again once those pods are replaced and no manifest names these."
