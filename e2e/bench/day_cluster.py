"""One cluster of the compressed day: its serving, a queue of training that never runs dry, and what they got."""

import itertools
import time
from collections import Counter
from typing import NamedTuple

from bulkhead.kube.client import kinds
from e2e.harness import autoscaler, condition, deployment, eventually, job, pod
from e2e.harness.loans import decide
from e2e.soak.recorder import Recorder

NODES, GPUS, CEILING = 16, 4, 16
_BACKLOG = 4
"""The training pods that are always submitted and not yet at work."""


class Outcome(NamedTuple):
    training_gpus: int
    has_empty_node: bool


def limit(replicas):
    """Every GPU that serving does not use, less one empty node."""
    return 8 * (NODES - 1) - GPUS * replicas


class DayCluster:
    """Training is Jobs of `gang` pods. A Job works only while all its pods run, and is withdrawn once it loses one."""

    def __init__(self, cluster, split, replicas, gang):
        self._cluster, self._split, self._replicas, self._gang = cluster, split, replicas, gang
        self._recorder, self._read, self._live, self._bound_at = Recorder(cluster.client), 0, {}, {}
        self._names = (f"job-{number}" for number in itertools.count())
        self._waiting, self._working, self._broken = set(), set(), set()
        self.changed_at = time.time()
        self.stopped = 0
        """The Jobs that were stopped at work."""
        self.scale_ups = []

    def __enter__(self):
        """The replicas start anew under the split, as they would have on the days before."""
        cluster = self._cluster
        cluster.namespace("research")
        cluster.apply(self._model({}), autoscaler("model", CEILING))
        eventually(lambda: len(cluster.pods("serving", phase="Running")) == self._replicas, "the first replicas")
        serving, self._training = self._split(cluster)
        cluster.apply(self._model(serving, replicas=0))
        eventually(lambda: not cluster.client.items(kinds.POD), "the end of the first replicas")
        self._recorder.__enter__()
        cluster.apply(self._model(serving))
        eventually(self.is_serving, "the replicas")
        for borrow in cluster.client.items(kinds.BORROW):
            decide(cluster, borrow)
            cluster.phase(borrow, "Active")
        return self

    def __exit__(self, *error):
        self._recorder.__exit__(*error)

    def scale(self, replicas):
        """A scale-up is timed from the request until the last new replica has a node."""
        before, self._replicas = self._replicas, replicas
        if replicas != before:
            began = self.changed_at = time.time()
            self._cluster.patch(self._model({}), {"spec": {"replicas": replicas}})
            eventually(self._has_its_replicas, f"{replicas} replicas")
            if replicas > before:
                self.scale_ups.append(max(self._bound_at[p["metadata"]["uid"]] for p in self._pods("serving")) - began)

    def is_serving(self):
        return self._has_its_replicas() and not any("deletionTimestamp" in p["metadata"] for p in self._pods("serving"))

    def is_settled(self, quiet):
        """Whether each pod runs or was turned down, no loan is changing size, and nothing changed for `quiet` seconds.

        This also feeds the queue.
        """
        serving = self.is_serving()
        self._feed_the_queue()
        training = self._pods("research")
        judged = all(_runs(member) or condition(member, "PodScheduled").get("status") == "False" for member in training)
        complete = len(training) == self._gang * (len(self._waiting) + len(self._working))
        loans = (obj["status"] for obj in self._live.values() if obj["kind"] == kinds.BORROW.name)
        resizing = any(status.get("recalls") or status.get("idleNodes") for status in loans)
        return serving and judged and complete and not resizing and time.time() - self.changed_at > quiet

    def outcome(self):
        """The GPUs of the training that is at work, and whether some node is empty."""
        used = {member["spec"].get("nodeName") for member in (*self._pods("serving"), *self._pods("research"))}
        return Outcome(len(self._working) * self._gang * GPUS, len(used - {None}) < NODES)

    def _model(self, fields, replicas=None):
        return deployment(pod("model", "serving", GPUS, **fields), self._replicas if replicas is None else replicas)

    def _has_its_replicas(self):
        self._catch_up()
        return sum(map(_runs, self._pods("serving"))) == self._replicas

    def _pods(self, namespace):
        return [
            obj for obj in self._live.values() if (obj["kind"], obj["metadata"].get("namespace")) == ("Pod", namespace)
        ]

    def _catch_up(self):
        for _, seen_at, gone, obj in self._recorder.arrivals(self._read):
            meta = obj["metadata"]
            self._read, self.changed_at = self._read + 1, max(self.changed_at, seen_at)
            self._live[meta["uid"]] = obj
            if obj["kind"] == "Pod" and obj["spec"].get("nodeName"):
                self._bound_at.setdefault(meta["uid"], seen_at)
            if obj["kind"] == "Pod" and (gone or "deletionTimestamp" in meta or obj["status"]["phase"] == "Failed"):
                self._broken.add(meta["labels"]["app"])
            if gone:
                del self._live[meta["uid"]]

    def _feed_the_queue(self):
        running = Counter(member["metadata"]["labels"]["app"] for member in self._pods("research") if _runs(member))
        started = {name for name in self._waiting if running[name] == self._gang}
        self._waiting, self._working = self._waiting - started, self._working | started
        self.stopped += len(self._broken & self._working)
        for name in self._broken & (self._waiting | self._working):
            self._cluster.client.delete(kinds.JOB, name, "research")
        self._waiting, self._working = self._waiting - self._broken, self._working - self._broken
        while len(self._waiting) * self._gang < _BACKLOG:
            self._waiting.add(name := next(self._names))
            self._cluster.client.create(job(pod(name, "research", GPUS, **self._training), self._gang))


def _runs(member):
    return member["status"]["phase"] == "Running" and "deletionTimestamp" not in member["metadata"]
