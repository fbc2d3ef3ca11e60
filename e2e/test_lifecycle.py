"""A busy cluster adopts Bulkhead, lives with it and is rid of it, and loses no pod on the way.

Helm is real. The release's pods are simulated like any other, so local processes stand in for them.
"""

import json
import shlex
import shutil

import pytest
import yaml

from bulkhead.api import names
from bulkhead.kube.cache import snapshot
from bulkhead.kube.client import kinds
from bulkhead.render import joining
from bulkhead.sandbox import chart
from bulkhead.sandbox.nodes import node
from e2e.harness import burst_pool, condition, daemon_set, deployment, eventually, job, pod, reservation, workload
from e2e.harness.builders import bare_crd
from e2e.harness.loans import borrower, lend, lender

RELEASE = ("bulkhead", f"--namespace={names.DEFAULT_NAMESPACE}", "--wait")
LEASE = "--lease-duration=4s"
NVIDIA = {"key": names.GPU, "operator": "Exists", "effect": "NoSchedule"}
THEIRS = {"key": "example.com/aging", "effect": "PreferNoSchedule"}
KEEP = "karpenter.sh/do-not-disrupt"
FLEET = [node(f"gpu-{number}", labels={"example.com/rack": "a"}, taints=[THEIRS]) for number in range(5)]


def doctor(cluster, code):
    checks = json.loads(cluster.bulkhead("doctor", "-o", "json", code=code).stdout)["checks"]
    return [each for each in checks if each["result"] == "fail"]


def running(cluster, namespace, count):
    pods = eventually(lambda: len(found := cluster.pods(namespace, phase="Running")) == count and found)
    assert not any("deletionTimestamp" in each["metadata"] for each in pods)
    return {each["metadata"]["uid"]: each["spec"]["nodeName"] for each in pods}


def tainted(cluster):
    nodes = cluster.client.items(kinds.NODE)
    return {
        n["metadata"]["name"] for n in nodes if any(each["key"] == names.POOL for each in n["spec"].get("taints", ()))
    }


def marks(cluster):
    """All that is on the nodes but their status."""
    nodes = cluster.client.items(kinds.NODE)
    return {
        n["metadata"]["name"]: (n["metadata"]["labels"], n["metadata"].get("annotations"), n["spec"]) for n in nodes
    }


def made(cluster):
    which = (kinds.POLICY, kinds.POLICY_BINDING, kinds.QUOTA, kinds.PRIORITY_CLASS, *cluster.mutation_kinds)
    return {each["metadata"]["name"] for kind in which for each in cluster.client.items(kind, labels=snapshot.OURS)}


