"""The cluster as one test sees it: an admin's client, and the steps that most tests take."""

import os
import subprocess
import sys
from functools import cached_property

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import kind_of
from bulkhead.kube.client.rest import Client
from bulkhead.sandbox import programs
from e2e.harness.waits import eventually

OWNED = "e2e.bulkhead.dev/owned"
"""On every namespace and binding that a test makes. On a real cluster, nothing else is cleaned up but the pools."""


def condition(obj, name="Ready"):
    """An object's condition, or an empty dict."""
    return next((each for each in obj.get("status", {}).get("conditions", ()) if each["type"] == name), {})


class Cluster:
    def __init__(self, kubeconfig, sandbox=None):
        self.kubeconfig = kubeconfig
        self.sandbox = sandbox
        self.client = Client.connect(kubeconfig)
        self.warnings = []
        """Every warning that the API server has sent to this test's clients."""
        self.client.on_warning = self.warnings.append
        self._namespaces = {"default"}
        self._writes_before = len(sandbox.operator_writes()) if sandbox else 0

    @cached_property
    def mutation(self):
        """The apiVersion in which the server serves mutating admission policies, or None."""
        served = (
            version for version in kinds.MUTATION_VERSIONS if self.client.serves(kinds.mutation_kinds(version)[0])
        )
        return next(served, None)

    @property
    def has_mutation(self):
        return self.mutation is not None

    @property
    def mutation_kinds(self):
        """The kinds of a mutating policy and of its binding, or none."""
        return kinds.mutation_kinds(self.mutation) if self.mutation else ()

    def namespace(self, *wanted):
        """Make namespaces, and wait until pods can be created in them."""
        new = [name for name in wanted if name not in self._namespaces]
        for name in new:
            if not (found := self.client.find(kinds.NAMESPACE, name)):
                metadata = {"name": name, "labels": {OWNED: "true"}}
                self.client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
            elif not self.sandbox and OWNED not in found["metadata"]["labels"]:
                pytest.fail(f"the namespace {name} is somebody else's. Run the tests on a cluster that has none.")
        for name in new:
            eventually(lambda name=name: self.client.find(kinds.SERVICE_ACCOUNT, "default", name), "a ServiceAccount")
        self._namespaces.update(new)

    def apply(self, *objects):
        """Apply objects as the admin, first making every namespace that they are in or name. Returns the last."""
        self.namespace(*{name for obj in objects for name in _namespaces_of(obj)})
        return [self.client.apply(obj, manager="e2e") for obj in objects][-1]

    def create(self, obj, *, dry_run=False):
        """Create one object. A refusal raises ApiError."""
        self.namespace(*_namespaces_of(obj))
        return self.client.create(obj, dry_run=dry_run)

    def get(self, obj):
        """The object as it is now, or None."""
        return self.client.find(kind_of(obj), *_key(obj))

    def patch(self, obj, body, **options):
        name, namespace = _key(obj)
        return self.client.patch(kind_of(obj), name, body, namespace, **options)

    def delete(self, obj, **options):
        return self.client.delete(kind_of(obj), *_key(obj), **options)

    def node(self, name):
        return self.client.get(kinds.NODE, name)

    def nodes(self, pool=None):
        """The names of all nodes, or of those labelled for a pool."""
        found = self.client.items(kinds.NODE, labels=f"{names.POOL}={pool}" if pool else "")
        return sorted(each["metadata"]["name"] for each in found)

    def pods(self, namespace=None, app=None, phase=None):
        """Without the deleted pods that have ended, which a kubelet removes a moment later."""
        selectors = {"labels": f"app={app}" if app else "", "fields": f"status.phase={phase}" if phase else ""}
        pods = self.client.items(kinds.POD, namespace, **selectors)
        return [each for each in pods if not _awaits_removal(each)]

    def stopped(self, pod):
        """Whether a pod has been deleted and has ended, whether or not its kubelet has removed it yet."""
        live = self.get(pod)
        return not live or _awaits_removal(live)

    def events(self, obj):
        return self.client.items(kinds.EVENT, fields=f"involvedObject.name={obj['metadata']['name']}")

    def until(self, obj, check, what="", timeout=45):
        """Wait until `check(the live object)` holds, and return that object. A failure shows its status."""
        __tracebackhide__ = True

        def holds():
            live = self.client.get(kind_of(obj), *_key(obj))
            assert check(live), live.get("status")
            return live

        return eventually(holds, f"{what or 'the check'} of {obj['kind']} {obj['metadata']['name']}", timeout)

    def ready(self, *objects, timeout=45):
        """Wait until pools or pods are Ready, for their current spec. Returns the last."""
        __tracebackhide__ = True

        def is_ready(live):
            generation = live["metadata"].get("generation")
            current = live["kind"] == "Pod" or live["status"].get("observedGeneration", generation) == generation
            return current and condition(live).get("status") == "True"

        return [self.until(obj, is_ready, "readiness", timeout) for obj in objects][-1]

    def partition(self, *pools, timeout=45):
        """Apply pools and wait until they are Ready."""
        __tracebackhide__ = True
        self.apply(*pools)
        return self.ready(*pools, timeout=timeout)

    def phase(self, obj, phase, timeout=45):
        """Wait until a pod or a borrow is in a phase."""
        __tracebackhide__ = True
        return self.until(obj, lambda live: live["status"]["phase"] == phase, f"the phase {phase}", timeout)

    def run(self, *pods):
        """Create pods and wait until they are Ready. Returns the last."""
        __tracebackhide__ = True
        return self.ready(*[self.create(each) for each in pods])

    def unschedulable(self, pod):
        """Wait until the scheduler has found no node for a pod."""
        __tracebackhide__ = True
        return self.until(pod, lambda live: condition(live, "PodScheduled")["status"] == "False", "the wait")

    def gone(self, obj, timeout=45):
        __tracebackhide__ = True
        eventually(lambda: not self.get(obj), f"the removal of {obj['metadata']['name']}", timeout)

    def user(self, name, *roles, namespace=None):
        """A client that acts as `name`, bound to these ClusterRoles everywhere or in one namespace."""
        client = self.client.acting_as(name)
        for role in roles:
            metadata = {"generateName": "e2e-", "labels": {OWNED: "true"}}
            self.create(
                {
                    "apiVersion": kinds.ROLE.api_version,
                    "kind": "RoleBinding" if namespace else "ClusterRoleBinding",
                    "metadata": metadata | ({"namespace": namespace} if namespace else {}),
                    "roleRef": {"apiGroup": kinds.ROLE.group, "kind": "ClusterRole", "name": role},
                    "subjects": [{"apiGroup": kinds.ROLE.group, "kind": "User", "name": name}],
                }
            )
            for rule in (self.client.get(kinds.CLUSTER_ROLE, role).get("rules") or ())[-1:]:
                eventually(lambda rule=rule: _allowed(client, rule, namespace), f"the binding of {role}")
        return client

    def writes(self):
        """The operator's real writes since this test began, its Lease aside. Only a sandbox records them."""
        return [each for each in self.sandbox.operator_writes()[self._writes_before :] if not each.dry_run]

    def bulkhead(self, *args, **options):
        return self._command([sys.executable, "-m", "bulkhead", *args], **options)

    def kubectl(self, *args, **options):
        if not self.sandbox:
            return self._command(["kubectl", *args], **options)
        return self._command([self.sandbox.kubectl, *args], **options)

    def helm(self, *args, **options):
        return self._command([programs.helm() if self.sandbox else "helm", *args], **options)

    def _command(self, command, code=0, input="", timeout=180):
        """Run a program against this cluster, and insist on its exit code unless `code` is None."""
        __tracebackhide__ = True
        env = os.environ | {"KUBECONFIG": str(self.kubeconfig), "COLUMNS": "200"}
        if self.sandbox:
            env["KUBECACHEDIR"] = str(self.sandbox.home.state / "kubectl")
        result = subprocess.run(command, env=env, input=input, capture_output=True, text=True, timeout=timeout)
        if code not in (None, result.returncode):
            pytest.fail(f"{command} exited with {result.returncode}, not {code}:\n{result.stdout}{result.stderr}")
        return result


def _awaits_removal(pod):
    return "deletionTimestamp" in pod["metadata"] and pod["status"]["phase"] in ("Succeeded", "Failed")


def _key(obj):
    return obj["metadata"]["name"], obj["metadata"].get("namespace")


def _namespaces_of(obj):
    spec = obj.get("spec", {}) if obj["apiVersion"] == names.API_VERSION else {}
    named = [*spec.get("namespaces", ()), *(each.get("namespace") for each in spec.get("teams", ()))]
    return filter(None, [obj["metadata"].get("namespace"), *named, *(spec.get("lending") or {}).get("to", ())])


def _allowed(client, rule, namespace):
    resource, _, subresource = rule.get("resources", ["*"])[0].partition("/")
    attributes = {
        "group": rule.get("apiGroups", ["*"])[0],
        "resource": resource,
        "subresource": subresource,
        "name": rule.get("resourceNames", [""])[0],
        "verb": rule["verbs"][0],
        "namespace": namespace,
    }
    return client.request("POST", kinds.ACCESS_REVIEW.path(), {"spec": {"resourceAttributes": attributes}})["status"][
        "allowed"
    ]
