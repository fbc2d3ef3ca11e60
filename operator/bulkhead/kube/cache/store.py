"""The operator's picture of the cluster: a cache for each kind, and a snapshot of them all for each reconcile."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.kube.cache.kind_cache import Cache, Key
from bulkhead.kube.cache.snapshot import RESOURCES, with_apis, with_resources
from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import Kind
from bulkhead.kube.parse import constraints, controllers, devices, records
from bulkhead.kube.parse.device_counter import DeviceCounter
from bulkhead.kube.parse.resources import read_resource
from bulkhead.planner.records.controllers import Controller
from bulkhead.planner.records.devices import Devices
from bulkhead.planner.records.pods import Pod, PodList
from bulkhead.planner.records.snapshot import Node, QueueState, QuotaUsage, Snapshot
from bulkhead.scheduling.selectors import Toleration
from bulkhead.scheduling.volumes import Storage

T = TypeVar("T")
_NOT_BODY = ("apiVersion", "kind", "metadata", "status")
_ANY_PRIORITY_CLASS = replace(kinds.PRIORITY_CLASS, name="AnyPriorityClass")
"""A second watch of that kind, because the first sees only the classes that the operator made."""


def body_of(obj: Json) -> Json:
    """The part of an object that is ours to keep as it should be."""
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
    active = next((each for each in raw.get("status", {}).get("conditions", ()) if each["type"] == "Active"), None)
    if active is None:
        return QueueState(None)
    stopped = active.get("reason") in ("Stopped", "ClusterQueueIsInactive")
    return QueueState(active["status"] == "True", active.get("message", ""), stopped)


class Store:
    """Every cache of the operator, behind one lock."""

    def __init__(self, exempt: frozenset[str], on_change: Callable[[Kind, Key, Any, Any, bool], None]) -> None:
        """`on_change` gets the record before and after, either of which may be None, with the lock held."""
        self.exempt, self._on_change = exempt, on_change
        self.lock = threading.RLock()
        self._nodes: dict[str, Node] = {}
        self._pods: dict[str, dict[Key, Pod]] = defaultdict(dict)
        self._pod_lists: dict[str, PodList] = {}
        self._outdated_lists: set[str] = set()

        self.nodes = self._cache(kinds.NODE, records.node, self._index_node)
        self.pods = self._cache(kinds.POD, records.pod, self._index_pod)
        self.namespaces = self._cache(kinds.NAMESPACE, records.namespace_labels)
        self.daemon_sets = self._cache(kinds.DAEMON_SET, _daemon_tolerations)
        self.claims = self._cache(kinds.CLAIM, constraints.claim)
        self.volumes = self._cache(kinds.VOLUME, constraints.volume_affinity)
        self.storage_classes = self._cache(kinds.STORAGE_CLASS, constraints.binds_late)
        self.autoscalers = self._cache(kinds.AUTOSCALER, controllers.autoscaler)
        self.yielding_classes = self._cache(_ANY_PRIORITY_CLASS, records.negative_priority)
        self._built_in = {kind: self.cache_of_controllers(kind) for kind in controllers.BUILT_IN}
        self.controllers: Mapping[Kind, Cache[tuple[Controller, ...]]] = self._built_in
        """Replaced whole, by `offer`, when an optional API comes or goes."""
        self._devices: Mapping[Kind, Cache[Any]] = {}
        """All four kinds of DRA, or none."""
        self._device_counter = DeviceCounter()
        self.refused_workloads: Mapping[tuple[str, str], str] = {}
        """The replica prober replaces it whole."""
        self.refused_nodes: Mapping[str, str] = {}
        """By node, the API server's refusal to change its pool labels. The node writer replaces it whole."""
        self.refused_placeholders: Mapping[str, str] = {}
        """By pool, the refusal to create its placeholder. The placeholder writer replaces it whole."""
        self.karpenter = False
        self.resources = {kind: self._cache(kind, read_resource) for kind in RESOURCES}
        always = (kinds.PRIORITY_CLASS, kinds.POLICY, kinds.POLICY_BINDING, kinds.QUOTA)
        self.managed: Mapping[Kind, Cache[ManagedObject]] = {kind: self.cache_of_managed(kind) for kind in always}
        """Replaced whole, by `offer`, when an optional API comes or goes."""
        self._always = dict(self.managed)
        self.refused_objects: dict[tuple[str, Key], str] = {}
        """By kind and key, why the last write of a managed object failed. The syncer keeps it, under the lock."""

    def cache_of_managed(self, kind: Kind) -> Cache[ManagedObject]:
        return self._cache(kind, ManagedObject.of)

    def cache_of_controllers(self, kind: Kind) -> Cache[tuple[Controller, ...]]:
        return self._cache(kind, controllers.controllers)

    def cache_of_devices(self, kind: Kind) -> Cache[Any]:
        return self._cache(kind, devices.READERS[kind])

    def offer(self, optional: Mapping[Kind, Cache[Any]]) -> None:
        """Set the caches of the optional APIs that the cluster serves."""
        with self.lock:
            before = self.caches()
            workloads = {kind: cache for kind, cache in optional.items() if kind in controllers.OPTIONAL}
            self.controllers = self._built_in | workloads
            self._devices = {kind: cache for kind, cache in optional.items() if kind in devices.READERS}
            read = workloads.keys() | self._devices.keys()
            self.managed = self._always | {kind: cache for kind, cache in optional.items() if kind not in read}
            for kind in before.keys() ^ self.caches().keys():
                self._on_change(kind, ("", ""), None, None, False)

    def caches(self) -> dict[Kind, Cache[Any]]:
        core: Sequence[tuple[Kind, Cache[Any]]] = (
            (kinds.NODE, self.nodes),
            (kinds.POD, self.pods),
            (kinds.NAMESPACE, self.namespaces),
            (kinds.DAEMON_SET, self.daemon_sets),
            (kinds.CLAIM, self.claims),
            (kinds.VOLUME, self.volumes),
            (kinds.STORAGE_CLASS, self.storage_classes),
            (kinds.AUTOSCALER, self.autoscalers),
            (_ANY_PRIORITY_CLASS, self.yielding_classes),
        )
        return {**dict(core), **self.controllers, **self._devices, **self.resources, **self.managed}

    def snapshot(self) -> Snapshot:
        with self.lock:
            for node in self._outdated_lists:
                if there := self._pods[node]:
                    self._pod_lists[node] = PodList(there.values())
                else:
                    del self._pods[node]
                    self._pod_lists.pop(node, None)
            self._outdated_lists.clear()
            namespaces = {name: entry.record for (_, name), entry in self.namespaces.entries.items()}
            snapshot = Snapshot(
                nodes=dict(self._nodes),
                pods=dict(self._pod_lists),
                namespaces=frozenset(namespaces),
                namespace_labels=namespaces,
                storage=Storage(
                    {key: entry.record for key, entry in self.claims.entries.items()},
                    {name: entry.record for (_, name), entry in self.volumes.entries.items()},
                    {name for (_, name), entry in self.storage_classes.entries.items() if entry.record},
                ),
                devices=self._inventory(),
                controllers=[
                    each
                    for cache in self.controllers.values()
                    for entry in cache.entries.values()
                    for each in entry.record
                ],
                autoscalers=[entry.record for entry in self.autoscalers.entries.values()],
                yielding_classes={name for _, name in self.yielding_classes.entries},
                refused_workloads=self.refused_workloads,
                refused_nodes=self.refused_nodes,
                refused_placeholders=self.refused_placeholders,
                daemon_sets={key: entry.record for key, entry in self.daemon_sets.entries.items()},
                counted={key: entry.record.counted for key, entry in self.managed[kinds.QUOTA].entries.items()},
                quota_usage={key: entry.record.usage for key, entry in self.managed[kinds.QUOTA].entries.items()},
                exempt=self.exempt,
                queue_states=self._queue_states(),
            )
            read = [entry.record for cache in self.resources.values() for entry in cache.entries.values()]
            optional = [kind.api_version for kind in self.managed if kind not in self._always]
            optional += [kinds.NODE_POOL.api_version] if self.karpenter else []
            return self._device_counter.count(with_resources(with_apis(snapshot, optional), read))

    def _inventory(self) -> Devices:
        if not (caches := self._devices):
            return Devices()
        return devices.inventory(lambda kind: {key: entry.record for key, entry in caches[kind].entries.items()})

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

    def _cache(
        self,
        kind: Kind,
        parse: Callable[[Json], T | None],
        index: Callable[[Key, T | None, T | None], None] | None = None,
    ) -> Cache[T]:
        tell = partial(self._on_change, kind)

        def changed(key: Key, old: T | None, new: T | None, own: bool) -> None:
            if index:
                index(key, old, new)
            tell(key, old, new, own)

        return Cache(self.lock, parse, changed)

    def _index_node(self, key: Key, _: Node | None, new: Node | None) -> None:
        if new:
            self._nodes[new.name] = new
        else:
            del self._nodes[key[1]]

    def _index_pod(self, key: Key, old: Pod | None, new: Pod | None) -> None:
        if old:
            del self._pods[old.node][key]
            self._outdated_lists.add(old.node)
        if new:
            self._pods[new.node][key] = new
            self._outdated_lists.add(new.node)


def _daemon_tolerations(raw: Json) -> tuple[Toleration, ...]:
    return records.tolerations(raw["spec"]["template"]["spec"])
