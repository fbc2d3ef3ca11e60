"""Every autoscaler's ceiling is demand, or is reported. Each case starts from the API server's JSON."""

import random

import pytest

from bulkhead.diagnose.init.proposal import propose
from bulkhead.diagnose.plan.saved import reading_of, stripped
from bulkhead.kube.cache.snapshot import snapshot_of
from bulkhead.kube.client import kinds
from bulkhead.planner.plan import plan
from bulkhead.sandbox.nodes import node
from e2e.harness import deployment, pod, stacks
from e2e.harness.stacks import aibrix_autoscaler, custom, hpa, owned, pods_of, replica_set, revision, with_metadata
from tests.planner.builders import MONDAY_NOON, discovering, reservation, workload

NODES = [node(f"gpu-{number}") for number in range(4)]
ROLLOUT = custom(stacks.ROLLOUT, "chat", replicas=2)
MODEL = custom(stacks.MODEL, "chat", replicas=2)
CHAT = deployment(pod("chat", "serving", 8), 2, strategy={"type": "Recreate"})


def status(objects, pool=None):
    """A saved snapshot must give the same, and so must the objects in any order."""
    objects = [*NODES, *objects, (pool or discovering(most=512)).to_json()]
    variants = objects, stripped(objects), random.Random(0).sample(objects, len(objects))
    first, *others = (plan(snapshot_of(variant), MONDAY_NOON).pools[0].status for variant in variants)
    for other in others:
        assert other.workloads == first.workloads
        assert other.condition("DemandCovered") == first.condition("DemandCovered")
    return first


def refused(*hidden, static=()):
    owners = {kind.name: kind.resource for kind in hidden}
    return {"apiVersion": "v1", "kind": "APIVersions", "versions": [], "unlisted": static, "unlistedOwners": owners}


def made_on(day, obj):
    return with_metadata(obj, creationTimestamp=f"2026-01-{day:02}T00:00:00Z")


def rollout(*sets, most=5):
    """Each set is its replicas and GPUs, the oldest first."""
    made = [made_on(number + 1, replica_set(ROLLOUT, f"r{number}", *size)) for number, size in enumerate(sets)]
    return [*made, *([hpa(ROLLOUT, most)] if most else [])]


def argo(replicas, *sets, most=5, **strategy):
    """The same with the Rollout itself, which has the strategy."""
    return [custom(stacks.ROLLOUT, "chat", replicas=replicas, strategy=strategy), *rollout(*sets, most=most)]


def grove(wanted, made, with_pods=None, roles=(("leader", 1, 8), ("worker", 2, 8)), name="chat"):
    """A scaling group, with a clique for each role of each replica that has been made."""
    found = [group := custom(stacks.SCALING_GROUP, name, {"replicas": made}, replicas=wanted)]
    for replica in range(made if with_pods is None else with_pods):
        for role, pods, gpus in roles:
            clique = owned(custom(stacks.CLIQUE, f"{name}-{replica}-{role}", replicas=pods), group)
            found += [*([clique] if replica < made else []), *pods_of(clique, pods, gpus)]
    return found


def scaled(objects, most):
    return [*objects, hpa(objects[0], most)]


def nested():
    outer, (group, *rest) = custom(stacks.CLIQUE_SET, "all", replicas=1), grove(1, 1)
    return [outer, hpa(outer, 2), owned(group, outer), hpa(group, 3), *rest]


