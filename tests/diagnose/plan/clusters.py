"""Clusters as lists of objects, for the commands that read a snapshot."""

from datetime import UTC, datetime

from bulkhead.api import names
from bulkhead.diagnose.plan import saved
from bulkhead.diagnose.plan.forward import play, resources_of
from bulkhead.kube.parse import records
from bulkhead.render import limits, node_patch
from bulkhead.sandbox.nodes import fleet

MUTATION = {"apiVersion": "v1", "kind": "APIVersions", "versions": ["admissionregistration.k8s.io/v1"]}


def namespaces(*wanted):
    return [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in wanted]


def converged(*pools, nodes=4):
    """The objects of a cluster on which the operator has finished with these pools and workloads."""
    born = {"creationTimestamp": "2026-01-01T00:00:00Z"}
    stored = [each | {"metadata": each["metadata"] | born | {"uid": each["metadata"]["name"]}} for each in pools]
    spaces = namespaces("serving", "research")
    machines = fleet(nodes)
    outcome = play(saved.reading_of([*stored, *machines, *spaces]).snapshot, datetime.now(UTC))
    for raw in machines:
        patch = node_patch.patch(records.node(raw), outcome.snapshot.nodes[raw["metadata"]["name"]].managed)
        raw["metadata"]["labels"] |= {key: value for key, value in patch["metadata"]["labels"].items() if value}
        raw["metadata"]["annotations"] = patch["metadata"]["annotations"]
        raw["spec"] |= patch.get("spec", {})
    quotas = [limits.quota(each) for each in outcome.plan.quotas]
    counted = [each | {"status": dict.fromkeys(("hard", "used"), each["spec"]["hard"])} for each in quotas]
    return [
        MUTATION,
        *spaces,
        *machines,
        *counted,
        *(each for each in pools if each["apiVersion"] != names.API_VERSION),
        *(each.to_json() for each in resources_of(outcome.snapshot).values()),
    ]


def owned(manifest, kind, name):
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return manifest


def running(controller, *nodes):
    """One pod of a controller on each of these nodes."""
    kind, meta, spec = controller["kind"], controller["metadata"], controller["spec"]["template"]["spec"]
    owner = ("ReplicaSet", f"{meta['name']}-abc") if kind == "Deployment" else (kind, meta["name"])
    pods = []
    for number, node in enumerate(nodes):
        own = {
            "name": f"{meta['name']}-{number}",
            "namespace": meta["namespace"],
            "labels": {"pod-template-hash": "abc"},
        }
        pods.append(
            owned({"apiVersion": "v1", "kind": "Pod", "metadata": own, "spec": spec | {"nodeName": node}}, *owner)
        )
    return pods
