"""Preempts for the pods that kube-scheduler will not preempt for: those that need DRA devices.

The scheduler also keeps no room for such a pod, so an evicted Job's next pod would take back the first GPU that came
free. Each step here therefore waits until the one before it is seen:

1. The node is held, by the taint bulkhead.dev/preempting. Its value is the time at which the hold lapses.
2. The waiting pod is given a toleration of that taint.
3. Its victims are evicted.

The taint goes once no waiting pod needs it. The tolerations stay, and so count a pod's attempts, which are limited:
training must not be evicted again and again for a pod that waits for some cause which is not known here.

In a reservation the gate chooses who gives way to serving, with no such limit. Only the hold is added.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import cache, partial

from bulkhead.api import names
from bulkhead.planner.allocation.assignment import PoolAllocation
from bulkhead.planner.allocation.overflow import overflow_left
from bulkhead.planner.fit.node_view import as_it_is, surroundings_as_they_are
from bulkhead.planner.fit.room import Room
from bulkhead.planner.limits.must_finish import MustFinish
from bulkhead.planner.pools.gpu_resources import worth
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.records.actions import Tolerate
from bulkhead.planner.records.clock import Clock
from bulkhead.planner.records.evictions import Cause, Eviction
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.records.roles import PodRole
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling import volumes
from bulkhead.scheduling.filters import Filters
from bulkhead.scheduling.model import PodInfo
from bulkhead.scheduling.selectors import Taint, Toleration, tolerated

_SLACK = timedelta(seconds=30)
"""How long past its victims' grace period a node is held. The scheduler tries a pod again within ten seconds."""
_LONGEST_HOLD = timedelta(hours=1)
_ANY_HOLD = Toleration(names.PREEMPTING, exists=True, effect="NoSchedule")
_ATTEMPTS = 5
_Choice = tuple[ManagedNode, Sequence[Pod]]


def passes_holds(tolerations: tuple[Toleration, ...]) -> bool:
    """Whether a pod tolerates every hold, as one does that tolerates every taint."""
    return tolerated(Taint(names.PREEMPTING, "any", "NoSchedule"), tolerations)


def given_up(cluster: ClusterState) -> list[Pod]:
    """The waiting pods for which no node is held any more, since earlier holds did not get them one.

    A pod gets one attempt if it has constraints that are not judged here, or if lower pods can pass the hold.
    """
    attempts = {
        pod.uid: (pod, number)
        for pod in cluster.snapshot.pods.get(UNBOUND, ())
        if pod.needs_devices and pod.unschedulable and not pod.deletion_timestamp
        if (number := sum(t.key == names.PREEMPTING and not t.exists for t in pod.tolerations))
    }
    if not attempts:
        return []
    kinds = {kind for pods in cluster.snapshot.pods.values() for kind in pods.kinds if cluster.roles.has_gpus(kind)}
    passing = (k.info for k in kinds if cluster.role(k) is PodRole.TRAINING and passes_holds(k.info.tolerations))
    lowest = min((info.priority for info in passing), default=1 << 31)
    return [
        pod
        for pod, number in attempts.values()
        if number >= (1 if pod.constraints.unjudged or lowest < pod.priority else _ATTEMPTS)
    ]


def holds_for_serving(
    cluster: ClusterState, allocations: Mapping[Pool, PoolAllocation], evictions: Sequence[Eviction]
) -> tuple[dict[str, Taint], list[Tolerate]]:
    """The holds on the reserved DRA nodes where pods are displaced, and the tolerations for the pods that wait."""
    displaced = (eviction for eviction in evictions if eviction.cause is Cause.DISPLACED)
    graces = {eviction.pod.node: eviction.grace for eviction in sorted(displaced, key=lambda e: e.grace)}
    holds: dict[str, Taint] = {}
    tolerations: list[Tolerate] = []
    for pool, waiting in cluster.waiting.items():
        if pool.node_spec.device_class and pool.enforced:
            own = {
                node.name: hold or _new_hold(cluster.clock, graces[node.name])
                for node in allocations[pool].nodes
                if (hold := _hold_on(cluster.clock, node)) or node.name in graces
            }
            holds |= own
            tolerations += (Tolerate(p, hold=_ANY_HOLD) for p in waiting if own and _ANY_HOLD not in p.tolerations)
    return holds, tolerations


