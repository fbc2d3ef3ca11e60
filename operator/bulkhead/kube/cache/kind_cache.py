"""The cached records of one kind.

An object reaches the cache three ways: in a list, in a watch event, and in the answer to the operator's own request.
Resource versions put them in order, so the cache shows a write as soon as it is made and no late event undoes it.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from bulkhead.api.names import Json
from bulkhead.kube.cache.snapshot import key_of
from bulkhead.kube.client.rest import ListPage

log = logging.getLogger(__name__)

Key = tuple[str, str]
T = TypeVar("T")


class Entry(NamedTuple, Generic[T]):
    """One object's parsed record, with its resource version and UID."""

    version: int
    uid: str
    record: T


class Cache(Generic[T]):
    """The newest known record of each object of one kind, by namespace and name."""

    def __init__(
        self,
        lock: threading.RLock,
        parse: Callable[[Json], T | None],
        on_change: Callable[[Key, T | None, T | None, bool], None],
    ) -> None:
        """`parse` gives None for an object that need not be kept, such as a pod that has ended.

        `on_change` is called with the lock held. It gets the record before and after, and whether the change came in
        the answer to the operator's own request.
        """
        self._lock, self._parse, self._on_change = lock, parse, on_change
        self.entries: dict[Key, Entry[T]] = {}
        self.heard_at: float | None = None
        """When the cache was last known to be current, by the monotonic clock. None until it is first listed."""
        self.listed = threading.Event()
        self.went_back = False
        """A list was older than what had been seen before it, so etcd has been restored from a backup."""
        self.unreadable: set[Key] = set()
        """The objects whose newest version could not be parsed. Each keeps its last record, if it had one."""
        self._floor = 0
        """Everything up to this version has been seen."""
        self._gone: set[str] = set()
        """The UIDs of objects whose deletion may be followed by an older event."""
        self._listing = threading.Lock()

    def put(self, raw: Json, *, own: bool = True) -> None:
        """Store an object unless a newer version is known. `own` is false for one that a watch reported."""
        meta, key = raw["metadata"], key_of(raw)
        version, record = int(meta["resourceVersion"]), self._read(raw)
        with self._lock:
            entry = self.entries.get(key)
            if version > max(self._floor, entry.version if entry else 0) and meta["uid"] not in self._gone:
                self._set(key, None if record is None else Entry(version, meta["uid"], record), own=own)

    def forget(self, key: Key, uid: str, *, own: bool = True) -> None:
        """Remove a deleted object, and ignore any older event of it that follows."""
        with self._lock:
            self._gone.add(uid)
            self.unreadable.discard(key)
            if (entry := self.entries.get(key)) and entry.uid == uid:
                self._set(key, None, own=own)

    def observe(self, event: str, raw: Json) -> None:
        """Take one event of a watch that gives them in order."""
        version = int(raw["metadata"]["resourceVersion"])
        with self._lock:
            if event == "DELETED":
                self._gone.discard(raw["metadata"]["uid"])
                self.unreadable.discard(key_of(raw))
                if (entry := self.entries.get(key_of(raw))) and entry.version <= version:
                    self._set(key_of(raw), None)
            elif event != "BOOKMARK":
                self.put(raw, own=False)
            self._floor = max(self._floor, version)
        self.heard()

    def relist(self, pages: Iterable[ListPage]) -> str:
        """Take a whole list, and return the version to watch from.

        The list overrules all that was known before it began, even a deletion: a restore of etcd undoes those too.
        """
        with self._listing:
            with self._lock:
                stale, gone, unlisted = dict(self.entries), set(self._gone), set(self.unreadable)
                newest = max([self._floor, *(entry.version for entry in stale.values())])
            version = ""
            for page in pages:
                version = page.resource_version
                self.went_back |= int(version) < newest
                for raw in page.items:
                    unlisted.discard(key_of(raw))
                    self._take_listed(raw, stale.pop(key_of(raw), None), gone)
            with self._lock:
                for key, entry in stale.items():
                    if self.entries.get(key) is entry:
                        self._set(key, None)
                self._floor = int(version)
                self._gone -= gone
                self.unreadable -= unlisted
            self.heard()
            self.listed.set()
            return version

    def invalidate(self) -> None:
        """Keep the records until the next list, but let any version replace them."""
        with self._listing, self._lock:
            self.listed.clear()
            self.went_back, self._floor, self._gone = False, 0, set()
            self.entries.update({key: entry._replace(version=0) for key, entry in self.entries.items()})

    def heard(self) -> None:
        self.heard_at = time.monotonic()

    def _take_listed(self, raw: Json, before: Entry[T] | None, gone_before: set[str]) -> None:
        key, version, uid = key_of(raw), int(raw["metadata"]["resourceVersion"]), raw["metadata"]["uid"]
        if before and before.version == version:
            return
        record = self._read(raw)
        with self._lock:
            entry = self.entries.get(key)
            deleted_meanwhile = uid in self._gone and uid not in gone_before
            if not deleted_meanwhile and (entry is before or (entry and entry.version < version)):
                self._set(key, None if record is None else Entry(version, uid, record))

    def _read(self, raw: Json) -> T | None:
        """The object's record. One that cannot be parsed must not end the watch that every other depends on."""
        key = key_of(raw)
        try:
            record = self._parse(raw)
        except Exception:
            if key not in self.unreadable:
                log.exception("cannot read the %s %s", raw.get("kind", "object"), "/".join(filter(None, key)))
            self.unreadable.add(key)
            last = self.entries.get(key)
            return last.record if last and last.uid == raw["metadata"]["uid"] else None
        self.unreadable.discard(key)
        return record

    def _set(self, key: Key, entry: Entry[T] | None, *, own: bool = False) -> None:
        before = self.entries.get(key)
        old, new = before.record if before else None, entry.record if entry else None
        same = old == new
        if entry is None:
            self.entries.pop(key, None)
        else:
            self.entries[key] = entry._replace(record=before.record) if before and same else entry
        if not same:
            self._on_change(key, old, new, own)
