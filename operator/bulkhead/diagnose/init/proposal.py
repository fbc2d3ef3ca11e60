"""The pools that `init` proposes: a reservation for each kind of GPU that serving uses, and the rest for training."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.api.base import MAX_GPUS
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.names import Json
from bulkhead.api.nodes import MAX_NAMESPACES, NodeChoice
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation
from bulkhead.diagnose.init.namespaces import NamespaceRole, gpu_pods, roles
from bulkhead.diagnose.plan.forward import play
from bulkhead.diagnose.plan.result import Refusal
from bulkhead.diagnose.plan.saved import ClusterDump
from bulkhead.diagnose.plan.stranded import stranded
from bulkhead.errors import BulkheadError
from bulkhead.kube.parse.device_counter import count_devices
from bulkhead.planner.pools.gpu_resources import worth
from bulkhead.planner.pools.resolution import resolve
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.records.snapshot import AnyPool, Node, Snapshot
from bulkhead.planner.state import gpu_labels
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.scheduling.selectors import NODE_NAME, matches_all

HEADROOM = 2
"""`discovery.maxGpus` is this many times today's peak, so that a mistyped ceiling cannot take the whole cluster."""
_SMALLER_SPARES: tuple[Json, ...] = ({"unit": "Replica"}, {"count": 0})
_PRODUCT_LABELS = (
    names.GPU_PRODUCT,
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "node.kubernetes.io/instance-type",
)
"""The node labels that tell one kind of GPU from another, the best first."""


class GpuKind(NamedTuple):
    """A kind of GPU."""

    resource: str
    product_label: str = ""
    product: str = ""
    """Empty where all the nodes with this resource are alike."""
    slice_label: str = ""
    """The label that tells of time-slicing or MIG, where the product's name does not."""

    @property
    def node_spec(self) -> Json:
        spec: Json = {"resource": self.resource} if self.resource != names.GPU else {}
        if self.resource.startswith(names.DEVICE_RESOURCES):
            spec = {"deviceClass": self.resource.removeprefix(names.DEVICE_RESOURCES)}
        spec |= {"products": [self.product]} if self.product else {}
        spec |= {"productLabel": self.product_label} if self.product and self.product_label != names.GPU_PRODUCT else {}
        sliced = {"matchExpressions": [{"key": self.slice_label, "operator": "Exists"}]}
        return spec | ({"selector": sliced} if self.slice_label else {})


@dataclass(frozen=True, slots=True)
class Proposal:
    """Each pool has the status that it would reach."""

    roles: Mapping[str, NamespaceRole]
    reservations: Sequence[InferenceReservation]
    burst_pools: Sequence[BurstPool]
    stranded: Sequence[Refusal] = ()
    """The workloads that these pools would leave without a node."""
    spared: Mapping[str, Sequence[Refusal]] = field(default_factory=dict)
    """By reservation, the workloads whose node it would have taken for a spare, and so does without one."""
    borrows: Sequence[BreakGlassBorrow] = ()
    not_lent: Sequence[str] = ()
    """Why some lending that was asked for is left out."""


def propose(reading: ClusterDump, serving: Collection[str], training: Collection[str]) -> Proposal:
    snapshot = reading.snapshot
    cluster = ClusterState.of(snapshot, reading.taken_at)
    if not (fleet := _fleet(cluster)):
        raise BulkheadError("no node offers GPUs. Check the device plugin, and that this is the right cluster.")
    found = roles(reading, cluster, serving, training)
    servers, teams = ([name for name, role in found.items() if role.serves is serves] for serves in (True, False))
    if max(len(servers), len(teams)) > MAX_NAMESPACES:
        raise BulkheadError(
            f"a pool lists at most {MAX_NAMESPACES} namespaces. Name fewer with --serving and --training."
        )
    if not servers and not teams:
        raise BulkheadError("no namespace outside the pools has GPU work. Name them with --serving and --training.")
    taken = {pool.name for pool in (*snapshot.reservations, *snapshot.burst_pools)}
    jobs = [workload.pod for workload in reading.workloads if workload.kind.endswith("Job")]
    reservations = _capped(cluster, list(_reservations(cluster, fleet, servers, taken, jobs)), fleet)
    bursts = list(_burst_pools(cluster, fleet, teams, taken))
    after, left_out, spared = _stranding_least(reading, reservations, bursts)
    ours = {pool.name for pool in (*reservations, *bursts)}
    planned = [pool for pool in after.reservations if pool.name in ours]
    planned.sort(key=lambda pool: -pool.spec.precedence)
    return Proposal(found, planned, [pool for pool in after.burst_pools if pool.name in ours], left_out, spared)


