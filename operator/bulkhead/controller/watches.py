"""Fills the store.

kopf watches the three resources. It says neither when its list is whole nor what was deleted while it was away, so
each is also listed at the start, and whenever kopf has had to list it. While the watch holds, thousands of finished
borrows cost nothing. Every other kind has a reflector: kopf's index of thousands of nodes starts in quadratic time.

The kinds that a cluster may gain or lose are searched for when an event calls for it: an APIService changes, a pool's
spec changes, or an autoscaler or an owner reference names a new kind. A search also follows each life of a watch,
because no event tells of a new right, or of one more CRD in an API group that is served already.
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
from bulkhead.kube.cache.reflector import Reflector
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
        self._optional: dict[Kind, Reflector] = {}
        self._named_kinds: set[str] = set()
        """The name of every kind that an owner reference or an autoscaler has named."""
        self._primed, self._wake = threading.Event(), threading.Event()
        self._list_at = dict.fromkeys(store.resources, -math.inf)
        self._search_at, self._search_pause = -math.inf, float(seconds)
        self._kopf = KopfWatch(client, store.resources, seconds, self._list_soon)
        store.listeners.append(self._on_change)

    def start(self) -> None:
        store = self._store
        for kind, cache in store.caches().items():
            if kind not in store.resources:
                self._reflector(kind, cache, managed=kind in store.managed).start()
        services = Cache(store.lock, lambda raw: raw.get("status", {}), self._on_api_service)
        self._reflector(kinds.API_SERVICE, services).start()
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
        return self._primed.is_set() and None not in self.ages().values()

    def relist(self) -> None:
        for kind, cache in self._store.resources.items():
            cache.relist(self._client.pages(kind))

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
            try:
                self._list_due()
                self._search_due()
            except ApiError as error:
                hint = " Install the CRDs: see docs/tasks/install.md." if error.status == 404 else ""
                log.warning("cannot list Bulkhead's resources: %s.%s", error, hint)
                time.sleep(max(_RETRY, error.retry_after or 0))
                continue
            if not self._primed.is_set():
                self._primed.set()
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
