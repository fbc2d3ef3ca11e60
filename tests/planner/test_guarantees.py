"""What each team owns in Kueue. e2e/test_real_kueue.py shows what Kueue does with it."""

import random
from dataclasses import replace

import pytest
from kubernetes.utils import parse_quantity
from pydantic import ValidationError

from bulkhead.api import names
from bulkhead.api.conditions import Type
from bulkhead.kube.client.kinds import KUEUE_VERSIONS
from bulkhead.planner.allocation.assignment import allocate
from bulkhead.planner.limits.queues import queues
from bulkhead.planner.records.admission import Loan
from bulkhead.render import objects
from tests.planner.builders import burst_pool, fleet, node, reservation, team, training, workload
from tests.planner.world import World

QUEUED = {"queue": {"kueue": {}}}


def guaranteed(namespace, gpus, most=64, must_finish=0):
    return team(namespace, most, must_finish) | {"guaranteedGpus": gpus}


def world_of(fabrics, *teams):
    nodes = [made for fabric, size in fabrics.items() for made in fleet(size, prefix=fabric, fabric=fabric)]
    pool = burst_pool(*teams, nodes={"fabricLabel": "fabric"}, **QUEUED)
    return World(nodes, pool, kueue=KUEUE_VERSIONS[0], namespaces=frozenset(entry["namespace"] for entry in teams))


def must_finish(name, namespace, on):
    return replace(training(name, 8, on), namespace=namespace, priority_class=names.MUST_FINISH_CLASS)


def cluster_queues(world):
    """By team, or "" for the pool's own queue: by fabric, in order, the quota of each resource."""
    return {
        queue["metadata"]["name"].partition(".")[2]: {
            flavor["name"].partition(".")[2]: {quota["name"]: quota for quota in flavor["resources"]}
            for flavor in queue["spec"]["resourceGroups"][0]["flavors"]
        }
        for queue in objects.queues(world.plan)
        if queue["kind"] == "ClusterQueue"
    }


def owned(world):
    return {
        owner: gpus
        for owner, flavors in cluster_queues(world).items()
        if (gpus := {fabric: n for fabric, quotas in flavors.items() if (n := int(quotas[names.GPU]["nominalQuota"]))})
    }


@pytest.mark.parametrize("queue", [{}, {"queue": {"kueue": {"flavorsOnly": True}}}])
@pytest.mark.parametrize("field", ["teams", "teamSelectors"])
def test_a_guarantee_needs_bulkheads_queues(queue, field):
    selector = {"namespaceSelector": {"matchLabels": {"a": "b"}}, "maxGpus": 8, "guaranteedGpus": 8}
    with pytest.raises(ValidationError, match="guaranteedGpus is kept by Kueue's queues"):
        burst_pool(**{field: [guaranteed("a", 8) if field == "teams" else selector]} | queue)


CASES = {
    "the rest is the pool's": ({"x": 4}, {"a": 16, "b": 0}, {"a": {"x": 16}, "": {"x": 16}}),
    "too much is cut alike": ({"x": 3}, {"a": 32, "b": 16}, {"a": {"x": 16}, "b": {"x": 8}}),
    "each on one fabric": ({"x": 1, "y": 2}, {"a": 8, "b": 16}, {"a": {"x": 8}, "b": {"y": 16}}),
    "split only if none holds it": ({"x": 1, "y": 2}, {"a": 20}, {"a": {"x": 4, "y": 16}, "": {"x": 4}}),
    "no nodes": ({}, {"a": 8}, {}),
}


@pytest.mark.parametrize(("fabrics", "guarantees", "expected"), CASES.values(), ids=CASES)
def test_guarantees_are_placed_on_fabrics(fabrics, guarantees, expected):
    world = world_of(fabrics, *(guaranteed(*entry) for entry in guarantees.items()))
    assert owned(world) == expected
    unmet = sum(guarantees.values()) > 8 * sum(fabrics.values())
    assert (world["training"].status.condition(Type.QUEUE_READY).reason == "GuaranteesUnmet") == unmet


def test_a_team_tries_its_own_fabric_first_and_keeps_it_when_another_grows():
    world = world_of({"x": 1, "y": 2, "z": 2}, guaranteed("a", 16))
    assert list(cluster_queues(world)["a"]) == ["y", "x", "z"]
    assert owned(world.add(fleet(4, prefix="more", fabric="z")))["a"] == {"y": 16}


