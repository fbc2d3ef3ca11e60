"""The probers, in this process, against the API server. Only the last tests have an operator."""

import json
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from bulkhead.api import names
from bulkhead.kube.cache import snapshot
from bulkhead.kube.cache.store import Store
from bulkhead.kube.client.leader_election import NotLeader
from bulkhead.kube.client.rest import Client
from bulkhead.kube.probe import prober, probes, replica_prober
from bulkhead.kube.probe.prober import PolicyProber
from bulkhead.kube.probe.replica_prober import ReplicaProber
from bulkhead.planner.plan import plan
from bulkhead.planner.records.admission import AdmissionConfig, Loan, PoolRules, ReservedNodes
from bulkhead.render import admission, objects, patch, policy
from e2e.harness import burst_pool, condition, consistently, deployment, eventually, pod, reservation
from e2e.harness.policies import enforce
from e2e.harness.webhook import replacing_tolerations

FAILS_ON_A_GPU_POD = patch.when("size(variables.missing) > 0", patch.add("/spec/no/such/path", "1"))


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(prober, "PATIENCE", 0)


def planned(cluster):
    cluster.apply(reservation(), burst_pool())
    return plan(snapshot.read(cluster.client), datetime.now(UTC))


def write(cluster, current, more_steps="[]"):
    """Writes a plan's policies. Steps that are added to the placement policy leave the revision as it is."""
    for obj in json.loads(json.dumps(objects.admission_objects(current))):
        is_placement = obj["metadata"]["name"] == policy.PLACEMENT
        for mutation in obj.get("spec", {}).get("mutations", ()) if is_placement else ():
            mutation["jsonPatch"]["expression"] += f" + {more_steps}"
        cluster.client.apply(obj)


def expecting(cluster, current):
    asker = PolicyProber(cluster.client)
    asker.expect(current)
    return asker


def observed(asker, check):
    def holds():
        asker.probe()
        assert check(asker.observed), asker.observed.problem
        return asker.observed

    return eventually(holds)


@pytest.mark.no_operator
def test_policies_are_in_force_once_they_answer_and_a_new_leader_knows_since_when(cluster, impatient):
    current = planned(cluster)
    first = expecting(cluster, current)
    assert observed(first, lambda seen: "do not refuse" in seen.problem).admission is None
    began = datetime.now(UTC)
    write(cluster, current)
    written = datetime.now(UTC)
    seen = observed(first, lambda seen: seen.admission == current.admission and not seen.problem)
    assert seen.since > began
    assert not first.waiting
    assert not first.probe()

    second = expecting(cluster, current)
    second.probe()
    assert second.observed.admission == current.admission
    assert began - timedelta(seconds=1) <= second.observed.since <= written


@pytest.mark.no_operator
@pytest.mark.mutation
def test_a_patch_that_begins_to_fail_is_found_at_rest_and_its_repair_is_seen(cluster, impatient, monkeypatch):
    monkeypatch.setattr(prober, "_RECHECK_INTERVAL", 0)
    current = planned(cluster)
    write(cluster, current)
    asker = expecting(cluster, current)
    observed(asker, lambda seen: seen.admission == current.admission)

    write(cluster, current, FAILS_ON_A_GPU_POD)
    broken = observed(asker, lambda seen: f"without the patch of the policy {policy.PLACEMENT}" in seen.problem)
    assert broken.admission == replace(current.admission, mutation=None)
    assert "nodeSelector" not in cluster.create(pod("p", "serving"), dry_run=True)["spec"]

    write(cluster, current)
    mended = observed(asker, lambda seen: seen.admission == current.admission and not seen.problem)
    assert mended.since > broken.since  # So the pods that missed their patch are created again.


