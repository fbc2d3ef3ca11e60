"""Whether the admission policies would refuse a workload's next pod, with no API server to ask.

These are the rules of the CEL in `render` again, for a create alone. e2e/test_joining_rules.py holds the two equal.
A pod with the label may-borrow is judged as it is once its loan is full or over.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from bulkhead.api import names
from bulkhead.kube.parse.workloads import WorkloadTemplate
from bulkhead.planner.records.admission import KNOWN_GPUS, AdmissionConfig, Loan, PoolRules
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.render import joining, outranking
from bulkhead.scheduling.selectors import Requirement, Toleration, tolerated

_SERVING = names.PRIORITIES[names.SERVING_CLASS]
_MUST_FINISH = names.PRIORITIES[names.MUST_FINISH_CLASS]


class Admission:
    """Mutates and judges a workload's next pod as the rendered policies would."""

    def __init__(self, config: AdmissionConfig, pool_of: Mapping[str, str | None], now: datetime) -> None:
        """`pool_of` gives each node's pool."""
        self.config, self.pool_of, self.now = config, pool_of, now
        self.enforced = {pool.name: pool for pool in config.pools if pool.enforced}
        self.resources = config.resources
        self.pools: dict[str, list[PoolRules]] = defaultdict(list)
        for pool in config.pools:
            for namespace in pool.namespaces:
                self.pools[namespace].append(pool)

    def refusal(self, workload: WorkloadTemplate) -> str | None:
        if not self.enforced or workload.pod.namespace in self.config.exempt:
            return None
        if workload.live:  # Its successor comes without the toleration that let it into a pool on demand.
            own = tuple(given for given in workload.pod.tolerations if given.value not in self.config.on_demand)
            workload = replace(workload, pod=replace(workload.pod, tolerations=own))
        workload = self.mutated(workload)
        rules = (self._loan_rules, self._isolation, self._term, self._on_demand, self._training, self._node_rule)
        return next((reason for rule in rules for reason in rule(workload)), None)

    def mutated(self, workload: WorkloadTemplate) -> WorkloadTemplate:
        return self._placed(workload) if self.config.mutation else workload

    def _rules_out(self, workload: WorkloadTemplate, pool: PoolRules) -> bool:
        """Whether a workload insists, by a node label or a volume, on nodes that the pool cannot hold."""

        def conflicts(terms: Sequence[Requirement], key: str, values: Sequence[str]) -> bool:
            return any(
                set(term.values).isdisjoint(values)
                if term.operator == "In"
                else term.operator == "NotIn" and set(term.values).issuperset(values)
                for term in terms
                if term.key == key
            )

        pod = workload.pod
        mounted = {(pool.name, f"{pod.namespace}/{claim}") for claim in pod.constraints.claims}
        by_label = any(
            conflicts(workload.selector, key, values)
            or (workload.affinity and all(conflicts(terms, key, values) for terms in workload.affinity))
            for name, key, values in self.config.node_labels
            if name == pool.name
        )
        return pool.name != pod.pool and (by_label or not mounted.isdisjoint(self.config.outside_claims))

    def rivals_serving(self, workload: WorkloadTemplate, *, anywhere: bool = False) -> bool:
        """Whether a pod with no GPU ranks with serving in another's reservation. `anywhere` sets the taints aside."""
        pod = workload.pod
        if workload.priority < _SERVING or self._is_gpu_pod(workload) or workload.kind == "Node":
            return False

        def allows(terms: Sequence[Requirement], pool: str) -> bool:
            labels = {names.POOL: pool, names.CLASS: names.INFERENCE}
            return all(term.matches(labels) for term in terms if term.key in labels)

        others = [
            name for name, pool in self.enforced.items() if pool.reserved and pod.namespace not in pool.namespaces
        ]
        if pod.node and not anywhere:
            return self.pool_of.get(pod.node) in others
        return any(
            (anywhere or tolerated(pool_taint(name), pod.tolerations))
            and pod.pool in (None, name)
            and any(allows(terms, name) for terms in workload.affinity or [()])
            for name in others
        )

    def is_lowered(self, workload: WorkloadTemplate) -> bool:
        """Whether mutation ranks a pod with no GPU below serving."""
        pod, is_agent = workload.pod, workload.kind == "DaemonSet" and not _is_large(workload)
        keeps_its_class = is_agent or pod.in_pod_group or pod.priority_class in names.SERVING_CLASSES
        return not keeps_its_class and self.rivals_serving(workload, anywhere=bool(pod.node or pod.gated))

    def may_be_pinned(self, workload: WorkloadTemplate) -> bool:
        return not any(map(workload.pod.gpus, self.config.outside_resources))

    def _placed(self, workload: WorkloadTemplate) -> WorkloadTemplate:
        pod = workload.pod
        if self._may_belong_in_a_pool(workload) and (loan := self._loan(workload)):
            pod = replace(
                pod,
                pool=loan.reservation,
                loan=loan.id,
                tolerations=(*pod.tolerations, Toleration(names.POOL, False, loan.reservation)),
                grace=min(pod.grace, loan.longest_grace),
                deadline=min(pod.deadline or loan.longest_run, loan.longest_run),
            )
            return _with_class(replace(workload, pod=pod), names.BORROWED_CLASS)
        if self._may_belong_in_a_pool(workload) and (pod.loan or workload.borrow):
            return workload
        fitting = [pool for pool in self._fitting(workload) if pool.name not in self.config.closed]
        later = [pool.name for pool in fitting if pool.on_demand]
        if pod.node or _is_blanket(workload):
            fitting = [pool for pool in fitting if not pool.on_demand]
        if given := self._new_class(workload, fitting):
            workload = _with_class(workload, given)
        if not any(pool.enforced for pool in fitting):
            return workload
        overflows = (pool.overflow for pool in fitting if pool.name not in self.config.full and not yields(workload))
        offered = [*(pool.name for pool in fitting), *(p for p in overflows if p and p not in self.config.closed)]
        targets = tuple(name for name in offered if pod.pool in (None, name))
        has_loan_terms = not pod.pool and self._has_loan_terms(workload)
        if has_loan_terms:
            targets = tuple(name for name in targets if any(_names(terms, name) for terms in workload.affinity))
        added = (Toleration(names.POOL, False, name) for name in targets if name not in later)
        placed = replace(workload, pod=replace(workload.pod, tolerations=(*pod.tolerations, *added)))
        return self._pinned(placed, targets) if self.may_be_pinned(workload) and not has_loan_terms else placed

    def _pinned(self, workload: WorkloadTemplate, targets: tuple[str, ...]) -> WorkloadTemplate:
        """With a node selector for one target, or else a node affinity for the targets and the nodes lent to them."""
        pod, own = workload.pod, workload.affinity or ((),)
        may_borrow = pod.priority_class == names.TROUGH_CLASS and not (pod.node or _is_blanket(workload))
        borrowers = [name for name in targets if may_borrow and name in self.config.borrowing]
        on_loan = [
            (*(term for term in terms if term.key != names.POOL), Requirement(names.LOAN, "In", allowed))
            for terms in own
            if (allowed := tuple(name for name in borrowers if _allows(terms, name)))
        ]
        in_targets = Requirement(names.POOL, "In", targets)
        if on_loan or (len(targets) > 1 and not all(in_targets in terms for terms in own)):
            affinity = (*((*terms, in_targets) for terms in own), *on_loan)
            return replace(workload, pod=replace(pod, pool=None), affinity=affinity)
        return replace(workload, pod=replace(pod, pool=targets[0])) if len(targets) == 1 else workload

    def _has_loan_terms(self, workload: WorkloadTemplate) -> bool:
        """Whether it is a trough pod whose node affinity allows only its team's pools and the nodes lent to them."""
        pools = self.pools[workload.pod.namespace]
        own = {names.POOL: {pool.name for pool in pools}, names.LOAN: {pool.name for pool in pools if pool.borrows}}
        return (
            bool(self.config.borrowing)
            and workload.pod.priority_class == names.TROUGH_CLASS
            and any(term.key == names.LOAN for terms in workload.affinity for term in terms)
            and all(
                any(term.operator == "In" and own.get(term.key, set()).issuperset(term.values) for term in terms)
                for terms in workload.affinity
            )
        )

    def _new_class(self, workload: WorkloadTemplate, fitting: Sequence[PoolRules]) -> str | None:
        """The class that mutation gives. A nonpreempting class is judged like its plain one, which stands for it."""
        enforced = any(pool.enforced for pool in fitting)
        if enforced and any(pool.reserved for pool in fitting):
            return names.SERVING_CLASS if workload.priority < _SERVING and not yields(workload) else None
        if self._ranks_too_high(workload, fitting) and workload.pod.priority_class not in names.SERVING_CLASSES:
            return names.HIGH_BURST_CLASS
        return names.BELOW_SERVING_CLASS if self.is_lowered(workload) else None

    def _ranks_too_high(self, workload: WorkloadTemplate, fitting: Sequence[PoolRules]) -> bool:
        pod = workload.pod
        return (
            workload.priority >= _MUST_FINISH
            and pod.priority_class != names.MUST_FINISH_CLASS
            and any(pool.enforced and not pool.reserved for pool in self.pools[pod.namespace])
            and bool(fitting or workload.queued or _tolerations(workload) or workload.priority >= _SERVING)
        )

    def _loan_rules(self, workload: WorkloadTemplate) -> Iterator[str]:
        pod, loan = workload.pod, self._loan(workload)
        asks = pod.priority_class == names.BORROWED_CLASS or (workload.borrow and self._is_gpu_pod(workload))
        if not pod.loan and (workload.queued or not asks):
            return
        if loan is None or loan.namespace != pod.namespace or self.now >= loan.ends_at:
            yield "It asks to borrow, and names no Active borrow of its namespace."
        elif pod.deadline is None and workload.kind in joining.WITHOUT_DEADLINE:
            yield joining.CANNOT_BORROW
        elif not (
            pod.loan
            and pod.priority_class == names.BORROWED_CLASS
            and pod.grace <= loan.longest_grace
            and 0 < (pod.deadline or 0) <= loan.longest_run
        ):
            fields = joining.to_loan(loan.reservation, loan.id, grace=loan.longest_grace, deadline=loan.longest_run)
            yield f"A borrowing pod must be able to yield. Add to its spec: {joining.one_line(fields)}"

    def _isolation(self, workload: WorkloadTemplate) -> Iterator[str]:
        pod, training, gpu = workload.pod, self._trains(workload), self._is_gpu_pod(workload)
        if (training or gpu) and not pod.loan:
            for name in _named(workload):
                if name in self.enforced and name not in self._usable(workload):
                    yield f"It names the pool {name}, which is not open to {pod.namespace}. Take that out of its spec."
            confined = self._joined(workload) or _kept_out(workload, gpu=gpu)
            if _is_blanket(workload) and not confined and not self._may_roam(workload):
                yield "It tolerates the taint of every pool. Narrow that toleration, or select a pool of its own."
        full = (pool for pool in self.pools[pod.namespace] if pool.enforced and pool.name in self.config.full)
        if gpu and any(pool.overflow == pod.pool for pool in full):
            yield f"It selects {pod.pool}, where serving has all that overflow.maxGpus allows. Remove the nodeSelector."
        if pod.priority_class in (*names.SERVING_CLASSES, names.MUST_FINISH_CLASS) and not (
            self.pools[pod.namespace] and training == (pod.priority_class == names.MUST_FINISH_CLASS)
        ):
            yield f"The priority class {pod.priority_class} is not for {pod.namespace}. Remove priorityClassName."
        if self.rivals_serving(workload) and _is_large(workload):
            yield f"It ranks with serving on reserved nodes, and asks for more than {outranking.SIZE}. {outranking.FIX}"

    def _term(self, workload: WorkloadTemplate) -> Iterator[str]:
        fitting, pod = self._fitting(workload), workload.pod
        shut = [pool.name for pool in fitting if pool.enforced and not _is_open(pool, self.now)]
        could_go_there = any(name in shut for name in _named(workload)) or (_is_blanket(workload) and not pod.pool)
        if shut and not pod.loan and (len(shut) == len(fitting) or could_go_there):
            yield f"The pool {shut[0]} admits no GPU pod now. See its startsAt and endsAt."

    def _on_demand(self, workload: WorkloadTemplate) -> Iterator[str]:
        pod, later, gpu = workload.pod, set(self.config.on_demand), self._is_gpu_pod(workload)
        if self._trains(workload) and (named := [name for name in _tolerated(workload) if name in later]):
            yield f"It tolerates the pool {named[0]}, which opens on demand. Remove that: Bulkhead adds it."
        own = [pool.name for pool in self.pools[pod.namespace] if pool.on_demand]
        elsewhere = bool(workload.affinity) and all(
            any(term[:2] == (names.POOL, "In") and later.isdisjoint(term.values) for term in terms)
            for terms in workload.affinity
        )
        confined = pod.loan or _kept_out(workload, gpu=gpu) or (pod.pool not in later if pod.pool else elsewhere)
        if own and (_is_blanket(workload) or (gpu and pod.node)) and not confined:
            yield f"It could enter the pool {own[0]}, which opens on demand, without waiting. Select another pool."

    def _training(self, workload: WorkloadTemplate) -> Iterator[str]:
        fitting, pod = self._fitting(workload), workload.pod
        must_join = self._trains(workload) and any(pool.enforced for pool in fitting) and self.may_be_pinned(workload)
        waits = any(pool.on_demand for pool in self.pools[pod.namespace])
        placed = (self._joined(workload) or self._has_loan_terms(workload)) and (_tolerations(workload) or waits)
        if must_join and not (workload.queued or pod.loan or placed):
            pool = min(fitting, key=lambda pool: (pool.on_demand, pool.name != pod.pool))
            name, fields = pool.name, joining.to_pool(pool.name, reserved=False, on_demand=pool.on_demand)
            yield f"It belongs in the pool {name}. Add to its spec: {joining.one_line(fields)}"
        if self._ranks_too_high(workload, fitting):
            yield f"Its priority would preempt must-finish work. Set priorityClassName to {names.HIGH_BURST_CLASS}."

    def _node_rule(self, workload: WorkloadTemplate) -> Iterator[str]:
        pod = workload.pod
        current_pool = self.enforced.get(self.pool_of.get(pod.node) or "")
        loan = self._loan(workload) if pod.loan else None
        outside = current_pool and current_pool.reserved and current_pool not in self.pools[pod.namespace]
        if outside and (self._trains(workload) or self._is_gpu_pod(workload)) and not (loan and pod.node in loan.nodes):
            yield f"It names the node {pod.node}, which is reserved. Remove nodeName."
        limited = self._trains(workload) or (self.pools[pod.namespace] and not yields(workload))
        if current_pool and not current_pool.reserved and self._asks_for_gpus(workload) and not limited:
            yield f"It names the node {pod.node}, which is in the pool {current_pool.name}. Make its namespace a team."

    def _loan(self, workload: WorkloadTemplate) -> Loan | None:
        pod, loans = workload.pod, self.config.namespace_loans
        if pod.loan:
            return next((loan for loan in loans if loan.id == pod.loan), None)
        return next((loan for loan in loans if loan.namespace == pod.namespace and workload.borrow in loan.names), None)

    def _asks_for_gpus(self, workload: WorkloadTemplate) -> bool:
        return any(n and (r in self.resources or r.startswith(KNOWN_GPUS)) for r, n in workload.pod.requests.items())

    def _is_gpu_pod(self, workload: WorkloadTemplate) -> bool:
        return workload.pod.claims or self._asks_for_gpus(workload)

    def _trains(self, workload: WorkloadTemplate) -> bool:
        return any(not pool.reserved for pool in self.pools[workload.pod.namespace])

    def _fitting(self, workload: WorkloadTemplate) -> list[PoolRules]:
        pools = self.pools[workload.pod.namespace]
        return [pool for pool in pools if self._asks_for(workload, pool) and not self._rules_out(workload, pool)]

    def _asks_for(self, workload: WorkloadTemplate, pool: PoolRules) -> bool:
        pod = workload.pod
        only_claims = pool.takes_claims and pod.claims and not self._asks_for_gpus(workload)
        return only_claims or any(map(pod.gpus, (pool.resource, *pool.other_resources)))

    def _may_belong_in_a_pool(self, workload: WorkloadTemplate) -> bool:
        claims = workload.pod.claims and any(pool.takes_claims for pool in self.config.pools)
        return claims or self._asks_for_gpus(workload)

    def _may_roam(self, workload: WorkloadTemplate) -> bool:
        """Whether it is serving, and no reservation but its own is enforced."""
        pools = self.pools[workload.pod.namespace]
        serving = bool(pools) and not self._trains(workload) and not yields(workload)
        return serving and all(pool in pools for pool in self.enforced.values() if pool.reserved)

    def _usable(self, workload: WorkloadTemplate) -> set[str]:
        pools = self.pools[workload.pod.namespace]
        overflows = () if yields(workload) else (pool.overflow for pool in pools if pool.overflow)
        return {*(pool.name for pool in pools), *overflows}

    def _joined(self, workload: WorkloadTemplate) -> bool:
        usable = self._usable(workload)
        return workload.pod.pool in usable or (
            bool(workload.affinity)
            and all(
                any(term[:2] == (names.POOL, "In") and usable.issuperset(term.values) for term in terms)
                for terms in workload.affinity
            )
        )


