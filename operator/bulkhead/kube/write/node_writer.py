"""Writes Bulkhead's labels, taints and annotations to nodes, and remembers the nodes whose pool cannot be changed.

Some clouds refuse a change to a label that a node pool's template sets. The planner leaves such a node where it is.
"""

import time
from dataclasses import replace
from typing import NamedTuple

from bulkhead.api.names import Json
from bulkhead.kube.cache.snapshot import NOT_ENDED
from bulkhead.kube.cache.store import Store
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.parse.device_counter import without_devices
from bulkhead.kube.write.writer import Writer
from bulkhead.planner.records.actions import NodeChange
from bulkhead.planner.records.node_fields import ManagedNodeFields
from bulkhead.planner.records.snapshot import Snapshot
from bulkhead.render import node_patch

_REFUSALS = (400, 403, 422)
_RETRY_REFUSED = 30.0
_LONGEST_MESSAGE = 300


class _Refusal(NamedTuple):
    uid: str
    managed: ManagedNodeFields
    message: str
    retry_at: float


class NodeWriter:
    """Patches nodes, and keeps `Store.refused_nodes` up to date."""

    def __init__(self, client: Client, store: Store, writer: Writer) -> None:
        self._client, self._store, self._writer = client, store, writer
        self._refusals: dict[str, _Refusal] = {}
        store.refused_nodes = {}

    def write(self, change: NodeChange) -> bool:
        """True if the node was written. It is not if it has changed since the plan, when a reconcile is due already."""
        name, nodes = change.node.name, self._store.nodes
        entry = nodes.entries.get(("", name))
        if entry is None or without_devices(entry.record) != without_devices(change.node):
            return False
        node = replace(change.node, resource_version=str(entry.version))
        patch = node_patch.patch(node, change.managed)
        moves = change.managed.pool != node.managed.pool
        return self._writer.attempt(
            "Node", name, lambda: nodes.put(self._patch(name, patch, change.managed if moves else None))
        )

    def accepts(self, name: str, managed: ManagedNodeFields) -> bool:
        """Whether a dry run accepts these fields for a node."""
        if (entry := self._store.nodes.entries.get(("", name))) is None:
            return False
        patch = node_patch.patch(replace(entry.record, resource_version=""), managed)
        return self._writer.confirmed(
            f"the move of {name}", lambda: bool(self._patch(name, patch, managed, dry_run=True))
        )

    def knows_every_pod(self, name: str, snapshot: Snapshot) -> bool:
        """Whether a live list shows no pod on the node that the snapshot lacks. Any that it shows enter the cache."""

        def check() -> bool:
            known = {pod.uid for pod in snapshot.pods.get(name, ())}
            live = self._client.items(kinds.POD, fields=f"spec.nodeName={name},{NOT_ENDED}")
            unknown = [raw for raw in live if raw["metadata"]["uid"] not in known]
            for raw in unknown:
                self._store.pods.put(raw)
            return not unknown

        return self._writer.confirmed(name, check)

    def retry_refused(self) -> None:
        """Forget each refusal whose node is gone, and each old one that a dry run no longer repeats."""

        def retry(name: str) -> None:
            refusal = self._refusals[name]
            if self._uid(name) != refusal.uid or self.accepts(name, refusal.managed):
                self._remember(name, None)

        now = time.monotonic()
        due = [
            name
            for name, refusal in self._refusals.items()
            if refusal.retry_at <= now or self._uid(name) != refusal.uid
        ]
        self._writer.each(due, retry)

    def _uid(self, name: str) -> str | None:
        entry = self._store.nodes.entries.get(("", name))
        return entry.record.uid if entry else None

    def _patch(self, name: str, patch: Json, moved: ManagedNodeFields | None, *, dry_run: bool = False) -> Json:
        """`moved` are the new fields, if they put the node in another pool."""
        try:
            return self._client.patch(kinds.NODE, name, patch, dry_run=dry_run)
        except ApiError as error:
            if moved is not None and error.status in _REFUSALS:
                message, retry_at = str(error)[:_LONGEST_MESSAGE], time.monotonic() + _RETRY_REFUSED
                self._remember(name, _Refusal(self._uid(name) or "", moved, message, retry_at))
            raise

    def _remember(self, name: str, refusal: _Refusal | None) -> None:
        with self._store.lock:
            if refusal:
                self._refusals[name] = refusal
            else:
                del self._refusals[name]
            self._store.refused_nodes = {node: refusal.message for node, refusal in self._refusals.items()}
        self._writer.look_again("the refused nodes")
