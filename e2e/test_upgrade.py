"""This release takes over from each earlier one, whose state and public surface are recorded in e2e/upgrade/."""

import os
from pathlib import Path

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.harness import condition, pod
from e2e.harness.loans import borrower, finished, revoke
from e2e.harness.looks import admitted, label, node_of, refusal
from e2e.harness.state import settled
from e2e.upgrade import RELEASES, commands, state, surface

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda each: each.name)


def missing(path, lines):
    return sorted(set(path.read_text().splitlines()) - lines)


def placement(cluster):
    nodes = {each["metadata"]["name"]: each for each in cluster.client.items(kinds.NODE)}
    return (
        {name: (each["metadata"]["labels"], sorted(each["spec"]["taints"], key=str)) for name, each in nodes.items()},
        {each["metadata"]["uid"]: (node_of(each), "deletionTimestamp" in each["metadata"]) for each in cluster.pods()},
    )


@pytest.mark.mutation
@pytest.mark.no_operator
@pytest.mark.fleet(commands.FLEET)
def test_its_state_is_taken_over_with_no_node_moved_and_no_pod_evicted(cluster, sandbox, release):
    state.restore(cluster, (release / "state.json").read_text())
    before, loan, restored = placement(cluster), cluster.get(commands.LOAN), len(cluster.writes())

    sandbox.start_operator()
    settled(cluster, quiet=3)
    assert condition(cluster.ready(*reversed(commands.POOLS)), "FailoverReady")["status"] == "True"
    assert [each for each in cluster.writes()[restored:] if each.resource == "pods/eviction"] == []
    assert placement(cluster) == before
    assert cluster.get(loan)["status"] == loan["status"] | {"usedGpus": 8, "recalls": [], "idleNodes": []}
    assert admitted(cluster, borrower(loan, "next", gpus=0))
    assert "chat" in refusal(cluster, pod("sneak", "research", pool="chat"))

    revoke(cluster, loan)
    assert finished(cluster, loan)["reason"] == "Revoked"
    assert label(cluster, loan["status"]["nodes"][0], names.LOAN) is None


def test_its_flags_fields_metrics_values_and_roles_still_exist(release):
    assert missing(release / "declared.txt", surface.declared(Path(__file__).parents[1])) == []


@pytest.mark.slow
def test_size_and_report_still_print_its_json_fields(release, tmp_path):
    printed = commands.without_a_cluster(commands.runner(os.environ), tmp_path)
    assert missing(release / "printed-offline.txt", printed) == []


@pytest.mark.slow
@pytest.mark.mutation
@pytest.mark.no_operator
@pytest.mark.fleet(commands.FLEET)
def test_cluster_commands_still_print_its_json_fields_and_open_its_snapshot(cluster, sandbox, release):
    state.restore(cluster, (release / "state.json").read_text())
    operator, bulkhead = sandbox.start_operator(), commands.runner(os.environ, cluster.kubeconfig)
    settled(cluster)
    printed = commands.on_the_cluster(bulkhead, cluster, release)
    operator.stop()
    assert missing(release / "printed.txt", printed | commands.after_the_operator(bulkhead)) == []
