"""Creates and deletes the placeholder pods, and tells the planner when the API server refuses one."""

import threading
import time

from bulkhead.kube.cache.store import Store
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.write.writer import Writer
from bulkhead.planner.records.actions import Placeholder, PlaceholderChange
from bulkhead.render import placeholder

_PAUSE = 2.0
"""The least time between two pods of one name, should something end each at once."""


class PlaceholderWriter:
    """Writes in the operator's own namespace, which no policy of Bulkhead's sees."""

    def __init__(self, client: Client, store: Store, writer: Writer, namespace: str) -> None:
        self._client, self._store, self._writer, self._namespace = client, store, writer, namespace
        self._created: dict[str, float] = {}
        self._lock = threading.Lock()

    def write(self, change: PlaceholderChange) -> None:
        if not isinstance(change, Placeholder):
            pod = change.pod
            self._writer.attempt("Pod", pod.key, lambda: self._delete(pod.namespace, pod.name, pod.uid))
        elif time.monotonic() < self._created.get(change.name, 0) + _PAUSE:
            self._writer.look_again("the placeholders")
        else:
            self._writer.attempt("Pod", f"{self._namespace}/{change.name}", lambda: self._create(change))

    def _create(self, change: Placeholder) -> None:
        try:
            self._store.pods.put(self._client.create(placeholder.pod(change, self._namespace)))
        except ApiError as error:
            if error.status == 409:  # One that has ended is not in the cache, and still holds its name.
                self._delete(self._namespace, change.name, None)
            elif not error.transient:
                self._record(change, str(error)[:500])
            raise
        self._record(change, None)

    def _delete(self, namespace: str, name: str, uid: str | None) -> None:
        self._client.delete(kinds.POD, name, namespace, uid=uid, grace=0)
        if uid:
            self._store.pods.forget((namespace, name), uid)

    def _record(self, change: Placeholder, refusal: str | None) -> None:
        with self._lock:
            others = {pool: why for pool, why in self._store.refused_placeholders.items() if pool != change.pool.name}
            self._store.refused_placeholders = others | ({change.pool.name: refusal} if refusal else {})
            if not refusal:
                now = time.monotonic()
                self._created = {name: at for name, at in self._created.items() if at + _PAUSE > now}
                self._created[change.name] = now
