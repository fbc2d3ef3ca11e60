"""Records what the operator did: as Events, as audit lines in the log, and in the counters.

Events are posted from a thread of their own, so that none delays a reclaim. One that cannot be posted is dropped; the
log line and the status remain.
"""

import logging
import queue
import threading
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from bulkhead.api import names
from bulkhead.api.base import Resource, format_time
from bulkhead.api.borrow import BorrowStatus, BreakGlassBorrow
from bulkhead.api.names import Json
from bulkhead.controller import events
from bulkhead.controller.logs import AUDIT
from bulkhead.controller.metrics import Metrics
from bulkhead.diagnose import published
from bulkhead.diagnose.why import Answer
from bulkhead.kube.client.leader_election import NotLeader
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.planner.plan import Plan
from bulkhead.planner.pod_actions.evictions import finishes_by
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records.actions import NodeAction, NodeChange, PodChange, Recreate, StatusUpdate, Tolerate
from bulkhead.planner.records.evictions import Cause, Eviction
from bulkhead.planner.records.node_claims import NodeClaim
from bulkhead.planner.records.pods import Pod

log, audit = logging.getLogger(__name__), logging.getLogger(AUDIT)

_BACKLOG = 1000
_LONGEST_MESSAGE = 1024


class EventRecorder:
    """Called by the applier after each write."""

    def __init__(self, client: Client, metrics: Metrics) -> None:
        self._client, self._metrics = client, metrics
        self._events: queue.Queue[Json] = queue.Queue(_BACKLOG)
        threading.Thread(target=self._post, name="events", daemon=True).start()

    def flush(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._events.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.01)

    def wrote(self, kind: str, outcome: str) -> None:
        self._metrics.writes.labels(kind, outcome).inc()

    def repaired(self, kind: str, name: str) -> None:
        self._metrics.repairs.labels(kind).inc()
        log.info("put the %s %s back as it should be", kind, name)

    def node_changed(self, change: NodeChange, plan: Plan) -> None:
        name, pools = change.node.name, plan.cluster.pools.by_name
        fields = {"node": name, "step": change.step.value, "from": change.source, "to": change.target}
        log.log(
            logging.DEBUG if change.step is NodeAction.UPDATE else logging.INFO,
            "marked a node",
            extra={"fields": fields},
        )
        if change.step is NodeAction.SWAP:
            self._announce_finishing(change, plan)
        if change.step is NodeAction.REPAIR and (pool := pools.get(change.target or "")):
            self._metrics.repairs.labels("Node").inc()
            event = events.Event("DriftRepaired", f"Put back the labels and taints of {name}.", warning=True)
            self._enqueue(_reference(pool.obj), event)

    def _announce_finishing(self, change: NodeChange, plan: Plan) -> None:
        """Tell each pod on a node that has just been reserved how long it has."""
        state, pool = change.managed.state, plan.cluster.pools.by_name.get(change.target or "")
        if state and state.finishing and state.enforced_at and isinstance(pool, Reservation):
            until = format_time(finishes_by(pool, state.enforced_at))
            message = (
                f"The node {change.node.name} is now reserved for {pool.name}. This pod may run until {until}, unless "
                "serving needs its room sooner."
            )
            for pod in plan.snapshot.pods.get(change.node.name, ()):
                if pod.uid in state.preexisting:
                    self._enqueue(_pod_reference(pod), events.Event("Finishing", message, warning=True))

    def evicted(self, eviction: Eviction, plan: Plan) -> None:
        pod, cause = eviction.pod, eviction.cause
        self._metrics.evictions.labels(eviction.pool, cause.value).inc()
        fields = {"event": "Evicted", "namespace": pod.namespace, "pod": pod.name, "node": pod.node}
        details = {
            "reservation": eviction.pool,
            "cause": cause.value,
            "for": eviction.beneficiary,
            "graceSeconds": eviction.grace,
        }
        audit.info("%s", eviction.message, extra={"fields": fields | details})
        self._enqueue(_pod_reference(pod), events.Event("Evicted", f"{cause.value}: {eviction.message}", warning=True))
        if cause is Cause.INTRUDER and (pool := plan.cluster.pools.by_name.get(eviction.pool)):
            event = events.Event("IntruderEvicted", f"Evicted {pod.key} from {pod.node}.", warning=True)
            self._enqueue(_reference(pool.obj), event)

    def pod_changed(self, change: PodChange) -> None:
        if isinstance(change, Recreate):
            event = events.Event("WaitingPodDeleted", f"Deleted the pod before it had a node. {change.message}")
        elif isinstance(change, Tolerate) and change.pools:
            event = events.Event("TolerationAdded", f"Let the pod into {', '.join(change.pools)}. {change.message}")
        else:
            return
        fields = {"event": event.reason, "namespace": change.pod.namespace, "pod": change.pod.name}
        audit.info("%s", event.message, extra={"fields": fields})
        self._enqueue(_pod_reference(change.pod), event)

    def explained(self, pod: Pod, answer: Answer) -> None:
        event = events.Event(published.REASON, published.message(answer))
        self._enqueue(_pod_reference(pod), event, published.annotations(answer))

    def node_claim_deleted(self, claim: NodeClaim) -> None:
        fields = {"event": "NodeClaimDeleted", "nodeClaim": claim.name, "node": claim.node}
        audit.info("Another node has taken its place, and it would soon expire.", extra={"fields": fields})

    def status_updated(self, update: StatusUpdate) -> None:
        resource, status = update.obj, update.status
        for event in events.of_update(update):
            self._enqueue(_reference(resource), event)
            if isinstance(resource, BreakGlassBorrow) and isinstance(status, BorrowStatus):
                audit.info("%s", event.message, extra={"fields": {"event": event.reason} | _record(resource, status)})
            else:
                log.info("%s", event.message, extra={"fields": {"event": event.reason, "pool": resource.name}})
        if isinstance(resource, BreakGlassBorrow) and isinstance(status, BorrowStatus):
            self._metrics.reported(resource, status)

    def _enqueue(self, about: Json, event: events.Event, annotations: Mapping[str, str] | None = None) -> None:
        now = format_time(datetime.now(UTC).replace(microsecond=0))
        name = f"{about['name'][:200].rstrip('.-')}.{time.time_ns():x}"
        body = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name, "namespace": about.get("namespace", "default"), "annotations": annotations},
            "involvedObject": about,
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message[:_LONGEST_MESSAGE],
            "source": {"component": names.MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            self._events.put_nowait(body)
        except queue.Full:
            log.debug("dropped an Event: too many wait")

    def _post(self) -> None:
        while True:
            try:
                self._client.create(self._events.get())
            except (ApiError, NotLeader) as error:
                log.debug("dropped an Event: %r", error)
            self._events.task_done()


def _pod_reference(pod: Pod) -> Json:
    return {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}


def _reference(resource: Resource) -> Json:
    meta = resource.metadata
    about = {"apiVersion": resource.api_version, "kind": resource.kind, "name": meta.name, "uid": meta.uid}
    return about | ({"namespace": meta.namespace} if meta.namespace else {})


def _record(borrow: BreakGlassBorrow, status: BorrowStatus) -> Json:
    """The fields of a borrow's audit line. Each line repeats who, what and when."""
    approval, revocation, ended = status.approval, status.revocation, status.loans != borrow.status.loans
    record = {
        "namespace": borrow.namespace,
        "borrow": borrow.name,
        "uid": borrow.metadata.uid,
        "reservation": borrow.spec.reservation,
        "phase": status.phase.value,
        "gpus": status.gpus or borrow.spec.gpus,
        "reason": borrow.spec.reason,
        "requestedBy": borrow.spec.requested_by,
        "decision": approval and approval.decision,
        "decidedBy": approval and approval.by,
        "revokedBy": revocation and revocation.by,
        "nodes": list(status.loans[-1].nodes if ended else status.nodes) or None,
        "expiresAt": status.expires_at and format_time(status.expires_at),
        "reclaimSeconds": status.loans[-1].reclaim_seconds if ended else None,
    }
    return {key: value for key, value in record.items() if value is not None}
