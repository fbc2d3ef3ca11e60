"""LeaderWorkerSets, and Ray's multi-host groups, on the real scheduler.

Each test runs against a stand-in for LeaderWorkerSet's controller, and against the real one where there is one.
"""

from collections import Counter, defaultdict

import pytest

from bulkhead.api import names
from bulkhead.kube.parse import next_pods
from e2e.harness import burst_pool, condition, eventually, leader_worker_sets, node, pod, reservation, workload
from e2e.harness.leader_worker_sets import GROUP_INDEX, PROGRAM, SOURCE, leader_worker_set
from e2e.harness.loans import LENDING
from e2e.harness.looks import label, metric, node_of, running

FABRIC = "example.com/fabric"
NO_SPARE = {"count": 0}
ONE_SURGES = {"type": "RollingUpdate", "rollingUpdateConfiguration": {"maxSurge": 1, "maxUnavailable": 0}}
REAL = pytest.param(
    leader_worker_sets.real,
    marks=[
        pytest.mark.slow,
        pytest.mark.skipif(
            not (PROGRAM and SOURCE), reason="needs a LeaderWorkerSet: set BULKHEAD_LWS and BULKHEAD_LWS_SOURCE"
        ),
    ],
)

pytestmark = pytest.mark.mutation


@pytest.fixture(params=[leader_worker_sets.stand_in, REAL])
def lws(request, cluster, tmp_path):
    """A running controller. Call it to take it down."""
    with request.param(cluster, tmp_path) as take_down:
        yield take_down


def fabrics(**sizes):
    """Each fabric is a zone too, so the scheduler's default spread works against a replica."""
    labels = {fabric: {FABRIC: fabric, names.ZONE: fabric} for fabric in sizes}
    return pytest.mark.fleet([node(f"{f}-{n}", labels=labels[f]) for f, size in sizes.items() for n in range(size)])


def discovering(**spec):
    chat = reservation(discovery={"maxGpus": 128}, **spec)
    del chat["spec"]["workloads"]
    return chat


def says(cluster, pool, kind, status, reason=None):
    def holds(live):
        return condition(live, kind)["status"] == status and reason in (None, condition(live, kind)["reason"])

    return condition(cluster.until(pool, holds, f"{kind}={status}"), kind)["message"]


def holds(cluster, *sizes):
    """Wait until the reservation has so many nodes in each of its fabrics, whichever they are."""

    def found():
        held = Counter(name.partition("-")[0] for name in cluster.nodes("chat"))
        assert sorted(held.values()) == sorted(sizes), held
        return held

    return eventually(found, "the reservation's nodes")


def places(cluster, number):
    """Wait until so many nodes are labelled for a replica to start on, and return them."""

    def found():
        starts = [name for name in cluster.nodes("chat") if int(label(cluster, name, names.REPLICA_SIZE) or 0)]
        return starts if len(starts) == number else None

    return eventually(found, f"{number} places for a replica")


def layout(cluster, pods, by=GROUP_INDEX, off=()):
    """Wait until so many pods run, and return the fabrics of each replica."""
    found = defaultdict(set)
    for member in running(cluster, "big", pods, off=off):
        found[member["metadata"]["labels"][by]].add(node_of(member).partition("-")[0])
    return sorted("".join(sorted(own)) for own in found.values())


