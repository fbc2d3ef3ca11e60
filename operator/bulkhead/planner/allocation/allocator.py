"""Chooses the nodes that one reservation keeps, and those that it takes.

It goes in two steps. The first counts GPUs, and acts at once on a change of spec or a replaced node. The second asks
the scheduling model about the real pods, and takes a node only once they have been without room for the healing delay.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property

from bulkhead.api import names
from bulkhead.api.conditions import Type
from bulkhead.planner.allocation import node_supply
from bulkhead.planner.allocation.drain_cost import DrainCost, DrainCosts
from bulkhead.planner.allocation.pod_needs import PodNeeds
from bulkhead.planner.allocation.selection import Option, Tier, by_harm, choose, fleet_of
from bulkhead.planner.demand.peak import Fleet, Shape
from bulkhead.planner.fit import reach
from bulkhead.planner.fit.failover import FailoverModel
from bulkhead.planner.fit.node_view import Occupancy
from bulkhead.planner.fit.serving_pods import ServingPods
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.records.node_fields import DWELL
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.planner.state.health import is_whole
from bulkhead.planner.state.node_pods import gpus_of
from bulkhead.planner.state.preexisting import left_alone_for

STUCK_AFTER = timedelta(minutes=1)
"""How long past its grace period a pod may hold up a drain before another node is tried."""
_LENT = DrainCost(pods=1)
"""Ranks a lent node after the spare. Its borrowers do not count, so that the ranking holds as they come and go."""


class ReservationAllocator:
    """Chooses one reservation's nodes. `desired` is shared with the other reservations, and records who has which."""

    def __init__(
        self,
        cluster: ClusterState,
        pool: Reservation,
        members: list[ManagedNode],
        desired: dict[ManagedNode, Pool],
        supply: node_supply.Supply | None,
    ) -> None:
        self._supply = supply
        self.pool, self._cluster, self._members, self._desired = pool, cluster, members, desired
        self._demand, self._resource = pool.demand, pool.node_spec.resource
        self._costs = DrainCosts(cluster, self._resource)
        loans = (borrow for borrow in cluster.snapshot.borrows if borrow.status.has_loan and borrow.status.nodes)
        self._lends_to_a_pool = any(b.spec.burst_pool and cluster.lender_of(b) is pool for b in loans)
        self.serving = ServingPods(cluster, pool, () if pool.failed else members)
        self.chosen: dict[ManagedNode, Shape] = {}
        """The nodes that the reservation counts on, each with the shape that it counts as."""
        self.shortfall = 0
        self._reachable: list[Option] = []
        """The nodes that it could take and has not: they would help only together with more, or new ones may come."""
        self.judged_by_pods = False
        self.waits_until: datetime | None = None

    @property
    def within_reach(self) -> dict[ManagedNode, Shape]:
        return {option.node: option.shape._replace(classes=()) for option in self._reachable} | self.chosen

    @property
    def costly(self) -> list[ManagedNode]:
        """The nodes whose training will stop, unless idle ones turn up. A shortfall has counted those it waits for."""
        spared = () if self.shortfall else (option.node for option in self._reachable)
        taken = () if self._cluster.waiting.get(self.pool) else self._with_others_work()  # or no node comes in time
        return sorted((*taken, *spared), key=lambda node: node.name)

    @property
    def lost_nodes(self) -> bool:
        """Whether a reservation of higher precedence has taken some of the chosen nodes since."""
        return any(self._desired.get(node) is not self.pool for node in self.chosen)

    @cached_property
    def _named_by_teams(self) -> set[ManagedNode]:
        return reach.named_by_teams(self._cluster)

    def trim(self) -> bool:
        """Keep only the members that are needed. False if they are not enough; then all that match are kept."""
        if self.pool.keeps_nodes:
            return True
        if self.pool.obj.deleting and not any(self._cluster.pods_on(node).serving for node in self._members):
            self._keep({})
            return True
        fixed, options = self._member_options(self._members)
        sound = [option for option in options if option.tier is not Tier.RECOVERING]
        fleet = Counter(fixed.values())
        enough = not self._demand.missing_after_failure(fleet + fleet_of(sound))
        self._keep(fixed | _shapes(choose(self._demand, fleet, sound) if enough else options))
        return enough

    def fill(self) -> None:
        """Take the GPUs that are missing."""
        pool = self.pool
        self._members = [node for node in self._members if self._desired.get(node, pool) is pool]
        fixed, options = self._member_options(self._members)
        if not pool.obj.deleting:
            candidates = list(self._candidates(below_floor=self._demand.gpus - sum(map(self._serving_gpus, fixed))))
            held = Counter(fixed.values()) + fleet_of(options)
            options += self._while_new_nodes_may_come(fixed, options, self._good_enough(held, candidates))
        self._keep(fixed | _shapes(choose(self._demand, Counter(fixed.values()), options)))
        self.shortfall = self._demand.missing_after_failure(Counter(self.chosen.values()))
        self._reachable, self.waits_until = (options, self.waits_until) if self.shortfall else ([], None)
        for node in self._members if self.shortfall else ():  # with no replacement, a node that is out is the best hope
            unlabelled = pool.node_spec.products and pool.node_spec.product_label not in node.obj.labels
            chosen_by_spec = pool in node.matches or pool.node_spec.matches(node.obj.labels)  # be it only slices
            if node.state and node.state.out_since and (chosen_by_spec or unlabelled):
                self._desired[node] = pool

    def _good_enough(self, members: Fleet, candidates: list[Option]) -> list[Option]:
        """A node with lesser GPUs than every replica's is no spare, so it is taken only if serving could not start."""
        why_no_spare = self.serving.gpus.why_no_spare
        good = [option for option in candidates if option.tier is Tier.INCOMING or not why_no_spare(option.node)]
        if len(good) == len(candidates) or self._cluster.waiting.get(self.pool):
            return candidates
        return candidates if self._demand.missing(members + fleet_of(good)) else good

    def _while_new_nodes_may_come(
        self, fixed: dict[ManagedNode, Shape], members: list[Option], candidates: list[Option]
    ) -> list[Option]:
        """Within `waitFor`, only the candidates that cost nobody anything, and those that waiting pods need."""
        if all(map(_is_harmless, candidates)) or not (until := self._patience()):
            return candidates
        chosen = choose(self._demand, Counter(fixed.values()), members + candidates)
        costly = {option.node for option in candidates if not _is_harmless(option)}
        held = (*fixed, *(option.node for option in chosen if option.node not in costly))
        wanted = [option for option in chosen if option.node in costly]
        urgent = self._for_waiting_pods(held, wanted)
        if len(urgent) < len(wanted):
            self.waits_until = until
        return [*filter(_is_harmless, candidates), *urgent]

    def _patience(self) -> datetime | None:
        """Until when training keeps its nodes. None if no new node may come, or a schedule is about to begin."""
        cluster, pool, supply = self._cluster, self.pool, self._supply
        if not pool.provisioning or not supply or pool.clearing_for(pool.obj.spec.healing.drain_within + DWELL):
            return None
        if not supply.starting and (not supply.room or node_supply.paused_until(cluster, supply.unused)):
            return None
        since = node_supply.stored(pool).since or cluster.clock.now.replace(microsecond=0)
        return None if cluster.clock.reached(until := since + pool.provisioning.wait_for) else until

    def _for_waiting_pods(self, held: Iterable[ManagedNode], options: Sequence[Option]) -> list[Option]:
        """The fewest of the options with which the serving pods that have no node, or a dead one, fare as with all."""
        ranked, gpus = by_harm(options), {node: node.obj.usable(self._resource) for node in held}
        nodes = [option.node for option in ranked]
        model = FailoverModel(self._cluster, self.pool, self.serving, gpus, Occupancy.AT_REST, candidates=nodes)
        hosts = [model.host(option.node, option.shape.gpus) for option in ranked]

        def unplaced(taken: int) -> int:
            return model.unplaced_waiting(extra=Counter(hosts[:taken]), with_displaced=True)

        best = unplaced(len(ranked))
        return ranked[: bisect_left(range(len(ranked)), True, key=lambda taken: unplaced(taken) <= best)]

    def settle(self, *, expecting: bool) -> None:
        """Prefer idle nodes to those with training, as long as the real pods can do with them.

        `expecting` says that a node is on its way to the reservation already.
        """
        by_count = self.chosen
        if (with_idle_nodes := self._with_idle_nodes()) != by_count:
            self._keep(with_idle_nodes)
            self._make_room_for_pods(expecting=expecting)
            if self.chosen.keys().isdisjoint(by_count.keys() - with_idle_nodes.keys()):
                return
            self._keep(by_count)
        self._make_room_for_pods(expecting=expecting)

    @property
    def held(self) -> list[ManagedNode]:
        """The nodes that are in the reservation now, and that no other reservation is taking."""
        pool = self.pool
        return [node for node in self._members if node.current_pool is pool and self._desired.get(node, pool) is pool]

    def further_options(self, *, only_idle: bool) -> list[Option]:
        """The members that are not chosen, and the nodes that could be taken and that no reservation wants."""
        pool, desired = self.pool, self._desired
        surplus = (node for node in self._members if node not in self.chosen and desired.get(node, pool) is pool)
        others = (option for option in self._candidates(only_idle=only_idle) if option.node not in desired)
        return [*self._member_options(surplus)[1], *others]

    def _with_idle_nodes(self) -> dict[ManagedNode, Shape]:
        """The chosen nodes, with an idle node of the same shape in place of each that runs another pool's work.

        That may be a free or new node, a burst node that has emptied, or a member that has come back from an outage.
        For a node with must-finish work, a burst node with other work will do.
        """
        pool, busy = self.pool, self._with_others_work()
        if not busy or pool.obj.deleting:
            return self.chosen
        well = (node for node in self._members if node.state and is_whole(node.obj, self._resource, node.state.gpus))
        offered = [
            option._replace(misfits=self.serving.misfits(option.node, option.shape.gpus))
            for option in self._member_options(well)[1]
            if (state := option.node.state) and (state.replaced or state.adopted_at) and not state.out_since
        ]
        dear = set(filter(self._runs_must_finish, busy))
        offered += (option for option in self._candidates(only_idle=not dear) if option.tier <= Tier.BURST)
        idle: dict[Shape, list[Option]] = defaultdict(list)
        best_first = sorted(by_harm(offered), key=lambda option: bool(self._work_on(option.node)))
        for option in reversed(best_first):
            is_free = option.node not in self.chosen and self._desired.get(option.node, pool) is pool
            if is_free and not option.evicts and not self._runs_must_finish(option.node):
                idle[option.shape].append(option)
        chosen = dict(self.chosen)
        dearest_first = (
            sorted(busy, key=lambda n: (n in dear, self._costs.of(n).share(1), n.name), reverse=True) if idle else ()
        )
        for node in dearest_first:
            alike = idle.get(shape := chosen[node])
            is_cheaper = alike and (node in dear or not self._work_on(alike[-1].node))
            if alike and is_cheaper and alike[-1].misfits <= self.serving.misfits(node, shape.gpus):
                del chosen[node]
                chosen[alike.pop().node] = shape
        return chosen

    def _with_others_work(self) -> list[ManagedNode]:
        """The chosen nodes that were taken from another pool, still run its work, and could go back."""
        pool = self.pool
        finishing = (node for node in self.chosen if node.state and node.state.finishing)
        incoming = (node for node in self.chosen if node.current_pool is not pool and not node.moves_at_once(pool))
        return [node for node in {*finishing, *incoming} if self._work_on(node) and not self._must_stay(node)]

    def _make_room_for_pods(self, *, expecting: bool) -> None:
        """Add the empty nodes that the real pods need beyond their GPUs, and drop members that these make needless.

        Pods need them when a member does not suit their constraints, or when the scheduler has scattered them.
        """
        pool = self.pool
        if (
            self.shortfall
            or not (self.chosen or pool.other_resources)
            or not pool.enforced
            or not self.serving.is_known
        ):
            return
        surplus = [node for node in self._members if node not in self._desired]
        may_take = not pool.obj.deleting and (expecting or self._has_waited())
        self.judged_by_pods, self._reachable, self.waits_until = may_take, [], None
        if not surplus and not may_take:
            return
        kept = {node for node in self._members if self._desired.get(node) is pool}.union(self.chosen)
        idle = self._member_options(node for node in self.chosen if node.current_pool is pool)[1]
        # A pinned node's tier follows from whether it was needed, so that must not decide whether it is needed.
        idle = [option for option in idle if option.tier is Tier.MEMBER or self._is_pinned_and_well(option.node)]
        offered = [*self._member_options(surplus)[1], *(self._candidates() if may_take else ())]
        offered = [
            option for option in offered if option.node not in self._desired and not self._serving_gpus(option.node)
        ]
        kept -= {option.node for option in idle}
        busy = {node: self.chosen.get(node) for node in sorted(kept, key=lambda node: node.name)}
        needs = PodNeeds(self._cluster, pool, self.serving, busy, idle, offered)
        added = needs.nodes_to_add()
        if (costly := [option for option in added if not _is_harmless(option)]) and (until := self._patience()):
            held = (*busy, *(option.node for option in (*idle, *filter(_is_harmless, added))))
            urgent = self._for_waiting_pods(held, costly)
            self._reachable = [option for option in costly if option not in urgent]
            self.waits_until = until if self._reachable else None
            added = [option for option in added if option not in self._reachable]
        if added:
            arriving = any(option.node.current_pool is not pool for option in added)
            needless = () if arriving else needs.members_to_drop(added)
            shapes = {option.node: option.shape._replace(classes=()) for option in added}
            self._keep({node: shape for node, shape in self.chosen.items() if node not in needless} | shapes)

    def _is_pinned_and_well(self, node: ManagedNode) -> bool:
        state, lent = node.state, node.name in self._cluster.lent
        return bool(node.is_pinned and state and not (lent or state.out_since or state.replaced or state.adopted_at))

    def _has_waited(self) -> bool:
        """Whether a pod, or the failover, has been without room for the healing delay."""
        reservation = self.pool.obj
        since = [pod.created for pod in self._cluster.waiting.get(self.pool, ())]
        if (failover := reservation.status.condition(Type.FAILOVER_READY)) and failover.status == "False":
            since.append(failover.last_transition_time)
        return bool(since) and self._cluster.clock.reached(min(since) + reservation.spec.healing.after)

    def _keep(self, chosen: dict[ManagedNode, Shape]) -> None:
        pool, desired = self.pool, self._desired
        for node in self.chosen:
            if node not in chosen and desired.get(node) is pool:
                del desired[node]
        for node in self._members:
            if node not in chosen and desired.get(node, pool) is pool:
                if self._must_stay(node):
                    desired[node] = pool
                else:
                    desired.pop(node, None)
        desired.update(dict.fromkeys(chosen, pool))
        self.chosen = chosen

    def _must_stay(self, node: ManagedNode) -> bool:
        cluster, pods = self._cluster, self._cluster.pods_on(node)
        trial = (cluster.on_trial(node) or node.is_pinned) and not self.pool.obj.deleting
        refused = node.name in cluster.snapshot.refused_nodes
        return bool(pods.serving or pods.anchored) or node.name in cluster.lent or trial or refused

    def _member_options(self, nodes: Iterable[ManagedNode]) -> tuple[dict[ManagedNode, Shape], list[Option]]:
        """The members that count: those that cannot leave, and those that could be let go."""
        fixed, options = {}, []
        pool, cluster, shape_of = self.pool, self._cluster, self._demand.shape
        by_likeness: dict[int, Shape] = {}
        for node in nodes:
            if known := by_likeness.get(node.likeness):
                fixed[node] = known
                continue
            if pool not in node.matches:
                continue
            obj, pods = node.obj, cluster.pods_on(node)
            state = node.state if node.current_pool is pool else None
            if state and state.replaced:
                options.append(Option(node, shape_of(obj.usable(self._resource), obj.labels), Tier.RECOVERING))
                continue
            shape = shape_of(state.gpus if state else obj.size(self._resource), obj.labels)
            if pods.serving or pods.anchored or node.name in cluster.snapshot.refused_nodes:
                fixed[node] = by_likeness[node.likeness] = shape
                continue
            unsure = state and (state.out_since or state.moving_since or state.adopted_at or obj.managed.bare)
            # A pinned node that is left to the autoscaler displaces no member.
            surplus = state and state.pinned and not state.own_annotations
            # A burst pool's loan may last for weeks, so an idle node goes back first, and then no work need stop.
            borrow = cluster.lent.get(node.name)
            expendable = not borrow.spec.burst_pool if borrow else self._lends_to_a_pool and not (state and state.spare)
            tier = Tier.DOUBTFUL_MEMBER if unsure or surplus or expendable else Tier.MEMBER
            options.append(Option(node, shape, tier, _LENT if borrow else self._costs.of(node)))
        return fixed, options

    def _work_on(self, node: ManagedNode) -> list[Pod]:
        """The GPU pods of other pools that run on a node."""
        return [pod for pod in self._cluster.pods_on(node).foreign_pods if pod.requests and not pod.deletion_timestamp]

    def _runs_must_finish(self, node: ManagedNode) -> bool:
        pods = self._cluster.pods_on(node).foreign_pods
        return any(pod.priority_class == names.MUST_FINISH_CLASS and not pod.deletion_timestamp for pod in pods)

    def _serving_gpus(self, node: ManagedNode) -> int:
        return gpus_of(self._cluster.pods_on(node).serving, self._resource)

    def _candidates(self, below_floor: int = 0, *, only_idle: bool = False) -> Iterator[Option]:
        """`below_floor` is how many GPUs of overflow the reservation has room to take in with their nodes."""
        cluster, own, precedence = self._cluster, set(self._members), self.pool.obj.spec.precedence
        others = (other for other in cluster.pools.reservations if other is not self.pool)
        secure = {other for other in others if other.obj.spec.precedence >= precedence}
        rivals: dict[frozenset[Pool], int] = {}
        for node in cluster.nodes.values():
            if self.pool not in node.matches or self._desired.get(node) in secure or node in own:
                continue
            if only_idle and cluster.pods_on(node).gpu_pods:
                continue
            if not is_whole(node.obj, self._resource) or node.name in cluster.snapshot.refused_nodes:
                continue
            gpus = node.obj.size(self._resource)
            if (tier := self._tier(node)) is None or (misfits := self.serving.misfits(node, gpus)) == 1:
                continue
            if cluster.pods_on(node).serving:
                below_floor -= self._serving_gpus(node)
                tier = tier if below_floor >= 0 else max(tier, Tier.OVERFLOW)
            if node.matches not in rivals:
                rivals[node.matches] = sum(isinstance(match, Reservation) for match in node.matches)
            shape = self._demand.shape(gpus, node.obj.labels)
            evicts = not node.moves_at_once(self.pool) and not all(map(self.serving.lets_finish, self._work_on(node)))
            yield Option(node, shape, tier, self._costs.of(node), rivals[node.matches], misfits, evicts)

    def _tier(self, node: ManagedNode) -> Tier | None:
        """How much it hurts to take a node of another pool, or of none. None if it may not be taken."""
        cluster, pool, current, desired = self._cluster, self.pool, node.current_pool, self._desired.get(node)
        pods = cluster.pods_on(node)
        taken = isinstance(desired, Reservation) and desired is not pool
        if left_alone_for(cluster, node) or node.is_pinned or (current and current.keeps_nodes):
            return None
        if taken and (pods.serving or pods.anchored):
            return None
        if any(pool not in cluster.reservations_of(pod) for pod in pods.serving):
            return None
        if current and current.enforced:
            if (not pool.enforced or pool.copy_of) and (pods.foreign_pods or pods.borrowers or desired):
                return None  # such a pool evicts nothing, and takes nothing that an enforced reservation needs
            leaving = (pod.deletion_timestamp for pod in (*pods.foreign_pods, *pods.borrowers))
            if any(moment and cluster.clock.reached(moment + STUCK_AFTER) for moment in leaving):
                return Tier.STUCK
        moving_to = node.state.moving_to if node.state else None
        if moving_to == pool.name:
            return Tier.INCOMING
        if taken:
            return Tier.LOWER_RESERVATION
        if self._runs_must_finish(node):
            return Tier.MUST_FINISH
        if node in self._named_by_teams:
            return Tier.TIED
        promised = isinstance(cluster.pools.by_name.get(moving_to or ""), Reservation)
        return Tier.BURST if isinstance(current, Burst) or promised else Tier.FREE


def _is_harmless(option: Option) -> bool:
    """Whether taking a node stops no work that would otherwise go on."""
    return option.tier <= (Tier.FREE if option.cost.pods else Tier.BURST)


def _shapes(options: Sequence[Option]) -> dict[ManagedNode, Shape]:
    return {option.node: option.shape for option in options}
