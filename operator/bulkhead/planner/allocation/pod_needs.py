"""Which empty nodes a reservation's real pods need, beyond those that their GPUs alone call for.

The pods need three things: room for the declared peak by all their constraints, a node for each pod that waits, and
room for the replacements after the declared failure. Each is met as far as the nodes on offer can meet it.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from bulkhead.api.reservation import Unit
from bulkhead.planner.allocation.selection import Option, Tier, by_harm, fleet_of, minimal_options
from bulkhead.planner.demand.peak import Fleet, Shape
from bulkhead.planner.fit.failover import FailoverModel, Host
from bulkhead.planner.fit.node_view import Occupancy
from bulkhead.planner.fit.serving_pods import ServingPods
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.state.cluster import ClusterState, ManagedNode


class PodNeeds:
    """Judges sets of a reservation's empty nodes. Its other nodes, `busy`, are part of every set."""

    def __init__(
        self,
        cluster: ClusterState,
        pool: Reservation,
        serving: ServingPods,
        busy: Mapping[ManagedNode, Shape | None],
        idle: Sequence[Option],
        offered: Sequence[Option],
    ) -> None:
        """`busy` has the shape that each node counts as, or None. `idle` are chosen members, and `offered` are not."""
        self._serving, self._demand = serving, pool.demand
        gpus = {node: shape.gpus if shape else _gpus_at_rest(node, pool) for node, shape in busy.items()}
        candidates = [option.node for option in (*idle, *offered)]
        self._model = FailoverModel(cluster, pool, serving, gpus, Occupancy.AT_REST, candidates=candidates)
        self._busy = Counter(serving.shape(node, shape.gpus) for node, shape in busy.items() if shape)
        self._hosts: dict[Shape, Host] = {}
        self._idle, self._offered = list(map(self._classified, idle)), by_harm(map(self._classified, offered))
        # Only serving that keeps to its spec earns nodes for the way in which its pods happen to lie.
        self._within_spec = self._model.serving_gpus <= self._demand.gpus
        self._counts_waiting = self._model.serving_gpus + self._model.waiting_gpus <= self._demand.gpus
        discovery = pool.obj.spec.discovery
        if pool.other_resources and self._model.other_gpus > max(
            pool.demand.gpus, discovery.max_gpus if discovery else 0
        ):
            self._within_spec = self._counts_waiting = False
        # To be safe from every order of scheduling after a larger failure could take a node for each small pod.
        self._any_order = self._demand.failures == 1 and self._demand.unit is not Unit.ZONE

    def nodes_to_add(self) -> list[Option]:
        held = fleet_of(self._idle)
        if not any(lacking := self._lacking(held)):
            return []
        # The declared peak may cost must-finish work. Scattered pods may not.
        worst = Tier.MUST_FINISH if lacking[0] else Tier.TIED
        offered = [option for option in self._offered if option.tier <= worst and option.tier is not Tier.RECOVERING]
        return self._meeting(self._lacking(held + fleet_of(offered)), held, offered)

    def members_to_drop(self, added: Sequence[Option]) -> Collection[ManagedNode]:
        """The idle members that are needless once these nodes are added."""
        held = fleet_of(added)
        needed = self._meeting(self._lacking(held + fleet_of(self._idle)), held, self._idle)
        return {option.node for option in self._idle} - {option.node for option in needed}

    def _meeting(self, goal: tuple[int, ...], held: Fleet, options: Sequence[Option]) -> list[Option]:
        def enough(fleet: Fleet) -> bool:
            return all(lacking <= most for lacking, most in zip(self._lacking(fleet), goal, strict=True))

        return minimal_options(held, options, enough)

    def _lacking(self, empty: Fleet) -> tuple[int, ...]:
        """Each need's distance from being met with these empty nodes. The last is the count of GPUs alone."""
        model, fleet = self._model, self._busy + empty
        hosts: Counter[Host] = Counter()
        plain: Fleet = Counter()
        for shape, nodes in empty.items():
            hosts[self._hosts[shape]] += nodes
        for shape, nodes in fleet.items():
            plain[shape._replace(classes=())] += nodes
        return (
            self._serving.demand.missing_after_failure(fleet),
            model.unplaced_waiting(extra=hosts) if self._counts_waiting else 0,
            self._within_spec and not model.absorbs(extra=hosts, any_order=self._any_order),
            self._demand.missing_after_failure(plain),
        )

    def _classified(self, option: Option) -> Option:
        shape, host = (
            self._serving.shape(option.node, option.shape.gpus),
            self._model.host(option.node, option.shape.gpus),
        )
        shape = shape._replace(classes=(*shape.classes, host.node_class))
        self._hosts[shape] = host
        return option._replace(shape=shape)


def _gpus_at_rest(node: ManagedNode, pool: Reservation) -> int:
    state = node.state if node.current_pool is pool else None
    return state.gpus if state and not state.replaced else node.obj.usable(pool.node_spec.resource)
