"""The operator as a process: two replicas, its health, and an API server that misbehaves."""

import pytest
import urllib3

from bulkhead.api import names
from bulkhead.controller import metric_definitions
from bulkhead.kube.client import kinds
from e2e.harness import borrow, burst_pool, consistently, deployment, eventually, node, pod, reservation, team
from e2e.harness.loans import ask, borrower, finished, lend, lender, write_status
from e2e.harness.looks import metric, taints
from e2e.harness.proxy import Fault, Proxy

SHORT = "--lease-duration=3s"


def leads(operator):
    return metric(operator, "bulkhead_leader") == 1


def fail(status, when):
    def hook(request):
        if when(request):
            raise Fault(status)

    return hook


def untaint(cluster, name):
    cluster.client.patch(kinds.NODE, name, {"spec": {"taints": None}})


@pytest.mark.slow
@pytest.mark.no_operator
def test_a_leader_that_cannot_renew_stops_writing_and_the_standby_takes_over(cluster, sandbox):
    with Proxy(sandbox) as proxy:
        first = sandbox.start_operator(args=[SHORT, proxy.flag])
        cluster.partition(reservation())
        name = cluster.nodes("chat")[0]

        proxy.before = fail(500, lambda request: "/leases" in request.path)
        eventually(lambda: not leads(first))
        untaint(cluster, name)
        consistently(lambda: names.POOL not in taints(cluster, name))
        assert metric(first, "bulkhead_gpus") == 0

        second = sandbox.start_operator(1, args=["--lease-duration=10m"])
        eventually(lambda: names.POOL in taints(cluster, name))
        proxy.before = lambda request: None
        consistently(lambda: leads(second) and not leads(first) and first.healthy)

        second.stop()  # it hands the Lease back, or this would take ten minutes
        eventually(lambda: leads(first))
        first.stop()


@pytest.mark.slow
@pytest.mark.no_operator
def test_health_fails_while_a_watch_is_stuck_and_nothing_missed_is_lost(cluster, sandbox):
    with Proxy(sandbox) as proxy:
        operator = sandbox.start_operator(args=["--lease-duration=1500ms", proxy.flag])
        cluster.partition(reservation(), burst_pool())
        lost, _ = cluster.nodes("chat")

        proxy.before = fail(500, lambda request: request.method == "GET" and "/nodes" in request.path)
        proxy.cut_watches()
        eventually(lambda: not operator.healthy)
        assert "Node" in urllib3.request("GET", operator.health_url).data.decode()
        cluster.client.delete(kinds.NODE, lost)

        expired = iter([True])
        proxy.before = fail(410, lambda request: request.is_watch and "/nodes" in request.path and next(expired, False))
        cluster.until(reservation(), lambda live: lost not in live["status"]["nodes"] and live["status"]["gpus"] == 16)
        eventually(lambda: operator.healthy)
        operator.stop()


def test_a_write_that_is_refused_stops_no_other_and_is_tried_again(cluster):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["resourcequotas"]}
    checks = [{"expression": "request.namespace != 'research'"}]
    common = {"apiVersion": kinds.POLICY.api_version, "metadata": {"name": "no-quotas"}}
    binding = cluster.apply(
        common
        | {"kind": kinds.POLICY.name, "spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": checks}},
        common
        | {"kind": kinds.POLICY_BINDING.name, "spec": {"policyName": "no-quotas", "validationActions": ["Deny"]}},
    )
    cluster.partition(reservation())
    cluster.until(cluster.apply(burst_pool()), lambda live: "QuotasPending" in str(live["status"]["conditions"]))
    assert len(cluster.nodes("training")) == 2
    cluster.delete(binding)
    cluster.ready(burst_pool())


@pytest.mark.mutation
@pytest.mark.fleet([*(node(f"gpu-{number}", 8, "H100") for number in range(4)), node("rented", 8, "B200")])
def test_the_exporter_gives_every_metric_of_the_reference_and_no_other(cluster, sandbox):
    def exported():
        lines = urllib3.request("GET", sandbox.operator().metrics_url).data.decode().splitlines()
        return {line.split()[2] for line in lines if line.startswith("# TYPE bulkhead_")}

    own, rules = {"products": ["H100"]}, {"afterWaiting": "1s", "closeAfterIdle": "1s"}
    rented = burst_pool(
        "rented",
        team("vision"),
        nodes={"products": ["B200"]},
        owner="finance",
        onDemand=rules,
        provisioning={"maxNodes": 1},
    )
    cluster.partition(lender(nodes=own), burst_pool(nodes=own), rented)
    cluster.delete(cluster.run(pod("opens", "vision", 8)))
    loan = lend(cluster)
    during_the_loan = eventually(lambda: metric_definitions.STOP.name in (found := exported()) and found)
    untaint(cluster, cluster.nodes("training")[0])
    cluster.run(borrower(loan), pod("other", "research", 6, pool="training"))
    cluster.create(pod("queued", "research", 4, pool="training"))
    wanted = {"training": 6, "idle": 2, "waiting": 4}
    eventually(
        lambda: {s: metric(sandbox.operator(), "bulkhead_gpus", pool="training", state=s) for s in wanted} == wanted
    )
    write_status(cluster.user("bob", "bulkhead-approver"), loan, revocation={"by": "bob"})
    finished(cluster, loan)
    ask(cluster, borrow("next"))
    cluster.run(pod("model", "serving", 8, pool="chat"))
    cluster.create(deployment(pod("router", "serving", 0, ready_after=3600), progressDeadlineSeconds=1))

    def is_all():
        assert during_the_loan | exported() == {each.name for each in metric_definitions.ALL}
        return True

    eventually(is_all)


def test_the_operator_may_not_read_secrets_or_approve(cluster):
    def may(verb, resource):
        account = f"--as=system:serviceaccount:{names.DEFAULT_NAMESPACE}:bulkhead"
        return cluster.kubectl("auth", "can-i", verb, resource, "--all-namespaces", account, code=None).returncode == 0

    assert may("patch", "nodes")
    forbidden = (
        ("get", "secrets"),
        ("approve", "inferencereservations"),
        ("delete", "nodes"),
        ("create", "clusterroles"),
    )
    assert not any(may(*each) for each in forbidden)
