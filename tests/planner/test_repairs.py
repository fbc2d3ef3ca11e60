"""Pods that admission did not see, or saw under other rules."""

import pytest

from bulkhead.api import names
from bulkhead.planner.records.actions import Recreate
from bulkhead.scheduling.model import Constraints
from bulkhead.scheduling.selectors import Requirement
from tests.planner.builders import (
    ANY_TAINT,
    NO_FAILOVER,
    burst_pool,
    fleet,
    pod,
    reservation,
    serving,
    team,
    tolerating,
    training,
    workload,
)
from tests.planner.world import World

REPLICA, JOB = {"owner_kind": "ReplicaSet"}, {"owner_kind": "Job"}
CRITICAL = {"priority": 2_000_000_000}
ON_AN_L4 = {"constraints": Constraints(node_affinity=(((Requirement(names.GPU_PRODUCT, "In", ("L4",)),),),))}


def full_cluster(**snapshot):
    pools = [reservation(workload(1, 8), failover=NO_FAILOVER), burst_pool()]
    return World(fleet(2), pools, serving("chat-0", on="gpu-0"), training("job-0", on="gpu-1"), **snapshot)


def done(world):
    return ["recreated" if isinstance(each, Recreate) else each.pools for each in world.pod_changes]


WAITING = {
    "a replica": (pod("p", "serving", **REPLICA), ["recreated"]),
    "a replica with its toleration alone": (pod("p", "serving", tolerations=ANY_TAINT, **REPLICA), ["recreated"]),
    "a replica that keeps its PodGroup's priority": (pod("p", "serving", in_pod_group=True, **REPLICA), [("chat",)]),
    "a bare serving pod": (pod("p", "serving"), [("chat",)]),
    "a replica that yields": (pod("p", "serving", priority=-1, **REPLICA), [("chat",)]),
    "a replica that needs other nodes": (pod("p", "serving", **ON_AN_L4, **REPLICA), []),
    "the same, pinned to the pool": (serving("p", **ON_AN_L4, **REPLICA), ["recreated"]),
    "a replica pinned to a pool that is gone": (serving("p", pool="old", **REPLICA), ["recreated"]),
    "a replica that only lacks room": (serving("p", **REPLICA), []),
    "a gated pod": (pod("p", "research", gated=True), []),
    "training": (pod("p", "research", **JOB), [("training",)]),
    "training that ranks too high": (pod("p", "research", priority=5000, **JOB), ["recreated"]),
    "the same, with no controller": (pod("p", "research", priority=5000), []),
    "a team's pod that can preempt serving": (pod("p", "research", tolerations=ANY_TAINT, **CRITICAL), ["recreated"]),
    "a stranger's that can": (pod("p", "stranger", tolerations=tolerating("chat"), **CRITICAL), ["recreated"]),
    "a team's pod that tolerates everything, in its pool": (training("p", tolerations=ANY_TAINT, **JOB), []),
    "an exempt pod": (pod("p", "kube-system", tolerations=ANY_TAINT, **CRITICAL), []),
}


@pytest.mark.parametrize(("waiting", "changes"), WAITING.values(), ids=WAITING)
def test_a_pod_that_is_older_than_the_rules(waiting, changes):
    assert done(full_cluster(mutation="v1").add(waiting).wait("1m")) == changes


@pytest.mark.parametrize("waiting", [each for each, _ in WAITING.values()], ids=WAITING)
def test_a_pod_that_was_admitted_under_the_rules_is_never_deleted(waiting):
    assert "recreated" not in done(full_cluster(mutation="v1").wait("1s").add(waiting).wait("1m"))


def test_without_mutation_a_replica_gets_its_toleration():
    assert done(full_cluster().add(pod("p", "serving", **REPLICA)).wait("1m")) == [("chat",)]


def test_a_teams_waiting_pods_get_in_as_its_limit_allows():
    world = World(fleet(4), burst_pool(team(gpus=16))).add([pod(f"job-{n}", "research") for n in range(4)])
    assert [name for name, each in world.pods.items() if each.node] == ["job-0", "job-1"]
    assert [name for name, each in world.delete("job-0").pods.items() if each.node] == ["job-1", "job-2"]


def test_replace_after_shortens_the_stay_of_serving_pods_alone():
    stays = {"slow": 300, "quick": 3}
    pods = [serving(name, 1, stays_for=seconds) for name, seconds in stays.items()]
    world = World(fleet(3), reservation(), pods, serving("filler", 1, priority=-1, stays_for=300))
    world.edit("chat", failover={"replaceAfter": "10s"})
    assert {name: each.stays_for for name, each in world.pods.items()} == {"slow": 10, "quick": 3, "filler": 300}


def test_new_serving_may_not_preempt_while_a_replica_has_its_old_priority():
    world = World(fleet(3), pod("old", "serving", on="gpu-0"), reservation(), mutation="v1")
    assert (world.admission.nonpreempting, world.delete("old").admission.nonpreempting) == ({"chat"}, set())
