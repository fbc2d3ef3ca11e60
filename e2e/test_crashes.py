"""The order of writes: the operator is killed after every single write, and the cluster ends as it does undisturbed."""

import json
import re
import threading

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.harness import borrow, burst_pool, condition, eventually, pod, reservation, workload
from e2e.harness.loans import LENDING, ask, borrower, decide, lend, lender, revoke
from e2e.harness.proxy import Fault, Proxy
from e2e.harness.state import made, marks, settled

pytestmark = [pytest.mark.slow, pytest.mark.no_operator, pytest.mark.timeout(900)]

_VARIES = re.compile(r"[0-9a-f]{8}-[-0-9a-f]{27}|\d{4}-\d\d-\d\dT[0-9:.]+Z|\b[0-9a-f]{12}\b")


def state(cluster):
    """All that Bulkhead wrote, without the UIDs, times and revisions that differ from run to run."""
    pools = [each["status"] for kind in (kinds.RESERVATION, kinds.BURST_POOL) for each in cluster.client.items(kind)]
    for status in pools:
        status["conditions"] = [(each["type"], each["status"], each["reason"]) for each in status["conditions"]]
        del status["observedGeneration"]
    return _VARIES.sub("*", json.dumps([marks(cluster), sorted(made(cluster).items(), key=str), pools], indent=1))


def one_write_per_life(cluster, sandbox, done, always=lambda: None):
    """Start the operator again and again, and kill it as each first write lands. Returns the writes."""
    writes = []
    with Proxy(sandbox) as proxy:
        while not done():
            assert len(writes) < 40, writes
            ticket, landed = threading.Lock(), threading.Event()

            def before(request, ticket=ticket):
                if request.is_write and not ticket.acquire(blocking=False):
                    raise Fault(0)

            def after(request, landed=landed):
                if request.is_write:
                    sandbox.operator().kill()
                    writes.append(request)
                    landed.set()
                    raise Fault(0)

            proxy.before, proxy.after = before, after
            sandbox.start_operator(args=[proxy.flag], wait=False)
            eventually(landed.is_set, f"a write after {writes}")
            cluster.client.delete(kinds.LEASE, names.MANAGER, names.DEFAULT_NAMESPACE)
            always()
    return writes


def test_an_activation_and_a_reclaim(cluster, sandbox):
    sandbox.start_operator()
    cluster.partition(lender(lending=LENDING | {"reclaimWithin": "10m"}), burst_pool())
    settled(cluster)
    at_rest = state(cluster)
    undisturbed = lend(cluster)
    settled(cluster)
    lent = state(cluster)
    cluster.delete(undisturbed)
    cluster.gone(undisturbed)
    settled(cluster)
    sandbox.operator().stop()

    request = ask(cluster, borrow())
    decide(cluster, request)
    ends = set()

    def only_what_is_recorded_is_open():
        status = cluster.get(request)["status"]
        ends.add(status.get("expiresAt"))
        labelled = {name for name, (labels, *_) in marks(cluster).items() if names.LOAN in labels}
        assert labelled <= set(status.get("nodes", ()))
        assert {each["spec"]["nodeName"] for each in cluster.pods("research")} <= labelled

    def reached(phase, wanted):
        return lambda: cluster.get(request)["status"].get("phase") == phase and state(cluster) == wanted

    assert len(one_write_per_life(cluster, sandbox, reached("Active", lent), only_what_is_recorded_is_open)) >= 7
    cluster.run(borrower(cluster.get(request), activeDeadlineSeconds=600))
    revoke(cluster, request)
    assert len(one_write_per_life(cluster, sandbox, reached("Finished", at_rest), only_what_is_recorded_is_open)) >= 7
    assert len(ends - {None}) == 1
    assert not cluster.pods("research")


@pytest.mark.fleet(2)
@pytest.mark.parametrize("finishes", [False, True], ids=["drained", "finishing"])
def test_a_node_move(cluster, sandbox, finishes):
    options = {"failover": {"count": 0}, "healing": {"finishWithin": "24h" if finishes else "0s"}}
    small, large = (reservation("chat", workload(replicas=n), **options) for n in (1, 2))

    def begin():
        cluster.partition(small, burst_pool())
        eventually(lambda: cluster.nodes("training"))
        job = cluster.run(pod("job", "research", 8, pool="training"))
        settled(cluster)
        return job

    sandbox.start_operator()
    job = begin()
    cluster.partition(large)
    settled(cluster)
    moved = state(cluster)
    if finishes:
        cluster.delete(job)
    cluster.gone(job)
    job = begin()
    [moving] = cluster.nodes("training")
    sandbox.operator().stop()
    cluster.apply(large)

    def never_open_to_both():
        labels, _, taints = marks(cluster)[moving]
        assert {"key": names.POOL, "value": labels[names.POOL], "effect": "NoSchedule"} in taints
        if finishes:
            assert "deletionTimestamp" not in cluster.get(job)["metadata"]
        else:
            assert labels[names.POOL] == "training" or not cluster.pods("research")

    def arrived():
        return condition(cluster.get(large))["status"] == "True" and state(cluster) == moved

    assert len(one_write_per_life(cluster, sandbox, arrived, never_open_to_both)) >= 5
