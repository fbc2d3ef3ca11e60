"""Guesses which namespaces serve and which train, from the kinds of controller that hold their GPUs."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from bulkhead.api.conditions import count, some
from bulkhead.diagnose.plan.saved import ClusterDump
from bulkhead.errors import BulkheadError
from bulkhead.kube.cache.snapshot import key_of
from bulkhead.planner.demand.discovery import BARE_PODS
from bulkhead.planner.demand.scaling import Scaling
from bulkhead.planner.records.controllers import kind_of_source
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState

_AUTOSCALED = "autoscaled workload"
"""Stands for any other kind, if an autoscaler scales it."""
_PLAIN_KINDS = frozenset({"Deployment", "ReplicaSet", "StatefulSet"})
_SERVING_KINDS = _PLAIN_KINDS | {"LeaderWorkerSet", "RayService", "PodClique", "RoleSet", "PodSet", _AUTOSCALED}
_TELLING_OWNERS = frozenset({"RayService", "RayJob", "Notebook"})
"""Owners that say more of a controller than its own kind does. A Kubeflow Notebook, for one, is a StatefulSet."""
_NOTEBOOK = re.compile("notebook|jupyter|code-server|vscode")
"""In the name of a single replica that a person works in."""
_MOSTLY = 3
"""A namespace trains if its other work has this many times the GPUs of its single replicas."""


@dataclass(frozen=True, slots=True)
class NamespaceRole:
    serves: bool | None
    """None for a namespace that is left out of the pools."""
    why: str


def roles(
    reading: ClusterDump, cluster: ClusterState, serving: Collection[str], training: Collection[str]
) -> dict[str, NamespaceRole]:
    """The role of each namespace that was named or has GPU work. If only serving is named, the rest trains."""
    use = _gpus_by_kind(reading, cluster)
    _check(cluster, serving, training, use)
    taken = {namespace: pool.name for pool in cluster.pools.by_name.values() for namespace in pool.namespaces}
    found = {}
    for namespace in sorted({*use, *serving, *training}):
        kinds = use.get(namespace, Counter())
        seen = ", ".join(f"{count(gpus, 'GPU')} in {kind}s" for kind, gpus in kinds.most_common()) or "no GPU work yet"
        lasting = sum(gpus for kind, gpus in kinds.items() if kind in _SERVING_KINDS)
        if namespace in taken:
            found[namespace] = NamespaceRole(None, f"it is in the pool {taken[namespace]} already")
        elif namespace in serving or namespace in training:
            found[namespace] = NamespaceRole(namespace in serving, f"as you said; {seen}")
        elif serving and training:
            found[namespace] = NamespaceRole(None, f"neither flag names it; {seen}")
        elif serving:
            found[namespace] = NamespaceRole(False, f"--serving does not name it; {seen}")
        else:
            # In doubt a namespace that does both serves, since a wrong guess that way evicts no replica.
            lone = _lone_replica_gpus(cluster, namespace, kinds)
            mostly_trains = lone is not None and kinds.total() - lasting >= _MOSTLY * lone
            serves, mixed = not _SERVING_KINDS.isdisjoint(kinds), ""
            if serves and mostly_trains:
                serves, mixed = False, "; its single replicas will count as training, so move any that serve"
            elif serves and lasting < kinds.total():
                mixed = "; its other work will count as serving, so move that"
            found[namespace] = NamespaceRole(serves, f"a guess from {seen}{mixed}")
    return found


def _lone_replica_gpus(cluster: ClusterState, namespace: str, kinds: Counter[str]) -> int | None:
    """The GPUs of a namespace's Deployments and StatefulSets. None if it shows a surer sign of serving than those."""
    snapshot = cluster.snapshot
    own = [made for made in snapshot.controllers if made.pod.namespace == namespace and gpus(cluster, made.pod)]
    scaled = {autoscaler.target for autoscaler in snapshot.autoscalers}
    plain = [made for made in own if kind_of_source(made.source) in _PLAIN_KINDS]
    if any(made.replicas > 1 or made.key in scaled for made in plain) or (_SERVING_KINDS - _PLAIN_KINDS) & kinds.keys():
        return None
    lone = [gpus(cluster, made.pod) for made in plain if not _NOTEBOOK.search(made.name)]
    return max([1, sum(kinds[kind] for kind in _PLAIN_KINDS), *lone])