@pytest.mark.slow
@pytest.mark.mutation
@pytest.mark.own_sandbox(install=False, nodes=FLEET)
def test_install_warn_enforce_upgrade_leader_loss_and_uninstall(cluster, sandbox, tmp_path):
    def pools(mode, replicas=2):
        return reservation("chat", workload(replicas=replicas), mode=mode), burst_pool(mode=mode)

    def plan(mode, code):
        return json.loads(
            cluster.bulkhead("plan", "-f-", "-ojson", input=yaml.safe_dump_all(pools(mode)), code=code).stdout
        )

    def holder():
        return cluster.client.get(kinds.LEASE, "bulkhead", names.DEFAULT_NAMESPACE)["spec"].get("holderIdentity")

    model = deployment(pod("model", "serving", gpus=8))
    plugin = daemon_set(pod("nvidia-device-plugin-daemonset", "gpu-operator", gpus=0, tolerations=[NVIDIA]))
    cluster.apply(model, job(pod("train", "research", gpus=8), pods=2), plugin)
    serving, training = running(cluster, "serving", 1), running(cluster, "research", 2)
    running(cluster, "gpu-operator", 5)
    [serves] = serving.values()
    cluster.patch(cluster.node(serves), {"metadata": {"annotations": {KEEP: "true"}}})
    untouched = marks(cluster)

    # Before anything is installed, both commands foresee the trouble with the device plugin.
    foreseen = plan("Enforce", code=2)
    assert foreseen["evictions"] == foreseen["refusals"] == []
    assert {each["reason"] for each in foreseen["problems"]} == {"TaintWithheld"}
    stranded, absent = doctor(cluster, code=1)
    assert "gpu-operator/nvidia-device-plugin-daemonset" in stranded["message"]
    assert "helm install" in absent["fix"]

    older = shutil.copytree(chart.PATH, tmp_path / "chart")
    definition = older / "files/crds/burstpools.yaml"
    definition.write_text(definition.read_text().replace("- bp\n", "- old\n"))
    cluster.helm("install", RELEASE[0], older, *RELEASE[1:], "--create-namespace")
    leader = sandbox.start_operator(0, args=[LEASE])
    standby = sandbox.start_operator(1, args=[LEASE])
    assert marks(cluster) == untouched

    cluster.partition(*pools("Warn"))
    assert serves in cluster.nodes("chat")
    assert not tainted(cluster)

    cluster.apply(*pools("Enforce"))
    chat = cluster.ready(*reversed(pools("Enforce")))
    assert condition(chat, "Tainted")["reason"] == "TaintWithheld"
    assert not tainted(cluster)
    values = yaml.safe_load(stranded["fix"].partition("\n")[2])
    cluster.patch(plugin, {"spec": {"template": {"spec": values["daemonsets"]}}})
    eventually(lambda: len(tainted(cluster)) == 5)
    assert {each["name"]: each["nodes"] for each in foreseen["pools"]} == {
        p: cluster.nodes(p) for p in ("chat", "training")
    }
    assert doctor(cluster, code=0) == []

    # An upgrade brings an old CRD up to date, and the replicas restart in turn.
    crd = cluster.client.get(kinds.CRD, "burstpools.bulkhead.dev")
    cluster.helm("upgrade", RELEASE[0], chart.PATH, *RELEASE[1:], "--reset-then-reuse-values", "--set=logLevel=debug")
    assert [each["spec"]["names"]["shortNames"] for each in (crd, cluster.get(crd))] == [["old"], ["bp"]]
    first = holder()
    leader.stop()
    second = eventually(lambda: holder() not in (None, "", first) and holder())
    sandbox.start_operator(0, args=[LEASE])

    # The leader dies. Serving scales up meanwhile, and the other replica takes over and repairs a taint.
    standby.kill()
    cluster.patch(model, {"spec": {"replicas": 2}})
    cluster.patch(cluster.node(serves), {"spec": {"taints": [THEIRS]}})
    scaled = running(cluster, "serving", 2)
    assert serving.items() < scaled.items()
    eventually(lambda: serves in tainted(cluster))
    assert holder() != second

    assert "helm uninstall bulkhead" in cluster.bulkhead("uninstall", "--yes", code=1).stderr
    cluster.helm("uninstall", *RELEASE)
    leader.kill()
    assert len(tainted(cluster)) == 5
    kept = json.loads(cluster.bulkhead("uninstall", "--yes", "-ojson").stdout)["kept"]

    # Only the replica that came after Enforce selects on a label, and only its node keeps one.
    [newer] = (scaled[uid] for uid in scaled.keys() - serving.keys())
    assert [(each["name"], each["nodes"]) for each in kept] == [(f"{names.POOL}=chat", [newer])]
    labels, *rest = untouched[newer]
    assert marks(cluster) == untouched | {newer: (labels | {names.POOL: "chat"}, *rest)}
    assert made(cluster) == set()
    assert [cluster.client.items(kind) for kind in snapshot.RESOURCES] == [[], [], []]
    assert (running(cluster, "serving", 2), running(cluster, "research", 2)) == (scaled, training)
    assert running(cluster, "gpu-operator", 5)
    # The only writes to pods gave those from before Enforce a toleration for their node's taint, one patch each.
    writes = [each for each in sandbox.operator_writes() if each.resource.startswith("pods") and not each.dry_run]
    adopted = [each for each in cluster.pods() if each["metadata"]["uid"] in serving | training]
    assert sorted((each.verb, each.resource, each.name) for each in writes) == sorted(
        ("patch", "pods", each["metadata"]["name"]) for each in adopted
    )
    for each in adopted:
        pool = "chat" if each["metadata"]["uid"] in serving else "training"
        assert joining.toleration(pool) in each["spec"]["tolerations"]