def test_a_webhook_that_is_down_is_reported_and_one_that_is_up_refuses_no_dry_run(cluster, lws):
    chat = cluster.partition(reservation("chat", workload("big", 1, 16, podsPerReplica=2)))
    big = cluster.apply(leader_worker_set("big"))
    running(cluster, "big", 2)
    for odd in ({"size": 1}, {"size": 4, "subGroupPolicy": {"subGroupSize": 2}}, {"leaderTemplate": None}):
        other = leader_worker_set("a-" * 24 + "long", leader_gpus=0, exclusive=FABRIC)
        other["spec"]["leaderWorkerTemplate"] |= odd
        for tried in next_pods.of_leader_worker_set(other):
            assert GROUP_INDEX in cluster.create(tried, dry_run=True)["metadata"]["labels"]
    says(cluster, chat, "FailoverReady", "True")

    lws()
    cluster.delete(pod("big-0-1", "serving"))
    message = says(cluster, chat, "ServingReady", "False", "ReplicasRefused")
    assert "LeaderWorkerSet serving/big" in message
    assert 'failed calling webhook "mpod.kb.io"' in message
    assert "mpod.kb.io" in says(cluster, chat, "FailoverReady", "False", "ReplicasRefused")
    assert "mpod.kb.io" in cluster.bulkhead("why", "-n", "serving", f"lws/{big['metadata']['name']}").stdout


@pytest.mark.usefixtures("lws")
def test_a_refused_leader_is_reported_though_it_has_no_gpu(cluster):
    chat = cluster.partition(reservation())
    cluster.apply(leader_worker_set("big", leader_gpus=0, leader={"priority": "absent"}))
    assert "no PriorityClass with name absent" in says(cluster, chat, "ServingReady", "False", "ReplicasRefused")


@fabrics(a=1, b=2, c=2, d=2)
@pytest.mark.usefixtures("lws")
def test_a_leader_with_no_gpu_lands_where_its_workers_can_run_even_with_the_operator_dead(cluster, sandbox):
    """The reservation's node in a is of no use to a replica, which needs two."""
    cluster.namespace("serving")
    cluster.run(pod("small", "serving", 8, nodeSelector={FABRIC: "a"}))
    chat = cluster.partition(burst_pool(), discovering(failover=NO_SPARE))
    cluster.apply(leader_worker_set("big", 2, 3, leader_gpus=0, exclusive=FABRIC))
    first, second = layout(cluster, 6)
    assert holds(cluster, 1, 2, 2).keys() == {"a", first, second}
    says(cluster, chat, "ServingReady", "True")

    def leader_is_tolerated():
        [tried, _] = next_pods.of_leader_worker_set(cluster.get(leader_worker_set("big")))
        return names.POOL in {found["key"] for found in cluster.create(tried, dry_run=True)["spec"]["tolerations"]}

    eventually(leader_is_tolerated)
    sandbox.operator().kill()
    old = cluster.get(pod("big-0", "serving"))
    cluster.delete(pod("big-0-1", "serving"))
    cluster.until(old, lambda live: live["metadata"]["uid"] != old["metadata"]["uid"], "the restart")
    assert layout(cluster, 6) == [first, second]


@fabrics(a=6, b=2, c=2, d=2)
def test_exclusive_topology_gets_its_surge_and_its_spare_in_other_domains(cluster, lws, request):
    chat = cluster.partition(burst_pool(), discovering(healing={"after": "10m"}, lending=LENDING | {"maxGpus": 64}))
    big = leader_worker_set("big", 2, 2, exclusive=FABRIC, rolloutStrategy=ONE_SURGES)
    cluster.apply(big)
    assert len(set(layout(cluster, 4))) == 2
    holds(cluster, 2, 2, 2, 2)
    cluster.until(chat, lambda live: live["status"]["workloads"][0]["ready"] == 2)
    says(cluster, chat, "FailoverReady", "True")
    holds(cluster, 2, 2, 2, 2)
    places(cluster, 4)
    cluster.until(chat, lambda live: live["status"]["lendableGpus"] == 16, "the offer of the surge's domain alone")
    leader, worker = (cluster.get(pod(name, "serving"))["spec"] for name in ("big-0", "big-0-1"))
    assert ("podAntiAffinity" in leader["affinity"], FABRIC in leader["nodeSelector"]) == (True, False)
    assert ("podAntiAffinity" in worker.get("affinity", {}), FABRIC in worker["nodeSelector"]) == (False, True)

    if request.node.callspec.params["lws"] is leader_worker_sets.real:
        big["spec"]["leaderWorkerTemplate"]["workerTemplate"]["metadata"]["labels"]["version"] = "2"
        cluster.apply(big)
        eventually(lambda: cluster.get(pod("big-0-1", "serving"))["metadata"]["labels"]["version"], "the rollout")
        eventually(lambda: len(cluster.pods("serving")) == len(cluster.pods("serving", phase="Running")) == 4)

    # The node that is left in its domain is the nearest place for the leader, and a dead end for the worker.
    lost = node_of(cluster.get(pod("big-0-1", "serving")))
    cluster.kubectl("cordon", lost)
    assert lost[0] not in {name[0] for name in places(cluster, 3)}
    cluster.delete(pod("big-0-1", "serving"))
    assert lost[0] not in layout(cluster, 4, off=[lost])


