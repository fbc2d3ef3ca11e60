from dataclasses import replace
from datetime import timedelta

import pytest

from bulkhead.api import names
from bulkhead.diagnose.recorded import recorded
from bulkhead.diagnose.subject import Target, evident
from bulkhead.diagnose.why import refused, waiting
from bulkhead.kube.parse import records
from bulkhead.scheduling.model import Constraints
from bulkhead.scheduling.selectors import Requirement
from bulkhead.scheduling.volumes import Storage
from tests.planner.builders import (
    MONDAY_NOON,
    borrow,
    borrower,
    burst_pool,
    fleet,
    lending,
    node,
    pod,
    reservation,
    serving,
    team,
    training,
    trough,
)
from tests.planner.world import World


def partition():
    """chat has gpu-0, gpu-1 and the spare gpu-2. training has gpu-3 and gpu-4."""
    return World(fleet(5), reservation(lending=lending()), burst_pool(team(must_finish=8)))


def why(world, name="it"):
    answer = waiting(world.pods[name], world.snapshot(), world.now)
    return answer and " | ".join([answer.cause, *answer.fixes, answer.lines or ""])


def why_alone(world, waiter):
    answer = waiting(replace(waiter, unschedulable=True), world.snapshot(), world.now)
    return answer and answer.cause


def test_a_pod_with_no_gpu_is_held_against_the_nodes_outside_the_pools():
    world = partition().add(node("cpu", 0))
    typo = Constraints(node_affinity=(((Requirement("disk", "In", ("sdd",)),),),))
    assert why_alone(world, pod("it", "serving", 0, constraints=typo)).startswith("No node has the labels")
    assert why_alone(world, pod("it", "serving", 0)) is None
    assert why_alone(world.change("cpu", cordoned=True), pod("it", "serving", 0)) == (
        "It does not fit cpu (the node takes no new pods)."
    )


def test_a_volume_is_named_and_no_room_is_promised_where_it_cannot_be_judged():
    world, waiter = partition(), serving("it", constraints=Constraints(claims=("weights",)))
    world.given["storage"] = None
    assert why_alone(world, waiter).endswith("Bulkhead cannot judge volumes, which could not be read.")
    world.given["storage"] = Storage()
    assert why_alone(world, waiter).endswith("cannot place it: the PersistentVolumeClaim weights does not exist.")


FULL = [training("a"), training("b")]
CASES = {
    "a full pool": (
        [*FULL, training("it")],
        [
            "16 of its 16 GPUs are in use",
            "bulkhead-must-finish",
            "chat could lend 16 GPUs",
            "bulkhead borrow -n research --reservation chat --gpus 8 --duration 1h --checkpointable --reason",
        ],
    ),
    "a pod that may borrow": (
        [*FULL, training("it", labels=((names.MAY_BORROW, "nightly"),))],
        ["bulkhead borrow nightly -n research --reservation chat"],
    ),
    "scattered GPUs": ([training("a", 5), training("b", 6), training("it", 4)], ["more than 3 free", "needs 4 on one"]),
    "too wide": ([training("it", 16)], ["the largest has 8", "Split it"]),
    "another vendor's GPU": ([training("it", resource="amd.com/gpu")], ["asks for amd.com/gpu", "Ask for nvidia"]),
    "no toleration": ([pod("it", "serving")], ["does not tolerate", "priorityClassName: bulkhead-serving"]),
    "a misspelt pool": ([training("it", pool="trainig")], ["trainig, which does not exist", "pool: training"]),
    "another's pool": ([training("it", pool="chat", tolerations=())], ["which the namespace research is not in"]),
    "no pool": ([pod("it", "default")], ["default is in no pool", "spec.teams of a BurstPool (training)"]),
    "no GPU": ([pod("it", "default", 0)], ["asks for no GPU", "Add a node that is in no pool"]),
    "stranded": ([pod("it", "research", 0, priority=5000)], ["have left it no node", "bulkhead-burst-high"]),
    "above the peak": (
        [serving("a"), serving("b"), serving("c"), serving("it")],
        ["Serving asks for 32 GPUs, and the reservation declares 16"],
    ),
    "scattered serving": (
        [*(serving(f"small-{n}", 1, f"gpu-{n}") for n in range(3)), serving("it")],
        ["needs 8 on one", "spec.healing.after, when the reservation takes another node"],
    ),
    "preempting": (
        [
            training("a", deletion_timestamp=MONDAY_NOON + timedelta(seconds=30), on="gpu-3"),
            training("b"),
            training("it", nominated="gpu-3", priority_class=names.MUST_FINISH_CLASS),
        ],
        ["has preempted pods on gpu-3"],
    ),
    "nominated with no victim": ([*FULL, training("it", nominated="gpu-3")], ["has chosen gpu-3 for it"]),
    "pods that yield are not serving": (
        [
            *(serving(f"eval-{n}", 7, f"gpu-{n}", priority_class=names.TROUGH_CLASS) for n in range(3)),
            serving("it", 2, priority_class=names.TROUGH_CLASS),
        ],
        ["Wait for spec.healing.after"],
    ),
}


