"""How a GPU pod joins its pool: by mutation where the server has it, and by the lines of a message elsewhere."""

from datetime import UTC, datetime, timedelta

import pytest
import yaml

from bulkhead.api import names
from bulkhead.api.base import format_time
from e2e.harness import burst_pool, condition, eventually, node, pod, reservation, team
from e2e.harness.looks import admitted, node_of, refusal, taints


def following(message, manifest):
    """The manifest with the fields that a message asks for."""
    manifest["spec"] |= yaml.safe_load(message[message.index("{nodeSelector") :])
    return manifest


@pytest.mark.mutation
def test_existing_manifests_work_unchanged(cluster):
    cluster.partition(reservation(), burst_pool())
    own = {"key": "example.com/own", "operator": "Exists"}

    replica = cluster.run(pod("replica", "serving", 8, tolerations=[own], nodeSelector={"kubernetes.io/os": "linux"}))
    assert node_of(replica) in cluster.nodes("chat")
    assert (replica["spec"]["priorityClassName"], replica["spec"]["priority"]) == (names.SERVING_CLASS, 1_000_000)
    assert own in replica["spec"]["tolerations"]
    assert replica["spec"]["nodeSelector"]["kubernetes.io/os"] == "linux"

    assert node_of(cluster.run(pod("job", "research", 8))) in cluster.nodes("training")
    for asked, given in ((None, names.BURST_CLASS), (names.TROUGH_CLASS,) * 2):
        assert admitted(cluster, pod("p", "research", priority=asked))["spec"]["priorityClassName"] == given
    router, loader = (admitted(cluster, pod("no-gpu", namespace, 0))["spec"] for namespace in ("serving", "research"))
    assert names.GROUP not in str(loader)
    assert names.GROUP not in str(router | {"tolerations": ()})  # It gets that much on GPU nodes alone.
    assert "priorityClassName" not in router | loader
    assert not cluster.warnings


@pytest.mark.slow
@pytest.mark.no_mutation
def test_without_mutation_the_message_gives_the_lines_to_add(cluster):
    cluster.partition(reservation(), burst_pool("2027"))  # a name that YAML would read as a number
    job = pod("job", "research", 8)
    assert node_of(cluster.run(following(refusal(cluster, job), job))) in cluster.nodes("2027")

    replica = pod("replica", "serving", 8)
    assert admitted(cluster, replica)
    assert node_of(cluster.run(following(cluster.warnings.pop(), replica))) in cluster.nodes("chat")
    assert not cluster.warnings


@pytest.mark.mutation
@pytest.mark.fleet(
    [node("a-0", labels={"rack": "a"}), node("b-0", labels={"rack": "b"}), node("b-1", labels={"rack": "b"})]
)
def test_a_team_of_two_pools_may_use_either_or_name_one(cluster):
    cluster.partition(*(burst_pool(r, team(gpus=12), nodes={"selector": {"matchLabels": {"rack": r}}}) for r in "ab"))
    assert node_of(cluster.run(pod("named", "research", 8, nodeSelector={names.POOL: "b"}))).startswith("b-")
    not_b1 = {
        "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["b-1"]}]}]
    }
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": not_b1}}
    assert node_of(cluster.run(pod("choosy", "research", 8, affinity=affinity))) != "b-1"
    cluster.run(pod("either", "research", 8))
    assert len({node_of(each) for each in cluster.pods("research")}) == 3
    assert "exceeded quota" in refusal(cluster, pod("too-many", "research", 1))  # the two limits add up to 24


@pytest.mark.every_version
def test_a_pool_admits_only_within_its_term_even_with_the_operator_dead(cluster, sandbox):
    start = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=8)
    owner = "ml \"platform\" \\ <namespace> ' + 1 + '\n②"
    term = {"startsAt": format_time(start), "endsAt": format_time(start + timedelta(seconds=3)), "owner": owner}
    cluster.partition(burst_pool(**term))
    sandbox.operator().stop()
    job = pod("job", "research", pool="training")

    if datetime.now(UTC) < start - timedelta(seconds=1):
        assert f"Ask {' '.join(owner.split())} to change that" in refusal(cluster, job)
    let_in = eventually(lambda: admitted(cluster, job))
    assert term["startsAt"] <= let_in["metadata"]["creationTimestamp"] < term["endsAt"]
    eventually(lambda: not admitted(cluster, job))
    assert datetime.now(UTC) >= start + timedelta(seconds=3)
    assert f"until {term['endsAt']}" in refusal(cluster, job)
    assert admitted(cluster, pod("no-gpu", "research", 0))


@pytest.mark.every_version
def test_warn_labels_and_warns_and_does_no_more(cluster):
    cluster.partition(reservation(mode="Warn"), burst_pool("training", team(gpus=1), mode="Warn"))
    reserved = cluster.nodes("chat")
    assert len(reserved) == 2
    assert condition(cluster.get(reservation()), "Tainted")["reason"] == "WarnMode"
    assert not any(taints(cluster, name) for name in cluster.nodes())

    trespasser = cluster.run(pod("trespasser", "research", 8, pool="chat"))
    assert node_of(trespasser) in reserved
    assert any("With mode: Enforce, this is refused. The pool chat is not open" in each for each in cluster.warnings)
    assert names.GROUP not in str(cluster.run(pod("plain", "research", 8))["spec"])
    assert "belongs in the pool training" in cluster.warnings[-1]
    assert not [each for each in cluster.writes() if each.resource.startswith(("pods", "resourcequotas"))]
