"""DRA objects, from the API server's JSON to a node's capacity and a pod's requests."""

from dataclasses import replace

import pytest

from bulkhead.api import names
from bulkhead.diagnose.plan.saved import stripped
from bulkhead.kube.cache.snapshot import snapshot_of
from bulkhead.kube.parse import devices
from bulkhead.kube.parse.device_counter import DeviceCounter, count_devices
from bulkhead.planner.records.devices import CLAIM_NOT_MADE
from bulkhead.sandbox.devices import DRIVER, GPU_CLASS
from bulkhead.sandbox.nodes import node
from e2e.harness.builders import burst_pool, deployment, pod, reservation, team
from e2e.harness.devices import CHANNELS, ON_DEVICES, claim, claiming, device_class, resource_slice, template

GPUS = names.device_resource(DRIVER)
POOL = reservation(nodes=ON_DEVICES)


def gpu(name, kind="gpu", **fields):
    return {"name": name, "attributes": {"type": {"string": kind}}} | fields


EIGHT = resource_slice("a", DRIVER, [gpu(f"gpu-{number}") for number in range(8)])
CLUSTER = (node("a", dra=True), GPU_CLASS, EIGHT, device_class(CHANNELS))


def counted(*objects):
    """A snapshot file must keep all that the count depends on."""
    whole, saved = snapshot_of(objects), snapshot_of(stripped(objects))
    assert (saved.nodes, requests(saved)) == (whole.nodes, requests(whole))
    return whole


def requests(snapshot):
    return {each.name: dict(each.requests) for there in snapshot.pods.values() for each in there}


def allocated(made, *held, driver=DRIVER, users=(), **more):
    results = [{"request": "devices", "driver": driver, "pool": "a", "device": each} | more for each in held]
    return made | {
        "status": {"allocation": {"devices": {"results": results}}, "reservedFor": [{"uid": e} for e in users]}
    }


def created(manifest):
    return manifest | {"metadata": manifest["metadata"] | {"uid": manifest["metadata"]["name"]}}


@pytest.mark.parametrize(
    ("expression", "required", "understood"),
    [
        ('device.driver == "a"', {("driver", "a")}, True),
        (
            "device.attributes['a'].n == 2 &&\n device.attributes[\"a\"]['on'] == true",
            {("a/n", 2), ("a/on", True)},
            True,
        ),
        (
            "device.driver == 'a' && device.capacity['a'].memory.isGreaterThan(quantity('1Gi'))",
            {("driver", "a")},
            False,
        ),
        ("device.driver == 'a' && true || true", set(), False),
        ("!(true && device.driver == 'a' && true)", set(), False),
        ("true // && device.driver == 'a'", set(), False),
    ],
)
def test_a_selector_is_read_only_as_far_as_is_certain(expression, required, understood):
    assert devices.device_class(device_class("class", expression))[:2] == (required, understood)


def partition(name, of, kind):
    return gpu(name, kind, consumesCounters=[{"counterSet": of}])


DYNAMIC_MIG = [
    partition(f"gpu-{n}{part}", f"gpu-{n}", "mig" if part else "gpu") for n in "01" for part in ("", "a", "b")
]


@pytest.mark.parametrize(
    ("slices", "size", "usable"),
    [
        pytest.param([EIGHT, resource_slice("a", CHANNELS, ["channel"])], 8, 8, id="another driver"),
        pytest.param([resource_slice("a", DRIVER, [gpu("x"), gpu("y", "mig")])], 1, 1, id="another type"),
        pytest.param([EIGHT, resource_slice("a", DRIVER, [gpu("x")], 2, name="new")], 1, 1, id="an old generation"),
        pytest.param([resource_slice("a", DRIVER, [gpu("x")], slices=2)], 1, 0, id="a slice is missing"),
        pytest.param([resource_slice("a", DRIVER, [gpu("x", taints=[{"effect": "NoSchedule"}])])], 1, 0, id="a taint"),
        pytest.param([resource_slice("a", DRIVER, DYNAMIC_MIG)], 2, 2, id="partitions"),
    ],
)
def test_a_nodes_gpus(slices, size, usable):
    found = counted(node("a", dra=True), GPU_CLASS, POOL, *slices).nodes["a"]

    assert (found.size(GPUS), found.usable(GPUS)) == (size, usable)


def test_a_bound_pod_holds_its_gpus_once_and_nothing_else_counts():
    snapshot = counted(
        *CLUSTER,
        POOL,
        device_class("any", "true"),
        allocated(claim("shared", "serving", 2), "gpu-0", "gpu-1", users=["first", "second"]),
        allocated(claim("another-class", "serving", of="any"), "gpu-2"),
        allocated(claim("withdrawn", "serving"), "gpu-9"),
        allocated(claim("admin", "serving", "All", adminAccess=True), "gpu-0", "gpu-3", adminAccess=True),
        allocated(claim("channel", "serving", of=CHANNELS), "channel", driver=CHANNELS),
        *(claiming(name, "serving", "claim/shared", nodeName="a") for name in ("first", "second")),
        claiming("third", "serving", "claim/shared"),
        *(
            claiming(n, "serving", f"claim/{n}", nodeName="a")
            for n in ("another-class", "withdrawn", "admin", "channel")
        ),
    )

    held = {name: asked[GPUS] for name, asked in requests(snapshot).items() if asked}
    assert held == {"first": 2, "another-class": 1, "withdrawn": 1}
    assert {each.name for each in snapshot.pods["a"] if not each.claims} == {"admin", "channel"}