def _stranding_least(
    reading: ClusterDump, reservations: Sequence[InferenceReservation], bursts: Sequence[BurstPool]
) -> tuple[Snapshot, Sequence[Refusal], Mapping[str, Sequence[Refusal]]]:
    """The cluster with these pools, and the fields `stranded` and `spared` of their proposal.

    A reservation keeps a smaller spare, or none, if that leaves a node to some workload which would have none.
    """

    def tried(pools: Sequence[InferenceReservation]) -> tuple[Snapshot, list[Refusal]]:
        outcome = play(_with_pools(reading.snapshot, pools, bursts), reading.taken_at)
        return outcome.snapshot, list(stranded(reading, outcome))

    pools, spared = list(reservations), dict[str, Sequence[Refusal]]()
    after, left_out = tried(pools)
    for index, pool in reversed(list(enumerate(reservations))):
        for smaller in _SMALLER_SPARES if left_out else ():
            failover = pool.spec.failover.model_validate(pool.spec.failover.to_json() | smaller)
            changed = [*pools[:index], pool.but(spec=pool.spec.but(failover=failover)), *pools[index + 1 :]]
            if len((outcome := tried(changed))[1]) < len(left_out):
                still = {(workload.namespace, workload.kind, workload.name) for workload in outcome[1]}
                helped = [w for w in left_out if (w.namespace, w.kind, w.name) not in still]
                spared[pool.name] = [*spared.get(pool.name, ()), *helped]
                pools, (after, left_out) = changed, outcome
    return after, left_out, spared


def _fleet(cluster: ClusterState) -> Mapping[GpuKind, list[Node]]:
    """The GPU nodes of each kind, with the kind that has the most GPUs first."""
    by_resource = defaultdict(list)
    for node in cluster.snapshot.nodes.values():
        for resource in node.capacity:
            if cluster.is_gpu_resource(resource) and node.size(resource):
                by_resource[resource].append(node)
    fleet = defaultdict(list)
    for resource, nodes in by_resource.items():
        label = next((key for key in _PRODUCT_LABELS if all(key in node.labels for node in nodes)), names.GPU_PRODUCT)
        mixed = len({node.labels.get(label) for node in nodes}) > 1
        for node in nodes:
            kind = GpuKind(resource, label, node.labels.get(label, "") if mixed else "")
            if _is_unwanted(kind, node):
                kind = kind._replace(product=node.labels.get(label, ""))
                options = (
                    kind,
                    *(kind._replace(slice_label=key) for key in gpu_labels.SLICE_LABELS if key in node.labels),
                )
                kind = next((option for option in options if not _is_unwanted(option, node)), kind)
            fleet[kind].append(node)
    return dict(sorted(fleet.items(), key=lambda item: (-_total(item[0].resource, item[1]), item[0])))


def _is_unwanted(kind: GpuKind, node: Node) -> bool:
    return bool(gpu_labels.unwanted_slices(node, NodeChoice.model_validate(kind.node_spec)))


def _total(resource: str, nodes: Sequence[Node]) -> int:
    return min(MAX_GPUS, sum(node.size(resource) for node in nodes))


def _reservations(
    cluster: ClusterState,
    fleet: Mapping[GpuKind, list[Node]],
    namespaces: Sequence[str],
    taken: set[str],
    jobs: Sequence[Pod],
) -> Iterator[InferenceReservation]:
    """A namespace joins the reservation of each kind of GPU that its pods run on, or that they would need."""
    kind_of = {(node.name, kind.resource): kind for kind, nodes in fleet.items() for node in nodes}
    users: dict[GpuKind, Counter[str]] = defaultdict(Counter)
    running, absent = set(), []
    for pod in gpu_pods(cluster):
        if pod.namespace in namespaces and not pod.node:
            absent.append(pod)
        elif pod.namespace in namespaces:
            running.add((pod.namespace, pod.controller))
            for resource, gpus in pod.requests.items():
                if kind := kind_of.get((pod.node, resource)):
                    users[kind][pod.namespace] += gpus
    absent += [controller.pod for controller in cluster.snapshot.controllers if controller.key not in running]
    absent += [template for template in jobs if (template.namespace, f"Job/{template.name}") not in running]
    ranked = sorted(fleet, key=lambda kind: -users.get(kind, Counter()).total())
    for pod in (pod for pod in absent if pod.namespace in namespaces):
        if kind := next(
            (option for option in ranked if any(_suits(pod, option, node) for node in fleet[option])), None
        ):
            users[kind][pod.namespace] += 0
    for namespace in set(namespaces).difference(*users.values()):
        users[ranked[0]][namespace] += 0
    used = [kind for kind in ranked if users.get(kind)]
    for kind in list(used):
        if host := next((other for other in used if _comes_with(kind, other, fleet)), None):
            users[host].update(users[kind])
            used.remove(kind)
    for index, kind in enumerate(used):
        spec = {
            "mode": "Warn",
            "namespaces": sorted(users[kind]),
            "precedence": len(used) - 1 - index,
            "nodes": kind.node_spec,
            "discovery": {"maxGpus": MAX_GPUS},
            "placement": "Pack",
            "failover": {"replaceAfter": "10s"},
        }
        name = _new_name("serving", (kind.product or kind.resource) if len(used) > 1 else "", taken)
        yield InferenceReservation.model_validate({"metadata": {"name": name, "uid": name}, "spec": spec})


