"""What a pool reports of evictions: the work that is finishing, and the pods for which evicting has not helped."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from bulkhead.api import names
from bulkhead.api.conditions import ConditionResult, Reason, some
from bulkhead.api.reservation import FinishingNode
from bulkhead.planner.allocation.coverage import Coverage
from bulkhead.planner.pod_actions.evictions import finishes_by, taken_at
from bulkhead.planner.pod_actions.gate import Verdict
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.planner.state.node_pods import gpus_of
from bulkhead.planner.state.preexisting import finishing_pods


def finishing(coverage: Coverage, nodes: Iterable[ManagedNode]) -> Iterator[FinishingNode]:
    pool = coverage.pool
    for node in nodes:
        if (pods := finishing_pods(coverage.cluster, node)) and (since := taken_at(node, pool)):
            work = some({f"{pod.namespace}/{pod.workload or pod.name}" for pod in pods}, 3)
            gpus = gpus_of(pods, coverage.resource)
            yield FinishingNode(name=node.name, gpus=gpus, work=work, since=since, until=finishes_by(pool, since))


def back_offs(cluster: ClusterState, verdict: Verdict, given_up: Iterable[Pod]) -> dict[str, ConditionResult]:
    """The condition PreemptionHelps, by pool. A pool has it only while it is false."""
    waiting = defaultdict(set)
    for eviction in verdict.backing_off:
        waiting[eviction.pool].add(eviction.beneficiary)
    emptying = {e.beneficiary for e in verdict.evictions}
    for pod in (pod for pod in given_up if pod.key not in emptying and not _is_being_made_room_for(cluster, pod)):
        for pool in cluster.pools.of(pod.namespace):
            if pool.resource_of(pod) and pod.pool in (None, pool.name):
                waiting[pool.name].add(pod.key)
    return {
        pool: ConditionResult(
            False,
            Reason.BACK_OFF,
            f"Evictions do not get {some(pods)} a node, so Bulkhead has stopped or slowed them. Look for pods that "
            "take the room back, such as those that tolerate every taint, and ask `bulkhead why`.",
        )
        for pool, pods in waiting.items()
    }


def _is_being_made_room_for(cluster: ClusterState, pod: Pod) -> bool:
    """Whether the pod's last attempt is still under way: pods are stopping on a node that is held for it."""
    own = {toleration.value for toleration in pod.tolerations if toleration.key == names.PREEMPTING}
    return any(
        taint.key == names.PREEMPTING and taint.value in own and any(other.deletion_timestamp for other in node.pods)
        for node in cluster.nodes.values()
        for taint in node.obj.managed.taints
    )
