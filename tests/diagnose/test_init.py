"""`bulkhead init` against saved clusters. e2e/test_serving_first.py applies what it prints."""

import json

import pytest
import yaml

from bulkhead.api import names
from bulkhead.sandbox import devices
from bulkhead.sandbox.nodes import fleet
from e2e.harness import autoscaler, deployment, job, node, pod, reservation
from e2e.harness.devices import ON_DEVICES, claiming, templates
from tests.diagnose.plan.clusters import MUTATION, namespaces, running

LLAMA = deployment(pod("llama", "chat", 4), 2)
PRETRAIN = job(pod("pretrain", "research", 8))
BUSY = [
    MUTATION,
    *namespaces("chat", "research", "empty", "kube-system"),
    LLAMA,
    autoscaler("llama", 4, "chat"),
    PRETRAIN,
    *running(LLAMA, "gpu-0", "gpu-0"),
    *running(PRETRAIN, "gpu-1"),
]


@pytest.fixture
def init(bulkhead, tmp_path):
    def run(cluster, *flags):
        (tmp_path / "cluster.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": cluster}))
        return bulkhead("init", "--snapshot", "cluster.json", *flags)

    return run


def pools(answer):
    assert answer.code == 0, answer.err
    return {each["metadata"]["name"]: each["spec"] for each in yaml.safe_load_all(answer.out)}


def test_it_guesses_the_split_says_how_and_its_pools_do_no_harm(init, plan):
    cluster = [*BUSY, *fleet(8)]
    answer = init(cluster)

    assert pools(answer) == {
        "serving": {
            "mode": "Warn",
            "namespaces": ["chat"],
            "discovery": {"maxGpus": 32},  # twice the ceiling of 4, at 4 GPUs each; its rollout needs no more
            "placement": "Pack",
            "failover": {"replaceAfter": "10s"},
        },
        "training": {"mode": "Warn", "teams": [{"namespace": "research", "maxGpus": 64}]},
    }
    assert "chat: serving (a guess from 8 GPUs in Deployments)" in answer.out
    assert "research: training (a guess from 8 GPUs in Jobs)" in answer.out
    assert "It would hold 3 nodes and 24 GPUs" in answer.out
    for mode in ("Warn", "Enforce"):
        planned = plan(answer.out.replace("mode: Warn", f"mode: {mode}"), cluster, "--check")
        assert (planned.code, planned.json["problems"], planned.json["evictions"]) == (0, [], [])


@pytest.mark.parametrize(
    ("flags", "serving", "training"),
    [
        (["--serving", "research"], ["research"], ["chat"]),
        (["--training", "chat"], None, ["chat", "research"]),
        (["--serving", "chat,empty", "--training", "research"], ["chat", "empty"], ["research"]),
        (["--serving", "chat", "--training", "empty"], ["chat"], ["empty"]),
    ],
)
def test_flags_settle_the_guess(init, flags, serving, training):
    found = pools(init([*BUSY, *fleet(8)], *flags))

    assert found.get("serving", {}).get("namespaces") == serving
    assert [each["namespace"] for each in found["training"]["teams"]] == training


def test_each_kind_of_gpu_that_serves_gets_a_reservation_of_its_own(init):
    embedder = deployment(pod("embedder", "chat", 1, nodeSelector={names.GPU_PRODUCT: "NVIDIA-L4"}), 0)
    small = [node(f"l4-{number}", 1, "NVIDIA-L4") for number in range(2)]
    found = pools(init([*BUSY, *fleet(8), *small, node("a10-0", 4, "NVIDIA-A10"), embedder]))

    assert [spec["nodes"]["products"] for spec in found.values() if "discovery" in spec] == [
        [fleet(1)[0]["metadata"]["labels"][names.GPU_PRODUCT]],
        ["NVIDIA-L4"],
    ]


@pytest.mark.parametrize(
    ("product", "labels"), [("NVIDIA-L4-SHARED", {}), (None, {"cloud.google.com/gke-gpu-sharing-strategy": "mps"})]
)
def test_serving_on_slices_gets_a_reservation_that_asks_for_slices(init, product, labels):
    answer = init([*BUSY, *(node(f"gpu-{number}", 8, product, labels=labels) for number in range(8))])

    assert "It would hold 3 nodes" in answer.out
    assert "Shortfall" not in answer.out


