"""The least that any design of quotas and policies pays: one quota, and policies that decide nothing."""

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.render import patch, policy
from e2e.bench.measure import LEAST


def install(cluster):
    cluster.namespace(LEAST)
    quota = {"hard": {f"requests.{names.GPU}": "64"}}
    cluster.create(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": LEAST, "namespace": LEAST}, "spec": quota}
    )
    label = patch.add("/metadata/labels", "{'seen': 'yes'}")
    mutation = {
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": label}}],
    }
    _create(cluster, cluster.mutation, "MutatingAdmissionPolicy", ["pods"], mutation, {})
    _create(
        cluster,
        kinds.POLICY.api_version,
        kinds.POLICY.name,
        ["pods", "pods/binding"],
        {"validations": [{"expression": "true"}]},
        {"validationActions": ["Deny"]},
    )


def _create(cluster, api_version, kind, resources, spec, binding):
    matching = policy.matching(resources, ["CREATE"], ())
    matching["matchConstraints"]["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": LEAST}}
    common = {"apiVersion": api_version, "metadata": {"name": LEAST}}
    cluster.client.create(common | {"kind": kind, "spec": matching | spec})
    cluster.client.create(common | {"kind": f"{kind}Binding", "spec": {"policyName": LEAST} | binding})