@pytest.mark.no_operator
@pytest.mark.mutation
def test_the_samples_of_every_kind_of_pool_and_loan_are_patched(cluster):
    chat = PoolRules("chat", True, True, names.GPU, ("serving",), overflow="training", stays_for=5, packs_by=names.HALF)
    pools = (
        chat,
        PoolRules("claimed", True, True, names.device_resource("gpu.example.com"), ("dra",)),
        PoolRules("ended", False, True, names.GPU, ("late",), ends_at=datetime(2020, 1, 1, tzinfo=UTC)),
        PoolRules("rented", False, True, names.GPU, ("rents", "research"), on_demand=True),
        PoolRules("training", False, True, names.GPU, ("research",), borrows=True),
    )
    end = datetime.now(UTC) + timedelta(hours=1)
    loan = Loan("id", "research", "finetune", "chat", names.GPU, ("gpu-0",), 8, end, 3600, 60, room=8)
    config = enforce(cluster, AdmissionConfig(pools, (loan,), closed=frozenset({"ended"})))
    groups = admission.policies(config, ReservedNodes())
    assert {sample.namespace for sample in groups[policy.PODS].samples} == {
        "serving",
        "dra",
        "late",
        "rents",
        "research",
    }
    assert len(groups[policy.LOANS].samples) == 2
    cluster.namespace("serving", "research")
    for namespace in ("default", "serving", "research"):
        for name, group in groups.items():
            assert not probes.missing_patch(cluster.client, name, namespace, group.samples, group.answer)

    for obj in groups[policy.LOANS].objects[:2]:
        cluster.delete(obj)

    def missing():
        answer = probes.answer_of(cluster.client, policy.LOANS, "default")
        return probes.missing_patch(cluster.client, policy.LOANS, "default", groups[policy.LOANS].samples, answer)

    assert policy.LOAN_PLACEMENT in eventually(missing)


@pytest.mark.no_operator
def test_a_namespace_that_refuses_the_probe_is_passed_over(cluster):
    limits = {"limits": [{"type": "Pod", "min": {"cpu": "1"}}]}
    metadata = {"name": "floor", "namespace": "default"}
    cluster.create({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": limits})
    current = planned(cluster)
    write(cluster, current)
    assert not observed(expecting(cluster, current), lambda seen: seen.admission == current.admission).problem


def replica_prober_for(cluster, client, on_change):
    """It follows one Deployment, which lacks a pod because its priority class does not exist."""
    cluster.apply(deployment(pod("llama", "serving", priority="absent")))
    [controller] = snapshot.read(cluster.client).controllers
    store = Store(frozenset(), lambda *_: None)
    asker = ReplicaProber(client, store, on_change)
    asker.follow([(controller, True)])
    return asker, store, controller


@pytest.mark.no_operator
def test_a_replicas_refusal_is_reported_once_and_forgotten_with_its_workload(cluster):
    changes = []
    asker, store, controller = replica_prober_for(cluster, cluster.client, lambda: changes.append(1))
    asker.probe()
    asker.probe()
    assert "no PriorityClass with name absent" in store.refused_workloads[controller.key]
    assert len(changes) == 1
    asker.follow([])
    asker.probe()
    assert (store.refused_workloads, len(changes)) == ({}, 2)


@pytest.mark.no_operator
def test_the_replica_prober_outlives_the_loss_of_the_lease(cluster, monkeypatch):
    monkeypatch.setattr(replica_prober, "_PERIOD", 0.01)
    client, fenced, reported = Client.connect(cluster.kubeconfig), threading.Event(), threading.Event()

    def lose_the_lease_once():
        if not fenced.is_set():
            fenced.set()
            raise NotLeader

    client.before_write = lose_the_lease_once
    asker, _, _ = replica_prober_for(cluster, client, reported.set)
    asker.start()
    try:
        eventually(lambda: reported.is_set() or not asker.is_alive())
        assert (fenced.is_set(), asker.is_alive()) == (True, True)
    finally:
        asker.follow([])


@pytest.mark.mutation
def test_a_pool_whose_pods_lose_their_patch_is_not_ready_and_doctor_fails(cluster, tmp_path):
    chat = reservation()
    with replacing_tolerations(cluster, tmp_path, [], reinvocationPolicy="IfNeeded"):
        cluster.apply(chat)
        live = cluster.until(chat, lambda live: "without the patch" in condition(live)["message"])
        assert condition(live)["status"] == "False"
        checks = json.loads(cluster.bulkhead("doctor", "-o", "json", code=1).stdout)["checks"]
        assert any(check["result"] == "fail" and "dry-run GPU pod" in check["message"] for check in checks)
    cluster.ready(chat)


@pytest.mark.mutation
def test_a_restart_deletes_no_waiting_pod_that_was_created_under_the_rules_in_force(cluster, sandbox):
    chat = cluster.partition(reservation())
    ready_at = datetime.now(UTC)
    eventually(lambda: datetime.now(UTC) > ready_at + timedelta(seconds=prober.PATIENCE + 1))
    cluster.apply(deployment(pod("llama", "serving", pool="chat", nodeSelector={"disk": "none"})))
    [waiting] = eventually(lambda: cluster.pods("serving"))
    cluster.unschedulable(waiting)

    sandbox.operator().stop()
    cluster.patch(chat, {"status": {"conditions": []}}, subresource="status")
    sandbox.start_operator()
    cluster.until(chat, condition)
    consistently(lambda: cluster.get(waiting), seconds=3)
