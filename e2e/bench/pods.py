"""What Bulkhead adds to the life of a pod."""

import time
from functools import partial

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.render.policy import PLACEMENT
from bulkhead.sandbox.cluster import Sandbox
from e2e.bench import least
from e2e.bench.measure import FLOOR, LEAST, OPERATOR_ARGS, Stopwatch, ratio, timed
from e2e.harness import Cluster, borrow, burst_pool, eventually, node, pod, reservation, team, workload
from e2e.harness.loans import borrower, lend, lender
from e2e.harness.state import settled

_PLAIN = {"plain": "yes"}
_EMPTY = "↳ with a quota and empty policies in Bulkhead's place"
_AGAINST_EMPTY = "↳ against a quota and empty policies"
_REST = 0.3
"""Each trial starts on a control plane at rest."""


def scheduling(trials):
    """One node is reserved and one is outside Bulkhead."""
    with Sandbox.start(nodes=[node("held"), node("plain", labels=_PLAIN)], operator_args=OPERATOR_ARGS) as sandbox:
        cluster = Cluster(sandbox.kubeconfig, sandbox)
        cluster.namespace(FLOOR)
        least.install(cluster)
        only_held = {"selector": {"matchLabels": {"kubernetes.io/hostname": "held"}}}
        cluster.partition(lender(1, failover={"count": 0}, nodes=only_held))
        with Stopwatch(cluster.client, kinds.POD) as stopwatch:
            yield from _on_a_free_node(cluster, stopwatch, trials)
            yield from _on_a_lent_node(cluster, stopwatch, max(3, trials // 2))
            cluster.partition(lender(1, failover={"count": 0}, nodes=only_held, placement="Pack"))
            yield from _on_a_free_node(cluster, stopwatch, trials, "on a free node, with Pack")


def _on_a_free_node(cluster, stopwatch, trials, where="on a free node"):
    turns = [
        [_to_bound(cluster, stopwatch, each) for each in (pod("p", "serving", 8), _plain(LEAST), _plain(FLOOR))]
        for _ in range(trials)
    ]
    ours, empty, floors = zip(*turns, strict=True)
    yield ratio(f"Pod created to bound, {where}", ours, floors)
    yield ratio(_AGAINST_EMPTY, ours, empty, goal=1.1)


def _on_a_lent_node(cluster, stopwatch, trials):
    operator = cluster.sandbox.operator()

    def lent(name, *, paused):
        loan = lend(cluster, borrow(name))
        cluster.run(borrower(loan))
        time.sleep(_REST)
        if paused:
            operator.pause()
        seconds = _to_bound(cluster, stopwatch, pod("p", "serving", 8))
        operator.resume()
        cluster.delete(loan)
        cluster.gone(loan)
        return seconds

    def plain(namespace):
        cluster.run(_plain(namespace, "victim", names.BORROWED_CLASS))
        time.sleep(_REST)
        return _to_bound(cluster, stopwatch, _plain(namespace))

    turns = [
        (lent(f"a{n}", paused=False), lent(f"b{n}", paused=True), plain(LEAST), plain(FLOOR)) for n in range(trials)
    ]
    ours, paused, empty, floors = zip(*turns, strict=True)
    yield ratio("Serving pod created to bound, on a lent node", ours, floors, goal=1.2)
    yield ratio("↳ with the operator paused", paused, floors)
    yield ratio(_EMPTY, empty, floors)


def _plain(namespace, name="p", priority=names.SERVING_CLASS):
    return pod(name, namespace, 8, nodeSelector=_PLAIN, priority=priority)


def _to_bound(cluster, stopwatch, manifest):
    name, namespace = manifest["metadata"]["name"], manifest["metadata"]["namespace"]
    seconds = stopwatch.time(
        lambda: cluster.client.create(manifest),
        lambda obj: obj["metadata"]["name"] == name and obj["spec"].get("nodeName"),
    )
    cluster.delete(cluster.ready(manifest), grace=0)
    quotas = partial(cluster.client.items, kinds.QUOTA, namespace)
    eventually(lambda: all(set(each["status"]["used"].values()) == {"0"} for each in quotas()))
    time.sleep(_REST)
    return seconds


def admission(trials):
    """25 reservations and 25 burst pools, each of one node and ten namespaces."""
    fleet = [node(f"gpu-{number}", labels={"slot": str(number)}) for number in range(50)]
    with Sandbox.start(nodes=fleet, operator_args=OPERATOR_ARGS) as sandbox:
        cluster = Cluster(sandbox.kubeconfig, sandbox)
        cluster.namespace(FLOOR)
        least.install(cluster)
        cluster.partition(*map(_pool, range(50)), timeout=300)
        settled(cluster)

        def compare(figure, manifests):
            return creates(cluster, f"50 pools and 500 namespaces, {figure}", manifests, trials)

        yield from compare("with mutation", [pod("p", "team-24-9"), pod("p", "team-25-9")])

        sandbox.operator().stop()
        for kind in cluster.mutation_kinds:
            for name in (PLACEMENT, LEAST):
                cluster.client.delete(kind, name)
        time.sleep(2)
        joined = [
            pod("p", "team-24-9", pool="pool-24", priority=names.SERVING_CLASS),
            pod("p", "team-25-9", pool="pool-25"),
        ]
        yield from compare("validation alone", joined)
        yield from compare("a pod with no GPU", [pod("p", "team-24-9", 0), pod("p", "default", 0)])


def creates(cluster, figure, manifests, trials):
    turns = [
        [_dry_run(cluster, each, namespace) for namespace in (each["metadata"]["namespace"], LEAST, FLOOR)]
        for _ in range(trials * 10)
        for each in manifests
    ]
    (ours, our_cpu), (empty, empty_cpu), (floors, _) = (zip(*side, strict=True) for side in zip(*turns, strict=True))
    yield ratio(f"Pod create (dry run), {figure}", ours, floors)
    yield ratio(_AGAINST_EMPTY, ours, empty, goal=1.1)
    yield ratio(f"{_AGAINST_EMPTY}, in the API server's processor time", our_cpu, empty_cpu)


def _pool(number):
    name, namespaces = f"pool-{number}", [f"team-{number}-{each}" for each in range(10)]
    nodes = {"selector": {"matchLabels": {"slot": str(number)}}}
    if number % 2:
        return burst_pool(name, *map(team, namespaces), nodes=nodes)
    return reservation(name, workload(), namespaces=namespaces, failover={"count": 0}, nodes=nodes)


def _dry_run(cluster, manifest, namespace):
    """The seconds that it took, and those of the API server's processor time, which a busy machine disturbs less."""
    manifest = manifest | {"metadata": {"name": "p", "namespace": namespace}}
    clock = ~cluster.sandbox.process("kube-apiserver").pid << 3 | 2  # What clock_getcpuclockid(3) gives on Linux.
    before = time.clock_gettime(clock)
    return timed(lambda: cluster.client.create(manifest, dry_run=True)), time.clock_gettime(clock) - before
