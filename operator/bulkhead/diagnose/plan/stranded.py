"""Finds the workloads that can run today, and whose next pods the pools would leave without a node.

Each workload's template goes through admission and is then judged by `planner.fit.reach`, so a CronJob or a workload
that is scaled to zero counts like one that runs. Jobs take turns, and need only some node. The pods of a Deployment or
a StatefulSet need room for all of them at once.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from bulkhead.api import names
from bulkhead.api.conditions import count
from bulkhead.api.nodes import Mode
from bulkhead.diagnose.plan.admission import Admission
from bulkhead.diagnose.plan.forward import Forecast, play
from bulkhead.diagnose.plan.result import Refusal
from bulkhead.diagnose.plan.saved import ClusterDump
from bulkhead.kube.client import kinds
from bulkhead.kube.parse.workloads import WorkloadTemplate, workloads_of
from bulkhead.planner.fit.reach import UNLIMITED, Reach, with_usual_tolerations
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling.selectors import NODE_NAME, Requirement, Toleration

_Key = tuple[str, str]
"""A workload's namespace, and its kind and name."""
_LASTING = (kinds.DEPLOYMENT.name, kinds.STATEFUL_SET.name)
_STATEFUL_CLAIM = re.compile(r"(.+)-(\d+)")


def stranded(reading: ClusterDump, outcome: Forecast) -> Iterator[Refusal]:
    """Those of the end state, and those that there would be once every pool in Warn mode is enforced."""
    now, snapshot = _judge(reading, outcome), outcome.snapshot
    later = now
    if not all(pool.enforced for pool in outcome.plan.cluster.pools.by_name.values()):
        enforced = replace(
            snapshot,
            reservations=tuple(p.but(spec=p.spec.but(mode=Mode.ENFORCE)) for p in snapshot.reservations),
            burst_pools=tuple(p.but(spec=p.spec.but(mode=Mode.ENFORCE)) for p in snapshot.burst_pools),
        )
        later = _judge(reading, play(enforced, outcome.plan.cluster.clock.now))
    for (namespace, source), message in sorted((later | now).items()):
        kind, _, name = source.partition("/")
        yield Refusal(kind=kind, namespace=namespace, name=name, enforced=(namespace, source) in now, message=message)


def _judge(reading: ClusterDump, outcome: Forecast) -> dict[_Key, str]:
    cluster, config = outcome.plan.cluster, outcome.plan.admission
    if not any(pool.enforced for pool in config.pools):
        return {}
    pool_of = {name: node.managed.pool for name, node in outcome.snapshot.nodes.items()}
    admission, reach, claims = Admission(config, pool_of, reading.taken_at), Reach(cluster), _stateful_claims(reading)
    found: dict[_Key, str] = {}
    lasting: dict[_Key, Pod] = {}
    quotas = defaultdict(list)
    for quota in (quota for quota in outcome.plan.quotas if not quota.follows_pods):
        quotas[quota.namespace].append(quota)
    for workload in (*reading.workloads, *_custom_templates(reading)):
        own = workload.pod
        takes_what_is_idle = own.loan or workload.borrow or own.priority_class == names.TROUGH_CLASS
        # A DaemonSet holds the taint back. A stranger's pod with no template may have been put on its node by name.
        is_placed = workload.kind == kinds.DAEMON_SET.name or (workload.live and not cluster.pools.of(own.namespace))
        if is_placed or takes_what_is_idle or admission.refusal(workload):
            continue
        key, pod = (own.namespace, f"{workload.kind}/{workload.name}"), _next_pod(admission, workload)
        replicas = (_next_pod(admission, _mounting(workload, mounted)) for mounted in claims.get(key, ()))
        too_large = (
            f"One pod asks for {gpus} of {resource}, and the quota {quota.name} allows {most}. Raise that limit."
            for quota in quotas[pod.namespace]
            for resource, gpus in pod.requests.items()
            if quota.covers(pod.priority_class) and gpus > (most := quota.hard.get(f"requests.{resource}", gpus))
        )
        if why := next(filter(None, (*map(reach.why_stranded, [*replicas] or [pod]), *too_large)), None):
            found[key] = why
        elif workload.kind in _LASTING:
            lasting[key] = pod
    return found | dict(_crowded_out(reading, cluster, reach, lasting))


