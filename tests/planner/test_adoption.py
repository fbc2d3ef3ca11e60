"""A busy cluster can adopt Bulkhead: promise 3."""

from bulkhead.api import names
from bulkhead.planner.records.actions import NodeAction
from bulkhead.planner.records.evictions import Cause
from bulkhead.planner.records.node_fields import ManagedNodeFields, pool_taint
from bulkhead.scheduling.selectors import Toleration
from tests.planner.builders import (
    ANY_TAINT,
    NO_FAILOVER,
    burst_pool,
    daemon,
    fleet,
    node,
    pod,
    reservation,
    serving,
    tolerating,
    training,
    workload,
)
from tests.planner.world import World

MUTATION = "admissionregistration.k8s.io/v1"
LABELLED = ManagedNodeFields("chat", taints=frozenset([pool_taint("chat")]))


def test_nodes_that_already_serve_are_chosen_first_then_empty_ones():
    pods = [serving("chat-0", on="gpu-4"), serving("chat-1", on="gpu-5"), training("job-0", on="gpu-0")]
    world = World(fleet(6), pods, reservation(), burst_pool())
    assert (world.held(), world.evicted) == (["gpu-1", "gpu-4", "gpu-5"], [])


def test_a_burst_pool_applied_first_leaves_serving_nodes_alone():
    world = World(fleet(4), serving("chat-0", on="gpu-3"), burst_pool())
    assert "Left out while GPU pods of other namespaces run there: gpu-3." in world.says("training")
    assert "gpu-3" in world.add(reservation()).held()


def test_a_node_busy_with_an_undeclared_namespace_is_claimed_only_once_it_is_free():
    world = World(fleet(3), pod("notebook", "lab", 1, "gpu-1"), reservation(), burst_pool())
    assert (world.managed("gpu-1"), world.evicted) == (ManagedNodeFields(), [])
    assert world.delete("notebook").managed("gpu-1").pool == "chat"


def test_training_that_was_there_may_finish_and_what_comes_later_may_not():
    world = World(fleet(3), training("old", 4, "gpu-0"), reservation(), burst_pool()).wait("24h")
    world.add(training("new", 4, "gpu-0"))
    assert world.evictions() == {"new": Cause.INTRUDER}
    assert world.wait("1m").delete("old").managed("gpu-0").state.preexisting == ()


def test_a_pod_without_gpus_may_finish_though_its_namespace_is_declared_only_later():
    world = World(fleet(3), pod("loader", "research", 0, "gpu-0")).wait("1m").add(reservation())
    assert world.wait("1m").add(burst_pool()).evicted == []


def test_another_reservations_pod_may_finish_when_that_reservation_goes():
    pods = [serving("chat-0", 4, "gpu-0"), serving("search-0", 4, "gpu-0", pool="search", namespace="search")]
    world = World(fleet(6), pods, reservation(), reservation(name="search", namespaces=["search"]))
    assert world.delete("search").wait("1m").evicted == []


def test_tenants_make_way_when_serving_needs_their_gpus_and_no_more_of_them():
    pods = [training("big", 6, "gpu-0"), training("small", 2, "gpu-0"), training("other", 8, "gpu-1")]
    world = World(fleet(2), pods, reservation(workload(2, 4)), burst_pool())
    assert "may finish: research/big, research/other, research/small." in world.says("chat", "FailoverReady")
    world.add(serving("chat-0", 4)).wait("1m")
    assert (world.evictions(), world.pods["chat-0"].node) == ({"big": Cause.DISPLACED}, "gpu-0")


def test_a_tenant_is_not_blamed_for_a_spare_that_scattered_serving_has_used_up():
    pods = [
        serving("wide", 8, "gpu-0"),
        serving("a", 1, "gpu-1"),
        serving("b", 1, "gpu-2"),
        training("old", 1, "gpu-1"),
    ]
    world = World(fleet(3), pods, reservation(workload(2, 8)), burst_pool())
    assert "The serving pods are scattered" in world.says("chat", "FailoverReady")


def test_tenants_on_the_spare_cost_no_burst_node():
    pods = [training(f"job-{n}", on=f"gpu-{n}") for n in range(4)]
    world = World(fleet(4), pods, reservation(), burst_pool()).wait("1h")
    assert (len(world.held()), world.evicted) == (3, [])


