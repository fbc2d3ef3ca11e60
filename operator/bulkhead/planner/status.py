"""What each pool reports. Status speaks of what is on the cluster already, not of what the plan is about to write."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.api.conditions import Finding, Reason, Type, conditions, count, some
from bulkhead.api.nodes import PoolStatus
from bulkhead.api.reservation import ReservationStatus
from bulkhead.planner.actions import Report, Step
from bulkhead.planner.admission import Guards
from bulkhead.planner.allocation import Holding
from bulkhead.planner.cluster_state import Seat, Survey
from bulkhead.planner.health import is_whole
from bulkhead.planner.labelling import Labelling
from bulkhead.planner.lender import Lender
from bulkhead.planner.pools import AnyPool, Burst, Pool, Reservation
from bulkhead.planner.quotas import Quota
from bulkhead.planner.shortfall import shortfall

_FINE = Finding(True, Reason.AS_DECLARED, "")


class Reporter:
    def __init__(
        self,
        survey: Survey,
        holdings: Mapping[Pool, Holding],
        labelling: Labelling,
        guards: Guards,
        quotas: Sequence[Quota],
    ) -> None:
        self.survey, self.holdings, self.withheld, self.guards = survey, holdings, labelling.withheld, guards
        snapshot = survey.snapshot
        seen = snapshot.evidence.guards
        self.in_force = {each.name for each in set(guards.pools).intersection(seen.pools)} if seen else set()
        self.uncounted = {
            quota.namespace
            for quota in quotas
            if quota.name != names.BORROWED_CLASS and snapshot.counted.get(quota.key) != quota.hard
        }
        self.unwritten: dict[str | None, list[str]] = defaultdict(list)
        for change in labelling.changes:
            before, after = change.node.marks, change.marks
            if (before.pool, before.tainted) != (after.pool, after.tainted):
                self.unwritten[after.pool].append(change.node.name)
        # A node that leaves is struck off at once, or the list would restore it as one whose marks were removed.
        leaving = {change.node.name for change in labelling.changes if change.step in (Step.SWAP, Step.RELEASE)}
        self.marked: set[str] = set()
        self.held: dict[str, list[Seat]] = defaultdict(list)
        for name, seat in survey.seats.items():
            if state := seat.node.marks.state:
                self.marked.add(state.pool)
            elif seat.holder is seat.owner and seat.state and not seat.state.adopted_at:
                state = seat.state
            if state and name not in leaving:
                self.held[state.pool].append(seat)

    def reports(self, lenders: Mapping[str, Lender]) -> Iterator[Report]:
        pools = self.survey.pools
        for pool in pools.reservations:
            yield self._reservation(pool, lenders[pool.name])
        for burst in pools.bursts:
            findings = self._common(burst, self._open(burst) | self._queue(burst))
            yield self._report(burst.resource, findings, keep=True, **self._counts(burst))
        for resource, finding in pools.inert:
            keep = finding.reason is Reason.DELETING and resource.name in self.marked
            yield self._report(resource, {Type.READY: finding, Type.ACCEPTED: finding}, keep=keep)

    def _reservation(self, pool: Reservation, lender: Lender) -> Report:
        survey, holding, resource = self.survey, self.holdings[pool], pool.choice.resource
        held = self.held[pool.name]
        winding_down = pool.resource.deleting or len(pool.served) > len(pool.namespaces)
        loads = [survey.load(seat) for seat in held] if winding_down else []
        serving = [pod for load in loads for pod in load.serving] + [pod for load in loads for pod in load.anchored]
        spares = [s.name for s in held if s.spare and s.state and is_whole(s.node, resource, s.state.gpus)]
        findings = self._common(pool, {Type.FAILOVER_READY: _failover(pool, lender)} | self._overflow(pool))
        if pool.resource.deleting:
            waits = f"Waits for its serving pods to go: {some(pod.key for pod in serving)}."
            findings[Type.READY] = Finding(False, Reason.DELETING, waits if serving else "Giving the nodes back.")
        return self._report(
            pool.resource,
            findings,
            keep=not pool.resource.deleting or pool.name in self.marked,
            spare_nodes=spares,
            required_gpus=pool.demand.gpus,
            silent_gpus=pool.demand.silent_gpus,
            shortfall_gpus=holding.shortfall,
            lendable_gpus=lender.lendable_gpus(),
            lent_gpus=lender.lent_gpus,
            leaving_namespaces=sorted(({pod.namespace for pod in serving} & pool.served).difference(pool.namespaces)),
            **self._counts(pool),
        )

    def _counts(self, pool: Pool) -> dict[str, object]:
        held, resource = self.held[pool.name], pool.choice.resource
        return {
            "nodes": [seat.name for seat in held],
            "node_count": len(held),
            "gpus": sum(seat.node.usable(resource) for seat in held),
            "namespaces": pool.namespaces,
        }

    def _report(self, resource: AnyPool, findings: dict[Type, Finding], *, keep: bool, **fields: object) -> Report:
        generation = resource.metadata.generation
        found = conditions(resource.status, findings, generation, self.survey.clock.now)
        model: type[PoolStatus] | type[ReservationStatus] = type(resource.status)
        return Report(
            resource, model.model_validate(fields | {"conditions": found, "observed_generation": generation}), keep
        )

    def _common(self, pool: Pool, own: dict[Type, Finding]) -> dict[Type, Finding]:
        accepted, filled, tainted = pool.objection or self._rivalry(pool), self._filled(pool), self._tainted(pool)
        starved = accepted if not self.holdings[pool].seats else None
        blocking = (pool.objection, starved, filled, self._policies(pool), self._quotas(pool))
        ready = _first_failure(blocking)
        if ready is None:
            note = _first_failure([own.get(Type.OPEN), tainted, accepted]) or filled
            absent = [each for each in pool.namespaces if each not in self.survey.snapshot.namespaces]
            ready = Finding(
                True, note.reason, note.message + (f" No such namespace: {some(absent)}." if absent else "")
            )
        return {Type.READY: ready, Type.ACCEPTED: accepted, Type.FILLED: filled, Type.TAINTED: tainted} | own

    def _rivalry(self, pool: Pool) -> Finding:
        if rivals := self.holdings[pool].rivals:
            message = f"Some matching nodes are held by {some(rivals)}. Narrow spec.nodes so that the pools differ."
            return Finding(False, Reason.NODE_CONFLICT, message)
        return _FINE

    def _filled(self, pool: Pool) -> Finding:
        holding = self.holdings[pool]
        if holding.shortfall and isinstance(pool, Reservation):
            return Finding(False, Reason.SHORTFALL, shortfall(self.survey, pool, holding.shortfall))
        if pending := [*self.unwritten[pool.name], *(seat.name for seat in holding.incoming)]:
            drained = holding.incoming if isinstance(pool, Reservation) else ()
            pods = [pod.key for seat in drained for pod in self.survey.load(seat).outsiders]
            wait = f", once these pods have left: {some(pods)}" if pods else ""
            return Finding(False, Reason.NODES_PENDING, f"Taking {some(pending)}{wait}.")
        busy = f" Left out while GPU pods of other namespaces run there: {some(holding.busy)}." if holding.busy else ""
        if not holding.seats and isinstance(pool, Burst):
            message = f"No free node matches spec.nodes and has {pool.choice.resource}.{busy}"
            return Finding(True, Reason.NO_NODES, message)
        return Finding(True, Reason.AS_DECLARED, f"Holds {count(len(self.held[pool.name]), 'node')}.{busy}")

    def _tainted(self, pool: Pool) -> Finding:
        withheld = ""
        if stranded := self.withheld.get(pool):
            fixes = {
                f"{{key: {names.POOL}, operator: Exists, effect: NoSchedule}} to a DaemonSet"
                if each.startswith("DaemonSet")
                else f"{{key: {names.POOL}, value: {pool.name}, effect: NoSchedule}} to a serving workload"
                for each in stranded
            }
            withheld = (
                f"withheld from {some(set().union(*stranded.values()))}, because {some(stranded)} could not come back "
                f"under it. Add the toleration {', and '.join(sorted(fixes))}."
            )
        if not pool.enforced:
            forecast = withheld and f" Under Enforce the taint would be {withheld}"
            return Finding(
                False, Reason.WARN_MODE, f"Warn mode: nodes are labelled, and nothing is enforced.{forecast}"
            )
        return Finding(False, Reason.TAINT_WITHHELD, f"The taint is {withheld}") if withheld else _FINE

    def _policies(self, pool: Pool) -> Finding:
        if pool.name in self.in_force:
            return _FINE
        problem = self.survey.snapshot.evidence.problem
        return Finding(
            False, Reason.POLICIES_PENDING, f"The admission policies are not yet seen in force. {problem}".strip()
        )

    def _quotas(self, pool: Pool) -> Finding:
        if uncounted := self.uncounted.intersection(pool.namespaces):
            return Finding(False, Reason.QUOTAS_PENDING, f"The quotas are not yet counted in {some(uncounted)}.")
        return _FINE

    def _open(self, pool: Burst) -> dict[Type, Finding]:
        spec, clock = pool.resource.spec, self.survey.clock
        if spec.starts_at and not clock.reached(spec.starts_at):
            return {
                Type.OPEN: Finding(False, Reason.NOT_STARTED, f"Admits nothing until {format_time(spec.starts_at)}.")
            }
        if spec.ends_at and clock.reached(spec.ends_at):
            return {Type.OPEN: Finding(False, Reason.ENDED, f"Admits nothing since {format_time(spec.ends_at)}.")}
        return {Type.OPEN: _FINE} if spec.starts_at or spec.ends_at else {}

    def _queue(self, pool: Burst) -> dict[Type, Finding]:
        if pool.resource.spec.queue is None:
            return {}
        message = "Kueue is not installed, so quotas alone limit the teams. Install it, or remove spec.queue."
        missing = Finding(False, Reason.KUEUE_MISSING, message)
        return {Type.QUEUE_READY: _FINE if self.survey.snapshot.kueue else missing}

    def _overflow(self, pool: Reservation) -> dict[Type, Finding]:
        overflow = pool.resource.spec.overflow
        if overflow is None:
            return {}
        finding = _FINE
        if self.survey.pools.overflow_of(pool) is None:
            finding = Finding(
                False,
                Reason.POOL_MISSING,
                f"There is no BurstPool named {overflow.burst_pool}. Create it, or correct spec.overflow.",
            )
        elif pool.name in self.guards.full:
            message = f"Serving has all that overflow.maxGpus allows on {overflow.burst_pool}: {overflow.max_gpus}."
            finding = Finding(False, Reason.LIMIT_REACHED, message)
        return {Type.OVERFLOW_READY: finding}


def _failover(pool: Reservation, lender: Lender) -> Finding:
    demand, standing = pool.demand, lender.standing
    if not standing.covers_the_spec:
        return Finding(False, Reason.NO_SPARE, lender.trouble or "Too few nodes are healthy.")
    if not demand.failures:
        return Finding(True, Reason.NO_FAILOVER_DECLARED, "The spec asks for no spare.")
    if standing.absorbs(lender.lent):
        return Finding(True, Reason.AS_DECLARED, f"Would absorb {demand.failure}.")
    others = [pod.key for seat in lender.holding.seats for pod in lender.survey.load(seat).outsiders if pod.requests]
    if standing.serving_gpus > demand.gpus:
        cause = f"Serving uses {standing.serving_gpus} GPUs and spec.workloads declares {demand.gpus}: raise it."
    elif standing.absorbs():
        cause = f"Lent nodes are on their way back: {some(lender.lent)}."
    elif others:
        cause = f"Pods that were there before the reservation may finish: {some(others)}."
    else:
        cause = "The serving pods are scattered: pack them closer, or add a node."
    message = f"The free GPUs, counted in whole pods per node, would not absorb {demand.failure}. {cause}"
    return Finding(False, Reason.NO_SPARE, message)


def _first_failure(findings: Iterable[Finding | None]) -> Finding | None:
    return next((each for each in findings if each and not each.ok), None)
