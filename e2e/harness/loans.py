"""A borrow's steps, taken as its people would take them with kubectl."""

from datetime import UTC, datetime

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.harness.builders import borrow, burst_pool, pod, reservation, workload
from e2e.harness.waits import eventually

LENDING = {"to": ["research"], "maxGpus": 16, "reclaimWithin": "10s"}


def lender(replicas=2, **spec):
    """The reservation chat: a node for each replica, and a spare."""
    return reservation("chat", workload(replicas=replicas), **{"lending": LENDING} | spec)


def ask(cluster, request):
    cluster.namespace(request["metadata"]["namespace"])
    return cluster.user(request["spec"]["requestedBy"], "bulkhead-requester").create(request)


def write_status(client, request, **status):
    name, namespace = request["metadata"]["name"], request["metadata"]["namespace"]
    return client.patch(kinds.BORROW, name, {"status": status}, namespace, subresource="status")


def decide(cluster, request, decision="Approved", by="bob"):
    approval = {"decision": decision, "by": by, "uid": cluster.get(request)["metadata"]["uid"]}
    return write_status(cluster.user(by, "bulkhead-approver"), request, approval=approval)


def revoke(cluster, request):
    by = request["spec"]["requestedBy"]
    return write_status(cluster.client.acting_as(by), request, revocation={"by": by})


def lend(cluster, request=None):
    """Ask, approve, and return the Active borrow."""
    request = request or borrow()
    ask(cluster, request)
    decide(cluster, request)
    return cluster.phase(request, "Active")


def lent_cluster(cluster, request=None, **spec):
    """Partition the usual four nodes, and lend one."""
    cluster.partition(lender(**spec), burst_pool())
    return lend(cluster, request)


def borrower(loan, name="job", gpus=8, **spec):
    """A pod with every field that a loan asks for, so that it needs no mutation."""
    fields = {
        "pool": loan["spec"]["reservation"],
        "priority": names.BORROWED_CLASS,
        "nodeSelector": {names.LOAN: loan["status"]["loan"]},
        "activeDeadlineSeconds": seconds(loan["spec"]["duration"]),
    }
    return pod(name, loan["metadata"]["namespace"], gpus, **fields | spec)


def seconds(duration):
    return int(duration[:-1]) * {"s": 1, "m": 60, "h": 3600}[duration[-1]]


def finished(cluster, request):
    return cluster.phase(request, "Finished")["status"]


def moment(text):
    return datetime.fromisoformat(text)


def wait_until(text):
    eventually(lambda: datetime.now(UTC) >= moment(text), f"the time {text}", timeout=90)
