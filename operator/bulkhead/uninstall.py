"""Takes the partition away with no operator, and touches no pod.

A kubelet that restarts kills a pod whose selector its node no longer matches, and a workload that names a missing label
or priority class gets no next pod. So whatever is still asked for stays, and a later run removes it.

Taints go first, since pods stop getting their tolerations once the policies go. Labels go last, once no policy can make
a new pod select on them. A run that is cut short can be repeated.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.errors import BulkheadError
from bulkhead.kube.cache import apis, snapshot
from bulkhead.kube.client import installation, kinds
from bulkhead.kube.client.kinds import Kind, kind_of
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.parse import records, workloads
from bulkhead.planner.records.node_fields import ManagedNodeFields
from bulkhead.planner.records.snapshot import Node
from bulkhead.render import node_patch
from bulkhead.scheduling.selectors import Requirement

_POLICY_TICK = 2
"""Seconds. The API server reloads its policies once a second, and gives no sign that it has."""
_TRIES = 10


@dataclass(frozen=True, slots=True)
class Kept:
    what: str
    """A label, as key=value, or a priority class."""
    nodes: tuple[str, ...]
    needed_by: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Removal:
    objects: tuple[tuple[str, str], ...]
    """The kind and name of each."""
    nodes: tuple[str, ...]
    kept: tuple[Kept, ...]


def require_stopped(client: Client, namespace: str) -> None:
    if leader := installation.leader(client, namespace):
        raise BulkheadError(
            f"the operator is running ({leader}), and would put everything back. Nothing was changed.\n"
            "Stop it first. The partition holds without it. Use one of these, or take it out of Git:\n"
            f"  helm uninstall bulkhead -n {namespace} --wait\n"
            f"  kubectl -n {namespace} scale deployment bulkhead --replicas=0\n"
            "Then run `bulkhead uninstall` again."
        )


def foresee(client: Client) -> Removal:
    needs = _Needs(client)
    nodes = [node.name for node in _nodes(client) if needs.leaves(node) != node.managed]
    objects = [*_policies(client), *_limits(client), *_resources(client), *needs.unwanted_classes()]
    return Removal(_named(objects), tuple(nodes), needs.kept())


def remove(client: Client, namespace: str) -> Removal:
    changed = {node.name for node in _nodes(client) if _mark(client, node, _untainted)}
    policies = _policies(client)
    _delete(client, policies)
    if policies:
        time.sleep(_POLICY_TICK)
    objects = [*_limits(client), *_resources(client)]
    _delete(client, objects)
    needs = _Needs(client)
    changed |= {node.name for node in _nodes(client) if _mark(client, node, needs.leaves)}
    _end_scale_up_delays(client)
    classes = needs.unwanted_classes()
    _delete(client, classes)
    client.delete(kinds.LEASE, names.MANAGER, namespace)
    return Removal(_named([*policies, *objects, *classes]), tuple(sorted(changed)), needs.kept())


class _Needs:
    """Who asks for which labels and classes, and what has been kept for them."""

    def __init__(self, client: Client) -> None:
        self._classes = client.items(kinds.PRIORITY_CLASS, labels=snapshot.OURS)
        pods = client.items(kinds.POD, fields=snapshot.NOT_ENDED)
        self._on_node: dict[str, dict[Requirement, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._anywhere = self._on_node[""]
        self._class_users: dict[str, set[str]] = defaultdict(set)
        self._kept: dict[str, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
        for pod in pods:
            for term in workloads.needs(pod["spec"]):
                self._on_node[pod["spec"].get("nodeName", "")][term].add(f"Pod {'/'.join(snapshot.key_of(pod))}")
        controllers = (obj for kind in workloads.CONTROLLERS for obj in client.items(kind))
        for workload in workloads.workloads_of([*pods, *controllers]):
            if workload.kind != kinds.POD.name:  # a bare pod has no successor
                self._class_users[workload.pod.priority_class].add(str(workload))
                for term in workload.needs:
                    self._anywhere[term].add(str(workload))

    def leaves(self, node: Node) -> ManagedNodeFields:
        """The marks that a node is left with."""
        now = node.managed
        return ManagedNodeFields(
            pool=self._if_needed(node, names.POOL, now.pool),
            pool_class=self._if_needed(node, names.CLASS, now.pool_class),
            loan=self._if_needed(node, names.LOAN, now.loan),
            autoscaler_annotations=now.autoscaler_annotations.difference(
                now.state.own_annotations if now.state else ()
            ),
        )

    def unwanted_classes(self) -> list[Json]:
        return [obj for obj in self._classes if not self._class_users[obj["metadata"]["name"]]]

    def kept(self) -> tuple[Kept, ...]:
        classes = ((obj["metadata"]["name"], self._class_users[obj["metadata"]["name"]]) for obj in self._classes)
        labels = sorted(self._kept.items())
        return (
            *(Kept(label, tuple(sorted(nodes)), tuple(sorted(users))) for label, (nodes, users) in labels),
            *(Kept(name, (), tuple(sorted(users))) for name, users in classes if users),
        )

    def _if_needed(self, node: Node, key: str, value: str | None) -> str | None:
        users = [
            users
            for asked in (self._on_node[node.name], self._anywhere)
            for term, users in asked.items()
            if term.key == key and (not term.values or value in term.values)
        ]
        if value is None or not users:
            return None
        nodes, everyone = self._kept[f"{key}={value}"]
        nodes.add(node.name)
        everyone.update(*users)
        return value


def _nodes(client: Client) -> Iterator[Node]:
    return map(records.node, client.items(kinds.NODE))


def _end_scale_up_delays(client: Client) -> None:
    """Let the pods that wait ask Cluster Autoscaler for nodes again."""
    without = {"metadata": {"annotations": {names.SCALE_UP_DELAY: None}}}
    for pod in client.items(kinds.POD, fields="spec.nodeName="):
        if (pod["metadata"].get("annotations") or {}).get(names.SCALE_UP_DELAY) == names.NO_SCALE_UP:
            try:
                client.patch(kinds.POD, pod["metadata"]["name"], without, pod["metadata"]["namespace"])
            except ApiError as error:
                if error.status != 404:
                    raise


def _untainted(node: Node) -> ManagedNodeFields:
    return node.managed._replace(taints=frozenset())


def _mark(client: Client, node: Node, wanted: Callable[[Node], ManagedNodeFields]) -> bool:
    """Whether the node needed a write. One that another controller wrote first is read again."""
    for _ in range(_TRIES):
        if wanted(node) == node.managed:
            return False
        try:
            client.patch(kinds.NODE, node.name, node_patch.patch(node, wanted(node)))
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            if (raw := client.find(kinds.NODE, node.name)) is None:
                return False
            node = records.node(raw)
        else:
            return True
    raise BulkheadError(f"something keeps changing the node {node.name}. Run `bulkhead uninstall` again.")


def _policies(client: Client) -> list[Json]:
    """The policies to delete, validating ones first, so that no pod is refused for a patch that it no longer gets."""
    versions = set(apis.optional_apis(client)).intersection(kinds.MUTATION_VERSIONS)
    mutating = (kind for version in versions for kind in kinds.mutation_kinds(version))
    return _items(client, (kinds.POLICY_BINDING, kinds.POLICY, *mutating), snapshot.OURS)


def _limits(client: Client) -> list[Json]:
    versions = set(apis.optional_apis(client)).intersection(kinds.KUEUE_VERSIONS)
    queues = (kind for version in versions for kind in reversed(kinds.kueue_kinds(version)))
    return _items(client, (kinds.QUOTA, *queues), snapshot.OURS)


def _resources(client: Client) -> list[Json]:
    return _items(client, reversed(snapshot.RESOURCES))


def _items(client: Client, which: Iterable[Kind], labels: str = "") -> list[Json]:
    return [obj for kind in which if client.serves(kind) for obj in client.items(kind, labels=labels)]


def _delete(client: Client, objects: Sequence[Json]) -> None:
    for obj in objects:
        kind, (namespace, name) = kind_of(obj), snapshot.key_of(obj)
        finalizers = obj["metadata"].get("finalizers", [])
        if names.FINALIZER in finalizers:
            path = f"/metadata/finalizers/{finalizers.index(names.FINALIZER)}"
            patch = [{"op": "test", "path": path, "value": names.FINALIZER}, {"op": "remove", "path": path}]
            client.patch(kind, name, patch, namespace, how="json")
        client.delete(kind, name, namespace)


def _named(objects: Iterable[Json]) -> tuple[tuple[str, str], ...]:
    return tuple((obj["kind"], "/".join(filter(None, snapshot.key_of(obj)))) for obj in objects)
