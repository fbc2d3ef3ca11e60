"""A short run of `make soak`, and proof that its checker can fail."""

import threading
import time

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import Client
from e2e.harness import eventually, pod
from e2e.harness.loans import borrower, lent_cluster, revoke
from e2e.harness.looks import admitted
from e2e.soak import checker
from e2e.soak.recorder import Recorder
from e2e.soak.run import NODES, soak

pytestmark = pytest.mark.slow


@pytest.mark.own_sandbox(nodes=NODES, operator=False)
@pytest.mark.timeout(600)
def test_a_short_soak(cluster):
    outcome = soak(cluster, count=15, seed=1)
    assert outcome.verdict.violations == []
    assert outcome.verdict.placements > 0


@pytest.mark.own_sandbox(nodes=2, operator=False)
def test_the_recorder_misses_no_change_when_its_watch_cannot_be_resumed(cluster, sandbox):
    restarted = threading.Event()

    class Late(Client):
        def watch(self, *args, **options):
            restarted.wait(120)
            return super().watch(*args, **options)

    with Recorder(Late.connect(cluster.kubeconfig)) as recorder:
        made = [cluster.client.patch(kinds.NODE, "gpu-0", {"metadata": {"labels": {"step": step}}}) for step in "abc"]
        cluster.client.delete(kinds.NODE, "gpu-0")
        sandbox.restart_api_server()
        restarted.set()
        eventually(lambda: any(each.gone for each in recorder.changes()))

    assert {int(each["metadata"]["resourceVersion"]) for each in made} <= {each.version for each in recorder.changes()}


def test_the_checker_catches_each_planted_fault(cluster, sandbox):
    with Recorder(cluster.client) as recorder:
        loan = lent_cluster(cluster)
        replica = cluster.run(borrower(loan), pod("replica", "serving", pool="chat"))

        def violations():
            verdict = checker.judge(recorder.changes(), checker.Excuses(), cluster.writes(), 0, time.time())
            return [each.partition(":")[0].partition(" past")[0] for each in verdict.violations]

        assert violations() == []
        sandbox.operator().stop()
        revoke(cluster, loan)
        cluster.client.delete(kinds.POLICY_BINDING, "bulkhead-nodes")
        intruder = pod("intruder", "research", 0, nodeName=replica["spec"]["nodeName"])
        eventually(lambda: admitted(cluster, intruder))
        cluster.create(intruder)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "replica"}}
        operator = cluster.client.acting_as(f"system:serviceaccount:{names.DEFAULT_NAMESPACE}:bulkhead")
        operator.request("POST", kinds.POD.path("replica", "serving", "eviction"), eviction)

        planted = {"training on a reserved node without a loan", "a serving pod was evicted", "a borrower stayed"}
        eventually(lambda: set(violations()) == planted)
