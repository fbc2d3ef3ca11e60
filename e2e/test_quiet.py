"""Promise 9: what is changed by hand is put back, a converged cluster gets no writes, and nothing is left behind."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from bulkhead.api import names
from bulkhead.kube.cache.snapshot import OURS
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from e2e.harness import burst_pool, consistently, eventually, pod, reservation, team
from e2e.harness.loans import borrower, lend, lender
from e2e.harness.looks import admitted, metric, taints
from e2e.harness.state import made, marks, settled

pytestmark = pytest.mark.every_version


def test_a_converged_cluster_gets_no_writes_even_from_a_new_operator(cluster, sandbox):
    cluster.partition(lender(), burst_pool("training", team(gpus=1000)))
    loan = lend(cluster)
    cluster.run(borrower(loan), pod("replica", "serving", 8, pool="chat", priority=names.SERVING_CLASS))
    before = settled(cluster)

    sandbox.operator().stop()
    operator = sandbox.start_operator()
    eventually(lambda: metric(operator, "bulkhead_passes_total", outcome="ok"))
    cluster.run(pod("other", "research", 8, pool="training"))
    consistently(lambda: cluster.writes()[before:] == [])


def test_churn_that_changes_nothing_costs_no_pass(cluster, sandbox):
    cluster.partition(reservation(), burst_pool())
    cluster.namespace("web")
    settled(cluster)
    passes = metric(sandbox.operator(), "bulkhead_passes_total")
    for number in range(20):
        cluster.delete(cluster.create(pod(f"web-{number}", "web", 0)), grace=0)
        beat = {"type": "Ready", "lastHeartbeatTime": f"2030-01-01T00:00:{number:02}Z"}
        cluster.client.patch(
            kinds.NODE, "gpu-0", {"status": {"conditions": [beat]}}, subresource="status", how="strategic"
        )
    consistently(lambda: metric(sandbox.operator(), "bulkhead_passes_total") <= passes + 1, seconds=1)


def test_whatever_is_changed_or_deleted_by_hand_is_put_back(cluster, sandbox):
    cluster.partition(reservation(), burst_pool())
    objects, nodes, client = made(cluster), marks(cluster), cluster.client
    repairs = metric(sandbox.operator(), "bulkhead_drift_repairs_total")
    first, second = cluster.nodes("chat")

    client.patch(kinds.NODE, first, {"metadata": {"labels": {names.POOL: "training"}}, "spec": {"taints": None}})
    client.patch(kinds.NODE, second, {"metadata": {"labels": {names.POOL: None}, "annotations": {names.STATE: "{"}}})
    client.patch(kinds.QUOTA, names.BURST_CLASS, {"spec": {"hard": {"requests.nvidia.com/gpu": "999"}}}, "research")
    client.patch(kinds.QUOTA, names.SERVING_CLASS, {"metadata": {"labels": None}}, "serving")
    client.delete(kinds.QUOTA, names.MUST_FINISH_CLASS, "research")
    client.patch(kinds.POLICY, "bulkhead-pods", {"spec": {"matchConditions": [{"name": "no", "expression": "false"}]}})
    client.delete(kinds.POLICY_BINDING, "bulkhead-nodes")
    client.delete(kinds.PRIORITY_CLASS, names.TROUGH_CLASS)

    def restored():
        assert marks(cluster) == nodes
        assert made(cluster) == objects
        return True

    eventually(restored, timeout=20)
    eventually(lambda: metric(sandbox.operator(), "bulkhead_drift_repairs_total") >= repairs + 8)
    eventually(lambda: not admitted(cluster, pod("sneak", "research", pool="chat")))

    sandbox.operator().stop()
    impostor = client.get(kinds.PRIORITY_CLASS, names.SERVING_CLASS)
    client.delete(kinds.PRIORITY_CLASS, names.SERVING_CLASS)
    client.create(impostor | {"metadata": {"name": names.SERVING_CLASS}, "value": 1})  # a value cannot be edited
    sandbox.start_operator()
    eventually(restored)


def test_another_controllers_taints_survive_a_race_with_ours(cluster):
    cluster.partition(reservation(), burst_pool())
    name = cluster.nodes("chat")[0]

    def taint(number):
        """Adds its own and, so that Bulkhead writes too, drops Bulkhead's."""
        while True:
            live = cluster.node(name)
            kept = [each for each in live["spec"].get("taints", ()) if each["key"] != names.POOL]
            live["spec"]["taints"] = [*kept, {"key": f"example.com/{number}", "effect": "PreferNoSchedule"}]
            try:
                return cluster.client.replace(live)
            except ApiError as error:
                if error.status != 409:
                    raise

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(taint, range(40)))
    eventually(lambda: names.POOL in taints(cluster, name))
    assert sum(key.startswith("example.com/") for key in taints(cluster, name)) == 40


def test_deleting_the_pools_removes_what_they_made_and_nothing_else(cluster):
    theirs = {"key": "example.com/own", "value": "x", "effect": "PreferNoSchedule"}
    guard = {"karpenter.sh/do-not-disrupt": "true"}
    for name in cluster.nodes():
        cluster.client.patch(kinds.NODE, name, {"metadata": {"annotations": guard}, "spec": {"taints": [theirs]}})
    before = marks(cluster)
    pools = reservation(), burst_pool()
    cluster.partition(*pools)
    job = cluster.run(pod("job", "research", 8, pool="training"))
    assert [cluster.get(each)["metadata"]["generation"] for each in pools] == [1, 1]
    assert not any(each["metadata"].get("finalizers") for each in (job, *cluster.client.items(kinds.NODE)))

    for each in pools:
        cluster.delete(each)
    for each in pools:
        cluster.gone(each)
    assert marks(cluster) == before
    assert {kind for kind, *_ in made(cluster)} == {"PriorityClass"}
    assert len(cluster.client.items(kinds.PRIORITY_CLASS, labels=OURS)) == len(names.PRIORITIES)
    assert cluster.get(job)["status"]["phase"] == "Running"
