"""The mutation that steers the pods of a replica which spans nodes."""

from dataclasses import replace

import pytest

from bulkhead.api import names
from bulkhead.planner.records import groups
from bulkhead.planner.records.admission import ExclusiveRoom
from bulkhead.render import joining
from bulkhead.render.pod_rules import REQUIRED
from tests.render.test_policies import CHAT, TRAINING, pod, server

RAY_HOST = {groups.RAY_REPLICA: "gpu-x7", groups.RAY_HOST_INDEX: "0"}


def in_a_group(position, *, exclusive=False, size=3, name="big", replica=0):
    labels = {groups.SET_NAME: name, groups.WORKER_INDEX: str(position), "apps.kubernetes.io/pod-index": str(replica)}
    annotations = {groups.SIZE: str(size)} | ({groups.EXCLUSIVE_TOPOLOGY: "fabric"} if exclusive else {})
    return {"labels": labels, "annotations": annotations}


def admit(made, fabric_label="fabric"):
    pools, rooms = (replace(CHAT, fabric_label=fabric_label), TRAINING), (ExclusiveRoom("serving", "big", "chat", 2),)
    answer = server(mutation=True, pools=pools, exclusive_rooms=rooms).admit(made)
    assert not answer.refusals
    return answer.pod


@pytest.mark.parametrize(("gpus", "size"), [(8, "3"), (0, "2")])
def test_a_leader_prefers_a_place_for_the_gpu_pods_of_its_replica(gpus, size):
    affinity = admit(pod("serving", gpus, metadata=in_a_group(0, exclusive=True)), None)["spec"]["affinity"]
    [wanted] = affinity["nodeAffinity"][joining.PREFERRED][0]["preference"]["matchExpressions"]
    assert wanted == {"key": names.REPLICA_SIZE, "operator": "In", "values": [size]}


def test_a_worker_prefers_its_replicas_fabric_and_requires_nothing_and_a_second_pass_changes_nothing():
    once = admit(pod("serving", 8, metadata=in_a_group(1)))
    affinity = once["spec"]["affinity"]
    assert [term["podAffinityTerm"]["topologyKey"] for term in affinity["podAffinity"][joining.PREFERRED]] == ["fabric"]
    assert not any(REQUIRED in kind for kind in affinity.values())
    assert admit(once) == once


LEADERS = {
    "room is reserved": ({}, True),
    "a replica beyond the reserved ones": ({"replica": 2}, False),
    "a set that the operator has not seen, or that has no GPU": ({"name": "other"}, False),
    "no exclusive topology": ({"exclusive": False}, False),
}


@pytest.mark.parametrize(("fields", "tolerates"), LEADERS.values(), ids=LEADERS)
def test_a_leader_with_no_gpu_is_let_into_the_reservation_where_its_workers_have_room(fields, tolerates):
    spec = admit(pod("serving", 0, metadata=in_a_group(0, **{"exclusive": True} | fields)))["spec"]
    assert (joining.toleration("chat") in spec.get("tolerations", ())) is tolerates


LEFT_ALONE = {
    "no fabricLabel": (pod("serving", 8, metadata=in_a_group(1)), None),
    "a replica of one pod": (pod("serving", 8, metadata=in_a_group(0, size=1)), "fabric"),
    "a team's group": (pod("research", 8, metadata=in_a_group(0, exclusive=True)), "fabric"),
    "a group that yields": (pod("serving", 8, rank=-10, metadata=in_a_group(1)), "fabric"),
}


@pytest.mark.parametrize(("made", "fabric_label"), LEFT_ALONE.values(), ids=LEFT_ALONE)
def test_other_pods_are_not_steered(made, fabric_label):
    assert names.GROUPED not in admit(made, fabric_label)["metadata"]["labels"]