def test_partitions_of_one_gpu_take_that_gpu():
    mig = device_class("mig", f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'mig'")
    claims = [allocated(claim(part, "serving", of="mig"), f"gpu-0{part}") for part in "ab"]
    pods = [claiming(part, "serving", f"claim/{part}", nodeName="a") for part in "ab"]

    snapshot = counted(
        node("a", dra=True), GPU_CLASS, mig, POOL, resource_slice("a", DRIVER, DYNAMIC_MIG), *claims, *pods
    )

    assert requests(snapshot) == {"a": {GPUS: 1}, "b": {}}


@pytest.mark.parametrize(
    ("source", "gpus", "judged", "blocker"),
    [
        (template("t", "serving", 4), 4, True, CLAIM_NOT_MADE),
        (template("t", "serving", "All"), 8, True, CLAIM_NOT_MADE),
        (template("t", "serving", selectors=[{"cel": {"expression": "true"}}]), 1, False, CLAIM_NOT_MADE),
        (template("t", "serving", of=CHANNELS), 0, False, CLAIM_NOT_MADE),
        (template("t", "elsewhere", 4), 1, True, "the ResourceClaimTemplate t does not exist"),
    ],
)
def test_a_waiting_pod_asks_what_its_template_asks(source, gpus, judged, blocker):
    [found] = counted(*CLUSTER, POOL, source, created(claiming("waits", "serving", "t"))).pods[""]

    assert (found.gpus(GPUS), not found.constraints.unjudged, found.constraints.blocker) == (gpus, judged, blocker)


def test_a_controllers_replicas_each_take_a_template_and_share_a_claim():
    sources = (template("t", "serving", 2), claim("c", "serving", 4))

    [found] = counted(*CLUSTER, POOL, *sources, deployment(claiming("model", "serving", "t", "claim/c"), 3)).controllers

    assert (found.pod.requests, found.pod.constraints.blocker) == ({GPUS: 2}, "")


def test_a_backed_resource_is_a_device_only_where_no_plugin_would_give_it():
    plugin_pool = burst_pool("old", team("both"))
    pools = (POOL, plugin_pool, burst_pool("new", team("both"), nodes=ON_DEVICES))
    pods = [pod("on-dra", nodeName="a"), pod("on-plugin", "serving", nodeName="b"), pod("waits", "serving")]

    snapshot = counted(*CLUSTER, node("b"), *pools, *pods, pod("either", "both"), pod("chose", "both", pool="new"))

    assert {name for name, asked in requests(snapshot).items() if asked == {GPUS: 1}} == {"on-dra", "waits", "chose"}


def test_counting_again_for_other_pools_gives_what_counting_afresh_would():
    objects = (*CLUSTER, pod("waits", "serving"), template("t", "serving", of=CHANNELS), claiming("c", "serving", "t"))
    without, with_pool = counted(*objects), counted(*objects, POOL)

    assert without != with_pool
    assert count_devices(replace(without, reservations=with_pool.reservations)) == with_pool
    assert count_devices(replace(with_pool, reservations=())) == without


def test_a_node_is_counted_again_only_when_its_own_claims_change():
    held = [allocated(claim(name, "serving"), "gpu-0") for name in "ab"]
    pods = [claiming(name, "serving", f"claim/{name}", nodeName=name) for name in "ab"]
    snapshot, counter = counted(*CLUSTER, node("b", dra=True), POOL, *held, *pods), DeviceCounter()
    first = counter.count(snapshot)
    more = devices.claim(allocated(claim("a", "serving", 2), "gpu-0", "gpu-1"))

    changed = replace(snapshot.devices, claims={**snapshot.devices.claims, ("serving", "a"): more})
    second = counter.count(replace(snapshot, devices=changed))

    assert second.pods["b"] is first.pods["b"]
    assert second.nodes["a"] is first.nodes["a"]
    assert requests(second)["a"] == {GPUS: 2}


def taint_rule(effect="NoSchedule", **selector):
    spec = {"deviceSelector": selector, "taint": {"key": "example.com/drain", "effect": effect}}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceTaintRule", "metadata": {"name": "r"}, "spec": spec}


@pytest.mark.parametrize(
    ("rule", "usable"),
    [
        (taint_rule(), 0),
        (taint_rule("NoExecute", driver=DRIVER, pool="a"), 0),
        (taint_rule(pool="a", device="gpu-3"), 7),
        (taint_rule(pool="b", device="gpu-3"), 8),
        (taint_rule(driver=CHANNELS), 8),
        (taint_rule("None"), 8),
        (taint_rule("OfALaterRelease"), 8),
        (taint_rule(deviceClassName=DRIVER), 0),
        (taint_rule(deviceClassName=CHANNELS), 8),
        (taint_rule(deviceClassName="absent"), 8),
        (taint_rule(selectors=[{"cel": {"expression": f"device.attributes['{DRIVER}'].type == 'gpu'"}}]), 0),
        (taint_rule(selectors=[{"cel": {"expression": f"device.attributes['{DRIVER}'].type == 'mig'"}}]), 8),
    ],
)
def test_a_taint_rule_takes_the_devices_that_it_selects(rule, usable):
    found = counted(*CLUSTER, POOL, rule).nodes["a"]
    assert (found.size(GPUS), found.usable(GPUS)) == (8, usable)
