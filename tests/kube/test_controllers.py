"""What each kind of controller asks for."""

import json

import pytest

from bulkhead.kube.cache.snapshot import snapshot_of
from bulkhead.kube.parse import autoscalers, controllers, records
from bulkhead.planner.records import groups
from bulkhead.planner.state.cluster import ClusterState
from tests.planner.builders import MONDAY_NOON, discovering


def template(gpus):
    return {"spec": {"containers": [{"name": "c", "resources": {"limits": {"nvidia.com/gpu": gpus} if gpus else {}}}]}}


def obj(kind, metadata=None, **spec):
    return {"kind": kind, "metadata": {"name": "m", "namespace": "serving"} | (metadata or {}), "spec": spec}


def deployment(metadata=None, **spec):
    return obj("Deployment", metadata, template=template(2), **spec)


def hpa(ceiling, kind="Deployment", metadata=None):
    return obj("HorizontalPodAutoscaler", metadata, maxReplicas=ceiling, scaleTargetRef={"kind": kind, "name": "m"})


def lws(leader, **spec):
    group = {"size": 4, "workerTemplate": template(8)} | (
        {} if leader is None else {"leaderTemplate": template(leader)}
    )
    return obj("LeaderWorkerSet", replicas=2, leaderWorkerTemplate=group, **spec)


def ray(head=0, autoscaling=True, **group):
    workers = [{"groupName": "gpu", "replicas": 2, "template": template(4)} | group]
    head = {"template": template(head)}
    return obj("RayCluster", headGroupSpec=head, workerGroupSpecs=workers, enableInTreeAutoscaling=autoscaling)


def priority_class(value):
    return {"kind": "PriorityClass", "metadata": {"name": f"rank{value}"}, "value": value}


def ranked(value):
    return obj("StatefulSet", template={"spec": template(2)["spec"] | {"priorityClassName": f"rank{value}"}})


KEDA = {"labels": {autoscalers.KEDA_LABEL: "m"}}
KNATIVE = {"annotations": {"autoscaling.knative.dev/max-scale": "8"}}
SURGE_OF_ONE = {"rollingUpdateConfiguration": {"maxSurge": 1}}
PEAKS = {
    "the default surge rounds up": ([deployment(replicas=5)], [(7, 2, 1)]),
    "a surge in replicas": ([deployment(replicas=5, strategy={"rollingUpdate": {"maxSurge": 1}})], [(6, 2, 1)]),
    "Recreate": ([deployment(replicas=5, strategy={"type": "Recreate"})], [(5, 2, 1)]),
    "scaled to zero": ([deployment(replicas=0)], [(0, 2, 1)]),
    "an HPA's ceiling": ([deployment(replicas=2), hpa(12)], [(15, 2, 1)]),
    "an HPA of another kind's namesake": ([deployment(replicas=4), hpa(12, "StatefulSet")], [(5, 2, 1)]),
    "KEDA's default is no ceiling": ([deployment(replicas=4), hpa(100, metadata=KEDA)], [(5, 2, 1)]),
    "KEDA's chosen ceiling": ([deployment(replicas=0), hpa(8, metadata=KEDA)], [(10, 2, 1)]),
    "Knative's ceiling": ([deployment(KNATIVE, replicas=1)], [(10, 2, 1)]),
    "an old Knative revision": ([deployment(KNATIVE, replicas=0)], [(0, 2, 1)]),
    "a StatefulSet": ([obj("StatefulSet", replicas=3, template=template(4))], [(3, 4, 1)]),
    "a LeaderWorkerSet": ([lws(None, rolloutStrategy=SURGE_OF_ONE)], [(3, 8, 4)]),
    "a leader without GPUs": ([lws(0), hpa(5, "LeaderWorkerSet")], [(5, 8, 3)]),
    "its StatefulSets": ([obj("StatefulSet", {"labels": {records.LEADER_WORKER_SET: "m"}}, template=template(8))], []),
    "Ray's ceiling": ([ray(maxReplicas=6, numOfHosts=2)], [(6, 4, 2)]),
    "Ray's default is no ceiling": ([ray(maxReplicas=2**31 - 1)], [(2, 4, 1)]),
    "Ray without autoscaling": ([ray(autoscaling=False, maxReplicas=6)], [(2, 4, 1)]),
    "a Ray head with a GPU": ([ray(head=1)], [(2, 4, 1), (1, 1, 1)]),
    "a class of its own that yields": ([ranked(-10), priority_class(-10)], []),
    "a class of its own that does not": ([ranked(10), priority_class(10)], [(1, 2, 1)]),
    "no GPU": ([obj("Deployment", template=template(0))], []),
}