def disaggregated(*revisions, leader_gpus=8):
    """The role decode has a scaler, which owns nothing. Each revision is a LeaderWorkerSet of two pods a replica."""
    whole, prefix = custom(stacks.DISAGGREGATED_SET, "chat"), "disaggregatedset.x-k8s.io"
    selector = f"{prefix}/name=chat,{prefix}/role=decode,leaderworkerset.sigs.k8s.io/worker-index=0"
    found = [owned(custom(stacks.ROLE_SCALER, "chat-decode", {"selector": selector}, replicas=2), whole)]
    for number, (role, replicas) in enumerate((("prefill", 1), *(("decode", size) for size in revisions))):
        templates = {"leaderTemplate": pod("l", gpus=leader_gpus), "workerTemplate": pod("w", gpus=8), "size": 2}
        name = f"chat-{number}-{role}"
        lws = custom(kinds.LEADER_WORKER_SET, name, replicas=replicas, leaderWorkerTemplate=templates)
        labels = {f"{prefix}/name": "chat", f"{prefix}/role": role, "leaderworkerset.sigs.k8s.io/name": name}
        labels["leaderworkerset.sigs.k8s.io/worker-index"] = "0"
        found += [owned(lws, whole), *pods_of(custom(kinds.STATEFUL_SET, name), replicas, leader_gpus, labels=labels)]
    return found


def storm(pod_sets=False):
    """One RoleSet, with 2 replicas of prefill and 3 of decode. In PodSets, a replica of decode has two pods."""
    service = custom(stacks.STORM_SERVICE, "chat", replicas=1)
    roles, decode = owned(custom(stacks.ROLE_SET, "chat-a"), service), {"role-name": "decode"}
    found = [service, roles, *pods_of(roles, 2, 4, labels={"role-name": "prefill"})]
    for number in range(3 * pod_sets):
        found.append(group := owned(custom(stacks.POD_SET, f"decode-{number}"), roles))
        found += pods_of(group, 2, 4, labels=decode)
    return found + pods_of(roles, 0 if pod_sets else 3, 4, labels=decode)


def ray(name, replicas, **group):
    workers = [{"groupName": "gpu", "replicas": replicas, "template": pod("worker", gpus=8)} | group]
    spec = {"headGroupSpec": {"template": pod("head", gpus=0)}, "workerGroupSpecs": workers}
    return custom(kinds.RAY_CLUSTER, name, enableInTreeAutoscaling=True, **spec)


def rays(owner, *replicas, most):
    return [owned(ray(f"chat-{number}", size, maxReplicas=most), owner) for number, size in enumerate(replicas)]


