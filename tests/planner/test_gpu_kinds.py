"""One unit of a GPU resource is not like another: slices, memory and products, under labels that lag or vanish."""

from dataclasses import replace

import pytest

from bulkhead.api import names
from bulkhead.api.conditions import Reason
from bulkhead.api.nodes import NodeChoice
from bulkhead.planner.records.node_fields import LAST_RESORT, ManagedNodeFields
from bulkhead.planner.records.pods import Readiness
from bulkhead.planner.state.gpu_labels import gpu_of
from bulkhead.scheduling.gpus import Gpu
from tests.planner.builders import (
    AT_ONCE,
    MONDAY_NOON,
    borrow,
    burst_pool,
    deployment,
    lending,
    node,
    replicas,
    reservation,
    serving,
    training,
    workload,
)
from tests.planner.world import World


def discovered(**labels):
    return {f"{names.GPU}.{key.replace('_', '-')}": str(value) for key, value in labels.items()}


def big(name):
    return node(name, product="H100", labels=discovered(count=8, memory=81559))


def small(name):
    return node(name, product="A100", labels=discovered(count=8, memory=40960))


MIXED, MIG = {"nvidia.com/mig.strategy": "mixed"}, "nvidia.com/mig-1g.5gb"
READINGS = {
    "whole": (8, discovered(product="H100", count=8, replicas=1, memory=81559), "H100 with 80 GiB"),
    "only the count tells": (12, discovered(product="A10G", count=1, replicas=1), "A10G, shared 12 ways"),
    "only Karpenter's count tells": (4, {"karpenter.k8s.aws/instance-gpu-count": "1"}, "GPU, shared 4 ways"),
    "labels that still say shared": (8, discovered(product="T4-SHARED", count=8, replicas=4), "T4"),
    "shared, with the plugin down": (0, discovered(product="T4-SHARED", count=8, replicas=4), "T4, shared 4 ways"),
    "a count that missed a card": (8, discovered(product="T4", count=7), "T4"),
    "MPS, and no number": (8, discovered(product="T4", sharing_strategy="mps"), "T4, shared"),
    "MIG single": (56, discovered(product="A100-80GB-MIG-1g.10gb", count=56), "A100-80GB MIG 1g.10gb"),
    "half split, half shared": (8, discovered(product="A30-SHARED", count=8, replicas=2) | MIXED, "A30, shared 2 ways"),
    "memory in the name": (8, discovered(product="A100-SXM4-40GB"), "A100-SXM4-40GB with 40 GiB"),
    "nonsense": (8, discovered(count="many", memory="1.5", replicas=0), "GPU"),
}


@pytest.mark.parametrize(("gpus", "labels", "words"), READINGS.values(), ids=READINGS)
def test_what_a_node_says_of_its_gpus(gpus, labels, words):
    assert str(gpu_of(node("n", gpus, None, labels=labels), NodeChoice())) == words


def test_renamed_and_mig_resources_are_read_from_their_own_labels():
    labels = discovered(product="A100", count=2, memory=40960) | {f"{MIG}.memory": "4864", f"{MIG}.count": "7"}
    for resource, gpus, expected in (
        (f"{names.GPU}.shared", 8, Gpu("A100", 40960, 4)),
        (MIG, 7, Gpu("A100", 4864, 1, "1g.5gb")),
    ):
        assert gpu_of(node("n", gpus, resource=resource, labels=labels), NodeChoice(resource=resource)) == expected


COMPARISONS = {
    "more memory": (Gpu("H200", 143771), Gpu("H100", 81559), True),
    "less memory": (Gpu("A100", 40960), Gpu("L40S", 46068), False),
    "the same card with ECC on": (Gpu("A10", 23028), Gpu("A10", 24564), True),
    "a large slice for a small card": (Gpu("H100", 40192, 1, "3g.40gb"), Gpu("L4", 23034), False),
    "a card for a slice": (Gpu("L4", 23034), Gpu("A100", 9856, 1, "1g.10gb"), True),
    "shared for whole": (Gpu("H100", 81559, 2), Gpu("L4", 23034), False),
    "shared among more": (Gpu("L4", 23034, 8), Gpu("L4", 23034, 4), False),
    "shared among more, of a larger card": (Gpu("H100", 81559, 8), Gpu("L4", 23034, 4), True),
    "another product, and no memory": (Gpu("L4"), Gpu("H100", 81559), False),
    "the same product, and no memory": (Gpu("H100"), Gpu("H100", 81559), True),
    "nothing known": (Gpu(), Gpu("H100", 81559), True),
}


