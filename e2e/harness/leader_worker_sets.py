"""A LeaderWorkerSet controller with its webhooks, for a sandbox: the real one, or a stand-in for where there is none.

BULKHEAD_LWS names the real `manager` program, and BULKHEAD_LWS_SOURCE a checkout of the same version. Both controllers
are context managers that yield a function which takes them down, webhooks included.
"""

import os
import re
import threading
from base64 import b64encode
from contextlib import contextmanager, suppress
from hashlib import sha1
from pathlib import Path

import psutil
import yaml

from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from bulkhead.sandbox.processes import LOOPBACK, free_port
from e2e.harness.builders import bare_crd, pod
from e2e.harness.waits import eventually
from e2e.harness.webhook import mutating_pods

PROGRAM, SOURCE = os.environ.get("BULKHEAD_LWS"), os.environ.get("BULKHEAD_LWS_SOURCE")
NAME, GROUP_INDEX, GROUP_KEY, WORKER_INDEX, SIZE, EXCLUSIVE = (
    f"leaderworkerset.sigs.k8s.io/{key}"
    for key in ("name", "group-index", "group-key", "worker-index", "size", "exclusive-topology")
)
_KIND = kinds.LEADER_WORKER_SET
_ITS_PODS = {"matchExpressions": [{"key": NAME, "operator": "Exists"}]}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def leader_worker_set(name, replicas=1, size=2, *, leader_gpus=8, exclusive=None, leader=None, **spec):
    """In the namespace serving, with workers of 8 GPUs. `leader` has more fields for the leader's pod."""

    def template(gpus, fields):
        made = pod(name, "serving", gpus, restartPolicy="Always", terminationGracePeriodSeconds=1, **fields)
        return {"metadata": {"labels": {"app": name}}, "spec": made["spec"]}

    group = {"size": size, "leaderTemplate": template(leader_gpus, leader or {}), "workerTemplate": template(8, {})}
    metadata = {"name": name, "namespace": "serving", "annotations": {EXCLUSIVE: exclusive} if exclusive else {}}
    spec = {"replicas": replicas, "leaderWorkerTemplate": group, "startupPolicy": "LeaderCreated"} | spec
    return {"apiVersion": _KIND.api_version, "kind": _KIND.name, "metadata": metadata, "spec": spec}


@contextmanager
def real(cluster, directory):
    """By default it listens on every interface, at three ports. Here it has its webhooks alone, on loopback."""
    config, state, port = Path(SOURCE) / "config", cluster.sandbox.home.state, free_port()
    _install(cluster, yaml.load(next((config / "crd/bases").iterdir()).read_text(), yaml.CSafeLoader))
    settings = {
        "apiVersion": "config.lws.x-k8s.io/v1alpha1",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": LOOPBACK, "port": port, "certDir": str(state)},
        "internalCertManagement": {"enable": False},
    }
    (directory / "lws.yaml").write_text(yaml.safe_dump(settings))
    process, authority = cluster.sandbox.process("lws"), b64encode((state / "ca.crt").read_bytes()).decode()

    def listening():
        assert process.running, process.tail()
        return {tuple(socket.laddr) for socket in psutil.Process(process.pid).net_connections() if not socket.raddr}

    flags = [f"--config={directory / 'lws.yaml'}", f"--kubeconfig={cluster.kubeconfig}", "--leader-elect=false"]
    process.start([PROGRAM, *flags])
    paths = []
    try:
        assert eventually(listening, "the start of LeaderWorkerSet's controller") == {(LOOPBACK, port)}
        for configuration in yaml.safe_load_all((config / "webhook/manifests.yaml").read_text()):
            kind = configuration["kind"].removesuffix("WebhookConfiguration").lower()
            [for_pods] = yaml.safe_load((config / f"webhook/{kind}-patch.yaml").read_text())
            configuration["webhooks"][1] = for_pods["value"]
            for hook in configuration["webhooks"]:
                url = f"https://{LOOPBACK}:{port}{hook['clientConfig']['service']['path']}"
                hook["clientConfig"] = {"url": url, "caBundle": authority}
            path = f"/apis/{configuration['apiVersion']}/{kind}webhookconfigurations"
            cluster.client.request("POST", path, configuration)
            paths.append(f"{path}/{configuration['metadata']['name']}")
        _await_webhook(cluster)
        yield process.kill
    finally:
        process.kill()
        for path in paths:
            cluster.client.request("DELETE", path)


@contextmanager
def stand_in(cluster, directory):
    """Makes and scales groups as the real one does, and restarts a group that loses a worker. It does no rollout."""
    _install(cluster, bare_crd(_KIND))
    stopping, client = threading.Event(), cluster.client

    def control():
        workers = {}
        while not stopping.wait(0.3):
            with suppress(ApiError):
                for found in client.items(_KIND):
                    _reconcile(client, found, workers)

    controller = threading.Thread(target=control, daemon=True)
    with mutating_pods(cluster, directory, "mpod.kb.io", _defaults, objectSelector=_ITS_PODS) as take_webhook_down:

        def take_down():
            stopping.set()
            controller.join()
            take_webhook_down()

        _await_webhook(cluster)
        controller.start()
        try:
            yield take_down
        finally:
            take_down()


