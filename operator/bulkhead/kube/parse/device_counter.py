"""Counts DRA devices as if a device plugin offered them.

Each GPU device class becomes the resource `deviceclass.resource.kubernetes.io/<class>`, which is Kubernetes' own name
for it. A node's capacity of it comes from its ResourceSlices. A pod's request comes from its claims, from their
templates until those exist, or from the extended resource that the class backs. Pools, failover and every report then
need to know nothing of DRA. The devices' product and memory become labels, named as GPU Feature Discovery would.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from bulkhead.api import names
from bulkhead.api.names import device_resource
from bulkhead.kube.parse.constraints import UNJUDGED_CLAIMS
from bulkhead.planner.records.controllers import Controller
from bulkhead.planner.records.devices import (
    CLAIM_NOT_MADE,
    DRIVER,
    Device,
    DeviceClaim,
    DeviceClass,
    DeviceId,
    Devices,
    ResourceSlice,
)
from bulkhead.planner.records.pods import UNBOUND, Pod, PodList
from bulkhead.planner.records.snapshot import AnyPool, Node, Snapshot
from bulkhead.scheduling.model import Amounts, Constraints

_KNOWN_CLASSES = ("gpu.nvidia.com", "gpu.amd.com", "gpu.intel.com")
"""The classes that are GPUs even if no pool names them. Each has the name of its driver."""


class _Offer(NamedTuple):
    """The devices of one node."""

    capacity: Amounts = ()
    allocatable: Amounts = ()
    gpus: Mapping[DeviceId, tuple[DeviceId, tuple[str, ...]]] = {}
    """For each device that is a counted GPU, or a partition of one: that GPU, and the counted classes that it is in."""
    labels: Mapping[str, str] = {}


@dataclass(frozen=True, slots=True)
class _Counting:
    """All that a count depends on, besides one node's own slices, pods and claims."""

    classes: Mapping[str, DeviceClass]
    counted: Mapping[str, DeviceClass]
    pools: Mapping[str, str | None]
    """The device class of every pool."""
    members: Mapping[str, str]
    """The device class of each namespace that is in a DRA pool."""
    plugin_members: Collection[tuple[str, str]]
    """Each namespace that is in another pool, with that pool's resource."""

    def counted_as(self, name: str) -> list[str]:
        """The counted classes that all the devices of a class are in."""
        found = self.classes.get(name)
        return [candidate for candidate, wider in self.counted.items() if found and found.is_within(wider)]

    def may_be_gpus(self, name: str) -> bool:
        driver = dict(self.classes[name].required).get(DRIVER) if name in self.classes else None
        drivers = (dict(counted.required).get(DRIVER, driver) for counted in self.counted.values())
        return driver is None or driver in _KNOWN_CLASSES or driver in drivers


