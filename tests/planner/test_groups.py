"""Replicas that span nodes: exclusive topology, and the places that keep a replica within one fabric."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from bulkhead.api import names
from bulkhead.planner.demand.peak import Demand, Shape
from bulkhead.planner.records import groups
from bulkhead.planner.records.controllers import Strategy, Surge
from bulkhead.scheduling.model import AffinityTerm, Constraints
from bulkhead.scheduling.selectors import Requirement
from tests.planner import builders as make
from tests.planner.world import World

BY_FABRIC = {"fabricLabel": "fabric"}


def fabrics(**sizes):
    return [node for name, size in sizes.items() for node in make.fleet(size, prefix=name, fabric=name, zone=name)]


def lws(replicas, size=2, name="big", *, exclusive="fabric", surge=0, namespace="serving"):
    made = make.deployment(name, replicas, kind="LeaderWorkerSet", namespace=namespace)
    return replace(made, pods_per_replica=size, exclusive_topology=exclusive, strategy=Strategy(Surge(surge)))


def group(index, *nodes, exclusive=True):
    """One replica's pods on these nodes, as LeaderWorkerSet's webhook and controller leave them."""
    key, ours = f"key-{index}", ("serving",)
    own = Requirement(groups.GROUP_KEY, "In", (key,))
    others = (Requirement(groups.GROUP_KEY, "Exists"), own._replace(operator="NotIn"))
    leader = Constraints(
        affinity=(AffinityTerm("fabric", (own,), ours),), anti_affinity=(AffinityTerm("fabric", others, ours),)
    )
    worker = Constraints(node_affinity=(((Requirement("fabric", "In", (nodes[0][0],)),),),))
    return [
        make.serving(
            f"big-{index}-{position}" if position else f"big-{index}",
            on=node,
            controller="LeaderWorkerSet/big",
            labels=((groups.GROUP_KEY, key), (groups.WORKER_INDEX, str(position))),
            constraints=(worker if position else leader) if exclusive else Constraints(),
        )
        for position, node in enumerate(nodes)
    ]


def held(world):
    return sorted(Counter(name[0] for name in world.held()).values(), reverse=True)


def sizes(world):
    return {name: int(node.managed.replica_size) for name, node in world.nodes.items() if node.managed.replica_size}


def discovering(failover=make.NO_FAILOVER, **spec):
    return make.discovering(most=256, failover=failover, **spec)


ROOMY = {"a": 6, "b": 6, "c": 6, "d": 6}
NODES_BY_DOMAIN = {
    "a domain for each replica, and training keeps the rest": ([lws(2)], make.NO_FAILOVER, ROOMY, [2, 2]),
    "without exclusive topology they share one": ([lws(2, exclusive="")], make.NO_FAILOVER, {"a": 6}, [4]),
    "surge needs a domain of its own": ([lws(1, surge=1)], make.NO_FAILOVER, ROOMY, [2, 2]),
    "a leader without GPUs and one worker": ([lws(3, 1)], make.NO_FAILOVER, ROOMY, [1, 1, 1]),
    "a spare node beside the only replica": ([lws(1, 4)], {}, ROOMY, [5]),
    "a spare node in each domain, if that is less": ([lws(2, 4)], {}, ROOMY, [5, 5]),
    "a spare domain, if that is less": ([lws(3)], {}, ROOMY, [2, 2, 2, 2]),
    "a spare domain, if the domains are full": ([lws(1)], {}, {"a": 2, "b": 2, "c": 2}, [2, 2]),
    "a spare replica needs a domain": ([lws(1)], {"unit": "Replica"}, ROOMY, [2, 2]),
    "a spare zone": ([lws(2)], {"unit": "Zone"}, ROOMY, [2, 2, 2]),
    "a domain that is too small is left alone": ([lws(1, 3)], make.NO_FAILOVER, {"a": 2, "b": 3, "c": 1}, [3]),
    "two sets keep apart": ([lws(1), lws(1, 3, "other")], make.NO_FAILOVER, ROOMY, [3, 2]),
    "a set that is not exclusive keeps out": (
        [lws(1), lws(1, 3, "plain", exclusive="")],
        make.NO_FAILOVER,
        {"a": 6, "b": 3},
        [3, 2],
    ),
    "a Deployment may share the domain": ([lws(1), make.deployment("small", 2)], make.NO_FAILOVER, {"a": 6}, [4]),
}


@pytest.mark.parametrize(("workloads", "failover", "fleet", "expected"), NODES_BY_DOMAIN.values(), ids=NODES_BY_DOMAIN)
def test_the_nodes_that_exclusive_topology_takes(workloads, failover, fleet, expected):
    world = World(fabrics(**fleet), discovering(failover), make.burst_pool(), *workloads)
    assert held(world) == expected
    assert world.condition("chat", "FailoverReady").status == "True"
    assert len(world.held("training")) == sum(fleet.values()) - sum(held(world))


def test_sets_of_two_namespaces_may_share_a_domain():
    chat = discovering(namespaces=["serving", "other"])
    assert held(World(fabrics(a=6), chat, lws(1), lws(1, namespace="other"))) == [4]


def test_a_declared_workload_learns_that_it_is_exclusive():
    chat = make.reservation(make.workload(2, 16, "llm", podsPerReplica=2), failover=make.NO_FAILOVER)
    world = World(fabrics(a=4, b=4), chat)
    assert held(world) == [4]
    assert held(world.add(lws(2)).wait("5s")) == [2, 2]


def test_each_workload_keeps_to_its_own_topology_key():
    racks = [make.node(f"{zone}-{n}", zone=zone, fabric=f"{zone}{n // 2}") for zone in "ab" for n in range(4)]
    ray = make.deployment("ray", 1, kind="RayCluster", pods_per_replica=2)
    world = World(racks, discovering(nodes=BY_FABRIC), lws(2, exclusive=names.ZONE), ray)
    assert held(world) == [4, 2]


def test_too_few_domains_are_a_shortfall_and_take_no_node_that_would_be_of_no_use():
    world = World(fabrics(a=8), discovering(), make.burst_pool(), lws(2))
    assert held(world) == [2]
    assert "Short of 16 GPUs" in world.says("chat")
    assert "A replica of big takes a whole fabric" in world.says("chat")


def test_the_worst_zone_to_lose_need_not_be_the_largest():
    """Zone c has the most GPUs, and leaves two whole replicas. Zone a leaves one."""
    chat = make.reservation(make.workload(2, 16, podsPerReplica=2), nodes=BY_FABRIC, failover={"unit": "Zone"})
    fleet = Counter(Shape(8, zone, fabric) for zone, fabric in ("ax", "bx", "ay", "by", "cy", "cy"))
    assert Demand.of(chat.spec).missing_after_failure(fleet) == 16


def running(failover, fleet, *placed, replicas=1, surge=0, **spec):
    pods = [pod for index, nodes in enumerate(placed) for pod in group(index, *nodes)]
    return World(fabrics(**fleet), *pods, lws(replicas, surge=surge), discovering(failover, **spec), mutation="v1")


@pytest.mark.parametrize("failover", [{}, {"unit": "Replica"}, {"unit": "Zone"}], ids=str)
def test_failover_is_ready_with_a_running_replica_and_its_surge(failover):
    world = running(failover, {"a": 6, "b": 2, "c": 2}, ("a-0", "a-1"), surge=1).wait("5m")
    assert held(world) == [2, 2, 2]
    assert world.says("chat", "FailoverReady").startswith("True")


def test_a_spare_domain_that_another_group_occupies_is_no_spare():
    world = running({}, {"a": 2, "b": 3}, ("a-0", "a-1"))
    assert world.says("chat", "FailoverReady").startswith("True")
    stranger = make.pod("leader", "serving", 0, "b-2", labels=((groups.GROUP_KEY, "another"),))
    assert world.add(stranger).says("chat", "FailoverReady").startswith("False NoSpare")


def test_an_idle_domain_is_lent_whole_and_the_spare_domain_is_not():
    pods = group(0, "a-0", "a-1")
    chat = discovering({}, lending=make.lending(maxGpus=64))
    world = World(fabrics(a=2, b=2, c=2), *pods, lws(1, surge=1), chat, make.burst_pool(), mutation="v1")
    assert world["chat"].status.lendable_gpus == 16
    world.lend(make.borrow(gpus=16))
    [lent] = {name[0] for name in world.lent()}
    assert world.says("chat", "FailoverReady").startswith("True")
    assert [name[0] for name, size in sizes(world).items() if size] == sorted({"a", "b", "c"} - {lent})


def test_the_places_are_whole_replicas_and_a_broken_one_has_none():
    chat = make.reservation(
        make.workload(3, 16, "big", podsPerReplica=2), make.workload(1, 8), nodes=BY_FABRIC, failover=make.NO_FAILOVER
    )
    world = World(fabrics(a=5, b=2), *group(0, "b-1", "b-0", exclusive=False), chat, mutation="v1")
    assert sizes(world) == {"a-0": 2, "a-1": 0, "a-2": 2, "a-3": 0, "b-1": 2, "b-0": 0}
    world.change("b-0", ready=False)
    assert sizes(world) == {"a-0": 2, "a-1": 0, "a-2": 2, "a-3": 0}
    assert not sizes(world.edit("chat", nodes={}))


@pytest.mark.parametrize("nodes", [("a-2",), ("a-2", "a-1"), ("a-0", "a-3")], ids=str)
def test_no_label_moves_while_a_replica_starts(nodes):
    """The scheduler may be placing the next leader by the labels that it saw before."""
    chat = make.reservation(make.workload(2, 16, "big", podsPerReplica=2), nodes=BY_FABRIC, failover=make.NO_FAILOVER)
    world = World(fabrics(a=4), chat, mutation="v1")
    before = sizes(world)
    assert sizes(world.add(*group(0, *nodes, exclusive=False))) == before == {"a-0": 2, "a-1": 0, "a-2": 2, "a-3": 0}


@pytest.mark.parametrize("seed", range(20))
def test_on_any_fleet_the_labels_come_to_rest_and_only_where_a_replica_fits(seed):
    chance = random.Random(seed)
    fleet = {name: chance.randint(1, 6) for name in "abcde"}
    shapes = [(chance.randint(1, 3), chance.randint(2, 4), name, chance.choice(["fabric", ""])) for name in ("x", "y")]
    workloads = [lws(replicas, size, name, exclusive=key) for replicas, size, name, key in shapes]
    failover = chance.choice([{}, make.NO_FAILOVER, {"unit": "Replica"}, {"unit": "Zone"}])
    world = World(
        fabrics(**fleet), discovering(failover, nodes=BY_FABRIC), make.burst_pool(), *workloads, mutation="v1"
    )
    for down in (None, chance.choice(sorted(world.nodes))):
        if down:
            world.change(down, ready=False)
        labelled = sizes(world.wait("5m"))
        for fabric in fleet:
            there = [size for name, size in labelled.items() if name[0] == fabric]
            assert sum(there) == len(there)
        assert down not in labelled
        assert labelled or world["chat"].status.shortfall_gpus


def test_each_size_of_replica_has_places_of_its_own():
    world = World(fabrics(a=4, b=2), discovering(), lws(1, 4), lws(1, 2, "other"))
    assert {name: size for name, size in sizes(world).items() if size} == {"a-0": 4, "b-0": 2}


def test_status_names_a_leader_that_has_led_its_workers_into_a_dead_end():
    world = running(make.NO_FAILOVER, {"a": 1, "b": 2}, ("a-0",))
    world.put(replace(group(0, "a-0", "")[1], pool="nowhere", unschedulable=True))
    said = world.settle().says("chat", "TopologyHeld")
    assert said.startswith("False LeaderMisplaced")
    assert "b has enough: `kubectl delete pod -n serving big-0`" in said


def test_leaders_with_no_gpu_are_let_in_only_as_far_as_domains_have_room_for_their_workers():
    """The reservation's node in a is of no use to a replica."""
    leaders = [
        replace(group(index, "a-0")[0], node="", requests={}, pool=None, tolerations=(), unschedulable=True, gated=True)
        for index in range(2)
    ]
    world = World(fabrics(a=1, b=2), make.serving("small", on="a-0"), discovering(), lws(2), mutation="v1")

    def let_in():
        [room] = world.admission.exclusive_rooms
        return room.replicas, [leader.name for leader in leaders if world.pods[leader.name].tolerations]

    world.add(*leaders)
    assert let_in() == (1, ["big-0"])
    world.add(fabrics(c=2))
    assert let_in() == (2, ["big-0", "big-1"])


