"""Reserved nodes that drift or expire. `Karpenter` launches, drains and expires nodes as the real one does."""

import random
from dataclasses import replace
from datetime import timedelta
from itertools import count

import pytest

from bulkhead.api import names
from bulkhead.api.base import parse_duration
from bulkhead.kube.parse.node_claims import node_claim
from bulkhead.planner.records.node_claims import NodeClaim
from bulkhead.planner.records.node_fields import AUTOSCALER_ANNOTATIONS, DO_NOT_DISRUPT, LAST_RESORT
from bulkhead.planner.records.pods import UNBOUND
from bulkhead.scheduling.model import Constraints
from bulkhead.scheduling.selectors import HOSTNAME, Requirement
from tests.planner.builders import (
    MONDAY_NOON,
    borrow,
    borrower,
    burst_pool,
    deployment,
    discovering,
    lending,
    node,
    replicas,
    reservation,
    serving,
    team,
    training,
    workload,
)
from tests.planner.world import World

MONTH = timedelta(hours=720)
ASKS = {"provisioning": {"maxNodes": 30}}


def launched(name, at=MONDAY_NOON, life=MONTH, **more):
    return [
        node(name, labels={HOSTNAME: name}, created=at, **more),
        NodeClaim(name, name, name, at, life and at + life),
    ]


def chat(*more, serves=2, life=MONTH, **spec):
    """Two replicas on a and b, and the spare c."""
    world = World([launched(name, life=life) for name in "abc"], reservation(**spec), karpenter=True)
    return world.add([serving(f"model-{name}", on=name) for name in "ab"[:serves]], *more)


def drift(world, *nodes):
    return world.add([replace(world.node_claims[name], drifted_since=world.now) for name in nodes])


def released(world):
    unprotected = {name for name in world.held() if DO_NOT_DISRUPT not in world.managed(name).autoscaler_annotations}
    return sorted(unprotected)


def deleted(world):
    return [name for name, claim in world.node_claims.items() if claim.deleting and name in world.nodes]


def asked(world):
    return sum(bool(pod.placeholder_of) for pod in world.pods.values())


class Karpenter:
    def __init__(self, world, life=MONTH):
        self.world, self.life, self.launches, self.expired, self._numbers = world, life, 0, [], count()

    def turn(self):
        world = self.world
        for name in list(world.nodes):
            claim = world.node_claims[name]
            self.expired += [name] if claim.expires_at and claim.expires_at <= world.now else []
            if world.nodes[name].leaving:
                self._drain(name)
            elif claim.deleting or name in self.expired or (claim.drifted_since and name in released(world)):
                world.put(replace(claim, deleting=True), replace(world.nodes[name], leaving=True))
        for pod in [pod for pod in world.pods.values() if pod.placeholder_of and pod.unschedulable]:
            self.launches += 1
            zones = [r.values[0] for r in pod.constraints.node_affinity[0][0] if r.key == names.ZONE]
            world.put(launched(f"new-{next(self._numbers)}", world.now, self.life, zone=next(iter(zones), None)))

    def _drain(self, name):
        pods = [pod for pod in self.world.pods.values() if pod.node == name]
        self.world.put([replace(pod, node=UNBOUND) for pod in pods])
        if not pods:
            self.world.put_deletion(name)


def test_a_drifted_node_is_released_only_once_its_successor_is_reserved():
    world = drift(chat(**ASKS), "a", "b", "c")
    assert (asked(world), released(world), world.condition("chat").status) == (1, [], "True")
    assert world.says("chat", "Renewed").startswith("False Renewing: Has 3 nodes due. a has drifted. It needs one more")
    assert [(entry.name, entry.cause, entry.started_at) for entry in world.status("chat").renewal] == [
        ("a", "Drift", MONDAY_NOON),
        ("b", "Drift", None),
        ("c", "Drift", None),
    ]
    world.wait("5m").add(launched("d", world.now))
    assert (asked(world), world.held(), released(world), deleted(world)) == (0, [*"abcd"], ["a"], [])
    assert LAST_RESORT not in world.managed("d").taints, "Karpenter must see room for the pods of a"
    assert (world.status("chat").spare_nodes, world.evicted) == (("c",), [])
    assert "RenewalBlocked" in world.wait("2h").says("chat", "Renewed")
    assert "kubectl describe nodeclaim a" in world.says("chat", "Renewed")


def test_nodes_that_expire_together_begin_early_enough_for_all():
    world = chat(**ASKS)
    assert "True AsDeclared: No node is due. The next is a, at 2027-02-03T04:00:00Z" in world.says("chat", "Renewed")
    assert asked(world.wait("711h59m")) == 0
    assert (asked(world.wait("1m")), deleted(world)) == (1, [])
    assert deleted(world.add(launched("d", world.now))) == ["a"]


