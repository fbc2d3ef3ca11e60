"""A short run of `make soak`, and proof that its checker can fail."""

import threading
import time
from datetime import UTC, datetime

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import Client
from e2e.harness import borrow, burst_pool, eventually, node, pod, reservation, team, workload
from e2e.harness.loans import borrower, lent_cluster, revoke
from e2e.harness.looks import admitted
from e2e.soak import checker
from e2e.soak.recorder import Change, Recorder
from e2e.soak.run import NODES, soak


@pytest.mark.slow
@pytest.mark.own_sandbox(nodes=NODES, operator=False)
@pytest.mark.timeout(600)
def test_a_short_soak(cluster):
    outcome = soak(cluster, count=15, seed=1)
    assert outcome.verdict.violations == []
    assert outcome.verdict.placements > 0


@pytest.mark.slow
@pytest.mark.own_sandbox(nodes=2, operator=False)
def test_the_recorder_misses_no_change_when_its_watch_cannot_be_resumed(cluster, sandbox):
    restarted = threading.Event()

    class Late(Client):
        def watch(self, *args, **options):
            restarted.wait(120)
            return super().watch(*args, **options)

    with Recorder(Late.connect(cluster.kubeconfig)) as recorder:
        made = [cluster.client.patch(kinds.NODE, "gpu-0", {"metadata": {"labels": {"step": step}}}) for step in "abc"]
        cluster.client.delete(kinds.NODE, "gpu-0")
        sandbox.restart_api_server()
        restarted.set()
        eventually(lambda: any(each.gone for each in recorder.changes()))

    assert {int(each["metadata"]["resourceVersion"]) for each in made} <= {each.version for each in recorder.changes()}


@pytest.mark.slow
def test_the_checker_catches_each_planted_fault(cluster, sandbox):
    with Recorder(cluster.client) as recorder:
        loan = lent_cluster(cluster)
        replica = cluster.run(borrower(loan), pod("replica", "serving", pool="chat"))

        def violations():
            verdict = checker.judge(recorder.changes(), checker.Excuses(), cluster.writes(), 0, time.time())
            return [each.partition(":")[0].partition(" past")[0] for each in verdict.violations]

        assert violations() == []
        sandbox.operator().stop()
        revoke(cluster, loan)
        cluster.client.delete(kinds.POLICY_BINDING, "bulkhead-nodes")
        intruder = pod("intruder", "research", 0, nodeName=replica["spec"]["nodeName"])
        eventually(lambda: admitted(cluster, intruder))
        cluster.create(intruder)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "replica"}}
        operator = cluster.client.acting_as(f"system:serviceaccount:{names.DEFAULT_NAMESPACE}:bulkhead")
        operator.request("POST", kinds.POD.path("replica", "serving", "eviction"), eviction)

        planted = {"training on a reserved node without a loan", "a serving pod was evicted", "a borrower stayed"}
        eventually(lambda: set(violations()) == planted)


@pytest.mark.slow
def test_the_checker_catches_an_eviction_of_finishing_work_that_nobody_needs(cluster):
    with Recorder(cluster.client) as recorder:
        cluster.partition(reservation(), burst_pool())
        cluster.run(*(pod(f"train-{number}", "research", 8, pool="training") for number in range(2)))
        cluster.apply(reservation("chat", workload(replicas=2)))
        [taken] = cluster.until(reservation(), lambda live: live["status"]["finishing"])["status"]["finishing"]
        [name] = [p["metadata"]["name"] for p in cluster.pods("research") if p["spec"]["nodeName"] == taken["name"]]

        def violations():
            return checker.judge(recorder.changes(), checker.Excuses(), [], 0, time.time()).violations

        assert violations() == []
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        cluster.client.request("POST", kinds.POD.path(name, "research", "eviction"), eviction)

        [violation] = eventually(violations)
        assert violation.startswith("needless eviction")


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


