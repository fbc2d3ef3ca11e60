"""One run: a partition, churn, and fault after fault, with a wait for convergence after each."""

import pickle
import random
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.harness import burst_pool, condition, eventually, pod, reservation, team, workload
from e2e.harness.looks import admitted
from e2e.harness.proxy import Proxy
from e2e.soak import checker, faults
from e2e.soak.churn import Churn
from e2e.soak.moments import CLASS, LOAN, POOL, TRAINING, TROUGH, state_of
from e2e.soak.recorder import Recorder

NODES = 14
RECLAIM_WITHIN = 3
PATIENCE = 90
_RESEARCH_GPUS = 80
_CONTROLLERS_PATIENCE = 180
"""After restarts in a row, Kubernetes's own controllers back off for up to a minute, twice, before they see a quota."""
_TICK = 1.5
"""A policy that is whole again may yet be seen broken once, by a reload that was under way."""
_WITH_A_SECOND = (
    "remove_labels",
    "remove_taints",
    "remove_a_quota",
    "resize_a_reservation",
    "kill_a_node",
    "cordon_a_node",
)
"""What may happen during an outage, so that the operator comes back to a cluster that has changed."""


@dataclass
class Outcome:
    faults: Counter = field(default_factory=Counter)
    resumption_seconds: list = field(default_factory=list)
    """Until the operator had carried out a change of spec."""
    convergence_seconds: list = field(default_factory=list)
    loans: int = 0
    verdict: checker.Verdict = None


def pools(lends_to_pools=False):
    healing = {"after": "1s", "afterCordon": "2s", "drainWithin": "2s"}
    lending = {"to": ["research"], "maxGpus": 16, "reclaimWithin": f"{RECLAIM_WITHIN}s", "idleFor": "1s"}
    lending |= {"toPools": ["training"]} if lends_to_pools else {}
    return (
        reservation("chat", workload(replicas=4), healing=healing, lending=lending),
        reservation("embed", workload(replicas=4, gpus=2), namespaces=["search"], healing=healing),
        burst_pool("training", team("research", _RESEARCH_GPUS, mustFinishGpus=8), team("prep", 16, mustFinishGpus=8)),
    )


def soak(cluster, count, seed, say=lambda line: None):
    """`cluster` is a sandbox with NODES nodes and no operator."""
    sandbox, nodes, excuses, outcome = cluster.sandbox, cluster.nodes(), checker.Excuses(), Outcome()
    chance = random.Random(seed)
    with Proxy(sandbox) as proxy:
        replicas = [sandbox.start_operator(n, args=[proxy.flag, f"--lease-duration={faults.LEASE}s"]) for n in (0, 1)]
        cluster.partition(*pools(cluster.has_mutation))
        inject = faults.Faults(cluster, proxy, seed, nodes, excuses)
        with Recorder(cluster.client) as recorder, _saved(recorder, excuses, sandbox.home.logs):
            with Churn(cluster, seed, nodes) as churn:
                while (done := outcome.faults.total()) < count:
                    chosen = chance.choices(list(faults.WEIGHTS), faults.WEIGHTS.values())
                    if chosen[0] in faults.OUTAGES and done + 1 < count and chance.random() < 0.6:
                        chosen.append(chance.choice(_WITH_A_SECOND))
                    resumed, seconds = _inject(cluster, inject, chosen, chance.uniform(0, 0.6), excuses, done)
                    outcome.faults.update(chosen)
                    outcome.resumption_seconds.append(resumed)
                    outcome.convergence_seconds.append(seconds)
                    say(f"{time.strftime('%X')} {done + 1:5} {' + '.join(chosen)}: converged in {seconds:.1f} s")
            for each in cluster.client.items(kinds.BORROW):
                cluster.delete(each)
            eventually(lambda: not cluster.client.items(kinds.BORROW), "the end of the last loans", PATIENCE)
            time.sleep(RECLAIM_WITHIN + checker.SLACK)  # so that their deadlines, too, can be judged
            outcome.loans = len(churn.loans)
            outcome.verdict = checker.judge(recorder.changes(), excuses, cluster.writes(), RECLAIM_WITHIN, time.time())
        for replica in replicas:
            if not replica.healthy or '"level": "error"' in replica.log.read_text():
                outcome.verdict.violations.append(f"{replica.name} is unhealthy or logged an error: see {replica.log}")
            replica.stop()
    return outcome


