"""A small cluster as raw JSON, with an object of every kind that the operator watches."""

import json

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.parse import autoscalers
from bulkhead.planner.records import groups
from bulkhead.sandbox import devices as driver
from bulkhead.sandbox.nodes import node
from e2e.harness import builders, devices, stacks
from e2e.harness.builders import pod

THEN = "2027-01-04T11:00:00Z"


def stored(obj, **status):
    metadata = {"uid": f"uid-{obj['metadata']['name']}", "creationTimestamp": THEN, "generation": 1} | obj["metadata"]
    return obj | {"metadata": metadata} | ({"status": obj.get("status", {}) | status} if status else {})


def of_kind(kind, name, namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata} | fields


def condition(kind, status, reason=""):
    return {"type": kind, "status": status, "reason": reason, "message": "As it is.", "lastTransitionTime": THEN}


def member(number, pool):
    labels = {names.POOL: pool, "fabric": "a", "nvidia.com/gpu.count": "8", "nvidia.com/gpu.memory": "81559"}
    made = node(f"gpu-{number}", labels=labels | {"nvidia.com/gpu.replicas": "1"})
    made["metadata"]["annotations"] = {names.STATE: json.dumps({"pool": pool, "gpus": 8, "enforced": True})}
    made["spec"] = {"taints": [{"key": names.POOL, "value": pool, "effect": "NoSchedule"}]}
    return stored(made, conditions=[condition("Ready", "True")])


def template(gpus=1):
    return builders.deployment(pod("template", "serving", gpus))["spec"]["template"]


def pools():
    chat = builders.reservation("chat", discovery={"maxGpus": 64}, placement="Pack", provisioning={"maxNodes": 4})
    on_devices = builders.reservation("dra", namespaces=["claims"], nodes=devices.ON_DEVICES, discovery={"maxGpus": 8})
    rented = builders.burst_pool("rented", owner="finance", nodes={"products": ["B200"]}, onDemand={})
    return [chat, on_devices, builders.burst_pool(), rented, builders.borrow()]


def workloads():
    rolling = {"maxSurge": "25%", "maxUnavailable": "25%"}
    counts = {"replicas": 2, "readyReplicas": 1, "updatedReplicas": 1, "availableReplicas": 1}
    ceiling = {autoscalers.KNATIVE_CEILINGS[0]: "3"}
    chat = builders.deployment(
        pod("chat", "serving"), 2, strategy={"rollingUpdate": rolling}, progressDeadlineSeconds=600
    )
    old = stacks.with_metadata(builders.deployment(pod("old", "serving")), annotations=ceiling)
    revision, knative = stacks.revision(1, 1, most=3, gpus=1, service="sleepy")
    knative["metadata"]["annotations"] |= {autoscalers.KNATIVE_FLOORS[0]: "1"}
    rollout = stacks.custom(
        stacks.ROLLOUT, "canary", replicas=1, strategy={"canary": rolling}, progressDeadlineSeconds=9
    )
    group = {"size": 2, "leaderTemplate": template(0), "workerTemplate": template()}
    lws = stacks.custom(kinds.LEADER_WORKER_SET, "wide", replicas=1, leaderWorkerTemplate=group)
    lws["spec"]["rolloutStrategy"] = {"rollingUpdateConfiguration": rolling}
    workers = {"groupName": "gpus", "replicas": 1, "minReplicas": 1, "maxReplicas": 2, "numOfHosts": 2}
    ray = {"headGroupSpec": {"template": template(0)}, "workerGroupSpecs": [workers | {"template": template()}]}
    model = stacks.custom(stacks.MODEL, "model", {"replicas": 1, "selector": "app=model"}, replicas=1)
    storm = stacks.custom(stacks.STORM_SERVICE, "storm", {"replicas": 1}, replicas=1)
    volume_claims = [{"metadata": {"name": "cache"}}]
    stateful = builders.deployment(pod("db", "serving"), volumeClaimTemplates=volume_claims) | {"kind": "StatefulSet"}
    return [
        *(stored(obj, **counts, conditions=[condition("Progressing", "True")]) for obj in (chat, stateful, lws)),
        stacks.with_metadata(lws, name="apart", annotations={groups.EXCLUSIVE_TOPOLOGY: "fabric"}),
        *(old, revision, knative, rollout, stacks.replica_set(rollout, "a", 1, gpus=1), model, storm),
        stacks.custom(kinds.RAY_CLUSTER, "ray", enableInTreeAutoscaling=True, **ray),
        stored(builders.autoscaler("chat", 3), currentReplicas=2, desiredReplicas=2),
        *(stacks.hpa(rollout, 2), stacks.hpa(model, 2, sees=1), stacks.hpa(lws, 2)),
        stacks.aibrix_autoscaler(storm, 2, sees=1, minReplicas=1, schedules=[{"maxReplicas": 3}]),
        *stacks.pods_of(model, 1, 1, pool="chat", nodeName="gpu-0", labels={"app": "model"}),
        *stacks.pods_of(storm, 1, 1, pool="chat", nodeName="gpu-0"),
        builders.daemon_set(pod("plugin", "kube-system", 0, tolerations=[{"operator": "Exists"}])),
    ]