@pytest.mark.parametrize(("pods", "phrases"), CASES.values(), ids=CASES)
def test_a_pod_that_waits(pods, phrases):
    world = partition()
    world.pods_are_put_right = False
    said = why(world.add(*pods))
    assert [phrase for phrase in phrases if phrase not in said] == [], said


def test_a_pod_that_is_older_than_its_teams_limit_waits_for_that_limit():
    world = World(fleet(4), burst_pool(team(gpus=8))).add(pod("first", "research"), pod("it", "research"))

    assert "lets it in once the team's maxGpus has room" in why(world)


def test_a_placeholder_is_meant_to_wait():
    world = World(fleet(1), reservation(provisioning={"maxNodes": 1}), karpenter=True)
    [name] = world.pods

    assert "It asks an autoscaler for a node for the pool chat" in why(world, name)


def test_with_room_in_the_pool_the_partition_is_not_blamed():
    world = partition()
    world.put(training("it"))

    assert why(world) is None
    world.put(training("it", constraints=Constraints(node_affinity=(((Requirement("disk", "In", ("fast",)),),),))))
    assert "Take out of its nodeSelector" in why(world)


def test_a_borrower():
    world = partition().add(*FULL, training("other"))
    loan = world.lend(borrow())
    world.add(borrower("first", loan), borrower("it", loan))
    assert "The borrow finetune has no room" in why(world)
    assert f"{names.LOAN}: {loan.loan}" in why(world, "other")

    world.revoke().wait("2m").add(borrower("it", loan))
    assert "Its borrow finetune is Finished. Revoked by bob" in why(world)
    assert "no longer exists" in why(world.delete("finetune"))


def test_refusals():
    quota = refused(
        'Error creating: pods "x" is forbidden: exceeded quota: bulkhead-burst, requested: requests.nvidia.com/gpu=8, '
        "used: requests.nvidia.com/gpu=20, limited: requests.nvidia.com/gpu=24"
    )
    assert "allows 24, the namespace's pods hold 20, and one more needs 8" in quota.cause
    assert "maxGpus" in quota.fixes[0]
    assert "not for a rule of Bulkhead's" in refused("violates PodSecurity").cause


@pytest.mark.parametrize(
    ("text", "owner", "matches"),
    [
        ("model", ("ReplicaSet", "model-5d9f"), True),
        ("deployments.apps/model", ("ReplicaSet", "model-5d9f"), True),
        ("deploy/model", ("ReplicaSet", "model-canary-5d9f"), False),
        ("job/model", ("ReplicaSet", "model-5d9f"), False),
        ("Jobs/tune", ("Job", "tune"), True),
        ("pytorchjob/tune", ("PyTorchJob", "tune"), True),
        ("tune", ("Job", "tune-2"), False),
    ],
)
def test_names(text, owner, matches):
    assert Target.parse(text).is_({"kind": owner[0], "name": owner[1]}) is matches


