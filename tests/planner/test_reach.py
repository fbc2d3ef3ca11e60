"""Pods that a pool's taint would strand: those with no GPU, and serving on GPUs that no reservation can hold."""

from dataclasses import replace

import pytest

from bulkhead.api import names
from bulkhead.planner.records.snapshot import UNMEASURED
from bulkhead.scheduling.model import AffinityTerm, Constraints
from bulkhead.scheduling.selectors import HOSTNAME, Requirement
from tests.planner.builders import NO_FAILOVER, burst_pool, node, pod, reservation, serving, training, workload
from tests.planner.world import World


def machines(*wanted, **more):
    return [node(name, labels={HOSTNAME: name}, machine={**UNMEASURED, "cpu": 100}, **more) for name in wanted]


def needing(key, value):
    return {"constraints": Constraints(node_affinity=(((Requirement(key, "In", (value,)),),),))}


def cpus(number):
    return {"machine": (("cpu", number),)}


GROUP = AffinityTerm(HOSTNAME, (Requirement("group", "In", ("0",)),), ("serving",))
LEADER = {"labels": (("group", "0"),), "constraints": Constraints(affinity=(GROUP,))}
LARGE = cpus(60) | {"priority": 1_000_000}
LET_INTO = {
    "a router": (pod("p", "serving", 0, **cpus(10)), ["chat"]),
    "one that a replica can preempt": (pod("p", "serving", 0, **cpus(60)), ["chat"]),
    "one that would take the spare's room for good": (pod("p", "serving", 0, **LARGE), ["training"]),
    "the same, as a group's leader": (pod("p", "serving", 0, owner_kind="StatefulSet", **LARGE, **LEADER), ["chat"]),
    "one that is tied to a burst node": (pod("p", "serving", 0, **needing(HOSTNAME, "c")), ["training"]),
    "one that no node could run": (pod("p", "serving", 0, **cpus(101)), []),
    "a team's": (pod("p", "research", 0), ["training"]),
    "a team's that is tied to a reserved node": (pod("p", "research", 0, **needing(HOSTNAME, "a")), []),
    "a team's that outranks must-finish work": (pod("p", "research", 0, priority=5000), []),
    "a stranger's": (pod("p", "web", 0), []),
}


@pytest.mark.parametrize(("waiting", "pools"), LET_INTO.values(), ids=LET_INTO)
def test_a_pod_with_no_gpu_is_let_into_one_pool(waiting, pools):
    world = World(machines("a", "b", "c"), reservation(workload(1, 8)), burst_pool(), serving("m-0", **cpus(50)))
    world.add(waiting)
    assert [toleration.value for toleration in world.pods["p"].tolerations] == pools


def test_a_flood_of_pods_with_no_gpu_stops_short_of_a_replicas_room():
    chat = reservation(workload(1, 8))
    world = World(machines("a", "b"), chat, burst_pool(), machines("c"), serving("m-0", **cpus(50)))
    world.add([pod(f"etl-{number}", "serving", 0, priority=1_000_000, **cpus(20)) for number in range(5)])
    assert [world.pods[f"etl-{number}"].tolerations[0].value for number in range(5)] == 2 * ["chat"] + 3 * ["training"]


class CountsCpus(World):
    def _fits(self, pod, node):
        there = (pod, *(other for other in self.pods.values() if other.node == node.name))
        return super()._fits(pod, node) and sum(dict(other.machine).get("cpu", 0) for other in there) <= 100


def with_a_full_cpu_node(*things):
    full = machines("cpu", gpus=0), pod("site", "web", 0, "cpu", **cpus(100))
    return CountsCpus(machines("a", "b"), *full, burst_pool(), *things)


def let_in(world):
    return sorted(name for name, found in world.pods.items() if found.tolerations and not found.requests)