def pods():
    notes = {names.DELETION_COST: "5", names.EPISODE: THEN}
    crashing = {"name": "main", "ready": False, "restartCount": 3, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    crashing["lastState"] = {"terminated": {"exitCode": 1, "reason": "Error", "startedAt": THEN, "finishedAt": THEN}}
    volumes = [{"name": "cache", "persistentVolumeClaim": {"claimName": "cache"}}]
    replica = pod("chat-0", "serving", pool="chat", nodeName="gpu-0", annotations=notes, volumes=volumes)
    return [
        stored(replica, startTime=THEN, conditions=[condition("Ready", "False")], containerStatuses=[crashing]),
        stored(
            pod("waits", "research", 8, annotations=notes),
            conditions=[condition("PodScheduled", "False", "Unschedulable")],
        ),
        stored(pod("job", "research", 8, pool="training", nodeName="gpu-3", activeDeadlineSeconds=60), startTime=THEN),
        stored(
            pod("rejected", "serving", nodeName="gpu-1"),
            phase="Failed",
            reason="UnexpectedAdmissionError",
            startTime=THEN,
        ),
        devices.claiming("claims", "claims", "claim/held", "gpus", nodeName="dra-0"),
    ]


def others():
    dra = stored(node("dra-0", dra=True), conditions=[condition("Ready", "True")])
    listed = driver.resource_slice(dra, 2)
    listed["spec"]["devices"][0]["capacity"] = {"memory": {"value": "80Gi"}}
    result = {"request": "devices", "driver": driver.DRIVER, "pool": "dra-0", "device": "gpu-0"}
    held = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [{"uid": "uid-claims"}]}
    rule = {"deviceSelector": {"device": "gpu-1"}, "taint": {"key": "hot", "effect": "NoSchedule"}}
    aging = of_kind(kinds.NODE_CLAIM, "claim-0", spec={"expireAfter": "720h"})
    zonal = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "fabric", "operator": "In", "values": ["a"]}]}]}
    zones = {"requirements": [{"key": names.ZONE, "operator": "In", "values": ["a"]}]}
    hard = {f"requests.{names.GPU}": "8"}
    return [
        *(dra, listed, driver.GPU_CLASS, stored(devices.claim("held", "claims"), **held)),
        *(devices.template("gpus", "claims"), of_kind(kinds.DEVICE_TAINT_RULES[0], "hot", spec=rule)),
        stored(aging, nodeName="gpu-0", conditions=[condition("Drifted", "True")]),
        of_kind(kinds.NODE_POOL, "h100", spec={"template": {"metadata": {"labels": {"rack": "7"}}, "spec": zones}}),
        of_kind(kinds.CLAIM, "cache", "serving", spec={"volumeName": "cache", "storageClassName": "local"}),
        of_kind(kinds.VOLUME, "cache", spec={"nodeAffinity": {"required": zonal}}),
        of_kind(kinds.STORAGE_CLASS, "local", volumeBindingMode="WaitForFirstConsumer"),
        of_kind(kinds.QUOTA, "bulkhead-serving", "serving", spec={"hard": hard}, status={"hard": hard, "used": hard}),
        builders.priority_class("own", -1),
        *(of_kind(kinds.NAMESPACE, name) for name in ("serving", "research", "claims")),
    ]


def cluster():
    nodes = [member(number, pool) for number, pool in enumerate(["chat", "chat", "chat", "training"])]
    return json.loads(json.dumps([*map(stored, (*nodes, *pools(), *workloads(), *pods(), *others()))]))
