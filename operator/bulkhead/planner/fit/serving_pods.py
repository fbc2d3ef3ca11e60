"""Learns from a reservation's pods what each of its workloads needs of a node.

A discovered workload has its own pods, or else its template. A declared one is matched to those by their controller's
name, or else by their size. One with nothing to learn from is its GPUs alone, and is taken to tolerate whatever the
reservation's other pods tolerate.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from bulkhead.api import names
from bulkhead.planner.demand.discovery import BARE_PODS
from bulkhead.planner.demand.peak import Demand, Fleet, Peak, Shape
from bulkhead.planner.fit.node_view import NodeView, Occupancy
from bulkhead.planner.fit.reach import with_usual_tolerations
from bulkhead.planner.fit.replica_gpus import ReplicaGpus
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records import groups
from bulkhead.planner.records.controllers import Controller
from bulkhead.planner.records.pods import Pod, PodKind, PodList
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling.filters import NodeClass
from bulkhead.scheduling.model import AffinityTerm, Constraints, PodInfo
from bulkhead.scheduling.selectors import HOSTNAME, Toleration

T = TypeVar("T")
_NOBODY = -(1 << 32)


class ServingPods:
    """The kinds of serving pod that a reservation has, and the declared workloads that they belong to."""

    def __init__(self, cluster: ClusterState, pool: Reservation, nodes: Iterable[ManagedNode]) -> None:
        self._cluster, self._pool, self._resource = cluster, pool, pool.node_spec.resource
        self._view = view = NodeView(cluster, pool, Occupancy.EMPTY)
        self.gpus = ReplicaGpus(cluster, pool, view, nodes)
        running = self.gpus.running
        self.replacements: Mapping[PodKind, PodInfo] = {kind: view.replacement(kind) for kind in running}
        """For each kind of running pod, the pod that would replace it."""

        known = set(map(_owner, running))
        templates = [
            _template(workload.controller) for workload in pool.workloads if workload.controller and workload.peak
        ]
        # A StatefulSet's running pods do not tell where the volume of one that waits lies.
        places = {(_owner(kind), pod.constraints.volume_affinity) for kind, pod in self.replacements.items()}
        waiting = {
            kind
            for kind in PodList(cluster.waiting.get(pool, ())).kinds
            if (_owner(kind), view.replacement(kind).constraints.volume_affinity) not in places
        }
        known.update(map(_owner, waiting))
        self._kinds = (*running, *sorted(waiting), *(kind for kind in templates if _owner(kind) not in known))
        self._by_workload: dict[Peak, list[PodKind]] = defaultdict(list)
        self._exclusive = {w.key: w.controller.exclusive_topology for w in pool.workloads if w.controller}
        self._ambiguous: set[Peak] = set()
        self._match()
        sizes = {workload.key: workload.pods_per_replica for workload in pool.workloads}
        self._replica_sizes = {self._alike(kind): sizes.get(_owner(kind), 1) for kind in running}
        for workload, own in self._by_workload.items():
            self._replica_sizes |= {
                self._alike(kind): max(workload.replica.pods, self.replica_size(kind)) for kind in own
            }
        self._misfits: dict[NodeClass, float] = {}

    def replica_size(self, kind: PodKind) -> int:
        """How many pods a pod's replica has. Where that is ambiguous, the most that it could be."""
        return self._replica_sizes.get(self._alike(kind), 1)

    def exclusive_topology(self, kind: PodKind) -> str:
        """The node label of which a pod's replica has one value to itself. A worker's own spec does not show it."""
        return self._exclusive.get(_owner(kind)) or groups.exclusive_topology(kind.info)

    def _alike(self, kind: PodKind) -> tuple[object, ...]:
        """All that decides which workload a pod belongs to."""
        return _owner(kind), kind.workload, kind.info.request(self._resource)

    @cached_property
    def restarts(self) -> Mapping[PodKind, PodInfo]:
        """For each kind of running pod, the pod that stands for all of its replica when that starts again elsewhere."""
        exclusive = {kind: key for kind in self.replacements if (key := self.exclusive_topology(kind))}
        by_width = sorted(exclusive, key=lambda kind: kind.info.request(self._resource))
        widest = {_owner(kind): groups.in_a_new_group(self.replacements[kind], exclusive[kind]) for kind in by_width}
        return {**self.replacements, **{kind: widest[_owner(kind)] for kind in exclusive}}

    def restarts_from(self, node: ManagedNode) -> list[PodInfo]:
        """The pods that must start elsewhere if a node goes."""
        return [self.restarts[kind] for kind in self.gpus.kinds_on(node) if kind in self.restarts]

    @cached_property
    def absent(self) -> Mapping[Peak, PodInfo]:
        """The declared workloads of whose size no pod runs, each with the pod that it is assumed to have."""
        running = {pod.request(self._resource) for pod in self.replacements.values()}
        workloads = self._pool.demand.workloads
        return {
            workload: self._assumed(workload) for workload in workloads if workload.replica.gpus_per_pod not in running
        }

    @property
    def is_known(self) -> bool:
        """Whether there is any pod to learn from."""
        return bool(self._kinds)

    def lets_finish(self, pod: Pod) -> bool:
        """Whether a pod may go on running once its node is reserved: serving could preempt it within drainWithin."""
        return self.why_it_cannot_finish(pod) is None

    def why_it_cannot_finish(self, pod: Pod) -> str | None:
        healing = self._pool.obj.spec.healing
        if not healing.finish_within:
            return "Its healing.finishWithin is 0s."
        if pod.grace > healing.drain_within.total_seconds():
            return "The pod's grace period is longer than serving may wait, in healing.drainWithin."
        if pod.claims or pod.needs_devices or pod.daemon_set or self._pool.node_spec.device_class:
            return "kube-scheduler could not free this pod's room for serving."
        return self.why_it_cannot_preempt(pod.priority)

    def why_it_cannot_preempt(self, priority: int) -> str | None:
        """Why kube-scheduler would not preempt a pod of this priority for the next pod of some serving workload."""
        if self._has_replicas_from_before_adoption:
            return (
                "Serving cannot preempt while replicas from before adoption run: "
                "roll them once, with `kubectl rollout restart`."
            )
        if priority >= self._preempts_below:
            return "A serving workload cannot preempt, because of its PriorityClass, its scheduler or its claims."
        return None

    @cached_property
    def _has_replicas_from_before_adoption(self) -> bool:
        """Admission keeps new pods from preempting these replicas, and so from preempting at all."""
        serving = names.PRIORITIES[names.SERVING_CLASS]
        outranked = (kind.info.priority < serving and not kind.info.terminating for kind in self.replacements)
        return bool(self._cluster.snapshot.mutation) and self._pool.enforced and any(outranked)

    @cached_property
    def _preempts_below(self) -> int:
        """The priority below which kube-scheduler would preempt for the next pod of every serving workload."""
        serving = names.PRIORITIES[names.SERVING_CLASS]
        mutated = self._cluster.snapshot.mutation and self._pool.enforced
        # A pod whose template names no class may have been kept from preempting older replicas. Its successor is not.
        controllers = (workload.controller for workload in self._pool.workloads if mutated)
        by_template = {c.key: _template(c) for c in controllers if c and not c.pod.priority_class}
        pods = [self._view.replacement(by_template.get(_owner(kind), kind)) for kind in self._kinds]
        return min((pod.priority if pod.preempts else _NOBODY for pod in pods), default=serving)

    @cached_property
    def demand(self) -> Demand:
        """The declared peak, judged by the real pods."""
        workloads = self._pool.demand.workloads
        pods = {
            workload: self._learnt(workload) if workload in self._by_workload else self._assumed(workload)
            for workload in workloads
        }
        return self._pool.demand.with_pods(pods, self._view.surroundings())

    def shape(self, node: ManagedNode, gpus: int) -> Shape:
        """The node, emptied, as `demand` needs it."""
        node_class = self.demand.filters.classify(self._view.node_info(node, gpus))
        return self._pool.demand.shape(gpus, node.obj.labels)._replace(classes=(node_class,))

    def fleet(self, gpus: Mapping[ManagedNode, int]) -> Fleet:
        """The shapes of these nodes, each with its usable GPUs."""
        fleet: Fleet = Counter()
        for node, usable, number in self._view.distinct(gpus, self.demand.filters):
            if usable and self._pool in node.matches:
                fleet[self.shape(node, usable)] += number
        return fleet

    def misfits(self, node: ManagedNode, gpus: int) -> float:
        """The share of the workloads that have room for a pod in the node's GPUs, and still could not use the node.

        Replicas that have better GPUs count half, since their pods would at least be placed.
        """
        if not self.is_known:
            return 0
        filters = self.demand.filters
        node_class = filters.classify(self._view.node_info(node, gpus))
        if (share := self._misfits.get(node_class)) is None:
            narrow = [pod for pod, rules in enumerate(filters.rules) if rules.requests[0] <= gpus]
            unfit = sum(not filters.feasible({node_class: 1}, pod) for pod in narrow)
            share = unfit / max(1, len(narrow))
            if node_class.free[0]:  # a class that nothing fits has forgotten the node's size
                self._misfits[node_class] = share
        return max(share, self.gpus.share_with_better(node) / 2)

    def why_unusable(self, node: ManagedNode, gpus: int) -> str | None:
        """Why some workload's pod could not use the node, even were it empty."""
        filters, info = self.demand.filters, self._view.node_info(node, gpus)
        narrow = (pod for pod, rules in enumerate(filters.rules) if rules.requests[0] <= gpus)
        return next((misfit.message for misfit in (filters.misfit(info, pod, {}) for pod in narrow) if misfit), None)

    def _match(self) -> None:
        everything = self._pool.demand.workloads
        discovered = {
            (workload.key, workload.replica.gpus_per_pod): workload for workload in everything if workload.key
        }
        workloads = [workload for workload in everything if not workload.key]
        unnamed: dict[int, list[PodKind]] = defaultdict(list)
        for kind in self._kinds:
            size = kind.info.request(self._resource)
            if own := discovered.get((_owner(kind), size)):
                self._by_workload[own].append(kind)
                continue
            # A LeaderWorkerSet's or a RayCluster's pods are owned by objects that are named after it.
            named = (
                w for w in workloads if w.replica.gpus_per_pod == size and f"{kind.workload}-".startswith(f"{w.name}-")
            )
            workload = max(named, key=lambda declared: len(declared.name), default=None)
            (self._by_workload[workload] if workload else unnamed[size]).append(kind)
        for size, kinds in unnamed.items():
            others = [
                declared
                for declared in workloads
                if declared.replica.gpus_per_pod == size and declared not in self._by_workload
            ]
            self._by_workload.update(dict.fromkeys(others, kinds))
            self._ambiguous.update(others if len(others) > 1 else ())

    def _learnt(self, workload: Peak) -> PodInfo:
        """What every pod of the workload needs. How serving pods must lie together is left to the failover model."""
        kinds = self._by_workload[workload]
        pods = sorted({groups.ungrouped(self._view.replacement(kind), self.exclusive_topology(kind)) for kind in kinds})
        own, certain = [pod.constraints for pod in pods], workload not in self._ambiguous
        affinity = _common([needs.affinity for needs in own])
        anti_affinity = _common([needs.anti_affinity for needs in own])
        constraints = Constraints(
            node_affinity=_common([needs.node_affinity for needs in own]),
            host_ports=_common([needs.host_ports for needs in own]) if certain else (),
            affinity=() if any(map(self._selects_serving, affinity)) else affinity,
            anti_affinity=tuple(
                term
                for term in anti_affinity
                if (certain and term.topology_key == HOSTNAME) or not self._selects_serving(term)
            ),
            volume_affinity=_common([needs.volume_affinity for needs in own]),
        )
        return PodInfo(
            namespace=pods[0].namespace,
            requests=tuple((name, min(pod.request(name) for pod in pods)) for name, _ in pods[0].requests),
            labels=_common([pod.labels for pod in pods]),
            tolerations=tuple(sorted({toleration for pod in pods for toleration in pod.tolerations})),
            priority=min(pod.priority for pod in pods),
            preempts=all(pod.preempts for pod in pods),
            constraints=constraints,
        )

    def _selects_serving(self, term: AffinityTerm) -> bool:
        return any(term.selects(kind.info, self._cluster.snapshot.namespace_labels) for kind in self._kinds)

    def _assumed(self, workload: Peak) -> PodInfo:
        if not (pods := self.replacements.values()):
            return workload.pod._replace(tolerations=(Toleration(exists=True),))
        tolerations = {
            Toleration(names.POOL, exists=True),
            *(toleration for pod in pods for toleration in pod.tolerations),
        }
        return workload.pod._replace(
            tolerations=tuple(sorted(tolerations)),
            priority=min(pod.priority for pod in pods),
            preempts=all(pod.preempts for pod in pods),
        )


def _owner(kind: PodKind) -> tuple[str, str]:
    return kind.info.namespace, kind.controller or BARE_PODS


def _template(controller: Controller) -> PodKind:
    return replace(with_usual_tolerations(controller.pod), workload=controller.name, controller=controller.source).kind


def _common(groups: Sequence[tuple[T, ...]]) -> tuple[T, ...]:
    return tuple(item for item in groups[0] if all(item in group for group in groups))
