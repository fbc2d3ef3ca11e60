"""Runs a real Karpenter or Cluster Autoscaler against a sandbox, each with its kwok provider.

That provider only creates Node objects, which the sandbox's kubelets then register. BULKHEAD_KARPENTER and
BULKHEAD_CLUSTER_AUTOSCALER name the programs, and BULKHEAD_KARPENTER_SOURCE a checkout that has Karpenter's CRDs.
A test that starts one needs the marker `own_sandbox`, whose end stops the program.
"""

import json
import os
import socket
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from bulkhead.sandbox.nodes import MACHINE
from bulkhead.sandbox.processes import LOOPBACK, free_port
from e2e.harness.cluster import condition
from e2e.harness.waits import eventually

ZONE = "topology.kubernetes.io/zone"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
NODE_CLASS = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}
EIGHT_GPUS = MACHINE | {names.GPU: "8"}


class RealAutoscaler:
    """`launches` has the name of each node that the program has launched, whether or not that node still exists."""

    def __init__(self, cluster, name):
        self.cluster, self.process, self.launches = cluster, cluster.sandbox.process(name), []

    def _count_launches(self, kind):
        client = self.cluster.client

        def follow(since):
            with suppress(ApiError):  # The sandbox has ended.
                while True:
                    for event, obj in client.watch(kind, since, seconds=300):
                        since = obj["metadata"]["resourceVersion"]
                        if event == "ADDED" and self._is_its_own(obj):
                            self.launches.append(obj["metadata"]["name"])

        *_, page = client.pages(kind)
        threading.Thread(target=follow, args=(page.resource_version,), daemon=True).start()

    def _is_its_own(self, obj):
        return True

    def _listening(self):
        assert self.process.running, self.process.tail()
        return {tuple(end.laddr) for end in psutil.Process(self.process.pid).net_connections() if not end.raddr}


class RealKarpenter(RealAutoscaler):
    """One NodePool, `gpu`, whose nodes have these labels and taints. An empty node goes after five seconds.

    `types` has the resources of each instance type, the cheapest first. `delay` is how long a node takes to join. Other
    keywords go into the spec of the NodePool's template, as `startupTaints` and `expireAfter` do.
    """

    def __init__(self, cluster, labels, taints=(), *, zones=("a",), types=None, delay="0s", **template):
        program, source = _from_environment("BULKHEAD_KARPENTER", "BULKHEAD_KARPENTER_SOURCE")
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            pytest.skip("Karpenter listens on every interface: run pytest in a network namespace with loopback alone")
        super().__init__(cluster, "karpenter")
        for file in (*Path(source).glob("pkg/apis/crds/*.yaml"), *Path(source).glob("kwok/apis/crds/*.yaml")):
            crd = cluster.create(yaml.load(file.read_text(), yaml.CSafeLoader))
            cluster.until(crd, is_established)
        node_class = {"apiVersion": f"{NODE_CLASS['group']}/v1alpha1", "kind": NODE_CLASS["kind"]}
        node_class |= {"metadata": {"name": "default"}, "spec": {"nodeRegistrationDelay": delay}}
        eventually(lambda: cluster.create(node_class), "the NodeClass")
        self.node_pool = cluster.create(node_pool("gpu", labels, taints=list(taints), **template))
        self._count_launches(kinds.NODE_CLAIM)

        offered = enumerate((types or {"gpu.8xlarge": EIGHT_GPUS}).items(), 1)
        file = cluster.sandbox.home.state / "instance-types.json"
        file.write_text(json.dumps([_instance_type(name, has, price, zones) for price, (name, has) in offered]))
        self.process.start(
            [
                program,
                f"--instance-types-file-path={file}",
                f"--metrics-port={free_port()}",
                f"--health-probe-port={free_port()}",
                "--disable-leader-election",
            ],
            {"KUBECONFIG": str(cluster.sandbox.kubeconfig)},
        )
        eventually(self._listening, "Karpenter's start")
        cluster.until(self.node_pool, lambda live: condition(live)["status"] == "True", "readiness", timeout=90)

    def claims(self):
        """The NodeClaims that have a node, by that node's name."""
        found = self.cluster.client.items(kinds.NODE_CLAIM)
        return {claim["status"]["nodeName"]: claim for claim in found if "nodeName" in claim.get("status", ())}

    def drift(self, version):
        """Change the NodePool's template, as a new image would, so that every node of today has drifted."""
        annotations = {"example.com/image": version}
        self.cluster.patch(self.node_pool, {"spec": {"template": {"metadata": {"annotations": annotations}}}})