class Story:
    """A made-up recording. At 10 s chat, which has the nodes a and b, takes c with the pod `train` on it."""

    def __init__(self, grace=1, finish_within="1h", **spec):
        self.changes, self.now, self.excuses = [], 0, checker.Excuses()
        healing = {"drainWithin": "2s", "finishWithin": finish_within}
        self.put(reservation(**{"healing": healing, "failover": {"count": 1}} | spec))
        self.put(burst_pool("training", team(gpus=8)))
        self.node("a").node("b").node("c", "training").node("d", "training")
        self.pod("train", "research", "c", terminationGracePeriodSeconds=grace).wait(10).node("c")

    def put(self, obj, gone=False, **status):
        metadata = {"uid": obj["metadata"]["name"], "creationTimestamp": at(self.now)} | obj["metadata"]
        obj = obj | {"metadata": metadata, "status": obj.get("status", {}) | status}
        self.changes.append(Change(len(self.changes), self.now, gone, obj))
        return self

    def wait(self, seconds):
        self.now += seconds
        return self

    def node(self, name, pool="chat", gpus=8):
        return self.put(
            node(name, gpus, labels={names.POOL: pool, names.CLASS: "inference" if pool == "chat" else "burst"})
        )

    def pod(self, name, namespace, on=None, gpus=8, **spec):
        return self.put(pod(name, namespace, gpus, nodeName=on, **spec), phase="Running" if on else "Pending")

    def serve(self, *nodes):
        for name in nodes:
            self.pod(f"replica-{name}", "serving", name)
        return self

    def end(self, name, reason="Completed"):
        last = next(change.obj for change in reversed(self.changes) if change.obj["metadata"]["name"] == name)
        return self.put(last, gone=True, conditions=[{"reason": reason}])

    def evict(self, name="train"):
        return self.end(name, "EvictionByEvictionAPI")

    def lend(self, nodes="ab", recalled=""):
        recalls = [{"node": name, "deadline": at(self.now + 3)} for name in recalled]
        status = {"phase": "Active", "approval": {"decision": "Approved"}, "expiresAt": at(1000)}
        return self.put(borrow(burstPool="training"), nodes=list(nodes), recalls=recalls, **status)

    def trough(self, on, **spec):
        return self.pod("trough", "prep", on, **{"priority": names.TROUGH_CLASS, "activeDeadlineSeconds": 900} | spec)


def launch(start):
    return [{"startsAt": at(start), "endsAt": at(start + 100)}]


NEEDLESS, INTRUDER = "needless eviction", "training on a reserved node without a loan"
STORIES = {
    "work finishes on a node that was taken": (Story().wait(100).end("train"), None),
    "new training on that node": (Story().pod("new", "research", "c", 0), INTRUDER),
    "nothing needs the room": (Story().evict(), NEEDLESS),
    "a pod waits": (Story(failover={"count": 0}).serve("a", "b").pod("waits", "serving").evict(), None),
    "it has free room": (Story(failover={"count": 0}).serve("a").pod("waits", "serving").evict(), NEEDLESS),
    "it is too large": (Story().pod("waits", "serving", gpus=16).evict(), NEEDLESS),
    "it selects no node": (
        Story(failover={"count": 0}).serve("a", "b").pod("typo", "serving", nodeSelector={"gpu": "h100"}).evict(),
        NEEDLESS,
    ),
    "a failure would need the room": (Story().serve("a", "b").evict(), None),
    "the spare would absorb it": (Story().serve("a").evict(), NEEDLESS),
    "the need has only just passed": (Story().serve("a", "b").end("replica-b").wait(1).evict(), None),
    "the need passed long ago": (Story().serve("a", "b").end("replica-b").wait(10).evict(), NEEDLESS),
    "the node has gone back": (Story().node("c", "training").wait(10).serve("a", "b").evict(), NEEDLESS),
    "the time to finish has run out": (Story(finish_within="20s").wait(20).evict(), None),
    "it has not": (Story(finish_within="20s").wait(15).evict(), NEEDLESS),
    "serving could not run there": (Story(finish_within="20s").node("c", gpus=2).wait(20).evict(), NEEDLESS),
    "the work outstays it": (Story(finish_within="20s").wait(20).node("a").wait(10), "finishing work stayed"),
    "serving could not preempt in time": (Story(grace=5).evict(), None),
    "a schedule begins": (Story(schedule=launch(12)).evict(), None),
    "a schedule is far off": (Story(schedule=launch(60)).evict(), NEEDLESS),
    "trough work uses a pool's loan": (Story().lend().trough("a").wait(100), None),
    "it has no deadline": (Story().lend().pod("p", "prep", "a", priority=names.TROUGH_CLASS), INTRUDER),
    "it is not trough work": (Story().lend().trough("a", priority=names.BURST_CLASS), INTRUDER),
    "its node is not lent": (Story().lend("b").trough("a"), INTRUDER),
    "the loan has grown onto it": (Story().lend("b").wait(5).lend("ab").trough("a"), None),
    "its node is recalled": (Story().lend().trough("a").lend(recalled="a").evict("trough").wait(10), None),
    "it outstays the recall": (Story().lend().trough("a").lend(recalled="a").wait(10), "a borrower stayed"),
    "another node is recalled": (Story().lend().trough("a").lend(recalled="b").wait(10), None),
    "and it is evicted too": (Story().lend().trough("a").lend(recalled="b").evict("trough"), NEEDLESS),
}


@pytest.mark.parametrize("name", STORIES)
def test_the_checker_tells_each_planted_fault_from_its_lawful_twin(name):
    story, expected = STORIES[name]
    violations = checker.judge(story.changes, story.excuses, [], 3, story.now).violations
    assert [violation[: len(expected or violation)] for violation in violations] == ([expected] if expected else [])
