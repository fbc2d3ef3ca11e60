"""Follows the kinds that a cluster may gain or lose, such as Kueue's, DRA's and those of workloads.

They are searched for when an event calls for it: an APIService changes, a pool's spec changes, or an autoscaler or an
owner reference names a new kind. A search also follows each life of a watch, because no event tells of a new right, or
of one more CRD in an API group that is served already.
"""

import math
import time
from collections.abc import Callable
from typing import Any

from bulkhead.api.borrow import BorrowSpec
from bulkhead.kube.cache import apis
from bulkhead.kube.cache.kind_cache import Cache, Key
from bulkhead.kube.cache.reflector import Reflector
from bulkhead.kube.cache.snapshot import READERS, selectors
from bulkhead.kube.cache.store import Store
from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import Kind
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.parse import devices
from bulkhead.kube.parse.controllers import ControllerObject
from bulkhead.planner.records.controllers import Autoscaler, kind_of_source

SOONEST_SEARCH = 0.25
"""The least seconds between searches. An API is served a little after its event, so the pause doubles from this."""


class OptionalKinds:
    """Keeps a reflector for each optional kind that is served and needed, and offers its cache to the store."""

    def __init__(self, client: Client, store: Store, seconds: int, wake: Callable[[], None]) -> None:
        """`seconds` is the life of one watch. `wake` is called when a search has become due."""
        self._client, self._store, self._seconds, self._wake = client, store, seconds, wake
        self._reflectors: dict[Kind, Reflector] = {}
        self._named_kinds: set[str] = set()
        """The name of every kind that an owner reference or an autoscaler has named."""
        self.search_at = -math.inf
        """When the next search is due, by the monotonic clock."""
        self._search_pause = float(seconds)
        store.listeners.append(self._on_change)

    def expect_new_api(self) -> None:
        self._search_pause = SOONEST_SEARCH
        self._search_soon()

    def forget(self) -> None:
        """Stop every reflector, so that the next search lists each kind anew."""
        for reflector in self._reflectors.values():
            reflector.stopped.set()
        self._reflectors.clear()
        self.search_at = -math.inf

    def search_if_due(self) -> None:
        if time.monotonic() < self.search_at:
            return
        for cache in self._store.caches().values():
            cache.listed.wait()  # Pods and autoscalers say which other kinds are needed.
        self.search_at = time.monotonic() + self._search_pause  # first, so that a request made meanwhile stands
        self._search_pause = min(2 * self._search_pause, self._seconds)
        try:
            while self._search():
                pass
        except ApiError:
            self.search_at = -math.inf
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
        for kind in self._reflectors.keys() - allowed:
            self._reflectors.pop(kind).stopped.set()
        new = [kind for kind in allowed if kind not in self._reflectors]
        for kind in new:
            cache = self._store.new_cache(kind, managed=kind in managed)
            self._reflectors[kind] = Reflector(
                client, kind, cache, self._seconds, **selectors(kind, managed=kind in managed)
            )
            self._reflectors[kind].start()
        deadline = time.monotonic() + client.timeout
        for reflector in map(self._reflectors.__getitem__, new):
            reflector.cache.listed.wait(max(0, deadline - time.monotonic()))
        listed: dict[Kind, Cache[Any]] = {}
        for kind, reflector in self._reflectors.items():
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
            calls = bool(new[0].spec.nodes.device_class) and kinds.DEVICE_CLASS not in self._reflectors
        if calls or named not in self._named_kinds:
            self._named_kinds.add(named)
            self._search_soon()

    def _search_soon(self) -> None:
        self.search_at = -math.inf
        self._wake()
