"""Records every change to nodes, pods, pools and borrows.

They share one etcd, so their versions put all of them in the one order in which they happened.
"""

import threading
import time
from typing import NamedTuple

from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError


class Change(NamedTuple):
    version: int
    seen_at: float
    gone: bool
    obj: dict


class Recorder:
    def __init__(self, client):
        self._client, self._changes, self._stopped = client, [], threading.Event()
        self._watched = (kinds.NODE, kinds.POD, kinds.RESERVATION, kinds.BURST_POOL, kinds.BORROW)
        self._threads = []

    def __enter__(self):
        for kind in self._watched:
            known = {}
            thread = threading.Thread(target=self._follow, args=(kind, known, self._list(kind, known)), daemon=True)
            thread.start()
            self._threads.append(thread)
        return self

    def __exit__(self, *_):
        self._stopped.set()

    def changes(self):
        return sorted(self.arrivals(), key=lambda change: change.version)

    def arrivals(self, start=0):
        """The changes in the order in which they were seen, without the first `start`."""
        assert all(thread.is_alive() for thread in self._threads), "the recording broke off"
        return self._changes[start:]

    def _follow(self, kind, known, since):
        resumable = True
        while not self._stopped.is_set():
            try:
                if not resumable:
                    # A restarted API server has forgotten earlier changes, but etcd has not. A list of the present
                    # alone would skip some, such as a loan's start, and its borrowers would look like intruders.
                    for version in range(since + 1, self._read(kind)[0] + 1):
                        since = self._list(kind, known, resourceVersion=version, resourceVersionMatch="Exact")
                    resumable = True
                for event, obj in self._client.watch(kind, str(since), seconds=5):
                    since = int(obj["metadata"]["resourceVersion"])
                    if event != "BOOKMARK":
                        self._record(known, obj, event == "DELETED", since)
            except ApiError as error:
                if error.status == 410 and not resumable:
                    raise  # etcd has compacted them too
                resumable &= error.status != 410
                time.sleep(0.05)

    def _read(self, kind, **query):
        answer = self._client.request("GET", kind.path(), query=query)
        return int(answer["metadata"]["resourceVersion"]), [each | {"kind": kind.name} for each in answer["items"]]

    def _list(self, kind, known, **query):
        """Record how a list differs from what is known, and return its version."""
        version, items = self._read(kind, **query)
        listed = {obj["metadata"]["uid"]: obj for obj in items}
        for uid in known.keys() - listed.keys():
            self._record(known, known[uid], True, version)
        for uid, obj in listed.items():
            if uid not in known or known[uid]["metadata"]["resourceVersion"] != obj["metadata"]["resourceVersion"]:
                self._record(known, obj, False, obj["metadata"]["resourceVersion"])
        return version

    def _record(self, known, obj, gone, version):
        obj["metadata"].pop("managedFields", None)
        obj["spec"].pop("volumes", None)
        if "containers" in obj["spec"]:
            obj["spec"]["containers"] = [{"resources": part["resources"]} for part in obj["spec"]["containers"]]
        self._changes.append(Change(int(version), time.time(), gone, obj))
        if gone:
            known.pop(obj["metadata"]["uid"], None)
        else:
            known[obj["metadata"]["uid"]] = obj
