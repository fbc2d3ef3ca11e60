"""The work that goes on during the faults: pods, borrows, and pods that try to get where they may not."""

import itertools
import random
import threading
from contextlib import suppress

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from e2e.harness import borrow, pod
from e2e.harness.loans import borrower, write_status

MIX = {
    ("BE", 0): 450,
    ("BE", 1): 2948,
    ("Burstable", 0): 1,
    ("Burstable", 1): 76,
    ("Burstable", 2): 1,
    ("Burstable", 4): 1,
    ("Burstable", 8): 21,
    ("Guaranteed", 0): 1,
    ("Guaranteed", 1): 6,
    ("LS", 0): 636,
    ("LS", 1): 3959,
    ("LS", 2): 15,
    ("LS", 4): 14,
    ("LS", 8): 23,
}
"""How many of the 8,152 pods in Alibaba's trace have each QoS class and GPU count; a shared card counts as a whole one.
From Weng et al., "Beware of Fragmentation", ATC 2023.
"""
_CLASSES = {"BE": names.TROUGH_CLASS, "Burstable": names.BURST_CLASS, "Guaranteed": names.MUST_FINISH_CLASS}
_PAUSE = 0.12
_LONG_RUNS = {names.BURST_CLASS: (4, 2), names.TROUGH_CLASS: (10, 5)}
"""By class, how many long training pods there are and their GPUs. A node has room for one trough pod, so some wait."""


class Churn(threading.Thread):
    def __init__(self, cluster, seed, nodes):
        super().__init__(daemon=True)
        self._client, self._random, self._nodes = cluster.client, random.Random(f"churn {seed}"), nodes
        self._alice = cluster.user("alice", "bulkhead-requester")
        self._bob = cluster.user("bob", "bulkhead-approver")
        self._names = (f"n{number}" for number in itertools.count())
        self._stopped = threading.Event()
        self._lends_to_pools = cluster.has_mutation
        self.loans = set()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self.join()

    def run(self):
        steps = (self._work, self._sneak, self._borrow, self._train, self._work, self._sneak, self._surge, self._tidy)
        for step in itertools.cycle(steps):
            if self._stopped.wait(_PAUSE):
                return
            with suppress(ApiError):  # a quota, a policy or a fault
                step()

    def _work(self):
        choose = self._random.choice
        [(qos, gpus)] = self._random.choices(list(MIX), MIX.values())
        lives = {"complete_after": self._random.randint(2, 12), "terminationGracePeriodSeconds": 1}
        if qos == "LS":
            namespace, pool = choose([("serving", "chat"), ("serving", "chat"), ("search", "embed")])
            fields = {"pool": pool, "priority": names.SERVING_CLASS}
        else:
            namespace = choose(["research", "prep"])
            fields = {"pool": "training", "priority": _CLASSES[qos], "stop_after": choose([None, "grace"])}
        self._client.create(pod(next(self._names), namespace, gpus, **fields, **lives))

    def _train(self):
        """Keep work on every burst node, so that a node which is taken has some, and trough work waiting for a loan."""
        for priority, (number, gpus) in _LONG_RUNS.items():
            there = self._client.items(kinds.POD, "research", labels=f"long={priority}")
            for _ in range(number - len(there)):
                lives = {"complete_after": self._random.randint(15, 40), "terminationGracePeriodSeconds": 2}
                fields = {"pool": "training", "priority": priority, "labels": {"long": priority}}
                stop = self._random.choice([None, "grace"])
                self._client.create(pod(next(self._names), "research", gpus, stop_after=stop, **fields, **lives))

    def _surge(self):
        """Now and then serving wants whole nodes, which it must take from loans and from finishing work."""
        if self._random.random() < 0.08:
            fields = {"pool": "chat", "priority": names.SERVING_CLASS, "terminationGracePeriodSeconds": 1}
            for _ in range(self._random.randint(1, 3)):
                self._client.create(pod(next(self._names), "serving", 8, complete_after=4, **fields))

    def _sneak(self):
        route = self._random.choice(
            [
                {"pool": "chat"},
                {"gpus": 0, "tolerations": [{"operator": "Exists"}]},
                {"gpus": 0, "nodeName": self._random.choice(self._nodes)},
                {"gpus": 0},
                {"pool": "training", "tolerations": [{"operator": "Exists"}], "complete_after": 3},
            ]
        )
        # They would outlast a wait for convergence, so one that intrudes has to be evicted.
        self._client.create(pod(f"sneak-{next(self._names)}", "research", **{"complete_after": 90} | route))

    def _borrow(self):
        borrows, chance = self._client.items(kinds.BORROW), self._random.random
        for each in borrows:
            name, status = each["metadata"]["name"], each["status"]
            if status["phase"] == "Finished" or chance() < 0.03:
                self._client.delete(kinds.BORROW, name, "research")
            elif "approval" not in status:
                approval = {"decision": "Approved", "by": "bob", "uid": each["metadata"]["uid"]}
                write_status(self._bob, each, approval=approval)
            elif status["phase"] == "Active" and chance() < 0.06:
                write_status(self._alice, each, revocation={"by": "alice"})
            elif "loan" in status:
                self.loans.add(status["loan"])
                if "burstPool" in each["spec"]:
                    continue
                with suppress(ApiError):
                    slow = {"stop_after": "grace", "terminationGracePeriodSeconds": 2}
                    self._client.create(borrower(each, next(self._names), 4, **slow))
        if len(borrows) < 2:
            elastic = {"gpus": 16, "minGpus": self._random.choice([0, 8])}
            for_the_pool = [elastic | {"burstPool": "training"}] * 2 if self._lends_to_pools else []
            terms = self._random.choice([{}, elastic, *for_the_pool])
            lasts = f"{self._random.randint(6, 16)}s"
            self._alice.create(borrow(next(self._names), duration=lasts, startWithin="20s", **terms))

    def _tidy(self):
        """Remove what has ended, and the oldest of what waits or idles, so that the load stays bounded."""
        pods = sorted(self._client.items(kinds.POD), key=lambda each: each["metadata"]["creationTimestamp"])
        burst = {each["metadata"]["name"] for each in self._client.items(kinds.NODE, labels=f"{names.CLASS}=burst")}
        ended = [each for each in pods if each["status"]["phase"] in ("Succeeded", "Failed")]
        waiting = [each for each in pods if not each["spec"].get("nodeName")]
        harmless = [
            each for each in pods if "sneak" in each["metadata"]["name"] and each["spec"].get("nodeName") in burst
        ]
        for each in (*ended, *waiting[:-8], *harmless[:-3]):
            self._client.delete(kinds.POD, each["metadata"]["name"], each["metadata"]["namespace"], grace=0)