RAY_SERVICE = custom(stacks.RAY_SERVICE, "chat")
STORM = storm()[0]
WHOLE_STORM = {"autoscaling.aibrix.ai/storm-service-mode": "replica"}
RETIRED = "Unreachable"
KRUISE = custom(kinds.Kind("apps.kruise.io/v1beta1", "StatefulSet", "statefulsets", True), "chat")
COVERED = {
    "an Argo Rollout": (rollout((2,)), 40),
    "its history": (rollout((0,), (0,), (2,)), 40),
    "a canary": (rollout((2,), (1,)), 40),
    "blue and green below the ceiling": (rollout((2,), (2,)), 40),
    "blue and green above it": (rollout((4,), (4,)), 64),
    "a canary with smaller pods": (rollout((2, 8), (1, 2)), 40),
    "a canary with larger pods": (rollout((2, 2), (1, 8)), 40),
    "a Rollout at zero has its newest template": (rollout((0, 8), (0, 4)), 20),
    "a Rollout with no autoscaler": (rollout((0,), (2,), most=0), 16),
    "a canary step may need one replica more": (argo(2, (2,), canary={}), 48),
    "but not with no surge": (argo(2, (2,), canary={"maxSurge": 0}), 40),
    "the rest of its surge waits its turn": (argo(5, (5,), (3,), canary={"maxSurge": "100%"}), 48),
    "so it does with no autoscaler": (argo(4, (4,), (3,), most=0, canary={"maxSurge": 3}), 40),
    "blue-green at rest": (argo(5, (5,), blueGreen={"activeService": "chat"}), 48),
    "blue-green needs both sets": (argo(5, (5,), (5,), blueGreen={"activeService": "chat"}), 80),
    "so does a canary behind a router": (argo(5, (5,), (3,), canary={"trafficRouting": {"nginx": {}}}), 64),
    "a Rollout that may not be listed": ([*rollout((2,)), refused(stacks.ROLLOUT)], 40),
    "a Rollout without GPUs": ([*rollout((2, 0)), CHAT], 16),
    "a Rollout that yields": ([replica_set(ROLLOUT, "a", 2, priority="bulkhead-trough"), hpa(ROLLOUT, 5)], 0),
    "a PodClique": (scaled(grove(1, 1)[3:], 6), 48),
    "a scaling group": (scaled(grove(2, 2), 4), 96),
    "its roles have two sizes": (scaled(grove(2, 2, roles=(("prefill", 1, 4), ("decode", 2, 8))), 3), 60),
    "it has a role without GPUs": (scaled(grove(2, 2, roles=(("router", 3, 0), ("worker", 1, 8))), 3), 24),
    "it is scaling down": (scaled(grove(1, 4), 4), 96),
    "its pods outlive their cliques": (scaled(grove(1, 1, with_pods=4), 4), 96),
    "one autoscaler inside another": (nested(), 144),
    "a DisaggregatedSet's role": (scaled(disaggregated(2), 5), 16 + 80),
    "both its revisions": (scaled(disaggregated(2, 2), 5), 16 + 80),
    "its leaders have no GPU": (scaled(disaggregated(2, leader_gpus=0), 5), 8 + 40),
    "AIBrix on a Deployment": ([CHAT, aibrix_autoscaler(CHAT, 5)], 40),
    "its schedule": ([CHAT, aibrix_autoscaler(CHAT, 5, schedules=[{"maxReplicas": 7}, {"minReplicas": 1}])], 56),
    "a whole StormService": ([*storm(), aibrix_autoscaler(STORM, 3)], 60),
    "one role": ([*storm(), aibrix_autoscaler(STORM, 6, "decode", 3)], 8 + 24),
    "two roles": ([*storm(), aibrix_autoscaler(STORM, 6, "decode", 3), aibrix_autoscaler(STORM, 4, "prefill", 2)], 40),
    "a role of PodSets": ([*storm(pod_sets=True), aibrix_autoscaler(STORM, 6, "decode", 3)], 8 + 48),
    "a role that stands for the whole": (
        [*storm(), with_metadata(aibrix_autoscaler(STORM, 3, "decode", 1), annotations=WHOLE_STORM)],
        60,
    ),
    "an unknown kind that owns pods": ([MODEL, *pods_of(MODEL, 2), hpa(MODEL, 5)], 40),
    "its status is text": ([MODEL | {"status": "Running"}, *pods_of(MODEL, 2), hpa(MODEL, 5)], 40),
    "another project's StatefulSet": ([*pods_of(KRUISE, 2), hpa(KRUISE, 5)], 40),
    "that has no GPU": ([*pods_of(KRUISE, 2, 0), hpa(KRUISE, 5)], 0),
    "two to a replica": ([MODEL, *pods_of(MODEL, 4), hpa(MODEL, 5)], 80),
    "an unknown kind that owns a Deployment": ([MODEL, owned(CHAT, MODEL), hpa(MODEL, 5)], 40),
    "unread, with as many pods as its HPA counts": ([*pods_of(MODEL, 2), hpa(MODEL, 5, 2), refused(stacks.MODEL)], 40),
    "an unknown kind without GPUs": ([*pods_of(MODEL, 2, 0), hpa(MODEL, 5), CHAT], 16),
    "owners in a circle": ([owned(MODEL, MODEL), *pods_of(MODEL, 2), hpa(MODEL, 5)], 40),
    "an HPA whose Deployment is gone": ([hpa(CHAT, 5)], 0),
    "an HPA in another namespace": ([with_metadata(hpa(MODEL, 5), namespace="web")], 0),
    "a RayService that is being upgraded": (rays(RAY_SERVICE, 2, 1, most=5), 40),
    "RayClusters that are an autoscaler's replicas": ([MODEL, *rays(MODEL, 2, 2, most=2), hpa(MODEL, 3)], 48),
    # Knative lets no replica be unavailable, so one more is reserved for a rollout.
    "a Knative revision": (revision(1, 1, 4), 40),
    "asleep": (revision(1, 0, 4), 40),
    "retired": (revision(1, 0, 4, RETIRED), 0),
    "retired, and draining": (revision(1, 2, 4, RETIRED), 16),
    "a new revision that has no route yet": ((*revision(1, 2, 4), *revision(2, 1, 4, "")), 40),
    "nor a PodAutoscaler": ((*revision(1, 2, 4), revision(2, 1, 4)[0]), 40),
    "a rollout at the ceiling": ((*revision(1, 4, 4), *revision(2, 2, 4)), 48),
    "a rollout that has ended": ((*revision(1, 0, 4, RETIRED), *revision(2, 2, 4, RETIRED), *revision(3, 2, 4)), 40),
    "the old revision has larger pods": ((*revision(1, 1, 4, RETIRED), *revision(2, 1, 8, gpus=1)), 8 + 9),
    "a retired revision's HPA": ((*revision(1, 0, 4, RETIRED), hpa(revision(1, 0)[0], 4)), 0),
    "two services": ((*revision(1, 1, 4), *revision(1, 1, 4, service="embed")), 80),
    "a Knative service without GPUs or a ceiling": (revision(1, 1, gpus=0), 0),
}


