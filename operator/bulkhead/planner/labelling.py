"""From each node's owner to the marks that it should carry, one safe step at a time."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache

from bulkhead.api import names
from bulkhead.planner.actions import NodeChange, Step
from bulkhead.planner.cluster_state import Seat, Survey
from bulkhead.planner.evictions import tenants
from bulkhead.planner.node_fields import AUTOSCALER_GUARDS, LAST_RESORT, Marks, NodeState, moving_taint, pool_taint
from bulkhead.planner.pools import Pool, Reservation
from bulkhead.planner.snapshot import tolerated

DWELL = timedelta(seconds=1)
"""How long a closed node waits for the scheduler to see its taint and for the API server to load its guard."""

_NEW = NodeState("")
_state = lru_cache(maxsize=1024)(NodeState)
_tolerated = lru_cache(maxsize=1024)(tolerated)


class Labelling:
    def __init__(self, survey: Survey, loans: Mapping[str, str], mutated: frozenset[str]) -> None:
        """`mutated` holds the serving namespaces whose new pods are seen to get their tolerations."""
        self.survey, self.loans, self.mutated = survey, loans, mutated
        self.withheld: dict[Pool, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        """For each pool, what could not come back under its taint, and on which nodes. In Warn mode, a forecast."""
        self.changes: list[NodeChange] = []
        right: set[Hashable] = set()
        for seat in survey.seats.values():
            # Most nodes are of a kind with many others, and marks that are right on one are right on all.
            if (kind := self._kind(seat)) in right:
                continue
            if change := self._change(seat):
                self.changes.append(change)
            elif kind:
                right.add(kind)

    def _kind(self, seat: Seat) -> Hashable:
        """All that the marks of a node at rest depend on; None for any other. Equal marks are mostly one object."""
        state, marks, pool = seat.state, seat.node.marks, seat.holder
        if state is None or state is not marks.state or pool is None or pool is not seat.owner:
            return None
        if state.tenants or state.adopted_at or seat.name in self.loans:
            return None
        return id(marks), seat.needed, seat.spare, state.untainted and self._may_taint(seat, pool)

    def _change(self, seat: Seat) -> NodeChange | None:
        holder, owner, now = seat.holder, seat.owner, seat.node.marks
        if holder and not seat.settled:
            marks, step = self._move(seat, holder)
        elif owner:
            marks = self._member(seat, owner)
            step = _step(now, marks) if holder is owner else Step.CLAIM
        elif now.state or holder:
            marks, step = _unmarked(seat), Step.RELEASE
        else:
            return None
        if marks == now:
            return None
        return NodeChange(seat.node, marks, step, now.state.pool if now.state else None, owner.name if owner else None)

    def _move(self, seat: Seat, holder: Pool) -> tuple[Marks, Step]:
        owner, state, clock = seat.owner, seat.state, self.survey.clock
        target, load = owner.name if owner else "", self.survey.load(seat)
        since = state.moving_since if state and state.moving_to == target else None
        busy = load.borrowers or seat.name in self.loans or (isinstance(owner, Reservation) and load.outsiders)
        if since and clock.reached(since + DWELL) and not busy:
            return self._member(seat, owner) if owner else _unmarked(seat), Step.SWAP
        marks = self._member(seat, holder)
        moving = replace(marks.state or NodeState(holder.name), moving_to=target, moving_since=since or clock.now)
        marks = marks._replace(taints=marks.taints | {moving_taint(target)}, state=moving)
        return marks, _step(seat.node.marks, marks) if since else Step.CLOSE

    def _member(self, seat: Seat, pool: Pool) -> Marks:
        now = seat.node.marks
        state = seat.state if seat.holder is pool and seat.state else _NEW
        adopted_at = state.adopted_at if state.adopted_at and self.survey.on_trial(seat) else None
        taints = {pool_taint(pool.name)} if self._may_taint(seat, pool) and pool.enforced else set()
        others_guards = now.guards and _unmarked(seat).guards
        if not isinstance(pool, Reservation):
            state = _state(pool.name, untainted=not taints, adopted_at=adopted_at)
            return Marks(pool.name, names.BURST, self.loans.get(seat.name), frozenset(taints), state, others_guards)
        staying = seat.owner is pool
        loan, spare = self.loans.get(seat.name), seat.spare and staying
        if pool.enforced and (loan or spare):
            taints.add(LAST_RESORT)
        guards = AUTOSCALER_GUARDS - others_guards if pool.enforced and seat.needed and staying else frozenset()
        there = self._tenants(seat, pool) if pool.enforced else []
        since = state.enforced_at if state.enforced else self.survey.clock.now.replace(microsecond=0)
        state = _state(
            pool=pool.name,
            untainted=pool_taint(pool.name) not in taints,
            gpus=max(state.gpus, seat.node.size(pool.choice.resource)),
            enforced=pool.enforced,
            # The list is not rewritten as each tenant ends, only dropped with the last.
            tenants=() if not there else state.tenants if state.enforced else tuple(sorted(there)),
            enforced_at=since if pool.enforced else None,
            spare=spare,
            guards=tuple(sorted(guards)),
            adopted_at=adopted_at,
            out_since=state.out_since,
            cordoned=state.cordoned,
            replaced=state.replaced,
            outages=state.outages,
            back_since=state.back_since,
        )
        return Marks(pool.name, names.INFERENCE, loan, frozenset(taints), state, others_guards | guards)

    def _tenants(self, seat: Seat, pool: Reservation) -> list[str]:
        """Another reservation's serving pod is listed too, so that it may finish if that reservation goes."""
        guests = (pod for pod in self.survey.load(seat).serving if pod.namespace not in pool.served)
        return [pod.uid for pod in (*tenants(self.survey, seat), *guests)]

    def _may_taint(self, seat: Seat, pool: Pool) -> bool:
        if pool_taint(pool.name) in seat.node.marks.taints:
            return True
        if not seat.node.size(pool.choice.resource):
            return False  # it has only just joined, and its device plugin may have yet to be scheduled
        stranded = set(self._stranded(seat, pool))
        for each in stranded:
            self.withheld[pool][each].add(seat.name)
        return not stranded

    def _stranded(self, seat: Seat, pool: Pool) -> Iterator[str]:
        load, taint, survey = self.survey.load(seat), pool_taint(pool.name), self.survey
        unwelcome = load.outsiders if isinstance(pool, Reservation) else ()
        for pod in survey.snapshot.pods.get(seat.name, ()):
            if pod.daemon_set and not pod.gone_by and pod not in unwelcome:
                template = survey.snapshot.daemon_sets.get((pod.namespace, pod.daemon_set), pod.tolerations)
                if not _tolerated(taint, template):
                    yield f"DaemonSet {pod.namespace}/{pod.daemon_set}"
        if not pool.enforced and survey.snapshot.mutation:
            return  # Enforce will bring the mutation with it
        for pod in load.serving:
            if not pod.gone_by and pod.namespace not in self.mutated and not _tolerated(taint, pod.tolerations):
                yield f"serving workload {pod.namespace}/{pod.workload or pod.name}"


def _unmarked(seat: Seat) -> Marks:
    now = seat.node.marks
    state = now.state or seat.state
    return Marks(guards=now.guards.difference(state.guards) if state else now.guards)


def _step(now: Marks, wanted: Marks) -> Step:
    """What a change within one pool is."""
    before, after = now.state, wanted.state
    if before is None:
        return Step.CLAIM if after and after.adopted_at else Step.REPAIR
    if before.moving_since and after and not after.moving_since:
        return Step.CANCEL
    if (now.pool, now.pool_class) != (wanted.pool, wanted.pool_class):
        return Step.REPAIR
    if now.loan != wanted.loan:
        return Step.LOAN
    return Step.REPAIR if before == after and wanted.taints >= now.taints else Step.UPDATE