def test_a_notebook_is_not_serving_and_a_namespace_that_does_both_is_told(init):
    notebook = deployment(pod("mine", "empty", 1), 1) | {"kind": "StatefulSet"}
    notebook["metadata"]["ownerReferences"] = [{"kind": "Notebook", "name": "mine", "controller": True}]
    answer = init([*BUSY, *fleet(8), notebook, *running(job(pod("eval", "chat", 1)), "gpu-2")])

    assert [each["namespace"] for each in pools(answer)["training"]["teams"]] == ["empty", "research"]
    assert "its other work will count as serving" in " ".join(answer.out.replace("#", "").split())


def test_a_fleet_with_no_room_for_a_spare_is_told_so(init):
    assert "Shortfall: Short of" in init([*BUSY, *fleet(2)]).out


def test_pools_that_exist_keep_their_names_and_namespaces(init):
    there = reservation("training", namespaces=["chat"])
    answer = init([*BUSY, *fleet(8), there])

    assert list(pools(answer)) == ["training-2"]
    assert "chat: left out (it is in the pool training already)" in answer.out


def test_a_namespace_that_yaml_would_read_as_a_number_stays_text(init):
    assert pools(init([*fleet(2), *namespaces("123", "no")], "--serving", "123,no"))["serving"]["namespaces"] == [
        "123",
        "no",
    ]


@pytest.mark.parametrize(
    ("cluster", "flags", "error"),
    [
        ([*BUSY, node("cpu", 0)], [], "no node offers GPUs"),
        (fleet(2), [], "Name them with --serving"),
        (fleet(2), ["--serving", "Not_A_Name"], "cannot be a namespace"),
        ([*BUSY, *fleet(2)], ["--serving", "chta"], "Did you mean chat?"),
        ([*BUSY, *fleet(2)], ["--serving", "chat", "--training", "chat"], "can be only one"),
        ([*BUSY, *fleet(2)], ["--training", "kube-system"], "is exempt"),
    ],
)
def test_errors(init, cluster, flags, error):
    answer = init(cluster, *flags)

    assert (answer.code, answer.out) == (1, "")
    assert error in answer.err


def test_dra_nodes_get_pools_that_name_their_class(init):
    nodes = [node(f"gpu-{number}", dra=True) for number in range(4)]
    slices = [devices.resource_slice(each | {"metadata": each["metadata"] | {"uid": "uid"}}, 8) for each in nodes]
    model = deployment(claiming("model", "chat", "gpus-4"), 2)
    cluster = [MUTATION, *namespaces("chat", "research"), devices.GPU_CLASS, *nodes, *slices, *templates("chat"), model]

    found = pools(init(cluster, "--training", "research"))

    assert {name: spec["nodes"] for name, spec in found.items()} == dict.fromkeys(("serving", "training"), ON_DEVICES)
    assert found["serving"]["discovery"] == {"maxGpus": 24}


def test_room_on_nodes_that_all_serve_is_not_called_a_missing_spare(init):
    spread = deployment(pod("embed", "chat", 1), 3)
    answer = init([MUTATION, *namespaces("chat"), spread, *running(spread, "gpu-0", "gpu-1", "gpu-2"), *fleet(4)])

    assert "3 nodes and 24 GPUs. None is empty, and their free GPUs would absorb" in answer.out
    assert "# Shortfall: " in init([*BUSY, *fleet(2)]).out


def test_a_request_for_the_resource_that_a_device_class_backs_is_demand(init):
    nodes = [node(f"gpu-{number}", dra=True) for number in range(4)]
    slices = [devices.resource_slice(each | {"metadata": each["metadata"] | {"uid": "uid"}}, 8) for each in nodes]

    answer = init([MUTATION, *namespaces("chat"), devices.GPU_CLASS, *nodes, *slices, LLAMA])

    assert pools(answer)["serving"]["discovery"] == {"maxGpus": 24}
    assert "Deployment/llama, 3 replicas of 4 GPUs" in answer.out


def test_slices_beside_whole_gpus_get_no_pools_of_their_own(init):
    resource, nodes = "nvidia.com/mig-1g.10gb", [node(f"gpu-{number}", 4) for number in range(6)]
    for each in nodes:
        for part in ("capacity", "allocatable"):
            each["status"][part][resource] = "28"
    guard, tune = deployment(pod("guard", "guards", resource=resource)), job(pod("tune", "research", resource=resource))
    pretrain = job(pod("pretrain", "research", 4))
    placed = [*running(LLAMA, "gpu-0", "gpu-1"), *running(guard, "gpu-0"), *running(tune, "gpu-5")]
    work = [LLAMA, guard, tune, pretrain, *placed, *running(pretrain, "gpu-5")]

    answer = init([MUTATION, *namespaces("chat", "guards", "research"), *nodes, *work])

    assert {name: spec.get("nodes") for name, spec in pools(answer).items()} == {"serving": None, "training": None}
    assert (pools(answer)["serving"]["namespaces"], "Shortfall" in answer.out) == (["chat", "guards"], False)