@pytest.mark.parametrize(("objects", "gpus"), COVERED.values(), ids=COVERED)
def test_a_ceiling_is_demand(objects, gpus):
    found = status(objects)
    assert (found.required_gpus, found.condition("DemandCovered").status) == (gpus, "True")


SHARD = owned(custom(stacks.SHARD, "chat-0"), MODEL)
AT_LEAST_TWO = with_metadata(revision(1, 0)[1], annotations={"autoscaling.knative.dev/activation-scale": "2"})
REPORTED = {
    "no pod to follow": ([MODEL, hpa(MODEL, 5)], 0, "scales Model/chat, of which no pod was found."),
    "another project's StatefulSet at zero": ([hpa(KRUISE, 5)], 0, "StatefulSet/chat, of which no pod was found."),
    "two parts at zero": (
        [
            *scaled([custom(stacks.MODEL, "chat", replicas=0)], 5),
            *(owned(deployment(pod(role, "serving", 8), 0), MODEL) for role in ("prefill", "decode")),
        ],
        40,
        "how many pods one of its replicas has is not known. Declare its peak",
    ),
    "an owner that may not be listed": (
        [*pods_of(SHARD, 2), hpa(MODEL, 5, 1), refused(stacks.MODEL, stacks.SHARD)],
        16,
        "Let Bulkhead list and watch models.example.com, shards.example.com.",
    ),
    "only its pods without GPUs could be followed": (
        [MODEL, *pods_of(MODEL, 1, 0), *pods_of(SHARD, 2), hpa(MODEL, 5), refused(stacks.SHARD)],
        16,
        "which may own GPU pods. Let Bulkhead list and watch shards.example.com.",
    ),
    "unread, with more pods than its HPA counts": (
        [*pods_of(MODEL, 4), hpa(MODEL, 5, 2), refused(stacks.MODEL)],
        40,
        "how many pods one of its replicas has is not known. Let Bulkhead list and watch models.example.com.",
    ),
    "a role that its autoscaler has not counted": ([*storm(), aibrix_autoscaler(STORM, 6, "decode")], 32, "not known"),
    "ReplicaSets that may not be listed": (
        [*pods_of(replica_set(ROLLOUT, "a", 2), 2), hpa(ROLLOUT, 5), refused(kinds.REPLICA_SET)],
        16,
        "Let Bulkhead list and watch replicasets.apps.",
    ),
    "autoscalers that may not be listed": ([CHAT, refused(static=["PodAutoscaler"])], 16, "kind PodAutoscaler"),
    "a target that may not be listed": ([hpa(CHAT, 5), refused(static=["Deployment"])], 0, "may not list"),
    "KEDA's default": ([CHAT, with_metadata(hpa(CHAT, 100), labels={"scaledobject.keda.sh/name": "c"})], 16, "KEDA"),
    "KubeRay's default": ([ray("ray", 1)], 8, "RayCluster/ray/gpu in serving autoscales with no ceiling."),
    "a sleeping revision with no ceiling": (revision(1, 0, 0), 16, "Set max-scale"),
    "that wakes at two replicas": ((revision(1, 0)[0], AT_LEAST_TWO), 24, "Set max-scale"),
    "many": ([hpa(custom(stacks.MODEL, f"m{number}"), 5) for number in range(9)], 0, "And 6 more like these."),
}