def test_batch_work_gives_an_autoscaler_time_to_add_a_cpu_node_and_a_router_does_not():
    world = with_a_full_cpu_node(reservation(workload(1, 8), failover=NO_FAILOVER))
    world.add(pod("team", "research", 0, **cpus(1)), pod("router", "serving", 0, **cpus(1)))
    world.add(pod("job", "serving", 0, owner_kind="Job", **cpus(1)))
    assert let_in(world.wait("4m")) == ["router"]
    assert let_in(world.wait("2m")) == ["job", "router", "team"]


def test_a_teams_flood_of_pods_with_no_gpu_leaves_no_backlog_and_gives_way_to_training():
    world = with_a_full_cpu_node()
    world.add([pod(f"etl-{number}", "research", 0, **cpus(60)) for number in range(9)]).wait("6m")
    assert let_in(world) == ["etl-0", "etl-1"]

    world.add(training("tune", **cpus(90))).delete("etl-0")
    assert (world.pods["tune"].node, let_in(world)) == ("a", ["etl-1"])
    assert world.delete("tune").pods["etl-2"].node == "a"


def test_small_pods_with_no_gpu_do_not_keep_a_node_from_training_that_waits_for_its_cpus():
    world = with_a_full_cpu_node()
    world.add([pod(f"etl-{number:02}", "research", 0, **cpus(25)) for number in range(12)]).wait("6m")
    first = [name for name in let_in(world) if world.pods[name].node == "a"]
    world.add(training("tune", **cpus(90)))
    for name in first:
        world.delete(name)
    assert world.pods["tune"].node == "a"


def test_a_pool_on_demand_takes_no_pod_without_a_gpu():
    world = World(machines("a"), burst_pool(onDemand={"afterWaiting": "1m"}, owner="finops"))
    assert world.add(pod("p", "research", 0)).wait("5m").pods["p"].tolerations == ()


class Choosy(World):
    def _fits(self, waiting, candidate):
        wants_l4 = waiting.constraints.node_affinity
        return super()._fits(waiting, candidate) and (not wants_l4 or candidate.name.startswith("l4"))


def test_no_node_is_given_back_while_a_namespace_in_no_pool_waits_to_take_it():
    chat = reservation(workload(1, 8), nodes={"products": ["H100"]}, failover=NO_FAILOVER)
    world = Choosy(machines("h100"), machines("l4-0", "l4-1", gpus=4, product="L4"), chat, burst_pool())
    on_l4 = needing(names.GPU_PRODUCT, "L4")
    world.add([pod(f"miner-{number}", "stranger", 1, **on_l4) for number in range(8)])
    world.add(pod("embedder", "serving", 4, **on_l4), pod("eval", "serving", 1, priority=-1, **on_l4)).wait("1h")
    assert world.held("training") == ["l4-0", "l4-1"]
    assert {name: found.node for name, found in world.pods.items() if found.node} == {"embedder": "l4-0"}
    assert world.says("training", "Tainted").startswith("True")


def test_one_full_node_stops_taking_training_until_the_model_fits_and_nothing_is_evicted():
    chat = reservation(workload(1, 8), nodes={"products": ["H100"]}, failover=NO_FAILOVER)
    world = Choosy(machines("h100"), machines("l4-0", "l4-1", gpus=4, product="L4"), chat, burst_pool())
    world.add([training(f"job-{number}", 2) for number in range(6)])
    world.add(model := pod("embedder", "serving", 4, **needing(names.GPU_PRODUCT, "L4")))
    assert (world.held("training"), world.condition("chat", "WorkloadsFit")) == (["l4-1"], None)

    world.delete("job-0").delete("job-1")
    assert (world.pods["embedder"].node, world.held("training"), world.evicted) == ("l4-0", ["l4-1"], [])
    world.delete("embedder")
    assert world.pods["job-4"].node == "l4-0"

    world.add(replace(model, priority=-1))
    assert world.held("training") == ["l4-0", "l4-1"]  # A pod that yields closes no node.
