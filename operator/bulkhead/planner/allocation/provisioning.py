"""One account for each pool with `provisioning`, in which a node that it lacks is asked for once.

    nodes that the pool lacks = starting nodes + nodes that its waiting pods ask for + placeholders + beyond maxNodes

What is asked is stored in the pool's status before a placeholder is created. So each node that comes is counted against
`maxNodes`, wherever a crash falls. A node that goes, or runs out of time, before it is used starts a pause.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bulkhead.api.base import format_time
from bulkhead.api.conditions import ConditionResult, Reason, count, some
from bulkhead.api.provisioning import ProvisioningStatus, Tally
from bulkhead.planner.allocation import node_supply, placeholders, wanted_nodes
from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.allocation.wanted_nodes import WantedNode
from bulkhead.planner.fit.waiting_work import WaitingWork
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.records.actions import PlaceholderChange, RemovePlaceholder
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling.selectors import matches, tolerated

_MOST_AT_ONCE = 32


@dataclass(frozen=True, slots=True)
class Request:
    """One pool's `status.provisioning`, and its condition Provisioned."""

    status: ProvisioningStatus | None
    condition: ConditionResult | None = None


def provision(cluster: ClusterState, allocation: Allocation) -> tuple[Mapping[Pool, Request], list[PlaceholderChange]]:
    requests: dict[Pool, Request] = {}
    changes: list[PlaceholderChange] = []
    pods, spoken_for = node_supply.placeholders_by_pool(cluster), set[str]()
    seen = cluster.snapshot.observed.admission
    for pool in cluster.pools.by_name.values():
        if pool.provisioning is None:
            came = allocation.supplies[pool].nodes if pool in allocation.supplies else ()
            requests[pool] = Request(ProvisioningStatus(nodes=_names(came)) if came else None)
            continue
        account = _Account(cluster, pool, allocation, spoken_for)
        status = account.status()
        requests[pool] = Request(status, account.condition(status))
        is_stored = node_supply.stored(pool).asked_nodes >= status.asked_nodes and not account.supply.arrivals
        # Until admission places the pool's pods, a new one may make an autoscaler launch a node of its own.
        may_create = is_stored and any(rules.name == pool.name for rules in (seen.pools if seen else ()))
        own = pods.pop(pool.name, ())
        changes += placeholders.changes(cluster, pool, account.for_placeholders, own, may_create=may_create)
    return requests, changes + [RemovePlaceholder(pod) for left_over in pods.values() for pod in left_over]