UNLABELLED = [make.serving(f"big-{n}", on=f"a-{n}") for n in range(2)]
TOPOLOGY = {
    "together": (group(0, "a-0", "a-1", exclusive=False), "v1", "True AsDeclared"),
    "split": (group(0, "a-0", "b-1", exclusive=False), "v1", "False ReplicaSplit: The replica of serving/big-0 runs"),
    "no mutation": (group(0, "a-0", "a-1", exclusive=False), None, "no mutating admission policies"),
    "no mutation, but exclusive topology": (group(0, "a-0", "a-1"), None, "True AsDeclared"),
    "pods that name no replica": (UNLABELLED, "v1", "do not say which replica they belong to"),
}


@pytest.mark.parametrize(("pods", "mutation", "expected"), TOPOLOGY.values(), ids=TOPOLOGY)
def test_status_says_where_a_fabric_is_not_held(pods, mutation, expected):
    chat = make.reservation(make.workload(2, 16, "big", podsPerReplica=2), nodes=BY_FABRIC, failover=make.NO_FAILOVER)
    assert expected in World(fabrics(a=2, b=2), *pods, chat, mutation=mutation).says("chat", "TopologyHeld")


def test_a_reservation_with_no_topology_has_neither_the_condition_nor_the_labels():
    world = World(fabrics(a=2, b=2), make.reservation(make.workload(1, 16, podsPerReplica=2)))
    assert (world.condition("chat", "TopologyHeld"), sizes(world)) == (None, {})
