"""Reads FailoverReady, then causes every instance of the declared failure and sees whether the replacements bind.

All cases take each step together. After a failure, the pods are put back where they were, for the next one.
"""

import copy
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import combinations

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from bulkhead.sandbox.nodes import life
from e2e.differential.cases import DISRUPTED, Case
from e2e.harness import condition, eventually

_TIMEOUT = 180
_UNREACHABLE = "node.kubernetes.io/unreachable"


@dataclass
class Trial:
    case: Case
    pods: dict = field(default_factory=dict)
    """By name, each pod's manifest and its node."""
    failures: list = field(default_factory=list)
    """For each failure that is still to be caused, its nodes and its pods."""
    leaving: list = field(default_factory=list)
    """The nodes that an autoscaler is about to remove. Their pods need replacing in every failure."""
    ready: bool = False
    message: str = ""
    stuck: list = field(default_factory=list)
    """Why replacements did not bind."""

    @property
    def serving(self):
        return {name: each for name, each in self.pods.items() if each[0]["metadata"]["namespace"] == self.case.name}


def run(cluster, seeds):
    """The trials of those cases in which some serving pod could start."""
    trials = _Batch(cluster, [Trial(Case.of(seed)) for seed in seeds]).run()
    return [each for each in trials if each.serving]


class _Batch:
    def __init__(self, cluster, trials):
        self.cluster, self.client, self.trials = cluster, cluster.client, trials

    def run(self):
        self._start_serving()
        self._cause_faults()
        for trial, live in zip(self.trials, self._statuses_at_rest(), strict=True):
            found = condition(live, "FailoverReady")
            trial.ready, trial.message = found["status"] == "True", found["message"]
            drained = {name for name, (_, node) in trial.serving.items() if node in trial.leaving}
            trial.failures = [(nodes, sorted({*pods, *drained})) for nodes, pods in self._failures(trial)]
        # A failover needs no operator, and a live one would give up the nodes that are empty between two failures.
        self.cluster.sandbox.operator().kill()
        while active := [each for each in self.trials if each.failures and not each.stuck]:
            self._fail([(each, *each.failures.pop()) for each in active])
        return self.trials

    def _start_serving(self):
        """Replicas that find no node are dropped, and the reservation then declares just those that run."""
        cases = [each.case for each in self.trials]
        self.cluster.sandbox.add_nodes([node for case in cases for node in case.nodes])
        self.cluster.apply(*(case.reservation([each.replicas for each in case.models]) for case in cases))
        self._statuses_at_rest()
        others = [obj for case in cases for obj in case.objects]
        _all(self.client.create, others)
        replicas = [
            (trial, index, model.replica(number))
            for trial in self.trials
            for index, model in enumerate(trial.case.models)
            for number in range(model.replicas)
        ]
        nodes = self._schedule([pod for *_, pods in replicas for pod in pods])
        running, dropped = defaultdict(int), []
        for trial, index, pods in replicas:
            if all(nodes[_key(pod)].get("node") for pod in pods):
                running[trial.case.name, index] += 1
                trial.pods |= {pod["metadata"]["name"]: (pod, nodes[_key(pod)]["node"]) for pod in pods}
            else:
                dropped += pods
        self._delete(dropped)
        for heals in (True, False):
            for case in cases:
                self.cluster.apply(
                    case.reservation([running[case.name, i] for i in range(len(case.models))], heals=heals)
                )
            self._statuses_at_rest()

    def _cause_faults(self):
        others = []
        for trial, live in zip(self.trials, self._statuses_at_rest(), strict=True):
            if trial.serving:
                patches, pods = trial.case.faults(live["status"]["nodes"])
                for name, patch in patches.items():
                    eventually(lambda name=name, patch=patch: self._patch_node(name, **patch))
                    trial.leaving += [name] * (patch.get("taint") == DISRUPTED)
                others += [(trial, each) for each in pods]
        _all(self.client.create, [each for _, each in others])
        started = [self.cluster.until(each, lambda live: live["status"]["phase"] != "Pending") for _, each in others]
        for (trial, each), live in zip(others, started, strict=True):
            if live["status"]["phase"] == "Running":
                trial.pods[each["metadata"]["name"]] = each, each["spec"]["nodeName"]

    def _patch_node(self, name, taint=None, labels=None):
        live = self.cluster.node(name)
        metadata = {"labels": labels or {}, "resourceVersion": live["metadata"]["resourceVersion"]}
        taints = [*live["spec"].get("taints", ()), *filter(None, [taint])]
        try:
            return self.client.patch(kinds.NODE, name, {"metadata": metadata, "spec": {"taints": taints}})
        except ApiError as error:
            if error.status != 409:
                raise

    def _statuses_at_rest(self):
        """The reservations, once the operator has acted on everything so far.

        A change of spec is a barrier: the plan that observes it was made after all earlier writes.
        """
        for _ in range(2):
            for trial in self.trials[:1]:
                live = self.client.get(kinds.RESERVATION, trial.case.name)
                self.cluster.patch(live, {"spec": {"precedence": live["spec"]["precedence"] + 1}})

            def at_rest():
                found = {each["metadata"]["name"]: each for each in self.client.items(kinds.RESERVATION)}
                pools = [found[trial.case.name] for trial in self.trials]
                for each in pools:
                    assert each["status"]["observedGeneration"] == each["metadata"]["generation"]
                    assert not condition(each)["reason"].endswith("Pending"), condition(each)
                assert not [n for n in self.client.items(kinds.NODE) if "moving" in str(n["spec"].get("taints"))]
                return pools

            pools = eventually(at_rest, "the reservations at rest", _TIMEOUT)
        return pools

    def _failures(self, trial):
        case, serving = trial.case, trial.serving
        if case.unit == "Replica":
            replicas = defaultdict(list)
            for name, (pod, _) in serving.items():
                replicas[pod["metadata"]["labels"]["replica"]].append(name)
            yield from (((), pods) for pods in replicas.values())
            return
        domains = defaultdict(list)
        for each in self.client.items(kinds.NODE, labels=f"{names.POOL}={case.name}"):
            meta = each["metadata"]
            domains[meta["labels"][names.ZONE] if case.unit == "Zone" else meta["name"]].append(meta["name"])
        for lost in combinations(domains.values(), min(case.count, len(domains))):
            nodes = [name for domain in lost for name in domain]
            if pods := [name for name, (_, node) in serving.items() if node in nodes]:
                yield nodes, pods

    def _fail(self, failures):
        """A lost pod stays terminating. Narrow replacements go first, which is the order most likely to strand one."""
        nodes = [name for _, lost, _ in failures for name in lost]
        lost = [(trial, trial.pods[name][0]) for trial, _, pods in failures for name in pods]
        self._set_life(nodes, alive=False)
        _all(self.cluster.delete, [pod for _, pod in lost])
        replacements = sorted(((trial, _renamed(pod)) for trial, pod in lost), key=lambda each: _gpus(each[1]))
        outcomes = self._schedule([pod for _, pod in replacements])
        for trial, pod in replacements:
            if why := outcomes[_key(pod)].get("why"):
                trial.stuck.append(f"{pod['metadata']['name']}: {why}")
        self._delete([pod for _, pod in (*replacements, *lost)])
        self._set_life(nodes, alive=True)
        live = {_key(each) for each in self.client.items(kinds.POD, labels="case")}
        missing = [each for trial, *_ in failures for each in trial.pods.values() if _key(each[0]) not in live]
        _all(lambda each: eventually(lambda: self._restore(*each), timeout=_TIMEOUT), missing)

    def _restore(self, pod, node):
        try:
            return self.client.create(pod | {"spec": pod["spec"] | {"nodeName": node}})
        except ApiError as error:
            if "quota" not in str(error):  # The quota is counted again a moment after a deletion.
                raise

    def _set_life(self, nodes, *, alive):
        _all(lambda n: self.client.patch(kinds.NODE, n, life(alive), subresource="status", how="strategic"), nodes)

        def tainted():
            found = {each["metadata"]["name"]: each["spec"].get("taints", ()) for each in self.client.items(kinds.NODE)}
            marked = ([t["effect"] for t in found[name] if t["key"] == _UNREACHABLE] for name in nodes)
            return all(not effects if alive else "NoSchedule" in effects for effects in marked)

        eventually(tainted, "the taints of the failed nodes", _TIMEOUT)

    def _schedule(self, pods):
        """Create the pods, and return for each its node, or why it has none once the scheduler has given up."""
        outcomes, waiting = {}, []
        for pod in pods:
            try:
                waiting.append(_key(self.client.create(pod)))
            except ApiError as error:
                outcomes[_key(pod)] = {"why": str(error)}
        last_change = [None, 0.0]

        def decided():
            live = {_key(each): each for each in self.client.items(kinds.POD, labels="case")}
            for key in waiting:
                node, scheduled = live[key]["spec"].get("nodeName"), condition(live[key], "PodScheduled")
                assert node or (scheduled["status"] == "False" and not live[key]["status"].get("nominatedNodeName"))
                outcomes[key] = {"node": node} if node else {"why": scheduled["message"]}
            bound = sum("node" in each for each in outcomes.values())
            if bound != last_change[0]:
                last_change[:] = bound, time.monotonic()
            # A pod that was turned down is tried again when another is bound, after a back-off of a second or two.
            return bound == len(pods) or time.monotonic() > last_change[1] + 3

        eventually(decided, "the scheduler's decisions", _TIMEOUT)
        return outcomes

    def _delete(self, pods):
        _all(lambda pod: self.cluster.delete(pod, grace=0), pods)


def _all(action, items):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(action, items))


def _key(pod):
    return pod["metadata"]["namespace"], pod["metadata"]["name"]


def _gpus(pod):
    return int(pod["spec"]["containers"][0]["resources"]["limits"][names.GPU])


def _renamed(pod):
    new = copy.deepcopy(pod)
    new["metadata"]["name"] += "-next"
    return new
