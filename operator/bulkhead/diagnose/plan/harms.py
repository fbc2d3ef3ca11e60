"""What a change would make worse, which is what `plan --check` fails on.

Each check compares the end state with the files to the end state without them.
"""

from collections.abc import Iterator, Sequence

from bulkhead.api.base import format_time
from bulkhead.api.borrow import Phase
from bulkhead.api.conditions import Reason, Type, count, some
from bulkhead.diagnose.plan.forward import Forecast
from bulkhead.diagnose.plan.result import Harm, Preview, Refusal
from bulkhead.planner.pools.model import Pool, Reservation

_MEASURED = frozenset({Reason.SHORTFALL, Reason.DEMAND_EXCEEDS_SPEC, Reason.MAX_GPUS_REACHED})
"""Problems that can grow, and whose sizes are compared."""
_HARMLESS = frozenset(
    {Reason.DELETING, Reason.NOT_STARTED, Reason.NO_NODES, Reason.NODES_PENDING, Reason.QUEUES_PENDING}
)


def harms(base: Preview, base_outcome: Forecast, result: Preview, outcome: Forecast) -> Iterator[Harm]:
    yield from _pools(base_outcome, outcome)
    yield from _capacity(base_outcome, outcome)
    yield from _problems(base, result, outcome)
    yield from _workloads(base, result)
    yield from _quotas(base, result)
    yield from _loans(base_outcome, outcome)


def _pools(before: Forecast, after: Forecast) -> Iterator[Harm]:
    """Namespaces that lose the protection, or the use, of an enforced pool."""
    pools = after.plan.cluster.pools
    for old in before.plan.cluster.pools.by_name.values():
        if old.obj.deleting or not old.enforced:
            continue
        alike = [pool for pool in pools.by_name.values() if type(pool) is type(old) and not pool.obj.deleting]
        new = pools.by_label.get(old.name)
        if new not in alike:
            successors = (pool for pool in alike if pool.name not in before.plan.cluster.pools.by_name)
            if isinstance(old, Reservation) or not any(
                set(old.namespaces) <= set(pool.namespaces) for pool in successors
            ):
                yield Harm(reason="PoolDeleted", subject=old.name, message=f"The {old.obj.kind} would be deleted.")
        elif new and not new.enforced:
            yield Harm(reason="NotEnforced", subject=old.name, message="It would go from Enforce to Warn.")
        elif dropped := _with_gpu_work(before, old, {n for pool in alike for n in pool.namespaces}):
            message = f"{some(dropped)} would be in no {old.obj.kind}, and has GPU workloads."
            yield Harm(reason="NamespaceDropped", subject=old.name, message=message)


def _with_gpu_work(before: Forecast, pool: Pool, kept: set[str]) -> set[str]:
    if not (dropped := set(pool.namespaces) - kept):
        return set()
    snapshot = before.snapshot
    pods = (
        *(pod for there in snapshot.pods.values() for pod in there),
        *(controller.pod for controller in snapshot.controllers),
    )
    return dropped.intersection(pod.namespace for pod in pods if pod.gpus(pool.node_spec.resource))


def _capacity(before: Forecast, after: Forecast) -> Iterator[Harm]:
    """Reservations that would be shorter of nodes, or would cover less of their workloads' peak."""
    earlier = {name: pool for name, pool in before.plan.cluster.pools.by_name.items() if isinstance(pool, Reservation)}
    for pool in after.plan.cluster.pools.reservations:
        old = next((earlier[name] for name in (pool.name, *pool.former_names) if name in earlier), None)
        for kind, size in ((Type.FILLED, _shortfall), (Type.DEMAND_COVERED, _uncovered)):
            condition = pool.obj.status.condition(kind)
            if condition and condition.reason in _MEASURED:
                was_fine = old is None or old.obj.status.holds(kind)
                if was_fine or (old and size(pool) > size(old)):
                    yield Harm(reason=condition.reason, subject=pool.name, message=condition.message)
        if old and old.obj.status.holds(Type.FAILOVER_READY) and old.demand.failures and not pool.demand.failures:
            yield Harm(reason=Reason.NO_SPARE, subject=pool.name, message="It would no longer keep a spare.")


def _shortfall(pool: Reservation) -> int:
    return pool.obj.status.shortfall_gpus


def _uncovered(pool: Reservation) -> int:
    return sum(workload.peak * workload.gpus_per_replica for workload in pool.workloads) - pool.demand.gpus


def _problems(base: Preview, result: Preview, outcome: Forecast) -> Iterator[Harm]:
    """Problems that are new. One that Warn mode only foretells, or that names no pool, harms nobody yet."""
    pools = outcome.plan.cluster.pools
    known = {(problem.pool, problem.reason) for problem in base.problems if problem.reason != "NamespaceMissing"}
    for problem in result.problems:
        pool = pools.by_name.get(problem.pool or "")
        names = (problem.pool, *(pool.former_names if isinstance(pool, Reservation) else ()))
        foretold = problem.reason == Reason.TAINT_WITHHELD and pool and not pool.enforced
        if problem.pool is None or foretold or problem.reason in _MEASURED | _HARMLESS or problem in base.problems:
            continue
        if not any((name, problem.reason) in known for name in names):
            yield Harm(reason=problem.reason, subject=problem.pool, message=problem.message)


def _workloads(base: Preview, result: Preview) -> Iterator[Harm]:
    evicted = {(eviction.namespace, eviction.name) for eviction in base.evictions}
    for pod in result.evictions:
        if (pod.namespace, pod.name) not in evicted:
            yield Harm(reason="Evicted", subject=f"Pod {pod.namespace}/{pod.name}", message=pod.message)
    taken = {work.node for work in base.finishing}
    for work in (work for work in result.finishing if work.node not in taken):
        message = f"{work.work} would have until {format_time(work.until)} to finish, unless serving needs the room."
        yield Harm(reason="NodeTaken", subject=f"Node {work.node}", message=message)
    yield from _newly("Refused", base.refusals, result.refusals)
    yield from _newly(Reason.STRANDED, base.stranded, result.stranded)


def _newly(reason: str, before: Sequence[Refusal], after: Sequence[Refusal]) -> Iterator[Harm]:
    known = {(refusal.kind, refusal.namespace, refusal.name) for refusal in before if refusal.enforced}
    for refusal in after:
        if refusal.enforced and (refusal.kind, refusal.namespace, refusal.name) not in known:
            subject = f"{refusal.kind} {refusal.namespace}/{refusal.name}"
            yield Harm(reason=reason, subject=subject, message=refusal.message)


def _quotas(base: Preview, result: Preview) -> Iterator[Harm]:
    for quota in result.quotas:
        lowered = quota.after is not None and (quota.before is None or quota.after < quota.before)
        if lowered and (quota.after or 0) < quota.used and quota not in base.quotas:
            message = f"{quota.name} would allow {quota.after} of {quota.resource}, and {quota.used} are in use."
            yield Harm(reason="QuotaBelowUse", subject=quota.namespace, message=message)


def _loans(before: Forecast, after: Forecast) -> Iterator[Harm]:
    active = {borrow.metadata.uid for borrow in after.snapshot.borrows if borrow.status.phase is Phase.ACTIVE}
    for borrow in before.snapshot.borrows:
        if borrow.status.phase is Phase.ACTIVE and borrow.metadata.uid not in active:
            message = f"Its loan of {count(borrow.status.gpus or 0, 'GPU')} would end early."
            yield Harm(reason="LoanEnded", subject=f"{borrow.namespace}/{borrow.name}", message=message)