@pytest.mark.parametrize(("objects", "expected"), PEAKS.values(), ids=PEAKS)
def test_the_peak_with_all_its_surge_its_pod_and_the_pods_of_a_replica(objects, expected):
    assert peaks(objects, "Full") == expected


NONE_UNAVAILABLE = {"maxSurge": "100%", "maxUnavailable": 0}
NEEDED = {
    "by default one of four may be unavailable": ([deployment(replicas=4)], 4),
    "but none of three": ([deployment(replicas=3)], 4),
    "judged at the ceiling": ([deployment(replicas=2), hpa(12)], 12),
    "none unavailable": ([deployment(replicas=8, strategy={"rollingUpdate": NONE_UNAVAILABLE})], 9),
    "Recreate": ([deployment(replicas=2, strategy={"type": "Recreate"})], 2),
    "a LeaderWorkerSet may lose one group": ([lws(None, rolloutStrategy=SURGE_OF_ONE)], 2),
    "unless it says not": ([lws(None, rolloutStrategy={"rollingUpdateConfiguration": NONE_UNAVAILABLE})], 3),
}


@pytest.mark.parametrize(("objects", "peak"), NEEDED.values(), ids=NEEDED)
def test_the_peak_with_the_surge_that_is_needed(objects, peak):
    assert [found[0] for found in peaks(objects, "Needed")] == [peak]


def peaks(objects, surge):
    snapshot = snapshot_of([*objects, discovering(discovery={"maxGpus": 64, "surge": surge}).to_json()])
    [pool] = ClusterState.of(snapshot, MONDAY_NOON).pools.reservations
    return [(workload.peak, workload.gpus_per_pod, workload.pods_per_replica) for workload in pool.workloads]


def test_a_dry_run_has_the_claims_that_a_stateful_set_would_make_and_the_model_does_not_wait_for_them():
    raw = obj("StatefulSet", template=template(4), volumeClaimTemplates=[{"metadata": {"name": "weights"}}])
    [found] = controllers.controllers(raw)
    [volume] = json.loads(found.manifests[0])["spec"]["volumes"]
    assert volume == {"name": "weights", "persistentVolumeClaim": {"claimName": "weights-m-dry-run"}}
    assert not found.pod.constraints.claims


TRIED = {
    "a Deployment": (deployment(replicas=1), [(2, "pod-template-hash")]),
    "a StatefulSet": (obj("StatefulSet", template=template(4)), [(4, "statefulset.kubernetes.io/pod-name")]),
    "a leader with no GPU, and a worker": (lws(0), [(0, groups.WORKER_INDEX), (8, groups.GROUP_INDEX)]),
    "a Ray head with no GPU, and a worker": (ray(numOfHosts=2), [(0, "ray.io/cluster"), (4, groups.RAY_REPLICA)]),
}


@pytest.mark.parametrize(("raw", "expected"), TRIED.values(), ids=TRIED)
def test_a_dry_run_tries_each_pod_that_a_replica_needs_with_its_controllers_labels(raw, expected):
    [found] = controllers.controllers(raw)
    for manifest, (gpus, label) in zip(map(json.loads, found.manifests), expected, strict=True):
        assert sum(records.pod(manifest).requests.values()) == gpus
        assert label in manifest["metadata"]["labels"]


OWNERS = {
    "Deployment/m": ("ReplicaSet", "m-abc", {"pod-template-hash": "abc"}),
    "StatefulSet/m": ("StatefulSet", "m", {}),
    "LeaderWorkerSet/m": ("StatefulSet", "m-0", {records.LEADER_WORKER_SET: "m"}),
    "RayCluster/m/gpu": ("RayCluster", "m", {records.RAY_GROUP: "gpu"}),
    "ReplicaSet/m-abc": ("ReplicaSet", "m-abc", {"rollouts-pod-template-hash": "abc"}),
}


@pytest.mark.parametrize("source", OWNERS)
def test_a_pod_names_its_controller_as_the_controller_does(source):
    kind, name, labels = OWNERS[source]
    metadata = {"name": "p", "labels": labels, "ownerReferences": [{"kind": kind, "name": name, "controller": True}]}
    assert records.pod(template(1) | {"metadata": metadata}).controller == source