@pytest.mark.parametrize(("spare", "replica", "counts"), COMPARISONS.values(), ids=COMPARISONS)
def test_whether_one_gpu_stands_in_for_another(spare, replica, counts):
    assert spare.is_at_least(replica) is counts


def sliced(name):
    return node(name, 12, "A10G", labels=discovered(count=1, replicas=1))


def test_twelve_slices_of_one_card_are_not_reserved_as_twelve_gpus():
    world = World(sliced("a"), sliced("b"), reservation(workload(2, 1)))
    assert world.held() == []
    assert "a, b (A10G, shared 12 ways: spec.nodes asks for whole GPUs)" in world.says("chat")
    asking = {"selector": {"matchExpressions": [{"key": f"{names.GPU}.replicas", "operator": "Exists"}]}}
    assert world.edit("chat", nodes=asking).held() == ["a", "b"]


def test_members_that_turn_out_to_be_sliced_stay_while_nothing_replaces_them():
    world = World(node("a", 12, "A10G"), node("b", 12, "A10G"), reservation(workload(2, 1)), burst_pool())
    world.add(serving("chat-0", 1))
    for name in "ab":
        world.change(name, labels=sliced(name).labels)
    assert world.wait("1h").says("chat").startswith("False Shortfall")
    assert world.held() == ["a", "b"]


def serving_on_a(*nodes, replicas=1, **spec):
    """One replica on `a`, in a reservation that chose its nodes before any replica ran."""
    return World(*nodes, reservation(workload(replicas, 8), **spec), burst_pool()).add(serving("chat-0", 8, "a"))


def test_a_lesser_node_is_no_spare_and_status_says_why():
    world = serving_on_a(big("a"), small("b")).wait("1h")
    assert world.says("chat", "FailoverReady") == (
        "False NoSpare: After the loss of 1 node, a replacement for serving/chat would not fit b "
        "(it has A100 with 40 GiB, and the replica runs on H100 with 80 GiB)."
    )
    assert world.status("chat").spare_nodes == ()


def test_a_better_node_is_a_spare():
    world = serving_on_a(small("a"), big("b"))
    assert (world.says("chat", "FailoverReady")[:4], world.status("chat").spare_nodes) == ("True", ("b",))


def test_a_lesser_spare_is_exchanged_for_a_good_one():
    world = serving_on_a(big("a"), small("b"), small("c"), big("d")).wait("5m")
    assert (world.held(), world.says("chat", "FailoverReady")[:4]) == (["a", "d"], "True")


def test_a_lost_spare_is_replaced_by_a_good_node_though_a_lesser_one_is_idle():
    world = serving_on_a(big("a"), big("b"), small("c"), big("d")).add(training("job", 1, "d"))
    assert world.delete("b").wait("5m").held() == ["a", "d"]


def test_training_loses_no_node_that_would_be_no_spare():
    world = serving_on_a(big("a"), big("b"), small("c"), healing=AT_ONCE).add(training("job", 8, "c"))
    world.delete("b").wait("2h")
    assert (world.evicted, world.held()) == ([], ["a"])
    assert "Not counted: c (it has A100 with 40 GiB, and serving runs on H100 with 80 GiB)" in world.says("chat")


def test_a_replica_with_no_node_gets_a_lesser_one():
    world = serving_on_a(big("a"), big("b"), small("c")).delete("b").change("a", ready=False)
    assert world.add(serving("chat-1")).wait("5m").pods["chat-1"].node == "c"


CHAT = deployment("chat", 2)


def one_replica_on_a_better_gpu(**sibling):
    """The spare is c. Training has the only other node that is like the first replica's."""
    world = World(big("a"), small("b"), small("c"), reservation(workload(2, 8)), burst_pool(), CHAT)
    first, second = replicas(CHAT)
    world.add(replace(first, node="a"), replace(second, node="b", **sibling))
    return world.add(big("d"), training("job", 8, "d")).wait("5m")