class RealClusterAutoscaler(RealAutoscaler):
    """For each zone and type, a node group of at most `most` nodes. An unneeded node goes after five seconds."""

    def __init__(self, cluster, labels, taints=(), *, zones=("a",), types=None, most=12, flags=()):
        [program] = _from_environment("BULKHEAD_CLUSTER_AUTOSCALER")
        super().__init__(cluster, "cluster-autoscaler")
        templates = [
            _node_template(f"{name}-{zone}", labels | {ZONE: zone, INSTANCE_TYPE: name}, taints, resources, most)
            for name, resources in (types or {"gpu": EIGHT_GPUS}).items()
            for zone in zones
        ]
        settings = {
            "apiVersion": "v1alpha1",
            "readNodesFrom": "configmap",
            "configmap": {"name": "kwok-provider-templates"},
            "nodegroups": {"fromNodeLabelKey": "node-group"},
            "nodes": {
                "skipTaint": True,
                "gpuConfig": {"gpuLabelKey": "accelerator", "availableGPUTypes": {"h100": {}}},
            },
        }
        listed = {"apiVersion": "v1", "kind": "List", "items": templates}
        for key, content in (("config", settings), ("templates", listed)):
            metadata = {"name": f"kwok-provider-{key}", "namespace": "kube-system"}
            data = {key: yaml.safe_dump(content)}
            cluster.client.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
        self._count_launches(kinds.NODE)

        port, kubeconfig = free_port(), str(cluster.sandbox.kubeconfig)
        self.process.start(
            [
                program,
                "--cloud-provider=kwok",
                f"--kubeconfig={kubeconfig}",
                f"--address={LOOPBACK}:{port}",
                "--leader-elect=false",
                "--scan-interval=2s",
                "--scale-down-unneeded-time=5s",
                "--scale-down-delay-after-add=5s",
                "--unremovable-node-recheck-timeout=5s",
                "--node-delete-delay-after-taint=1s",
                "--v=2",
                *flags,
            ],
            {"KUBECONFIG": kubeconfig, "KWOK_PROVIDER_MODE": "local", "POD_NAMESPACE": "kube-system"},
        )
        assert eventually(self._listening, "Cluster Autoscaler's start") == {(LOOPBACK, port)}

    def _is_its_own(self, obj):
        return obj["spec"].get("providerID", "").startswith("kwok:")


def is_established(crd):
    return crd["status"]["conditions"] and condition(crd, "Established").get("status") == "True"


def node_pool(name, labels, **template):
    spec = {"nodeClassRef": NODE_CLASS, "requirements": [], "expireAfter": "Never"} | template
    return {
        "apiVersion": kinds.NODE_POOL.api_version,
        "kind": kinds.NODE_POOL.name,
        "metadata": {"name": name},
        "spec": {
            "limits": {names.GPU: "96"},
            "template": {"metadata": {"labels": labels}, "spec": spec},
            "disruption": {
                "consolidationPolicy": "WhenEmpty",
                "consolidateAfter": "5s",
                "budgets": [{"nodes": "100%"}],
            },
        },
    }


def _from_environment(*variables):
    if not all(values := [os.environ.get(variable) for variable in variables]):
        pytest.skip(f"needs a real autoscaler: set {' and '.join(variables)}")
    return values


def _instance_type(name, resources, price, zones):
    def offering(zone):
        values = {"karpenter.sh/capacity-type": "on-demand", ZONE: zone}
        rules = [{"key": key, "operator": "In", "values": [value]} for key, value in values.items()]
        return {"Price": price, "Available": True, "Requirements": rules}

    machine = {"name": name, "architecture": "amd64", "operatingSystems": ["linux"], "resources": resources}
    return machine | {"offerings": list(map(offering, zones))}


def _node_template(group, labels, taints, resources, most):
    """It has no hostname, which every node of the group would share, and no condition: the kubelets add both."""
    labels = labels | {"node-group": group, "accelerator": "h100", "kubernetes.io/os": "linux"}
    annotations = {"cluster-autoscaler.kwok.nodegroup/max-count": str(most)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": group, "labels": labels, "annotations": annotations},
        "spec": {"taints": list(taints)},
        "status": {"capacity": {"pods": "110"} | resources, "allocatable": {"pods": "110"} | resources},
    }
