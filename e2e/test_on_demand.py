"""A rented pool that opens when a team's work has waited, and that a team cannot open itself."""

import json

import pytest
import yaml

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from bulkhead.render import joining
from e2e.harness import burst_pool, condition, eventually, job, node, pod, reservation, team, workload
from e2e.harness.looks import metric, node_of, reasons, refusal, running

pytestmark = pytest.mark.fleet([node("serving", 8, "L4"), node("own", 8, "H100"), node("rented", 8, "B200")])


def pools(after_waiting):
    rules = {"afterWaiting": after_waiting, "closeAfterIdle": "1s"}
    overflow = {"burstPool": "rented", "maxGpus": 8}
    return (
        reservation(
            "chat", workload(replicas=1, gpus=8), nodes={"products": ["L4"]}, failover={"count": 0}, overflow=overflow
        ),
        burst_pool("training", nodes={"products": ["H100"]}),
        burst_pool("rented", team(), team("vision"), nodes={"products": ["B200"]}, owner="finance", onDemand=rules),
    )


@pytest.mark.mutation
def test_a_waiting_pod_opens_it_and_idleness_shuts_it(cluster, sandbox, tmp_path):
    *_, rented = declared = pools("2s")
    cluster.partition(*declared)
    assert node_of(cluster.run(pod("busy", "research", 8))) == "own"
    waited = cluster.run(pod("waits", "research", 8))
    assert node_of(waited) == "rented"
    cluster.until(rented, lambda live: live["status"]["episodes"][0]["gpus"] == 8)
    (tmp_path / "pools.yaml").write_text(yaml.safe_dump_all(declared))
    preview = json.loads(cluster.bulkhead("plan", "-f", tmp_path / "pools.yaml", "-o", "json").stdout)
    assert (preview["refusals"], [each for each in preview["problems"] if each["pool"] == "rented"]) == ([], [])

    cluster.delete(waited)
    shut = cluster.until(rented, lambda live: condition(live, "Open")["status"] == "False")
    [episode] = shut["status"]["episodes"]
    assert (episode["reason"], episode["owner"], episode["team"]) == ("Idle", "finance", "research")
    assert episode["gpuHours"] > 0
    labels = {"pool": "rented", "owner": "finance", "reason": "Idle"}
    eventually(lambda: metric(sandbox.operator(), "bulkhead_burst_episode_gpu_hours", **labels) == episode["gpuHours"])
    eventually(lambda: {"BurstOpened", "BurstClosed"} <= set(reasons(cluster, rented)))


@pytest.mark.mutation
def test_a_pool_that_git_makes_again_goes_on_with_its_episode(cluster):
    *_, rented = declared = pools("1s")
    cluster.partition(*declared)
    cluster.run(pod("busy", "research", 8))
    assert node_of(cluster.run(pod("waits", "research", 8))) == "rented"
    [before] = cluster.get(rented)["status"]["episodes"]

    cluster.delete(rented)
    eventually(lambda: not cluster.client.find(kinds.BURST_POOL, "rented"))
    rented["spec"]["onDemand"]["maxDuration"] = "1s"
    cluster.apply(rented)
    shut = cluster.until(rented, lambda live: condition(live, "Open")["reason"] == "MaxDurationReached")
    [after] = shut["status"]["episodes"]
    assert (after["startedAt"], after["gpus"]) == (before["startedAt"], 8)


@pytest.mark.mutation
def test_while_it_is_shut_only_serving_gets_in(cluster):
    cluster.partition(*pools("1h"))
    waiting = cluster.unschedulable(cluster.create(pod("waits", "vision", 8)))
    assert "opens on demand" in cluster.bulkhead("why", "waits", "-n", "vision").stdout
    everything = [{"operator": "Exists"}]
    assert "opens on demand" in refusal(cluster, pod("asks", "research", 8, pool="rented"))
    assert "opens on demand" in refusal(cluster, pod("names", "vision", 8, nodeName="rented"))
    assert "opens on demand" in refusal(
        cluster, pod("a", "vision", 8, tolerations=everything, nodeSelector={names.POOL: "rented"})
    )
    roams = cluster.create(pod("roams", "research", 8, tolerations=everything), dry_run=True)
    assert roams["spec"]["nodeSelector"] == {names.POOL: "training"}

    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"]}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "pod-editor"}}
    cluster.apply(role | {"rules": [rule]})
    added = {"spec": {"tolerations": [*waiting["spec"]["tolerations"], joining.toleration("rented")]}}
    with pytest.raises(ApiError, match="opens on demand"):
        cluster.user("alice", "pod-editor", namespace="vision").patch(kinds.POD, "waits", added, "vision")

    assert {node_of(cluster.run(pod(f"chat-{n}", "serving", 8))) for n in range(2)} == {"serving", "rented"}


@pytest.mark.mutation
@pytest.mark.fleet([node("own-0", 8, "H100"), node("own-1", 8, "H100"), node("rented", 8, "B200")])
def test_while_it_is_shut_a_team_keeps_to_its_usual_limit_and_further_pods_wait(cluster):
    rules = {"nodes": {"products": ["B200"]}, "owner": "finance", "onDemand": {"afterWaiting": "1h"}}
    rented = burst_pool("rented", team(gpus=16), **rules)
    cluster.partition(burst_pool("training", team(gpus=8), nodes={"products": ["H100"]}), rented)

    cluster.apply(job(pod("sweep", "research", 8), 3))
    eventually(lambda: len(cluster.pods("research")) == 3)
    [first] = running(cluster, "sweep", 1, "research")
    for waiting in cluster.pods("research", phase="Pending"):
        assert joining.toleration("training") not in cluster.unschedulable(waiting)["spec"]["tolerations"]
    told = cluster.bulkhead("why", waiting["metadata"]["name"], "-n", "research").stdout
    assert "once the team's maxGpus has room" in " ".join(told.split())
    assert "at its maxGpus" in refusal(cluster, pod("copied", "research", 8, pool="training"))

    cluster.delete(first)
    cluster.gone(first)
    running(cluster, "sweep", 1, "research")
    cluster.patch(rented, {"spec": {"onDemand": {"afterWaiting": "1s"}}})
    assert sorted(node_of(member)[:3] for member in running(cluster, "sweep", 2, "research")) == ["own", "ren"]


@pytest.mark.slow
@pytest.mark.no_mutation
def test_without_mutation_a_pod_selects_the_pool_and_leaves_the_toleration_to_bulkhead(cluster):
    cluster.partition(*pools("1s"))
    assert f"Add the nodeSelector {names.POOL}: rented" in refusal(cluster, pod("plain", "vision", 8))
    assert "belongs in the pool training" in refusal(cluster, pod("plain", "research", 8))
    assert node_of(cluster.run(pod("waits", "vision", 8, nodeSelector={names.POOL: "rented"}))) == "rented"
