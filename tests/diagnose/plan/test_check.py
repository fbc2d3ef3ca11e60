"""`plan --check` fails on what the files make worse, and on nothing else."""

import pytest
import yaml

from bulkhead.api import names
from e2e.harness import autoscaler, burst_pool, daemon_set, deployment, job, pod, reservation, team, workload
from tests.diagnose.plan.clusters import converged, running

LLAMA = deployment(pod("llama", "serving", 8), 1, strategy={"type": "Recreate"})
CHAT, TRAINING = reservation(), burst_pool()
FOLLOWING = reservation(discovery={"maxGpus": 64}, workloads=[])


def busy(chat=CHAT):
    """chat serves on gpu-0 and has the spare gpu-1. Training runs on gpu-2 and gpu-3, and gpu-4 is idle."""
    pretrain = job(pod("pretrain", "research", 8, pool="training"))
    workloads = [LLAMA, autoscaler("llama", 1)]
    served = deployment(pod("llama", "serving", 8, pool="chat", priority=names.SERVING_CLASS))
    return [
        *converged(chat, TRAINING, *workloads, nodes=5),
        *running(served, "gpu-0"),
        *running(pretrain, "gpu-2", "gpu-3"),
    ]


def harms(answer):
    assert answer.code == (3 if answer.json["harms"] else 0)
    return {each["reason"] for each in answer.json["harms"]}


HARMFUL = {
    "a typo in a serving namespace": (
        [reservation(namespaces=["servign"]), TRAINING],
        {"NamespaceMissing", "NamespaceDropped", "Stranded"},
    ),
    "a typo in a team": (
        [CHAT, burst_pool("training", team("reserach"))],
        {"NamespaceMissing", "NamespaceDropped", "Refused"},
    ),
    "a quota cut below use": ([CHAT, burst_pool("training", team(gpus=8))], {"QuotaBelowUse"}),
    "the reservation deleted": ([TRAINING], {"PoolDeleted"}),
    "the burst pool deleted": ([CHAT], {"PoolDeleted"}),
    "Enforce taken off": ([reservation(mode="Warn"), TRAINING], {"NotEnforced"}),
    "the spare given up": ([reservation(failover={"count": 0}), TRAINING], {"NoSpare"}),
    "training evicted": (
        [reservation("chat", workload(replicas=3), healing={"finishWithin": "0s"}), TRAINING],
        {"Evicted"},
    ),
    "training given a deadline": ([reservation("chat", workload(replicas=3)), TRAINING], {"NodeTaken"}),
    "more than there is": (
        [reservation("chat", workload(replicas=9)), TRAINING],
        {"NodeTaken", "Shortfall", "Stranded"},
    ),
    "an autoscaler raised past the spec": ([CHAT, TRAINING, autoscaler("llama", 2)], {"DemandExceedsSpec"}),
    "a workload that would be refused": ([CHAT, TRAINING, job(pod("x", "research", 8, pool="chat"))], {"Refused"}),
}
HARMLESS = {
    "nothing": [CHAT, TRAINING],
    "growth onto an idle node": [reservation("chat", workload(replicas=2)), TRAINING],
    "a higher quota": [CHAT, burst_pool("training", team(gpus=128))],
    "a renamed reservation": [reservation("chat2"), TRAINING],
}


@pytest.mark.parametrize(("files", "expected"), HARMFUL.values(), ids=HARMFUL)
def test_harm(plan, files, expected):
    assert harms(plan(files, busy(), "--check", "--prune")) == expected


@pytest.mark.parametrize("files", HARMLESS.values(), ids=HARMLESS)
def test_no_harm(plan, files):
    assert harms(plan(files, busy(), "--check", "--prune")) == set()


def test_trouble_that_the_cluster_has_already_is_no_harm_until_it_grows(plan):
    short, refused = reservation("chat", workload(replicas=9)), job(pod("x", "research", 8, pool="chat"))
    cluster = [*converged(short, TRAINING), refused]

    assert harms(plan([short, TRAINING], cluster, "--check")) == set()
    assert harms(plan([reservation("chat", workload(replicas=10))], cluster, "--check")) == {"Shortfall"}


def test_without_the_flag_harm_is_listed_and_the_exit_code_is_that_of_any_change(plan):
    answer = plan([CHAT], busy(), "--prune", output="text")

    assert answer.code == 2
    assert "The BurstPool would be deleted." in answer.out


def test_raising_an_autoscaler_shows_the_nodes_that_it_takes(plan):
    answer = plan([autoscaler("llama", 3)], busy(FOLLOWING))

    assert {each["name"]: each["after"]["pool"] for each in answer.json["nodes"]} == {"gpu-2": "chat", "gpu-4": "chat"}
    assert [each["node"] for each in answer.json["finishing"]] == ["gpu-2"]
    assert answer.err == ""


def test_a_manifest_without_replicas_keeps_those_of_the_cluster(plan):
    three = deployment(pod("llama", "serving", 8), 3, strategy={"type": "Recreate"})
    in_git = three | {"spec": {key: value for key, value in three["spec"].items() if key != "replicas"}}
    sudden = reservation(discovery={"maxGpus": 64, "shrinkAfter": "0s"}, workloads=[])

    assert plan([in_git], converged(sudden, three)).code == 0
    assert plan([LLAMA], converged(sudden, three)).code == 2


def test_a_daemon_set_that_the_same_change_mends_is_judged_as_mended(plan):
    bare = daemon_set(pod("agent", "monitoring", 0))
    mended = daemon_set(pod("agent", "monitoring", 0, tolerations=[{"operator": "Exists"}]))
    cluster = [*converged(), bare, *running(bare, "gpu-0", "gpu-1")]

    assert harms(plan([CHAT], cluster, "--check")) == {"TaintWithheld"}
    assert harms(plan([CHAT, mended], cluster, "--check")) == set()


@pytest.mark.parametrize(
    ("extra", "warning"),
    [
        ([{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "llama"}, "spec": {}}], "no 'template'"),
        ([autoscaler("llama", 2), autoscaler("llama", 3)], "the files have it 2 ways"),
        ([autoscaler("llama", "three")], "is not judged"),
        ([deployment(pod("llama", "serving", 8), "two")], "is not judged"),
    ],
)
def test_a_workload_that_cannot_be_judged_is_named_and_is_no_error(plan, extra, warning):
    answer = plan(yaml.safe_dump_all([FOLLOWING, *extra]), busy(FOLLOWING))

    assert answer.code == 0
    assert warning in answer.err