def yields(workload: WorkloadTemplate) -> bool:
    return workload.pod.priority_class in names.YIELDING_CLASSES or workload.priority < 0


def _is_large(workload: WorkloadTemplate) -> bool:
    most = outranking.AGENT_REQUESTS | {"cpu": 1000 * outranking.AGENT_REQUESTS["cpu"]}
    return any(amount > most.get(resource, amount) for resource, amount in workload.pod.machine)


def _with_class(workload: WorkloadTemplate, name: str) -> WorkloadTemplate:
    """A member of a PodGroup keeps its own class."""
    if workload.pod.in_pod_group:
        return workload
    return replace(workload, pod=replace(workload.pod, priority_class=name), priority=names.PRIORITIES[name])


def _tolerations(workload: WorkloadTemplate) -> Sequence[Toleration]:
    return [own for own in workload.pod.tolerations if own.key in ("", names.POOL) and own.effect in ("", "NoSchedule")]


def _is_blanket(workload: WorkloadTemplate) -> bool:
    return any(toleration.exists for toleration in _tolerations(workload))


def _tolerated(workload: WorkloadTemplate) -> Sequence[str]:
    return [toleration.value for toleration in _tolerations(workload)]


def _named(workload: WorkloadTemplate) -> Sequence[str]:
    return [*_tolerated(workload), workload.pod.pool or ""]


def _allows(terms: Sequence[Requirement], pool: str) -> bool:
    """Whether one alternative of a node affinity allows a pool."""
    return all(
        {"In": pool in term.values, "NotIn": pool not in term.values, "Exists": True}.get(term.operator, False)
        for term in terms
        if term.key == names.POOL
    )


def _names(terms: Sequence[Requirement], pool: str) -> bool:
    """Whether one alternative asks for a pool, or for the nodes that are lent to it."""
    named = (term.values for term in terms if term.key in (names.POOL, names.LOAN) and term.operator == "In")
    return _allows(terms, pool) and any(pool in values for values in named)


def _kept_out(workload: WorkloadTemplate, *, gpu: bool) -> bool:
    def keeps_out(term: Requirement) -> bool:
        off_reserved = not gpu and term.operator == "NotIn" and names.INFERENCE in term.values
        return term.key == names.CLASS and (term.operator == "DoesNotExist" or off_reserved)

    return bool(workload.affinity) and all(any(map(keeps_out, terms)) for terms in workload.affinity)


def _is_open(pool: PoolRules, now: datetime) -> bool:
    return (not pool.starts_at or pool.starts_at <= now) and (not pool.ends_at or now < pool.ends_at)
