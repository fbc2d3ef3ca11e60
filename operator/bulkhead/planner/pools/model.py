"""Reservations and burst pools, once their names and namespaces are settled."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from math import ceil

from bulkhead.api import names
from bulkhead.api.conditions import ConditionResult
from bulkhead.api.nodes import Mode, NodeChoice
from bulkhead.api.on_demand import OnDemand
from bulkhead.api.pool import BurstPool, Team, TeamSelector
from bulkhead.api.provisioning import Provisioning
from bulkhead.api.reservation import DeclaredWorkload, InferenceReservation, Placement, ScheduleEntry, Unit
from bulkhead.planner.demand.discovery import Discovery
from bulkhead.planner.demand.peak import Demand, Reserved
from bulkhead.planner.demand.sizing import Size, size
from bulkhead.planner.demand.workload import Workload
from bulkhead.planner.pools import membership
from bulkhead.planner.pools.gpu_resources import worth
from bulkhead.planner.records.clock import Clock
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.records.snapshot import AnyPool


@dataclass(eq=False)
class Pool:
    """An InferenceReservation or a BurstPool, once its name and namespaces are settled."""

    obj: AnyPool
    members: membership.Members
    objection: ConditionResult | None
    spec_invalid: bool
    """Its spec could be read only in part, or the devices of its class cannot be counted."""
    failed: bool
    """Planning it raised an error, so nothing is decided for it beyond ending its loans."""
    other_resources: frozenset[str] = field(default=frozenset(), kw_only=True)
    """The GPU resources, besides the one in its spec, of the nodes that it could hold."""
    name: str = field(init=False)
    namespaces: tuple[str, ...] = field(init=False)
    node_spec: NodeChoice = field(init=False)
    enforced: bool = field(init=False)

    def __post_init__(self) -> None:
        self.name = self.obj.name
        self.namespaces = self.members.namespaces
        self.node_spec = self.obj.spec.nodes
        self.enforced = self.obj.spec.mode is Mode.ENFORCE

    def resource_of(self, pod: Pod) -> str | None:
        """The resource for which a pod would use the pool's nodes."""
        own = self.node_spec.resource
        return own if pod.gpus(own) else min(filter(pod.gpus, self.other_resources), default=None)

    def gpus_for(self, pod: Pod) -> int:
        """What a pod would take of the pool, in the resource of its spec. Slices are rounded up to a whole one."""
        resource = self.resource_of(pod)
        return max(1, ceil(pod.gpus(resource) * worth(resource, self.node_spec.resource))) if resource else 0

    @property
    def keeps_nodes(self) -> bool:
        """Whether it keeps the nodes that it has, and neither takes nor lends any."""
        return self.spec_invalid or self.failed

    @property
    def provisioning(self) -> Provisioning | None:
        """The terms on which it asks for nodes. A pool that enforces nothing, or is going, asks for none."""
        return self.obj.spec.provisioning if self.enforced and not (self.keeps_nodes or self.obj.deleting) else None

    @property
    def pool_class(self) -> str:
        return names.INFERENCE if isinstance(self, Reservation) else names.BURST


