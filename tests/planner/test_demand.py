"""How many nodes a spec needs."""

import random
from collections import Counter
from itertools import combinations, product

import pytest

from bulkhead.errors import BulkheadError
from bulkhead.planner.borrows.node_totals import Sums
from bulkhead.planner.demand.peak import Demand, Shape, nodes_needed
from tests.planner.builders import NO_FAILOVER, fleet, node, reservation, workload
from tests.planner.world import World

REPLICA, ZONE = {"unit": "Replica"}, {"unit": "Zone"}
FABRIC = {"fabricLabel": "fabric"}

NODES_OF_EIGHT = {
    "one replica and a spare": ([workload(1, 8)], {}, 2),
    "no failover keeps no spare": ([workload(3, 4)], NO_FAILOVER, 2),
    "the spare is a whole node even beside half a free one": ([workload(3, 4)], {}, 3),
    "two nodes may fail at once": ([workload(4, 4)], {"count": 2}, 4),
    "a guard model tips it over": ([workload(4, 4), workload(1, 1, role="Guard")], {}, 4),
    "silent loads fill the gaps": ([workload(3, 4), workload(2, 1, role="Eval"), workload(1, 2, role="Canary")], {}, 3),
    "a surge replica is reserved": ([workload(2, 8, maxSurge=1)], {}, 4),
    "pods of five strand three GPUs each": ([workload(3, 5)], NO_FAILOVER, 3),
    "pods of three use the stranded GPUs": ([workload(3, 5), workload(3, 3)], NO_FAILOVER, 3),
    "a replica across two nodes": ([workload(1, 16, podsPerReplica=2)], {}, 3),
    "a spare replica fits in the gap": ([workload(3, 4)], REPLICA, 2),
    "a spare replica is the largest one": ([workload(1, 16, podsPerReplica=2), workload(8, 1)], REPLICA, 5),
    "one zone of three": ([workload(4, 8)], ZONE, 6),
    "two zones of three": ([workload(2, 8)], ZONE | {"count": 2}, 6),
    "scaled to zero": ([workload(0, 8)], {}, 0),
    "a hundred replicas": ([workload(100, 4)], {}, 51),
}


@pytest.mark.parametrize(("workloads", "failover", "nodes"), NODES_OF_EIGHT.values(), ids=NODES_OF_EIGHT)
def test_the_planner_takes_the_nodes_that_sizing_promises(workloads, failover, nodes):
    chat = reservation(*workloads, failover=failover)
    world = World([fleet(20, prefix=zone, zone=zone) for zone in "abc"], chat)
    assert len(world.held()) == nodes_needed(chat.spec, 8) == nodes
    assert world.condition("chat").status == world.condition("chat", "FailoverReady").status == "True"


def test_status_sums_the_peak_and_the_silent_loads():
    chat = reservation(workload(3, 4, maxSurge=1), workload(2, 1, role="Guard"), workload(1, 2, role="Embedding"))
    status = World(fleet(5), chat).status("chat")
    assert (status.required_gpus, status.silent_gpus, status.gpus) == (20, 4, 32)


MIXED = {
    "small nodes need a smaller spare": ([workload(2, 2)], [8, 8, 2, 2, 2], [2, 2, 2]),
    "large nodes where they are fewer GPUs in all": ([workload(8, 1)], [8, 8, 6, 6, 6], [8, 8]),
    "nodes too small for the pod are left": ([workload(1, 8)], [4, 4, 8, 4, 8], [8, 8]),
    "the loss of the largest is covered": ([workload(3, 4)], [8, 4, 4, 4], [4, 4, 4, 8]),
    "each pod finds its size": ([workload(1, 8), workload(1, 2)], [8, 8, 8, 2], [2, 8, 8]),
}


@pytest.mark.parametrize(("workloads", "sizes", "taken"), MIXED.values(), ids=MIXED)
def test_mixed_node_sizes(workloads, sizes, taken):
    world = World([node(f"gpu-{index}", size) for index, size in enumerate(sizes)], reservation(*workloads))
    assert sorted(sizes[int(name[4:])] for name in world.held()) == taken
    assert world.status("chat").shortfall_gpus == 0


def test_a_multi_node_replica_and_its_spare_share_a_fabric():
    chat = reservation(workload(1, 16, podsPerReplica=2), nodes=FABRIC)
    world = World(fleet(2, prefix="a", fabric="a"), fleet(3, prefix="b", fabric="b"), fleet(4), chat)
    assert world.held() == ["b-0", "b-1", "b-2"]


