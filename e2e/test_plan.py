"""`bulkhead plan` foretells what the operator and the API server then do."""

import json
from dataclasses import replace
from pathlib import Path

import yaml

from bulkhead.api import names
from bulkhead.diagnose.plan import saved
from bulkhead.kube.cache import snapshot
from bulkhead.kube.client import kinds
from bulkhead.kube.parse import workloads
from e2e.harness import burst_pool, deployment, eventually, pod, reservation, team, workload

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
    at_once = {"finishWithin": "0s"}
    larger = [reservation("chat", workload(replicas=2), healing=at_once), burst_pool("training", team(gpus=16))]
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
