"""`bulkhead plan` foretells what the operator and the API server then do."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

import pytest
import yaml

from bulkhead.api import names
from bulkhead.diagnose.plan import saved
from bulkhead.diagnose.plan.admission import Admission
from bulkhead.diagnose.plan.forward import play
from bulkhead.kube.cache import snapshot
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from bulkhead.kube.parse import workloads
from bulkhead.render import joining
from e2e.harness import burst_pool, deployment, eventually, job, pod, priority_class, reservation, team, workload
from e2e.harness.loans import lend

EXAMPLES = Path(__file__).parents[1] / "examples"


def _with_own_labels(pods):
    """A snapshot leaves out the labels of others that nothing selects by."""
    everyone = (each for there in pods.values() for each in there)
    return {e.uid: replace(e, labels=tuple(pair for pair in e.labels if names.GROUP in pair[0])) for e in everyone}


def test_the_operator_does_what_the_plan_said(cluster, tmp_path):
    cluster.partition(reservation(), burst_pool())
    model = pod("model", "serving", gpus=8)
    model["spec"]["containers"][0]["env"] = [{"name": "TOKEN", "value": "hunter2"}]
    cluster.apply(deployment(model))
    cluster.run(*(pod(f"train-{gpus}", "research", gpus, pool="training") for gpus in (8, 6)))
    cluster.ready(*eventually(lambda: cluster.pods("serving")))
    larger = [reservation("chat", workload(replicas=2)), burst_pool("training", team(gpus=16))]
    files, snapshot_file = tmp_path / "pools.yaml", tmp_path / "cluster.json"
    files.write_text(yaml.safe_dump_all(larger))

    snapshot_file.write_text(cluster.bulkhead("snapshot").stdout)
    assert "hunter2" not in snapshot_file.read_text()
    whole = saved.reading_of([*snapshot.fetch(cluster.client), *workloads.fetch(cluster.client)])
    kept = saved.read_saved(snapshot_file)
    assert kept.snapshot.nodes == whole.snapshot.nodes
    assert _with_own_labels(kept.snapshot.pods) == _with_own_labels(whole.snapshot.pods)
    assert (kept.snapshot.counted, kept.workloads) == (whole.snapshot.counted, whole.workloads)

    role = yaml.safe_load((EXAMPLES / "plan-reader.yaml").read_text())
    cluster.apply(role)
    cluster.user("ci", role["metadata"]["name"])
    live = json.loads(cluster.bulkhead("plan", "-f", files, "-o", "json", "--as", "ci", code=2).stdout)
    offline = json.loads(
        cluster.bulkhead("plan", "-f", files, "-o", "json", "--snapshot", snapshot_file, code=2).stdout
    )
    assert live | {"takenAt": None} == offline | {"takenAt": None}
    assert [each["name"] for each in live["evictions"]] == ["train-6"]

    cluster.partition(*larger)
    assert {each["name"]: each["nodes"] for each in live["pools"]} == {
        p: cluster.nodes(p) for p in ("chat", "training")
    }
    assert [each["metadata"]["name"] for each in cluster.pods("research")] == ["train-8"]
    assert len(live["quotas"]) == 2
    for quota in live["quotas"]:
        hard = cluster.client.get(kinds.QUOTA, quota["name"], quota["namespace"])["spec"]["hard"]
        assert hard == {f"requests.{names.GPU}": str(quota["after"])}
    assert cluster.bulkhead("plan", "-f", files).stdout.endswith("No changes.\n")


def requiring(key, operator, *values):
    terms = [{"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def shapes(reserved, lent, loan):
    blanket = {"tolerations": [{"operator": "Exists"}]}
    either = requiring(names.POOL, "In", "training", "rented")
    borrowing = joining.to_loan("chat", loan, grace=5, deadline=60)
    return {
        "plain": {},
        **{f"joins {pool}": {"pool": pool} for pool in ("chat", "training", "ended", "trial", "rented")},
        "selects the rented": {"nodeSelector": {names.POOL: "rented"}},
        "blanket in the rented": blanket | {"nodeSelector": {names.POOL: "rented"}},
        "either pool": {"affinity": either, "tolerations": [joining.toleration("training")]},
        "blanket in either pool": blanket | {"affinity": either},
        "selects alone": {"nodeSelector": {names.POOL: "training"}},
        "tolerates alone": {"tolerations": [joining.toleration("chat")]},
        "blanket": blanket,
        "blanket in a pool": blanket | {"pool": "training"},
        "blanket by affinity": blanket | {"affinity": requiring(names.POOL, "In", "training")},
        "blanket off pools": blanket | {"affinity": requiring(names.CLASS, "DoesNotExist")},
        "blanket off serving": blanket | {"affinity": requiring(names.CLASS, "NotIn", names.INFERENCE)},
        **{f"class {name}": {"priority": name} for name in (*names.PRIORITIES, "urgent")},
        "urgent in a pool": {"priority": "urgent", "pool": "training"},
        "critical": {"priority": "system-cluster-critical"},
        "lowly": {"priority": "lowly"},
        "lowly in the overflow": {"priority": "lowly", "pool": "training"},
        "lowly blanket": blanket | {"priority": "lowly"},
        "urgent and gated": {"priority": "urgent", "schedulingGates": [{"name": "example.com/queue"}]},
        "lowly blanket on an L4": blanket | {"priority": "lowly", "nodeSelector": {names.GPU_PRODUCT: "L4"}},
        "lowly blanket for an L4": blanket
        | {"priority": "lowly", "affinity": requiring(names.GPU_PRODUCT, "In", "L4")},
        "gated": {"schedulingGates": [{"name": "example.com/queue"}]},
        "names a node": {"nodeName": reserved, "pool": "training"},
        "labelled": {"labels": {names.BORROW: "finetune"}},
        "mislabelled": {"labels": {names.BORROW: "other"}},
        "borrows": borrowing,
        "borrows its node": borrowing | {"nodeName": lent},
        "borrows another node": borrowing | {"nodeName": reserved},
        "borrows and tolerates": borrowing | {"tolerations": [joining.toleration("training"), {"operator": "Exists"}]},
        "borrows slowly": borrowing | {"terminationGracePeriodSeconds": 900},
    }


@pytest.mark.slow
@pytest.mark.every_version
def test_the_twin_of_the_policies_agrees_with_the_api_server(cluster):
    lending = {"to": ["research"], "maxGpus": 8}
    overflow = {"burstPool": "training", "maxGpus": 8}
    none = {"products": ["none"]}
    cluster.namespace("stranger")
    cluster.apply(priority_class("urgent", 5000), priority_class("lowly", -1))
    h100 = {"products": [cluster.node("gpu-0")["metadata"]["labels"][names.GPU_PRODUCT]]}
    cluster.partition(
        reservation("chat", workload(replicas=2), lending=lending, overflow=overflow, nodes=h100),
        burst_pool("training", team(), team("both"), team("bursts")),
        burst_pool("rented", team("bursts"), team("rents"), nodes=none, owner="finance", onDemand={}),
        burst_pool("ended", team("late"), team("both"), nodes=none, endsAt="2020-01-01T00:00:00Z"),
        burst_pool("trial", team("newcomer"), nodes=none, mode="Warn"),
    )
    loan = lend(cluster)["status"]

    now, objects = datetime.now(UTC), saved.take(cluster.client)
    outcome = play(saved.reading_of(objects).snapshot, now)
    twin = Admission(
        outcome.plan.admission, {name: node.managed.pool for name, node in outcome.snapshot.nodes.items()}, now
    )
    classes = [each for each in objects if each["kind"] == kinds.PRIORITY_CLASS.name]
    table = shapes(min(set(cluster.nodes("chat")) - set(loan["nodes"])), loan["nodes"][0], loan["loan"])
    namespaces = ("serving", "research", "both", "late", "newcomer", "bursts", "rents", "stranger", "kube-system")

    server, foretold = {}, {}
    for case in product(namespaces, (0, 1), table):
        manifest = pod("probe", *case[:2], **table[case[2]])
        foretold[case] = twin.refusal(*workloads.workloads_of([job(manifest), *classes])) is not None
        try:
            cluster.client.create(manifest, dry_run=True)
            server[case] = False
        except ApiError as error:
            server[case] = "ValidatingAdmissionPolicy" in str(error)
            if not server[case] and "exceeded quota" not in str(error):  # Quotas come after every policy.
                raise

    assert {case: refused for case, refused in server.items() if foretold[case] != refused} == {}
    assert len(server) / 4 < sum(server.values()) < len(server) * 3 / 4