@fabrics(a=1, b=2)
@pytest.mark.usefixtures("lws")
def test_status_names_a_leader_that_took_a_domain_which_is_too_small_and_the_remedy_works(cluster):
    cluster.kubectl("cordon", "b-0", "b-1")
    chat = cluster.partition(reservation(discovery={"maxGpus": 64}, failover=NO_SPARE))
    cluster.apply(leader_worker_set("big", exclusive=FABRIC))
    running(cluster, "big", 1)
    cluster.kubectl("uncordon", "b-0", "b-1")
    remedy = says(cluster, chat, "TopologyHeld", "False", "LeaderMisplaced").split("`")[1]
    cluster.kubectl(*remedy.split()[1:], "--wait=false")
    cluster.until(pod("big-0", "serving"), lambda live: node_of(live) in ("b-0", "b-1"), "the move")
    assert layout(cluster, 2) == ["b"]
    says(cluster, chat, "TopologyHeld", "True")


@fabrics(a=4, b=2, c=2)
@pytest.mark.usefixtures("lws")
def test_fabric_label_keeps_each_replica_within_one_fabric_and_never_from_starting(cluster, sandbox):
    declared = workload("big", 4, 16, podsPerReplica=2)
    chat = cluster.partition(reservation("chat", declared, failover=NO_SPARE, nodes={"fabricLabel": FABRIC}))
    places(cluster, 4)
    cluster.apply(leader_worker_set("big", 4))
    assert layout(cluster, 8) == ["a", "a", "b", "c"]
    says(cluster, chat, "TopologyHeld", "True")
    eventually(lambda: metric(sandbox.operator(), "bulkhead_replica_split", pool="chat") == 0)

    cluster.apply(leader_worker_set("big", 0))
    eventually(lambda: not cluster.pods("serving"))
    cluster.kubectl("cordon", "a-0", "a-1", "a-2", "a-3", "b-0", "c-0")
    cluster.apply(leader_worker_set("big", 1))
    assert layout(cluster, 2) == ["bc"]
    assert f"serving/big-0 runs across the {FABRIC} b, c" in says(
        cluster, chat, "TopologyHeld", "False", "ReplicaSplit"
    )
    assert "ReplicaSplit" in cluster.bulkhead("status", code=None).stdout
    eventually(lambda: metric(sandbox.operator(), "bulkhead_replica_split", pool="chat") == 1)


@fabrics(a=4, b=3, c=2)
def test_fabric_label_keeps_the_hosts_of_a_ray_replica_together(cluster):
    """The pods have the labels that KubeRay gives a multi-host group, and come in its order. One node is left over."""
    declared = workload("big", 4, 16, podsPerReplica=2), workload("small", 1, 8)
    chat = cluster.partition(reservation("chat", *declared, failover=NO_SPARE, nodes={"fabricLabel": FABRIC}))
    places(cluster, 4)
    replica_name = "ray.io/worker-group-replica-name"
    for replica in "wxyz":
        for host in "01":
            labels = {"app": "big", replica_name: replica, "ray.io/replica-host-index": host}
            cluster.create(pod(f"big-{replica}{host}", "serving", 8, labels=labels))
    assert layout(cluster, 8, by=replica_name) == ["a", "a", "b", "c"]
    says(cluster, chat, "TopologyHeld", "True")
