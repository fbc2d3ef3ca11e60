"""What ran before enforcement runs again, or is named, with the real scheduler."""

import json

import pytest

from bulkhead.api import names
from e2e.harness import burst_pool, condition, deployment, eventually, node, pod, reservation
from e2e.harness.looks import admitted, label, node_of, running
from e2e.random_clusters import HOSTNAME, NAMESPACES, cluster_of, pools_of, tied

ON_L4 = {"nodeSelector": {names.GPU_PRODUCT: "L4"}}


def cpus(manifest, number):
    manifest["spec"]["containers"][0]["resources"]["requests"] = {"cpu": str(number)}
    return manifest


@pytest.mark.every_version
@pytest.mark.fleet([node("h100-0", 8, "H100"), node("h100-1", 8, "H100"), node("l4-0", 4, "L4"), node("l4-1", 4, "L4")])
def test_a_model_on_other_gpus_comes_back_from_zero_and_training_has_its_node_meanwhile(cluster):
    embedder = pod("embedder", "serving", 1, stop_after=0, **ON_L4)
    cluster.apply(deployment(embedder, 0))
    cluster.partition(reservation(nodes={"products": ["H100"]}), burst_pool())
    assert cluster.nodes("training") == ["l4-0", "l4-1"]
    busy = cluster.run(pod("tune", "research", 4, pool="training"))

    cluster.apply(deployment(embedder, 1))
    [replica] = running(cluster, "embedder", 1)
    assert cluster.nodes("training") == [node_of(busy)] != [node_of(replica)]

    cluster.apply(deployment(embedder, 0))
    eventually(lambda: cluster.nodes("training") == ["l4-0", "l4-1"])
    assert cluster.get(busy)["status"]["phase"] == "Running"

    # A node that was given back would go to this older pod.
    eventually(lambda: all(names.POOL in str(cluster.node(name)["spec"].get("taints")) for name in ("l4-0", "l4-1")))
    stranger = cluster.create(pod("miner", "stranger", 4, **ON_L4))
    cluster.unschedulable(stranger)
    cluster.apply(deployment(embedder, 1))
    running(cluster, "embedder", 1)
    assert (cluster.nodes("training"), cluster.get(stranger)["spec"].get("nodeName")) == (["l4-0", "l4-1"], None)


@pytest.mark.every_version
@pytest.mark.fleet([*(node(f"gpu-{number}") for number in range(3)), node("cpu", 0)])
def test_pods_with_no_gpu_come_onto_the_pools_only_once_the_other_nodes_are_full(cluster):
    chat, training = reservation(), burst_pool()
    cluster.partition(chat, training)
    cluster.apply(deployment(cpus(pod("model", "serving", 8, pool="chat"), 100)))
    [replica] = running(cluster, "model", 1)
    assert node_of(cluster.run(cpus(pod("first", "serving", 0), 190))) == "cpu"

    assert node_of(cluster.run(cpus(pod("router", "serving", 0), 4))) == node_of(replica)
    # Only the spare has the CPUs for this one, and a replica could not preempt it there.
    large = cpus(pod("cache", "serving", 0, priority=names.SERVING_CLASS), 150)
    cluster.patch(cluster.node("cpu"), {"spec": {"unschedulable": True}})
    assert label(cluster, node_of(cluster.run(large))) == "training"
    assert label(cluster, node_of(cluster.run(cpus(pod("loader", "research", 0), 4)))) == "training"
    cluster.until(chat, lambda live: condition(live, "FailoverReady")["status"] == "True")

    reserved = {"nodeSelector": {HOSTNAME: node_of(replica)}}
    cluster.create(pod("agent", "research", 0, **reserved))
    live = cluster.until(training, lambda live: condition(live, "WorkloadsFit").get("reason") == "Stranded")
    assert "research/agent" in condition(live, "WorkloadsFit")["message"]
    cluster.delete(pod("agent", "research"))
    cluster.until(training, lambda live: not condition(live, "WorkloadsFit"))


