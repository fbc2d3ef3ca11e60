"""`bulkhead why`: why a pod waits."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from textwrap import indent
from typing import Annotated, NamedTuple

import typer
from rich.text import Text

from bulkhead.api.conditions import count
from bulkhead.api.names import Json
from bulkhead.cli import options, reading
from bulkhead.cli.output import Format, Output, emit, out, printable
from bulkhead.cli.prose import hanging
from bulkhead.diagnose import published
from bulkhead.diagnose.recorded import recorded, related
from bulkhead.diagnose.subject import Target, evident, missing_pods, scheduler_says, without_pods
from bulkhead.diagnose.why import HAS_ROOM, Answer, refused, waiting
from bulkhead.errors import BulkheadError
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.parse import controllers, next_pods, records, workloads
from bulkhead.planner.records.pods import Pod

app = typer.Typer()

_BACK_OFF = "Its controller tries again after a back-off, of up to 17 minutes. A change to the workload ends that wait."


class Finding(NamedTuple):
    """The answer, with the pod or else the workload that it is about."""

    answer: Answer
    pod: Json | None = None
    workload: Json | None = None
    pods: Sequence[Json] = ()
    """All the workload's pods."""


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
    """Say why a pod waits, is not ready or is never created, and what to change. Of a workload, the worst pod."""
    client = options.connect(kubeconfig, context, user)
    namespace, target = namespace or client.namespace, Target.parse(name)
    finding = find(client, namespace, target)
    pod, answer, lines = finding.pod, finding.answer, _recorded(client, namespace, target, finding)
    scheduler = scheduler_says(pod) if pod else ""
    subject = f"{namespace}/{pod['metadata']['name'] if pod else target.name}"
    if output is not Format.TEXT:
        found = {
            "cause": answer.cause,
            "fixes": list(answer.fixes),
            "lines": answer.lines,
            "scheduler": scheduler or None,
            "recorded": lines,
        }
        emit({"namespace": namespace, "pod": pod and pod["metadata"]["name"]} | found, output)
        return
    out.print(Text.assemble((printable(subject), "bold"), ": ", printable(answer.cause)), soft_wrap=True)
    live = [other for other in map(records.pod, finding.pods) if other and not other.deletion_timestamp]
    if pod and len(live) > 1:
        ready = sum(other.readiness.ready for other in live)
        out.print(f"Ready: {ready:,} of the {len(live):,} pods of {printable(target.name)}.", soft_wrap=True)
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
    if lines:
        out.print("\nWhat Kubernetes recorded", style="bold")
        for line in lines:
            hanging(out, "  - ", printable(line))


def find(client: Client, namespace: str, target: Target) -> Finding:
    if not target.name:
        raise BulkheadError("name a pod, or a workload as job/NAME.")
    if target.kind in (None, "pod") and (pod := client.find(kinds.POD, target.name, namespace)):
        return Finding(_explain(client, pod, _nodes_down(client, [pod])), pod)
    pods, raw = target.pods(client.items(kinds.POD, namespace)), _workload(client, namespace, target)
    if refusal := _refusal(client, namespace, target, raw, pods):
        return Finding(refusal, None, raw)
    if pods:
        worst = target.pods(pods, down := _nodes_down(client, pods))[0]
        return Finding(_explain(client, worst, down), worst, raw, pods)
    if raw:
        return Finding(without_pods(raw), None, raw)
    raise BulkheadError(
        f"the namespace {namespace} has no pod called {target.name}, and no workload of that name has a pod or a "
        "FailedCreate event. Check -n. A pod that was refused does not exist: name its Job or Deployment."
    )


def _nodes_down(client: Client, pods: Sequence[Json]) -> set[str]:
    """The pods' nodes that are gone or not Ready. Empty for a user who may not list nodes."""
    bound = {name for pod in pods if (name := pod["spec"].get("nodeName"))}
    only = f"metadata.name={min(bound)}" if len(bound) == 1 else ""
    if not bound or (nodes := reading.visible(client, kinds.NODE, fields=only)) is None:
        return set()
    return bound - {node.name for node in map(records.node, nodes) if node.ready}


def _recorded(client: Client, namespace: str, target: Target, finding: Finding) -> list[str]:
    """Nothing for a pod that is ready. Bulkhead's own Events are left out, since the answer is what they say."""
    pod, subject = finding.pod, finding.pod or finding.workload
    if subject is None or (pod and records.condition_of(pod, "Ready").get("status") == "True"):
        return []
    if pod is None:
        events = reading.visible(client, kinds.EVENT, namespace, fields="type=Warning") or []
        return recorded(subject, (event for event in events if target.is_(event["involvedObject"])))
    selectors = [f"involvedObject.kind={kind},involvedObject.name={name}" for kind, name in sorted(related(pod))]
    selectors.append(f"involvedObject.uid={pod['metadata']['uid']},reason!={published.REASON}")
    listed = (reading.visible(client, kinds.EVENT, namespace, fields=selector) or () for selector in selectors)
    repeated = scheduler_says(pod)
    return recorded(pod, (event for events in listed for event in events if event.get("message") != repeated))


def _workload(client: Client, namespace: str, target: Target) -> Json | None:
    """The controller of that name, if it is of a known kind and the user may read it."""
    for kind in (*workloads.CONTROLLERS, *controllers.OPTIONAL):
        try:
            if target.may_be(kind.name) and (raw := client.find(kind, target.name, namespace)):
                return raw
        except ApiError as error:
            if not error.by_authorization:
                raise
    return None


def _refusal(client: Client, namespace: str, target: Target, raw: Json | None, pods: Sequence[Json]) -> Answer | None:
    """Why a workload cannot create a pod now. Only where a dry run cannot tell does the last Event answer."""
    events = reading.visible(client, kinds.EVENT, namespace, fields="reason=FailedCreate") or []
    answer = target.refusal(events, pods)
    missing = missing_pods(raw, pods) if raw else []
    # A rollout's surge may be refused while the workload has all its replicas.
    template = raw["spec"].get("template") if raw and answer else None
    if tried := missing or ([next_pods.of_workload(raw)] if raw and template else []):
        try:
            for attempt in tried:
                client.create(attempt, dry_run=True)
        except ApiError as error:
            if error.by_webhook or not (error.transient or error.by_authorization):
                answer = refused(str(error))
        else:
            if not (answer and missing):
                return None
            # A dry run of the pod creates no claim, and lacks the name and labels that its controller would give it.
            if "persistentvolumeclaims" not in answer.cause and " is invalid: " not in answer.cause:
                return Answer("Its last attempt was refused, and a pod would be admitted now.", (_BACK_OFF,))
    made = f"It has {count(len(pods), 'pod')}, and can create no more." if pods else "It can create no pod."
    return answer and Answer(f"{made} {answer.cause}", answer.fixes)


def _explain(client: Client, raw: Json, down: Collection[str]) -> Answer:
    if answer := evident(raw, down):
        return answer
    snapshot, pod = reading.whole(client), records.pod(raw)
    if pod and (answer := waiting(pod, snapshot, datetime.now(UTC)) if snapshot else _published(client, pod)):
        return answer
    if not scheduler_says(raw):
        return Answer(
            f"It has no node, and the scheduler {raw['spec']['schedulerName']} has put no reason in its status."
        )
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
