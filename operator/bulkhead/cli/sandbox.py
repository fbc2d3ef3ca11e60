"""`bulkhead sandbox`: a cluster to rehearse on."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from bulkhead.cli.output import err, out, printable
from bulkhead.errors import BulkheadError
from bulkhead.sandbox.cluster import DEFAULT_NODES, Sandbox
from bulkhead.sandbox.nodes_file import read_nodes
from bulkhead.sandbox.programs import DEFAULT_KUBERNETES, KUBERNETES, KUBERNETES_VARIABLE

app = typer.Typer()
sandbox = typer.Typer(no_args_is_help=True, help="Run a real control plane with simulated GPU nodes on this machine.")
app.add_typer(sandbox, name="sandbox")

Directory = Annotated[Path, typer.Option("--dir", help="Where the sandbox keeps its kubeconfig, data and logs.")]
Dra = Annotated[bool, typer.Option("--dra", help="Offer the GPUs as DRA devices of the class gpu.nvidia.com.")]
Kubernetes = Annotated[
    str,
    typer.Option(
        envvar=KUBERNETES_VARIABLE,
        help=f"One of {', '.join(KUBERNETES)}, or a folder with the kube-apiserver, kube-scheduler and "
        "kube-controller-manager of any later version. Mutating policies need 1.34.",
    ),
]
NodeName = Annotated[str, typer.Argument(metavar="NODE", help="The node's name.")]


@sandbox.command()
def up(
    directory: Directory,
    nodes: Annotated[
        int | None, typer.Option(help="How many nodes, gpu-0 onwards, of 8 GPUs each.", show_default=str(DEFAULT_NODES))
    ] = None,
    nodes_file: Annotated[
        Path | None,
        typer.Option(help="The output of `kubectl get nodes -o yaml` or `-o json`, or a CSV of name, gpus, product."),
    ] = None,
    kubernetes: Kubernetes = DEFAULT_KUBERNETES,
    dra: Dra = False,
    no_operator: Annotated[
        bool, typer.Option("--no-operator", help="Install Bulkhead's CRDs and RBAC, but do not run the operator.")
    ] = False,
) -> None:
    """Start a sandbox with Bulkhead installed, and leave it running."""
    if nodes is not None and nodes_file:
        raise BulkheadError("--nodes and --nodes-file both say what the nodes are. Pass only one.")
    if dra and nodes_file:
        raise BulkheadError("--dra makes its own nodes. Use --nodes with it, not --nodes-file.")
    started = Sandbox.start(
        directory,
        nodes=read_nodes(nodes_file) if nodes_file else DEFAULT_NODES if nodes is None else nodes,
        kubernetes=kubernetes,
        dra=dra,
        operator=not no_operator,
        detach=True,
        progress=lambda step: err.print(step, style="dim"),
    )
    lines = [
        "The sandbox is ready. To use it:",
        f"  export KUBECONFIG={_quoted(started.kubeconfig)}",
        f'  export PATH="$PATH":{_quoted(started.kubectl.parent)}  # if you have no kubectl',
    ]
    if no_operator:
        lines += ["To run the operator:", f"  bulkhead run --kubeconfig {_quoted(started.operator_kubeconfig())}"]
    lines += ["To stop it:", f"  bulkhead sandbox down --dir {_quoted(directory)}"]
    _say("\n".join(lines))


@sandbox.command()
def down(directory: Directory) -> None:
    """Stop a sandbox and remove its data. Its logs stay."""
    _say("The sandbox is down." if Sandbox(directory).down() else f"There is no sandbox in {directory}.")


@sandbox.command()
def kill_node(name: NodeName, directory: Directory) -> None:
    """Cut a node's power: it turns NotReady and its pods are stuck."""
    Sandbox.attach(directory).kill_node(name)
    _say(f"{name} is NotReady.")


@sandbox.command()
def revive_node(name: NodeName, directory: Directory) -> None:
    """Bring a killed node back."""
    Sandbox.attach(directory).revive_node(name)
    _say(f"{name} is Ready.")


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))


def _say(text: str) -> None:
    out.print(printable(text), soft_wrap=True)
