"""What the operator costs, and how fast it reacts, on large fleets."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from statistics import median

import psutil

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.write.writer import CONCURRENCY
from bulkhead.sandbox.cluster import Sandbox
from e2e.bench import least
from e2e.bench.measure import FLOOR, OPERATOR_ARGS, Row, Stopwatch, p99, ratio, show, timed
from e2e.bench.pods import creates
from e2e.harness import Cluster, borrow, burst_pool, condition, eventually, job, node, pod, reservation, team, workload
from e2e.harness.loans import ask, borrower, finished, revoke, write_status
from e2e.harness.state import settled

ALIBABA = (
    (549, 8, "G2"), (387, 2, "T4"), (131, 2, "P100"), (39, 8, "G3"), (28, 4, "V100M16"), (21, 8, "V100M32"),
    (19, 1, "V100M16"), (17, 4, "T4"), (9, 4, "V100M32"), (8, 8, "V100M16"), (3, 1, "P100"), (2, 1, "A10"),
)  # fmt: skip
"""Alibaba's fleet, counted by size and product. From Weng et al., "Beware of Fragmentation", ATC 2023."""
_PATIENCE = 600
_LENDING = {"to": ["research"], "maxGpus": 64}


def alibaba(trials):
    shapes = [(gpus, product) for count, gpus, product in ALIBABA for _ in range(count)]
    fleet = [node(f"openb-node-{number:04}", *shape) for number, shape in enumerate(shapes)]
    pools = (
        reservation("chat", workload(replicas=100, gpus=4), nodes={"products": ["G2"]}, lending=_LENDING),
        burst_pool(),
    )
    with Sandbox.start(nodes=fleet, operator=False) as sandbox:
        cluster = Cluster(sandbox.kubeconfig, sandbox)
        cluster.namespace("serving", "research")
        yield _first_partition(cluster, pools, rounds=3)
        yield from _at_work(cluster, "1,213 nodes", trials, goal_mib=150)


