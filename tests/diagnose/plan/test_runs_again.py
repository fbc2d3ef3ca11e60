"""What ran before can run again, or `plan --check` names it: on random clusters, with the planner alone.

The scheduler here is a few lines that share nothing with the planner. e2e/test_runs_again.py has the real one.
"""

import json
from dataclasses import replace
from itertools import count

import pytest
import yaml

from bulkhead.api import names
from bulkhead.diagnose.plan import saved
from bulkhead.diagnose.plan.admission import Admission
from bulkhead.kube.parse.resources import read_resource
from bulkhead.kube.parse.workloads import workloads_of
from bulkhead.planner.records.node_fields import LAST_RESORT
from bulkhead.scheduling.selectors import matches_all, tolerated
from e2e.harness import burst_pool, deployment, job, node, pod, reservation, team
from e2e.random_clusters import NAMESPACES, cluster_of, pools_of
from tests.diagnose.plan.clusters import MUTATION, namespaces, running
from tests.planner.world import World

_serial = count()


class Rehearsal(World):
    """A World whose pods go through admission, and whose scheduler minds selectors and volumes."""

    _starting = None

    def __init__(self, objects):
        read = saved.reading_of(objects).snapshot
        pods = [replace(found, uid=found.name) for there in read.pods.values() for found in there]
        things = [*read.nodes.values(), *read.controllers, *pods]
        super().__init__(things, mutation=read.mutation, storage=read.storage, namespaces=read.namespaces)

    def stop(self, work):
        self.pods = {name: found for name, found in self.pods.items() if found.workload != work.name}

    def scale(self, manifest):
        self.put(list(saved.reading_of([manifest]).snapshot.controllers))

    def restart(self, work):
        """Whether all its pods run again."""
        self.stop(work)
        self.scale(manifest := work.manifest(awake=True))
        self.settle()
        self._starting = work, manifest
        self.settle().wait("2m")
        self._starting = None
        return sum(bool(found.node) for found in self.pods.values() if found.workload == work.name) == len(work.ran_on)

    def step(self):
        """The workload's controller replaces a pod that the operator deletes."""
        if self._starting:
            self._create(*self._starting)
        return super().step()

    def _create(self, work, manifest):
        [template], admission = workloads_of([manifest]), Admission(self.admission, {}, self.now)
        missing = len(work.ran_on) - sum(found.workload == work.name for found in self.pods.values())
        if not missing or admission.refusal(template):
            return
        placed = admission.mutated(template)
        affinity = (*placed.pod.constraints.node_affinity, *filter(None, [placed.affinity]))
        made = replace(
            placed.pod,
            priority=placed.priority,
            constraints=placed.pod.constraints._replace(node_affinity=affinity),
            workload=work.name,
            controller=f"{manifest['kind']}/{work.name}",
            owner_kind="ReplicaSet" if work.kind == "Deployment" else "Job",
        )
        self.put([replace(made, name=(name := f"new-{next(_serial)}"), uid=name) for _ in range(missing)])

    def _fits(self, waiting, candidate):
        storage, managed = self.given["storage"], candidate.managed
        claims = (storage.claims[waiting.namespace, name] for name in waiting.constraints.claims)
        required = [*waiting.constraints.node_affinity, *(t for claim in claims for t in storage.volumes[claim.volume])]
        there = [other for other in self.pods.values() if other.node == candidate.name]
        return (
            waiting.pool in (None, managed.pool)
            and matches_all(required, candidate.labels | managed.labels)
            and all(taint == LAST_RESORT or tolerated(taint, waiting.tolerations) for taint in managed.taints)
            and all(
                n + sum(other.gpus(r) for other in there) <= candidate.usable(r) for r, n in waiting.requests.items()
            )
        )


def objects_of(seed):
    nodes, works = cluster_of(seed)
    objects = [*([MUTATION] if seed % 4 else []), *namespaces(*NAMESPACES), *nodes]
    for work in works:
        objects += [*work.volumes, work.manifest(), *([] if work.asleep else running(work.manifest(), *work.ran_on))]
    return objects, works


def rehearse(objects, works, pools, planned):
    """Restarts each workload with the cluster to itself.

    Serving that wakes may take a node that the plan left to a team. What that strands shows in a condition alone.
    """
    named = {harm["subject"]: harm["reason"] for harm in planned.json["harms"]}
    world = Rehearsal(objects).add([read_resource(pool)[0] for pool in pools])
    assert planned.code or not named
    for work in works:
        world.stop(work)
    for work in works:
        runs = world.restart(work)
        as_planned = all(world.held(pool["name"]) == pool["nodes"] for pool in planned.json["pools"])
        if as_planned or (work.namespace == "serving" and not runs):
            assert runs != (str(work) in named), f"{work} runs: {runs}. The check named {named}"
        if not runs and any(found.workload == work.name for found in world.pods.values()):
            own = [pool.name for pool in world.resources.values() if work.namespace in pool.status.namespaces]
            assert all(work.name in world.says(name, "WorkloadsFit") for name in own)
        world.stop(work)
        world.scale(work.manifest())