@pytest.mark.slow
@pytest.mark.operator(LEASE)
@pytest.mark.no_mutation
def test_doctor_gives_fixes_that_work_and_uninstall_keeps_what_manifests_name(cluster, sandbox):
    agent = daemon_set(pod("logs", "monitoring", gpus=0))
    model = deployment(pod("model", "serving", gpus=8, **joining.to_pool("chat", reserved=True)))
    cluster.apply(agent)
    running(cluster, "monitoring", 4)
    cluster.partition(reservation(), burst_pool())
    cluster.apply(model)
    serving, reserved = running(cluster, "serving", 1), cluster.nodes("chat")
    [stranded] = doctor(cluster, code=1)
    cluster.kubectl(*shlex.split(stranded["fix"].splitlines()[-1])[1:])
    eventually(lambda: len(tainted(cluster)) == 4)

    sandbox.operator().kill()
    for binding in (names.APPROVAL_POLICY, "bulkhead-pods"):
        cluster.client.delete(kinds.POLICY_BINDING, binding)
    rule = [{"op": "test", "path": "/rules/0/resources", "value": ["nodes"]}, {"op": "remove", "path": "/rules/0"}]
    cluster.client.patch(kinds.CLUSTER_ROLE, "bulkhead-operator", rule, how="json")
    found = eventually(lambda: len(failed := doctor(cluster, code=1)) == 4 and failed)
    assert [each["name"] for each in found] == ["RBAC", "Approval policy", "Operator", "Enforcement"]
    assert "patch nodes" in found[0]["message"]

    asked = cluster.bulkhead("uninstall", input="n\n", code=1).stderr
    assert f"The label {names.POOL}=chat on {', '.join(reserved)}, for Deployment serving/model" in asked
    assert len(tainted(cluster)) == 4
    cluster.bulkhead("uninstall", input="y\n")
    assert (cluster.nodes("chat"), cluster.nodes("training"), tainted(cluster)) == (reserved, [], set())
    assert made(cluster) == {names.SERVING_CLASS}
    cluster.patch(model, {"spec": {"replicas": 2}})
    assert serving.items() < running(cluster, "serving", 2).items()

    cluster.delete(model)
    eventually(lambda: not cluster.pods("serving"))
    cluster.bulkhead("uninstall", "--yes")
    assert names.GROUP not in str(marks(cluster))
    assert made(cluster) == set()


@pytest.mark.slow
@pytest.mark.own_sandbox
def test_uninstall_in_the_middle_of_a_loan_with_kueue(cluster, sandbox):
    queues = kinds.kueue_kinds(kinds.KUEUE_VERSIONS[0])
    cluster.apply(*map(bare_crd, queues))
    cluster.partition(lender(), burst_pool(queue={"kueue": {}}))
    loan = lend(cluster)
    trainer = cluster.run(borrower(loan))
    cluster.patch(loan, {"metadata": {"finalizers": ["example.com/audit", names.FINALIZER]}})
    eventually(lambda: all(map(cluster.client.items, queues)))
    sandbox.operator().stop()

    cluster.bulkhead("uninstall", "--yes")

    assert not any(map(cluster.client.items, queues))
    assert cluster.get(loan)["metadata"]["finalizers"] == ["example.com/audit"]
    assert list(running(cluster, "research", 1)) == [trainer["metadata"]["uid"]]
    assert (
        trainer["spec"]["nodeSelector"].items()
        < cluster.node(trainer["spec"]["nodeName"])["metadata"]["labels"].items()
    )


@pytest.mark.slow
def test_doctor_shows_what_refuses_the_probe(cluster):
    cluster.partition(burst_pool())
    for namespace in cluster.client.items(kinds.NAMESPACE):
        limits = {"limits": [{"type": "Pod", "min": {"cpu": "1"}}]}
        metadata = {"name": "floor", "namespace": namespace["metadata"]["name"]}
        cluster.client.create({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": limits})

    [found] = eventually(lambda: doctor(cluster, code=None))
    assert "minimum cpu usage per Pod is 1" in found["message"]
    assert names.PROBE in found["fix"]
