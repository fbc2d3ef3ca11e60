import pytest

from bulkhead.api import names
from bulkhead.diagnose.plan.saved import stripped
from bulkhead.kube.parse import records
from bulkhead.render import node_patch
from bulkhead.sandbox.nodes import node
from e2e.harness import pod


def container(gpus, **fields):
    return {"resources": {"limits": {names.GPU: str(gpus), "cpu": "500m"}}} | fields


@pytest.mark.parametrize(
    ("containers", "init", "gpus"),
    [
        ([container(2), container(1)], [], 3),
        ([container(0)], [], 0),
        ([container("1k")], [], 1000),
        ([container(1)], [container(4), container(2)], 4),
        ([container(1)], [container(1, restartPolicy="Always")], 2),
        ([container(1)], [container(1, restartPolicy="Always"), container(4)], 5),
    ],
)
def test_gpus_are_counted_as_the_scheduler_counts_them(containers, init, gpus):
    raw = pod("p") | {"spec": {"containers": containers, "initContainers": init}}
    assert records.pod(raw).requests == ({names.GPU: gpus} if gpus else {})


@pytest.mark.parametrize(
    ("kind", "owner", "workload"),
    [("ReplicaSet", "chat-5d9f", "chat"), ("Job", "nightly-29123456", "nightly"), ("Job", "run-7", "run-7")],
)
def test_a_workload_keeps_its_name_from_rollout_to_rollout_and_run_to_run(kind, owner, workload):
    raw = pod("p", labels={"pod-template-hash": "5d9f"})
    raw["metadata"]["ownerReferences"] = [{"kind": kind, "name": owner, "controller": True}]
    assert records.pod(raw).workload == workload


def test_what_this_release_stores_on_a_node_is_read_and_written_back_the_same():
    state = '{"pool":"chat","gpus":8,"enforced":true,"spare":true,"outSince":"2027-01-04T12:00:00Z","outages":1}'
    theirs, ours = {"key": "a/b", "effect": "NoExecute"}, {"key": names.POOL, "value": "chat", "effect": "NoSchedule"}
    raw = node("gpu-0", labels={names.POOL: "chat", names.CLASS: "inference"}, taints=[theirs, ours])
    raw["metadata"]["annotations"] = {names.STATE: state}

    patch = node_patch.patch(records.node(node("gpu-0", taints=[theirs])), records.node(raw).managed)
    assert patch["metadata"]["annotations"] == {names.STATE: state}
    assert patch["spec"]["taints"] == [theirs, ours]


TURNED_DOWN = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]


@pytest.mark.parametrize(("conditions", "nominated"), [(TURNED_DOWN, "gpu-0"), ([], None)])
def test_a_nomination_counts_only_for_a_pod_that_was_turned_down(conditions, nominated):
    status = {"nominatedNodeName": "gpu-0", "conditions": conditions}
    assert records.pod({"metadata": {"name": "p"}, "spec": {"containers": []}, "status": status}).nominated == nominated


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, ("default-scheduler", False)),
        ({"schedulerName": "volcano"}, ("volcano", False)),
        ({"schedulingGroup": {"podGroupName": "gang"}}, ("default-scheduler", True)),
    ],
)
def test_a_saved_pod_keeps_its_scheduler_and_whether_it_is_in_a_pod_group(spec, expected):
    [saved] = stripped([{"kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": []} | spec}])
    assert (records.pod(saved).scheduler, records.pod(saved).in_pod_group) == expected
