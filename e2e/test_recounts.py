"""Quotas that have missed pods. Writing a low `status.used` stands in for the race that causes it."""

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.harness import burst_pool, eventually, node, pod, team
from e2e.harness.devices import ON_DEVICES, claim, claiming, templates
from e2e.harness.looks import refusal

pytestmark = pytest.mark.slow


def miscount_and_wait(cluster, name):
    """Take the team's 8 GPUs out of the quota's count, and wait until they are back and the quota is as it was."""

    def quota():
        return cluster.client.get(kinds.QUOTA, name, "research")

    before = eventually(lambda: list((live := quota())["status"]["used"].values()) == ["8"] and live)
    cluster.patch(before, {"status": {"used": dict.fromkeys(before["status"]["used"], "0")}}, subresource="status")
    eventually(lambda: all(quota()[part] == before[part] for part in ("spec", "status")), "a new count")


@pytest.mark.every_version
def test_a_quota_that_missed_a_pod_holds_its_limit_again(cluster):
    cluster.partition(burst_pool("training", team("research", 8)))
    cluster.run(pod("first", "research", 8, pool="training"))
    miscount_and_wait(cluster, names.BURST_CLASS)
    assert "exceeded quota" in refusal(cluster, pod("more", "research", pool="training"))


@pytest.mark.fleet([node(f"gpu-{number}", dra=True) for number in range(2)])
def test_a_quota_that_missed_a_claim_holds_its_limit_again(cluster):
    cluster.apply(*templates("research"))
    cluster.partition(burst_pool("training", team("research", 8), nodes=ON_DEVICES))
    cluster.run(claiming("first", "research", "gpus-8"))
    miscount_and_wait(cluster, names.DEVICE_QUOTA)
    assert "exceeded quota" in refusal(cluster, claim("more", "research"))
