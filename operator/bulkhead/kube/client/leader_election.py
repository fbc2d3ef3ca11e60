"""One replica writes at a time: the one that holds the Lease.

The holder stops writing once two thirds of the Lease's duration have passed without a renewal. Another replica takes
over only when the whole duration has passed.
"""

import logging
import socket
import threading
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from math import ceil

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client

log = logging.getLogger(__name__)


class NotLeader(Exception):
    """A write was about to be made without the Lease."""


class LeaderElector(threading.Thread):
    """Acquires and renews the Lease. Each renewal also says whether the holder is keeping status up to date."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        duration: float,
        on_gain: Callable[[], None],
        staleness: Callable[[], str | None],
    ) -> None:
        super().__init__(name="lease", daemon=True)
        self._client, self._namespace, self._duration, self._on_gain = client, namespace, duration, on_gain
        self._staleness = staleness
        self.identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self.term = 0
        """Goes up each time that this replica starts to lead."""
        self._safe_until = 0.0
        self._seen: tuple[Json, float] | None = None
        """Another holder's record, and when it runs out by our own monotonic clock."""
        self._stopped = threading.Event()

    @property
    def held(self) -> bool:
        return time.monotonic() < self._safe_until

    def fence(self) -> None:
        """Raise NotLeader unless it is safe to write."""
        if not self.held:
            raise NotLeader

    def run(self) -> None:
        while not self._stopped.is_set():
            pause = self._duration / 15
            try:
                if self._acquire_or_renew():
                    pause = self._duration / 5
            except ApiError as error:
                if error.status != 409:
                    log.warning("cannot hold the Lease %s/%s: %s", self._namespace, names.MANAGER, error)
            self._stopped.wait(pause)

    def release(self) -> None:
        """Stop writing, and spare the next leader the wait."""
        self._stopped.set()
        if self.is_alive():
            self.join()
        self._safe_until = 0
        try:
            lease = self._client.find(kinds.LEASE, names.MANAGER, self._namespace)
            if lease and lease["spec"].get("holderIdentity") == self.identity:
                self._client.replace(lease | {"spec": lease["spec"] | {"holderIdentity": None}})
        except ApiError as error:
            log.warning("cannot release the Lease, so it will run out: %s", error)

    def _acquire_or_renew(self) -> bool:
        began, now = time.monotonic(), datetime.now(UTC)
        lease = self._client.find(kinds.LEASE, names.MANAGER, self._namespace)
        spec: Json = lease["spec"] if lease else {}
        mine = spec.get("holderIdentity") == self.identity
        if not mine:
            self._safe_until = 0
            if not self._is_free(spec, now):
                return False
        stamp = now.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        new = {} if mine else {"acquireTime": stamp, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec |= new | {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": ceil(self._duration),
            "renewTime": stamp,
        }
        if lease:
            annotations = lease["metadata"].setdefault("annotations", {})
            annotations.pop(names.STALE, None)
            if problem := self._staleness():
                annotations[names.STALE] = problem
            self._client.replace(lease)
        else:
            metadata = {"name": names.MANAGER, "namespace": self._namespace}
            self._client.create(
                {"apiVersion": kinds.LEASE.api_version, "kind": "Lease", "metadata": metadata, "spec": spec}
            )
        gained = not self.held
        self.term += gained
        self._safe_until, self._seen = began + self._duration * 2 / 3, ({}, 0)
        if gained:
            log.info("leading as %s", self.identity)
            self._on_gain()
        return True

    def _is_free(self, spec: Json, now: datetime) -> bool:
        if not spec.get("holderIdentity"):
            # A Lease that was deleted under its holder leaves that one writing until it next looks.
            return bool(spec) or self._seen is None or time.monotonic() >= self._seen[1]
        if self._seen is None or self._seen[0] != spec:
            left = duration = spec.get("leaseDurationSeconds", 0)
            if self._seen is None and spec.get("renewTime"):  # only a replica that has just started trusts the date
                left = (datetime.fromisoformat(spec["renewTime"]) + timedelta(seconds=duration) - now).total_seconds()
            self._seen = dict(spec), time.monotonic() + min(left, duration)
        return time.monotonic() >= self._seen[1]
