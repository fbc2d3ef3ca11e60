"""Every autoscaler's ceiling is demand, or is reported. `harness.stacks` stands in for the stacks' controllers."""

import json

import pytest
import yaml

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.harness import burst_pool, condition, consistently, deployment, eventually, job, pod, reservation, stacks
from e2e.harness.builders import autoscaler, bare_crd
from e2e.harness.looks import running
from e2e.harness.stacks import custom, hpa, owned, pods_of, replica_set, revision, scalable_crd, with_metadata

NO_PERIODIC_SEARCH = pytest.mark.operator("--lease-duration=60s")
CHAT = reservation(workloads=[], discovery={"maxGpus": 64, "shrinkAfter": "0s"}, failover={"count": 0})


def install(cluster, *served, crd=scalable_crd):
    cluster.apply(*map(crd, served))
    eventually(lambda: all(map(cluster.client.serves, served)))


def reserves(cluster, gpus, covered="True"):
    """Returns the message of DemandCovered."""

    def holds(live):
        return (live["status"].get("requiredGpus", 0), condition(live, "DemandCovered")["status"]) == (gpus, covered)

    return condition(cluster.until(CHAT, holds, f"{gpus} GPUs", 20), "DemandCovered")["message"]


@NO_PERIODIC_SEARCH
@pytest.mark.mutation
@pytest.mark.fleet(7)
def test_an_argo_rollout_gets_its_ceiling_once_and_the_commands_agree(cluster, tmp_path):
    cluster.partition(CHAT)
    install(cluster, stacks.ROLLOUT)
    rollout = cluster.apply(custom(stacks.ROLLOUT, "chat", replicas=2, strategy={"canary": {"maxSurge": 0}}))
    cluster.apply(replica_set(rollout, "old", 0), replica_set(rollout, "blue", 2), hpa(rollout, 5))
    running(cluster, "chat-blue", 2)
    reserves(cluster, 40)

    cluster.apply(replica_set(rollout, "green", 2))
    running(cluster, "chat-green", 2)
    live = cluster.until(CHAT, lambda live: len(live["status"]["workloads"]) == 2)
    assert (live["status"]["requiredGpus"], len(cluster.nodes("chat"))) == (40, 5)

    saved, change = tmp_path / "cluster.json", tmp_path / "hpa.yaml"
    saved.write_text(cluster.bulkhead("snapshot").stdout)
    change.write_text(yaml.safe_dump(hpa(rollout, 7)))
    planned = cluster.bulkhead("plan", "-f", change, "--snapshot", saved, "-o", "json", code=2)
    assert len(json.loads(planned.stdout)["nodes"]) == 2


@NO_PERIODIC_SEARCH
def test_a_grove_scaling_group_is_followed_through_its_cliques_and_a_restart_forgets_nothing(cluster, sandbox):
    cluster.partition(CHAT)
    install(cluster, stacks.SCALING_GROUP, stacks.CLIQUE)
    group = cluster.apply(custom(stacks.SCALING_GROUP, "chat", replicas=1))
    cluster.apply(hpa(group, 4))
    assert "no pod was found" in reserves(cluster, 0, "False")

    for role, pods in (("prefill", 1), ("decode", 2)):
        clique = cluster.apply(owned(custom(stacks.CLIQUE, f"chat-0-{role}", replicas=pods), group))
        cluster.apply(*pods_of(clique, pods, 2, pool="chat"))
    reserves(cluster, 24)

    sandbox.operator().stop()
    since = cluster.get(CHAT)["metadata"]["resourceVersion"]
    sandbox.start_operator(args=NO_PERIODIC_SEARCH.args)
    cluster.apply(hpa(group, 5))
    reserves(cluster, 30)
    for _, seen in cluster.client.watch(kinds.RESERVATION, since, seconds=1):
        assert seen.get("status", {}).get("requiredGpus", 24) in (24, 30)


