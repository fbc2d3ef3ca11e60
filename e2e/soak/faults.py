"""The faults. Each is a context manager: it is in force inside, and afterwards the operator alone must mend it."""

import random
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.harness import eventually, node, workload
from e2e.harness.looks import metric
from e2e.harness.proxy import Fault

POLICIES = ("bulkhead-pods", "bulkhead-nodes", "bulkhead-loans")
LEASE = 3
WEIGHTS = {}
OUTAGES, UNGUARDING = set(), set()


def fault(weight, *groups):
    def register(function):
        WEIGHTS[function.__name__] = weight
        for group in groups:
            group.add(function.__name__)
        return contextmanager(function)

    return register


class Faults:
    def __init__(self, cluster, proxy, seed, nodes, excuses):
        self._cluster, self._client, self._sandbox, self._proxy = cluster, cluster.client, cluster.sandbox, proxy
        self._random, self._nodes, self._excuses = random.Random(f"faults {seed}"), nodes, excuses
        self.untainted = []

    @fault(4, OUTAGES)
    def kill_the_leader(self):
        leader = self._leader()
        leader.kill()
        yield
        leader.start_again()
        self._sandbox.await_operator(leader)

    @fault(3, OUTAGES)
    def pause_the_leader_past_its_lease(self):
        leader = self._leader()
        leader.pause()
        try:
            yield
            time.sleep(LEASE + 0.5)
        finally:
            leader.resume()

    @fault(1.5, OUTAGES)
    def restart_the_api_server(self):
        yield
        self._sandbox.restart_api_server()
        self._update_every_node()

    @fault(1.5, OUTAGES)
    def restart_etcd(self):
        yield
        self._sandbox.restart_etcd()
        self._update_every_node()

    @fault(5)
    def expire_watches(self):
        with self._hook("before", 410, lambda request: request.is_watch):
            self._proxy.cut_watches()
            yield

    @fault(5, OUTAGES)
    def throttle(self):
        with self._hook("before", 429, lambda _: random.random() < 0.5):
            yield

    @fault(5, OUTAGES)
    def fail_requests(self):
        with self._hook("before", 500, lambda _: random.random() < 0.5):
            yield

    @fault(4, OUTAGES)
    def lose_answers(self):
        with self._hook("after", 0, lambda request: request.method != "GET"):
            yield

    @fault(4, OUTAGES)
    def hang(self):
        """The requests arrive after all, late and together."""
        over = threading.Event()
        with self._hook("before", 0, lambda _: not over.wait(30)):
            try:
                yield
                time.sleep(self._random.choice([0, 0, LEASE]))
            finally:
                over.set()

    @fault(6)
    def kill_a_node(self):
        name, began = self._random.choice(self._nodes), time.time()
        self._sandbox.kill_node(name)
        yield
        time.sleep(self._random.choice([0, 1.5]))
        self._sandbox.revive_node(name)
        self._excuses.dead[name].append((began, time.time()))

    @fault(5)
    def flap_a_node(self):
        name = self._random.choice(self._nodes)
        for _ in range(3):
            self._sandbox.kill_node(name)
            self._sandbox.revive_node(name)
        yield

    @fault(3)
    def replace_a_node(self):
        """As a cloud does: the new one has the name and none of the labels."""
        name = self._random.choice(self._nodes)
        self._client.delete(kinds.NODE, name)
        yield
        for each in self._client.items(kinds.POD, fields=f"spec.nodeName={name}"):
            self._client.delete(kinds.POD, each["metadata"]["name"], each["metadata"]["namespace"], grace=0)
        self._sandbox.add_nodes([node(name)])

    @fault(4)
    def cordon_a_node(self):
        name = self._random.choice(self._nodes)
        self._client.patch(kinds.NODE, name, {"spec": {"unschedulable": True}})
        yield
        self._client.patch(kinds.NODE, name, {"spec": {"unschedulable": False}})

    @fault(4)
    def lose_gpus(self):
        name = self._random.choice(self._nodes)
        self._client.patch(kinds.NODE, name, {"status": {"allocatable": {names.GPU: "2"}}}, subresource="status")
        yield
        self._client.patch(kinds.NODE, name, {"status": {"allocatable": {names.GPU: "8"}}}, subresource="status")

    @fault(8)
    def resize_a_reservation(self):
        workloads = [workload(replicas=self._random.randint(3, 5))]
        self._client.patch(kinds.RESERVATION, "chat", {"spec": {"workloads": workloads}})
        yield

    @fault(4)
    def change_the_time_to_finish(self):
        healing = {"finishWithin": self._random.choice(["0s", "3s", "8s", "24h", "24h"])}
        self._client.patch(
            kinds.RESERVATION, self._random.choice(["chat", "chat", "embed"]), {"spec": {"healing": healing}}
        )
        yield

    @fault(2)
    def schedule_a_launch(self):
        start = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=6)
        times = {"startsAt": start.isoformat(), "endsAt": (start + timedelta(seconds=4)).isoformat(), "prepare": "5s"}
        launch = {"name": "launch", "workloads": [workload(replicas=6)]} | times
        self._client.patch(kinds.RESERVATION, "chat", {"spec": {"schedule": [launch]}})
        yield

    @fault(4)
    def change_the_lending_terms(self):
        terms = {"maxGpus": self._random.choice([8, 16, 16]), "maxDuration": self._random.choice(["10s", "1h", "1h"])}
        self._client.patch(kinds.RESERVATION, "chat", {"spec": {"lending": terms}})
        yield

    @fault(8)
    def remove_labels(self):
        keys = self._random.sample([names.POOL, names.CLASS, names.LOAN], self._random.randint(1, 3))
        state = {names.STATE: None} if self._random.random() < 0.3 else {}
        patch = {"metadata": {"labels": dict.fromkeys(keys), "annotations": state}}
        self._client.patch(kinds.NODE, self._random.choice(self._nodes), patch)
        yield

    @fault(8)
    def remove_taints(self):
        name = self._random.choice(self._nodes)
        self.untainted.append(name)
        self._client.patch(kinds.NODE, name, {"spec": {"taints": None}})
        yield

    @fault(7)
    def remove_a_quota(self):
        self._client.delete(kinds.QUOTA, names.BURST_CLASS, self._random.choice(["research", "prep"]))
        yield

    @fault(2)
    def remove_a_priority_class(self):
        self._client.delete(kinds.PRIORITY_CLASS, self._random.choice(list(names.PRIORITIES)))
        yield

    @fault(6, UNGUARDING)
    def remove_policies(self):
        kind = self._random.choice([kinds.POLICY, kinds.POLICY_BINDING])
        for name in self._random.sample(POLICIES, self._random.randint(1, 3)):
            self._client.delete(kind, name)
        yield

    @fault(1, UNGUARDING, OUTAGES)
    def remove_policies_behind_the_operators_back(self):
        with self._hook("before", 500, lambda request: request.is_write):
            for name in ("bulkhead-pods", "bulkhead-nodes"):
                self._client.delete(kinds.POLICY_BINDING, name)
            yield
            time.sleep(2)

    @contextmanager
    def _hook(self, when, status, applies):
        outer = getattr(self._proxy, when)

        def hook(request):
            outer(request)
            if applies(request):
                raise Fault(status)

        setattr(self._proxy, when, hook)
        try:
            yield
        finally:
            setattr(self._proxy, when, outer)

    def _update_every_node(self):
        """Stands in for a kubelet's periodic report. Until then, the node controller retries no failed taint write."""
        patch = {"metadata": {"annotations": {"example.com/reported": str(time.time())}}}
        for name in self._nodes:
            eventually(lambda name=name: self._client.patch(kinds.NODE, name, patch), "the API server")

    def _leader(self):
        return eventually(
            lambda: [each for each in self._sandbox.operators() if metric(each, "bulkhead_leader")], "a leader"
        )[0]
