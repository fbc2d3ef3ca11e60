"""Which nodes one reservation keeps, and which it takes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta

from bulkhead.api import names
from bulkhead.api.conditions import Type
from bulkhead.planner.cluster_state import ClusterState, ManagedNode, gpus_of
from bulkhead.planner.demand import Fleet, Shape
from bulkhead.planner.failover import Standing
from bulkhead.planner.health import is_whole
from bulkhead.planner.pools import Burst, Pool, Reservation
from bulkhead.planner.selection import Option, Tier, choose, fewest, fleet_of
from bulkhead.planner.snapshot import Pod

STUCK_AFTER = timedelta(minutes=1)
"""How long past its grace period a pod may hold up a drain before another node is tried."""


class ReservationAllocator:
    def __init__(self, cluster: ClusterState, pool: Reservation, members: list[ManagedNode]) -> None:
        self.cluster, self.pool, self.members = cluster, pool, members
        self.demand, self.resource = pool.demand, pool.node_spec.resource
        self.chosen: dict[ManagedNode, Shape] = {}
        """The nodes that the reservation counts on, and as what."""
        self.shortfall = 0

    @property
    def robbed(self) -> bool:
        """Whether a higher precedence has taken some of them since."""
        return any(node.desired_pool is not self.pool for node in self.chosen)

    def trim(self) -> bool:
        """Keep only the members that are needed. False if they are not enough; then all that match are kept."""
        if self.pool.spec_invalid:
            for node in self.members:
                node.needed = True
            return True
        if self.pool.obj.deleting and not any(self.cluster.pods_on(node).serving for node in self.members):
            self._keep({})
            return True
        fixed, options = self._own_options()
        sound = [option for option in options if option.tier is not Tier.RECOVERING]
        fleet = Counter(fixed.values())
        enough = not self.demand.missing_after_failure(fleet + fleet_of(sound))
        self._keep(fixed | _shapes(choose(self.demand, fleet, sound) if enough else options))
        return enough

    def fill(self) -> None:
        """Take what is missing."""
        self.members = [node for node in self.members if node.desired_pool in (self.pool, None)]
        fixed, options = self._own_options()
        if not self.pool.obj.deleting:
            options += self._candidates(below_floor=self.demand.gpus - sum(map(self._serving_gpus, fixed)))
        self._keep(fixed | _shapes(choose(self.demand, Counter(fixed.values()), options)))
        self.shortfall = self.demand.missing_after_failure(Counter(self.chosen.values()))
        for node in self.members if self.shortfall else ():  # with no replacement, a dead node is the best hope
            if node.state and node.state.out_since and self.pool in node.matches:
                node.desired_pool = self.pool

    def allow_for_scatter(self, *, expecting: bool) -> None:
        """The scheduler packs worse than the planner. Add the empty nodes that the pods, as they lie, need.

        Only serving that keeps to the spec earns them, and never from must-finish work or another reservation.
        """
        pool, cluster = self.pool, self.cluster
        if self.shortfall or not self.chosen or not pool.enforced:
            return
        surplus = [node for node in self.members if node.desired_pool is None]
        waiting = cluster.waiting.get(pool, [])
        may_take = not pool.obj.deleting and (expecting or self._has_waited(waiting))
        if not surplus and not may_take:
            return
        mine = {*self.chosen, *(node for node in self.members if node.desired_pool is pool)}
        standing = Standing(cluster, pool, sorted(mine, key=lambda node: node.name), at_rest=True)
        if standing.serving_gpus > self.demand.gpus:
            return
        if standing.serving_gpus + gpus_of(waiting, self.resource) > self.demand.gpus:
            waiting = []
        if standing.absorbs() and not standing.homeless(waiting):
            return
        options = [*self._own_options(surplus)[1], *(self._candidates() if may_take else ())]
        options = [
            o
            for o in options
            if o.tier <= Tier.BURST and not o.node.desired_pool and not cluster.pods_on(o.node).serving
        ]
        options.sort(key=lambda each: (each.tier, each.cost, each.rivals, each.shape.gpus))
        everything = fleet_of(options)
        homeless, absorbs = standing.homeless(waiting, extra=everything), standing.absorbs(extra=everything)

        def enough(extra: Fleet) -> bool:
            return standing.homeless(waiting, extra=extra) <= homeless and standing.absorbs(extra=extra) >= absorbs

        self._keep(self.chosen | _shapes(fewest(Counter(), options, enough)))

    def _has_waited(self, waiting: Sequence[Pod]) -> bool:
        """Whether a pod, or the failover, has been without room for the healing delay."""
        resource = self.pool.obj
        since = [pod.created for pod in waiting]
        if (failover := resource.status.condition(Type.FAILOVER_READY)) and failover.status == "False":
            since.append(failover.last_transition_time)
        return bool(since) and self.cluster.clock.reached(min(since) + resource.spec.healing.after)

    def _keep(self, chosen: dict[ManagedNode, Shape]) -> None:
        pool = self.pool
        for node in self.chosen:
            if node.desired_pool is pool and node not in chosen:
                node.desired_pool, node.needed = None, False
        for node in self.members:
            if node not in chosen and node.desired_pool in (pool, None):
                node.desired_pool = pool if self._pinned(node) else None
        for node in chosen:
            node.desired_pool, node.needed = pool, True
        self.chosen = chosen

    def _pinned(self, node: ManagedNode) -> bool:
        cluster, pods_there = self.cluster, self.cluster.pods_on(node)
        trial = cluster.on_trial(node) and not self.pool.obj.deleting
        return bool(pods_there.serving or pods_there.anchored) or node.name in cluster.lent or trial

    def _own_options(self, nodes: Sequence[ManagedNode] | None = None) -> tuple[dict[ManagedNode, Shape], list[Option]]:
        """The members that count: those that serve, and those that could be let go."""
        fixed, options = {}, []
        pool, cluster, shape_of = self.pool, self.cluster, self.demand.shape
        for node in self.members if nodes is None else nodes:
            if pool not in node.matches:
                continue
            obj, pods_there = node.obj, cluster.pods_on(node)
            state = node.state if node.current_pool is pool else None
            if state and state.replaced:
                options.append(Option(node, shape_of(obj.usable(self.resource), obj.labels), Tier.RECOVERING))
                continue
            shape = shape_of(state.gpus if state else obj.size(self.resource), obj.labels)
            if pods_there.serving or pods_there.anchored:
                fixed[node] = shape
                continue
            unsure = state and (state.out_since or state.moving_since or state.adopted_at or obj.managed.bare)
            tier = Tier.DOUBTFUL_MEMBER if unsure or node.name in cluster.lent else Tier.MEMBER
            options.append(Option(node, shape, tier, self._cost(node)))
        return fixed, options

    def _serving_gpus(self, node: ManagedNode) -> int:
        return gpus_of(self.cluster.pods_on(node).serving, self.resource)

    def _candidates(self, below_floor: int = 0) -> Iterator[Option]:
        """`below_floor` is how many GPUs of overflow the reservation has room to take in with their nodes."""
        own, precedence = set(self.members), self.pool.obj.spec.precedence
        others = (each for each in self.cluster.pools.reservations if each is not self.pool)
        secure = {each for each in others if each.obj.spec.precedence >= precedence}
        rivals: dict[frozenset[Pool], int] = {}
        for node in self.cluster.nodes.values():
            if self.pool not in node.matches or node.desired_pool in secure or node in own:
                continue
            if not is_whole(node.obj, self.resource) or (tier := self._tier(node)) is None:
                continue
            if self.cluster.pods_on(node).serving:
                below_floor -= self._serving_gpus(node)
                tier = tier if below_floor >= 0 else max(tier, Tier.OVERFLOW)
            if node.matches not in rivals:
                rivals[node.matches] = sum(isinstance(each, Reservation) for each in node.matches)
            shape = self.demand.shape(node.obj.size(self.resource), node.obj.labels)
            yield Option(node, shape, tier, self._cost(node), rivals[node.matches])

    def _tier(self, node: ManagedNode) -> Tier | None:
        pool, current_pool, desired_pool, pods_there = (
            self.pool,
            node.current_pool,
            node.desired_pool,
            self.cluster.pods_on(node),
        )
        taken = isinstance(desired_pool, Reservation) and desired_pool is not pool
        if pods_there.undeclared or (current_pool and current_pool.spec_invalid):
            return None
        if taken and (pods_there.serving or pods_there.anchored):
            return None
        if pods_there.serving and any(pool not in self.cluster.reservations_of(pod) for pod in pods_there.serving):
            return None
        if current_pool and current_pool.enforced:
            if not pool.enforced and (pods_there.foreign_pods or pods_there.borrowers or desired_pool):
                return None  # Warn evicts nothing, and takes nothing that an enforced reservation needs
            leaving = (
                pod.deletion_timestamp
                for pod in (*pods_there.foreign_pods, *pods_there.borrowers)
                if pod.deletion_timestamp
            )
            if any(self.cluster.clock.reached(moment + STUCK_AFTER) for moment in leaving):
                return Tier.STUCK
        moving_to = node.state.moving_to if node.state else None
        if moving_to == pool.name:
            return Tier.INCOMING
        if taken:
            return Tier.LOWER_RESERVATION
        if any(
            pod.priority_class == names.MUST_FINISH_CLASS and not pod.deletion_timestamp
            for pod in pods_there.foreign_pods
        ):
            return Tier.MUST_FINISH
        promised = isinstance(self.cluster.pools.by_name.get(moving_to or ""), Reservation)
        return Tier.BURST if isinstance(current_pool, Burst) or promised else Tier.FREE

    def _cost(self, node: ManagedNode) -> tuple[int, ...]:
        pods_there = self.cluster.pods_on(node)
        if not pods_there.foreign_pods and len(pods_there.gpu_pods) == len(pods_there.serving):
            return (0, 0, 0)
        dear = gpus = 0
        for pod in pods_there.gpu_pods:
            if not pod.deletion_timestamp and pod not in pods_there.serving:
                gpus += (size := pod.gpus(self.resource))
                dear += 0 if pod.priority_class == names.TROUGH_CLASS else size
        return dear, gpus, len(pods_there.foreign_pods)


def _shapes(options: Sequence[Option]) -> dict[ManagedNode, Shape]:
    return {option.node: option.shape for option in options}
