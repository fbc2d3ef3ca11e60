"""No launch for nothing: pools under the rules of each autoscaler, whose nodes take minutes to join."""

import random
from dataclasses import replace
from datetime import timedelta

import pytest

from bulkhead.api import names
from bulkhead.api.base import parse_duration
from bulkhead.planner.records.pods import UNBOUND
from bulkhead.scheduling.model import Constraints
from bulkhead.scheduling.selectors import HOSTNAME, Requirement, matches_all, tolerated
from tests.planner.autoscalers import LARGE, ClusterAutoscaler, Karpenter
from tests.planner.builders import (
    NO_FAILOVER,
    burst_pool,
    deployment,
    discovering,
    fleet,
    pod,
    replicas,
    reservation,
    serving,
    team,
    training,
    trough,
    workload,
)
from tests.planner.test_groups import lws
from tests.planner.world import World

BOTH = pytest.mark.parametrize("kind", [ClusterAutoscaler, Karpenter])
STARTUP = ({"key": "example.com/driver", "effect": "NoSchedule"},)
SMALL = {names.GPU: 8, "cpu": 16_000}
EIGHT = {"maxNodes": 8}
MINUTE = timedelta(minutes=1)


class Cloud(World):
    """Each minute the autoscaler acts. A node joins after two, loses its startup taints after two more, and is removed
    once it has been empty and unprotected for `empty_for`."""

    def __init__(self, autoscaler, *things, empty_for=None, **snapshot):
        self.autoscaler, self.empty_for, self._launched, self._used = autoscaler, empty_for, {}, {}
        karpenter = isinstance(autoscaler, Karpenter)
        labels = frozenset(autoscaler.labels.items() if karpenter else ())
        super().__init__(*things, karpenter=karpenter, karpenter_labels=labels, **snapshot)

    @property
    def launches(self):
        return len(self.autoscaler.launches)

    def run(self, span):
        for _ in range(parse_duration(span) // MINUTE):
            self.autoscaler.launch(list(self.nodes.values()), list(self.pods.values()))
            for node in list(self.autoscaler.booting):
                if self.now >= self._launched.setdefault(node.name, self.now) + 2 * MINUTE:
                    self.autoscaler.booting.remove(node)
                    self.put(replace(node, created=self.now))
            for node in list(self.nodes.values()):
                self._tend(node)
            self.settle().until(self.now + MINUTE)
        return self

    def _tend(self, node):
        if self.autoscaler.startup_taints and node.other_taints and self.now >= node.created + 2 * MINUTE:
            self.nodes[node.name] = replace(node, other_taints=tuple(self.autoscaler.taints))
        if node.managed.autoscaler_annotations or any(pod.node == node.name for pod in self.pods.values()):
            self._used[node.name] = self.now
        elif (
            self.empty_for
            and node.created
            and self.now >= self._used.get(node.name, node.created) + self.empty_for * MINUTE
        ):
            self.put_deletion(node.name)

    def waiting(self):
        return sorted(name for name, pod in self.pods.items() if pod.node == UNBOUND and not pod.placeholder_of)

    def _fits(self, pod, node):
        there = (other for other in self.pods.values() if other.node == node.name)
        return (
            sum(other.info.request("cpu") for other in (pod, *there)) <= node.machine["cpu"]
            and all(tolerated(taint, pod.tolerations) for taint in node.foreign_taints)
            and matches_all(pod.constraints.node_affinity, node.labels | node.managed.labels)
            and matches_all(pod.constraints.volume_affinity, node.labels)
            and super()._fits(pod, node)
        )


def cpus(number):
    return (("cpu", number * 1000),)


def model(number, first=0, **record):
    return [serving(f"model-{index}", **record) for index in range(first, number)]


@BOTH
@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize(("max_nodes", "launches"), [(8, 6), (5, 5)])
def test_waiting_pods_and_placeholders_ask_once_between_them(kind, pinned, max_nodes, launches):
    autoscaler = kind({names.POOL: "chat"} if pinned else {})
    world = Cloud(autoscaler, reservation(provisioning={"maxNodes": max_nodes}), model(2)).run("10m")
    assert (world.launches, world.waiting()) == (3, [])
    world.put(model(5, first=2))
    world.edit("chat", workloads=[workload(5, 8)]).run("15m")
    assert (world.launches, len(world.held()), world.waiting()) == (launches, launches, [])


@pytest.mark.parametrize(("labels", "delayed"), [({}, {"chat"}), ({names.POOL: "chat"}, set())])
def test_admission_delays_no_serving_pod_that_could_get_a_pinned_node_with_the_operator_dead(labels, delayed):
    world = Cloud(ClusterAutoscaler(labels), reservation(provisioning=EIGHT)).run("10m")
    assert world.admission.provisioned == delayed


def grown(autoscaler, pool, *things):
    """A reservation that got three nodes from the autoscaler, and then lost its `provisioning`."""
    world = Cloud(autoscaler, pool, burst_pool(), *things)
    return world.edit("chat", provisioning=EIGHT).run("10m").edit("chat", provisioning=None)


def test_a_pod_beyond_max_gpus_gets_no_node_until_the_reservation_is_short():
    chat = deployment("model", 4)
    world = grown(ClusterAutoscaler(), discovering(most=16), chat).add(replicas(chat)).run("20m")
    assert (world.launches, world.waiting()) == (3, ["model-3"])
    world.put(serving("model-4"), serving("model-5"))
    assert world.edit("chat", discovery={"maxGpus": 24}).run("20m").launches == 4


def test_a_pod_beyond_declared_workloads_stops_asking_once_a_node_has_come_unpinned():
    world = grown(ClusterAutoscaler(), reservation()).add(model(4))
    world.empty_for = 5
    assert (world.run("1h").launches, world.waiting(), len(world.nodes)) == (4, ["model-3"], 3)


@BOTH
def test_without_provisioning_waiting_pods_still_get_pinned_nodes(kind):
    chat = deployment("model", 4)
    world = Cloud(kind({names.POOL: "chat"}), discovering(most=16), chat, replicas(chat)).run("10m")
    assert (world.launches, world.waiting()) == (4, [])


def test_a_pod_of_a_second_burst_pool_stops_asking_once_its_node_has_gone_to_the_first():
    pools = burst_pool(name="first"), burst_pool(team("vision"), name="second")
    waiting = training("waits", pool="second", namespace="vision")
    world = World(*pools, waiting).wait("1m")
    assert world.pods["waits"].scale_up_delay is None
    assert world.add(fleet(1, created=world.now)).pods["waits"].scale_up_delay == names.NO_SCALE_UP


def test_a_node_that_came_for_another_pools_placeholder_stops_no_pod_from_asking():
    pools = burst_pool(name="first", provisioning=EIGHT), burst_pool(team("vision"), name="second")
    waiting = training("waits", pool="second", namespace="vision"), training("run", pool="first")
    world = World(*pools, *waiting).wait("1m")
    world.add(fleet(1, created=world.now))
    assert (bool(world.pods["run"].node), world.pods["waits"].scale_up_delay) == (True, None)


def test_only_bulkheads_own_delay_is_set_and_taken_off():
    world = Cloud(ClusterAutoscaler(), burst_pool(provisioning={"maxNodes": 0}))
    world.add(training("plain"), training("own", scale_up_delay="5m"), trough("idle"), pod("other", "elsewhere"))

    def delays():
        return {name: pod.scale_up_delay for name, pod in world.pods.items() if pod.scale_up_delay}

    assert delays() == {"plain": names.NO_SCALE_UP, "own": "5m", "idle": names.NO_SCALE_UP}
    world.edit("training", provisioning=None)
    assert delays() == {"own": "5m", "idle": names.NO_SCALE_UP}


@BOTH
def test_a_node_with_startup_taints_is_on_its_way_and_no_burst_pool_takes_it(kind):
    pool = reservation(workload(1, 8), failover=NO_FAILOVER, provisioning=EIGHT)
    world = Cloud(kind(startup_taints=STARTUP), pool, burst_pool(), model(1), training("run")).run("3m")
    assert "Not yet in use: new-0 (" in world.says("chat", "Provisioned")
    assert (world.held("training"), world.delete("run").run("20m").launches, world.waiting()) == ([], 1, [])


@pytest.mark.parametrize(("gpus", "cpu", "number"), [(8, 64, 2), (2, 12, 8)])
def test_a_node_has_the_cpus_for_the_replicas_that_fill_it(gpus, cpu, number):
    pool = reservation(workload(number, gpus), provisioning=EIGHT | {"gpusPerNode": 8})
    world = Cloud(Karpenter(types=(SMALL, LARGE)), pool, model(number, gpus=gpus, machine=cpus(cpu)))
    assert f"3 nodes with 8 GPUs, {cpu * 8 // gpus} CPUs" in world.says("chat", "Provisioned")
    assert (world.run("10m").launches, world.waiting()) == (3, [])


def test_where_no_node_could_hold_them_all_fewer_replicas_to_a_node_do():
    pool = reservation(workload(4, 4), failover=NO_FAILOVER, provisioning=EIGHT | {"gpusPerNode": 8})
    world = Cloud(Karpenter(types=(SMALL,)), pool, model(4, gpus=4, machine=cpus(12))).run("30m")
    assert (world.launches, world.waiting(), world.condition("chat", "Provisioned").status) == (4, [], "True")


def test_nodes_that_came_before_the_pods_and_do_not_fit_them_are_replaced():
    world = Cloud(Karpenter(types=(SMALL, LARGE)), reservation(provisioning=EIGHT), empty_for=5).run("10m")
    world.add(model(2, machine=cpus(64))).run("30m")
    assert (world.waiting(), [node.machine["cpu"] for node in world.nodes.values()]) == ([], [LARGE["cpu"]] * 3)
    assert world.launches == 6


@BOTH
def test_a_pod_that_no_node_could_run_gets_none_and_holds_up_no_other(kind):
    world = Cloud(kind(), burst_pool(provisioning=EIGHT), training("huge", machine=cpus(200)), empty_for=1)
    assert world.run("30m").launches == 0
    assert world.add(training("plain", 4)).run("30m").waiting() == ["huge"]
    assert world.delete("plain").run("30m").launches == 1


@BOTH
@pytest.mark.parametrize("empty_for", [1, 30])
@pytest.mark.parametrize("name", ["chat", "training"])
def test_a_node_that_was_of_no_use_is_backed_off_from(kind, empty_for, name):
    """The placeholder tolerates the GPU's taint, and these pods do not."""
    pool = reservation(workload(1, 8), failover=NO_FAILOVER) if name == "chat" else burst_pool()
    autoscaler = kind(taints=({"key": names.GPU, "effect": "NoSchedule"},))
    world = Cloud(autoscaler, pool, model(1) if name == "chat" else training("run"), empty_for=empty_for)
    world.edit(name, provisioning=EIGHT).run("4h")
    assert 3 <= (launches := world.launches) <= 5
    assert world.says(name, "Provisioned").startswith("False NodesUnused: A node came and was of no use. That has")
    autoscaler.taints = ()
    world.delete(*world.nodes).edit(name, provisioning={"maxNodes": 7}).run("5m")
    assert (world.launches, world.waiting(), world.status(name).provisioning.unused) == (launches + 1, [], None)


def test_a_pause_does_not_hold_back_a_pod_that_is_new():
    needs_ssd = Constraints(node_affinity=(((Requirement("disk", "In", ("ssd",)),),),))
    world = Cloud(Karpenter(), burst_pool(provisioning=EIGHT), empty_for=1)
    world.add(training("odd", constraints=needs_ssd))
    assert world.run("5m").condition("training", "Provisioned").reason == "NodesUnused"
    assert world.add(training("plain")).run("3m").pods["plain"].node


def test_a_node_from_karpenter_is_not_pinned():
    world = Cloud(Karpenter(), reservation(), burst_pool(provisioning=EIGHT), training("run")).run("20m")
    assert not [node for node in world.nodes.values() if node.managed.state.pinned]
    assert (len(world.held()), world.launches) == (3, 4)


@BOTH
@pytest.mark.parametrize("size", [{}, {"gpusPerNode": 8}])
def test_zones_are_found_from_zero(kind, size):
    pool = reservation(failover={"unit": "Zone"}, provisioning=EIGHT | size)
    world = Cloud(kind(zones=("a", "b")), pool).run("20m")
    assert sorted(world.nodes[name].labels[names.ZONE] for name in world.held()) == ["a", "a", "b", "b"]
    assert (world.launches, world.condition("chat").status) == (4, "True")


def zones(world):
    return "".join(sorted(world.nodes[name].labels[names.ZONE] for name in world.held()))


def in_zone(zone, kind="node_affinity"):
    return Constraints(**{kind: (((Requirement(names.ZONE, "In", (zone,)),),),) if zone else ()})


@BOTH
@pytest.mark.parametrize("size", [{}, {"gpusPerNode": 8}])
@pytest.mark.parametrize(
    ("needs", "replicas", "gpus", "failover", "held"),
    [
        (("b", "c"), 2, 8, NO_FAILOVER, "bbcc"),
        (("b", "c"), 1, 8, {}, "bbcc"),
        (("b", None), 1, 2, NO_FAILOVER, "b"),
    ],
)
def test_workloads_that_need_different_nodes_each_get_theirs(kind, size, needs, replicas, gpus, failover, held):
    declared = [workload(replicas, gpus, name=name) for name in "xy"]
    pods = [
        serving(f"{name}-{index}", gpus, workload=name, controller=f"Deployment/{name}", constraints=in_zone(zone))
        for name, zone in zip("xy", needs, strict=True)
        for index in range(replicas)
    ]
    pool = reservation(*declared, failover=failover, provisioning=EIGHT | size)
    world = Cloud(kind(zones=tuple("abc")), pool, pods).run("15m")
    assert (zones(world), world.launches, world.waiting()) == (held, len(held), [])


@BOTH
@pytest.mark.parametrize("size", [{}, {"gpusPerNode": 8}])
@pytest.mark.parametrize("name", ["chat", "training"])
def test_a_pod_that_needs_a_node_which_cannot_be_had_holds_up_no_other_for_good(kind, size, name):
    terms, make = {"maxNodes": 2} | size, serving if name == "chat" else training
    declared = workload(1, 4, name="typo"), workload(3, 4, name="plain")
    pool = reservation(*declared, failover=NO_FAILOVER) if name == "chat" else burst_pool()
    typo = make("typo", 4, workload="typo", controller="Deployment/typo", constraints=in_zone("nowhere"))
    plain = [make(f"plain-{n}", 4, workload="plain", controller="Deployment/plain", machine=cpus(2)) for n in range(3)]
    world = Cloud(kind(), pool, typo, plain).edit(name, provisioning=terms).run("30m")
    assert (world.launches, world.waiting()) == (2, ["typo"])


@BOTH
@pytest.mark.parametrize(("replicas", "launches"), [(2, 1), (1, 0)])
def test_a_pod_within_the_peak_gets_a_node_in_the_zone_of_its_volume(kind, replicas, launches):
    pool = reservation(workload(replicas, 8), provisioning=EIGHT)
    nodes = [replace(node, labels={HOSTNAME: node.name, names.ZONE: "a"}) for node in fleet(3)]
    world = Cloud(kind(zones=tuple("abc")), nodes, pool, model(1, constraints=in_zone("a", "volume_affinity")))
    world.add(model(2, first=1, constraints=in_zone("c", "volume_affinity"))).run("15m")
    assert (world.launches, len(world.waiting())) == (launches, 1 - launches)


@BOTH
@pytest.mark.parametrize(
    ("replicas", "size", "failover", "held"),
    [
        (2, 2, NO_FAILOVER, "aabb"),
        (2, 3, NO_FAILOVER, "aaabbb"),
        (2, 2, {}, "aaabbb"),
        (1, 2, {"unit": "Replica"}, "aabb"),
        (1, 2, {"unit": "Zone"}, "aabb"),
    ],
)
def test_each_exclusive_replica_gets_a_domain(kind, replicas, size, failover, held):
    pool = discovering(most=128, failover=failover, provisioning=EIGHT)
    world = Cloud(kind(zones=tuple("abc")), pool, lws(replicas, size, exclusive=names.ZONE)).run("20m")
    assert (zones(world), world.launches, world.condition("chat").status) == (held, len(held), "True")


def test_a_launch_that_outlasts_its_request_counts_against_max_nodes():
    world = Cloud(Karpenter(), burst_pool(provisioning={"maxNodes": 1}), training("brief")).run("1m").delete("brief")
    assert world.run("5m").add(training("one"), training("two")).run("20m").launches == 1


def restore(world, name):
    """As a backup tool or Git would: a new UID, and no status."""
    old = world.resources.pop((world[name].kind, name))
    world.pods = {key: pod for key, pod in world.pods.items() if pod.placeholder_of != name}
    return world.add(type(old).model_validate({"metadata": {"name": name}, "spec": old.spec.to_json()}))


@BOTH
@pytest.mark.parametrize("age", ["1m", "1h"])
def test_a_pool_that_is_restored_without_its_status_does_not_spend_again(kind, age):
    world = Cloud(kind(), reservation(provisioning={"maxNodes": 2})).run("6m").run(age)
    assert restore(world, "chat").run("20m").launches == 2
    assert world.says("chat", "Provisioned").endswith("allows 2, and these came: new-0, new-1.")


@BOTH
@pytest.mark.parametrize("seed", range(12))
def test_launches_never_exceed_what_the_pools_lack_nor_max_nodes(kind, seed):
    """Whole-node pods, so that the need is a count. Demand grows, nodes are lost, and writes and status are too."""
    chance = random.Random(seed)
    limits = {"chat": chance.randint(1, 7), "training": chance.randint(0, 3)}
    size = chance.choice([{}, {"gpusPerNode": 8}])
    world = Cloud(
        kind(startup_taints=chance.choice([(), STARTUP])),
        reservation(workload(1, 8), provisioning={"maxNodes": limits["chat"], "waitFor": "1h"} | size),
        burst_pool(team(gpus=800), provisioning={"maxNodes": limits["training"]} | size),
        model(1),
    )
    wanted, jobs, lost = 1, 0, 0
    for turn in range(10):
        match chance.choice(["grow", "grow", "train", "train", "lose", "crash", "restore"]):
            case "grow":
                world.put(model(wanted + 1, first=wanted) if chance.random() < 0.7 else [])
                wanted += 1
                world.edit("chat", workloads=[workload(wanted, 8)])
            case "train":
                jobs += 1
                world.add(training(f"job-{turn}"))
            case "lose" if world.nodes:
                lost += 1
                world.delete(chance.choice(sorted(world.nodes)))
            case "crash":
                world.crash_after = world.writes + chance.randrange(8)
            case "restore":
                restore(world, chance.choice(sorted(limits)))
        for _ in range(chance.randint(1, 5)):
            world.run("1m")
            assert world.launches - lost <= min(wanted + 1 + jobs, sum(limits.values()))
            for name, limit in limits.items():
                assert sum(node.managed.provisioned_for == name for node in world.nodes.values()) <= limit
    world.run("15m")
    assert all(node.managed.provisioned_for for node in world.nodes.values())
    for name in limits:
        assert world.condition(name, "Provisioned").reason in ("AsDeclared", "MaxNodesReached", "NodesUnused")


@BOTH
@pytest.mark.parametrize("seed", range(6))
def test_launches_stop_once_nothing_changes_and_none_was_of_no_use(kind, seed):
    """Pods of several sizes, zones, nodes that were there before, and an autoscaler that removes empty nodes."""
    chance = random.Random(seed)
    gpus, failover = chance.choice([1, 2, 4, 8]), chance.choice([{}, NO_FAILOVER, {"unit": "Zone"}])
    terms = {"maxNodes": chance.randint(2, 9), "waitFor": chance.choice(["0s", "10m"])}
    world = Cloud(
        kind(
            zones=("a", "b"),
            types=chance.choice([(LARGE,), (SMALL, LARGE)]),
            startup_taints=chance.choice([(), STARTUP]),
        ),
        [replace(node, labels={HOSTNAME: node.name, names.ZONE: "a"}) for node in fleet(chance.randint(0, 3))],
        reservation(workload(1, gpus), failover=failover, provisioning=terms),
        burst_pool(provisioning=chance.choice([None, {"maxNodes": 2}])),
        empty_for=chance.choice([None, 5]),
    )
    for turn in range(6):
        if (step := chance.choice(["resize", "resize", "train", "lose"])) == "resize":
            number = chance.randint(1, 3) * 8 // gpus
            world.delete(*(name for name in world.pods if name.startswith("model-") and int(name[6:]) >= number))
            world.put([new for new in model(number, gpus=gpus, machine=cpus(3 * gpus)) if new.name not in world.pods])
            world.edit("chat", workloads=[workload(number, gpus)])
        elif step == "train":
            world.add(training(f"job-{turn}", chance.choice([2, 8]), machine=cpus(chance.choice([1, 30]))))
        elif world.nodes:
            world.delete(chance.choice(sorted(world.nodes)))
        for _ in range(chance.randint(1, 12)):
            marks = [node.managed.provisioned_for for node in world.run("1m").nodes.values()]
            assert marks.count("chat") <= terms["maxNodes"]
            assert marks.count("training") <= 2
            assert world.condition("chat", "Provisioned").reason != "NodesUnused"
    launches = world.run("40m").launches
    assert world.run("40m").launches == launches
    assert world.condition("chat", "Provisioned").reason in ("AsDeclared", "MaxNodesReached", "Shortfall")