SIBLINGS = {
    "is ready": {},
    "is loading": {"readiness": Readiness(False, MONDAY_NOON)},
    "is of another revision": {"labels": (("pod-template-hash", "old"),)},
}


@pytest.mark.parametrize("sibling", SIBLINGS.values(), ids=SIBLINGS)
def test_a_lesser_gpu_is_a_spare_if_a_sibling_on_one(sibling):
    world = one_replica_on_a_better_gpu(**sibling)
    assert (world.evicted, world.held()) == ([], ["a", "b", "c"])
    assert world.says("chat", "FailoverReady") == "True AsDeclared: Would absorb the loss of 1 node."


CRASHING = Readiness(False, MONDAY_NOON, fault=Reason.CRASH_LOOP)
NO_EVIDENCE = {"crashes": {"readiness": CRASHING}, "is another workload's": {"controller": "CloneSet/small"}}


@pytest.mark.parametrize("sibling", NO_EVIDENCE.values(), ids=NO_EVIDENCE)
def test_a_lesser_gpu_is_no_spare_if_the_pod_on_one(sibling):
    assert "d" in one_replica_on_a_better_gpu(**sibling).held()


def test_a_workload_that_crashes_on_every_gpu_takes_no_better_node_from_training():
    world = one_replica_on_a_better_gpu().change("chat-0", readiness=CRASHING).change("chat-1", readiness=CRASHING)
    assert (world.wait("1h").evicted, world.held()) == ([], ["a", "b", "c"])


def test_where_only_products_are_known_one_that_runs_a_like_replica_will_do():
    nodes = node("a", product="V100"), node("b", product="A10"), node("c", product="A10")
    world = serving_on_a(*nodes, replicas=2).delete("c").add(node("c", product="T4"), serving("chat-1", 8, "b"))
    assert world.says("chat", "FailoverReady").startswith("False")
    assert world.add(node("d", product="A10")).wait("5m").says("chat", "FailoverReady").startswith("True")
    assert world.held() == ["a", "b", "d"]


def test_the_lesser_node_is_lent_and_serving_is_steered_to_the_good_one():
    world = serving_on_a(big("a"), big("b"), small("c"), replicas=2, lending=lending())
    assert [LAST_RESORT in world.managed(name).taints for name in "bc"] == [False, True]
    assert "But serving/chat could also be placed on the lesser GPUs of c" in world.says("chat", "FailoverReady")
    assert world.lend(borrow(gpus=16, minGpus=8)).status.nodes == ("c",)


DOUBTS = {
    "every label goes": {},
    "the memory goes": discovered(product="H100"),
    "the count is stale": discovered(product="H100", memory=81559, count=4),
    "sharing is announced and never comes": discovered(product="H100-SHARED", memory=81559, replicas=4),
}


@pytest.mark.parametrize("labels", DOUBTS.values(), ids=DOUBTS)
@pytest.mark.parametrize("name", "ab")
def test_doubt_about_a_member_moves_nothing(name, labels):
    world = serving_on_a(big("a"), big("b"), big("c"), healing=AT_ONCE).add(training("job", 8, "c"))
    world.change(name, labels=labels).wait("1h")
    assert (world.evicted, world.held(), world.says("chat", "FailoverReady")[:4]) == ([], ["a", "b"], "True")


@pytest.mark.parametrize("name", "ab")
def test_a_lesser_node_does_not_begin_to_count_when_labels_go(name):
    world = serving_on_a(big("a"), small("b")).change(name, labels={}).wait("1h")
    assert world.says("chat", "FailoverReady").startswith("False NoSpare")


def test_a_pinned_lesser_node_comes_to_rest_beside_a_spare_that_is_cordoned():
    pinned = replace(small("b"), managed=ManagedNodeFields(pool="chat"))
    world = serving_on_a(big("a"), big("c")).add(pinned).wait("1h").change("c", cordoned=True).wait("10m")
    assert world.held() == ["a", "b", "c"]
