"""What must hold of every plan. It is judged from the snapshot and the plan's writes, not from the planner's state."""

from collections import Counter

from bulkhead.api import names
from bulkhead.api.borrow import Ending, Phase
from bulkhead.planner.records.actions import NodeAction, Recreate
from bulkhead.planner.records.evictions import Cause
from bulkhead.planner.records.pods import UNBOUND


def check(snapshot, plan, now):
    assert plan.wake_at is None or plan.wake_at > now
    no_node_is_in_two_pools(plan)
    serving_stays_up(snapshot, plan)
    only_work_that_serving_can_preempt_outlasts_a_swap(snapshot, plan)
    each_eviction_has_its_cause(snapshot, plan)
    only_whole_idle_nodes_are_lent(snapshot, plan)
    loans_keep_to_their_terms(snapshot, plan, now)


def no_node_is_in_two_pools(plan):
    assert _once(change.node.name for change in plan.nodes)
    assert _once(node for report in plan.pools for node in report.status.nodes)
    assert _once(node for _, nodes in plan.reserved_nodes.reserved for node in nodes)
    holders = (report.status for report in plan.borrows if report.status.has_loan)
    assert _once(node for node, _ in {(node, status.loan) for status in holders for node in status.nodes})
    assert _once(loan.id for loan in plan.admission.loans)
    for change in plan.nodes:
        assert {taint.value for taint in change.managed.taints if taint.key == names.POOL} <= {change.managed.pool}


def serving_stays_up(snapshot, plan):
    served = {pool.name: {*pool.status.namespaces, *pool.status.leaving_namespaces} for pool in snapshot.reservations}
    members = {pool.name: pool.status.namespaces for pool in snapshot.reservations}
    assert not [each for each in plan.pods if isinstance(each, Recreate) and each.pod.node]
    for eviction in plan.evictions:
        # A namespace that has left a reservation still serves on its nodes, and not on one that is drained for it.
        serving = (members if eviction.cause is Cause.DRAIN else served).get(eviction.pool, ())
        is_serving = eviction.pod.namespace in serving and not eviction.pod.yields
        assert eviction.cause is Cause.RECLAIM or not is_serving, eviction
        assert eviction.cause is not Cause.RECLAIM or eviction.pod.loan or _is_let_in(eviction.pod), eviction
        assert eviction.pod.namespace not in snapshot.exempt, eviction
    for change in plan.nodes:
        before = change.node.managed
        if before.state and before.pool_class == names.INFERENCE and change.managed.pool != before.state.pool:
            there = snapshot.pods.get(change.node.name, ())
            serving = [pod for pod in there if pod.requests and pod.namespace in served.get(before.pool, ())]
            assert not serving or _goes_to_a_successor(change, serving, plan), change


def _goes_to_a_successor(change, serving, plan):
    """Whether a deleted reservation's node goes, as it is, to one that serves all its pods and that they can select."""
    before, after = change.node.managed, change.managed
    pools = {report.obj.name: report for report in plan.pools}
    old, new = pools.get(before.state.pool), pools.get(after.state.pool) if after.state else None
    if not (old and new and old.obj.deleting and after.pool_class == names.INFERENCE):
        return False
    welcome = {*new.status.namespaces, *new.status.leaving_namespaces}
    still_closed = after.tainted or not before.tainted
    return still_closed and all(pod.namespace in welcome and pod.pool in (None, after.pool) for pod in serving)


def only_work_that_serving_can_preempt_outlasts_a_swap(snapshot, plan):
    teams = {namespace for pool in snapshot.burst_pools for namespace in pool.status.namespaces}
    healing = {pool.name: pool.spec.healing for pool in snapshot.reservations}
    for change in plan.nodes:
        if change.step is NodeAction.SWAP:
            assert change.node.managed.state.moving_since, change
            there, state = snapshot.pods.get(change.node.name, ()), change.managed.state
            for pod in there if change.managed.pool_class == names.INFERENCE else ():
                if pod.namespace in teams:
                    terms = healing[change.target]
                    assert state.finishing, change
                    assert pod.uid in state.preexisting, change
                    assert terms.finish_within, change
                    assert pod.grace <= terms.drain_within.total_seconds(), change
                    assert not pod.needs_devices, change


def each_eviction_has_its_cause(snapshot, plan):
    assert _once(eviction.pod.uid for eviction in plan.evictions)
    waiting = snapshot.pods.get(UNBOUND, ())
    for eviction in plan.evictions:
        state = snapshot.nodes[eviction.pod.node].managed.state if eviction.pod.node else None
        if eviction.cause is Cause.DRAIN:
            assert state.moving_since or state.finishing, eviction
        elif eviction.cause is Cause.FAILOVER:
            assert state.finishing, eviction
            served = {
                name
                for pool in snapshot.reservations
                for name in pool.spec.namespaces + pool.status.namespaces + pool.status.leaving_namespaces
            }
            assert any(pod.namespace in served for pods in snapshot.pods.values() for pod in pods), eviction
        elif eviction.cause is Cause.DISPLACED:
            assert eviction.waiting in waiting, eviction
            assert eviction.waiting.unschedulable, eviction


def only_whole_idle_nodes_are_lent(snapshot, plan):
    spares = {node for report in plan.pools for node in getattr(report.status, "spare_nodes", ())}
    for report in plan.borrows:
        if report.status.has_loan:
            assert spares.isdisjoint(report.status.nodes), report
        if report.status.has_loan and (report.obj.status.has_loan or not report.status.extension):
            for name in set(report.status.nodes).difference(report.obj.status.nodes):
                node = snapshot.nodes[name]
                assert node.managed.pool == report.obj.lender
                assert (node.ready, node.cordoned, node.managed.tainted) == (True, False, True)
                assert not [pod for pod in snapshot.pods.get(name, ()) if pod.requests]


def loans_keep_to_their_terms(snapshot, plan, now):
    terms = {pool.name: pool.spec.lending for pool in snapshot.reservations}
    stored = {borrow.loan: borrow.status for borrow in sorted(snapshot.borrows, key=lambda each: len(each.chain))}
    lent = Counter()
    for loan in plan.admission.loans:
        status = stored[loan.id]
        assert (status.approval.decision, status.revocation, status.reclaim) == ("Approved", None, None)
        assert now < loan.ends_at <= min(status.expires_at, status.lent_since + terms[loan.reservation].max_duration)
        lending = terms[loan.reservation]
        assert loan.burst_pool in lending.to_pools if loan.burst_pool else loan.namespace in lending.to
        lent[loan.reservation] += loan.gpus
    assert all(gpus <= terms[name].max_gpus for name, gpus in lent.items())
    for report in plan.borrows:
        before, status = report.obj.status, report.status
        if before.expires_at and status.expires_at != before.expires_at:
            assert (before.phase, status.phase, status.expires_at) == (Phase.RECLAIMING, Phase.APPROVED, None)
        if before.has_loan and status.reason is not Ending.EXTENDED:
            returned = set(before.nodes).difference(status.nodes if status.has_loan else ())
            pods = (pod for name in returned for pod in snapshot.pods.get(name, ()))
            assert not [pod for pod in pods if pod.loan == report.obj.loan or _is_let_in(pod)]


def _is_let_in(pod):
    return pod.priority_class == names.TROUGH_CLASS and pod.deadline is not None


def _once(items):
    return max(Counter(items).values(), default=1) == 1
