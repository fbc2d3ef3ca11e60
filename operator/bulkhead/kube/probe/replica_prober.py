"""Asks the API server, by dry run, whether it would admit the next pod of each serving workload.

Only some controllers report a refusal, and then of their last attempt, which may be minutes old. A dry run goes
through every admission webhook, so it is made in a thread of its own, where it cannot hold up a reconcile.
"""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf

import orjson

from bulkhead.api import names
from bulkhead.kube.cache.store import Store
from bulkhead.kube.client.leader_election import NotLeader
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.parse import records
from bulkhead.planner.records.controllers import Controller
from bulkhead.scheduling.selectors import Toleration

_PERIOD = 2.0
"""The time between dry runs, and the time that a controller has to create a pod before the first."""
_PERIOD_AT_REST = 30.0
"""For a workload that has all its pods, and was admitted the last time."""
_MOST_AT_ONCE = 20
_OWNERS = {
    "Deployment": ("apps/v1", "ReplicaSet"),
    "LeaderWorkerSet": ("apps/v1", "StatefulSet"),
    "RayCluster": ("ray.io/v1", "RayCluster"),
}
"""By the kind of a workload, the API version and kind of its pods' owner."""
_NO_CLAIM = "its PersistentVolumeClaims have not been created. `bulkhead why` has the refusal."
_NOT_REMOVED = "its old pod has ended and is not removed yet. If that lasts, look at the pod's finalizers."
_NO_POD = "a dry run is admitted, but its controller has created none. `bulkhead why` has any refusal."
"""A dry run of the pod cannot show these, so they are said of a controller that is still stuck at a second look."""


class ReplicaProber(threading.Thread):
    """Keeps `Store.refused_workloads` up to date, for the controllers that it was last told of."""

    def __init__(self, client: Client, store: Store, on_change: Callable[[], None]) -> None:
        super().__init__(name="replica-prober", daemon=True)
        self._client, self._store, self._on_change = client, store, on_change
        self._workloads: Sequence[tuple[Controller, bool]] = ()
        self._wake = threading.Event()
        self._asked_at: dict[tuple[str, str], float] = {}
        self._were_due: list[Controller] = []

    def follow(self, workloads: Sequence[tuple[Controller, bool]]) -> None:
        """Each controller comes with whether it has fewer pods than it wants."""
        self._workloads = workloads
        if workloads:
            self._wake.set()

    def run(self) -> None:
        while self._wake.wait():
            self._wake.clear()
            time.sleep(_PERIOD)
            with suppress(NotLeader):  # The reconciler logs the loss of the Lease, and the next leader probes.
                self.probe()
            if self._workloads or self._asked_at:
                self._wake.set()

    def probe(self) -> None:
        """Send one round of dry runs, first for the controllers that lack pods."""
        workloads, now = self._workloads, time.monotonic()
        asked_at = self._asked_at = {owner.key: self._asked_at.get(owner.key, -inf) for owner, _ in workloads}
        refused = {key: why for key, why in self._store.refused_workloads.items() if key in asked_at}
        admitted = {key: found for key, found in self._store.admitted_tolerations.items() if key in asked_at}
        due = [
            (owner, short)
            for owner, short in workloads
            if short or now - asked_at[owner.key] >= (2 * _PERIOD if owner.key in refused else _PERIOD_AT_REST)
        ]
        for owner, short in sorted(due, key=lambda due: (not due[1], asked_at[due[0].key]))[:_MOST_AT_ONCE]:
            why = self._refusal(owner, admitted)
            asked_at[owner.key] = time.monotonic()
            refused[owner.key] = why if short or _stops_a_replacement(owner, why) else ""
            if short and not why and owner in self._were_due:
                refused[owner.key] = _why_stuck(owner)
        self._were_due = [owner for owner, short in workloads if short and (owner.pod_is_due or owner.awaits_removal)]
        refused = {key: why for key, why in refused.items() if why}
        if (refused, admitted) != (self._store.refused_workloads, self._store.admitted_tolerations):
            self._store.refused_workloads, self._store.admitted_tolerations = refused, admitted
            self._on_change()

    def _refusal(self, controller: Controller, admitted: dict[tuple[str, str], tuple[Toleration, ...]]) -> str:
        """Empty if every pod is admitted. The tolerations that a GPU pod then has are put in `admitted`."""
        # Some clusters refuse every pod that has no owner.
        kind, name, *_ = controller.source.split("/")
        api_version, owner_kind = _OWNERS.get(kind, ("apps/v1", kind))
        owner = {"apiVersion": api_version, "kind": owner_kind, "name": name, "uid": "dry-run", "controller": True}
        try:
            for pod in map(orjson.loads, controller.manifests):
                pod["metadata"]["ownerReferences"] = [owner]
                created = records.pod(self._client.create(pod, dry_run=True))
                if created and (created.requests or created.claims):
                    admitted[controller.key] = created.tolerations
        except ApiError as error:
            if error.by_webhook or not (error.transient or error.status == 409):
                return str(error)
        return ""


def _why_stuck(controller: Controller) -> str:
    if controller.awaits_removal:
        return _NOT_REMOVED
    return _NO_CLAIM if controller.needs_claims else _NO_POD


def _stops_a_replacement(controller: Controller, refusal: str) -> bool:
    """Whether the refusal of one more pod would also hold for the replacement of a pod on a dead node.

    A full quota does, since it goes on counting that pod. But the operator raises its own quotas by such pods, and a
    StatefulSet creates a replacement only once the old pod is gone.
    """
    if "exceeded quota" not in refusal:
        return True
    waits = controller.source.startswith(("StatefulSet/", "LeaderWorkerSet/"))
    return not waits and f"exceeded quota: {names.MANAGER}-" not in refusal