def largest(trials, size=5000):
    """Cloud names and ten pods on each node. A quarter of the nodes is reserved."""
    zones = ("europe-west4-a", "europe-west4-b", "europe-west4-c")
    fleet = [node(f"gke-production-gpu-{zones[n % 3]}-a3-highgpu-8g-{n:05}-x7kq") for n in range(size)]
    reserved = size // 4
    chat = reservation("chat", workload(replicas=(reserved - 1) * 4, gpus=2), lending=_LENDING)
    with Sandbox.start(nodes=fleet, operator=False) as sandbox:
        cluster = Cluster(sandbox.kubeconfig, sandbox)
        cluster.namespace("serving", "research", "web")
        _fill(cluster, [each["metadata"]["name"] for each in fleet], serving=reserved * 4 // 5, idle=reserved // 4)
        sandbox.start_operator(args=OPERATOR_ARGS)
        cluster.partition(chat, burst_pool("training", team(gpus=8 * size)), timeout=_PATIENCE)
        label = f"{size:,} nodes and {10 * size:,} pods"
        yield from _at_work(cluster, label, trials, goal_mib=200)
        yield _reclaim_during_a_repartition(cluster, label, size)


def teams(trials, size=5000):
    """A selector makes a team of each namespace, on 100 nodes."""
    labels = {"kind": "research"}
    training = burst_pool(teamSelectors=[{"namespaceSelector": {"matchLabels": labels}, "maxGpus": 8}])

    def arrive(name):
        return cluster.client.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        )

    def first_job(name):
        arrive(name)
        return cluster.client.create(job(pod(name, name)))

    with Sandbox.start(nodes=100, operator_args=OPERATOR_ARGS) as sandbox:
        cluster, label = Cluster(sandbox.kubeconfig, sandbox), f"{size:,} teams by label"
        cluster.namespace(FLOOR)
        least.install(cluster)
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(arrive, (f"research-team-{number:05}" for number in range(size))))
        cluster.partition(reservation("chat", workload(replicas=20), lending=_LENDING), training, timeout=_PATIENCE)
        settled(cluster, timeout=_PATIENCE)
        yield from creates(cluster, f"{label}, with mutation", [pod("p", f"research-team-{size - 1:05}")], trials)
        with Stopwatch(cluster.client, kinds.POD) as stopwatch:
            starts = [
                stopwatch.time(
                    lambda name=name: first_job(name),
                    lambda obj, name=name: obj["metadata"]["namespace"] == name and obj["spec"].get("nodeName"),
                )
                for name in (f"new-{number}" for number in range(max(3, trials // 5)))
            ]
        yield Row(f"A new namespace to its first Job's pod bound, {label}", f"median {show(median(starts))}")
        yield from _at_work(cluster, label, trials, goal_mib=400)


def _fill(cluster, nodes, serving, idle):
    def pods(index):
        namespace = "serving" if index < serving else "web" if index < serving + idle else "research"
        for number in range(10):
            gpus = 2 if number < 4 and namespace != "web" else 0
            yield pod(f"p-{index}-{number}", namespace if gpus else "web", gpus, nodeName=nodes[index])

    with ThreadPoolExecutor(4) as threads:
        for _ in threads.map(lambda index: [*map(cluster.client.create, pods(index))].clear(), range(len(nodes))):
            pass
    last = pod(f"p-{len(nodes) - 1}-9", "web")
    cluster.ready(last, timeout=_PATIENCE)


def _first_partition(cluster, pools, rounds):
    sandbox, nodes, ours, settling, floors = cluster.sandbox, cluster.nodes(), [], [], []
    for number in range(rounds):
        floors.append(timed(lambda: _mark_all(cluster, nodes, "x")))
        _mark_all(cluster, nodes, None)
        operator = sandbox.start_operator(args=OPERATOR_ARGS)
        time.sleep(2)
        logged, began = len(operator.log.read_text()), time.time()
        with Stopwatch(cluster.client, kinds.BURST_POOL) as stopwatch:
            ours.append(stopwatch.time(lambda: cluster.apply(*pools), _holds_its_nodes))
        cluster.ready(*pools)
        lines = map(json.loads, operator.log.read_text()[logged:].splitlines())
        settling.append(datetime.fromisoformat(next(e["time"] for e in lines if "node" in e)).timestamp() - began)
        if number < rounds - 1:
            for each in pools:
                cluster.delete(each)
            eventually(lambda: not any(map(cluster.get, pools)), timeout=_PATIENCE)
            operator.stop()
    after = [total - settle for total, settle in zip(ours, settling, strict=True)]
    figure = f"First partition of 1,213 nodes, to Ready, after {show(median(settling))} for the policies to settle"
    return ratio(figure, after, floors, goal=1.5)


def _holds_its_nodes(pool):
    return condition(pool).get("status") == "True" and pool["status"]["nodeCount"]


def _mark_all(cluster, nodes, value):
    """What Bulkhead writes on a node, under other keys."""
    taints = value and [{"key": "example.com/pool", "value": value, "effect": "NoSchedule"}]
    labels = {"example.com/pool": value, "example.com/class": value}
    patch = {"metadata": {"labels": labels, "annotations": {"example.com/state": value}}, "spec": {"taints": taints}}
    with ThreadPoolExecutor(CONCURRENCY) as threads:
        list(threads.map(lambda name: cluster.client.patch(kinds.NODE, name, patch), nodes))


def _at_work(cluster, label, trials, goal_mib):
    settled(cluster, timeout=_PATIENCE)
    yield _drift(cluster, label, 2 * trials)
    yield from _loans(cluster, label, trials)
    before = settled(cluster, timeout=_PATIENCE)
    time.sleep(65)  # long enough for the idle loop's own pass
    writes = len(cluster.writes()) - before
    yield Row(f"Writes in a converged minute, the Lease aside, {label}", str(writes), "0", "", "0", writes == 0)
    mib = psutil.Process(cluster.sandbox.operator().pid).memory_info().rss / 2**20
    yield Row(f"Operator memory, {label}", f"{mib:.0f} MiB", "", "", f"{goal_mib} MiB", mib <= goal_mib)


def _one_patch(cluster, name):
    """The floor: a write to a node that the operator has no reason to plan for."""
    patch = {"metadata": {"annotations": {"example.com/touched": str(time.time())}}}
    time.sleep(0.3)
    seconds = timed(lambda: cluster.client.patch(kinds.NODE, name, patch))
    time.sleep(0.1)
    return seconds


def _drift(cluster, label, trials):
    nodes, ours, floors = cluster.get(reservation())["status"]["nodes"], [], []
    with Stopwatch(cluster.client, kinds.NODE) as stopwatch:
        for name in random.Random(1).choices(nodes, k=trials):
            floors.append(_one_patch(cluster, name))
            ours.append(
                stopwatch.time(
                    lambda name=name: cluster.client.patch(kinds.NODE, name, {"spec": {"taints": None}}),
                    lambda obj, name=name: obj["metadata"]["name"] == name and names.POOL in str(obj["spec"]),
                )
            )
    return ratio(f"Drift repair, {label}, p99", ours, floors, 25, p99)


def _loans(cluster, label, trials):
    approvals, recalls, floors = [], [], []
    with Stopwatch(cluster.client, kinds.BORROW) as stopwatch:
        for number in range(trials):
            loan, seconds = _lend(cluster, stopwatch, f"loan-{number}")
            approvals.append(seconds)
            floors.append(_one_patch(cluster, loan["status"]["nodes"][0]))
            recalls.append(_recall(cluster, stopwatch, loan))
    yield ratio(f"Loan recall begun, {label}, p99", recalls, floors, 25, p99)
    slowest = f"{show(median(approvals))} (slowest {show(max(approvals))})"
    times = median(approvals)
    yield Row(f"Approval to Active, {label}, n={trials}", slowest, "1 s", f"{times:.2f}×", "2×", times <= 2)


def _lend(cluster, stopwatch, name):
    request = cluster.until(ask(cluster, borrow(name)), condition)
    bob = cluster.user("bob", "bulkhead-approver")
    time.sleep(random.random())  # or the trials would fall into step with the API server's tick
    approval = {"decision": "Approved", "by": "bob", "uid": request["metadata"]["uid"]}
    seconds = stopwatch.time(lambda: write_status(bob, request, approval=approval), _in_phase("Active"))
    return cluster.get(request), seconds


def _recall(cluster, stopwatch, loan):
    """The lent node is cordoned while it is empty. One with a borrower would be kept through the healing delay."""
    [name] = loan["status"]["nodes"]

    def cordon(value=True):
        return cluster.client.patch(kinds.NODE, name, {"spec": {"unschedulable": value}})

    seconds = stopwatch.time(cordon, _in_phase("Reclaiming"))
    cordon(False)
    finished(cluster, loan)
    return seconds


def _in_phase(phase):
    return lambda obj: obj["status"]["phase"] == phase


def _reclaim_during_a_repartition(cluster, label, size):
    """The floor is the same reclaim on a cluster at rest."""

    def reclaim(name, meanwhile):
        loan, _ = _lend(cluster, stopwatch, name)
        cluster.run(borrower(loan))
        meanwhile()
        revoke(cluster, loan)
        finished(cluster, loan)
        return cluster.get(loan)["status"]["loans"][0]["reclaimSeconds"]

    def release_the_burst_pool():
        before = len(cluster.writes())
        cluster.delete(burst_pool())
        eventually(lambda: len(cluster.writes()) > before + size // 20, timeout=_PATIENCE)

    with Stopwatch(cluster.client, kinds.BORROW) as stopwatch:
        floor, busy = reclaim("calm", lambda: None), reclaim("busy", release_the_burst_pool)
    over = "" if cluster.get(burst_pool()) else " (which ended first)"
    return ratio(f"A whole reclaim amid {size * 3 // 4:,} node writes{over}, {label}", [busy], [floor])
