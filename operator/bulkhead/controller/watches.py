"""Fills the store.

kopf watches the three resources. It says neither when its list is whole nor what was deleted while it was away, so
each is also listed at the start, and whenever kopf has had to list it. While the watch holds, thousands of finished
borrows cost nothing. Every other kind has a reflector: kopf's index of thousands of nodes starts in quadratic time.

The kinds that a cluster may gain or lose are searched for when an event calls for it: an APIService changes, a pool's
spec changes, or an autoscaler or an owner reference names a new kind. A search also follows each life of a watch,
because no event tells of a new right, or of one more CRD in an API group that is served already.

When one cache finds that etcd has been restored from a backup, every watch starts over as at the operator's start.
"""

import logging
import math
import threading
import time
from collections.abc import Mapping
from typing import Any

from bulkhead.api.borrow import BorrowSpec
from bulkhead.controller.kopf_watch import KopfWatch
from bulkhead.kube.cache import apis
from bulkhead.kube.cache.kind_cache import Cache, Key
from bulkhead.kube.cache.reflector import FIRST_WATCH, Reflector
from bulkhead.kube.cache.snapshot import OURS, READERS, SELECTORS
from bulkhead.kube.cache.store import Store
from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import Kind
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.parse import devices
from bulkhead.kube.parse.controllers import ControllerObject
from bulkhead.planner.records.controllers import Autoscaler, kind_of_source

log = logging.getLogger(__name__)

_RETRY = 1.0
_SOONEST_SEARCH = 0.25
"""The least seconds between searches. An API is served a little after its event, so the pause doubles from this."""
_RESYNC = 3600.0
"""Seconds between lists of a resource whose watch has held. A list also frees the cache's record of deletions."""