@pytest.mark.mutation
@pytest.mark.fleet([node("h100", 8, "H100"), node("l4", 4, "L4", labels={"tier": "small"})])
def test_a_model_that_is_tied_to_other_gpus_in_any_way_is_not_pinned_to_the_reservation(cluster):
    ways = {
        "disk": ("volume", HOSTNAME, "l4"),
        "host": ("selector", HOSTNAME, "l4"),
        "tier": ("affinity", "tier", "small"),
    }
    models = {}
    for name, way in ways.items():
        spec, volumes = tied(*way, name, "serving")
        models[name] = pod(name, "serving", **spec)
        cluster.apply(*volumes, deployment(models[name], 0))
    cluster.partition(reservation(nodes={"products": ["H100"]}, failover={"count": 0}), burst_pool())

    for name, model in models.items():
        eventually(lambda model=model: names.POOL not in str(admitted(cluster, model)["spec"]), f"a free {name}")
        assert node_of(cluster.run(model)) == "l4"
    assert admitted(cluster, pod("plain", "serving"))["spec"]["nodeSelector"] == {names.POOL: "chat"}


@pytest.mark.mutation
def test_on_gpu_nodes_alone_a_router_starts_with_the_operator_dead_and_packing_passes_a_quota(cluster, sandbox):
    cluster.partition(reservation(placement="Pack"), burst_pool())
    scope = {"matchExpressions": [{"scopeName": "CrossNamespacePodAffinity", "operator": "Exists"}]}
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "own-namespace-only", "namespace": "serving"},
        "spec": {"hard": {"pods": "0"}, "scopeSelector": scope},
    }
    cluster.until(cluster.apply(quota), lambda live: live["status"].get("used"))
    assert "podAffinity" in cluster.run(pod("model", "serving"))["spec"]["affinity"]

    eventually(lambda: names.POOL in str(admitted(cluster, pod("router", "serving", 0))["spec"]["tolerations"]))
    sandbox.operator().kill()
    assert label(cluster, node_of(cluster.run(pod("router", "serving", 0)))) == "chat"


SEEDS = [pytest.param(seed, marks=pytest.mark.fleet(cluster_of(seed)[0])) for seed in (1, 2, 3)]


@pytest.mark.slow
@pytest.mark.mutation
@pytest.mark.parametrize("seed", SEEDS)
def test_on_a_random_cluster_whatever_ran_runs_again_or_is_named(cluster, tmp_path, seed):
    works, pools = cluster_of(seed)[1], pools_of(seed)
    cluster.namespace(*NAMESPACES)
    for work in works:  # Each runs alone first, which shows that it could, and then stays as the cluster has it.
        cluster.apply(*work.volumes, work.manifest(awake=True))
        running(cluster, work.name, len(work.ran_on), work.namespace)
        stop(cluster, work)
    for work in works:
        cluster.apply(work.manifest())
        eventually(
            lambda work=work: work.asleep or all(map(is_judged, cluster.pods(work.namespace, work.name) or [{}]))
        )

    (tmp_path / "pools.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": pools}))
    checked = cluster.bulkhead("plan", "-f", tmp_path / "pools.json", "--check", "-o", "json", code=None)
    planned = json.loads(checked.stdout)
    named = {harm["subject"] for harm in planned["harms"]}
    assert bool(checked.returncode) == bool(named)
    cluster.apply(*pools)
    for pool in pools:
        cluster.until(pool, lambda live: condition(live).get("reason") in ("AsDeclared", "NoNodes", "Shortfall"))

    for work in works:
        stop(cluster, work)
    for work in works:
        cluster.apply(work.manifest(awake=True))

        def runs_or_is_named(work=work):
            """Serving that wakes may take a node that the plan left to a team. Only a condition can name that."""
            if len(cluster.pods(work.namespace, work.name, "Running")) == len(work.ran_on):
                return True
            moved = any(cluster.nodes(pool["name"]) != pool["nodes"] for pool in planned["pools"])
            said = " ".join(condition(cluster.get(pool), "WorkloadsFit").get("message", "") for pool in pools)
            return f"{work.namespace}/{work.name}" in said and (str(work) in named or moved)

        eventually(runs_or_is_named, f"the return of {work}")
        stop(cluster, work)


def is_judged(found):
    return bool(condition(found, "PodScheduled"))


def stop(cluster, work):
    if work.kind == "Deployment":
        cluster.apply(deployment(work.pod, 0))
    else:
        cluster.delete(work.manifest(awake=True))
    eventually(lambda: not cluster.pods(work.namespace, work.name), f"the end of {work}")
