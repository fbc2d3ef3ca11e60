"""Records every change to nodes, pods, reservations and borrows.

They share one etcd, so their versions put all of them in the one order in which they happened.
"""

import threading
import time
from typing import NamedTuple

from bulkhead.kube import kinds
from bulkhead.kube.client import ApiError


class Change(NamedTuple):
    version: int
    seen_at: float
    gone: bool
    obj: dict


class Recorder:
    def __init__(self, client):
        self._client, self._changes, self._stopped = client, [], threading.Event()
        self._watched = (kinds.NODE, kinds.POD, kinds.RESERVATION, kinds.BORROW)

    def __enter__(self):
        for kind in self._watched:
            known = {}
            threading.Thread(target=self._follow, args=(kind, known, self._list(kind, known)), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopped.set()

    def changes(self):
        return sorted(self._changes, key=lambda change: change.version)

    def _follow(self, kind, known, since):
        while not self._stopped.is_set():
            try:
                since = since or self._list(kind, known)
                for event, obj in self._client.watch(kind, since, seconds=5):
                    since = obj["metadata"]["resourceVersion"]
                    if event != "BOOKMARK":
                        self._record(known, obj, event == "DELETED", since)
            except ApiError as error:
                since = since if error.transient else ""
                time.sleep(0.05)

    def _list(self, kind, known):
        pages = list(self._client.pages(kind))
        listed = {obj["metadata"]["uid"]: obj for page in pages for obj in page.items}
        for uid in known.keys() - listed.keys():
            self._record(known, known[uid], True, pages[-1].resource_version)
        for obj in listed.values():
            self._record(known, obj, False, obj["metadata"]["resourceVersion"])
        return pages[-1].resource_version

    def _record(self, known, obj, gone, version):
        obj["metadata"].pop("managedFields", None)
        for bulky in ("containers", "volumes"):
            obj["spec"].pop(bulky, None)
        self._changes.append(Change(int(version), time.time(), gone, obj))
        if gone:
            known.pop(obj["metadata"]["uid"], None)
        else:
            known[obj["metadata"]["uid"]] = obj
