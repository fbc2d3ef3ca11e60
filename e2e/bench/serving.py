"""What `placement: Pack` frees over a day of scaling, and how soon `failover.replaceAfter` uses the spare."""

import csv
import math
import time
from collections import Counter
from statistics import median

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.sandbox.cluster import Sandbox
from e2e.bench.measure import Row, Stopwatch, show
from e2e.harness import Cluster, condition, deployment, eventually, node, pod, reservation, workload
from e2e.harness.state import settled

_PEAKS = {1: 16, 2: 16, 4: 12}
"""By GPUs a replica, the replicas at the peak. They fill twelve nodes."""
_NODES = 13
_MODES = ("Pack", "Unchanged")


def packing(trace):
    """Each minute of the trace is one step of a day. Each workload follows it from a start three steps later."""
    with trace.open() as file:
        minutes = list(Counter(row["TIMESTAMP"][:16] for row in csv.DictReader(file)).values())[1:-1]
    fleet = [node(f"{mode.lower()}-{n}", labels={"mode": mode}) for mode in _MODES for n in range(_NODES)]
    with Sandbox.start(nodes=fleet) as sandbox:
        cluster = Cluster(sandbox.kubeconfig, sandbox)
        pools = {mode: _reservation(mode) for mode in _MODES}
        cluster.partition(*pools.values())
        lendable, perfect, alone = Counter(), 0, Counter()
        for step in range(len(minutes)):
            loads = (minutes[step - 3 * index] / max(minutes) for index in range(len(_PEAKS)))
            wanted = {gpus: max(2, math.ceil(_PEAKS[gpus] * load)) for gpus, load in zip(_PEAKS, loads, strict=True)}
            _scale(cluster, wanted)
            perfect += _NODES - 1 - math.ceil(sum(gpus * replicas for gpus, replicas in wanted.items()) / 8)
            for mode, pool in pools.items():
                lendable[mode] += cluster.get(pool)["status"]["lendableGpus"] // 8
                lying = {
                    (each["metadata"]["labels"]["app"], each["spec"].get("nodeName"))
                    for each in cluster.pods(mode.lower())
                }
                alone[mode] += 1 in Counter(app for app, _ in lying).values()
    hours = 24 / len(minutes)
    for mode in _MODES:
        share = lendable[mode] / perfect
        figure = f"Lendable node-hours a day, {mode}; a workload on one node in {alone[mode]} of {len(minutes)} steps"
        goal = ("90%", share >= 0.9) if mode == "Pack" else ()
        yield Row(figure, f"{lendable[mode] * hours:.1f}", f"{perfect * hours:.1f}", f"{share:.0%}", *goal)


def _reservation(mode):
    return reservation(
        mode.lower(),
        *(workload(f"model-{gpus}", replicas, gpus) for gpus, replicas in _PEAKS.items()),
        namespaces=[mode.lower()],
        placement=mode,
        nodes={"selector": {"matchLabels": {"mode": mode}}},
        lending={"to": ["research"], "maxGpus": 8 * _NODES},
    )


def _scale(cluster, wanted):
    """Pods ask for CPU and memory in step with their GPUs, which is what draws the scheduler to empty nodes."""
    for mode in _MODES:
        for gpus, replicas in wanted.items():
            template = pod(f"model-{gpus}", mode.lower(), gpus)
            template["spec"]["containers"][0]["resources"]["requests"] = {"cpu": 8 * gpus, "memory": f"{64 * gpus}Gi"}
            cluster.apply(deployment(template, replicas))

    def judged():
        pods = cluster.pods()
        counts = Counter((each["metadata"]["namespace"], each["metadata"]["labels"]["app"]) for each in pods)
        right = {(mode.lower(), f"model-{gpus}"): replicas for mode in _MODES for gpus, replicas in wanted.items()}
        return counts == right and all(condition(each, "PodScheduled") for each in pods)

    eventually(judged)
    settled(cluster, quiet=1)


def failover(trials, seconds=3):
    """From the node's turning NotReady until the replacement is bound to the spare."""
    with Sandbox.start(nodes=2) as sandbox:
        cluster = Cluster(sandbox.kubeconfig, sandbox)
        cluster.partition(reservation(failover={"replaceAfter": f"{seconds}s"}, healing={"after": "1h"}))
        cluster.apply(deployment(pod("model", "serving", 8)))
        samples = []
        with Stopwatch(cluster.client, kinds.POD) as stopwatch:
            for _ in range(trials):
                [replica] = eventually(lambda: cluster.pods("serving", phase="Running"))
                dead = replica["spec"]["nodeName"]

                def kill(dead=dead):
                    sandbox.kill_node(dead)
                    return cluster.node(dead)

                samples.append(stopwatch.time(kill, lambda obj, dead=dead: obj["spec"].get("nodeName", dead) != dead))
                sandbox.revive_node(dead)
                cluster.gone(replica)
                eventually(
                    lambda dead=dead: (
                        not {t["key"] for t in cluster.node(dead)["spec"]["taints"]} & set(names.OUTAGE_TAINTS)
                    )
                )
                time.sleep(10)  # Kubernetes taints at most one node in ten seconds.
    measured = f"median {show(median(samples))}, at most {show(max(samples))}"
    figure = f"NotReady to the replacement bound, replaceAfter {seconds}s, n={trials}"
    yield Row(figure, measured, f"{seconds} s", "", f"{seconds + 2} s", max(samples) <= seconds + 2)