class _Account:
    """What one pool lacks, and how each of those nodes is to come.

    `spoken_for` has the UIDs of the waiting pods that an earlier pool asks for. The account adds its own.
    """

    def __init__(self, cluster: ClusterState, pool: Pool, allocation: Allocation, spoken_for: set[str]) -> None:
        self._cluster, self._pool, self._allocation = cluster, pool, allocation
        self._own, self.supply = allocation.pools[pool], allocation.supplies[pool]
        self._stored, self._now = node_supply.stored(pool), cluster.clock.now.replace(microsecond=0)
        self._starting = [node for node in self.supply.starting if not self._is_in_use(node)]
        self._unready = self._starting
        """The starting nodes whose room the lack does not take into account. Each stands for one node of it."""
        most = min(self.supply.room, _MOST_AT_ONCE)
        enough = most + len(self._starting) + (not most)  # One more than may be had shows that the pool is short.
        if isinstance(pool, Reservation):
            lacking = self._of_reservation(pool, enough)
        else:
            assert isinstance(pool, Burst)
            lacking = self._of_burst_pool(pool, enough, spoken_for)
        if not self._short:
            self._starting = []
        for node in self._unready[: len(lacking)]:
            lacking.remove(max(lacking, key=lambda wanted: matches(wanted.requirements, node.obj.labels)))
        self._wanted, self._is_capped = lacking[:most], not most and (bool(lacking) or not self._starting)
        by_pods = self._asked_for_by_pods()
        self._asked_nodes, self.for_placeholders = max(len(self._wanted), by_pods), self._wanted[by_pods:]

    def _of_reservation(self, pool: Reservation, most: int) -> list[WantedNode]:
        cluster, own, serving = self._cluster, self._own, self._allocation.serving[pool]
        lacking = wanted_nodes.for_reservation(cluster, pool, own, serving, self._starting, most)
        self._pods = [pod for pod in cluster.waiting.get(pool, ()) if wanted_nodes.is_for(pool, pod)]
        self._short = bool(lacking or own.shortfall or own.waits_until)
        self._unused = self._tally_of_unused() if self._short else None
        self._paused_until = node_supply.paused_until(cluster, self._unused)
        return [] if self._paused_until else lacking

    def _of_burst_pool(self, pool: Burst, most: int, spoken_for: set[str]) -> list[WantedNode]:
        """A pod that could use several pools asks through the first that has room.

        A pause holds back only the pods that were waiting already, and lasts for as long as any of them is.
        """
        cluster, taint = self._cluster, pool_taint(pool.name)

        def waiting(work: WaitingWork) -> list[Pod]:
            pods = work.pods(with_overflow=True) if pool.obj.spec.is_open(cluster.clock.now) else []
            return [pod for pod in pods if pod.uid not in spoken_for and tolerated(taint, pod.tolerations)]

        everyone = waiting(WaitingWork(cluster, pool, ()))
        unused, arrival = self.supply.unused, self._stored.last_arrival
        if everyone and arrival and everyone[0].created <= arrival:
            unused = self._tally_of_unused()
        self._unused = unused if everyone and unused and everyone[0].created <= unused.last_time else None
        self._paused_until = node_supply.paused_until(cluster, self._unused)
        self._unready = [node for node in self._starting if not self._could_run_waiting_pods(node)]
        work = WaitingWork(cluster, pool, [node for node in self._own.nodes if node not in self._unready])
        self._pods = waiting(work) if everyone else []
        if self._paused_until and self._unused:
            self._pods = [pod for pod in self._pods if pod.created > self._unused.last_time]
        if self.supply.room or self._starting:
            spoken_for.update(pod.uid for pod in self._pods)
        lacking = wanted_nodes.for_burst_pool(cluster, pool, work, self._pods, most)
        self._short = bool(lacking or self._paused_until or (everyone and self._starting))
        return lacking

    def _is_in_use(self, node: ManagedNode) -> bool:
        """Whether a reservation counts on a node and could run a pod there, or a GPU pod runs on it."""
        holder = self._allocation.desired_pools.get(node)
        if isinstance(holder, Reservation):
            gpus = node.obj.usable(holder.node_spec.resource)
            return (
                bool(gpus)
                and node in self._allocation.needed
                and self._allocation.serving[holder].misfits(node, gpus) < 1
            )
        return isinstance(self._pool, Burst) and any(pod.requests and not pod.placeholder_of for pod in node.pods)

    def _tally_of_unused(self) -> Tally | None:
        """Counts once more if a node that was starting has gone, or has run out of time, unused.

        A node that is of use only together with others, which are late, is not to blame.
        """
        nodes, before = self._cluster.nodes, self.supply.unused
        ended = (
            nodes.get(name) for name in self._stored.starting_nodes or () if nodes.get(name) not in self.supply.starting
        )
        failed = any(not node or not (self._is_in_use(node) or self._is_within_reach(node)) for node in ended)
        if not failed or (isinstance(self._pool, Reservation) and node_supply.paused_until(self._cluster, before)):
            return before
        return Tally(count=before.count + 1 if before else 1, last_time=self._now)

    def _is_within_reach(self, node: ManagedNode) -> bool:
        if isinstance(self._pool, Burst):  # A gang may start only once all its nodes have come.
            return self._stored.asked_nodes > 0 and self._could_run_waiting_pods(node)
        return node in self._own.fleet and node not in self._allocation.needed and not node.obj.leaving

    def _could_run_waiting_pods(self, node: ManagedNode) -> bool:
        if not isinstance(self._pool, Burst) or self._allocation.desired_pools.get(node) is not self._pool:
            return False
        work = WaitingWork(self._cluster, self._pool, [node])
        return work.has_nodes and bool(work.pods(with_overflow=True))

    def _asked_for_by_pods(self) -> int:
        """How many nodes the pool's waiting pods make the autoscaler launch by themselves, whatever maxNodes is."""
        if not self._wanted:
            return 0
        cluster, pool = self._cluster, self._pool
        kinds = Counter(p.info for p in self._pods if not p.nominated and placeholders.asks_by_itself(cluster, pool, p))
        filled = sum(1 for _ in wanted_nodes.packed(kinds, pool.node_spec.resource, self._wanted[0].gpus))
        return max(0, filled - len(self._starting))

    def status(self) -> ProvisioningStatus:
        stored, arrivals = self._stored, self.supply.arrivals
        is_open = self._short and (self.supply.room or self._starting)
        return ProvisioningStatus(
            asked_nodes=self._asked_nodes,
            since=(stored.since or self._now) if is_open and (self._wanted or not self._paused_until) else None,
            last_arrival=(self._now if arrivals else stored.last_arrival) if self._wanted or self._starting else None,
            nodes=_names(self.supply.nodes),
            starting_nodes=_names(self._starting) or None,
            cancelled=self._tally_of_cancelled(),
            unused=self._unused,
        )

    def _tally_of_cancelled(self) -> Tally | None:
        """An autoscaler finishes a launch although the pod that asked has gone."""
        before = self._stored.cancelled
        if before and self._cluster.clock.reached(before.last_time + node_supply.LAUNCH):
            before = None
        more = self._stored.asked_nodes - len(self.supply.arrivals) - self._asked_nodes
        if (total := more + (before.count if before else 0)) <= 0:
            return None
        return Tally(count=total, last_time=before.last_time if before and more <= 0 else self._now)

    def condition(self, status: ProvisioningStatus) -> ConditionResult:
        if not self._short:
            return ConditionResult(True, Reason.AS_DECLARED, "Needs no more nodes.")
        if self._wanted and (refusal := self._cluster.snapshot.refused_placeholders.get(self._pool.name)):
            return ConditionResult(False, Reason.PLACEHOLDER_REFUSED, f"Cannot ask for {self._asked()}: {refusal}")
        if self._paused_until and self._unused and not self._wanted:
            times = f" That has happened {self._unused.count} times." if self._unused.count > 1 else ""
            message = (
                f"A node came and was of no use.{times} Asks again at {format_time(self._paused_until)}, or once this "
                "spec is edited. Compare the autoscaler's template with what the pods need."
            )
            return ConditionResult(False, Reason.NODES_UNUSED, message)
        if self._is_capped and self._pool.provisioning:
            came = f", and these came: {some(status.nodes)}" if status.nodes else ""
            message = f"Needs more nodes, but provisioning.maxNodes allows {self._pool.provisioning.max_nodes}{came}."
            return ConditionResult(False, Reason.MAX_NODES_REACHED, message)
        if not self._wanted and not self._starting:
            return ConditionResult(False, Reason.SHORTFALL, "No more nodes like today's would end the shortfall.")
        return ConditionResult(False, Reason.NODES_REQUESTED, " ".join(self._progress(status)))

    def _progress(self, status: ProvisioningStatus) -> Iterator[str]:
        if self._wanted:
            since = format_time(status.last_arrival or status.since or self._now)
            yield f"Asks the autoscaler for {self._asked()}. None has come since {since}."
        if self._starting:
            yield f"Not yet in use: {some(map(self._described, self._starting))}."
        if self._own.waits_until:
            yield f"Training keeps its nodes until {format_time(self._own.waits_until)}, unless a serving pod waits."
        yield "If this lasts, run `bulkhead doctor`."

    def _asked(self) -> str:
        first, rules = self._wanted[0], [rule for wanted in self._wanted for rule in wanted.requirements]
        cpu, memory = first.machine
        machine = f", {cpu / 1000:g} CPUs and {memory / (1 << 30):.3g} GiB of memory" if cpu or memory else ""
        places = (
            f" {word} {some(values)}"
            for operator, word in (("In", "in"), ("NotIn", "outside"))
            if (values := {value for rule in rules if rule.operator == operator for value in rule.values})
        )
        return f"{count(self._asked_nodes, 'node')} with {count(first.gpus, 'GPU')}{machine}{' and'.join(places)}"

    def _described(self, node: ManagedNode) -> str:
        pool, gpus = self._pool, node.obj.usable(self._pool.node_spec.resource)
        if not gpus:
            return f"{node.name} (not ready)"
        why = self._allocation.serving[pool].why_unusable(node, gpus) if isinstance(pool, Reservation) else None
        return f"{node.name} ({why})" if why else node.name


def _names(nodes: Sequence[ManagedNode]) -> tuple[str, ...]:
    return tuple(sorted(node.name for node in nodes))