def _custom_templates(reading: ClusterDump) -> Iterator[WorkloadTemplate]:
    """The templates of LeaderWorkerSets and RayClusters, each read as if it were a Deployment's."""
    classes = [obj for obj in reading.objects if obj["kind"] == kinds.PRIORITY_CLASS.name]
    for obj in reading.objects:
        if obj["kind"] == kinds.LEADER_WORKER_SET.name:
            templates = [obj["spec"]["leaderWorkerTemplate"].get(f"{role}Template") for role in ("leader", "worker")]
        elif obj["kind"] == kinds.RAY_CLUSTER.name:
            groups = obj["spec"]["headGroupSpec"], *(obj["spec"].get("workerGroupSpecs") or ())
            templates = [group["template"] for group in groups]
        else:
            continue
        for template in filter(None, templates):
            plain = {"kind": kinds.DEPLOYMENT.name, "metadata": obj["metadata"], "spec": {"template": template}}
            yield from (replace(found, kind=obj["kind"]) for found in workloads_of([*classes, plain]))


def _next_pod(admission: Admission, workload: WorkloadTemplate) -> Pod:
    """The workload's next pod, as the scheduler or the kubelet that it names would get it."""
    if workload.live and admission.config.mutation:  # Admission chose this pod's pool, and chooses the next one's anew.
        workload = replace(workload, pod=replace(workload.pod, pool=None))
    placed = admission.mutated(workload)
    pod = with_usual_tolerations(replace(placed.pod, priority=placed.priority))
    required = (*pod.constraints.node_affinity, *([placed.affinity] if placed.affinity != workload.affinity else ()))
    if pod.node:
        required += (((Requirement(NODE_NAME, "In", (pod.node,)),),),)
        pod = replace(pod, tolerations=(Toleration(exists=True),))
    return replace(pod, constraints=pod.constraints._replace(node_affinity=required))


def _mounting(workload: WorkloadTemplate, claims: Sequence[str]) -> WorkloadTemplate:
    constraints = workload.pod.constraints._replace(claims=(*workload.pod.constraints.claims, *claims))
    return replace(workload, pod=replace(workload.pod, constraints=constraints))


def _stateful_claims(reading: ClusterDump) -> Mapping[_Key, Sequence[Sequence[str]]]:
    """For each replica of each StatefulSet, the volume claims that were made for it, which its template does not list.

    Their names end in the pod's. A set that is scaled to zero is taken to come back with one replica.
    """
    sizes = {
        (obj["metadata"].get("namespace", "default"), obj["metadata"]["name"]): obj["spec"].get("replicas") or 1
        for obj in reading.objects
        if obj["kind"] == kinds.STATEFUL_SET.name
    }
    found: dict[_Key, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for namespace, claim in reading.snapshot.storage.claims if reading.snapshot.storage else ():
        if parts := _STATEFUL_CLAIM.fullmatch(claim):
            stem, ordinal = parts.groups()
            owners = (stem[index + 1 :] for index, letter in enumerate(stem) if letter == "-")
            if owner := next((name for name in owners if int(ordinal) < sizes.get((namespace, name), 0)), None):
                found[namespace, f"{kinds.STATEFUL_SET.name}/{owner}"][ordinal].append(claim)
    return {key: list(by_ordinal.values()) for key, by_ordinal in found.items()}


def _crowded_out(
    reading: ClusterDump, cluster: ClusterState, reach: Reach, lasting: Mapping[_Key, Pod]
) -> Iterator[tuple[_Key, str]]:
    """The workloads that lose nodes which they run on, and whose other nodes are too few.

    Those are too few if they lack the slots for its pods, or the resources for all the pods that have no other nodes.
    """
    running: dict[_Key, list[ManagedNode]] = defaultdict(list)
    for name, pods in reading.snapshot.pods.items():
        for pod in pods if name in cluster.nodes and cluster.nodes[name].obj.ready else ():
            if (key := (pod.namespace, pod.controller)) in lasting and not pod.deletion_timestamp:
                running[key].append(cluster.nodes[name])
    homes = {key: reach.homes(lasting[key]) for key in running}
    slots = {key: sum(len(alike) * pods for alike, pods in found) for key, found in homes.items()}
    nodes = {key: frozenset().union(*(alike for alike, _ in found)) for key, found in homes.items()}
    for key, there in running.items():
        lost = {node for node in there if node not in nodes[key] and not node.obj.cordoned}
        if not lost or not 0 < slots[key] < UNLIMITED:
            continue
        asked: Counter[str] = Counter()
        for other in (other for other in running if slots[other] < UNLIMITED and nodes[other] <= nodes[key]):
            asked.update({name: amount * len(running[other]) for name, amount in lasting[other].info.requests})
        offers = [{**node.obj.machine, **node.obj.allocatable} for node in nodes[key]]
        short = (asked[name] > sum(offer.get(name, 0) for offer in offers) for name, _ in lasting[key].info.requests)
        if slots[key] < len(there) or any(short):
            few = (
                f"It would have {count(len(nodes[key]), 'node')}, with too little room for {count(len(there), 'pod')}."
            )
            yield key, f"{few} {reach.explain(lasting[key], list(lost))}"