@dataclass(eq=False)
class Reservation(Pool):
    """An InferenceReservation that has its name."""

    obj: InferenceReservation
    discovery: Discovery
    clock: Clock
    inherited: frozenset[str] = frozenset()
    """Namespaces whose pods were serving on its nodes under an earlier reservation."""
    former_names: tuple[str, ...] = ()
    """The reservations that are being deleted, and whose nodes it has taken over."""
    copy_of: str | None = None
    """The live reservation that it may be about to replace. Until that is settled, it evicts nothing."""

    @cached_property
    def demand(self) -> Demand:
        return Demand.of(self.obj.spec, self.size.reserved)

    @cached_property
    def workloads(self) -> Sequence[Workload]:
        """The GPU workloads that are seen in its namespaces, and are its demand."""
        return [workload for workload in self.all_workloads if workload.resource is None]

    @cached_property
    def all_workloads(self) -> Sequence[Workload]:
        """The workloads, including those that ask for another GPU resource or for nodes that it cannot hold."""
        return () if self.failed else self.discovery.workloads(self.obj)

    @cached_property
    def runnable(self) -> Sequence[Workload]:
        """The workloads whose pod some node that the reservation could hold would run."""
        return [workload for workload in self.workloads if not workload.misfit]

    @cached_property
    def schedule(self) -> Sequence[ScheduleEntry]:
        """Its schedule, less the workloads that no node could run and the entries that have no others."""
        runnable = ((entry, tuple(filter(self.could_run, entry.workloads))) for entry in self.obj.spec.schedule)
        return [entry.but(workloads=workloads) for entry, workloads in runnable if workloads]

    def could_run(self, workload: DeclaredWorkload) -> bool:
        """Whether some matching node has the GPUs for one pod of a workload."""
        return self.discovery.could_hold(self.obj, Reserved.declared(workload).replica.gpus_per_pod)

    @cached_property
    def size(self) -> Size:
        return size(self.obj, self.schedule, self.runnable, self.clock)

    def waits_its_turn(self, pod: Pod) -> bool:
        """Whether a pod without a node is the surge of a rollout that can move without it."""
        return pod.uid in self._early_pods

    @cached_property
    def _early_pods(self) -> frozenset[str]:
        return self.discovery.waiting_their_turn(self.all_workloads)

    def clearing_for(self, notice: timedelta, lasting: timedelta = timedelta()) -> ScheduleEntry | None:
        """The first entry of its schedule that has begun, or begins within `notice`, and has over `lasting` left."""
        entries = (entry for entry in self.schedule if not self.clock.reached(entry.ends_at - lasting))
        due = (entry for entry in entries if self.clock.reached(entry.starts_at - notice))
        return min(due, key=lambda entry: entry.starts_at, default=None)

    @property
    def packs_by(self) -> str | None:
        """Under `placement: Pack`, the node label over whose values a workload's first replicas are spread."""
        spec = self.obj.spec
        if spec.placement is not Placement.PACK or not self.enforced:
            return None
        return (spec.failover.topology_key or names.ZONE) if spec.failover.unit is Unit.ZONE else names.HALF

    @cached_property
    def served(self) -> frozenset[str]:
        """The namespaces whose pods count as serving on its nodes, whatever the spec now says."""
        status = self.obj.status
        return frozenset((*self.namespaces, *status.namespaces, *status.leaving_namespaces, *self.inherited))


@dataclass(eq=False)
class Burst(Pool):
    """A BurstPool that has its name and is not being deleted."""

    obj: BurstPool

    @cached_property
    def teams(self) -> Mapping[str, Team | TeamSelector]:
        """The limits of each of its namespaces."""
        spec, selected = self.obj.spec, self.members.selected
        listed = {team.namespace: team for team in spec.teams}
        return {
            namespace: listed.get(namespace) or spec.team_selectors[selected[namespace]]
            for namespace in self.namespaces
        }

    @property
    def on_demand(self) -> OnDemand | None:
        """The rules by which it opens. In Warn mode it is never shut."""
        return self.obj.spec.on_demand if self.enforced else None


@dataclass(frozen=True)
class Pools:
    """All the pools of a cluster."""

    reservations: tuple[Reservation, ...]
    """In the order in which they are filled."""
    bursts: tuple[Burst, ...]
    """In the order in which they choose nodes."""
    inert: tuple[tuple[AnyPool, ConditionResult], ...]
    """Pools that hold no node: a second pool of one name, a deleted burst pool, or a reservation with a successor."""
    outside_resources: frozenset[str] = frozenset()
    """The pools' other resources that nodes outside every pool offer too."""

    @cached_property
    def by_name(self) -> Mapping[str, Pool]:
        return {pool.name: pool for pool in (*self.reservations, *self.bursts)}

    @cached_property
    def by_label(self) -> Mapping[str, Pool]:
        """The pool that each value of the pool label stands for."""
        return {**self.by_name, **{name: pool for pool in self.reservations for name in pool.former_names}}

    @cached_property
    def serving(self) -> Mapping[str, list[Reservation]]:
        """The reservations of each serving namespace."""
        found = defaultdict(list)
        for pool in self.reservations:
            for namespace in pool.namespaces:
                found[namespace].append(pool)
        return dict(found)

    @cached_property
    def training(self) -> frozenset[str]:
        """The burst namespaces."""
        return frozenset(namespace for pool in self.bursts for namespace in pool.namespaces)

    def of(self, namespace: str) -> Sequence[Pool]:
        """The pools that a namespace belongs to."""
        return self._by_namespace.get(namespace, ())

    @cached_property
    def _by_namespace(self) -> Mapping[str, list[Pool]]:
        found = defaultdict(list)
        for pool in self.by_name.values():
            for namespace in pool.namespaces:
                found[namespace].append(pool)
        return found

    def overflow_of(self, pool: Reservation) -> Burst | None:
        overflow = pool.obj.spec.overflow
        target = self.by_name.get(overflow.burst_pool) if overflow else None
        return target if isinstance(target, Burst) else None