@pytest.mark.parametrize("seed", range(24))
def test_each_node_is_renewed_once_and_a_failure_could_be_absorbed_throughout(seed):
    chance = random.Random(seed)
    gpus, number = chance.choice([2, 4, 8]), chance.randint(1, 6)
    life = chance.choice([None, timedelta(hours=6), timedelta(hours=30)])
    world = World(reservation(workload(number, gpus), provisioning={"maxNodes": 30, "gpusPerNode": 8}), karpenter=True)
    karpenter = Karpenter(world, life)
    karpenter.turn()
    world.settle().add(burst_pool(), [serving(f"model-{index}", gpus) for index in range(chance.randint(0, number))])
    first, karpenter.life = set(world.nodes), MONTH
    world.wait("3h" if life == timedelta(hours=6) else "14h") if life else drift(world, *first)
    while first & world.nodes.keys():
        karpenter.turn()
        world.crash_after = world.writes + chance.randrange(8)
        world.settle().wait("8m")
        assert world.condition("chat", "FailoverReady").status == "True", world.says("chat", "FailoverReady")
        assert len([name for name in released(world) if any(p.node == name for p in world.pods.values())]) <= 1
        assert len([each for each in world.nodes.values() if not each.leaving]) <= len(first) + 1
        assert world.now < MONDAY_NOON + timedelta(hours=30)
    assert (karpenter.launches, karpenter.expired, world.evicted) == (2 * len(first), [], [])
    assert (len(world.held()), released(world), asked(world)) == (len(first), [], 0)
    assert world.says("chat", "Renewed").startswith("True")


@pytest.mark.parametrize(
    ("spec", "why"),
    [({}, "set spec.provisioning, or add a node"), ({"provisioning": {"maxNodes": 0}}, "provisioning.maxNodes allows")],
)
def test_a_renewal_that_cannot_get_its_node_says_so_and_releases_nothing(spec, why):
    world = drift(chat(**spec), "a").wait("720h")
    assert world.says("chat", "Renewed").startswith("False RenewalBlocked")
    assert why in world.says("chat", "Renewed")
    assert (released(world), deleted(world), asked(world)) == ([], [], 0)


SUCCESSORS = {
    "a fresh one": (launched("d"), True),
    "one that never expires": (launched("d", life=None), True),
    "a smaller one": (launched("d", gpus=4), False),
    "one that is not ready": (launched("d", ready=False), False),
    "one that has drifted": ([node("d"), NodeClaim("d", "d", "d", MONDAY_NOON, drifted_since=MONDAY_NOON)], False),
    "one that is about to expire": (launched("d", MONDAY_NOON - MONTH + timedelta(hours=3)), False),
    "one that nothing would make up for": ([node("d")], False),
    "one with training": ([*launched("d"), training("run", on="d")], False),
}


@pytest.mark.parametrize(("things", "taken"), SUCCESSORS.values(), ids=SUCCESSORS)
def test_which_node_of_a_burst_pool_takes_a_drifted_ones_place(things, taken):
    world = drift(chat(burst_pool()).add(things), "a").wait("3h")
    assert ("d" in world.held(), released(world), world.evicted) == (taken, ["a"] if taken else [], [])


def test_training_gives_up_a_node_only_when_expiry_is_near_and_may_finish_there():
    world = chat(burst_pool()).add(node("d"), training("run", on="d"))
    assert world.wait("713h").held() == [*"abc"]
    assert (world.wait("1h1m").held(), deleted(world), world.evicted) == ([*"abcd"], ["a"], [])


def test_the_release_waits_for_ready_replicas_until_time_is_short():
    model = deployment("model", 2, ready=1)
    world = World([launched(name) for name in "abc"], discovering(**ASKS), model, replicas(model), karpenter=True)
    world.wait("712h").add(launched("d", world.now))
    assert (released(world), deleted(world)) == ([], [])
    assert "Waits for every replica of Deployment serving/model to be ready" in world.says("chat", "Renewed")
    assert deleted(world.wait("2h")) == ["a"]


def test_renewals_that_begin_late_share_the_time_that_is_left():
    """As after an upgrade, or an outage of the operator: four hours for three nodes, and a turn to spare."""
    model = deployment("model", 2, ready=1)
    world = World([launched(name) for name in "abc"], discovering(**ASKS), model, replicas(model), karpenter=True)
    world.add(burst_pool()).add(node("busy"), training("run", on="busy"))
    world.now += timedelta(hours=716)
    assert (asked(world.settle().wait("10m")), world.held("training")) == (1, ["busy"])
    assert deleted(world.add(launched("d", world.now)).wait("49m")) == []
    assert (deleted(world.wait("1m")), world.held("training")) == (["a"], ["busy"])