def test_running_must_finish_work_is_owned_where_it_runs_and_comes_before_anothers_guarantee():
    world = world_of({"x": 1, "y": 2}, guaranteed("a", 16), team("b", 64, 16))
    assert owned(world.add(must_finish("first", "b", "x-0"))) == {"a": {"y": 16}, "b": {"x": 8}}
    assert owned(world.add(must_finish("second", "b", "y-0"))) == {"a": {"y": 8}, "b": {"x": 8, "y": 8}}
    assert "lacks 8 GPUs" in world["training"].status.condition(Type.QUEUE_READY).message
    assert owned(world.delete("first", "second")) == {"a": {"y": 16}, "": {"x": 8}}


def test_a_teams_must_finish_work_counts_towards_its_own_guarantee():
    world = world_of({"x": 4}, guaranteed("a", 16, must_finish=8)).add(must_finish("first", "a", "x-3"))
    assert owned(world)["a"] == {"x": 16}


@pytest.mark.parametrize("seed", range(40))
def test_the_queues_own_exactly_the_pool_and_no_team_passes_its_limit(seed):
    dice = random.Random(seed)
    fabrics = {fabric: dice.randint(1, 4) for fabric in "xyz"[: dice.randint(1, 3)]}
    limits = {name: dice.randint(8, 60) for name in "abcde"[: dice.randint(1, 5)]}
    wanted = {name: dice.randint(1, most) for name, most in limits.items()}
    world = world_of(fabrics, *(guaranteed(name, wanted[name], most, 8) for name, most in limits.items()))
    busy = dice.sample(sorted(world.nodes), dice.randint(0, min(len(world.nodes), len(limits))))
    running = dict(zip(limits, busy, strict=False))
    found = owned(world.add(*(must_finish(name, name, on) for name, on in running.items())))

    assert {fabric: sum(gpus.get(fabric, 0) for gpus in found.values()) for fabric in fabrics} == {
        fabric: 8 * size for fabric, size in fabrics.items()
    }
    assert all(found[name][on[0]] >= 8 for name, on in running.items())
    if world["training"].status.holds(Type.QUEUE_READY):
        assert all(sum(found[name].values()) == max(gpus, 8 * (name in running)) for name, gpus in wanted.items())
    for name, most in limits.items():
        for quotas in cluster_queues(world)[name].values():
            gpus = int(quotas[names.GPU]["nominalQuota"])
            assert gpus + int(quotas[names.GPU]["borrowingLimit"]) == most
            assert parse_quantity(quotas["memory"]["nominalQuota"]) >= gpus * 2**40


def sizes_with_a_loan(*things):
    """The pool has one node of fabric x. It is lent one more, and one of a fabric that it lacks."""
    pool = burst_pool(nodes={"fabricLabel": "fabric", "selector": {"matchLabels": {"own": "yes"}}}, **QUEUED)
    nodes = [node("own", fabric="x", labels={"own": "yes"}), node("lent", fabric="x"), node("far", fabric="y")]
    world = World(nodes, pool, kueue=KUEUE_VERSIONS[0]).add(training("full", 8)).add(*things)
    cluster = world.plan.cluster
    loan = Loan("1", "research", "idle", "chat", names.GPU, ("lent", "far"), 16, world.now, 1, 1, burst_pool="training")
    [queue] = queues(cluster, allocate(cluster).pools, [loan])
    return {flavor.fabric: flavor.gpus for flavor in queue.flavors}


def test_a_loan_to_the_pool_adds_to_its_cohort_except_while_work_that_cannot_use_it_waits():
    assert sizes_with_a_loan() == {"x": 16}
    assert sizes_with_a_loan(replace(training("next", 8), priority_class=names.TROUGH_CLASS)) == {"x": 16}
    assert sizes_with_a_loan(training("next", 8)) == {"x": 8}


def test_work_that_finishes_on_a_reserved_node_keeps_its_quota_and_stays_owned():
    pool = burst_pool(team(must_finish=24), guaranteed("vision", 8), **QUEUED)
    world = World(fleet(4), reservation(workload(1, 8)), pool, kueue=KUEUE_VERSIONS[0])
    world.add([training(f"job-{n}", 4, f"gpu-{n}", priority_class=names.MUST_FINISH_CLASS) for n in (2, 3)])
    [taken] = world.wait("1m").edit("chat", workloads=[workload(2, 8)]).wait("1s").status("chat").finishing

    [queue] = world.plan.queues
    assert (queue.flavors[0].gpus, queue.guarantees.owned["research"]) == (12, {"": 8})
    [queue] = world.delete(taken.name.replace("gpu", "job")).plan.queues
    assert (queue.flavors[0].gpus, queue.guarantees.owned["research"]) == (8, {"": 4})
