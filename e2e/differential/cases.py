"""Seeded random clusters. Each case has its own nodes, namespaces and reservation, so many share one control plane."""

import copy
import random
from dataclasses import dataclass, field

from bulkhead.api import names
from e2e.harness import node, pod, reservation, workload

HOSTNAME, FABRIC, DISK = "kubernetes.io/hostname", "example.com/fabric", "example.com/disk"
QUARANTINE = {"key": "example.com/quarantine", "effect": "NoSchedule"}
DISRUPTED = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_CONSTRAINTS = (
    "requests",
    "toleration",
    "node_selector",
    "node_affinity",
    "host_port",
    "anti_affinity",
    "affinity",
    "spread",
    "volume",
)
_FAULTS = ("taint", "leaving", "relabel", "hog", "low_hog", "port_holder", "repeller")


@dataclass
class Model:
    """One serving workload."""

    template: dict
    gpus: int
    replicas: int
    size: int = 1

    def replica(self, number):
        pods = [copy.deepcopy(self.template) for _ in range(self.size)]
        for index, each in enumerate(pods):
            meta = each["metadata"]
            meta["labels"]["replica"] = f"{meta['name']}-{number}"
            meta["name"] += f"-{number}-{index}"
            if self.size > 1:
                _require(each, "podAffinity", FABRIC, {"replica": meta["labels"]["replica"]})
        return pods


