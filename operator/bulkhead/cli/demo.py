"""`bulkhead demo`: a sandbox, a partition and the drill, with the node map after each step."""

from datetime import UTC, datetime

import typer
from rich.text import Text

from bulkhead.api.conditions import Type
from bulkhead.cli import node_map
from bulkhead.cli.drill import Printer
from bulkhead.cli.output import Format, Output, err, out
from bulkhead.cli.sandbox import Dra, Kubernetes
from bulkhead.diagnose.status import overview
from bulkhead.drill import partition
from bulkhead.drill.results import Check, DrillResult
from bulkhead.drill.run import Drill
from bulkhead.kube.cache import snapshot
from bulkhead.kube.client.rest import Client
from bulkhead.planner.plan import plan
from bulkhead.sandbox import devices
from bulkhead.sandbox.cluster import Sandbox
from bulkhead.sandbox.processes import wait
from bulkhead.sandbox.programs import DEFAULT_KUBERNETES

app = typer.Typer()

_MOST_LAG = 3


@app.command()
def demo(
    kubernetes: Kubernetes = DEFAULT_KUBERNETES,
    dra: Dra = False,
    output: Output = Format.TEXT,
) -> None:
    """Start a sandbox, split its GPUs, run the drill on it, and take it down again."""
    with Sandbox.start(kubernetes=kubernetes, dra=dra, progress=lambda step: err.print(step, style="dim")) as sandbox:
        partition.apply(sandbox.client, devices.DRIVER if dra else None)
        printer = _Illustrated(sandbox.client) if output is Format.TEXT else Printer(err)
        report = Drill(sandbox.client, [partition.RESERVATION.name], sandbox=sandbox).run(printer)
    printer.conclude(report, output)
    if output is Format.TEXT:
        out.print("The sandbox is gone. For one of your own: bulkhead sandbox up --dir rehearsal", style="dim")


class _Illustrated(Printer):
    def __init__(self, client: Client) -> None:
        super().__init__(out)
        self.client = client
        out.print()
        out.print(Text("The partition", "bold"))
        out.print(partition.STORY)
        node_map.legend()
        self._draw()

    def checked(self, check: Check) -> None:
        super().checked(check)
        if check.scene:
            self._draw()

    def ended(self, result: DrillResult) -> None:
        if result.reason:
            super().ended(result)
        else:
            self._draw()

    def _draw(self) -> None:
        wait(self._status_is_current, _MOST_LAG)
        now = datetime.now(UTC)
        out.print()
        node_map.show(overview(snapshot.read(self.client), now), now, brief=True)
        out.print()

    def _status_is_current(self) -> bool:
        """The map is drawn from the pods of this moment, and the operator's status follows them a moment later."""
        step = plan(snapshot.read(self.client), datetime.now(UTC))
        stale = (
            pool.status.holds(Type.FAILOVER_READY) != pool.obj.status.holds(Type.FAILOVER_READY) for pool in step.pools
        )
        return not step.nodes and not any(stale)
