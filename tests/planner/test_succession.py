"""A successor takes a deleted reservation's nodes over in place."""

import pytest

from bulkhead.api import names
from tests.planner.builders import (
    borrow,
    borrower,
    burst_pool,
    deployment,
    fleet,
    lending,
    replicas,
    reservation,
    serving,
    tolerating,
    training,
)
from tests.planner.world import World

MUTATION = "admissionregistration.k8s.io/v1"
LLAMA = deployment("llama", 2)
HELD = ("gpu-0", "gpu-1", "gpu-2")


def busy(controller=LLAMA, mutation=MUTATION, **spec):
    """chat serves on gpu-0 and gpu-1, with the spare gpu-2. Training fills the other three."""
    world = World(fleet(6), reservation(**spec), burst_pool(), mutation=mutation)
    return world.add(controller, replicas(controller), [training(name) for name in "abc"]).wait("1h")


def labels(world):
    return [world.managed(name).pool for name in HELD]


def delete_then_create(world):
    return world.delete("chat").wait("1s").add(reservation(name="chat2"))


def create_then_delete(world):
    return world.add(reservation(name="chat2")).wait("20s").delete("chat")


@pytest.mark.parametrize("rename", [delete_then_create, create_then_delete])
def test_a_rename_evicts_nothing_and_keeps_every_label_that_a_pod_selects(rename):
    world = rename(busy()).wait("5m")

    assert world.evictions() == {}
    assert set(world.status("chat2").nodes) >= {"gpu-0", "gpu-1"}
    assert len(world.status("chat2").nodes) == 3
    assert labels(world) == ["chat", "chat", "chat2"]
    assert all(world.managed(name).tainted for name in HELD)
    assert world.says("chat2").startswith("True")
    assert world.says("chat2", "FailoverReady").startswith("True")
    assert "chat2 has taken its nodes over" in world.says("chat")


def test_the_old_reservation_goes_once_its_pods_have_been_replaced():
    world = delete_then_create(busy()).wait("5s")
    assert {each.name for each in world.admission.pools if each.reserved} == {"chat", "chat2"}

    for name in ("llama-0", "llama-1"):
        world.put_deletion(name)
        world.add(serving(f"new-{name}", pool=None, tolerations=tolerating("chat", "chat2"), controller=LLAMA.source))

    assert "chat" not in world
    assert labels(world) == ["chat2"] * 3
    assert world.evictions() == {}


def test_while_manifests_name_the_old_pool_the_spare_keeps_that_name_too():
    pinned = deployment("llama", 2, template={"pool": "chat", "tolerations": tolerating("chat")})
    world = create_then_delete(busy(pinned, mutation=None)).wait("5m")

    assert labels(world) == ["chat"] * 3
    assert world.status("chat2").nodes == HELD
    assert world.says("chat2", "FailoverReady").startswith("True")

    world.add(deployment("llama", 2, template={"pool": "chat2", "tolerations": tolerating("chat2")}))
    assert labels(world) == ["chat", "chat", "chat2"]


def test_a_copy_that_replaces_nothing_takes_its_own_nodes_after_the_healing_delay():
    world = busy().add(reservation(name="chat2")).wait("29s")
    assert world.evictions() == {}
    assert "in case this renames chat" in world.says("chat2")

    assert (world.wait("2s").status("chat2").finishing_gpus, world.evictions()) == (24, {})


@pytest.mark.parametrize(
    "other", [{"mode": "Warn"}, {"namespaces": ["elsewhere"]}, {"nodes": {"resource": "amd.com/gpu"}}], ids=str
)
def test_a_reservation_that_would_not_protect_the_pods_is_no_successor(other):
    world = busy().delete("chat").wait("1s").add(reservation(name="chat2", **other))

    assert {"gpu-0", "gpu-1"} <= set(world.status("chat").nodes)
    assert "apply it under another name" in world.says("chat")


def test_another_sla_class_in_the_same_namespace_is_no_successor():
    world = World(fleet(6), reservation(), mutation=MUTATION).wait("1m").add(reservation(name="silver")).wait("1h")
    world.add(LLAMA, replicas(LLAMA)).delete("chat")

    assert "Waits for its serving pods" in world.says("chat")


@pytest.mark.parametrize("gap", ["0s", "20s"])
def test_a_loan_goes_on_under_the_successor(gap):
    world = World(fleet(3), reservation(lending=lending()), mutation=MUTATION).wait("1h").add(serving("chat-0"))
    world.add(borrower("tune-0", world.lend(borrow())))
    lent = world.lent()

    world.put_deletion("chat")
    world.wait(gap).add(reservation(name="chat2", lending=lending())).wait("1h")

    assert (world.lent(), world.evicted, world.status().reservation) == (lent, [], "chat2")
    assert (world.managed(lent[0]).pool, world.status("chat2").lent_gpus) == ("chat", 8)

    world.delete("chat-0").wait("1h")
    assert world.lent() == []
    assert world.status().phase == "Finished"
    assert "chat" not in world
    assert {world.nodes[name].managed.labels[names.POOL] for name in HELD} == {"chat2"}
