from dataclasses import replace
from datetime import timedelta

from bulkhead.controller.explainer import Explainer
from bulkhead.diagnose import published
from bulkhead.diagnose.why import Answer
from tests.planner.builders import burst_pool, fleet, pod, reservation, training
from tests.planner.world import World


def full():
    return World(fleet(5), reservation(), burst_pool()).add(training("a"), training("b"))


def posted(explainer, world, seconds):
    answers = explainer.answers(world.snapshot(), world.now + timedelta(seconds=seconds))
    return {each.name: answer.cause for each, answer in answers}


def test_alike_pods_share_one_event_which_is_repeated_only_to_outlive_its_expiry():
    world, explainer = full().add([training(f"w-{number}") for number in range(50)], training("wide", 16)), Explainer()
    assert posted(explainer, world, -60) == {}
    first = posted(explainer, world, 10)
    assert first.keys() == {"w-0", "wide"}
    assert "16 of its 16 GPUs are in use" in first["w-0"]
    assert posted(explainer, world, 600) == {}
    assert posted(explainer, world, 3000) == first


def test_a_changed_answer_is_posted_within_a_minute():
    world, explainer = full().add(training("wide", 16)), Explainer()
    assert "the largest has 8" in posted(explainer, world, 10)["wide"]
    snapshot = replace(world.snapshot(), burst_pools=())
    assert not list(explainer.answers(snapshot, world.now + timedelta(seconds=20)))
    [(_, answer)] = explainer.answers(snapshot, world.now + timedelta(seconds=70))
    assert "is in no pool" in answer.cause


def test_a_flood_of_different_pods_keeps_no_other_namespace_from_its_answer():
    world, explainer = full().add([training(f"w-{gpus}", gpus) for gpus in range(9, 60)]), Explainer()
    assert 0 < len(posted(explainer, world, 10)) <= 10
    world.add(pod("stray", "default", 16))
    assert "stray" in posted(explainer, world, 15)


def test_a_cluster_without_pools_gets_no_event():
    assert posted(Explainer(), World(fleet(1)).add(pod("stray", "default", 16)), 10) == {}


def test_why_reads_the_newest_answer_about_an_alike_pod():
    pods = full().add(training("first"), training("second"), training("wide", 16)).pods

    def event(name, minute, annotations):
        meta = {"creationTimestamp": f"2026-01-01T00:0{minute}:00Z", "annotations": annotations}
        return {"involvedObject": {"uid": pods[name].uid}, "metadata": meta}

    old, new, other = (published.annotations(Answer(each, ("Wait.",), "a: b")) for each in ("Old.", "New.", "Wide."))
    events = [event("first", 1, old), event("first", 2, new), event("wide", 3, other)]
    events += [event("second", 4, dict.fromkeys(new, "[1")), event("second", 5, {})]
    answer = published.read(pods["second"], pods.values(), events)
    assert answer == Answer("New. (From the operator's Event at 2026-01-01T00:02:00Z.)", ("Wait.",), "a: b")
    assert published.read(pods["second"], [], events) is None
