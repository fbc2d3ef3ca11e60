"""Settles which pool has which name and which namespaces.

In a conflict the incumbent keeps what it has, then the older wins, then the first by name. The loser says so.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

from bulkhead.api import names
from bulkhead.api.conditions import ConditionResult, Reason, Type
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation
from bulkhead.planner.demand.discovery import Discovery
from bulkhead.planner.pools import membership, succession
from bulkhead.planner.pools.gpu_resources import other_resources
from bulkhead.planner.pools.model import Burst, Pools, Reservation
from bulkhead.planner.records.clock import Clock
from bulkhead.planner.records.snapshot import AnyPool, Snapshot


def resolve(snapshot: Snapshot, clock: Clock, failures: Mapping[str, Exception]) -> Pools:
    """`failures` has the error of each pool that could not be planned, by name."""
    everyone: list[AnyPool] = [*snapshot.reservations, *snapshot.burst_pools]
    everyone.sort(key=lambda pool: (pool.created, pool.name, pool.kind))
    named: dict[str, AnyPool] = {}
    for pool in sorted(everyone, key=lambda pool: not _has_its_name(pool)):
        named.setdefault(pool.name, pool)

    readable = (pool for pool in named.values() if pool.metadata.uid not in snapshot.invalid)
    holders = [pool for pool in readable if isinstance(pool, InferenceReservation) and pool.name not in failures]
    successors = succession.successors(sorted(holders, key=lambda pool: (pool.created, pool.name)))

    live: list[AnyPool] = []
    inert = []
    for pool in everyone:
        if named[pool.name] is not pool:
            message = f"The {named[pool.name].kind} {pool.name} has this name already. Rename one of the two."
            inert.append((pool, ConditionResult(False, Reason.NAME_CONFLICT, message)))
        elif pool.deleting and isinstance(pool, BurstPool):
            inert.append((pool, ConditionResult(False, Reason.DELETING, "Giving the nodes back.")))
        elif successor := successors.get(pool.name):
            inert.append((pool, _succeeded(pool.name, successor.name)))
        else:
            live.append(pool)

    members = membership.members(snapshot, live)
    teams = {namespace for pool in live if isinstance(pool, BurstPool) for namespace in members[pool.name].namespaces}
    serving: dict[str, list[InferenceReservation]] = defaultdict(list)
    for pool in sorted((p for p in live if isinstance(p, InferenceReservation)), key=lambda p: -p.spec.precedence):
        for namespace in members[pool.name].namespaces:
            serving[namespace].append(pool)
    others = other_resources(snapshot, live)
    discovery = Discovery(snapshot, dict(serving), others.by_pool)
    reservations, bursts = [], []
    for pool in live:
        granted = members[pool.name]
        problem = snapshot.invalid.get(pool.metadata.uid)
        objection = _invalid(problem) if problem else granted.lost
        if (device_class := pool.spec.nodes.device_class) and (unknown := snapshot.devices.problem(device_class)):
            problem, objection = unknown, ConditionResult(False, Reason.DEVICE_CLASS_UNKNOWN, unknown)
        failure = failures.get(pool.name)
        objection = _failed(failure) if failure else objection
        common, also = (granted, objection, bool(problem), bool(failure)), others.by_pool[pool.name]
        if isinstance(pool, InferenceReservation):
            former = tuple(name for name, successor in successors.items() if successor is pool)
            inherited = frozenset() if pool.status.conditions else _inherited(snapshot, pool, teams)
            inherited = inherited.union(*(old.status.leaving_namespaces for old in holders if old.name in former))
            copy_of = succession.suspected_rename(pool, holders, clock)
            reservations.append(
                Reservation(pool, *common, discovery, clock, inherited, former, copy_of, other_resources=also)
            )
        else:
            bursts.append(Burst(pool, *common, other_resources=also))
    reservations.sort(key=lambda pool: -pool.obj.spec.precedence)
    return Pools(tuple(reservations), tuple(bursts), tuple(inert), others.outside)


def _inherited(snapshot: Snapshot, pool: InferenceReservation, teams: Collection[str]) -> frozenset[str]:
    """A recreated reservation has lost its status, and with it the list of namespaces that still serve on its nodes.

    The nodes remember. A GPU pod that an earlier reservation of this name left in peace was serving for it.
    """
    found = set()
    for name, node in snapshot.nodes.items():
        state = node.managed.state
        if state and state.pool == pool.name and state.enforced_at and state.enforced_at < pool.created:
            for pod in snapshot.pods.get(name, ()):
                own = pod.priority_class == names.SERVING_CLASS
                outsider = pod.uid in state.preexisting or pod.loan or pod.namespace in teams
                if pod.requests and pod.created < pool.created and (own or not outsider):
                    found.add(pod.namespace)
    return frozenset(found - snapshot.exempt)


def _succeeded(name: str, successor: str) -> ConditionResult:
    return ConditionResult(
        False,
        Reason.DELETING,
        f"The reservation {successor} has taken its nodes over. A node keeps the label {name} while a pod or a "
        "template selects it, so roll the serving workloads to finish.",
    )


def _failed(error: Exception) -> ConditionResult:
    return ConditionResult(
        False,
        Reason.RECONCILE_FAILED,
        f"Planning this pool failed ({type(error).__name__}: {str(error)[:200]}). It keeps its nodes and ends its "
        "loans, but it does not heal or lend. Report this, with the operator's log and `bulkhead snapshot`.",
    )


def _has_its_name(pool: AnyPool) -> bool:
    ready = pool.status.condition(Type.READY)
    return ready is not None and ready.reason != Reason.NAME_CONFLICT


def _invalid(problem: str) -> ConditionResult:
    return ConditionResult(
        False, Reason.INVALID_SPEC, f"{problem}. The pool keeps its nodes until the spec is corrected."
    )
