"""Nobody else can take serving's room: not a namespace of the same reservation, nor one that is in no pool."""

import random
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest

from bulkhead.api import names
from bulkhead.planner.records.controllers import Strategy, Surge
from bulkhead.planner.records.node_fields import ManagedNodeFields
from tests.planner.builders import (
    NO_FAILOVER,
    autoscaler,
    burst_pool,
    deployment,
    discovering,
    fleet,
    pod,
    replicas,
    reservation,
    serving,
    tolerating,
    training,
    workload,
)
from tests.planner.world import World

PINNED = ManagedNodeFields(pool="chat")
GREEDY, QUIET = deployment("greedy", 1, namespace="a"), deployment("quiet", 1, namespace="b")


def shared(nodes=8, **spec):
    """Each of two namespaces runs one replica, and `b` may scale to two."""
    pool = discovering(**{"most": 40, "namespaces": ["a", "b"]} | spec)
    world = World(fleet(nodes), pool, burst_pool(), GREEDY, QUIET, autoscaler(QUIET, 2))
    return world.add(replicas(GREEDY, namespace="a"), replicas(QUIET, namespace="b"))


def grown(world):
    return world.add(replace(GREEDY, replicas=30), autoscaler(GREEDY, 30)).wait("1m")


def reserved(world):
    found = Counter()
    for entry in world.status("chat").workloads:
        found[entry.namespace] += entry.reserved * entry.gpus_per_pod
    return +found


def quotas(world):
    return {
        key[0]: hard[f"requests.{names.GPU}"] for key, hard in world.counted.items() if key[1] == names.SERVING_CLASS
    }


def test_a_namespace_that_grows_past_max_gpus_gets_only_what_is_left_and_not_the_spare():
    world = shared()
    assert quotas(world) == {"a": 8 + 8, "b": 16 + 8}
    assert (reserved(grown(world)), quotas(world)) == ({"a": 24, "b": 16}, {"a": 24, "b": 16 + 8})
    assert world.says("chat", "DemandCovered").startswith("False MaxGpusReached")


def test_where_nodes_are_short_the_newer_demand_waits_for_them():
    world = grown(shared(nodes=4, most=64))
    assert (reserved(world), quotas(world)) == ({"a": 48, "b": 16}, {"a": 16, "b": 16})
    assert quotas(world.add(fleet(1, prefix="new")).wait("1m")) == {"a": 24, "b": 16}


def test_a_limit_is_shared_in_the_same_way():
    assert quotas(grown(shared(limit={"maxGpus": 32}))) == {"a": 16, "b": 16}


def test_the_namespace_that_grew_may_use_the_overflow():
    world = grown(shared(overflow={"burstPool": "training", "maxGpus": 16}))
    assert quotas(world) == {"a": 24 + 16, "b": 16 + 8 + 16}


def test_a_workload_that_is_deleted_keeps_its_room_from_the_neighbour_until_shrink_after():
    world = grown(shared())
    del world.controllers[QUIET.key]
    assert reserved(world.delete("quiet-0").wait("29m")) == {"a": 24, "b": 16}
    assert reserved(world.add(deployment("renamed", 2, namespace="b")).wait("1h")) == {"a": 24, "b": 16}
    del world.controllers["b", "Deployment/renamed"]
    assert reserved(world.settle().wait("31m")) == {"a": 40}
    assert (quotas(world)["a"] >= 3 * 40, world.status("chat").shrink) == (True, None)


def test_a_status_from_before_shares_does_not_keep_what_a_neighbour_took():
    world = grown(shared())
    taken = [entry.but(reserved=5 * (entry.namespace == "a")) for entry in world.status("chat").workloads]
    world._sign("chat", workloads=taken, shares=())
    assert reserved(world.settle()) == {"a": 32, "b": 8}


def test_the_quota_of_a_namespace_at_its_share_leaves_room_for_replacements():
    world = grown(shared())
    assert quotas(world.change(world.pods["greedy-0"].node, ready=False))["a"] == 24 + 8


@pytest.mark.parametrize(("wanted", "room"), [(3, 24 + 8), (30, 24)])
def test_a_terminating_pod_makes_no_room_for_a_controller_that_would_keep_it(wanted, room):
    world = grown(shared()).add(replace(GREEDY, replicas=wanted))
    leaving = replace(world.pods["greedy-0"], deletion_timestamp=world.now + timedelta(minutes=10))
    assert quotas(world.add(leaving))["a"] == room


def test_failover_ready_says_that_a_namespace_at_its_share_needs_the_operator():
    world = grown(shared())
    assert world.says("chat", "FailoverReady").startswith("True AsDeclared")
    world.add(replace(GREEDY, replicas=3), replicas(GREEDY, 3, namespace="a")[1:]).wait("1m")
    assert world.says("chat", "FailoverReady").startswith("True NeedsOperator")
    assert "spec.discovery.maxGpus" in world.condition("chat", "FailoverReady").message


