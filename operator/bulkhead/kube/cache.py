"""The cached records of one kind.

News of an object comes three ways: from a list, from the watch, and in the answer to our own write. Versions put them
in order. So the cache shows a write as soon as it is made, and no late event takes it back.
"""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from bulkhead.api.names import Json
from bulkhead.kube.client import Page
from bulkhead.kube.snapshot import key_of

Key = tuple[str, str]
T = TypeVar("T")


class Entry(NamedTuple, Generic[T]):
    version: int
    uid: str
    record: T


class Cache(Generic[T]):
    def __init__(
        self,
        lock: threading.RLock,
        parse: Callable[[Json], T | None],
        on_change: Callable[[Key, T | None, T | None], None],
    ) -> None:
        """`parse` gives None for an object that is as good as gone. `on_change` is called with the lock held."""
        self._lock, self._parse, self._on_change = lock, parse, on_change
        self.entries: dict[Key, Entry[T]] = {}
        self.heard_at: float | None = None
        """When the API server last vouched for the table, by the monotonic clock. None until it is first listed."""
        self._floor = 0
        """Everything up to this version has been seen."""
        self._gone: set[str] = set()
        """The UIDs of objects whose deletion may be followed by older news."""
        self._listing = threading.Lock()

    def put(self, raw: Json) -> None:
        meta, key = raw["metadata"], key_of(raw)
        version, record = int(meta["resourceVersion"]), self._parse(raw)
        with self._lock:
            entry = self.entries.get(key)
            if version > max(self._floor, entry.version if entry else 0) and meta["uid"] not in self._gone:
                self._set(key, None if record is None else Entry(version, meta["uid"], record))

    def forget(self, key: Key, uid: str) -> None:
        with self._lock:
            self._gone.add(uid)
            if (entry := self.entries.get(key)) and entry.uid == uid:
                self._set(key, None)

    def observe(self, event: str, raw: Json) -> None:
        """Take one event of a watch that gives them in order."""
        version = int(raw["metadata"]["resourceVersion"])
        with self._lock:
            if event == "DELETED":
                self._gone.discard(raw["metadata"]["uid"])
                if (entry := self.entries.get(key_of(raw))) and entry.version <= version:
                    self._set(key_of(raw), None)
            elif event != "BOOKMARK":
                self.put(raw)
            self._floor = max(self._floor, version)
        self.heard()

    def relist(self, pages: Iterable[Page]) -> str:
        """Take a whole list, and return the version to watch from.

        A row that nothing touched meanwhile yields to the list even if it seems newer, as it may once etcd is restored.
        """
        with self._listing:
            with self._lock:
                stale, gone = dict(self.entries), set(self._gone)
            version = ""
            for page in pages:
                version = page.resource_version
                for raw in page.items:
                    self._take_listed(raw, stale.pop(key_of(raw), None))
            with self._lock:
                for key, entry in stale.items():
                    if self.entries.get(key) is entry:
                        self._set(key, None)
                self._floor = int(version)
                self._gone -= gone
            self.heard()
            return version

    def heard(self) -> None:
        self.heard_at = time.monotonic()

    def _take_listed(self, raw: Json, before: Entry[T] | None) -> None:
        key, version, uid = key_of(raw), int(raw["metadata"]["resourceVersion"]), raw["metadata"]["uid"]
        if before and before.version == version:
            return
        record = self._parse(raw)
        with self._lock:
            entry = self.entries.get(key)
            if uid not in self._gone and (entry is before or (entry and entry.version < version)):
                self._set(key, None if record is None else Entry(version, uid, record))

    def _set(self, key: Key, entry: Entry[T] | None) -> None:
        before = self.entries.get(key)
        old, new = before.record if before else None, entry.record if entry else None
        same = old == new
        if entry is None:
            self.entries.pop(key, None)
        else:
            self.entries[key] = entry._replace(record=before.record) if before and same else entry
        if not same:
            self._on_change(key, old, new)