def test_demand_is_not_covered_beside_an_autoscaler_that_was_passed_over(cluster):
    cluster.partition(CHAT)
    install(cluster, stacks.MODEL, stacks.SHARD)
    model = cluster.apply(custom(stacks.MODEL, "chat", replicas=1))
    shard = cluster.apply(owned(custom(stacks.SHARD, "chat-0"), model))
    cluster.apply(*pods_of(shard, 2, 4, pool="chat"))
    reserves(cluster, 8)

    cluster.apply(hpa(model, 3))
    cluster.until(CHAT, lambda live: "list and watch " in condition(live, "DemandCovered")["message"])
    said = reserves(cluster, 8, "False")
    assert "serving/chat scales Model/chat" in said
    assert condition(cluster.get(CHAT), "DemandCovered")["reason"] == "CeilingUnknown"

    # Granting what the message names is the whole fix.
    resources = said.partition("list and watch ")[2].partition(". ")[0].replace(" ", "")
    account = f"--serviceaccount={names.DEFAULT_NAMESPACE}:bulkhead"
    cluster.kubectl("create", "clusterrole", "models", "--verb=list,watch", f"--resource={resources}")
    cluster.kubectl("create", "clusterrolebinding", "models", "--clusterrole=models", account)
    cluster.until(CHAT, lambda live: live["status"]["requiredGpus"] == 24, timeout=60)
    reserves(cluster, 24)


@NO_PERIODIC_SEARCH
@pytest.mark.mutation
@pytest.mark.fleet(6)
def test_a_sleeping_knative_revision_keeps_its_nodes_and_its_successor_takes_no_more(cluster):
    cluster.partition(CHAT, burst_pool())
    install(cluster, kinds.KNATIVE_AUTOSCALER, crd=bare_crd)
    cluster.apply(*revision(1, 0, 2))
    reserves(cluster, 24)
    cluster.ready(CHAT)
    cluster.apply(job(pod("pretrain", "research", 8), 3))
    training = running(cluster, "pretrain", 3, "research")

    cluster.apply(*revision(1, 2, 2), *revision(2, 1, 2, ""))
    running(cluster, "chat-00001-deployment", 2)
    running(cluster, "chat-00002-deployment", 1)
    cluster.apply(*revision(1, 0, 2, "Unreachable"), *revision(2, 0, 2))
    eventually(lambda: not cluster.pods("serving"))
    consistently(lambda: len(cluster.nodes("chat")) == 3, 1)
    assert not any(map(cluster.stopped, training))

    cluster.apply(*revision(2, 0, 2, "Unreachable"))
    reserves(cluster, 0)


def test_one_tenants_absurd_numbers_are_reported_and_stop_no_pool(cluster):
    huge, chat = "9" * 20, reservation("chat", discovery={"maxGpus": 8}, failover={"count": 0})
    rolling = {"rollingUpdate": {"maxSurge": f"{huge}%"}}
    annotations = {"autoscaling.knative.dev/max-scale": huge}
    cluster.apply(deployment(pod("wide", "serving", 2**63 - 1), 0, strategy=rolling), autoscaler("wide", 2**31 - 2))
    cluster.apply(with_metadata(deployment(pod("many", "serving", 8), 1, strategy=rolling), annotations=annotations))
    cluster.apply(chat, training := burst_pool())
    cluster.until(training, lambda live: condition(live, "Ready")["status"] == "True")
    live = cluster.until(chat, lambda live: len(live["status"]["workloads"]) == 2)
    assert condition(live, "DemandCovered")["status"] == "False"
    assert [workload["gpus"] for workload in live["status"]["workloads"] if workload["name"] == "wide"] == [2**63 - 1]


@pytest.mark.no_operator
def test_a_workload_that_cannot_be_read_is_named_and_stops_no_command(cluster):
    odd = [
        custom(kinds.RAY_CLUSTER, "odd", headGroupSpec={"template": {}}),
        custom(kinds.LEADER_WORKER_SET, "odd", leaderWorkerTemplate={"workerTemplate": {}}),
        custom(kinds.KNATIVE_AUTOSCALER, "odd"),
    ]
    install(cluster, *map(kinds.kind_of, odd), crd=bare_crd)
    cluster.apply(*odd, deployment(pod("chat", "serving")))
    running(cluster, "chat", 1)

    proposed = cluster.bulkhead("init")

    assert "InferenceReservation" in proposed.stdout
    for obj in odd:
        assert f"Left out the {obj['kind']} serving/odd" in " ".join(proposed.stderr.split())