@pytest.mark.parametrize("sizing", [{"discovery": {"maxGpus": 64}}, {"workloads": [workload(2, 1)]}], ids=str)
def test_a_second_reservation_gives_a_namespace_no_way_into_its_neighbours_share(sizing):
    small = reservation(name="small", namespaces=["a"], nodes={"products": ["L4"]}, **sizing)
    embedder = deployment("embedder", 2, 1, namespace="a", template={"pool": "small"})
    world = World(
        fleet(8), fleet(3, 4, "l4", product="L4"), small, burst_pool(), GREEDY, QUIET, embedder, autoscaler(QUIET, 2)
    )
    world.add(discovering(most=40, namespaces=["a", "b"], nodes={"products": ["H100"]}, precedence=1))
    world.add(replicas(GREEDY, namespace="a"), replicas(QUIET, namespace="b"))
    world.add(replicas(embedder, namespace="a", pool="small", tolerations=tolerating("small"))).wait("1m")
    assert quotas(world)["a"] == 8 + 8 + world.status("small").gpus
    assert quotas(grown(world)) == {"a": 24 + 2, "b": 16 + 8}
    assert quotas(world.add(replace(embedder, replicas=3)).wait("1m"))["a"] == 24 + 3
    assert quotas(world.change(world.pods["greedy-0"].node, ready=False))["a"] == 24 + 3 + 8


def test_where_only_waiting_pods_bring_nodes_the_quota_lets_them_wait():
    pool = discovering(most=40, namespaces=["a", "b"], failover=NO_FAILOVER)
    world = World(fleet(2, managed=PINNED), pool, GREEDY, QUIET)
    world.add(replicas(GREEDY, namespace="a"), replicas(QUIET, namespace="b"))
    assert quotas(grown(world)) == {"a": 32, "b": 8}


def test_a_rollout_gets_its_surge_while_it_lasts():
    world, rolling = shared(failover=NO_FAILOVER), Strategy(Surge(2), Surge(1))
    assert quotas(world.add(replace(QUIET, replicas=2, strategy=rolling)))["b"] == 16
    assert quotas(world.add(replace(QUIET, replicas=2, strategy=rolling, rolling_out=True)))["b"] == 32


def test_pods_with_no_controller_are_admitted_a_node_at_a_time_up_to_max_gpus():
    world = shared(namespaces=["a", "b", "bare"], failover=NO_FAILOVER)
    seen = [quotas(world)["bare"]]
    seen += [quotas(world.add(serving(f"bare-{n}", namespace="bare")).wait("1m"))["bare"] for n in range(2)]
    assert seen == [8, 16, 16]


def test_pods_that_no_node_would_run_use_none_of_the_share():
    wide = deployment("wide", 2, 16, namespace="b")
    assert quotas(shared().add(wide, replicas(wide, namespace="b")))["b"] == 16 + 8 + 32


@pytest.mark.parametrize("seed", range(40))
def test_whoever_grows_the_others_keep_their_replicas_and_the_gpus_for_them(seed):
    """Each plan is made from what is stored, as after a restart. The quotas before a change are a dead operator's."""
    chance = random.Random(seed)
    spaces = [f"team-{number}" for number in range(chance.randint(2, 4))]
    models = [
        deployment(f"model-{number}", chance.randint(1, 2), chance.choice([1, 2, 4, 8]), namespace=namespace)
        for number, namespace in enumerate((*spaces, *chance.choices(spaces, k=2)))
    ]
    ceilings = [autoscaler(model, model.replicas + chance.randint(0, 2)) for model in models]
    peak = sum(
        ceiling.max_replicas * model.pod.gpus(names.GPU) for model, ceiling in zip(models, ceilings, strict=True)
    )
    pool = discovering(most=peak + chance.choice([0, 3, 16, 200]), namespaces=spaces, failover={"count": seed % 2})
    world = World(fleet(-(-peak // 8) + chance.randint(1, 4)), pool, burst_pool(), models, ceilings)
    world.add([replicas(model, namespace=model.pod.namespace) for model in models])
    promised = reserved(world)
    assert promised.total() == peak

    for model in chance.sample(models, 3):
        before, others = reserved(world), set(spaces) - {model.pod.namespace}
        room = sum(promised[name] for name in others)
        assert quotas(world)[model.pod.namespace] + room <= world.status("chat").gpus
        wanted = chance.choice([model.replicas, 30, 3000])
        world.add(replace(model, replicas=wanted), autoscaler(model, max(30, wanted))).wait(chance.choice(["1m", "2h"]))
        assert all(reserved(world)[name] >= before[name] for name in others)
        assert all(quotas(world)[name] >= promised[name] for name in spaces)
        assert quotas(world)[model.pod.namespace] + room <= world.status("chat").gpus
        assert reserved(world).total() <= pool.spec.discovery.max_gpus


@pytest.mark.parametrize(
    ("squatter", "heals"),
    [
        (lambda on: pod(f"bound-{on}", "stranger", 1, on), True),
        (lambda on: training(f"left-{on}", 1, on, namespace="stranger"), False),
    ],
    ids=["it came past the taint", "its team has left the pool"],
)
def test_a_pod_of_a_namespace_in_no_pool_on_each_burst_node(squatter, heals):
    world = World(fleet(4), reservation(workload(1, 8)), burst_pool()).wait("1m")
    world.add([squatter(name) for name in world.held("training")]).delete(world.held()[0]).wait("5m")
    assert world.status("chat").holds("Filled") is heals
