"""The FailoverReady condition: whether the replacements would be admitted and placed, and if not, why."""

from collections import Counter, defaultdict
from collections.abc import Collection

from bulkhead.api import names
from bulkhead.api.conditions import LONGEST_CAUSE, ConditionResult, Reason, Type, some
from bulkhead.planner.allocation.coverage import Coverage
from bulkhead.planner.fit.failover import Risk
from bulkhead.planner.fit.misfits import in_words
from bulkhead.planner.limits.device_quotas import quota_key
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.scheduling.selectors import tolerated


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
    if untolerating := _untolerating(coverage):
        message = (
            f"Only the operator could place a replacement for {some(untolerating, 3)}: with no mutating policies, "
            f"it gives each new pod its toleration. Add {{key: {names.POOL}, value: {coverage.pool.name}, "
            "effect: NoSchedule} to the template's tolerations, or apply the patch that `bulkhead plan` prints."
        )
        return ConditionResult(False, Reason.NEEDS_OPERATOR, message)
    message = f"Would absorb {demand.failure}.{unjudged}{_caveat(coverage)}"
    if capped := _at_their_quota(coverage):
        needs = (
            f" But only while the operator runs: it must first raise the quota {names.SERVING_CLASS} in "
            f"{some(capped)}, which counts a dead node's pods. Raise {_what_caps(coverage)}."
        )
        return ConditionResult(True, Reason.NEEDS_OPERATOR, message + needs)
    return ConditionResult(True, Reason.AS_DECLARED, message)


def _untolerating(coverage: Coverage) -> list[str]:
    """The workloads whose next pod would not tolerate the pool's taint, by a dry run, since a webhook may add to it.

    Until a new operator has made that dry run, the stored condition stands.
    """
    cluster, pool = coverage.cluster, coverage.pool
    if cluster.snapshot.mutation or not pool.enforced:
        return []
    tainted = (node for node, _ in cluster.alike(coverage.allocation.nodes) if node.obj.managed.tainted)
    taints = {pool_taint(cluster.pool_label(node, pool)) for node in tainted}
    stored, found = pool.obj.status.condition(Type.FAILOVER_READY), []
    was_false = stored is not None and (stored.status, stored.reason) == ("False", Reason.NEEDS_OPERATOR)
    for workload in pool.workloads:
        if workload.controller and workload.wanted:
            admitted = cluster.snapshot.admitted_tolerations.get(workload.key)
            tolerations = (*workload.controller.pod.tolerations, *(admitted or ()))
            if (admitted is not None or was_false) and not all(tolerated(taint, tolerations) for taint in taints):
                found.append(str(workload))
    return found


def _at_their_quota(coverage: Coverage) -> set[str]:
    """The namespaces whose serving quota has no room to replace the pods of some node.

    A StatefulSet needs none, since its old pod goes first.
    """
    cluster, resource = coverage.cluster, coverage.resource
    found = set()
    for node, _ in cluster.alike(coverage.allocation.nodes):
        lost = Counter[str]()
        for pod in cluster.pods_on(node).serving:
            lost[pod.namespace] += pod.gpus(resource) * (pod.owner_kind != "StatefulSet")
        for namespace, gpus in (+lost).items():
            limit = cluster.snapshot.counted.get((namespace, names.SERVING_CLASS), {}).get(quota_key(resource))
            if limit is not None and cluster.holdings.held(namespace, resource) + gpus > limit:
                found.add(namespace)
    return found


def _what_caps(coverage: Coverage) -> str:
    spec = coverage.pool.obj.spec
    if spec.limit or spec.overflow:
        return "spec.limit or spec.overflow.maxGpus"
    return "spec.discovery.maxGpus of the reservation that it shares, or lower its workloads' ceilings"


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
    elif unreleased := [node.name for node in nodes if node.obj.unreleased]:
        cause = f"Devices on {some(unreleased)} are still allocated to ResourceClaims that no pod uses."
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