def test_with_no_room_for_a_spare_in_the_fabric_a_second_fabric_stands_by():
    chat = reservation(workload(1, 16, podsPerReplica=2), nodes=FABRIC)
    world = World(fleet(2, prefix="a", fabric="a"), fleet(2, prefix="b", fabric="b"), node("c-0", fabric="c"), chat)
    assert world.held() == ["a-0", "a-1", "b-0", "b-1"]
    assert world.status("chat").spare_nodes in (("a-0", "a-1"), ("b-0", "b-1"))


def test_the_odd_node_of_each_fabric_is_left():
    chat = reservation(workload(20, 16, podsPerReplica=2), nodes=FABRIC, failover=NO_FAILOVER)
    world = World([fleet(5, prefix=f"rack{rack}", fabric=f"rack{rack}") for rack in range(12)], chat)
    assert sorted(Counter(name.split("-")[0] for name in world.held()).values()) == [4] * 10


def test_each_zone_has_working_nodes_and_spares():
    world = World([fleet(4, prefix=zone, zone=zone) for zone in "ab"], reservation(failover=ZONE))
    assert [name[0] for name in world.held()] == ["a", "a", "b", "b"]
    assert [name[0] for name in world.status("chat").spare_nodes] == ["a", "b"]


def test_a_zone_is_whatever_the_topology_key_names():
    racks = [node(f"gpu-{index}", zone="a", labels={"rack": str(index // 2)}) for index in range(4)]
    world = World(racks, reservation(workload(1, 8), failover=ZONE | {"topologyKey": "rack"}))
    assert world.held() == ["gpu-0", "gpu-2"]


@pytest.mark.parametrize(
    ("spec", "advice"),
    [(reservation(workload(1, 16)), "podsPerReplica"), (reservation(failover=ZONE | {"count": 3}), "more zones")],
)
def test_sizing_refuses_what_no_number_of_nodes_could_hold(spec, advice):
    with pytest.raises(BulkheadError, match=advice):
        nodes_needed(spec.spec, 8)


def fits(nodes, pods):
    """By trying every placement."""
    if not pods:
        return True
    options = {free: index for index, free in enumerate(nodes) if free >= pods[0]}
    return any(fits([*nodes[:i], free - pods[0], *nodes[i + 1 :]], pods[1:]) for free, i in options.items())


@pytest.mark.parametrize("sizes", [(1, 2, 4, 8), (1, 2, 3, 5, 6)], ids=["exact", "never too few"])
def test_packing_against_exhaustive_search(sizes):
    chance = random.Random(1)
    for _ in range(300):
        nodes = chance.choices(range(9), k=4)
        pods = sorted(chance.choices(sizes, k=chance.randint(1, 6)), reverse=True)
        demand = Demand.of(reservation(*(workload(number, size) for size, number in Counter(pods).items())).spec)
        packed, possible = not demand.missing(Counter(map(Shape, nodes))), fits(nodes, pods)
        assert packed == possible if 8 in sizes else packed <= possible, (nodes, pods)


def test_a_fleet_said_to_survive_a_failure_survives_every_one():
    chance, survivors = random.Random(2), 0
    for _ in range(300):
        failures, nodes = chance.randint(1, 2), chance.choices((2, 4, 6, 8), k=5)
        pods = sorted(chance.choices((1, 2, 3, 4, 8), k=chance.randint(1, 4)), reverse=True)
        workloads = [workload(number, size) for size, number in Counter(pods).items()]
        demand = Demand.of(reservation(*workloads, failover={"count": failures}).spec)
        if not demand.missing_after_failure(Counter(map(Shape, nodes))):
            survivors += 1
            assert all(fits(list(left), pods) for left in combinations(nodes, 5 - failures)), (nodes, pods)
    assert survivors > 50


def test_sums_of_whole_nodes_against_exhaustive_search():
    chance = random.Random(3)
    for _ in range(200):
        nodes = Counter(chance.choices((1, 2, 4, 7, 8), k=chance.randint(0, 9)))
        limit, asked = chance.randrange(50), chance.randint(1, 40)
        picks = product(*(range(0, size * number + 1, size) for size, number in nodes.items()))
        totals = {total for total in map(sum, picks) if total <= limit}
        sums = Sums(nodes, limit)
        assert sums.most == max(totals)
        assert sums.at_least(asked) <= nodes
        assert sum(sums.at_least(asked).elements()) == min((each for each in totals if each >= asked), default=0)
