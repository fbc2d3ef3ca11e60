"""`bulkhead plan` against saved clusters. e2e/test_plan.py checks that the operator then does as it said."""

import json

import pytest

from bulkhead.api import names
from bulkhead.diagnose.plan import saved
from bulkhead.render import joining
from bulkhead.sandbox.nodes import fleet
from e2e.harness import borrow, burst_pool, daemon_set, deployment, job, pod, reservation, team, workload
from tests.diagnose.plan.clusters import MUTATION, converged, owned

LENDING = {"to": ["research"], "maxGpus": 8}
CHAT, TRAINING = reservation(), burst_pool()


def moves(answer):
    return {each["name"]: (each["before"]["pool"], each["after"]["pool"]) for each in answer.json["nodes"]}


def problems(answer):
    return {each["reason"]: each["message"] for each in answer.json["problems"]}


def test_a_first_partition_starts_from_the_nodes_that_serve(plan):
    answer = plan([CHAT, TRAINING], [MUTATION, *fleet(3), pod("model", "serving", 8, nodeName="gpu-2")])

    assert answer.code == 2
    assert moves(answer) == {"gpu-0": (None, "chat"), "gpu-1": (None, "training"), "gpu-2": (None, "chat")}
    assert all(each["after"]["tainted"] for each in answer.json["nodes"])
    assert [(each["name"], each["before"], each["after"], each["used"]) for each in answer.json["quotas"]] == [
        (names.BURST_CLASS, None, 64, 0),
        (names.MUST_FINISH_CLASS, None, 0, 0),
        (names.SERVING_CLASS, None, 48, 8),
    ]
    assert answer.json["evictions"] == answer.json["refusals"] == answer.json["problems"] == []


def test_what_is_applied_already_changes_nothing_however_it_is_spelt(plan):
    spelt_out = reservation(mode="Enforce", healing={"drainWithin": "120s"}, nodes=None)
    answer = plan([spelt_out], converged(CHAT, TRAINING), output="text")

    assert answer.code == 0
    assert answer.out.endswith("No changes.\n")


def test_a_larger_reservation_is_played_through_the_whole_move(plan):
    dear = pod("dear", "research", 8, pool="training", priority=names.MUST_FINISH_CLASS, nodeName="gpu-2")
    cheap = pod("cheap", "research", 4, pool="training", nodeName="gpu-3")
    answer = plan([reservation("chat", workload(replicas=2))], [*converged(CHAT, TRAINING), dear, cheap])

    assert moves(answer) == {"gpu-3": ("training", "chat")}
    assert answer.json["evictions"] == []
    assert [(work["work"], work["node"], work["gpus"]) for work in answer.json["finishing"]] == [
        ("research/cheap", "gpu-3", 4)
    ]
    assert [(each["action"], each["fields"]) for each in answer.json["resources"]] == [("update", ["workloads"])]
    assert [(each["before"], each["after"]) for each in answer.json["quotas"]] == [(48, 72)]

    at_once = reservation("chat", workload(replicas=2), healing={"finishWithin": "0s"})
    [evicted] = plan([at_once], [*converged(CHAT, TRAINING), dear, cheap]).json["evictions"]
    assert (evicted["name"], evicted["node"], evicted["gpus"], evicted["cause"]) == ("cheap", "gpu-3", 4, "Drain")


def test_a_shortfall_is_stated(plan):
    answer = plan([reservation("chat", workload(replicas=3))], fleet(2))

    assert [(each["shortfallGpus"], each["ready"]) for each in answer.json["pools"]] == [(16, False)]
    assert list(problems(answer)) == ["Shortfall"]


def test_a_withheld_taint_names_the_daemon_set_and_the_toleration(plan):
    plugin = pod("plugin", "gpu-operator", 0, tolerations=[{"key": names.GPU, "operator": "Exists"}])
    there = owned(pod("plugin-x", "gpu-operator", 0, nodeName="gpu-0"), "DaemonSet", "plugin")
    answer = plan([CHAT], [*fleet(2), daemon_set(plugin), there])

    assert [each["after"]["tainted"] for each in answer.json["nodes"]] == [False, True]
    assert "DaemonSet gpu-operator/plugin" in problems(answer)["TaintWithheld"]
    assert "key: bulkhead.dev/pool, operator: Exists" in problems(answer)["TaintWithheld"]
    warned = plan([reservation(mode="Warn")], [*fleet(2), daemon_set(plugin), there])
    assert "DaemonSet gpu-operator/plugin" in problems(warned)["TaintWithheld"]


