"""Seeded clusters that have no Bulkhead yet, and pools to put on them, for the promise that what ran can run again.

They have mixed GPUs, MIG, CPU nodes or none, and workloads with GPUs or without that are tied to nodes in every way.
"""

import random
from dataclasses import dataclass, field

from bulkhead.api import names
from e2e.harness import burst_pool, deployment, job, node, pod, reservation, team

SLICE = "nvidia.com/mig-1g.10gb"
HOSTNAME = "kubernetes.io/hostname"
NAMESPACES = ("serving", "research", "vision")


@dataclass
class Work:
    """A workload, and where it ran. One that is `asleep` has no pod now: it is scaled to zero, or a CronJob."""

    pod: dict
    kind: str
    ran_on: list
    asleep: bool
    volumes: list = field(default_factory=list)

    @property
    def name(self):
        return self.pod["metadata"]["name"]

    @property
    def namespace(self):
        return self.pod["metadata"]["namespace"]

    def __str__(self):
        return f"{self.kind} {self.namespace}/{self.name}"

    def manifest(self, awake=False):
        if self.kind == "Deployment":
            return deployment(self.pod, 0 if self.asleep and not awake else len(self.ran_on))
        run = job(self.pod)
        if awake:
            return run
        return run | {"kind": "CronJob", "spec": {"schedule": "0 0 1 7 *", "jobTemplate": {"spec": run["spec"]}}}


def cluster_of(seed):
    """The nodes, and workloads that all had room on them at once."""
    dice = random.Random(seed)
    nodes = [node(f"h100-{number}", 8, "H100") for number in range(dice.randint(2, 5))]
    nodes += [node(f"l4-{number}", 4, "L4", labels={"tier": "small"}) for number in range(dice.randint(0, 3))]
    nodes += [node("cpu-0", 0)] if dice.random() < 0.4 else []
    if dice.random() < 0.4:
        nodes.append(mixed := node("mig-0", 4, "A100"))
        for part in ("capacity", "allocatable"):
            mixed["status"][part][SLICE] = "7"
    free = {obj["metadata"]["name"]: _gpus(obj) for obj in nodes}
    found = []
    for number in range(dice.randint(4, 9)):
        home = dice.choice(nodes)
        name, offers = home["metadata"]["name"], sorted(_gpus(home))
        resource, gpus = dice.choice(offers or [names.GPU]), dice.choice([0, 1, 1, 2]) if offers else 0
        kind, namespace = dice.choice(["Deployment", "Deployment", "CronJob"]), dice.choice(("serving", *NAMESPACES))
        replicas = dice.randint(1, 2) if kind == "Deployment" else 1
        if gpus * replicas > free[name].get(resource, 0):
            continue
        free[name][resource] = free[name].get(resource, 0) - gpus * replicas
        spec, volumes = _tied(dice, home, f"work-{number}", namespace)
        template = pod(f"work-{number}", namespace, gpus, resource=resource, stop_after=0, **spec)
        found.append(Work(template, kind, [name] * replicas, kind == "CronJob" or dice.random() < 0.3, volumes))
    return nodes, found


def pools_of(seed):
    dice = random.Random(f"pools {seed}")
    chat = reservation(
        "chat",
        nodes=dice.choice([{}, {"products": ["H100"]}, {"products": ["H100"]}]),
        failover={"count": dice.randint(0, 1)},
        discovery={"maxGpus": 32},
        healing={"after": "1s"},
    )
    del chat["spec"]["workloads"]
    on_h100, on_l4 = ({"products": [product]} for product in ("H100", "L4"))
    bursts = dice.choice(
        [
            [burst_pool("training", team("research"), team("vision"))],
            [burst_pool("training", team("research"), team("vision"))],
            [burst_pool("training", team("research"), team("vision"), nodes=on_h100)],
            [burst_pool("training", team("research"), nodes=on_h100), burst_pool("small", team("vision"), nodes=on_l4)],
        ]
    )
    return [chat, *bursts]


def _gpus(obj):
    return {name: int(amount) for name, amount in obj["status"]["allocatable"].items() if "/" in name}


def _tied(dice, home, name, namespace):
    """Fields that allow the node `home` and perhaps others, and the volume objects that they need."""
    labels = home["metadata"]["labels"]
    key = dice.choice([key for key in (names.GPU_PRODUCT, names.GPU_PRODUCT, "tier", HOSTNAME) if key in labels])
    return tied(dice.choice(["free", "free", "selector", "affinity", "volume"]), key, labels[key], name, namespace)


def tied(way, key, value, name, namespace):
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]}
    if way == "selector":
        return {"nodeSelector": {key: value}}, []
    if way == "affinity":
        return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}, []
    if way == "free":
        return {}, []
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    local = {"capacity": size, "local": {"path": "/mnt/disk"}, "nodeAffinity": {"required": terms}}
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": modes | local}
    claim = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": namespace, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": modes | {"volumeName": name, "resources": {"requests": size}},
    }
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}, [volume, claim]
