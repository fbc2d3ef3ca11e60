"""What the operator does when etcd, or a pool alone, comes back from a backup."""

import shutil

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.harness import burst_pool, condition, eventually, reservation, workload


def chat(replicas):
    return reservation("chat", workload(replicas=replicas, gpus=8))


def sizes(cluster):
    return len(cluster.nodes("chat")), len(cluster.nodes("training"))


def change_and_restore(cluster, sandbox, stopped):
    """Back etcd up, grow the reservation, delete the burst pool, and restore the backup while `stopped` are down."""
    cluster.partition(chat(1), burst_pool())
    etcd, data, backup = sandbox.process("etcd"), sandbox.home.state / "etcd", sandbox.home.state / "backup"
    etcd.pause()
    shutil.copytree(data, backup)
    etcd.resume()

    # The restored cluster does not come near these versions again within a test.
    for number in range(1000):
        cluster.client.patch(kinds.NAMESPACE, "default", {"metadata": {"annotations": {"number": str(number)}}})
    cluster.delete(burst_pool())
    cluster.partition(chat(2))
    eventually(lambda: sizes(cluster) == (3, 0))

    for name in stopped:
        sandbox.process(name).kill()
    shutil.rmtree(data)
    backup.rename(data)
    for name in reversed(stopped):
        sandbox.process(name).start_again()
    eventually(lambda: sizes(cluster) == (2, 3), "the restored nodes", timeout=90)


def is_followed(cluster, replicas):
    """The operator sees a change of a spec, the burst pool that had been deleted, and a change of a node."""
    cluster.apply(chat(replicas))
    eventually(lambda: sizes(cluster) == (replicas + 1, 4 - replicas), timeout=90)
    node = cluster.nodes("chat")[0]
    cluster.client.patch(kinds.NODE, node, {"metadata": {"labels": {names.POOL: None}}})
    return eventually(lambda: node in cluster.nodes("chat"), "the label's repair")


@pytest.mark.slow
@pytest.mark.own_sandbox(nodes=5)
def test_after_a_restore_of_etcd_the_leader_and_the_standby_see_the_cluster_again(cluster, sandbox):
    sandbox.start_operator(1)
    change_and_restore(cluster, sandbox, ["kube-apiserver", "etcd"])
    assert is_followed(cluster, 3)
    leader = cluster.client.get(kinds.LEASE, names.MANAGER, names.DEFAULT_NAMESPACE)["spec"]["holderIdentity"]
    next(operator for operator in sandbox.operators() if leader in operator.log.read_text()).stop()
    assert is_followed(cluster, 2)


@pytest.mark.slow
@pytest.mark.own_sandbox(nodes=5, operator_args=["--lease-duration=3s"])
def test_an_api_server_that_was_not_restarted_after_a_restore_is_named(cluster, sandbox):
    change_and_restore(cluster, sandbox, ["etcd"])
    eventually(lambda: "Restart every API server" in cluster.bulkhead("status", code=None).stdout, timeout=90)

    sandbox.restart_api_server()
    assert is_followed(cluster, 3)
    eventually(lambda: condition(cluster.get(chat(3)), "FailoverReady")["status"] == "True", timeout=90)
