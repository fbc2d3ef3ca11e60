"""Explains why a waiting pod does not fit some nodes, in the words that status and `why` share."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from bulkhead.api.conditions import some
from bulkhead.planner.fit.node_view import as_it_is, surroundings_as_they_are
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling import volumes
from bulkhead.scheduling.filters import Misfit, fits


def misfits(cluster: ClusterState, pod: Pod, nodes: Collection[ManagedNode]) -> Mapping[str, Misfit | None]:
    """For each node by name, why the pod does not fit it, or None if it does."""
    surroundings = surroundings_as_they_are(cluster, nodes)
    info = volumes.resolve(pod.info, cluster.snapshot.storage)
    if pod.needs_devices:  # kube-scheduler does not preempt for a claim.
        info = info._replace(preempts=False)
    return fits(info, list(map(as_it_is, nodes)), surroundings)


def by_reason(answers: Mapping[str, Misfit | None]) -> Mapping[str, list[str]]:
    """The nodes that turn a pod down, by the reason, with the commonest reason first."""
    nodes = defaultdict(list)
    for name, misfit in answers.items():
        if misfit:
            nodes[misfit.message].append(name)
    return dict(sorted(nodes.items(), key=lambda entry: -len(entry[1])))


def in_words(obstacles: Mapping[str, Sequence[str]]) -> str:
    """Such as "gpu-1, gpu-2 (too little cpu is free), nor gpu-3 (...)"."""
    return ", nor ".join(f"{some(nodes, 3)} ({reason})" for reason, nodes in list(obstacles.items())[:3])