def test_the_taint_is_withheld_while_the_device_plugin_could_not_come_back():
    world = World(fleet(2), daemon("nvidia-device-plugin", "gpu-0"), reservation(workload(1, 8)))
    assert [world.managed(name).tainted for name in world.held()] == [False, True]
    assert world.says("chat", "Tainted") == (
        "False TaintWithheld: The taint is withheld from gpu-0, because DaemonSet gpu-operator/nvidia-device-plugin "
        "could not come back under it. Add the toleration {key: bulkhead.dev/pool, operator: Exists, effect: "
        "NoSchedule} to a DaemonSet."
    )
    world.given["daemon_sets"] = {("gpu-operator", "nvidia-device-plugin"): (Toleration(names.POOL, exists=True),)}
    assert (world.settle().managed("gpu-0").tainted, world.changes[-1].step) == (True, NodeAction.UPDATE)


def test_a_burst_pools_taint_is_withheld_too():
    world = World(fleet(2), daemon("plugin", "gpu-0"), daemon("logs", "gpu-1", "logging", ANY_TAINT), burst_pool())
    assert [world.managed(name).tainted for name in world.nodes] == [False, True]


def test_warn_foretells_a_withheld_taint():
    world = World(fleet(3), daemon("plugin", "gpu-0"), reservation(mode="Warn"))
    assert "Under Enforce the taint would be withheld from gpu-0, because DaemonSet" in world.says("chat")


def test_without_mutation_the_taint_waits_for_the_serving_workload_to_tolerate_it():
    world = World(fleet(3), pod("llama-0", "serving", 8, "gpu-0"), reservation())
    assert not world.managed("gpu-0").tainted
    assert "serving workload serving/llama could not come back" in world.says("chat")
    assert "{key: bulkhead.dev/pool, value: chat, effect: NoSchedule}" in world.says("chat")
    assert world.add(serving("llama-1")).delete("llama-0").managed("gpu-0").tainted


def test_with_mutation_the_taint_waits_only_for_the_policy():
    world = World(fleet(3), pod("llama-0", "serving", 8, "gpu-0"), mutation=MUTATION)
    world.policies_load = False
    assert not world.add(reservation()).managed("gpu-0").tainted
    world.policies_load = True
    assert world.settle().managed("gpu-0").tainted


def test_a_node_that_joins_labelled_is_preferred_to_a_free_one():
    world = World(fleet(2), node("zed", managed=LABELLED), reservation(workload(1, 8), failover=NO_FAILOVER))
    assert (world.wait("1h").held(), world.managed("zed").pool_class) == (["zed"], "inference")


def test_a_node_that_an_autoscaler_adds_waits_for_its_driver_and_its_pod():
    world = World(fleet(3), reservation(), burst_pool()).add(node("new", 0, None, ready=False, managed=LABELLED))
    world.wait("5m").change("new", ready=True, capacity={names.GPU: 8}, allocatable={names.GPU: 8})
    assert (world.managed("new").tainted, world.managed("new").state.outages) == (True, 0)
    assert world.add(serving("chat-0", on="new")).wait("1h").managed("new").pool == "chat"


def test_a_labelled_node_that_does_not_suit_its_pool_goes_to_training_after_ten_minutes():
    chat = reservation(nodes={"products": ["H100"]})
    world = World(fleet(3), chat, burst_pool()).add(node("new", product="L4", managed=LABELLED))
    assert (world.wait("9m59s").managed("new").pool, world.managed("new").autoscaler_annotations) == ("chat", set())
    assert world.wait("1m").held("training") == ["new"]


def test_a_label_for_a_pool_that_does_not_exist_yet_is_left():
    assert World(node("early", managed=LABELLED)).changes == []


def test_pods_that_ran_before_get_the_toleration_of_their_node_and_an_intruder_does_not():
    owned = {"owner_kind": "ReplicaSet"}
    world = World(fleet(4), mutation="v1").add(
        pod("model", "serving", 4, "gpu-0", **owned),
        pod("tenant", "research", 2, "gpu-0", **owned),
        pod("bare", "research", 2, "gpu-0"),
        pod("agent", "monitoring", 0, "gpu-0", **owned),
        pod("trainer", "research", 8, "gpu-3", **owned),
    )
    world.wait("1s").add(reservation(), burst_pool()).add(pod("intruder", "research", 1, "gpu-1", **owned))

    given = {name: [toleration.value for toleration in running.tolerations] for name, running in world.pods.items()}
    assert given == {
        "model": ["chat"],
        "tenant": ["chat"],
        "bare": [],
        "agent": [],
        "trainer": ["training"],
        "intruder": [],
    }

    world.add(pod("from-an-earlier-release", "serving", 1, "gpu-2", **owned))
    assert world.pods["from-an-earlier-release"].tolerations == tolerating("chat")
