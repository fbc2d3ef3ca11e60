"""Holds a reservation's nodes against the GPUs that its replicas have now.

A replacement needs GPUs that are at least those of some replica of its workload, or the model may not load. That
decides which nodes are spares. It keeps no node from a pod that waits, which is better off trying a lesser GPU.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping

from bulkhead.api.conditions import Reason
from bulkhead.planner.demand.discovery import BARE_PODS
from bulkhead.planner.fit.node_view import NodeView
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records.pods import PodKind
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling.filters import Filter, fits
from bulkhead.scheduling.gpus import Gpu

_DOES_NOT_RUN = (Reason.CRASH_LOOP, Reason.PROGRESS_DEADLINE_EXCEEDED)


class ReplicaGpus:
    """The kinds of serving pod that run on a reservation's nodes, each with the GPUs that its replacement needs."""

    def __init__(self, cluster: ClusterState, pool: Reservation, view: NodeView, nodes: Iterable[ManagedNode]) -> None:
        self._cluster, self._pool, self._view = cluster, pool, view
        found: dict[PodKind, set[Gpu]] = defaultdict(set)
        siblings: dict[Hashable, set[Gpu]] = defaultdict(set)
        nodes = list(nodes)
        for node in {(id(n.pods.kinds), cluster.gpu_of(n, pool)): n for n, _ in cluster.alike(nodes)}.values():
            for kind in filter(view.is_serving, node.pods.kinds):
                found[kind].add(gpu := cluster.gpu_of(node, pool))
                siblings[self._family(kind)].add(gpu)
        siblings |= self._without_failing_pods(nodes)
        self._by_gpu = {
            kind: {gpu: self._needing(kind, gpu, siblings[self._family(kind)]) for gpu in sorted(gpus)}
            for kind, gpus in found.items()
        }
        self.running = sorted({kind for by_gpu in self._by_gpu.values() for kind in by_gpu.values()})
        self._mixes: dict[tuple[int, Gpu], tuple[PodKind, ...]] = {}
        self._better: dict[Gpu, list[PodKind]] = {}

    def kinds_on(self, node: ManagedNode) -> tuple[PodKind, ...]:
        """The serving pods of a node, as `running` has them. Alike nodes share one tuple."""
        kinds, gpu = node.pods.kinds, self._cluster.gpu_of(node, self._pool)
        if (mix := self._mixes.get(key := (id(kinds), gpu))) is None:
            known = filter(None, map(self._by_gpu.get, kinds))
            mix = self._mixes[key] = tuple(by_gpu.get(gpu) or min(by_gpu.values()) for by_gpu in known)
        return mix

    def share_with_better(self, node: ManagedNode) -> float:
        """The share of the kinds of replica for which the node's GPUs are not enough."""
        return len(self._with_better(node)) / max(1, len(self.running))

    def why_no_spare(self, node: ManagedNode) -> str | None:
        """Why the node could stand in for no replica at all."""
        if self.share_with_better(node) < 1:
            return None
        least = min(kind.info.constraints.least_gpus[0] for kind in self.running)
        return f"it has {self._cluster.gpu_of(node, self._pool)}, and serving runs on {least}"

    def downgrades(self, nodes: Iterable[ManagedNode]) -> Mapping[str, list[str]]:
        """By workload, the nodes with lesser GPUs than a replica's, on which kube-scheduler could place it."""
        found, by_likeness = defaultdict(list), dict[int, set[str]]()
        for node in nodes:
            if (workloads := by_likeness.get(node.likeness)) is None:
                workloads = by_likeness[node.likeness] = set(self._placed_though_better(node))
            for workload in workloads:
                found[workload].append(node.name)
        return dict(sorted(found.items()))

    def _placed_though_better(self, node: ManagedNode) -> Iterator[str]:
        resource = self._pool.node_spec.resource
        for kind in self._with_better(node):
            if kind.info.request(resource) <= (gpus := node.obj.usable(resource)):
                [misfit] = fits(self._view.replacement(kind), [self._view.node_info(node, gpus)]).values()
                if misfit and misfit.filter is Filter.GPU:
                    yield f"{kind.info.namespace}/{kind.workload or 'pods'}"

    def _with_better(self, node: ManagedNode) -> list[PodKind]:
        if (kinds := self._better.get(gpu := self._cluster.gpu_of(node, self._pool))) is None:
            kinds = self._better[gpu] = [k for k in self.running if not gpu.will_do(k.info.constraints.least_gpus)]
        return kinds

    def _family(self, kind: PodKind) -> Hashable:
        """The same for a workload's pods of one size, in any revision. Bare pods must be alike in everything."""
        gpus = kind.info.request(self._pool.node_spec.resource)
        return (kind.info.namespace, kind.controller, gpus) if kind.controller else kind

    def _without_failing_pods(self, nodes: Iterable[ManagedNode]) -> dict[Hashable, set[Gpu]]:
        """For the workloads that ServingReady finds crashing or late, the GPUs of their sound pods, if they have any.

        A pod that is only loading, or is on a node that has died, casts no doubt on its GPU.
        """
        failing = {(w.namespace, w.source) for w in self._pool.obj.status.unready if w.reason in _DOES_NOT_RUN}
        found = defaultdict(set)
        for node in nodes if failing else ():
            for pod in node.pods:
                if (pod.namespace, pod.controller or BARE_PODS) in failing and pod not in node.pods.unwell:
                    found[self._family(pod.kind)].add(self._cluster.gpu_of(node, self._pool))
        return found

    def _needing(self, kind: PodKind, own: Gpu, siblings: Iterable[Gpu]) -> PodKind:
        """A lesser GPU on which a sibling runs will do too."""
        if own == Gpu() or not kind.info.request(self._pool.node_spec.resource):
            return kind
        others = (gpu for gpu in siblings if not gpu.is_at_least(own))
        constraints = kind.info.constraints._replace(least_gpus=(own, *sorted(others)))
        return kind._replace(info=kind.info._replace(constraints=constraints))