@contextmanager
def _saved(recorder, excuses, folder):
    """Leave the recording with the logs, however the run ends."""
    try:
        yield
    finally:
        (folder / "recording.pickle").write_bytes(pickle.dumps((recorder.changes(), excuses, time.time())))


def _inject(cluster, inject, chosen, hold, excuses, number):
    began = time.time()
    with ExitStack() as stack:
        for name in chosen:
            stack.enter_context(getattr(inject, name)())
        time.sleep(hold)
    ended = time.time()
    # A change of spec that the operator must carry out shows that it is at work again.
    limit = 16 + number % 2 + 2 * (number % 7)
    teams = [pools()[2]["spec"]["teams"][0], team("prep", limit, mustFinishGpus=8)]
    eventually(lambda: cluster.patch(pools()[2], {"spec": {"teams": teams}}), "the API server", PATIENCE)
    eventually(lambda: _burst_quota(cluster, "prep")["spec"]["hard"] == _hard(limit), f"work after {chosen}", PATIENCE)
    resumed = time.time() - ended
    eventually(lambda: _converged(cluster, limit), f"convergence after {chosen}", _CONTROLLERS_PATIENCE)
    if faults.OUTAGES.intersection(chosen):
        excuses.outages.append((began, time.time()))
    if faults.UNGUARDING.intersection(chosen):
        excuses.unguarded.append((began, time.time() + _TICK))
    while inject.untainted:
        excuses.untainted[inject.untainted.pop()].append((began, time.time()))
    return resumed, time.time() - ended


def _burst_quota(cluster, namespace):
    return cluster.client.get(kinds.QUOTA, "bulkhead-burst", namespace)


def _hard(gpus):
    return {"requests.nvidia.com/gpu": str(gpus)}


def _converged(cluster, limit):
    for namespace, gpus in (("prep", limit), ("research", _RESEARCH_GPUS)):
        quota = _burst_quota(cluster, namespace)
        assert quota["status"]["hard"] == _hard(gpus), quota["status"]
    listed = []
    for live in map(cluster.get, pools()):
        status = live["status"]
        assert status["observedGeneration"] == live["metadata"]["generation"]
        assert condition(live)["status"] == "True", condition(live)
        listed += [(name, live["metadata"]["name"]) for name in status["nodes"]]
    nodes = {each["metadata"]["name"]: each for each in cluster.client.items(kinds.NODE)}
    assert sorted(listed) == sorted((name, each["metadata"]["labels"].get(POOL)) for name, each in nodes.items())
    for name, pool in listed:
        ours = [each for each in nodes[name]["spec"]["taints"] if each["effect"] == "NoSchedule"]
        assert ours == [{"key": POOL, "value": pool, "effect": "NoSchedule"}], (name, ours)
        assert nodes[name]["metadata"]["labels"][CLASS] == ("burst" if pool == "training" else "inference")
    assert len(cluster.client.items(kinds.PRIORITY_CLASS)) == len(names.PRIORITIES) + 2
    for kind in (kinds.POLICY, kinds.POLICY_BINDING):  # One that was just removed still refuses, until the next reload.
        assert all(cluster.client.find(kind, name) for name in faults.POLICIES), kind
    reserved = [name for name, pool in listed if pool != "training"]
    assert not admitted(cluster, pod("sneak", "research", 0, pool="chat"))
    assert not admitted(cluster, pod("sneak", "research", 0, nodeName=reserved[0]))
    for running in (member for namespace in TRAINING for member in cluster.pods(namespace, phase="Running")):
        name = running["spec"]["nodeName"]
        assert name not in reserved or _may_stay(running, nodes[name]), running["metadata"]["name"]
    return True


def _may_stay(running, node):
    """Whether a training pod on a reserved node borrows it, or is finishing there. The checker judges for how long."""
    spec, state = running["spec"], state_of(node)
    is_let_in = spec.get("priorityClassName") == TROUGH and "activeDeadlineSeconds" in spec
    return (
        LOAN in spec.get("nodeSelector", {})
        or (is_let_in and node["metadata"]["labels"].get(LOAN) == "training")
        or (state.get("finishing") and running["metadata"]["creationTimestamp"] <= state["enforcedAt"])
    )