def _comes_with(kind: GpuKind, host: GpuKind, fleet: Mapping[GpuKind, list[Node]]) -> bool:
    """Whether one kind is slices that only the host's nodes offer. A pool takes nodes whole, so one pool has both."""
    if not 0 < worth(kind.resource, host.resource) < 1:
        return False
    return {node.name for node in fleet[kind]} <= {node.name for node in fleet[host]}


def _suits(pod: Pod, kind: GpuKind, node: Node) -> bool:
    selected = matches_all(pod.constraints.node_affinity, {**node.labels, NODE_NAME: node.name})
    return selected and 0 < pod.gpus(kind.resource) <= node.size(kind.resource)


def _capped(
    cluster: ClusterState, reservations: Sequence[InferenceReservation], fleet: Mapping[GpuKind, list[Node]]
) -> list[InferenceReservation]:
    """The reservations with a `discovery.maxGpus` that leaves room to grow, within the GPUs that there are."""
    pools = resolve(_with_pools(cluster.snapshot, reservations, ()), cluster.clock, {})
    peaks = {pool.name: pool.demand.gpus for pool in pools.reservations}
    capped = []
    for reservation in reservations:
        spec, peak = reservation.spec.nodes, peaks[reservation.name]
        nodes = next(nodes for kind, nodes in fleet.items() if NodeChoice.model_validate(kind.node_spec) == spec)
        most = max(peak, min(_total(spec.resource, nodes), HEADROOM * max(peak, nodes[0].size(spec.resource))))
        capped.append(reservation.but(spec=reservation.spec.but(discovery={"maxGpus": most})))
    return capped


def _burst_pools(
    cluster: ClusterState, fleet: Mapping[GpuKind, list[Node]], teams: Sequence[str], taken: set[str]
) -> Iterator[BurstPool]:
    """A team may ask for all the GPUs, or for what it asks today if that is more, so adoption refuses nothing."""
    asked: Counter[tuple[str, str]] = Counter()
    for pod in gpu_pods(cluster):
        asked.update({(pod.namespace, resource): gpus for resource, gpus in pod.requests.items()})
    totals: Counter[str] = Counter()
    for kind, nodes in fleet.items():
        totals[kind.resource] += _total(kind.resource, nodes)
    resources = [resource for resource in totals if any(asked[team, resource] for team in teams)] or list(totals)[:1]
    hosts = [kind for kind in fleet if kind.resource in resources]
    apart = {kind.resource for kind in hosts if not any(_comes_with(kind, host, fleet) for host in hosts)}
    resources = [resource for resource in resources if resource in apart]
    for resource in resources if teams else ():
        limits = ({"namespace": t, "maxGpus": min(MAX_GPUS, max(totals[resource], asked[t, resource]))} for t in teams)
        spec = {"mode": "Warn", "nodes": GpuKind(resource).node_spec, "teams": list(limits)}
        name = _new_name("training", resource if len(resources) > 1 else "", taken)
        yield BurstPool.model_validate({"metadata": {"name": name, "uid": name}, "spec": spec})


def _new_name(stem: str, hardware: str, taken: set[str]) -> str:
    slug = re.sub(
        r"[^a-z0-9]+",
        "-",
        hardware.lower().removeprefix(names.DEVICE_RESOURCES).removeprefix("nvidia-").replace(".com", ""),
    )
    name = first = f"{stem}-{slug}"[:58].rstrip("-")
    number = 1
    while name in taken:
        name = f"{first}-{(number := number + 1)}"
    taken.add(name)
    return name


def _with_pools(
    snapshot: Snapshot, reservations: Sequence[InferenceReservation], bursts: Sequence[BurstPool]
) -> Snapshot:
    pools: tuple[AnyPool, ...] = (*reservations, *bursts)
    listed = (name for pool in pools for name in pool.spec.namespaces)
    proposed = replace(
        snapshot,
        reservations=(*snapshot.reservations, *reservations),
        burst_pools=(*snapshot.burst_pools, *bursts),
        namespaces={*snapshot.namespaces, *listed},
    )
    return count_devices(proposed)  # A template's nvidia.com/gpu means devices only once its namespace has a DRA pool.
