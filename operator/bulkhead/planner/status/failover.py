"""The FailoverReady condition: whether the replacements would be admitted and placed, and if not, why."""

from collections import defaultdict
from collections.abc import Collection

from bulkhead.api.conditions import ConditionResult, Reason, some
from bulkhead.planner.allocation.coverage import Coverage
from bulkhead.planner.fit.failover import Risk
from bulkhead.planner.fit.misfits import in_words
from bulkhead.planner.status.workloads import LONGEST_CAUSE


def failover_ready(coverage: Coverage, lent: Collection[str]) -> ConditionResult:
    """`lent` names the nodes that are on loan."""
    demand = coverage.pool.demand
    if coverage.pool.failed:
        return ConditionResult(False, Reason.RECONCILE_FAILED, "Not known, because planning this pool failed.")
    if not coverage.has_the_gpus:
        return ConditionResult(False, Reason.NO_SPARE, coverage.trouble or "Too few nodes are healthy.")
    if coverage.doubted:
        message = f"The labels or the count of GPUs changed on {some(coverage.doubted)}. If that lasts, it is replaced."
        return ConditionResult(False, Reason.NO_SPARE, message)
    if not demand.failures:
        why = "No workload needs a spare." if coverage.pool.obj.spec.failover.count else "The spec asks for no spare."
        return ConditionResult(True, Reason.NO_FAILOVER_DECLARED, why)
    if unlabelled := coverage.unlabelled:
        return ConditionResult(False, Reason.NO_SPARE, f"The reservation is still taking {some(unlabelled)}.")
    refusals = coverage.cluster.snapshot.refused_workloads
    for workload in coverage.pool.workloads if refusals else ():
        if refusal := refusals.get(workload.key):
            message = f"A replacement for {workload} would be refused: {refusal[:LONGEST_CAUSE]}"
            return ConditionResult(False, Reason.REPLICAS_REFUSED, message)
    unjudged = f" Not checked: {some(coverage.failover.unjudged)}." if coverage.failover.unjudged else ""
    if risk := next(coverage.failover.risks(lent), None):
        return ConditionResult(False, Reason.NO_SPARE, _explain(coverage, lent, risk) + unjudged)
    # The running pods have been judged where they are. The declared peak stands in for those that do not run yet.
    if coverage.failover.serving_gpus < demand.gpus and not coverage.holds_the_peak:
        return ConditionResult(False, Reason.NO_SPARE, _explain_peak(coverage) + unjudged)
    return ConditionResult(True, Reason.AS_DECLARED, f"Would absorb {demand.failure}.{unjudged}{_caveat(coverage)}")


def _caveat(coverage: Coverage) -> str:
    """kube-scheduler takes any node with room, so a good spare does not keep a replacement off a lesser node."""
    if not (downgrades := coverage.serving.gpus.downgrades(coverage.allocation.nodes)):
        return ""
    nodes = {node for there in downgrades.values() for node in there}
    return (
        f" But {some(downgrades, 3)} could also be placed on the lesser GPUs of {some(nodes, 3)}: "
        "give the pods a nodeSelector, or list spec.nodes.products."
    )


def _explain(coverage: Coverage, lent: Collection[str], risk: Risk) -> str:
    demand, model = coverage.pool.demand, coverage.failover
    if obstacles := model.obstacles(risk, lent):
        return (
            f"After {demand.failure}, a replacement for {model.workload_of(risk)} would not fit {in_words(obstacles)}."
        )
    cluster, nodes = coverage.cluster, coverage.allocation.nodes
    others = [pod.key for node in nodes for pod in cluster.pods_on(node).foreign_pods if pod.requests]
    yielding = [pod.key for node in nodes for pod in cluster.pods_on(node).yielding]
    if rolling := [str(w) for w in coverage.pool.workloads if w.pods.bound > w.wanted * w.pods_per_replica > 0]:
        cause = f"A rollout of {some(rolling)} is passing through the spare."
    elif model.serving_gpus > demand.gpus:
        field = "spec.discovery.maxGpus allows" if coverage.pool.obj.spec.discovery else "spec.workloads declares"
        cause = f"Serving uses {model.serving_gpus} GPUs and {field} {demand.gpus}: raise it."
    elif model.absorbs():
        loans = {borrow.loan: borrow.status for name in lent if (borrow := cluster.lent.get(name))}.values()
        kept = {name for status in loans if not status.reclaim for name in status.working_nodes}
        back = set(lent) - kept
        cause = f"Lent nodes are on their way back: {some(back)}." if back else "Lent nodes are being recalled."
    elif not risk.unplaced_gpus:
        return (
            f"After {demand.failure} there is room only if the scheduler packs well, and it does not: other "
            f"replacements could take the only place for {model.workload_of(risk)}. "
            "Declare more replicas, for more nodes."
        )
    elif others and coverage.absorbs_at_rest:
        cause = f"Pods that were there before the reservation may finish: {some(others)}."
    elif yielding and coverage.absorbs_at_rest:
        cause = f"Pods that yield are evicted only once serving waits: {some(yielding)}."
    else:
        cause = "The serving pods are scattered: pack them closer, or add a node."
    return f"The free GPUs, counted in whole pods per node, would not absorb {demand.failure}. {cause}"


def _explain_peak(coverage: Coverage) -> str:
    reasons = defaultdict(list)
    for node in coverage.allocation.nodes:
        if (gpus := coverage.size(node)) and (reason := coverage.serving.why_unusable(node, gpus)):
            reasons[reason].append(node.name)
    peak = f"After {coverage.pool.demand.failure}, the declared peak would not fit."
    if reasons:
        return f"{peak} A serving pod would not fit {in_words(reasons)}."
    return f"{peak} A node holds fewer pods than its GPUs allow, for their CPU, memory, host ports or anti-affinity."
