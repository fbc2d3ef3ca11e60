from dataclasses import replace

import pytest
from kubernetes.utils import parse_quantity

from bulkhead.api import names
from bulkhead.api.conditions import Type
from bulkhead.kube.cache.store import body_of
from bulkhead.kube.client.kinds import KUEUE_VERSIONS
from bulkhead.planner.limits.queues import Flavor, PoolQueue
from bulkhead.planner.records.snapshot import QueueState
from bulkhead.render import kueue, objects
from bulkhead.render.kueue_merge import with_additions
from tests.planner.builders import burst_pool, node
from tests.planner.world import World

QUEUE = PoolQueue("t", names.GPU, "fabric", (Flavor("bulkhead-t.a", "a", 8),), (), (("research", 8),), False, True)


def rendered(queue, kind):
    return [each for each in kueue.objects([queue], [], KUEUE_VERSIONS[0]) if each["kind"] == kind]


def quotas(queue):
    flavors = queue["spec"]["resourceGroups"][0]["flavors"]
    return {flavor["name"]: {each["name"]: each for each in flavor["resources"]} for flavor in flavors}


@pytest.mark.parametrize(("resource", "units"), [("cpu", 1000), ("memory", 1), ("ephemeral-storage", 1)])
def test_a_cohorts_quotas_add_up_in_64_bits(resource, units):
    queues = rendered(replace(QUEUE, teams=tuple((f"team-{n}", 8) for n in range(10_000))), "ClusterQueue")
    total = sum(parse_quantity(quotas(each)["bulkhead-t.a"][resource]["nominalQuota"]) for each in queues)
    assert 10**12 <= total * units < 2**62


def test_the_largest_64_fabrics_get_a_flavor_and_status_names_the_rest():
    nodes = [node(f"gpu-{n}", 4 if n == 7 else 8, fabric=f"f{n}") for n in range(65)]
    pool = burst_pool(queue={"kueue": {}}, nodes={"fabricLabel": "fabric"})
    world = World(nodes, pool, kueue=KUEUE_VERSIONS[0])
    assert {len(quotas(each)) for each in objects.queues(world.plan) if each["kind"] == "ClusterQueue"} == {64}
    ready = world["training"].status.condition(Type.QUEUE_READY)
    assert (ready.status, ready.reason) == ("False", "TooManyFabrics")
    assert "1 fabric: f7." in ready.message


@pytest.mark.parametrize(
    ("spec", "reason"), [({}, "QueueInactive"), ({"endsAt": "2020-01-01T00:00:00Z"}, "AsDeclared")]
)
def test_a_stopped_queue_is_a_fault_only_while_the_pool_is_open(spec, reason):
    world = World(node("gpu-0"), burst_pool(queue={"kueue": {}}, **spec), kueue=KUEUE_VERSIONS[0])
    states = dict.fromkeys(world.plan.queues[0].objects(), QueueState(True))
    world.given["queue_states"] = states | {("LocalQueue", "research", "training"): QueueState(False, "", True)}
    assert world.settle()["training"].status.condition(Type.QUEUE_READY).reason == reason


def test_additions_to_a_queue_outlive_a_new_limit_fabric_and_gpu_resource():
    live = rendered(QUEUE, "ClusterQueue")[1]
    rdma, licences = {"name": "rdma/ib", "nominalQuota": "4"}, {"coveredResources": ["licence"], "flavors": []}
    [group] = live["spec"]["resourceGroups"]
    group["coveredResources"].append("rdma/ib")
    group["flavors"][0]["resources"].append(rdma)
    group["flavors"].append({"name": "spot", "resources": [dict(each) for each in group["flavors"][0]["resources"]]})
    quotas(live)["bulkhead-t.a"]["cpu"]["borrowingLimit"] = "100"
    live["spec"] |= {"fairSharing": {"weight": "2"}, "resourceGroups": [group, licences]}
    live["spec"]["preemption"] = {"withinClusterQueue": "Never", "borrowWithinCohort": {"maxPriorityThreshold": 5}}

    flavors = (*QUEUE.flavors, Flavor("bulkhead-t.b", "b", 8))
    wanted = rendered(replace(QUEUE, resource="amd.com/gpu", flavors=flavors, teams=(("research", 2),)), "ClusterQueue")
    merged = with_additions(wanted[1], body_of(live))

    spec, found = merged["spec"], quotas(merged)
    assert list(found) == ["bulkhead-t.a", "bulkhead-t.b", "spot"]
    covered = ["amd.com/gpu", "cpu", "memory", "ephemeral-storage", "rdma/ib"]
    assert all(list(each) == covered and each["rdma/ib"] == rdma for each in found.values())
    assert [found["bulkhead-t.a"][each]["borrowingLimit"] for each in covered[:2]] == ["2", "100"]
    assert (spec["fairSharing"], spec["resourceGroups"][1]) == ({"weight": "2"}, licences)
    assert spec["preemption"]["withinClusterQueue"] == "LowerPriority"
    assert spec["preemption"]["borrowWithinCohort"] == {"policy": "LowerPriority", "maxPriorityThreshold": 5}
    assert with_additions(wanted[1], body_of(merged)) == merged


def test_a_flavor_keeps_added_labels_and_tolerations_but_not_a_former_fabric_label():
    [live], [wanted] = (rendered(each, "ResourceFlavor") for each in (QUEUE, replace(QUEUE, fabric_label="rail")))
    live["spec"]["nodeLabels"]["disk"] = "ssd"
    live["spec"]["tolerations"].append({"key": "spot", "operator": "Exists"})
    spec = with_additions(wanted, body_of(live))["spec"]
    assert spec["nodeLabels"] == {names.POOL: "t", "rail": "a", "disk": "ssd"}
    assert spec["tolerations"] == live["spec"]["tolerations"]


@pytest.mark.parametrize(
    ("stored", "kept"), [({}, 999), ({"maxPriorityThreshold": 5000}, 999), ({"maxPriorityThreshold": 0}, 0)]
)
def test_no_job_may_evict_another_teams_must_finish_work_whatever_threshold_was_stored(stored, kept):
    wanted = rendered(QUEUE, "ClusterQueue")[1]
    live = wanted | {
        "spec": wanted["spec"] | {"preemption": {"borrowWithinCohort": {"policy": "LowerPriority"} | stored}}
    }
    borrowing = with_additions(wanted, body_of(live))["spec"]["preemption"]["borrowWithinCohort"]
    assert borrowing["maxPriorityThreshold"] == kept < names.PRIORITIES[names.MUST_FINISH_CLASS]
