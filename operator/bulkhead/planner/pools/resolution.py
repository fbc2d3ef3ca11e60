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
    everyone.sort(key=lambda each: (each.created, each.name, each.kind))
    named: dict[str, AnyPool] = {}
    for each in sorted(everyone, key=lambda each: not _has_its_name(each)):
        named.setdefault(each.name, each)

    readable = (each for each in named.values() if each.metadata.uid not in snapshot.invalid)
    holders = [each for each in readable if isinstance(each, InferenceReservation) and each.name not in failures]
    successors = succession.successors(sorted(holders, key=lambda each: (each.created, each.name)))

    live: list[AnyPool] = []
    inert = []
    for each in everyone:
        if named[each.name] is not each:
            message = f"The {named[each.name].kind} {each.name} has this name already. Rename one of the two."
            inert.append((each, ConditionResult(False, Reason.NAME_CONFLICT, message)))
        elif each.deleting and isinstance(each, BurstPool):
            inert.append((each, ConditionResult(False, Reason.DELETING, "Giving the nodes back.")))
        elif successor := successors.get(each.name):
            inert.append((each, _succeeded(each.name, successor.name)))
        else:
            live.append(each)

    members = membership.members(snapshot, live)
    teams = {namespace for each in live if isinstance(each, BurstPool) for namespace in members[each.name].namespaces}
    serving: dict[str, list[InferenceReservation]] = defaultdict(list)
    for each in sorted((p for p in live if isinstance(p, InferenceReservation)), key=lambda p: -p.spec.precedence):
        for namespace in members[each.name].namespaces:
            serving[namespace].append(each)
    others = other_resources(snapshot, live)
    discovery = Discovery(snapshot, dict(serving), others.by_pool)
    reservations, bursts = [], []
    for each in live:
        granted = members[each.name]
        problem = snapshot.invalid.get(each.metadata.uid)
        objection = _invalid(problem) if problem else granted.lost
        if (device_class := each.spec.nodes.device_class) and (unknown := snapshot.devices.problem(device_class)):
            problem, objection = unknown, ConditionResult(False, Reason.DEVICE_CLASS_UNKNOWN, unknown)
        failure = failures.get(each.name)
        objection = _failed(failure) if failure else objection
        common, also = (granted, objection, bool(problem), bool(failure)), others.by_pool[each.name]
        if isinstance(each, InferenceReservation):
            former = tuple(name for name, successor in successors.items() if successor is each)
            inherited = frozenset() if each.status.conditions else _inherited(snapshot, each, teams)
            inherited = inherited.union(*(old.status.leaving_namespaces for old in holders if old.name in former))
            copy_of = succession.suspected_rename(each, holders, clock)
            reservations.append(
                Reservation(each, *common, discovery, clock, inherited, former, copy_of, other_resources=also)
            )
        else:
            bursts.append(Burst(each, *common, other_resources=also))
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
