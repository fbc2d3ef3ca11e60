"""The FailoverReady condition: whether the replacements would be admitted and placed, and if not, why."""

from collections import defaultdict

from bulkhead.api.conditions import ConditionResult, Reason, some
from bulkhead.planner.borrows.lender import Lender
from bulkhead.planner.fit.failover import Risk
from bulkhead.planner.fit.misfits import in_words
from bulkhead.planner.status.workloads import LONGEST_CAUSE


def failover_ready(lender: Lender) -> ConditionResult:
    demand = lender.pool.demand
    if lender.pool.failed:
        return ConditionResult(False, Reason.RECONCILE_FAILED, "Not known, because planning this pool failed.")
    if not lender.has_the_gpus:
        return ConditionResult(False, Reason.NO_SPARE, lender.trouble or "Too few nodes are healthy.")
    if lender.doubted:
        message = f"The labels or the count of GPUs changed on {some(lender.doubted)}. If that lasts, it is replaced."
        return ConditionResult(False, Reason.NO_SPARE, message)
    if not demand.failures:
        why = "No workload needs a spare." if lender.pool.obj.spec.failover.count else "The spec asks for no spare."
        return ConditionResult(True, Reason.NO_FAILOVER_DECLARED, why)
    if unlabelled := lender.unlabelled:
        return ConditionResult(False, Reason.NO_SPARE, f"The reservation is still taking {some(unlabelled)}.")
    refusals = lender.cluster.snapshot.refused_workloads
    for each in lender.pool.workloads if refusals else ():
        if refusal := refusals.get(each.key):
            message = f"A replacement for {each} would be refused: {refusal[:LONGEST_CAUSE]}"
            return ConditionResult(False, Reason.REPLICAS_REFUSED, message)
    unjudged = f" Not checked: {some(lender.failover.unjudged)}." if lender.failover.unjudged else ""
    if risk := next(lender.failover.risks(lender.lent), None):
        return ConditionResult(False, Reason.NO_SPARE, _explain(lender, risk) + unjudged)
    # The running pods have been judged where they are. The declared peak stands in for those that do not run yet.
    if lender.failover.serving_gpus < demand.gpus and not lender.holds_the_peak:
        return ConditionResult(False, Reason.NO_SPARE, _explain_peak(lender) + unjudged)
    return ConditionResult(True, Reason.AS_DECLARED, f"Would absorb {demand.failure}.{unjudged}")


def _explain(lender: Lender, risk: Risk) -> str:
    demand, model = lender.pool.demand, lender.failover
    if obstacles := model.obstacles(risk, lender.lent):
        return (
            f"After {demand.failure}, a replacement for {model.workload_of(risk)} would not fit {in_words(obstacles)}."
        )
    cluster, nodes = lender.cluster, lender.allocation.nodes
    others = [pod.key for node in nodes for pod in cluster.pods_on(node).foreign_pods if pod.requests]
    yielding = [pod.key for node in nodes for pod in cluster.pods_on(node).yielding]
    if model.serving_gpus > demand.gpus:
        field = "spec.discovery.maxGpus allows" if lender.pool.obj.spec.discovery else "spec.workloads declares"
        cause = f"Serving uses {model.serving_gpus} GPUs and {field} {demand.gpus}: raise it."
    elif model.absorbs():
        cause = f"Lent nodes are on their way back: {some(lender.lent)}."
    elif not risk.unplaced_gpus:
        return (
            f"After {demand.failure} there is room only if the scheduler packs well, and it does not: other "
            f"replacements could take the only place for {model.workload_of(risk)}. "
            "Declare more replicas, for more nodes."
        )
    elif others and lender.absorbs_at_rest:
        cause = f"Pods that were there before the reservation may finish: {some(others)}."
    elif yielding and lender.absorbs_at_rest:
        cause = f"Pods that yield are evicted only once serving waits: {some(yielding)}."
    else:
        cause = "The serving pods are scattered: pack them closer, or add a node."
    return f"The free GPUs, counted in whole pods per node, would not absorb {demand.failure}. {cause}"


def _explain_peak(lender: Lender) -> str:
    reasons = defaultdict(list)
    for node in lender.allocation.nodes:
        if (gpus := lender.size(node)) and (reason := lender.serving.why_unusable(node, gpus)):
            reasons[reason].append(node.name)
    peak = f"After {lender.pool.demand.failure}, the declared peak would not fit."
    if reasons:
        return f"{peak} A serving pod would not fit {in_words(reasons)}."
    return f"{peak} A node holds fewer pods than its GPUs allow, for their CPU, memory, host ports or anti-affinity."
