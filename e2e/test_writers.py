"""Each writer by itself against the API server, with no operator and no watch, so that a race is staged exactly."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from bulkhead.api import names
from bulkhead.kube.cache.snapshot import OURS
from bulkhead.kube.cache.store import Store
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from bulkhead.kube.write.evictor import Evictor
from bulkhead.kube.write.node_writer import NodeWriter
from bulkhead.kube.write.pod_writer import PodWriter
from bulkhead.kube.write.syncer import ObjectSyncer
from bulkhead.kube.write.writer import Writer
from bulkhead.planner.records.actions import NodeAction, NodeChange, Recreate
from bulkhead.planner.records.evictions import Cause, Eviction
from bulkhead.render import limits
from e2e.harness import condition, disruption_budget, job, pod
from e2e.harness.looks import label, taints
from e2e.harness.waits import eventually

pytestmark = [pytest.mark.no_operator, pytest.mark.fleet(1)]


@pytest.fixture
def operator(cluster):
    """What the writers share. `read(cache, kind)` stands for a watch that catches up."""

    def read(cache, kind, **selectors):
        cache.relist(cluster.client.pages(kind, **selectors))
        return [entry.record for entry in cache.entries.values()]

    store = Store(frozenset(), lambda *_: None)
    return SimpleNamespace(store=store, read=read, parts=(cluster.client, store, Writer(lambda *_: None)))


def test_a_node_write_loses_no_taint_of_anothers_and_a_move_waits_for_a_pod_that_the_plan_missed(cluster, operator):
    writer = NodeWriter(*operator.parts)

    def claim():
        [node] = operator.read(operator.store.nodes, kinds.NODE)
        return NodeChange(node, node.managed._replace(pool="chat"), NodeAction.CLAIM, None, "chat")

    stale = claim()
    cluster.patch(
        cluster.node("gpu-0"), {"spec": {"taints": [{"key": "example.com/repair", "effect": "PreferNoSchedule"}]}}
    )
    assert not writer.write(stale)
    assert writer.write(claim())
    assert (label(cluster, "gpu-0"), list(taints(cluster, "gpu-0"))) == ("chat", ["example.com/repair"])

    planned = operator.store.snapshot()
    cluster.run(pod("late"))
    assert not writer.knows_every_pod("gpu-0", planned)
    assert writer.knows_every_pod("gpu-0", operator.store.snapshot())


def test_an_eviction_respects_a_budget_until_it_is_forced_and_never_hits_a_successor_of_the_same_name(
    cluster, operator
):
    manifest = pod("train", labels={"app": "train"}, stop_after="grace")
    cluster.run(manifest)
    cluster.create(disruption_budget("train", "default"))
    [record] = operator.read(operator.store.pods, kinds.POD)
    evictor = Evictor(*operator.parts[:2])
    polite = Eviction(record, "chat", Cause.INTRUDER, "It is in the way.", grace=5, force=False)
    forced = replace(polite, force=True)

    assert not evictor.evict(polite)
    assert "deletionTimestamp" not in cluster.get(manifest)["metadata"]
    assert (evictor.due((polite,)), evictor.due((forced, forced))) == ([], [forced])

    with pytest.raises(ApiError):
        evictor.evict(replace(forced, pod=replace(record, uid="its-predecessor")))
    assert not condition(cluster.get(manifest), "DisruptionTarget")

    assert evictor.evict(forced)
    live = cluster.get(manifest)
    assert (live["metadata"]["deletionGracePeriodSeconds"], condition(live, "DisruptionTarget")["status"]) == (
        5,
        "True",
    )
    assert evictor.due((forced,)) == []


def test_a_waiting_pod_is_recreated_only_as_it_was_planned_for_and_its_job_counts_no_failure(cluster, operator):
    manifest = cluster.create(job(pod("wide", gpus=16), backoffLimit=0))
    first = cluster.unschedulable(eventually(cluster.pods)[0])
    writer = PodWriter(*operator.parts)

    def recreate():
        return Recreate(*operator.read(operator.store.pods, kinds.POD), "It missed its placement.")

    stale = recreate()
    cluster.patch(first, {"metadata": {"annotations": {"example.com/changed": "since"}}})
    assert not writer.write(stale)
    assert cluster.get(first)["metadata"]["finalizers"] == first["metadata"]["finalizers"]

    assert writer.write(recreate())
    eventually(lambda: cluster.pods()[0]["metadata"]["uid"] != first["metadata"]["uid"], "its successor")
    assert not cluster.get(manifest)["status"].get("failed")


def test_an_object_is_taken_over_though_unlabelled_and_immutable_and_then_left_alone_or_deleted(cluster, operator):
    wanted, repaired = limits.priority_classes(())[:1], []
    syncer = ObjectSyncer(*operator.parts, lambda kind, name: repaired.append(name))

    def differences(objects):
        operator.read(operator.store.managed[kinds.PRIORITY_CLASS], kinds.PRIORITY_CLASS, labels=OURS)
        return [found for found in syncer.differences(objects, [kinds.PRIORITY_CLASS.name]) if found.key[1] == name]

    name = names.SERVING_CLASS
    cluster.create(wanted[0] | {"metadata": {"name": name}, "value": 1})
    assert all(map(syncer.sync, differences(wanted)))
    assert (cluster.get(wanted[0])["value"], differences(wanted), repaired) == (names.PRIORITIES[name], [], [])

    cluster.patch(wanted[0], {"metadata": {"labels": {"example.com/owner": "ann"}}, "description": "edited"})
    assert all(map(syncer.sync, differences(wanted)))
    live = cluster.get(wanted[0])
    assert (live["description"], live["metadata"]["labels"]["example.com/owner"]) == (wanted[0]["description"], "ann")
    assert repaired == [name]

    assert all(map(syncer.sync, differences([])))
    assert cluster.get(wanted[0]) is None