class Watches:
    """Starts every watch, follows the optional APIs, and knows how fresh each cache is."""

    def __init__(self, client: Client, store: Store, seconds: int) -> None:
        """`seconds` is the life of one watch."""
        self._client, self._store, self._seconds = client, store, seconds
        self._always = {kind: cache for kind, cache in store.caches().items() if kind not in store.resources}
        self._reflectors: list[Reflector] = []
        self._optional: dict[Kind, Reflector] = {}
        self.restores = 0
        """How many restores of etcd have been noticed."""
        self._started_over_at = self._replayed_at = -math.inf
        self._named_kinds: set[str] = set()
        """The name of every kind that an owner reference or an autoscaler has named."""
        self._primed, self._wake = threading.Event(), threading.Event()
        self._list_at = dict.fromkeys(store.resources, -math.inf)
        self._search_at, self._search_pause = -math.inf, float(seconds)
        self._kopf = KopfWatch(client, store.resources, seconds, self._list_soon)
        store.listeners.append(self._on_change)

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
            self._reflector(kind, cache, managed=kind in self._store.managed)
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
        for reflector in (*self._reflectors, *self._optional.values()):
            reflector.stopped.set()
        self._optional.clear()
        if time.monotonic() - self._started_over_at < self._seconds + 2 * FIRST_WATCH:
            pause, self._replayed_at = self._seconds / 3 if self.replaying() else 0, time.monotonic()
            time.sleep(pause)
        self._started_over_at = time.monotonic()
        self._store.offer({}, {}, apis.Apis())
        for cache in self._store.caches().values():
            cache.invalidate()
        self._list_at, self._search_at = dict.fromkeys(self._list_at, -math.inf), -math.inf
        self._start_reflectors()
        self._kopf.restart()

    def _list_soon(self, kind: Kind) -> None:
        self._list_at[kind] = -math.inf
        self._wake.set()

    def _search_soon(self) -> None:
        self._search_at = -math.inf
        self._wake.set()

    def _on_api_service(self, *_: object) -> None:
        if self._primed.is_set():
            self._search_pause = _SOONEST_SEARCH
            self._search_soon()

    def _on_change(self, kind: Kind, _: Key, old: Any, new: Any, own: bool) -> None:
        """Search if a record may call for a kind that is not followed yet."""
        named, calls = "", False
        if new is None:
            return
        if kind is kinds.POD:
            named = new.owner_kind
        elif isinstance(new, ControllerObject):
            named = kind_of_source(new.owner.owner) if new.owner else ""
        elif isinstance(new, Autoscaler):
            named = kind_of_source(new.target[1])
            calls = new.has_foreign_target and not (
                old and (old.target, old.target_group) == (new.target, new.target_group)
            )
        elif kind in (kinds.RESERVATION, kinds.BURST_POOL):
            calls = bool(new[0].spec.nodes.device_class) and kinds.DEVICE_CLASS not in self._optional
        if calls or named not in self._named_kinds:
            self._named_kinds.add(named)
            self._search_soon()

    def _list_and_search(self) -> None:
        while True:
            self._wake.clear()
            if self._went_back():
                self._start_over()
            try:
                self._list_due()
                self._search_due()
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
            time.sleep(_SOONEST_SEARCH)
            self._wake.wait(max(0, min(self._search_at, *self._list_at.values()) - time.monotonic()))

    def _list_due(self) -> None:
        for kind, cache in self._store.resources.items():
            if time.monotonic() >= self._list_at[kind]:
                self._list_at[kind] = time.monotonic() + _RESYNC  # first, so that a request made meanwhile stands
                try:
                    cache.relist(self._client.pages(kind))
                except ApiError:
                    self._list_at[kind] = -math.inf
                    raise

    def _search_due(self) -> None:
        if time.monotonic() < self._search_at:
            return
        for cache in self._store.caches().values():
            cache.listed.wait()  # Pods and autoscalers say which other kinds are needed.
        self._search_at = time.monotonic() + self._search_pause  # first, so that a request made meanwhile stands
        self._search_pause = min(2 * self._search_pause, self._seconds)
        try:
            while self._search():
                pass
        except ApiError:
            self._search_at = -math.inf
            raise

    def _search(self) -> bool:
        """Follow the optional kinds that are served and needed. True if one is new, and so may name further kinds."""
        client = self._client
        managed = [
            kind
            for version in apis.optional_apis(client)
            for kind in (kinds.kueue_kinds if version in kinds.KUEUE_VERSIONS else kinds.mutation_kinds)(version)
        ]
        dra = list(devices.READERS) if self._counts_devices() and client.serves(kinds.DEVICE_CLASS) else []
        read = [*apis.workload_kinds(client), *self._owner_kinds(), *(apis.taint_rules(client) if dra else ())]
        read += filter(client.serves, [kinds.NODE_CLAIM, kinds.NODE_POOL])
        # Status names a workload's kind that is refused. For any other kind, its reflector logs the refusal.
        allowed = [*managed, *dra, *(kind for kind in read if apis.may_list(client, kind))]
        for kind in self._optional.keys() - allowed:
            self._optional.pop(kind).stopped.set()
        new = [kind for kind in allowed if kind not in self._optional]
        for kind in new:
            cache = self._store.new_cache(kind, managed=kind in managed)
            self._optional[kind] = self._reflector(kind, cache, managed=kind in managed)
            self._optional[kind].start()
        deadline = time.monotonic() + client.timeout
        for reflector in map(self._optional.__getitem__, new):
            reflector.cache.listed.wait(max(0, deadline - time.monotonic()))
        listed: dict[Kind, Cache[Any]] = {}
        for kind, reflector in self._optional.items():
            reflector.on_list = self._search_soon
            listed |= {kind: reflector.cache} if reflector.cache.listed.is_set() else {}
        # An API that is served but cannot be listed whole, as Kueue's is while its webhook is down, counts as missing.
        missing = {kind.api_version for kind in (*managed, *dra) if kind not in listed}
        managed, dra = ([kind for kind in group if kind.api_version not in missing] for group in (managed, dra))
        self._store.offer(
            {kind: listed[kind] for kind in (*dra, *read) if kind in listed},
            {kind: listed[kind] for kind in managed},
            apis.Apis.of(client, (kind.api_version for kind in managed), [kind for kind in read if kind not in listed]),
        )
        return not set(new).isdisjoint(read)

    def _counts_devices(self) -> bool:
        with self._store.lock:
            pools = (self._store.resources[kind].entries.values() for kind in (kinds.RESERVATION, kinds.BURST_POOL))
            specs = [entry.record[0].spec for entries in pools for entry in entries]
        return any(not isinstance(spec, BorrowSpec) and spec.nodes.device_class for spec in specs)

    def _owner_kinds(self) -> list[Kind]:
        with self._store.lock:
            caches = [cache for kind, cache in self._store.caches().items() if kind in kinds.AUTOSCALERS]
            autoscalers = [entry.record for cache in caches for entry in cache.entries.values()]
            named = self._named_kinds - READERS.keys()
        return [kind for name, kind in apis.owner_kinds(self._client, autoscalers).items() if name in named]

    def _reflector(self, kind: Kind, cache: Cache[Any], *, managed: bool = False) -> Reflector:
        selectors = {"labels": OURS} if managed else SELECTORS.get(kind, {})
        return Reflector(self._client, kind, cache, self._seconds, **selectors)
