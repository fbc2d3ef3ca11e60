"""The replica test on one of the user's own replicas, which the drill kills only when it is asked to."""

from collections.abc import Iterator
from datetime import UTC, datetime

from bulkhead.api.conditions import count, some
from bulkhead.api.names import Json
from bulkhead.drill import pods
from bulkhead.drill.results import Check, Failed, Skipped, judged
from bulkhead.drill.scenario import Scenario
from bulkhead.drill.view import View
from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.kube.client import kinds
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.records.snapshot import Snapshot

_COLD_START = 600
"""The seconds that the replacement gets to load its model."""
_REVISIONS = ("pod-template-hash", "controller-revision-hash")


def choose(snapshot: Snapshot, reservation: str, name: str) -> Pod:
    """The serving pod of this name, or the first of the workload of this name."""
    view = View(snapshot, reservation, "", datetime.now(UTC))
    serving = sorted((pod for pod in view.serving() if pod.workload), key=lambda pod: pod.key)
    named = [pod for pod in serving if name in (pod.name, pod.key, pod.workload, f"{pod.namespace}/{pod.workload}")]
    if len({pod.namespace for pod in named}) > 1:
        raise BulkheadError(
            f"several namespaces have {values.quoted(name)}. Write it like {named[0].namespace}/{name}."
        )
    if not named:
        known = some({pod.workload for pod in serving}, 10) if serving else "none"
        raise BulkheadError(
            f"--kill-replica {values.quoted(name)} is no pod or workload that serves on {reservation} and has a "
            f"controller to replace it. Its workloads are: {known}."
        )
    return named[0]


def _owners(pod: Json) -> set[str]:
    return {owner["uid"] for owner in pod["metadata"].get("ownerReferences", ())}


def replica(scenario: Scenario, victim: Pod) -> Iterator[Check]:
    client, view = scenario.client, scenario.look()
    scenario.server()
    if scenario.fill():
        view = scenario.look()
    size = victim.gpus(view.resource)
    if not (roomy := {node.name for node in view.nodes if view.free(node) >= size}):
        raise Failed(f"No node of {scenario.name} has {count(size, 'GPU')} free, so the drill spared {victim.key}.")
    if roomy <= view.fragile():
        raise Skipped(f"A replacement could preempt somebody else's pod on {some(roomy)}.")
    live = client.find(kinds.POD, victim.name, victim.namespace)
    if not live or live["metadata"]["uid"] != victim.uid:
        raise Skipped(f"The pod {victim.key} is gone, and the drill kills no other.")
    labels = ",".join(
        f"{key}={value}" for key, value in live["metadata"].get("labels", {}).items() if key in _REVISIONS
    )

    def fellows() -> list[Json]:
        return [pod for pod in client.items(kinds.POD, victim.namespace, labels=labels) if _owners(pod) & _owners(live)]

    before = {pod["metadata"]["uid"] for pod in fellows()}
    client.delete(kinds.POD, victim.name, victim.namespace, uid=victim.uid, grace=1)
    yield judged(True, "A real replica is killed", f"{victim.key} held {count(size, 'GPU')} on {victim.node}")
    replacement = scenario.resources.until(
        lambda: next((pod for pod in fellows() if pod["metadata"]["uid"] not in before and pods.is_ready(pod)), None),
        lambda: f"no replacement for {victim.key} was Ready.",
        _COLD_START,
    )
    node = pods.node_of(replacement)
    yield judged(
        node in {member.name for member in view.nodes},
        "The reservation absorbs it",
        f"{replacement['metadata']['name']} is Ready on {'the spare node ' * (node in view.spares)}{node}",
    )
