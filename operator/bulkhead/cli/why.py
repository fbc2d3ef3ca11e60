"""`bulkhead why`: why a pod waits."""

from collections.abc import Sequence
from datetime import UTC, datetime
from textwrap import indent
from typing import Annotated

import typer
from rich.text import Text

from bulkhead.api.conditions import count
from bulkhead.api.names import Json
from bulkhead.cli import options, reading
from bulkhead.cli.output import Format, Output, emit, out, printable
from bulkhead.cli.prose import hanging
from bulkhead.diagnose import published
from bulkhead.diagnose.subject import Target, evident, scheduler_says
from bulkhead.diagnose.why import HAS_ROOM, Answer, refused, waiting
from bulkhead.errors import BulkheadError
from bulkhead.kube import controllers, kinds, records, workloads
from bulkhead.kube.client import ApiError, Client
from bulkhead.planner.pods import Pod

app = typer.Typer()


@app.command()
def why(
    name: Annotated[
        str, typer.Argument(metavar="POD", help="A pod, or the workload that makes it: job/NAME, deploy/NAME or NAME.")
    ],
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = None,
    user: options.As = None,
    output: Output = Format.TEXT,
) -> None:
    """Say why a pod waits, or is never created, and what to change."""
    client = options.connect(kubeconfig, context, user)
    namespace, target = namespace or client.namespace, Target.parse(name)
    pod, answer = find(client, namespace, target)
    scheduler = scheduler_says(pod) if pod else ""
    subject = f"{namespace}/{pod['metadata']['name'] if pod else target.name}"
    if output is not Format.TEXT:
        found = {
            "cause": answer.cause,
            "fixes": list(answer.fixes),
            "lines": answer.lines,
            "scheduler": scheduler or None,
        }
        emit({"namespace": namespace, "pod": pod and pod["metadata"]["name"]} | found, output)
        return
    out.print(Text.assemble((printable(subject), "bold"), ": ", printable(answer.cause)), soft_wrap=True)
    if answer.fixes:
        out.print("\nWhat to change", style="bold")
        for fix in answer.fixes:
            sentence, _, command = printable(fix).partition("\n")
            hanging(out, "  - ", sentence)
            if command:
                out.print(Text(indent(command, "      ")), soft_wrap=True)
    if answer.lines:
        out.print(f"\n{indent(printable(answer.lines), '    ')}", soft_wrap=True)
    if scheduler:
        out.print(f"\nThe scheduler says: {printable(scheduler)}", style="dim", soft_wrap=True)


def find(client: Client, namespace: str, target: Target) -> tuple[Json | None, Answer]:
    """The pod that most needs explaining, if there is one, and the answer."""
    if not target.name:
        raise BulkheadError("name a pod, or a workload as job/NAME.")
    if target.kind in (None, "pod") and (pod := client.find(kinds.POD, target.name, namespace)):
        return pod, _explain(client, pod)
    pods = target.pods(client.items(kinds.POD, namespace))
    if refusal := _refusal(client, namespace, target, pods):
        return None, refusal
    if pods:
        return pods[0], _explain(client, pods[0])
    job = client.find(kinds.JOB, target.name, namespace) if target.kind in (None, "job") else None
    if job and job["spec"].get("suspend"):
        fix = f"If Kueue holds it, see `kubectl describe workloads -n {namespace}`. Otherwise set spec.suspend: false."
        return None, Answer("The Job is suspended, so it has no pods.", (fix,))
    raise BulkheadError(
        f"the namespace {namespace} has no pod called {target.name}, and no workload of that name has a pod or a "
        "FailedCreate event. Check -n. A pod that was refused does not exist: name its Job or Deployment."
    )


def _refusal(client: Client, namespace: str, target: Target, pods: Sequence[Json]) -> Answer | None:
    """Why a workload cannot create a pod now. Only where a dry run is not possible does the last Event answer."""
    events = reading.visible(client, kinds.EVENT, namespace, fields="reason=FailedCreate") or []
    if (answer := target.refusal(events, pods)) is None:
        return None
    made = f"It has {count(len(pods), 'pod')}, and can create no more." if pods else "It can create no pod."
    found = (client.find(kind, target.name, namespace) for kind in workloads.CONTROLLERS if target.may_be(kind.name))
    try:
        raw = next((each for each in found if each and "template" in each["spec"]), None)
        if raw:
            client.create(controllers.next_pod(raw, raw["spec"]["template"]), dry_run=True)
    except ApiError as error:
        raw = None
        if not error.transient and not error.by_authorization:
            answer = refused(str(error))
    if raw is None:
        return Answer(f"{made} {answer.cause}", answer.fixes)
    live = [each for each in pods if each["status"]["phase"] in ("Pending", "Running")]
    if len(live) >= raw["spec"].get("replicas", raw["spec"].get("parallelism", 0)):
        return None
    fix = "Its controller tries again after a back-off, of up to 17 minutes. Any change to the workload ends that wait."
    return Answer("Its last attempt was refused, and a pod would be admitted now.", (fix,))


def _explain(client: Client, raw: Json) -> Answer:
    if answer := evident(raw):
        return answer
    snapshot, pod = reading.whole(client), records.pod(raw)
    if pod and (answer := waiting(pod, snapshot, datetime.now(UTC)) if snapshot else _published(client, pod)):
        return answer
    if not scheduler_says(raw):
        return Answer(f"The scheduler {raw['spec']['schedulerName']} has not tried to place it yet.")
    if snapshot and pod:
        return HAS_ROOM
    fix = (
        "Try again in a minute: the operator answers in an Event, which you need the right to list. If none comes, "
        "someone who may list all nodes and pods can run this command."
    )
    return Answer("The scheduler has found it no node.", (fix,))


def _published(client: Client, pod: Pod) -> Answer | None:
    """The operator's answer, for a user who may read only the pod's namespace."""
    unbound = reading.visible(client, kinds.POD, pod.namespace, fields="spec.nodeName=") or []
    events = reading.visible(client, kinds.EVENT, pod.namespace, fields=f"reason={published.REASON}") or []
    return published.read(pod, filter(None, map(records.pod, unbound)), events)