def test_a_ceiling_of_64_gpus_with_the_default_strategy_takes_eight_nodes_and_a_spare(init):
    cluster = [*BUSY[:-3], autoscaler("llama", 16, "chat"), *fleet(16)]
    assert "It would hold 9 nodes and 72 GPUs" in init(cluster).out


def test_lend_adds_terms_and_a_standing_borrow_that_keeps_to_them(init):
    cluster = [*BUSY, *fleet(8)]
    answer = init(cluster, "--lend", "--as", "alice: #1")
    lent, plain = pools(answer), pools(init(cluster))

    borrow, terms = lent.pop("serving-idle-1"), lent["serving"].pop("lending")
    assert lent == plain
    assert (terms["toPools"], terms["maxGpus"], terms["maxDuration"]) == (["training"], 32, borrow["duration"])
    assert (borrow["burstPool"], borrow["gpus"], borrow["minGpus"]) == ("training", 32, 0)
    assert borrow["requestedBy"] == "alice: #1"
    assert "bulkhead approve serving-idle-1 -n research" in answer.out


@pytest.mark.parametrize(
    ("cluster", "flags", "why"),
    [(BUSY[1:], [], "needs mutating admission policies"), (BUSY, ["--serving", "chat,research"], "no burst pool")],
)
def test_lend_says_why_it_lends_nothing(init, cluster, flags, why):
    answer = init([*cluster, *fleet(8)], "--lend", "--as", "alice", *flags)
    assert why in " ".join(answer.err.split())
    assert pools(answer) == pools(init([*cluster, *fleet(8)], *flags))


def test_lend_from_a_snapshot_needs_a_user(init):
    answer = init([*BUSY, *fleet(8)], "--lend")
    assert (answer.code, "--as" in answer.err) == (1, True)


def lab(name="alice", replicas=1, **spec):
    return deployment(pod(name, "research", 1, **spec), replicas) | {"kind": "StatefulSet"}


JOBS = running(PRETRAIN, "gpu-2", "gpu-3")
GUESSES = {
    "one replica beside 24 GPUs of Jobs": ([*JOBS, lab(), *running(lab(), "gpu-4")], "training"),
    "the same, scaled to zero": ([*JOBS, lab(replicas=0)], "training"),
    "a notebook by its name": ([lab("jupyter-bob"), *running(lab("jupyter-bob"), "gpu-4")], "training"),
    "two replicas": ([*JOBS, lab(replicas=2)], "serving"),
    "an autoscaler": (
        [*JOBS, deployment(pod("ranker", "research", 1)), autoscaler("ranker", 2, "research")],
        "serving",
    ),
    "a large replica beside a little batch work": ([deployment(pod("ranker", "research", 4))], "serving"),
}


@pytest.mark.parametrize(("objects", "role"), GUESSES.values(), ids=GUESSES)
def test_a_single_replica_does_not_make_a_team_serve(init, objects, role):
    assert f"research: {role} (a guess" in init([*BUSY, *fleet(8), *objects]).out


def test_it_does_without_a_spare_that_would_take_a_notebooks_only_node(init, plan):
    on_l4 = {"nodeSelector": {names.GPU_PRODUCT: "L4"}}
    embedder, small = deployment(pod("embedder", "chat", 1, **on_l4)), [node(f"l4-{n}", 4, "L4") for n in range(2)]
    cluster = [*BUSY, *fleet(8), *small, embedder, *running(embedder, "l4-0"), lab(**on_l4)]
    answer = init([*cluster, *running(lab(**on_l4), "l4-1")])

    assert pools(answer)["serving-l4"]["failover"] == {"unit": "Replica", "replaceAfter": "10s"}
    assert "unit" not in pools(answer)["serving-h100-80gb-hbm3"]["failover"]
    assert "A spare node would leave no node to StatefulSet research/alice" in answer.out
    assert plan(answer.out.replace("mode: Warn", "mode: Enforce"), cluster, "--check").code == 0