@pytest.mark.parametrize("seed", [*range(40), 1179, 1429, 1543])
def test_whatever_ran_runs_again_or_the_check_names_it(plan, seed):
    objects, works = objects_of(seed)
    rehearse(objects, works, pools_of(seed), plan(pools_of(seed), objects, "--check"))


@pytest.mark.parametrize("seed", [*range(100, 120), 294, 351])
def test_so_it_is_with_the_pools_of_init_which_says_so_itself(bulkhead, plan, tmp_path, seed):
    objects, works = objects_of(seed)
    (tmp_path / "before.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    text = bulkhead("init", "--snapshot", "before.json", "--serving", "serving", "--training", "research,vision").out
    enforced = text.replace("mode: Warn\n", "mode: Enforce\n")
    planned = plan(enforced, objects, "--check")

    rehearse(objects, works, list(yaml.safe_load_all(enforced)), planned)
    for found in planned.json["stranded"]:
        assert f"Stranded under Enforce: {found['kind']} {found['namespace']}/{found['name']}." in text


L4 = {names.GPU_PRODUCT: "L4"}
FLEET = [MUTATION, *namespaces("serving", "research"), *(node(f"gpu-{n}") for n in range(3)), node("l4", 4, "L4")]
POOLS = [reservation(nodes={"products": ["NVIDIA-H100-80GB-HBM3"]}), burst_pool("training", team(gpus=16))]
NOTEBOOKS = [deployment(pod(f"lab-{number}", "research", 4)) for number in range(4)]
WORKERS = {"leaderWorkerTemplate": {"workerTemplate": deployment(pod("big", "research", 8))["spec"]["template"]}}


def on_volume(host, namespace="serving"):
    rule = {"key": "kubernetes.io/hostname", "operator": "In", "values": [host]}
    volume = {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}}
    claim = {"name": "data-db-0", "namespace": namespace}
    return [
        deployment(pod("db", namespace), 0) | {"kind": "StatefulSet"},
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": volume},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": claim, "spec": {"volumeName": "disk"}},
    ]


CASES = {
    "a router": ([deployment(pod("router", "serving", 0))], POOLS, {}),
    "a model at zero on other GPUs": ([deployment(pod("embed", "serving", nodeSelector=L4), 0)], POOLS, {}),
    "the cluster's DNS": ([deployment(pod("dns", "kube-system", 0))], POOLS, {"dns": "Add the toleration"}),
    "DNS beside a CPU node": ([deployment(pod("dns", "kube-system", 0)), node("cpu", 0)], POOLS, {}),
    "a pod that never fitted": ([job(pod("huge", "research", 9))], POOLS, {}),
    "a StatefulSet's volume on a node that the reservation can take": (on_volume("gpu-2"), POOLS, {}),
    "the same, on other GPUs": (on_volume("l4"), POOLS, {}),
    "a team's, whose node the reservation leaves for last": (on_volume("gpu-0", "research"), POOLS, {}),
    "the same, when the reservation needs every node": (
        on_volume("gpu-0", "research"),
        [reservation(nodes=POOLS[0]["spec"]["nodes"], failover={"count": 2}), POOLS[1]],
        {"db": "It needs gpu-0, which it may not use in chat."},
    ),
    "a pod above its team's limit": (
        [job(pod("wide", "research", 8))],
        [POOLS[0], burst_pool("training", team(gpus=4))],
        {"wide": "the quota bulkhead-burst allows 4"},
    ),
    "a team's pod with no GPU that ranks too high": (
        [deployment(pod("etl", "research", 0, priority="system-cluster-critical"))],
        POOLS,
        {},  # Mutation lowers it.
    ),
    "a LeaderWorkerSet at zero": (
        [NOTEBOOKS[0] | {"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet", "spec": WORKERS}],
        [reservation(nodes=POOLS[0]["spec"]["nodes"], failover={"count": 2}), POOLS[1]],
        {"lab-0": "spec.failover"},
    ),
    "notebooks that no longer fit together": (
        [
            *NOTEBOOKS,
            *(p for n, lab in enumerate(NOTEBOOKS) for p in running(lab, ["gpu-0", "gpu-1", "gpu-2", "gpu-2"][n])),
        ],
        POOLS,
        dict.fromkeys(("lab-0", "lab-1"), "too little room"),
    ),
}


@pytest.mark.parametrize(("objects", "pools", "expected"), CASES.values(), ids=CASES)
def test_the_check_names_what_would_be_stranded_and_nothing_else(plan, objects, pools, expected):
    planned = plan(pools, [*FLEET, *objects], "--check")
    harms = {h["subject"].partition("/")[2]: h["message"] for h in planned.json["harms"] if h["reason"] == "Stranded"}

    assert harms.keys() == expected.keys()
    assert all(words in harms[name] for name, words in expected.items())
    assert bool(planned.code) == bool(expected)


def test_warn_mode_foretells_it_and_does_no_harm(plan):
    cluster = [*FLEET, deployment(pod("dns", "kube-system", 0))]
    pools = [pool | {"spec": pool["spec"] | {"mode": "Warn"}} for pool in POOLS]
    planned = plan(pools, cluster, "--check", output="text")

    assert planned.code == 0
    assert "1 workload stranded once enforced" in planned.out
