"""The pods that a controller would create next, for a dry run.

Webhooks and policies select pods by the labels that controllers add, and some refuse a pod that lacks the rest. So a
dry run shows what would happen to the real pod only if it has them all.
"""

from collections.abc import Mapping

from bulkhead.api.names import Json
from bulkhead.kube.client import kinds
from bulkhead.kube.parse.records import RAY_GROUP
from bulkhead.planner.records import groups
from bulkhead.planner.records.controllers import TEMPLATE_HASH

_STAND_IN = "dry-run"
"""For a hash or a UID."""
_LWS = "leaderworkerset.sigs.k8s.io"


def from_template(raw: Json, template: Json, *, with_claims: bool = True) -> Json:
    """A pod with only what one of a controller's templates gives it.

    It names the claims that the controller would make, which do not exist. Without them, an emptyDir stands for each.
    """
    meta, given, maker = raw["metadata"], template.get("metadata") or {}, raw["spec"]
    metadata = {
        "name": f"{meta['name'][:48].rstrip('.-')}-{_STAND_IN}",
        "namespace": meta.get("namespace", "default"),
        **{part: given[part] for part in ("labels", "annotations") if given.get(part)},
    }
    claims = maker.get("leaderWorkerTemplate", maker).get("volumeClaimTemplates") or ()
    made = [claim_template["metadata"]["name"] for claim_template in claims]
    own = [volume for volume in template["spec"].get("volumes") or () if volume.get("name") not in made]
    for name in made:
        claim = {"persistentVolumeClaim": {"claimName": f"{name}-{metadata['name']}"}}
        own.append({"name": name, **(claim if with_claims else {"emptyDir": {}})})
    spec = template["spec"] | {"volumes": own}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def of_workload(raw: Json) -> Json:
    """The next pod of a workload that has one template, at spec.template."""
    pod = from_template(raw, raw["spec"]["template"])
    if raw["kind"] == kinds.STATEFUL_SET.name:
        return _in_a_stateful_set(pod, 0, raw["spec"].get("serviceName", ""))
    return _with(pod, {TEMPLATE_HASH: _STAND_IN}) if raw["kind"] == kinds.DEPLOYMENT.name else pod


def of_leader_worker_set(raw: Json) -> list[Json]:
    """The next leader and, in a group of several pods, its first worker."""
    name, group = raw["metadata"]["name"], raw["spec"]["leaderWorkerTemplate"]
    given, size = raw["metadata"].get("annotations") or {}, group.get("size", 1)
    labels = {groups.SET_NAME: name, f"{_LWS}/template-revision-hash": _STAND_IN}
    copied = (groups.EXCLUSIVE_TOPOLOGY, f"{_LWS}/subgroup-exclusive-topology")
    annotations = {groups.SIZE: str(size)} | {key: given[key] for key in copied if given.get(key)}
    if subgroup_size := (group.get("subGroupPolicy") or {}).get("subGroupSize"):
        annotations[f"{_LWS}/subgroup-size"] = str(subgroup_size)
    leader = _in_a_stateful_set(from_template(raw, group.get("leaderTemplate") or group["workerTemplate"]), 0, name)
    worker = from_template(raw, group["workerTemplate"])
    worker["metadata"]["name"] = leader_name = leader["metadata"]["name"]
    pods = [
        _with(leader, labels | {groups.WORKER_INDEX: "0"}, annotations),
        _with(
            _in_a_stateful_set(worker, 1, name),
            labels | {groups.GROUP_INDEX: "0", groups.GROUP_KEY: _STAND_IN},
            annotations | {f"{_LWS}/leader-name": leader_name},
        ),
    ]
    return pods if size > 1 else pods[:1]


def of_ray_group(raw: Json, group: Json, node_type: str) -> Json:
    """The next pod of a RayCluster's group. `node_type` is head or worker."""
    name = raw["metadata"]["name"]
    labels = {
        "ray.io/cluster": name,
        "ray.io/node-type": node_type,
        "ray.io/is-ray-node": "yes",
        "ray.io/identifier": f"{name}-{node_type}"[-63:].lstrip(".-"),
        RAY_GROUP: group["groupName"],
        "app.kubernetes.io/name": "kuberay",
        "app.kubernetes.io/created-by": "kuberay-operator",
    }
    if group.get("numOfHosts", 1) > 1:
        labels |= {groups.RAY_REPLICA: _STAND_IN, groups.RAY_HOST_INDEX: "0"}
    pod = from_template(raw, group["template"])
    return _with(pod, labels | pod["metadata"].get("labels", {}))


def _in_a_stateful_set(pod: Json, ordinal: int, service: str) -> Json:
    name = f"{pod['metadata']['name']}-{ordinal}"
    labels = {
        "statefulset.kubernetes.io/pod-name": name,
        "apps.kubernetes.io/pod-index": str(ordinal),
        "controller-revision-hash": _STAND_IN,
    }
    spec = pod["spec"] | {"hostname": name.replace(".", "-"), "subdomain": service}
    return _with(pod | {"metadata": pod["metadata"] | {"name": name}, "spec": spec}, labels)


def _with(pod: Json, labels: Mapping[str, str], annotations: Mapping[str, str] | None = None) -> Json:
    meta, added = pod["metadata"], {"labels": labels, "annotations": annotations}
    return pod | {"metadata": meta | {part: {**meta.get(part, {}), **more} for part, more in added.items() if more}}
