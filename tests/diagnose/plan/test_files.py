"""The files of `bulkhead plan`, as people keep them."""

import io
import json
import sys

import pytest
import yaml

from bulkhead.sandbox.nodes import fleet
from e2e.harness import borrow, burst_pool, pod, reservation

POOL = """\
apiVersion: bulkhead.dev/v1alpha1
kind: InferenceReservation
metadata: {name: chat}
spec:
  namespaces: [serving]
  workloads:
    - name: model
      replicas: 1
      gpusPerReplica: 8
"""
OTHERS = [
    {"apiVersion": "v1", "kind": "ConfigMap", "data": {"items": "x"}},
    {"apiVersion": "example.com/v1", "kind": "BurstPool", "spec": 1},
    {"replicas": 2},
    ["a", "list"],
    "text",
]


def created(answer):
    assert answer.code == 2, answer.err
    return [each["name"] for each in answer.json["resources"]]


@pytest.mark.parametrize(
    "text",
    [
        POOL,
        "\ufeff" + POOL.replace("\n", "\r\n"),
        f"---\n# nothing\n---\n{POOL}---\n{POOL}---\n{yaml.safe_dump_all(OTHERS)}",
        POOL.replace("replicas: 1", "replicas: 1.0") + "  lending:\n",
        POOL.replace("{name: chat}", "{name: chat, namespace: gitops, uid: old, labels: {a: b}}") + "status: {x: 1}\n",
        json.dumps({"kind": "List", "items": [*OTHERS, {"kind": "List", "items": [reservation()]}]}),
        json.dumps(
            {
                "apiVersion": "bulkhead.dev/v1alpha1",
                "kind": "InferenceReservationList",
                "items": [{key: reservation()[key] for key in ("metadata", "spec")}],
            }
        ),
    ],
)
def test_every_form_gives_the_same_plan(plan, text):
    answer = plan(text, fleet(3))

    assert created(answer) == ["chat"]
    assert answer.json["pools"][0]["nodes"] == ["gpu-0", "gpu-1"]


def test_folders_globs_and_standard_input(plan, bulkhead, tmp_path, monkeypatch):
    plan(POOL, fleet(3))
    files = {"git/a/b/pool.YML": yaml.safe_dump(burst_pool()), "git/README.md": "{", "git/.github/ci.yaml": "{"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    asked = borrow(namespace=None)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(asked).encode())))
    answer = bulkhead("plan", "-f", "git", "pools.yaml", "-f", "-", "-n", "lab", "--snapshot=cluster.json", "-ojson")

    assert created(answer) == ["finetune", "training", "chat"]
    assert answer.json["borrows"][0]["namespace"] == "lab"


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("replicas: 1", "replicas: -1", "line 8: spec.workloads[0].replicas: Input should be greater"),
        ("replicas: 1", 'replicas: "1"', "line 8: spec.workloads[0].replicas: Input should be a valid integer"),
        ("gpusPerReplica", "gpus_per_replica", "line 7: spec.workloads[0].gpusPerReplica: this field is required"),
        ("namespaces", "namespace", "line 5: spec.namespace: no such field"),
        ("v1alpha1", "v1", "line 1: apiVersion: expected bulkhead.dev/v1alpha1"),
        ("apiVersion: bulkhead.dev/v1alpha1\n", "", "line 1: apiVersion: expected bulkhead.dev/v1alpha1"),
        ("InferenceReservation", "InferenceReservaton", "line 2: kind: expected one of"),
        ("InferenceReservation", "inferencereservation", "line 2: kind: expected one of"),
        ("{name: chat}", "chat", "line 3: metadata: expected a mapping"),
        ("{name: chat}", "{}", "line 3: metadata.name: this field is required"),
        ("{name: chat}", "{name: -chat}", "line 3: metadata.name: "),
        ("[serving]", "[serving", "line 6: not valid YAML"),
        ("8\n", "8\n---\n" + POOL.replace("8", "4"), "line 11: the InferenceReservation chat has another spec in"),
    ],
)
def test_an_error_names_the_file_and_the_field(plan, old, new, error):
    answer = plan(POOL.replace(old, new), fleet(1))

    assert (answer.code, answer.out) == (1, "")
    assert f"pools.yaml, {error}" in answer.err


@pytest.mark.parametrize(
    ("cluster", "error"),
    [
        ([], "cluster.json holds no Node"),
        ([*fleet(1), {"kind": "Pod", "metadata": {"name": "a"}}], "items[1]: cannot read this Pod: it has no 'spec'"),
        ([*fleet(1), fleet(2)[1] | {"kind": "node "}], "items[1].kind: expected Node"),
        ([{"kind": "Node", "metadata": "a"}], "items[0]: cannot read this Node"),
        ([*fleet(1), pod("a", gpus="many")], "items[1]: cannot read this Pod"),
        ([*fleet(1), pod("a") | {"metadata": {"name": "a", "creationTimestamp": "2027-01-01"}}], "has no zone"),
    ],
)
def test_a_damaged_snapshot_is_an_error(plan, cluster, error):
    answer = plan(POOL, cluster)

    assert answer.code == 1
    assert error in answer.err


@pytest.mark.parametrize(
    "args", [[], ["-f", "pools.yaml", "--snapshoot"], ["-f", "pools.yaml"], ["-f", "-", "--snapshot", "-"]]
)
def test_no_mistake_exits_as_a_plan_with_changes_does(bulkhead, args):
    assert bulkhead("plan", *args).code == 1


def test_files_with_nothing_of_ours_are_warned_of_and_empty_ones_refused(plan):
    assert "pools.yaml is empty" in plan("# nothing\n", fleet(1), "--prune").err
    answer = plan(OTHERS, fleet(1))

    assert answer.code == 0
    assert "hold no InferenceReservation" in answer.err
