"""The rules of a loan to a burst pool that only a stored pod can show. test_joining_rules.py has the others."""

from datetime import UTC, datetime, timedelta

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.planner.records.admission import AdmissionConfig, Loan, PoolRules, ReservedNodes
from bulkhead.render import joining
from e2e.harness import pod
from e2e.harness.policies import enforce
from tests.render.test_pool_loans import LENT, OWN, term

pytestmark = [pytest.mark.no_operator, pytest.mark.every_version]

POOLS = (
    PoolRules("chat", True, True, names.GPU, ("serving",)),
    PoolRules("other", False, True, names.GPU, ("vision",)),
    PoolRules("training", False, True, names.GPU, ("research",), borrows=True),
)


def test_the_operator_alone_lets_a_trough_pod_onto_a_lent_node_which_it_cannot_leave_slowly(cluster, sandbox):
    end = datetime.now(UTC) + timedelta(hours=1)
    loan = Loan("id", "vision", "standing", "chat", names.GPU, ("gpu-0",), 8, end, 3600, 10, burst_pool="training")
    cluster.namespace("research", "vision")
    enforce(cluster, AdmissionConfig(POOLS, (loan,)), ReservedNodes((("chat", ("gpu-0", "gpu-1")),)))
    for name in ("gpu-0", "gpu-1"):
        labels = {names.POOL: "chat"} | ({names.LOAN: "training"} if name in loan.nodes else {})
        taints = [{"key": names.POOL, "value": "chat", "effect": "NoSchedule"}]
        cluster.client.patch(kinds.NODE, name, {"metadata": {"labels": labels}, "spec": {"taints": taints}})
    terms = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term(OWN), term(LENT)]}}
    by_hand = {"affinity": {"nodeAffinity": terms}, "tolerations": [joining.toleration("training")]}
    manifest = pod("filler", "research", priority=names.TROUGH_CLASS, **{} if cluster.has_mutation else by_hand)
    waiting = cluster.unschedulable(cluster.create(manifest))

    team = cluster.user("alice", "edit", namespace="research")
    let_in = {"spec": {"tolerations": [*waiting["spec"]["tolerations"], joining.toleration("chat")]}}
    with pytest.raises(ApiError, match="not open to"):
        team.patch(kinds.POD, "filler", let_in, "research")
    let_in["spec"]["activeDeadlineSeconds"] = 3600
    Client.connect(sandbox.operator_kubeconfig()).patch(kinds.POD, "filler", let_in, "research")
    assert cluster.ready(waiting)["spec"]["nodeName"] == "gpu-0"

    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "filler", "namespace": "research"}}
    path = kinds.POD.path("filler", "research", "eviction")
    with pytest.raises(ApiError, match="10 seconds at most"):
        team.request("POST", path, eviction | {"deleteOptions": {"gracePeriodSeconds": 11}})
    with pytest.raises(ApiError, match="10 seconds at most"):
        team.delete(kinds.POD, "filler", "research", grace=11)
    enforce(cluster, AdmissionConfig(POOLS), ReservedNodes((("chat", ("gpu-0", "gpu-1")),)))
    with pytest.raises(ApiError, match="5 seconds at most"):
        team.delete(kinds.POD, "filler", "research", grace=10)
    team.delete(kinds.POD, "filler", "research", grace=5)
