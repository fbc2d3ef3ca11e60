"""Fills the store.

kopf watches the three resources. It says neither when its list is whole nor what was deleted while it was away, so
each is also listed at the start, and whenever kopf has had to list it. While the watch holds, thousands of finished
borrows cost nothing. Every other kind has a reflector: kopf's index of thousands of nodes starts in quadratic time.

When one cache finds that etcd has been restored from a backup, every watch starts over as at the operator's start.
"""

import logging
import math
import threading
import time
from collections.abc import Mapping

from bulkhead.controller.kopf_watch import KopfWatch
from bulkhead.controller.optional_kinds import SOONEST_SEARCH, OptionalKinds
from bulkhead.kube.cache import apis
from bulkhead.kube.cache.kind_cache import Cache
from bulkhead.kube.cache.reflector import FIRST_WATCH, Reflector
from bulkhead.kube.cache.snapshot import selectors
from bulkhead.kube.cache.store import Store
from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import Kind
from bulkhead.kube.client.rest import ApiError, Client

log = logging.getLogger(__name__)

_RETRY = 1.0
_RESYNC = 3600.0
"""Seconds between lists of a resource whose watch has held. A list also frees the cache's record of deletions."""


class Watches:
    """Starts every watch, follows the optional APIs, and knows how fresh each cache is."""

    def __init__(self, client: Client, store: Store, seconds: int) -> None:
        """`seconds` is the life of one watch."""
        self._client, self._store, self._seconds = client, store, seconds
        self._always = {kind: cache for kind, cache in store.caches().items() if kind not in store.resources}
        self._reflectors: list[Reflector] = []
        self.restores = 0
        """How many restores of etcd have been noticed."""
        self._started_over_at = self._replayed_at = -math.inf
        self._primed, self._wake = threading.Event(), threading.Event()
        self._list_at = dict.fromkeys(store.resources, -math.inf)
        self._optional = OptionalKinds(client, store, seconds, self._wake.set)
        self._kopf = KopfWatch(client, store.resources, seconds, self._list_soon)

    def start(self) -> None:
        self._start_reflectors()
        threading.Thread(target=self._list_and_search, name="discovery", daemon=True).start()

    def ages(self) -> Mapping[str, float | None]:
        """For each kind, the seconds since its watch was last known to work. None until it is listed."""
        now, opened_at = time.monotonic(), self._kopf.opened_at
        return {
            kind.name: cache.heard_at and now - opened_at.get(kind, cache.heard_at)
            for kind, cache in self._store.caches().items()
        }

    @property
    def synced(self) -> bool:
        """Whether every cache has been listed, and since the last restore of etcd."""
        return not self._went_back() and self._primed.is_set()

    def replaying(self) -> str | None:
        """Says so if versions went back again just after a new list: the API server's own cache predates a restore."""
        if time.monotonic() - self._replayed_at < self._seconds + 4 * FIRST_WATCH:
            return "the API server sends events that etcd no longer has. Restart every API server"
        return None

    def relist(self) -> None:
        for kind, cache in self._store.resources.items():
            cache.relist(self._client.pages(kind))
        self._wake.set()

    def _start_reflectors(self) -> None:
        services = Cache(self._store.lock, lambda raw: raw.get("status", {}), self._on_api_service)
        self._reflectors = [
            Reflector(self._client, kind, cache, self._seconds, **selectors(kind, managed=kind in self._store.managed))
            for kind, cache in (self._always | {kinds.API_SERVICE: services}).items()
        ]
        for reflector in self._reflectors:
            reflector.on_list = self._wake.set
            reflector.start()

    def _went_back(self) -> bool:
        return any(cache.went_back for cache in self._store.caches().values())

    def _start_over(self) -> None:
        log.warning("resource versions have gone back, as after a restore of etcd: listing everything again")
        self._primed.clear()
        self.restores += 1
        for reflector in self._reflectors:
            reflector.stopped.set()
        self._optional.forget()
        if time.monotonic() - self._started_over_at < self._seconds + 2 * FIRST_WATCH:
            pause, self._replayed_at = self._seconds / 3 if self.replaying() else 0, time.monotonic()
            time.sleep(pause)
        self._started_over_at = time.monotonic()
        self._store.offer({}, {}, apis.Apis())
        for cache in self._store.caches().values():
            cache.invalidate()
        self._list_at = dict.fromkeys(self._list_at, -math.inf)
        self._start_reflectors()
        self._kopf.restart()

    def _list_soon(self, kind: Kind) -> None:
        self._list_at[kind] = -math.inf
        self._wake.set()

    def _on_api_service(self, *_: object) -> None:
        if self._primed.is_set():
            self._optional.expect_new_api()

    def _list_and_search(self) -> None:
        while True:
            self._wake.clear()
            if self._went_back():
                self._start_over()
            try:
                self._list_due()
                self._optional.search_if_due()
            except ApiError as error:
                hint = " Install the CRDs: see docs/tasks/install.md." if error.status == 404 else ""
                log.warning("cannot list Bulkhead's resources: %s.%s", error, hint)
                time.sleep(max(_RETRY, error.retry_after or 0))
                continue
            if self.restores and not self._primed.is_set():
                time.sleep(2 * FIRST_WATCH)  # Nothing is planned until the new watches have proved sound.
            self._primed.set()
            if not self._kopf.is_alive():
                self._kopf.start()
            time.sleep(SOONEST_SEARCH)
            self._wake.wait(max(0, min(self._optional.search_at, *self._list_at.values()) - time.monotonic()))

    def _list_due(self) -> None:
        for kind, cache in self._store.resources.items():
            if time.monotonic() >= self._list_at[kind]:
                self._list_at[kind] = time.monotonic() + _RESYNC  # first, so that a request made meanwhile stands
                try:
                    cache.relist(self._client.pages(kind))
                except ApiError:
                    self._list_at[kind] = -math.inf
                    raise
