"""Takes a pod off its node so that a Job sees a disruption, not a failure of its own."""

import time
from contextlib import suppress
from datetime import UTC, datetime

from bulkhead.api.base import format_time
from bulkhead.kube.cache.store import Store
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.write.pod_writer import JOB_TRACKING
from bulkhead.planner.records.actions import Deadline
from bulkhead.planner.records.evictions import Cause, Eviction

_UNSEEN = 10.0
"""How long the watch may take to show an eviction before it is made again."""
_AFTER_REFUSAL = 1.5


class Evictor:
    """Evicts pods, and remembers for a few seconds which evictions were made or refused."""

    def __init__(self, client: Client, store: Store) -> None:
        self._client, self._store = client, store
        self._quiet_until: dict[tuple[str, bool, bool], float] = {}

    def due(self, evictions: tuple[Eviction, ...]) -> list[Eviction]:
        """The evictions that were neither just made nor just refused, with at most one for each pod."""
        now = time.monotonic()
        self._quiet_until = {key: until for key, until in self._quiet_until.items() if until > now}
        first = {eviction.pod.uid: eviction for eviction in reversed(evictions)}
        return [eviction for eviction in reversed(first.values()) if _key(eviction) not in self._quiet_until]

    def evict(self, eviction: Eviction) -> bool:
        """True if this call started the pod's termination."""
        pod = eviction.pod
        if pod.deletion_timestamp:
            self._delete(eviction)
            return False
        had_no_choice = pod.may_borrow or not pod.loan  # Bulkhead, and not its manifest, put it on the loan.
        if pod.owner_kind == "Job" and had_no_choice and eviction.cause is Cause.RECLAIM:
            self._spare_its_job(eviction)
        options = {"gracePeriodSeconds": eviction.grace, "preconditions": {"uid": pod.uid}}
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options}
        try:
            self._client.request("POST", kinds.POD.path(pod.name, pod.namespace, "eviction"), body)
        except ApiError as error:
            if not _is_refusal(error, eviction):
                raise
            if not eviction.force:
                self._quiet_until[_key(eviction)] = time.monotonic() + _AFTER_REFUSAL
                return False
            self._mark_disrupted(eviction)
            self._delete(eviction)
        for force in (True, False):
            self._quiet_until[pod.uid, force, False] = time.monotonic() + _UNSEEN
        return True

    def shorten(self, deadline: Deadline) -> None:
        pod = deadline.pod
        patch = {"metadata": {"uid": pod.uid}, "spec": {"activeDeadlineSeconds": deadline.seconds}}
        self._store.pods.put(self._client.patch(kinds.POD, pod.name, patch, pod.namespace))

    def _spare_its_job(self, eviction: Eviction) -> None:
        """Keep the eviction out of the Job's backoffLimit. The Job controller does the same when it suspends a Job."""
        pod = eviction.pod
        patch = {"metadata": {"uid": pod.uid, "$deleteFromPrimitiveList/finalizers": [JOB_TRACKING]}}
        with suppress(ApiError):  # The end of a loan does not wait for this.
            self._client.patch(kinds.POD, pod.name, patch, pod.namespace, how="strategic")

    def _mark_disrupted(self, eviction: Eviction) -> None:
        """The condition that the Eviction API would have set."""
        pod = eviction.pod
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "EvictionByBulkhead",
            "message": eviction.message,
            "lastTransitionTime": format_time(datetime.now(UTC).replace(microsecond=0)),
        }
        patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
        self._client.patch(kinds.POD, pod.name, patch, pod.namespace, subresource="status", how="strategic")

    def _delete(self, eviction: Eviction) -> None:
        pod = eviction.pod
        self._client.delete(kinds.POD, pod.name, pod.namespace, uid=pod.uid, grace=eviction.grace)
        self._quiet_until[_key(eviction)] = time.monotonic() + _UNSEEN


def _is_refusal(error: ApiError, eviction: Eviction) -> bool:
    """Whether something objects to this eviction. A server that is throttling, failing or silent does not."""
    if error.by_disruption_budget or error.by_webhook:
        return True
    if error.status in (0, 401, 404, 409, 429):
        return False
    return error.status < 500 or eviction.force  # a deadline does not wait for a broken Eviction API


def _key(eviction: Eviction) -> tuple[str, bool, bool]:
    return eviction.pod.uid, eviction.force, eviction.pod.deletion_timestamp is not None
