"""The steps of a borrow that has a loan: it admits pods, shrinks and grows, until it ends or is extended."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from math import ceil

from bulkhead.api.borrow import BreakGlassBorrow, Ending, Phase
from bulkhead.api.conditions import ConditionResult
from bulkhead.planner.borrows import extensions, may_borrow, resizing
from bulkhead.planner.borrows.lender import Lender
from bulkhead.planner.borrows.reclaim import ReclaimStep
from bulkhead.planner.borrows.terms import MARGIN
from bulkhead.planner.records.actions import Deadline
from bulkhead.planner.records.admission import Loan
from bulkhead.planner.records.evictions import Cause, leave_by
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.node_pods import gpus_of


class LoanStep(ReclaimStep):
    """The next step of a borrow whose stored status has a loan."""

    @property
    def is_running(self) -> bool:
        return not self.status.reclaim and not self.chains.successor(self.borrow)

    def _next(self) -> ConditionResult:
        if successor := self.chains.successor(self.borrow):
            return self._hand_over(successor)
        return self._reclaim(self.status.reclaim) if self.status.reclaim else self._run()

    def _hand_over(self, successor: BreakGlassBorrow) -> ConditionResult:
        self._record_loan(Ending.EXTENDED, timedelta(), successor.status.started_at or self.clock.now)
        return self._finish(Ending.EXTENDED, f"The loan goes on under the borrow {successor.name}.")

    def _restart_before_deadline(self, pod: Pod, end: datetime) -> None:
        """Evict a pod whose deadline an extension has outrun. Left to the kubelet, it would count as a failure."""
        earlier, now = self.chains.earlier(self.borrow), self.clock.now
        if not (earlier and self.terms and pod.started and pod.deadline):
            return
        began = (link for link in (*earlier, self.borrow) if (link.status.started_at or now) + MARGIN <= pod.created)
        admitted_under = [earlier[0], *began][-1]
        limit = extensions.pods_stop_at(admitted_under, admitted_under.status.expires_at or end, self.terms, now)
        stop = pod.started + timedelta(seconds=pod.deadline)
        if limit - MARGIN <= stop < end - MARGIN and self.clock.reached(stop - timedelta(seconds=pod.grace) - MARGIN):
            why = f"The loan goes on under the borrow {self.borrow.name}, but this pod's deadline cannot be raised."
            pool = self.borrow.lender
            self.borrow_plan.evictions += leave_by([pod], stop, pool, Cause.RECLAIM, why, self.clock)

    def end_if_due(self) -> None:
        if why := self.checks.revocation():
            self.begin_reclaim(Ending.REVOKED, why)
            return
        for earlier in self.chains.earlier(self.borrow):
            if begun := earlier.status.reclaim:  # A write that seemed to have failed let the extension in after all.
                self.begin_reclaim(begun.reason, begun.message, begun.deadline)
                return
        if self.status.phase is Phase.APPROVED and (why := self.checks.lapse()):
            self.begin_reclaim(Ending.LAPSED, why)
            return
        grace = timedelta(
            seconds=max((pod.grace for pod in self.pods if pod.node and not pod.deletion_timestamp), default=0)
        )
        end = self._end()
        due = self.clock.reached(end - min(grace, self._reclaim_within()) - MARGIN)
        if due and end == self.status.expires_at:
            self.begin_reclaim(Ending.EXPIRED, "The time is up.", end)
        elif why := self.checks.cannot_go_on():
            self.begin_reclaim(Ending.RECALLED, why)
        elif due:
            in_time = end - self.clock.now >= grace
            self.begin_reclaim(Ending.RECALLED, "The lending terms now end this loan sooner.", end if in_time else None)

    def give_back(self, nodes: Mapping[str, str]) -> None:
        """Recall these nodes, each with its reason. The loan ends if that leaves none, unless its minGpus is 0."""
        if nodes and len(nodes) == len(self.status.working_nodes) and self.borrow.spec.least_gpus:
            self.begin_reclaim(Ending.RECALLED, next(iter(nodes.values())))
        elif nodes:
            self.status = resizing.recalled(self.status, nodes, self.clock.now, self._reclaim_within())

    def _run(self) -> ConditionResult:
        borrow, end, lender = self.borrow, self._end(), self.lender
        assert lender  # or end_if_due would have recalled the loan
        assert self.terms
        stop = extensions.pods_stop_at(borrow, end, self.terms, self.clock.now)
        loan = self._open_loan(lender, end, stop)
        for pod in self.pods:
            if pod.started and not pod.deletion_timestamp:
                seconds = max(1, int((stop - pod.started).total_seconds()))
                if pod.deadline is None or seconds < pod.deadline:
                    self.borrow_plan.deadlines.append(Deadline(pod, seconds))
                self._restart_before_deadline(pod, end)
        self._resize(lender, loan)
        self._set(used_gpus=gpus_of((pod for pod in self.pods if pod.node), lender.resource))
        if self.status.phase is Phase.APPROVED and not self._is_open(loan):
            return self._activating()
        self._set(phase=Phase.ACTIVE)
        return self._active(end)

    def _open_loan(self, lender: Lender, end: datetime, stop: datetime) -> Loan:
        """Add to the plan what lets pods onto the nodes that the stored status has, and that are not recalled."""
        borrow, status, cluster = self.borrow, self.status, self.cluster
        nodes = [cluster.nodes[name] for name in status.working_nodes if name in cluster.nodes]
        durations = [link.spec.duration for link in (*self.chains.earlier(borrow), borrow)]
        loan = Loan(
            id=borrow.loan,
            namespace=borrow.namespace,
            borrow=borrow.chain[0],
            reservation=cluster.pool_label(nodes[0], lender.pool) if nodes else lender.pool.name,
            resource=lender.resource,
            nodes=status.working_nodes,
            gpus=sum(map(lender.size, nodes)) if status.recalls else status.gpus or 0,
            ends_at=end,
            longest_run=ceil(max(sum(durations, timedelta()), borrow.extendable_to or timedelta()).total_seconds()),
            longest_grace=int(self._reclaim_within().total_seconds()),
            stops_at=stop if stop > end else None,
            extensions=borrow.chain[1:],
            burst_pool=borrow.spec.burst_pool,
        )
        # Pods already wait for a loan that grows, and their Bindings would be refused until admission knows the node.
        known = resizing.nodes_in_force(cluster, borrow) if status.resized else frozenset(loan.nodes)
        ready = (node for node in nodes if node.name in known or node.obj.managed.loan == borrow.node_label)
        self.borrow_plan.labels |= {node.name: borrow.node_label for node in ready}
        if not loan.burst_pool:
            most = min(borrow.spec.gpus, self.terms.max_gpus if self.terms else 0)
            self.borrow_plan.quotas[loan.id] = max(loan.gpus, most)
            self._set(full_until=may_borrow.full_until(cluster, loan, status.full_until))
            if not self.status.full_until:
                loan = replace(loan, room=may_borrow.room(cluster, loan, self.pods))
            if status.phase is Phase.ACTIVE:
                self.borrow_plan.moves += may_borrow.moves(cluster, lender.pool, loan, self.pods)
        self.borrow_plan.open.append(loan)
        return loan

    def _resize(self, lender: Lender, loan: Loan) -> None:
        """Take one step: empty the recalled nodes, drop those that are back, or grow."""
        borrow = self.borrow
        self.borrow_plan.evictions += resizing.evictions(self.cluster, borrow, self.status)
        if late := resizing.overdue(self.cluster, self.status):
            self._overdue(late, min(recall.deadline for recall in self.status.recalls))
        if self.status.recalls != borrow.status.recalls:
            self._set(idle_nodes=())
        elif smaller := resizing.without_emptied_nodes(lender, borrow):
            self._set(nodes=smaller.nodes, gpus=smaller.gpus, recalls=smaller.recalls, resized=smaller.resized)
        else:
            may_grow = self.status.phase is Phase.ACTIVE and loan.id in self.borrow_plan.extendable
            may_grow = may_grow and not self.clock.reached(loan.last_call)
            growth = self._open_to_it(lender).growth_of(borrow) if may_grow else []
            self.borrow_plan.awaited += () if loan.burst_pool else growth
            self.status, added = resizing.grown(lender, self.status, growth)
            if added:
                self.borrow_plan.lenders[lender.pool.name] = lender.after_lending(added)

    def _is_open(self, loan: Loan) -> bool:
        """No pod selects a loan to a burst pool, so no dry run can try one."""
        seen = self.observed.admission
        admits = seen is not None and seen.lends(loan.id) if loan.burst_pool else loan.id in self.observed.admitted
        return admits and all(self._labelled(loan.nodes))