@pytest.mark.parametrize("mode", ["Warn", "Enforce"])
def test_refusals_come_from_templates_and_from_pods_that_have_none(plan, mode):
    nightly = job(pod("nightly", "research"))
    cluster = [
        *fleet(3),
        nightly | {"kind": "CronJob", "spec": {"jobTemplate": {"spec": nightly["spec"]}}},
        job(pod("done", "research")) | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}},
        deployment(pod("fine", "research", pool="training")),
        owned(pod("fine-old", "research", nodeName="gpu-2"), "ReplicaSet", "fine"),
        *(owned(pod(f"ray-{n}", "research", nodeName="gpu-2"), "RayCluster", "ray") for n in range(2)),
    ]
    queued = job(pod("queued", "research"))
    queued["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "training"}
    answer = plan([reservation(mode=mode), burst_pool(mode=mode)], [*cluster, queued])

    found = [(each["kind"], each["name"], each["enforced"]) for each in answer.json["refusals"]]
    assert found == [("CronJob", "nightly", mode == "Enforce"), ("RayCluster", "ray", mode == "Enforce")]
    assert "nodeSelector: {bulkhead.dev/pool: training}" in answer.json["refusals"][0]["message"]
    assert bool(answer.json["quotas"]) == (mode == "Enforce")


def test_a_quota_below_what_runs_says_what_follows(plan):
    cluster = [*converged(CHAT, TRAINING), pod("big", "research", 8, pool="training", nodeName="gpu-3")]
    answer = plan([burst_pool("training", team(gpus=4))], cluster, output="text")

    assert "64   4  8, so new pods are refused" in answer.out
    assert "0 pods evicted" in answer.out


def test_namespaces_that_are_missing_or_in_no_pool_are_named(plan):
    stray = pod("notebook", "lab", 1, nodeName="gpu-2")
    made = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "research"}}
    answer = plan([CHAT, TRAINING, made], [*fleet(3), stray, {"kind": "Namespace", "metadata": {"name": "lab"}}])

    assert "gpu-2" not in moves(answer)
    assert "lab is in no pool" in problems(answer)["NamespaceUndeclared"]
    assert problems(answer)["NamespaceMissing"].startswith("No such namespace: serving.")
    assert {each["namespace"] for each in answer.json["quotas"]} == {"research"}


def test_pruning_deletes_a_pool_but_waits_for_its_serving_pods(plan):
    cluster = converged(CHAT, TRAINING)
    serving = pod("model", "serving", 8, pool="chat", nodeName="gpu-0")

    assert plan([TRAINING], cluster).code == 0
    assert moves(plan([TRAINING], cluster, "--prune")) == dict.fromkeys(["gpu-0", "gpu-1"], ("chat", "training"))
    waiting = plan([TRAINING], [*cluster, serving], "--prune")
    assert "gpu-0" not in moves(waiting)
    assert "serving/model" in problems(waiting)["Deleting"]


def test_a_borrow_waits_or_is_refused_whatever_status_its_file_has(plan):
    cluster = converged(reservation("chat", workload(replicas=2), lending=LENDING), TRAINING)
    forged = borrow("fine") | {"status": {"approval": {"decision": "Approved", "by": "bob", "uid": ""}}}
    answer = plan([forged, borrow("greedy", gpus=16)], cluster)

    found = [(each["name"], each["after"], each["reason"]) for each in answer.json["borrows"]]
    assert found == [("fine", "Pending", None), ("greedy", "Finished", "Refused")]
    assert "spec: a borrow's spec cannot be changed" in plan([borrow(gpus=4)], [*cluster, borrow()]).err


def test_markdown_keeps_names_as_text_and_fits_a_comment(plan):
    odd = [owned(pod(f"p{n}", "research"), "A|<b>`@all", f"{n:03}-{'x' * 200}") for n in range(400)]
    answer = plan([TRAINING], [*fleet(1), *odd], output="markdown")

    assert "| no pool | training | 1 | gpu-0 |" in answer.out
    assert r"| A\|\<b\>\`\@all research/000-" in answer.out
    assert "And 375 more" in answer.out
    assert len(answer.out) < 65_536


def test_a_snapshot_keeps_its_own_labels_and_those_that_an_affinity_selects_by():
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "db"}}}
    shy = pod(
        "model", "serving", affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    )
    other = pod("db", "data", labels={"app": "db", "owner": "ann", names.MAY_BORROW: "night"})

    assert saved.stripped([shy, other])[1]["metadata"]["labels"] == {"app": "db", names.MAY_BORROW: "night"}


