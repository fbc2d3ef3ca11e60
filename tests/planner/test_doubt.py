"""Doubt evicts nobody, and a drain costs as little as it can."""

from bulkhead.api import names
from bulkhead.planner.records.actions import NodeAction
from bulkhead.planner.records.evictions import Cause
from tests.planner.builders import AT_ONCE, NO_FAILOVER, burst_pool, fleet, reservation, serving, training, workload
from tests.planner.world import World

H100 = {"products": ["H100"]}


def at_work(**spec):
    """Serving on gpu-0, the spare gpu-1, and training on gpu-2 and gpu-3."""
    world = World(fleet(4), reservation(workload(1, 8), healing={"after": "60s"} | AT_ONCE, **spec), burst_pool(**spec))
    return world.add(serving("chat-0"), training("cheap", 1, "gpu-2"), training("dear", 8, "gpu-3"))


def resize(world, name, gpus):
    return world.change(name, capacity={names.GPU: gpus}, allocatable={names.GPU: gpus})


def test_a_product_label_that_goes_for_less_than_the_healing_delay_moves_nothing():
    world = at_work(nodes=H100)
    labels = world.nodes["gpu-0"].labels
    for name in world.nodes:
        world.change(name, labels={})
    assert world.wait("59s").says("chat", "FailoverReady").startswith("False NoSpare: The labels or the count")
    for name in world.nodes:
        world.change(name, labels=labels)

    assert (world.wait("1h").evicted, world.held(), world.held("training")) == (
        [],
        ["gpu-0", "gpu-1"],
        ["gpu-2", "gpu-3"],
    )
    assert world.says("chat", "FailoverReady").startswith("True")


def test_a_product_label_that_stays_away_is_an_outage():
    world = at_work(nodes=H100).change("gpu-1", labels={})
    assert world.wait("59s").evicted == []
    assert world.wait("1s").evictions() == {"cheap": Cause.DRAIN}


def test_a_node_that_was_released_for_its_labels_stays_released():
    world = at_work(nodes=H100).change("gpu-1", labels={names.GPU_PRODUCT: "A100"}).wait("1h")
    assert world.held() == ["gpu-0", "gpu-2"]
    assert not [each for each in world.changes if each.step is NodeAction.REPAIR]


def test_time_slicing_that_is_switched_on_and_off_leaves_the_node_as_it_was():
    world = resize(resize(at_work(), "gpu-1", 32).wait("30s"), "gpu-1", 8).wait("1h")
    assert (world.evicted, world.status("chat").spare_nodes, world.managed("gpu-1").state.gpus) == ([], ("gpu-1",), 8)


def test_a_node_that_was_sliced_for_long_is_whole_again_afterwards():
    world = World(fleet(2), reservation(workload(1, 8))).add(serving("chat-0"))
    resize(resize(world, "gpu-1", 32).wait("1h"), "gpu-1", 8).wait("1h")
    assert (world.says("chat")[:4], world.says("chat", "FailoverReady")[:4]) == ("True", "True")


def test_a_node_whose_label_cannot_be_changed_is_passed_over_and_named():
    world = at_work()
    world.locked = {"gpu-2"}
    world.delete("gpu-1").wait("5m")

    assert (world.evictions(), world.held()) == ({"dear": Cause.DRAIN}, ["gpu-0", "gpu-3"])
    assert not [each for each in world.changes if each.step is NodeAction.CLOSE and each.node.name == "gpu-2"]
    assert "cannot be changed: gpu-2 (the label is set by the node pool)" in world.says("chat", "Filled")


def test_a_node_that_is_locked_during_its_drain_is_opened_again():
    world = at_work().delete("gpu-1")
    world.locked = {"gpu-2"}
    assert (world.wait("5m").held(), world.managed("gpu-2").state.moving_since) == (["gpu-0", "gpu-3"], None)


def test_a_pod_that_the_watch_has_yet_to_report_holds_up_the_swap():
    world = at_work().delete("cheap", "gpu-1")
    world.unseen = {"late"}
    world.add(training("late", 1, "gpu-2")).wait("5s")
    assert (world.held(), world.evictions()) == (["gpu-0"], {"late": Cause.DRAIN})


def with_jobs(*pods):
    return World(
        fleet(len(pods) + 1), reservation(workload(1, 8), failover=NO_FAILOVER, healing=AT_ONCE), burst_pool()
    ).add(list(pods))


def test_one_pod_of_a_gang_costs_the_whole_job():
    gang = [training(f"gang-{n}", 2, f"gpu-{n}", gang="Job/gang") for n in range(1, 7)]
    world = with_jobs(*gang, training("alone", 8, "gpu-7"))
    assert world.edit("chat", workloads=[workload(2, 8)]).evictions() == {"alone": Cause.DRAIN}


def test_several_nodes_come_from_one_job_before_one_each_from_several():
    pods = [training(f"job{n % 3}-{n}", 8, f"gpu-{n}", gang=f"Job/job{n % 3}") for n in range(1, 10)]
    evicted = with_jobs(*pods).edit("chat", workloads=[workload(4, 8)]).evictions()
    assert (len(evicted), len({name.partition("-")[0] for name in evicted})) == (3, 1)