def gpu_pods(cluster: ClusterState) -> Iterator[Pod]:
    """The pods that hold or want GPUs, but for those of DaemonSets and exempt namespaces."""
    for there in cluster.snapshot.pods.values():
        for pod in there:
            ignored = pod.daemon_set or pod.deletion_timestamp or pod.namespace in cluster.snapshot.exempt
            if not ignored and gpus(cluster, pod):
                yield pod


def gpus(cluster: ClusterState, pod: Pod) -> int:
    return sum(number for name, number in pod.requests.items() if cluster.is_gpu_resource(name))


def _gpus_by_kind(reading: ClusterDump, cluster: ClusterState) -> Mapping[str, Counter[str]]:
    owners: dict[tuple[str, str], str] = {
        (key_of(obj)[0], f"{obj['kind']}/{key_of(obj)[1]}"): owner["kind"]
        for obj in reading.objects
        for owner in obj.get("metadata", {}).get("ownerReferences", ())
        if owner["kind"] in _TELLING_OWNERS
    }

    scaled_directly = {autoscaler.target for autoscaler in cluster.snapshot.autoscalers}
    for made in cluster.snapshot.controllers:
        if made.replicas <= 1 and made.key not in scaled_directly and _NOTEBOOK.search(made.name):
            owners.setdefault(made.key, "Notebook")

    scaling = Scaling(cluster.snapshot, {autoscaler.target[0] for autoscaler in cluster.snapshot.autoscalers})
    scaled = {(group.namespace, source) for group in scaling.groups for source in group.autoscalers}

    def kind_of(namespace: str, source: str) -> str:
        own = source.partition("/")[0].removesuffix("s")
        own = _AUTOSCALED if (namespace, source) in scaled and own not in _SERVING_KINDS else own
        return owners.get((namespace, "/".join(source.split("/")[:2])), own)

    use: dict[str, Counter[str]] = defaultdict(Counter)
    for pod in gpu_pods(cluster):
        use[pod.namespace][kind_of(pod.namespace, pod.controller or BARE_PODS)] += gpus(cluster, pod)
    for controller in cluster.snapshot.controllers:
        if gpus(cluster, controller.pod) and controller.pod.namespace not in cluster.snapshot.exempt:
            use[controller.pod.namespace][kind_of(*controller.key)] += 0
    for idle in reading.workloads:  # a Job that is suspended, or a CronJob between its runs
        if idle.kind.endswith("Job") and gpus(cluster, idle.pod) and idle.pod.namespace not in cluster.snapshot.exempt:
            use[idle.pod.namespace][idle.kind] += 0
    return use


def _check(cluster: ClusterState, serving: Collection[str], training: Collection[str], used: Collection[str]) -> None:
    snapshot = cluster.snapshot
    if both := set(serving).intersection(training):
        raise BulkheadError(f"{some(both)} is given as --serving and as --training. A namespace can be only one.")
    for name in (*serving, *training):
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
            raise BulkheadError(f"{name} cannot be a namespace. Use a-z, 0-9 and -.")
        if name in snapshot.exempt:
            raise BulkheadError(f"the namespace {name} is exempt, so it can be in no pool. Leave it out.")
        if snapshot.namespaces and name not in snapshot.namespaces:
            near = get_close_matches(name, snapshot.namespaces, 1)
            hint = f"Did you mean {near[0]}?" if near else f"These have GPU work: {some(used, 10) or 'none'}."
            raise BulkheadError(f"there is no namespace {name}. {hint}")