@dataclass
class Case:
    name: str
    rng: random.Random
    unit: str = "Node"
    count: int = 1
    nodes: list = field(default_factory=list)
    models: list = field(default_factory=list)
    objects: list = field(default_factory=list)
    """Volumes, claims and other people's pods, which exist before serving does."""
    features: set = field(default_factory=set)

    @classmethod
    def of(cls, seed):
        rng = random.Random(seed)
        case = cls(f"case-{seed}", rng)
        case.unit, case.count = rng.choices([("Node", 1), ("Node", 2), ("Replica", 1), ("Zone", 1)], [6, 1, 2, 1])[0]
        sizes = rng.choice([(8,), (8,), (8,), (4, 8)])
        case.nodes = [case._node(index, rng.choice(sizes)) for index in range(rng.randint(5, 8))]
        case.models = [case._model(f"model{index}") for index in range(rng.choice([1, 1, 2, 2, 3]))]
        return case

    def reservation(self, replicas, *, heals=False):
        """`replicas` has a count for each model. Unless it heals, the nodes stay as the case leaves them."""
        declared = [
            workload(each.template["metadata"]["name"], number, each.gpus * each.size, podsPerReplica=each.size)
            for each, number in zip(self.models, replicas, strict=True)
        ]
        return reservation(
            self.name,
            *declared,
            namespaces=[self.name],
            nodes={"selector": {"matchLabels": {"case": self.name}}, "fabricLabel": FABRIC},
            failover={"unit": self.unit, "count": self.count},
            healing={"after": "0s" if heals else "720h"},
        )

    def faults(self, members):
        """What happens to the reservation's nodes once serving runs: patches by node, and other people's pods."""
        patches, pods = {}, []
        for number in range(self.rng.choice([0, 1, 1, 2])):
            fault, on = self.rng.choice(_FAULTS), self.rng.choice(members)
            self.features.add(fault)
            other = self._neighbour(f"other-{number}", on)
            container = other["spec"]["containers"][0]
            if fault == "taint":
                patches[on] = {"taint": QUARANTINE}
            elif fault == "leaving":
                patches[on] = {"taint": DISRUPTED}
            elif fault == "relabel":
                patches[on] = {"labels": {DISK: "hdd"}}
            else:
                pods.append(other)
            if fault in ("hog", "low_hog"):
                container["resources"]["requests"] = {"cpu": self.rng.choice(["24", "48", "60"])}
            if fault == "low_hog":
                del other["spec"]["priorityClassName"]
            if fault == "port_holder":
                container["ports"] = [{"containerPort": 80, "hostPort": 9000}]
            if fault == "repeller":
                _require(other, "podAntiAffinity", HOSTNAME, {"app": "model0"}, namespaces=[self.name])
        return patches, pods

    def _zone(self, index):
        return f"{self.name}-{'abc'[index % 3]}"

    def _node(self, index, gpus):
        labels = {
            "case": self.name,
            names.ZONE: self._zone(index),
            FABRIC: f"{self.name}-{self.rng.choice('xxy')}",
            DISK: self.rng.choices(["ssd", "hdd"], [9, 1])[0],
        }
        made = node(f"{self.name}-{index}", gpus, labels=labels)
        for part in ("capacity", "allocatable"):
            made["status"][part] |= {"cpu": "64", "memory": "256Gi"}
        return made

    def _neighbour(self, name, on):
        """A pod of the kind that monitoring runs: no GPU, any taint, and a priority that serving cannot preempt."""
        return pod(
            f"{self.name}-{name}",
            "kube-system",
            0,
            labels={"case": self.name},
            priority="system-cluster-critical",
            nodeName=on,
            tolerations=[{"operator": "Exists"}],
            terminationGracePeriodSeconds=0,
        )

    def _model(self, name):
        rng = self.rng
        size = 2 if rng.random() < 0.15 else 1
        gpus = 8 if size > 1 else rng.choice([1, 2, 2, 3, 4, 4, 8])
        template = pod(
            name,
            self.name,
            gpus,
            labels={"app": name, "case": self.name},
            stop_after=600,
            terminationGracePeriodSeconds=600,
        )
        for constraint in rng.sample(_CONSTRAINTS, rng.choice([0, 1, 1, 2, 3])):
            self.features.add(constraint)
            getattr(self, f"_add_{constraint}")(template, template["spec"], {"app": name})
        self.features.update(["fabric"] * (size > 1))
        return Model(template, gpus, 1 if size > 1 else rng.randint(1, 2 if gpus == 8 else 3), size)

    def _add_requests(self, template, spec, own):
        cpu = {"resources": {"requests": {"cpu": self.rng.choice(["4", "10", "20"])}}}
        spec["containers"][0]["resources"]["requests"] = {"cpu": "8", "memory": self.rng.choice(["16Gi", "100Gi"])}
        helper = {"name": "helper", "image": spec["containers"][0]["image"]} | cpu
        how = self.rng.choice(["init", "sidecar", "pod-level", "plain"])
        if how in ("init", "sidecar"):
            spec["initContainers"] = [helper | ({"restartPolicy": "Always"} if how == "sidecar" else {})]
        elif how == "pod-level":
            spec["resources"] = {"requests": {"cpu": "30"}}

    def _add_toleration(self, template, spec, own):
        spec["tolerations"] = [QUARANTINE | {"operator": "Exists"}]

    def _add_node_selector(self, template, spec, own):
        spec["nodeSelector"] = {DISK: "ssd"}

    def _add_node_affinity(self, template, spec, own):
        term = {"key": names.ZONE, "operator": "NotIn", "values": [self._zone(self.rng.randrange(3))]}
        spec.setdefault("affinity", {})["nodeAffinity"] = {
            REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [term]}]}
        }

    def _add_host_port(self, template, spec, own):
        spec["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": self.rng.choice([9000, 9001])}]

    def _add_anti_affinity(self, template, spec, own):
        _require(template, "podAntiAffinity", self.rng.choice([HOSTNAME, HOSTNAME, names.ZONE]), own)

    def _add_affinity(self, template, spec, own):
        cache = f"{own['app']}-cache"
        for index in self.rng.sample(range(3), 2):
            other = self._neighbour(f"{cache}-{index}", f"{self.name}-{index}")
            other["metadata"]["labels"]["app"] = cache
            self.objects.append(other)
        _require(template, "podAffinity", names.ZONE, {"app": cache, "case": self.name}, namespaces=["kube-system"])

    def _add_spread(self, template, spec, own):
        spec["topologySpreadConstraints"] = [
            {
                "topologyKey": self.rng.choice([HOSTNAME, names.ZONE]),
                "maxSkew": self.rng.choice([1, 1, 2]),
                "whenUnsatisfiable": "DoNotSchedule",
                "nodeTaintsPolicy": self.rng.choice(["Ignore", "Honor"]),
                "labelSelector": {"matchLabels": own},
            }
        ]

    def _add_volume(self, template, spec, own):
        name = f"{self.name}-{own['app']}"
        zones = {"key": names.ZONE, "operator": "In", "values": [self._zone(i) for i in self.rng.sample(range(3), 2)]}
        modes, size = {"accessModes": ["ReadOnlyMany"]}, {"storage": "1Gi"}
        volume = modes | {
            "capacity": size,
            "hostPath": {"path": "/weights"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [zones]}]}},
        }
        claim = modes | {"resources": {"requests": size}, "volumeName": name}
        bound = {"name": name, "namespace": self.name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        self.objects += [
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume},
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": bound, "spec": claim},
        ]
        spec["volumes"] = [{"name": "weights", "persistentVolumeClaim": {"claimName": name}}]


def _require(manifest, kind, topology_key, labels, **more):
    term = {"topologyKey": topology_key, "labelSelector": {"matchLabels": labels}} | more
    manifest["spec"].setdefault("affinity", {}).setdefault(kind, {}).setdefault(REQUIRED, []).append(term)