def _install(cluster, crd):
    cluster.create(crd)
    eventually(lambda: cluster.client.serves(_KIND), "the LeaderWorkerSet API")


def _await_webhook(cluster):
    def refuses_a_pod_without_its_size():
        try:
            cluster.create(pod("probe-0", gpus=0, labels={NAME: "probe"}), dry_run=True)
        except ApiError as error:
            return "size annotation" in str(error)
        return False

    eventually(refuses_a_pod_without_its_size, "LeaderWorkerSet's webhook")


def _defaults(new):
    """What the pod webhook adds, apart from environment variables, and what it refuses."""
    meta, affinity = new["metadata"], new["spec"].get("affinity", {})
    labels, annotations = meta["labels"], meta.get("annotations", {})
    if SIZE not in annotations:
        raise ValueError(f"size annotation is unexpectedly missing for pod {meta['name']}")
    if not (ordinal := re.search(r"-(\d+)$", meta["name"])):
        raise ValueError(f"parsing pod ordinal for pod {meta['name']}")
    if labels.get(WORKER_INDEX) == "0":
        key = sha1(f"{meta['namespace']}/{meta['name']}".encode()).hexdigest()
        labels = {GROUP_INDEX: ordinal[1], GROUP_KEY: key} | labels
    elif GROUP_INDEX not in labels:
        raise ValueError(f"no group index label found for pod {meta['name']}")
    else:
        labels[WORKER_INDEX] = ordinal[1]
    if labels[WORKER_INDEX] == "0" and (topology_key := annotations.get(EXCLUSIVE)):
        own = {"key": GROUP_KEY, "operator": "In", "values": [labels[GROUP_KEY]]}
        others = [{"key": GROUP_KEY, "operator": "Exists"}, own | {"operator": "NotIn"}]
        for kind, expressions in (("podAffinity", [own]), ("podAntiAffinity", others)):
            term = {"topologyKey": topology_key, "labelSelector": {"matchExpressions": expressions}}
            affinity.setdefault(kind, {}).setdefault(_REQUIRED, []).append(term)
    return [
        {"op": "add", "path": "/metadata/labels", "value": labels},
        {"op": "add", "path": "/spec/affinity", "value": affinity},
    ]


def _reconcile(client, found, known_workers):
    """`known_workers` has the UIDs of the workers that have been seen, by the UID of their leader."""
    name, namespace, group = found["metadata"]["name"], "serving", found["spec"]["leaderWorkerTemplate"]
    topology_key = found["metadata"].get("annotations", {}).get(EXCLUSIVE)
    annotations = {SIZE: str(group["size"])} | ({EXCLUSIVE: topology_key} if topology_key else {})

    def stateful_set(owner, template, labels, node_selector=None, **spec):
        reference = {key: owner["metadata"][key] for key in ("name", "uid")} | {"controller": True}
        kind = {"apiVersion": owner.get("apiVersion", "v1"), "kind": owner.get("kind", "Pod")}
        metadata = {"name": reference["name"], "namespace": namespace, "labels": {NAME: name}}
        metadata["ownerReferences"] = [reference | kind | {"blockOwnerDeletion": True}]
        template = {
            "metadata": {"labels": template["metadata"]["labels"] | labels, "annotations": annotations},
            "spec": template["spec"] | ({"nodeSelector": node_selector} if node_selector else {}),
        }
        spec |= {"selector": {"matchLabels": labels}, "template": template, "podManagementPolicy": "Parallel"}
        return {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec}

    leaders = {NAME: name, WORKER_INDEX: "0"}
    client.apply(
        stateful_set(found, group["leaderTemplate"], leaders, replicas=found["spec"]["replicas"]), manager="lws"
    )
    pods = client.items(kinds.POD, namespace, labels=f"{NAME}={name}")
    live, ready = [member for member in pods if "deletionTimestamp" not in member["metadata"]], 0
    for leader in (member for member in live if member["metadata"]["labels"][WORKER_INDEX] == "0"):
        meta, node = leader["metadata"], leader["spec"].get("nodeName")
        labels = {key: meta["labels"][key] for key in (NAME, GROUP_INDEX, GROUP_KEY)}
        members = [member for member in live if labels.items() <= member["metadata"]["labels"].items()]
        ready += sum(member["status"]["phase"] == "Running" for member in members) == group["size"]
        before, known_workers[meta["uid"]] = (
            known_workers.get(meta["uid"], set()),
            {m["metadata"]["uid"] for m in members},
        )
        if before - known_workers[meta["uid"]]:
            client.request("DELETE", kinds.POD.path(meta["name"], namespace), {"propagationPolicy": "Foreground"})
        elif (node or not topology_key) and not client.find(kinds.STATEFUL_SET, meta["name"], namespace):
            domain = topology_key and {topology_key: client.get(kinds.NODE, node)["metadata"]["labels"][topology_key]}
            workers = {"replicas": group["size"] - 1, "ordinals": {"start": 1}}
            client.create(stateful_set(leader, group["workerTemplate"], labels, domain, **workers))
    if found.get("status", {}).get("readyReplicas") != ready:
        client.patch(_KIND, name, {"status": {"readyReplicas": ready}}, namespace)