def test_a_snapshot_keeps_no_secret():
    secret = {"env": [{"name": "TOKEN", "value": "hunter2"}], "args": ["hunter2"], "image": "hunter2"}
    volume = {"name": "hunter2", "secret": {"secretName": "hunter2"}}
    leaky = pod("model", "serving", annotations={"note": "hunter2"}, labels={"owner": "hunter2"}, volumes=[volume])
    leaky["spec"]["containers"][0] |= secret
    leaky["spec"]["initContainers"] = [secret]
    nightly = job(leaky) | {"kind": "CronJob", "spec": {"jobTemplate": {"spec": job(leaky)["spec"]}}}
    machine = fleet(1)[0]
    machine["status"]["addresses"] = [{"address": "hunter2"}]
    kept = json.dumps(saved.stripped([leaky, deployment(leaky), nightly, machine]))

    assert "hunter2" not in kept
    assert kept.count(f'"limits": {{"{names.GPU}": "1"}}') == 3


CRITICAL = {"priority": "system-node-critical", "tolerations": [{"operator": "Exists"}]}
OFF_POOLS = {"nodeSelectorTerms": [{"matchExpressions": [{"key": names.CLASS, "operator": "DoesNotExist"}]}]}
RIVALS = {
    "critical, and tolerates everything": ("tools", {}, True),
    "names a reserved node": ("tools", {"tolerations": [], "nodeName": "gpu-0"}, True),
    "names a node, which a mutation cannot judge": ("tools", {"nodeName": "gpu-3"}, True),
    "ranks below serving": ("tools", {"priority": None}, False),
    "tolerates nothing": ("tools", {"tolerations": []}, False),
    "selects a burst pool": ("tools", {"nodeSelector": {names.POOL: "training"}}, False),
    "shuns the pools": (
        "tools",
        {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": OFF_POOLS}}},
        False,
    ),
    "is exempt": ("kube-system", {}, False),
    "is serving's own": ("serving", {}, False),
}


@pytest.mark.parametrize(("namespace", "fields", "named"), RIVALS.values(), ids=RIVALS)
def test_a_workload_outside_the_pools_that_can_take_a_reserved_node_is_named(plan, namespace, fields, named):
    agent = deployment(pod("agent", namespace, 0, **CRITICAL | fields))
    found = problems(plan([CHAT], [*converged(CHAT, TRAINING), agent]))
    assert ("Deployment agent" in found.get("RivalsServing", "")) is named


def test_the_plan_says_which_rivals_are_lowered_and_which_are_refused(plan):
    large = pod("cache", "tools", 0, **CRITICAL)
    large["spec"]["containers"][0]["resources"] = {"requests": {"memory": "64Gi"}}
    named = pod("squatter", "tools", nodeName="gpu-3")
    cluster = [*converged(CHAT, TRAINING)[1:], deployment(large), deployment(named)]

    plain, mutating = plan([CHAT], cluster), plan([CHAT], [MUTATION, *cluster])
    assert "Deployment cache. With mode: Enforce, new pods are refused" in problems(plain)["RivalsServing"]
    assert f"new pods get the class {names.BELOW_SERVING_CLASS}" in problems(mutating)["RivalsServing"]
    assert [refusal["name"] for refusal in plain.json["refusals"]] == ["cache", "squatter"]
    assert [refusal["name"] for refusal in mutating.json["refusals"]] == ["squatter"]


def test_without_mutation_each_workload_gets_a_whole_patch(plan):
    own = {"key": "example.com/own", "operator": "Exists"}
    workloads = [
        deployment(pod("model", "serving", tolerations=[own])),
        deployment(pod("tolerates", "serving", pool="chat")),
        deployment(pod("done", "serving", pool="chat", priority=names.SERVING_CLASS)),
        deployment(pod("router", "serving", 0)),
        job(pod("train", "research")),
    ]
    cluster = [*converged(CHAT, TRAINING)[1:], *workloads]
    found = {each["name"]: each["patch"]["spec"]["template"]["spec"] for each in plan([CHAT], cluster).json["patches"]}
    assert found == {
        "model": joining.to_pool("chat", reserved=True) | {"tolerations": [own, joining.toleration("chat")]},
        "tolerates": {"priorityClassName": names.SERVING_CLASS},
        "train": joining.to_pool("training", reserved=False),
    }
    assert "kubectl -n serving patch deployment model --type=merge -p '{" in plan([CHAT], cluster, output="text").out
    assert plan([CHAT], [MUTATION, *cluster]).json["patches"] == []
