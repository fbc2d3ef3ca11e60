"""The operator's picture of the cluster: a cache for each kind, and a snapshot of them all for each reconcile."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.kube.cache.apis import Apis
from bulkhead.kube.cache.kind_cache import Cache, Key
from bulkhead.kube.cache.snapshot import FAILED_POD, READERS, RESOURCES, STORAGE, build
from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import Kind
from bulkhead.kube.parse import controllers, records
from bulkhead.kube.parse.device_counter import DeviceCounter
from bulkhead.kube.parse.records import condition_of
from bulkhead.kube.parse.resources import AnyResource
from bulkhead.planner.records.pods import Pod, PodList, Rejection
from bulkhead.planner.records.snapshot import Node, QueueState, QuotaUsage, Snapshot
from bulkhead.scheduling.selectors import Toleration

OnChange = Callable[[Kind, Key, Any, Any, bool], None]
_NOT_BODY = ("apiVersion", "kind", "metadata", "status")
_ANY_PRIORITY_CLASS = replace(kinds.PRIORITY_CLASS, name="AnyPriorityClass")
"""A second watch of that kind, because the first sees only the classes that the operator made."""
_ALWAYS_READ = (kinds.NODE, kinds.POD, kinds.NAMESPACE, kinds.DAEMON_SET, kinds.AUTOSCALER, _ANY_PRIORITY_CLASS)
_ALWAYS_MANAGED = (kinds.PRIORITY_CLASS, kinds.POLICY, kinds.POLICY_BINDING, kinds.QUOTA)


def body_of(obj: Json) -> Json:
    """The fields and annotations of an object that the operator keeps as the plan has them."""
    annotations = obj["metadata"].get("annotations") or {}
    ours = {key: value for key, value in annotations.items() if key.startswith(f"{names.GROUP}/")}
    return {key: value for key, value in obj.items() if key not in _NOT_BODY} | {"annotations": ours}


@dataclass(frozen=True, slots=True)
class ManagedObject:
    """An object that the operator made."""

    body: Json
    deleting: bool
    counted: Mapping[str, int]
    usage: QuotaUsage
    queue_state: QueueState | None

    @classmethod
    def of(cls, raw: Json) -> Self:
        quota = raw if raw["kind"] == kinds.QUOTA.name else {}
        deleting = "deletionTimestamp" in raw["metadata"]
        return cls(body_of(raw), deleting, records.counted(quota), records.quota_usage(quota), _queue_state(raw))


def _queue_state(raw: Json) -> QueueState | None:
    if raw["apiVersion"] not in kinds.KUEUE_VERSIONS:
        return None
    if "deletionTimestamp" in raw["metadata"]:
        return QueueState(False, "It is being deleted, and is made again once its workloads have ended.")
    if not (active := condition_of(raw, "Active")):
        return QueueState(None)
    stopped = active.get("reason") in ("Stopped", "ClusterQueueIsInactive")
    return QueueState(active["status"] == "True", active.get("message", ""), stopped)


class Store:
    """Every cache of the operator, behind one lock."""

    def __init__(self, exempt: frozenset[str], on_change: OnChange) -> None:
        self.exempt = exempt
        self.listeners = [on_change]
        """Each gets the record before and after a change, either of which may be None, with the lock held."""
        self.lock = threading.RLock()
        self._pods: dict[str, dict[Key, Pod]] = defaultdict(dict)
        self._pod_lists: dict[str, PodList] = {}
        self._outdated_lists: set[str] = set()
        self._device_counter = DeviceCounter()
        self._deleted_rejections: deque[tuple[Key, Rejection]] = deque(maxlen=200)
        """A StatefulSet deletes a rejected pod at once, before any reconcile could see it."""

        always = (*_ALWAYS_READ, FAILED_POD, *STORAGE, *controllers.BUILT_IN, *RESOURCES)
        self._always_read = {kind: self.new_cache(kind) for kind in always}
        self._always_managed = {kind: self.new_cache(kind, managed=True) for kind in _ALWAYS_MANAGED}
        self._read, self._apis = self._always_read, Apis()
        self.managed: Mapping[Kind, Cache[ManagedObject]] = self._always_managed
        """The objects that the operator made. `offer` replaces it whole when an optional API comes or goes."""
        self.nodes: Cache[Node] = self._read[kinds.NODE]
        self.pods: Cache[Pod] = self._read[kinds.POD]
        self.resources: Mapping[Kind, Cache[tuple[AnyResource, str | None]]] = {k: self._read[k] for k in RESOURCES}
        self.refused_workloads: Mapping[tuple[str, str], str] = {}
        self.admitted_tolerations: Mapping[tuple[str, str], tuple[Toleration, ...]] = {}
        """The replica prober replaces these two whole."""
        self.refused_nodes: Mapping[str, str] = {}
        """By node, the API server's refusal to change its pool labels. The node writer replaces it whole."""
        self.refused_placeholders: Mapping[str, str] = {}
        """By pool, the refusal to create its placeholder. The placeholder writer replaces it whole."""
        self.refused_objects: dict[tuple[str, Key], str] = {}
        """By kind and key, why the last write of a managed object failed. The syncer keeps it, under the lock."""

    def new_cache(self, kind: Kind, *, managed: bool = False) -> Cache[Any]:
        """An empty cache that tells the listeners of its changes. It is in snapshots once it has been offered."""

        def changed(key: Key, old: Any, new: Any, own: bool) -> None:
            if kind is kinds.POD:
                self._index_pod(key, old, new)
            elif kind is FAILED_POD and old and not (new and new.pod.uid == old.pod.uid):
                self._deleted_rejections.append((key, old))
            for listener in self.listeners:
                listener(kind, key, old, new, own)

        parse = ManagedObject.of if managed else READERS.get(_name_of(kind), controllers.read)
        return Cache(self.lock, parse, changed)

    def offer(self, read: Mapping[Kind, Cache[Any]], managed: Mapping[Kind, Cache[Any]], apis: Apis) -> None:
        """Set the caches of the optional APIs that the cluster serves."""
        with self.lock:
            before, same_apis = self.caches(), apis == self._apis
            self._read, self.managed = {**self._always_read, **read}, {**self._always_managed, **managed}
            self._apis = apis
            if not same_apis or before != self.caches():
                for listener in self.listeners:
                    listener(kinds.API_SERVICE, ("", ""), None, None, False)

    def caches(self) -> dict[Kind, Cache[Any]]:
        return {**self._read, **self.managed}

    def snapshot(self) -> Snapshot:
        with self.lock:
            for node in self._outdated_lists:
                if there := self._pods[node]:
                    self._pod_lists[node] = PodList(there.values())
                else:
                    del self._pods[node]
                    self._pod_lists.pop(node, None)
            self._outdated_lists.clear()
            by_kind: dict[str, list[tuple[Key, Any]]] = defaultdict(list)
            for kind, cache in self._read.items():
                if kind is not kinds.POD:
                    by_kind[_name_of(kind)] += [(key, entry.record) for key, entry in cache.entries.items()]
            by_kind[FAILED_POD.name] += self._deleted_rejections
            quotas = self.managed[kinds.QUOTA].entries
            by_kind[kinds.QUOTA.name] = [(key, entry.record.counted) for key, entry in quotas.items()]
            known_to_the_operator = replace(
                build(by_kind, dict(self._pod_lists), self._apis),
                exempt=self.exempt,
                quota_usage={key: entry.record.usage for key, entry in quotas.items()},
                queue_states=self._queue_states(),
                refused_workloads=self.refused_workloads,
                admitted_tolerations=self.admitted_tolerations,
                refused_nodes=self.refused_nodes,
                refused_placeholders=self.refused_placeholders,
            )
            return self._device_counter.count(known_to_the_operator)

    def _queue_states(self) -> dict[tuple[str, str, str], QueueState]:
        return {
            (kind.name, *key): entry.record.queue_state
            for kind, cache in self.managed.items()
            for key, entry in cache.entries.items()
            if entry.record.queue_state
        } | {
            (kind, *key): QueueState(False, f"It cannot be written: {refusal}")
            for (kind, key), refusal in self.refused_objects.items()
        }

    def _index_pod(self, key: Key, old: Pod | None, new: Pod | None) -> None:
        if old:
            del self._pods[old.node][key]
            self._outdated_lists.add(old.node)
        if new:
            self._pods[new.node][key] = new
            self._outdated_lists.add(new.node)


def _name_of(kind: Kind) -> str:
    return kinds.PRIORITY_CLASS.name if kind is _ANY_PRIORITY_CLASS else kind.name
