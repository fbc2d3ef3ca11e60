"""Nothing that a borrower does to its own pods makes them outstay the loan, with the operator dead."""

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from e2e.harness import borrow, pod
from e2e.harness.loans import borrower, lent_cluster, wait_until
from e2e.harness.looks import admitted, refusal

GATE = [{"name": "example.com/queue"}]


@pytest.mark.every_version
def test_a_borrower_cannot_outstay_its_loan(cluster, sandbox):
    tenant = cluster.user("alice", "edit", namespace="research")
    loan = lent_cluster(cluster, borrow(duration="15s"))
    sandbox.operator().stop()
    early, late = (cluster.create(borrower(loan, name, 1, schedulingGates=GATE)) for name in ("early", "late"))
    lifted = {"spec": {"schedulingGates": None}}
    stamped = lifted | {"metadata": {"annotations": {"admitted": "true"}}}
    cluster.patch(early, stamped)
    cluster.ready(early)

    slowly = {"gracePeriodSeconds": 3600}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "early"}, "deleteOptions": slowly}
    for method, path, body in (
        ("DELETE", kinds.POD.path("early", "research"), slowly),
        ("DELETE", kinds.POD.path(namespace="research"), slowly),
        ("POST", kinds.POD.path("early", "research", "eviction"), eviction),
    ):
        with pytest.raises(ApiError, match="10 seconds at most"):
            tenant.request(method, path, body)
    tenant.delete(kinds.POD, "early", "research", grace=10)

    labelled = pod("slow", "research", labels={names.BORROW: "finetune"}, terminationGracePeriodSeconds=900)
    if cluster.has_mutation:
        assert admitted(cluster, labelled)
        assert "terminationGracePeriodSeconds is 10, not 900" in cluster.warnings.pop()
    else:
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "slow", "uid": "1"}
        labelled["metadata"]["ownerReferences"] = [owner]
        assert "Run the work as a Job" in refusal(cluster, labelled)

    wait_until(loan["status"]["expiresAt"])
    backdated = {"annotations": {"admitted": "true"}, "managedFields": late["metadata"]["managedFields"]}
    for patch in (
        lifted,
        stamped,
        lifted | {"metadata": backdated},
        stamped | {"metadata": backdated | {"managedFields": [{}]}},
    ):
        with pytest.raises(ApiError, match="bulkhead-loans"):
            cluster.patch(late, patch)
