"""Namespaces that join a pool by their labels."""

import pytest

from bulkhead.api import names
from bulkhead.kube.parse.resources import read_resource
from bulkhead.planner.records.snapshot import QuotaUsage
from tests.planner.builders import burst_pool, fleet, pod, reservation, serving, team
from tests.planner.world import World

GPUS = f"requests.{names.GPU}"
RESEARCH, SERVING = {"kind": "research"}, {"tier": "serving"}


def selector(labels, gpus=16):
    return {"namespaceSelector": {"matchLabels": labels}, "maxGpus": gpus}


def label(world, **namespaces):
    labels = world.given["namespace_labels"] | namespaces
    world.given |= {"namespace_labels": labels, "namespaces": frozenset(labels)}
    return world


def cluster(*selectors, **namespaces):
    world = label(World(namespace_labels={}), serving={}, research={}, default={})
    chat = reservation(namespaceSelector={"matchLabels": SERVING})
    return label(world, **namespaces).add(fleet(6), chat, burst_pool(teamSelectors=selectors or [selector(RESEARCH)]))


def admitted(world, pool="training"):
    return next(each.namespaces for each in world.plan.admission.pools if each.name == pool)


def test_a_listed_team_keeps_its_limit_and_then_the_first_selector_counts():
    big = {"size": "big"}
    namespaces = {"research": RESEARCH, "a": RESEARCH, "b": RESEARCH | big, "kube-system": RESEARCH, "api": SERVING}
    world = cluster(selector(big, 32), selector(RESEARCH), **namespaces)

    assert world.status("training").namespaces == admitted(world) == ("research", "a", "b")
    assert [world.quota(each, names.BURST_CLASS)[GPUS] for each in admitted(world)] == [64, 16, 32]
    assert world.status("chat").namespaces == ("serving", "api")
    assert world.condition("training", "Accepted").status == "True"


def test_a_new_team_gets_in_after_its_quota_and_its_waiting_pods_within_it_while_the_pool_stays_ready():
    world = cluster()
    label(world, new=RESEARCH).put([pod(f"job-{n}", "new", unschedulable=True) for n in range(3)])
    world.step(lambda due: [])
    assert (admitted(world), world.plan.pods) == (("research",), ())
    while world.step():
        assert world.condition("training").status == "True"

    assert admitted(world) == ("research", "new")
    assert [bool(world.pods[f"job-{n}"].node) for n in range(3)] == [True, True, False]


def test_a_new_team_waits_while_its_quota_has_missed_a_pod_and_an_old_one_stays():
    world = cluster(old=RESEARCH)
    empty = QuotaUsage(((GPUS, 0),), excludes=(names.BORROWED_CLASS,))
    world.given["quota_usage"] = {(each, names.BURST_CLASS): empty for each in ("old", "new")}
    label(world, new=RESEARCH).add(pod("first", "new"), pod("other", "old"))
    assert admitted(world) == ("research", "old")

    world.given["quota_usage"]["new", names.BURST_CLASS] = empty._replace(used=((GPUS, 8),))
    assert "new" in admitted(world.settle())


def test_a_team_whose_quota_is_deleted_stays_a_team():
    world = cluster(a=RESEARCH)
    world.counted.clear()
    world.step()
    assert "a" in admitted(world)


@pytest.mark.parametrize(
    ("name", "labels"), [("a", RESEARCH | SERVING), ("research", SERVING), ("serving", RESEARCH)], ids=str
)
def test_serving_keeps_a_namespace_that_matches_both_and_the_burst_pool_says_so(name, labels):
    world = label(cluster(a=RESEARCH), **{name: labels}).settle()

    assert name in set(admitted(world, "chat")) - set(admitted(world))
    assert f"False NamespaceConflict: Left out: {name} (in the InferenceReservation chat)" in world.says(
        "training", "Accepted"
    )
    assert (world.condition("training").status, world.condition("chat", "Accepted").status) == ("True", "True")
    assert world.quota(name, names.BURST_CLASS) is None


@pytest.mark.parametrize("labels", [{}, RESEARCH], ids=["no label", "a team's label"])
def test_a_serving_namespace_that_loses_its_label_loses_no_pod(labels):
    world = cluster(api=SERVING).add(serving("replica", namespace="api"))
    label(world, api=labels).settle().wait("1h")
    assert (world.evictions(), world.status("chat").leaving_namespaces) == ({}, ("api",))


def test_a_selector_that_matches_nothing_is_noted():
    world = label(World(namespace_labels={}), serving={})
    world.add(fleet(3), reservation(namespaces=[], namespaceSelector={"matchLabels": {"teir": "serving"}}))
    assert "No namespace has the labels that it selects" in world.says("chat")


def test_a_selector_that_is_read_in_part_lets_no_namespace_in():
    world = cluster(a=RESEARCH)
    raw = burst_pool(team(), teamSelectors=[selector(RESEARCH)]).to_json()
    raw["spec"]["teamSelectors"][0]["namespaceSelector"]["matchExpressions"] = [{"key": "size", "operator": "Gt"}]
    _, problem = read_resource(raw)
    world.given["invalid"] = {world["training"].metadata.uid: problem}
    assert label(world, b=RESEARCH).settle().status("training").namespaces == ("research", "a")