@pytest.mark.parametrize("kind", ["node_affinity", "volume_affinity"])
def test_a_successor_is_where_the_old_nodes_pods_can_run(kind):
    def tied(name, zone):
        in_zone = Constraints(**{kind: (((Requirement(names.ZONE, "In", (zone,)),),),)})
        return serving(f"model-{name}", on=name, constraints=in_zone)

    nodes = launched("a", zone="x"), launched("b", zone="y"), launched("c", zone="y")
    world = World(*nodes, reservation(**ASKS), tied("a", "x"), tied("b", "y"), karpenter=True).wait("711h")
    assert deleted(world.add(launched("elsewhere", world.now, zone="y")).wait("1h")) == []
    Karpenter(world).turn()
    assert (deleted(world.settle()), world.nodes["new-0"].labels[names.ZONE]) == (["a"], "x")


def test_a_failure_during_a_renewal_takes_the_old_node_back():
    world = drift(chat(**ASKS).wait("1h"), "a")
    assert released(world.add(launched("d", world.now)).wait("20m")) == ["a"]
    assert "a" not in released(world.change("c", ready=False))
    assert (asked(world.wait("10m")), "a" in released(world)) == (1, False)


def test_a_drift_that_karpenter_does_not_act_on_gives_way_to_an_expiry():
    world = World(launched("a", life=None), launched("b"), launched("c", life=None), reservation(**ASKS))
    drift(world.add(serving("model-0", on="a"), serving("model-1", on="b")), "a").add(launched("d", life=None))
    assert released(world) == ["a"]
    assert (released(world.wait("716h")), deleted(world), asked(world)) == (["b"], ["b"], 0)


def test_a_node_that_somebody_else_protects_is_left_to_drift():
    world = chat(**ASKS, life=None)
    world.mark("a", state=replace(world.managed("a").state, own_annotations=()))
    assert (asked(drift(world, "a")), world.condition("chat", "Renewed")) == (0, None)


def test_a_teams_loan_outlasts_drift_and_is_recalled_for_expiry():
    world = chat(burst_pool(), serves=1, lending=lending(), **ASKS).wait("700h")
    loan = world.lend(borrow(duration="4h"))
    [lent] = world.lent()
    drift(world.add(borrower("tune", loan)), lent)
    assert (asked(world), world.lent()) == (0, [lent])
    assert f"Waits for the borrow research/finetune to give {lent} back" in world.says("chat", "Renewed")

    world.add(replace(world.node_claims[lent], expires_at=world.now + timedelta(hours=3)), launched("d", world.now))
    assert (world.evictions(), deleted(world)) == ({"tune": "Reclaim"}, [])
    assert deleted(world.wait("5m")) == [lent]


def test_the_successor_is_not_lent_before_the_old_nodes_pods_have_moved():
    world = drift(chat(burst_pool(), lending=lending(), **ASKS), "a").add(launched("d"))
    assert (released(world), world.status("chat").lendable_gpus) == (["a"], 0)


def test_a_reservation_in_warn_mode_renews_nothing():
    world = drift(chat(mode="Warn", **ASKS), "a").add(launched("d")).wait("719h")
    assert (world.held(), deleted(world), asked(world)) == ([*"abc"], [], 0)


def test_a_node_is_protected_for_as_long_as_must_finish_work_runs_on_it():
    world = World(node("a"), node("b"), burst_pool(team(must_finish=8)))
    thesis = training("thesis", 2, on="a", priority_class=names.MUST_FINISH_CLASS)
    world.add(thesis, training("sweep", on="b"), training("cpu", 0, on="b", priority_class=names.MUST_FINISH_CLASS))
    assert [world.managed(name).autoscaler_annotations for name in "ab"] == [AUTOSCALER_ANNOTATIONS, set()]
    world.mark("a", state=None)
    assert not world.delete("thesis").managed("a").autoscaler_annotations


@pytest.mark.parametrize(
    ("expire_after", "life"), [("720h0m0s", "720h"), ("1h30m", "90m"), ("Never", None), ("9" * 400 + "h", None)]
)
def test_a_node_claims_expiry(expire_after, life):
    metadata = {"name": "a", "creationTimestamp": "2027-01-04T12:00:00Z"}
    raw = {"metadata": metadata, "spec": {"expireAfter": expire_after}}
    assert node_claim(raw) is None
    assert node_claim(raw | {"status": {"nodeName": "a"}}).expires_at == (life and MONDAY_NOON + parse_duration(life))