@pytest.mark.parametrize(("objects", "gpus", "words"), REPORTED.values(), ids=REPORTED)
def test_a_ceiling_that_is_not_understood_is_not_covered(objects, gpus, words):
    for pool in (discovering(most=512), reservation(workload(8, 8))):
        covered = status(objects, pool).condition("DemandCovered")
        assert (covered.status, covered.reason) == ("False", "CeilingUnknown")
        assert words in covered.message
    assert status(objects).required_gpus == gpus


def test_a_floor_has_the_targets_name_and_is_not_added_to_the_old_half_of_a_rollout():
    found = status(rollout((4,), (1,)), discovering(workload(6, 8, "chat")))
    entries = [(entry.name, entry.source, entry.wanted, entry.reserved) for entry in found.workloads]
    assert entries == [("chat", "ReplicaSet/chat-r1", 1, 6), ("chat-r0", "ReplicaSet/chat-r0", 4, 0)]


def test_under_max_gpus_both_halves_of_a_rollout_come_before_anothers_peak():
    other = deployment(pod("another", "serving", 8), 0)
    found = status([*rollout((2,), (1,)), other, hpa(other, 5)], discovering(most=32))
    assert {entry.name: entry.reserved for entry in found.workloads} == {"another": 1, "chat": 3, "chat-r0": 0}


@pytest.mark.parametrize("case", ["an Argo Rollout", "a scaling group", "one role", "an unknown kind that owns pods"])
def test_init_takes_what_is_autoscaled_for_serving_and_reserves_its_ceiling(case):
    objects, gpus = COVERED[case]
    proposal = propose(reading_of(stripped([*NODES, *objects])), (), ())
    assert proposal.roles["serving"].serves
    assert proposal.reservations[0].status.required_gpus == gpus


def test_full_surge_holds_a_whole_second_set_for_blue_green():
    pool = discovering(discovery={"maxGpus": 512, "surge": "Full"})
    assert status(argo(2, (2,), blueGreen={"activeService": "chat"}), pool).required_gpus == 80


def test_a_revision_that_cannot_run_leaves_the_ceiling_to_the_one_that_can():
    found = status([*revision(1, 1, 4), *revision(2, 1, 4, "", nodeSelector={"typo": "yes"})])
    assert (found.required_gpus, found.condition("DemandCovered").reason) == (40, "NoNodeFits")


def test_a_canarys_pods_beyond_the_one_that_it_needs_wait_their_turn():
    _, stable, canary = objects = argo(2, (2,), (2,), most=0, canary={"maxSurge": 2})
    pods = [*pods_of(stable, 2, nodeName="gpu-0"), *pods_of(canary, 2)]
    pods = [with_metadata(raw, uid=raw["metadata"]["name"]) for raw in pods]
    cluster = plan(snapshot_of([*NODES, *objects, *pods, discovering().to_json()]), MONDAY_NOON).cluster
    assert list(map(cluster.pools.reservations[0].waits_its_turn, cluster.snapshot.pods[""])) == [False, True]
