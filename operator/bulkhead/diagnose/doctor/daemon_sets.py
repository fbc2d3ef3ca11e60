"""The DaemonSets whose pods could not come back to a GPU node under a pool's taint, and how to mend each."""

import json
import shlex
from collections import defaultdict
from collections.abc import Mapping

import yaml

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.planner.records.admission import KNOWN_GPUS
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.planner.records.snapshot import Node, Snapshot
from bulkhead.scheduling.selectors import tolerated

TOLERATION = {"key": names.POOL, "operator": "Exists", "effect": "NoSchedule"}

_ANY_POOL = "any pool"
_NVIDIA_OWNERS = ("ClusterPolicy", "NVIDIADriver")


def is_gpu_node(node: Node) -> bool:
    return node.managed.pool is not None or any(
        resource.startswith(KNOWN_GPUS) and node.size(resource) for resource in node.capacity
    )


def stranded(snapshot: Snapshot) -> Mapping[tuple[str, str], list[str]]:
    """For each DaemonSet, the GPU nodes whose pool taint it would not tolerate. A free node may join any pool."""
    found = defaultdict(list)
    for node in filter(is_gpu_node, snapshot.nodes.values()):
        taint = pool_taint(node.managed.pool or _ANY_POOL)
        for key in {(pod.namespace, pod.daemon_set) for pod in snapshot.pods.get(node.name, ()) if pod.daemon_set}:
            if key in snapshot.daemon_sets and not tolerated(taint, snapshot.daemon_sets[key]):
                found[key].append(node.name)
    return dict(sorted(found.items()))


def is_gpu_operators(daemon_set: Json) -> bool:
    """Whether the DaemonSet comes from NVIDIA's GPU Operator or from its chart."""
    meta = daemon_set["metadata"]
    owned = any(owner["kind"] in _NVIDIA_OWNERS for owner in meta.get("ownerReferences") or ())
    return owned or "gpu-operator" in meta["namespace"] or meta["name"].startswith("gpu-operator-")


def patch_command(daemon_set: Json) -> str:
    meta, has_any = daemon_set["metadata"], bool(daemon_set["spec"]["template"]["spec"].get("tolerations"))
    path = "/spec/template/spec/tolerations"
    patch = [{"op": "add", "path": f"{path}/-" if has_any else path, "value": TOLERATION if has_any else [TOLERATION]}]
    quoted = shlex.quote(json.dumps(patch, separators=(",", ":")))
    return f"kubectl -n {meta['namespace']} patch daemonset {meta['name']} --type json -p {quoted}"


def gpu_operator_values() -> str:
    """A list in Helm's values replaces the chart's, so the chart's own tolerations are repeated."""
    gpu = TOLERATION | {"key": names.GPU}
    control_plane = TOLERATION | {"key": "node-role.kubernetes.io/control-plane"}
    values = {
        "daemonsets": {"tolerations": [gpu, TOLERATION]},
        "node-feature-discovery": {"worker": {"tolerations": [control_plane, dict(gpu), dict(TOLERATION)]}},
    }
    return str(yaml.safe_dump(values, sort_keys=False, default_flow_style=None, width=120)).rstrip()
