"""Fills the store.

kopf watches the three resources. It says neither when its list is whole nor what was deleted while it was away, so
each is also listed at the start, and whenever kopf has had to list it. While the watch holds, thousands of finished
borrows cost nothing. Every other kind has a reflector: kopf's index of thousands of nodes starts in quadratic time.
"""

import logging
import math
import threading
import time
from collections.abc import Mapping

from bulkhead.api.borrow import BorrowSpec
from bulkhead.controller.kopf_watch import KopfWatch
from bulkhead.kube.cache.reflector import Reflector
from bulkhead.kube.cache.snapshot import NOT_ENDED, OURS, optional_apis
from bulkhead.kube.cache.store import Store
from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import Kind
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.parse import controllers, devices

log = logging.getLogger(__name__)

_RETRY = 1.0
_WHILE_AN_API_IS_AWAITED = 3.0
_RESYNC = 3600.0
"""Seconds between lists of a resource whose watch has held. A list also frees the cache's record of deletions."""


class Watches:
    """Starts every watch, follows the optional APIs, and knows how fresh each cache is."""

    def __init__(self, client: Client, store: Store, seconds: int) -> None:
        """`seconds` is the life of one watch."""
        self._client, self._store, self._seconds = client, store, seconds
        self._optional: dict[Kind, Reflector] = {}
        self._primed, self._wake = threading.Event(), threading.Event()
        self._list_at = dict.fromkeys(store.resources, -math.inf)
        self._kopf = KopfWatch(client, store.resources, seconds, self._list_soon)

    def start(self) -> None:
        store = self._store
        for kind, cache in store.caches().items():
            if kind not in store.resources:
                selectors = (
                    {"fields": NOT_ENDED} if kind is kinds.POD else {"labels": OURS} if kind in store.managed else {}
                )
                Reflector(self._client, kind, cache, self._seconds, **selectors).start()
        threading.Thread(target=self._list_and_discover, name="discovery", daemon=True).start()

    def ages(self) -> Mapping[str, float | None]:
        """For each kind, the seconds since its watch was last known to work. None until it is listed."""
        now, opened_at = time.monotonic(), self._kopf.opened_at
        return {
            kind.name: cache.heard_at and now - opened_at.get(kind, cache.heard_at)
            for kind, cache in self._store.caches().items()
        }

    @property
    def synced(self) -> bool:
        return self._primed.is_set() and None not in self.ages().values()

    def relist(self) -> None:
        for kind, cache in self._store.resources.items():
            cache.relist(self._client.pages(kind))

    def _list_soon(self, kind: Kind) -> None:
        self._list_at[kind] = -math.inf
        self._wake.set()

    def _list_and_discover(self) -> None:
        discover_at = -math.inf
        while True:
            self._wake.clear()
            try:
                self._list_due()
                if time.monotonic() >= discover_at or self._cannot_wait():
                    self._discover()
                    discover_at = time.monotonic() + self._seconds
            except ApiError as error:
                hint = " Install the CRDs: see docs/tasks/install.md." if error.status == 404 else ""
                log.warning("cannot list Bulkhead's resources: %s.%s", error, hint)
                time.sleep(max(_RETRY, error.retry_after or 0))
                continue
            if not self._primed.is_set():
                self._primed.set()
                self._kopf.start()
            self._wake.wait(_WHILE_AN_API_IS_AWAITED)

    def _list_due(self) -> None:
        for kind, cache in self._store.resources.items():
            if time.monotonic() >= self._list_at[kind]:
                self._list_at[kind] = time.monotonic() + _RESYNC  # first, so that a request made meanwhile stands
                try:
                    cache.relist(self._client.pages(kind))
                except ApiError:
                    self._list_at[kind] = -math.inf
                    raise

    def _cannot_wait(self) -> bool:
        """Whether an API must be looked for now, ahead of the periodic search."""
        return self._awaits_kueue() or self._awaits_devices() or self._workload_kind_arrived()

    def _awaits_kueue(self) -> bool:
        with self._store.lock:
            served = any(kind.api_version in kinds.KUEUE_VERSIONS for kind in self._store.managed)
        return not served and any(pool.spec.queue for pool in self._store.snapshot().burst_pools)

    def _awaits_devices(self) -> bool:
        return self._counts_devices() and kinds.DEVICE_CLASS not in self._store.caches()

    def _counts_devices(self) -> bool:
        with self._store.lock:
            pools = (self._store.resources[kind].entries.values() for kind in (kinds.RESERVATION, kinds.BURST_POOL))
            specs = [entry.record[0].spec for entries in pools for entry in entries]
        return any(not isinstance(spec, BorrowSpec) and spec.nodes.device_class for spec in specs)

    def _workload_kind_arrived(self) -> bool:
        """A new kind's first workload may be refused at once, and ServingReady has only seconds to say so."""
        return any(self._client.serves(kind) for kind in controllers.OPTIONAL if kind not in self._optional)

    def _discover(self) -> None:
        """Follow the APIs that a cluster may gain or lose: mutating policies, Kueue, and other projects' workloads.

        DRA is followed only while some pool needs it.
        """
        served = [
            kind
            for version in optional_apis(self._client)
            for kind in (kinds.kueue_kinds if version in kinds.KUEUE_VERSIONS else kinds.mutation_kinds)(version)
        ]
        self._store.karpenter = self._client.serves(kinds.NODE_POOL)
        served += filter(self._client.serves, controllers.OPTIONAL)
        if self._counts_devices() and self._client.serves(kinds.DEVICE_CLASS):
            served += devices.READERS
        for kind in self._optional.keys() - served:
            self._optional.pop(kind).stopped.set()
        for kind in served:
            if kind not in self._optional:
                self._optional[kind] = self._reflector(kind)
                self._optional[kind].start()
        deadline = time.monotonic() + self._client.timeout
        while time.monotonic() < deadline and not all(each.cache.heard_at for each in self._optional.values()):
            time.sleep(0.01)
        # An API that is served but cannot be listed, as Kueue's is while its webhook is down, counts as missing.
        mute = {kind.api_version for kind, each in self._optional.items() if not each.cache.heard_at}
        self._store.offer({kind: each.cache for kind, each in self._optional.items() if kind.api_version not in mute})

    def _reflector(self, kind: Kind) -> Reflector:
        if kind in devices.READERS:
            return Reflector(self._client, kind, self._store.cache_of_devices(kind), self._seconds)
        if kind in controllers.OPTIONAL:
            return Reflector(self._client, kind, self._store.cache_of_controllers(kind), self._seconds)
        return Reflector(self._client, kind, self._store.cache_of_managed(kind), self._seconds, labels=OURS)