class DeviceCounter:
    """Keeps each node's result until its inputs change, so that the planner's caches by identity hold."""

    def __init__(self) -> None:
        self._rules: _Counting | None = None
        self._slices: Sequence[ResourceSlice] = ()
        self._offers: Mapping[str, _Offer] = {}
        self._largest: Counter[str] = Counter()
        self._node_of: Mapping[DeviceId, str] = {}
        self._nodes: dict[str, tuple[Node, _Offer, Node]] = {}
        self._pods: dict[str, tuple[PodList, Any, Any, PodList]] = {}

    def count(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot with its devices counted. It may have been counted before, for other pools."""
        if not (devices := snapshot.devices).classes:
            return snapshot
        rules = _rules(snapshot)
        if rules != self._rules or devices.slices != self._slices:
            self._offers, self._slices, largest = _offers(devices.slices, rules), devices.slices, Counter[str]()
            for capacity in {offer.capacity for offer in self._offers.values()}:
                largest |= Counter(dict(capacity))
            if rules != self._rules or largest != self._largest:
                self._nodes, self._pods = {}, {}
            self._rules, self._largest = rules, largest
            self._node_of = {device: name for name, offer in self._offers.items() for device in offer.gpus}
        unreleased = self._unreleased(snapshot) if any(rules.pools.values()) else {}
        self._nodes = {name: self._node(node, rules, unreleased.get(name, ())) for name, node in snapshot.nodes.items()}
        nodes = {name: cached[-1] for name, cached in self._nodes.items()}
        self._pods = {name: self._list(name, pods, nodes.get(name), devices) for name, pods in snapshot.pods.items()}
        return replace(
            snapshot,
            nodes=nodes,
            pods={name: cached[-1] for name, cached in self._pods.items()},
            controllers=[self._controller(controller, devices) for controller in snapshot.controllers],
        )

    def _unreleased(self, snapshot: Snapshot) -> dict[str, Amounts]:
        """By node, the GPUs of claims that no live pod uses. The scheduler counts them until they are deallocated."""
        uids = {pod.uid for pods in snapshot.pods.values() for pod in pods}
        claims = snapshot.devices.claims
        idle = {key for key, claim in claims.items() if claim.allocated and uids.isdisjoint(claim.reserved_for)}
        for pods in snapshot.pods.values() if idle else ():
            idle.difference_update(_named_by(pods)[0])
        found, held = defaultdict[str, Counter[str]](Counter), set[Hashable]()
        for claim in map(claims.__getitem__, idle):
            if node := next((self._node_of[d] for _, d in claim.allocated or () if d in self._node_of), None):
                found[node].update(self._held(claim, self._offers[node], held))
        return {node: tuple(sorted(gpus.items())) for node, gpus in found.items()}

    def _node(self, node: Node, rules: _Counting, unreleased: Amounts) -> tuple[Node, _Offer, Node]:
        offer = self._offers.get(node.name, _NO_OFFER)
        if (
            (known := self._nodes.get(node.name))
            and known[0] is node
            and known[1] is offer
            and known[2].unreleased == unreleased
        ):
            return known
        # A driver that restarts takes its slices away. A device plugin leaves a zero, which keeps a node in its pool.
        own = rules.pools.get(node.managed.pool or "")
        zero = ((device_resource(own), 0),) if own else ()
        capacity = _with_devices(tuple(node.capacity.items()), zero + offer.capacity)
        allocatable = _with_devices(tuple(node.allocatable.items()), zero + offer.allocatable)
        labels = {**_own_labels(node), **offer.labels}
        counted = replace(node, labels=labels, capacity=capacity, allocatable=allocatable, unreleased=unreleased)
        return node, offer, node if counted == node else counted

    def _list(self, name: str, pods: PodList, node: Node | None, devices: Devices) -> tuple[PodList, Any, Any, PodList]:
        known = self._pods.get(name)
        keys = known[1] if known and known[0] is pods else _named_by(pods)
        inputs = (
            node and node.allocatable,
            self._offers.get(name),
            [*map(devices.claims.get, keys[0]), *map(devices.templates.get, keys[1])],
        )
        if known and known[0] is pods and known[2] == inputs:
            return known
        held: set[Hashable] = set()
        # What several pods share counts for the one that will hold it longest.
        ordered = sorted(pods, key=lambda pod: (pod.deletion_timestamp is not None, pod.created, pod.name))
        counted = {id(pod): self._pod(pod, node, devices, held) for pod in ordered}
        same = all(counted[id(pod)] is pod for pod in pods)
        return pods, keys, inputs, pods if same else PodList(counted[id(pod)] for pod in pods)

    def _controller(self, controller: Controller, devices: Devices) -> Controller:
        """Counts a controller's devices by its claim templates alone, since all replicas share a named claim."""
        pod = controller.pod.uncounted or controller.pod
        shared: set[Hashable] = {(pod.namespace, reference.claim) for reference in pod.claim_references}
        counted = self._pod(pod, None, devices, shared)
        return controller if counted is controller.pod else replace(controller, pod=counted)

    def _pod(self, pod: Pod, node: Node | None, devices: Devices, held: set[Hashable]) -> Pod:
        """`held` has the GPUs and the unallocated claims that have been counted for other pods."""
        rules = self._rules
        assert rules
        pod = pod.uncounted or pod
        renamed = {
            backed: device_resource(name)
            for name, device_class in rules.counted.items()
            if (backed := device_class.extended_resource)
            and backed in pod.requests
            and self._is_backed(pod, node, name, backed)
        }
        if not renamed and not pod.claim_references:
            return pod
        requests: Counter[str] = Counter()
        for resource, amount in pod.requests.items():
            requests[renamed.get(resource, resource)] += amount
        uncertain, judged, blocker = False, True, ""
        for reference in pod.claim_references:
            key, made_from = (pod.namespace, reference.claim), (pod.namespace, reference.template)
            claim = devices.claims.get(key) or devices.templates.get(made_from)
            if claim is None:
                kind = "ResourceClaim" if reference.claim else "ResourceClaimTemplate"
                uncertain, blocker = True, f"the {kind} {reference.claim or reference.template} does not exist"
                continue
            if pod.uid and not reference.claim:
                blocker = blocker or CLAIM_NOT_MADE
            classes = [request.device_class for request in claim.requests]
            uncertain |= any(map(rules.may_be_gpus, classes))
            judged &= not claim.choosy and all(name in rules.counted for name in classes)
            if pod.node != UNBOUND and claim.allocated is not None:
                requests.update(self._held(claim, self._offers.get(pod.node, _NO_OFFER), held))
            elif set(claim.reserved_for) - {pod.uid} or (not reference.template and key in held):
                judged = False  # it must follow the pods that share its claim
            else:
                requests.update(self._asked(claim))
            held.add(key)
        own = rules.pools.get(pod.pool or "") or rules.members.get(pod.namespace)
        if own and uncertain and blocker and not requests and pod.node == UNBOUND:
            requests[device_resource(own)] = 1  # so that its pool reports it
        if not any(rules.pools.values()):  # The operator then reads no claim, and commands must plan as it does.
            uncertain, judged, blocker = pod.claims, False, ""
        return replace(
            pod,
            requests=_shared(tuple(sorted(requests.items()))),
            claims=uncertain,
            constraints=_constraints(pod.constraints, judged, blocker if pod.node == UNBOUND else ""),
            uncounted=pod,
        )

    def _is_backed(self, pod: Pod, node: Node | None, name: str, resource: str) -> bool:
        """Whether a pod that asks for an extended resource gets the devices of a class, and not a device plugin's."""
        rules = self._rules
        assert rules
        if node is not None:
            return device_resource(name) in node.capacity and not node.allocatable.get(resource)
        if pod.pool and pod.pool in rules.pools:
            return rules.pools[pod.pool] == name
        return rules.members.get(pod.namespace) == name and (pod.namespace, resource) not in rules.plugin_members

    def _held(self, claim: DeviceClaim, offer: _Offer, held: set[Hashable]) -> Iterator[str]:
        """A resource for each GPU of an allocation, by whichever class it was asked for."""
        assert self._rules
        for asked_by, device in claim.allocated or ():
            gpu, classes = offer.gpus.get(device) or (device, self._rules.counted_as(asked_by))
            if gpu not in held:
                held.add(gpu)
                yield from map(device_resource, classes)

    def _asked(self, claim: DeviceClaim) -> Counter[str]:
        assert self._rules
        asked: Counter[str] = Counter()
        for request in claim.requests:
            for resource in map(device_resource, self._rules.counted_as(request.device_class)):
                asked[resource] += request.number or max(1, self._largest[resource])
        return asked


_NO_OFFER = _Offer()


def count_devices(snapshot: Snapshot) -> Snapshot:
    return DeviceCounter().count(snapshot)


def without_devices(node: Node) -> Node:
    """The node as it was read."""
    capacity, allocatable = (_with_devices(tuple(amounts.items()), ()) for amounts in (node.capacity, node.allocatable))
    return replace(node, labels=_own_labels(node), capacity=capacity, allocatable=allocatable, unreleased=())


def _own_labels(node: Node) -> dict[str, str]:
    return {key: value for key, value in node.labels.items() if not key.startswith(names.DEVICE_RESOURCES)}


def _rules(snapshot: Snapshot) -> _Counting:
    everyone: list[AnyPool] = [*snapshot.burst_pools, *snapshot.reservations]
    devices, pools = snapshot.devices, {pool.name: pool for pool in everyone}
    by_pool = {name: pool.spec.nodes.device_class for name, pool in pools.items()}
    counted = {name: devices.classes[name] for name in by_pool.values() if name and not devices.problem(name)}
    for name in _KNOWN_CLASSES:
        if not devices.problem(name) and not any(map(devices.classes[name].may_overlap, counted.values())):
            counted[name] = devices.classes[name]
    members: dict[str, str] = {}
    plugin_members = set()
    for name, pool in sorted(pools.items()) if any(by_pool.values()) else ():
        for namespace in {*pool.spec.namespaces, *pool.status.namespaces}:
            if device_class := by_pool[name]:
                members.setdefault(namespace, device_class)
            else:
                plugin_members.add((namespace, pool.spec.nodes.resource))
    return _Counting(devices.classes, counted, by_pool, members, plugin_members)


def _offers(slices: Iterable[ResourceSlice], rules: _Counting) -> dict[str, _Offer]:
    """Only the newest generation of a resource pool counts, and none of it is usable until all its slices are there."""
    pools: dict[tuple[str, str], list[ResourceSlice]] = defaultdict(list)
    for listed in slices:
        pools[listed.driver, listed.pool].append(listed)
    by_node: dict[str, list[tuple[ResourceSlice, bool]]] = defaultdict(list)
    for there in pools.values():
        newest = max(listed.generation for listed in there)
        current = [listed for listed in there if listed.generation == newest]
        for listed in current:
            by_node[listed.node].append((listed, len(current) >= listed.slices_in_pool))
    return {node: _offer(there, rules) for node, there in by_node.items()}


def _offer(slices: Sequence[tuple[ResourceSlice, bool]], rules: _Counting) -> _Offer:
    gpu_of: dict[DeviceId, DeviceId] = {}
    classes: dict[DeviceId, dict[str, bool]] = defaultdict(dict)
    described: dict[str, dict[DeviceId, tuple[int, str]]] = defaultdict(dict)
    for listed, complete in slices:
        for device in listed.devices:
            gpu = gpu_of[listed.driver, listed.pool, device.name] = listed.driver, listed.pool, device.whole
            for name, counted in rules.counted.items():
                if counted.required.issubset(device.attributes):
                    classes[gpu][name] = classes[gpu].get(name) or (complete and not device.tainted)
                    described[name][gpu] = max(described[name].get(gpu, (0, "")), (device.memory, _product(device)))
    capacity, usable = Counter[str](), Counter[str]()
    for name, is_usable in (entry for there in classes.values() for entry in there.items()):
        capacity[device_resource(name)] += 1
        usable[device_resource(name)] += is_usable
    gpus = {device: (gpu, tuple(classes[gpu])) for device, gpu in gpu_of.items() if gpu in classes}
    labels: dict[str, str] = {}
    for name, there in described.items():
        memory, product = min(there.values())  # A claim may be given any of them.
        labels |= {f"{device_resource(name)}.memory": str(memory), f"{device_resource(name)}.product": product}
    return _Offer(tuple(sorted(capacity.items())), tuple(sorted(usable.items())), gpus, labels)


def _product(device: Device) -> str:
    attributes = {name.rpartition("/")[2]: str(value) for name, value in device.attributes}
    profile = f" MIG {attributes['profile']}" if attributes.get("type") == "mig" and "profile" in attributes else ""
    return "-".join((attributes.get("productName", "") + profile).split())


def _named_by(pods: PodList) -> tuple[list[tuple[str, str]], Collection[tuple[str, str]]]:
    """The keys of the claims, and of the templates, that some pods name."""
    named = [(pod.namespace, reference) for pod in pods for reference in pod.claim_references]
    return [(namespace, reference.claim) for namespace, reference in named], {
        (space, reference.template) for space, reference in named
    }


@lru_cache(4096)
def _with_devices(amounts: Amounts, devices: Amounts) -> Mapping[str, int]:
    return {name: amount for name, amount in amounts if not name.startswith(names.DEVICE_RESOURCES)} | dict(devices)


@lru_cache(4096)
def _shared(amounts: Amounts) -> Mapping[str, int]:
    return dict(amounts)


@lru_cache(4096)
def _constraints(constraints: Constraints, judged: bool, blocker: str) -> Constraints:
    unjudged = tuple(part for part in constraints.unjudged if not (judged and part == UNJUDGED_CLAIMS))
    return constraints._replace(unjudged=unjudged, blocker=blocker)