class Preemption:
    """The holds, tolerations and proposed evictions that come next in the burst pools."""

    def __init__(self, cluster: ClusterState, allocations: Mapping[Pool, PoolAllocation]) -> None:
        self._cluster, self._allocations = cluster, allocations
        self.holds: dict[str, Taint] = {}
        self.nominations: list[Tolerate] = []
        self.evictions: list[Eviction] = []
        self.given_up = given_up(cluster)
        if waiting := [pod for pod in cluster.snapshot.pods.get(UNBOUND, ()) if self._may_preempt(pod)]:
            self._beyond_share = MustFinish(cluster).beyond_share
            self._preempt(sorted(waiting, key=lambda pod: (-self._rank(pod), pod.created, pod.name)))

    def _may_preempt(self, pod: Pod) -> bool:
        cluster = self._cluster
        if not (pod.unschedulable and pod.preempts and pod.needs_devices) or pod.nominated or pod.deletion_timestamp:
            return False
        role = cluster.role(pod)
        member = role is PodRole.TRAINING or (role is PodRole.SERVING and cluster.may_overflow(pod))
        return member and not cluster.resources.isdisjoint(pod.requests)

    def _rank(self, pod: Pod) -> int:
        return names.PRIORITIES[names.HIGH_BURST_CLASS] if pod.uid in self._beyond_share else pod.priority

    def _preempt(self, waiting: Sequence[Pod]) -> None:
        cluster, highest = self._cluster, self._rank(waiting[0])
        pools = {
            node: pool
            for pool in cluster.pools.bursts
            if pool.enforced and not pool.keeps_nodes
            for node in self._allocations[pool].nodes
            if node.current_pool is pool
        }
        movable = {node: pods for node in pools if (pods := self._outranked(node, highest))}
        held = {node: taint for node in pools if (taint := _hold_on(cluster.clock, node))}
        if not movable and not held:
            return
        # A serving pod's own reservation comes first, where borrowers and yielding pods leave for it.
        own = {pool for pod in waiting for pool in cluster.reservations_of(pod)}
        nodes = [
            *(node for pool in sorted(own, key=lambda p: p.name) for node in self._allocations[pool].nodes),
            *pools,
        ]
        wanted = {pod.uid: self._unhindered(pod) for pod in waiting}
        room = self._room(nodes, list(wanted.values()))
        given_up = {pod.uid for pod in self.given_up}
        hopeless: set[tuple[PodInfo, int]] = set()
        ranked = cache(partial(self._choices, movable, held))
        left = {pool: gpus for pool in own if (gpus := overflow_left(cluster, pool, self._allocations)) is not None}

        def overflow(pod: Pod) -> dict[Reservation, Fraction]:
            """What the pod would take of each overflow's limit."""
            units = {pool: pool.node_spec.resource for pool in cluster.reservations_of(pod) if pool in left}
            return {
                pool: sum((gpus * worth(resource, unit) for resource, gpus in pod.requests.items()), Fraction())
                for pool, unit in units.items()
            }

        def choices(pod: Pod, mine: set[ManagedNode]) -> Iterator[_Choice]:
            taken, anywhere = overflow(pod), pod.uid not in given_up
            if not taken or any(gpus <= left[pool] for pool, gpus in taken.items()):
                yield from (
                    choice for choice in ranked(self._rank(pod), tuple(pod.requests)) if anywhere or choice[0] in mine
                )

        for pod in waiting:
            info = wanted[pod.uid]
            if (kind := (info._replace(tolerations=pod.tolerations), self._rank(pod))) in hopeless:
                continue
            mine = {node for node, taint in held.items() if _toleration(taint) in pod.tolerations}
            victims: list[Pod] = []
            if free := room.free_for(info):
                node = min(
                    free, key=lambda free_node: (free_node in pools, free_node not in mine, free_node not in held)
                )
            elif found := next(room.clearings(info, choices(pod, mine)), None):
                node, victims = found
            else:
                hopeless.add(kind)
                continue
            room.place(pod.uid, info, node, victims)
            for pool, gpus in overflow(pod).items():
                left[pool] -= gpus * (cluster.pools.overflow_of(pool) is pools.get(node))
            if node in held and (node in mine or pod.uid not in given_up):
                self.holds[node.name] = held[node]
                if node in mine:
                    self.evictions += (_eviction(victim, pod, pools[node]) for victim in victims)
                else:
                    self.nominations.append(Tolerate(pod, hold=_toleration(held[node])))
            elif victims:
                self.holds[node.name] = _new_hold(cluster.clock, max(victim.grace for victim in victims))

    def _outranked(self, node: ManagedNode, rank: int) -> list[Pod]:
        """The teams' pods that rank lower, with those first that should be reprieved first."""
        training = self._cluster.pools.training
        lower = (pod for pod in node.pods if self._rank(pod) < rank and pod.namespace in training)
        found = (pod for pod in lower if not (pod.daemon_set or pod.deletion_timestamp))
        return sorted(found, key=lambda pod: (-self._rank(pod), pod.created, pod.name))

    def _unhindered(self, pod: Pod) -> PodInfo:
        info = volumes.resolve(pod.info, self._cluster.snapshot.storage)
        others = (toleration for toleration in info.tolerations if toleration.key != names.PREEMPTING)
        return info._replace(preempts=False, tolerations=(*others, _ANY_HOLD))

    def _room(self, nodes: Sequence[ManagedNode], pods: Sequence[PodInfo]) -> Room:
        cluster, surroundings = self._cluster, surroundings_as_they_are(self._cluster, nodes)

        def stays(pod: Pod) -> bool:
            if end := pod.deletion_timestamp:  # It is no room if it is overdue, or may take longer than any hold.
                return end > cluster.clock.now + _LONGEST_HOLD + _SLACK or cluster.clock.reached(end + _SLACK)
            return cluster.role(pod) not in (PodRole.BORROWING, PodRole.YIELDING)

        return Room(Filters(pods, surroundings), {node: as_it_is(node, ()) for node in nodes}, stays)

    def _choices(
        self,
        movable: Mapping[ManagedNode, Sequence[Pod]],
        held: Mapping[ManagedNode, Taint],
        rank: int,
        resources: Sequence[str],
    ) -> list[_Choice]:
        """Held nodes first. Then those whose victims cannot pass a hold, rank lowest, and hold the fewest GPUs."""
        found = []
        for node in movable:
            for ceiling in {lower for lower in map(self._rank, movable[node]) if lower < rank}:
                victims = [pod for pod in movable[node] if self._rank(pod) <= ceiling]
                # Where no victim has a device, the scheduler would have preempted, had that helped.
                if any(victim.needs_devices for victim in victims):
                    gpus = sum(victim.gpus(resource) for victim in victims for resource in resources)
                    may_return = any(passes_holds(victim.tolerations) for victim in victims)
                    found.append(((node not in held, may_return, ceiling, gpus, node.name), node, victims))
        return [(node, victims) for _, node, victims in sorted(found, key=lambda choice: choice[0])]


def _new_hold(clock: Clock, grace: int) -> Taint:
    until = clock.now + min(_LONGEST_HOLD, timedelta(seconds=grace)) + _SLACK
    return Taint(names.PREEMPTING, str(int(until.timestamp())), "NoSchedule")


def _hold_on(clock: Clock, node: ManagedNode) -> Taint | None:
    for taint in node.obj.managed.taints:
        if taint.key == names.PREEMPTING and taint.value.isdecimal() and len(taint.value) <= 10:
            until = datetime.fromtimestamp(int(taint.value), UTC)
            if until <= clock.now + _LONGEST_HOLD + _SLACK and not clock.reached(until):
                return taint
    return None


def _toleration(hold: Taint) -> Toleration:
    return Toleration(hold.key, False, hold.value, hold.effect)


def _eviction(victim: Pod, pod: Pod, pool: Burst) -> Eviction:
    why = f"The pod {pod.key} outranks this one and needs its devices, for which kube-scheduler does not preempt."
    grace = min(victim.grace, int(_LONGEST_HOLD.total_seconds()))
    return Eviction(victim, pool.name, Cause.DISPLACED, why, grace, waiting=pod)
