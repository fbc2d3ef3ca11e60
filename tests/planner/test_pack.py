"""The halves and the scale-down order of `placement: Pack`."""

from bulkhead.api import names
from tests.planner.builders import burst_pool, fleet, overflowing, reservation, serving, workload
from tests.planner.world import World

REPLICA = {"owner_kind": "ReplicaSet"}


def packed(*pods):
    overflow = {"burstPool": "training", "maxGpus": 8}
    return World(fleet(6), reservation(workload(16, 2), placement="Pack", overflow=overflow), burst_pool()).add(*pods)


def replicas(*counts, name="model", **fields):
    return [
        serving(f"{name}-{node}{n}", 2, f"gpu-{node}", **REPLICA | fields)
        for node, count in enumerate(counts)
        for n in range(count)
    ]


def order(world):
    ranked = [pod for pod in world.pods.values() if pod.workload == "model" and pod.deletion_cost]
    return [int(pod.node[-1]) for pod in sorted(ranked, key=lambda pod: pod.deletion_cost)]


def test_the_halves_stay_even_and_leave_out_the_spare():
    world = packed()
    assert [world.managed(name).half for name in world.nodes] == ["a", "b", "a", "b", None, None]
    world.edit("chat", workloads=[workload(8, 2)]).delete("gpu-1").wait("1m")
    assert sorted(filter(None, (world.managed(name).half for name in world.nodes))) == ["a", "b"]


def test_scale_down_takes_overflow_then_the_emptiest_nodes_and_keeps_two():
    world = packed(replicas(3, 4, 1), overflowing("model-over", 2, "gpu-5", priority=1_000_000, **REPLICA))
    assert order(world) == [5, 2, 0, 0, 1, 1, 1, 0, 1]
    assert all((names.PACKED, "true") in pod.labels for pod in world.pods.values())


def test_a_node_that_another_workload_holds_anyway_is_left_last():
    assert order(packed(replicas(1, 3, 4), replicas(1, name="other")))[:3] == [1, 1, 1]


def test_a_users_own_spread_or_cost_wins():
    assert order(packed(replicas(2, 1, spreads=True))) == []
    world = packed(replicas(2, 1)).change("model-00", deletion_cost=7)
    assert [pod.deletion_cost for pod in world.pods.values()] == [7, None, None]


def test_leaving_pack_removes_the_costs_and_the_halves():
    world = packed(replicas(2, 1)).edit("chat", placement="Unchanged")
    assert (order(world), {world.managed(name).half for name in world.nodes}) == ([], {None})