def test_a_leader_worker_set_is_explained_by_the_pod_that_its_dead_node_holds_up():
    def member(name, created, **status):
        labels, owners = {records.LEADER_WORKER_SET: "big"}, [{"kind": "StatefulSet", "name": "big-0"}]
        meta = {"name": name, "creationTimestamp": created, "labels": labels, "ownerReferences": owners}
        return {"metadata": meta, "spec": {"nodeName": "gpu-7"}, "status": {"phase": "Running", **status}}

    evicted = [{"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}]
    stuck, well = (
        member("big-0-1", "2027-01-04T12:00:00Z", conditions=evicted),
        member("big-0-2", "2027-01-04T13:00:00Z"),
    )

    assert Target.parse("lws/big").pods([well, stuck]) == [stuck, well]
    assert "delete the Node gpu-7" in evident(stuck).fixes[0]


def test_a_refusal_is_stale_once_a_pod_has_been_created():
    event = {"involvedObject": {"kind": "Job", "name": "t"}, "message": "no", "lastTimestamp": "2027-01-04T12:00:00Z"}
    older, newer = ({"metadata": {"creationTimestamp": f"2027-01-04T12:00:0{n}Z"}} for n in (0, 1))

    assert Target.parse("t").refusal([event], [older])
    assert Target.parse("t").refusal([event], [older, newer]) is None


def replica(name, phase="Running", node="a", ready="True", second=0, deleted=None, **status):
    owners = [{"kind": "ReplicaSet", "name": "chat-abc"}]
    meta = {"name": name, "namespace": "serving", "creationTimestamp": f"2027-01-04T12:00:0{second}Z"}
    conditions = [{"type": "Ready", "status": ready}, *status.pop("conditions", ())]
    return {
        "metadata": meta | {"ownerReferences": owners, "deletionTimestamp": deleted},
        "spec": {"nodeName": node, "containers": []},
        "status": {"phase": phase, "conditions": conditions, "startTime": node and meta["creationTimestamp"]} | status,
    }


PULLING = [
    {"name": "main", "image": "llm:9", "state": {"waiting": {"reason": "ImagePullBackOff", "message": "denied"}}}
]
CREATING = [{"name": "main", "state": {"waiting": {"reason": "ContainerCreating"}}}]
CRASHING = [
    {
        "name": "main",
        "restartCount": 4,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": "2027-01-04T12:09:00Z"}},
    }
]
REJECTED = {"reason": "UnexpectedAdmissionError", "message": "Pod was rejected: Allocate failed"}
SILENT = [{"type": "ContainersReady", "status": "True"}]
WORST_FIRST = {
    "which is not Ready or is gone": replica("lost", ready="False", conditions=SILENT),
    "rejected it: UnexpectedAdmissionError": replica("rejected", "Failed", ready="False", second=9, **REJECTED),
    "keeps exiting (OOMKilled, exit code 137)": replica("crashing", ready="False", containerStatuses=CRASHING),
    None: replica("unplaced", "Pending", node=None, ready="False", second=1),
    "runs on a, and is not ready": replica("loading", ready="False", second=2),
    "It does not wait": replica("well", second=3),
    "being deleted": replica("stopping", ready="False", second=4, deleted="2027-01-04T12:01:00Z"),
    "Allocate failed": replica("rejected-long-ago", "Failed", ready="False", **REJECTED),
}


def test_a_workload_is_explained_by_its_worst_pod():
    pods = list(WORST_FIRST.values())
    assert Target.parse("deploy/chat").pods(pods[::-1]) == pods
    for phrase, raw in WORST_FIRST.items():
        assert phrase in evident(raw).cause if phrase else evident(raw) is None


def test_a_pod_that_still_seems_ready_on_a_node_that_is_gone_comes_first():
    pods = [replica("well", second=1), replica("lost", node="b")]
    assert Target.parse("deploy/chat").pods(pods, {"b"}) == pods[::-1]
    assert "b, which is not Ready or is gone" in evident(pods[1], {"b"}).cause


def test_conditions_container_states_and_events_are_quoted():
    pulled = {"lastTimestamp": "2027-01-04T12:00:01Z", "type": "Normal", "reason": "Pulled", "message": "Present"}
    series = {"count": 7, "lastObservedTime": "2027-01-04T12:10:00.123456Z"}
    failed = {"series": series, "type": "Warning", "reason": "ProvisioningFailed", "message": "no\n disk"}
    events = [
        failed | {"involvedObject": {"kind": "PersistentVolumeClaim", "name": "weights"}},
        pulled | {"involvedObject": {"kind": "Pod", "name": "crashing"}},
    ]
    assert recorded(replica("crashing", ready="False", containerStatuses=CRASHING), events) == [
        "Ready is False",
        "Container main waits: CrashLoopBackOff",
        "Container main has had 4 restarts, and last exited with code 137 at 2027-01-04T12:09:00Z: OOMKilled",
        "2027-01-04T12:00:01Z Event: Pulled: Present",
        "2027-01-04T12:10:00Z Event of PersistentVolumeClaim weights, 7 times: ProvisioningFailed: no disk",
    ]


EVICTED = [{"type": "DisruptionTarget", "status": "True", "message": "The borrow x is ending."}]


@pytest.mark.parametrize(
    ("spec", "status", "phrase"),
    [
        ({"nodeName": "a"}, {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}, "it runs on a"),
        ({"nodeName": "a"}, {"phase": "Pending", "containerStatuses": PULLING}, "the image llm:9 cannot be pulled"),
        ({"nodeName": "a"}, {"phase": "Pending", "containerStatuses": CREATING}, "kubelet there. ContainerCreating"),
        ({"nodeName": "a"}, {"phase": "Failed", "conditions": EVICTED}, "evicted. The borrow x is ending."),
        ({"nodeSelector": {names.LOAN: "x"}}, {"phase": "Failed", "reason": "DeadlineExceeded"}, "time was up"),
        ({"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}, {"phase": "Pending"}, "gated by kueue"),
    ],
)
def test_what_a_pod_says_for_itself(spec, status, phrase):
    assert phrase in evident({"metadata": {"namespace": "research", "name": "p"}, "spec": spec, "status": status}).cause


POOL_LOAN = {
    "ordinary work": (training("it"), "priorityClassName: bulkhead-trough lets it use the borrow platform/fill"),
    "a long grace period": (trough("it", grace=600), "terminationGracePeriodSeconds of 60 at most"),
    "a full loan": (trough("it"), "once that has room for it. Pods use 16 of its 16 GPUs."),
}


@pytest.mark.parametrize(("waiting_pod", "phrase"), POOL_LOAN.values(), ids=POOL_LOAN)
def test_a_pod_beside_its_pools_loan(waiting_pod, phrase):
    world = World(fleet(5), reservation(lending=lending(toPools=["training"])), burst_pool(), mutation="v1")
    world.lend(borrow("fill", "platform", gpus=16, burstPool="training"))
    assert phrase in why(world.add(*FULL, trough("c"), trough("d")).wait("1s").add(waiting_pod))
