"""A borrow's life: Pending, Approved, Active, Reclaiming, Finished.

Each reconcile takes at most one step from the stored status, and only a stored status admits pods. So a crash between
any two writes leaves a state from which the next reconcile goes on.
"""

from collections.abc import Iterable

from bulkhead.api import names
from bulkhead.api.borrow import Phase
from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.allocation.coverage import Coverage
from bulkhead.planner.borrows.extensions import Chains
from bulkhead.planner.borrows.lender import Lender
from bulkhead.planner.borrows.loan import LoanStep
from bulkhead.planner.borrows.recalls import recalls
from bulkhead.planner.borrows.request import RequestStep
from bulkhead.planner.borrows.step import BorrowPlan
from bulkhead.planner.borrows.trough import onto_loans
from bulkhead.planner.records.actions import StatusUpdate
from bulkhead.planner.state.cluster import ClusterState


def settle(cluster: ClusterState, allocation: Allocation, coverage: Iterable[Coverage]) -> BorrowPlan:
    """End the loans that must end, then take the next step of every borrow, oldest first."""
    lenders = {covered.pool.name: Lender(covered, allocation) for covered in coverage}
    borrow_plan, live, chains = BorrowPlan(lenders), [], Chains(cluster.snapshot.borrows)
    for borrow in cluster.snapshot.borrows:
        if borrow.status.phase is not Phase.FINISHED:
            live.append(borrow)
        elif names.FINALIZER in borrow.metadata.finalizers:  # Once that is removed, it is only a record.
            successor = chains.successor(borrow)  # Deleting an extended borrow must still end its loan.
            keep = successor is not None and successor.status.has_loan
            borrow_plan.reports.append(StatusUpdate(borrow, borrow.status, keep=keep))
    live.sort(key=lambda borrow: (borrow.created, borrow.namespace, borrow.name))
    requests = [RequestStep(cluster, borrow, chains, borrow_plan) for borrow in live if not borrow.status.has_loan]
    loans = [LoanStep(cluster, borrow, chains, borrow_plan) for borrow in live if borrow.status.has_loan]
    for loan in (loan for loan in loans if loan.is_running):
        loan.end_if_due()
    for lender in lenders.values():
        if running := [loan for loan in loans if loan.lender is lender and loan.is_running]:
            waiting = [step.borrow for step in requests if step.lacks_nodes_to_start and step.lender is lender]
            nodes = recalls(lender, [loan.borrow for loan in running], waiting)
            for loan in running:
                loan.give_back({name: nodes[name] for name in loan.status.working_nodes if name in nodes})
    borrow_plan.extendable = {loan.borrow.loan for loan in loans if loan.is_running}
    # Teams come before burst pools, and a loan starts before another grows.
    steps = sorted((*requests, *loans), key=lambda step: step.borrow.spec.burst_pool is not None)
    borrow_plan.reports += [step.advance() for step in steps]
    borrow_plan.moves += onto_loans(cluster, borrow_plan.open, allocation.needed)
    return borrow_plan
