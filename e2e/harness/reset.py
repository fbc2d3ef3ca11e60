"""Puts a sandbox back as it started, in a fraction of the time that a new one takes.

Every kind that the API server lists is compared with a baseline, so it does not matter how a test made an object.
Finalizers, grace periods and the namespace controller's delay are all cut short.
"""

import contextlib
import time
from datetime import UTC, datetime, timedelta

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import Kind, kind_of
from bulkhead.kube.client.rest import ApiError
from bulkhead.sandbox.processes import wait

RESOURCES = (kinds.BORROW, kinds.RESERVATION, kinds.BURST_POOL)
_FLEET = (kinds.NODE, kinds.DEVICE_CLASS, kinds.RESOURCE_SLICE)
_SELF_KEPT = {"events", "leases", "flowschemas", "prioritylevelconfigurations", "ipaddresses", "servicecidrs"}
_POLICY_TICK = 1.2
"""The API server reloads policies once a second, and gives no sign that it has."""
_CONTROLLER_DELAY = timedelta(seconds=4.5)
"""A little less than the namespace controller waits before it empties a namespace."""


class Damaged(Exception):
    """The sandbox cannot be put back, so it must be replaced."""


class Baseline:
    def __init__(self, sandbox):
        self._sandbox, self._client = sandbox, sandbox.client
        self._kinds = _discover(self._client)
        self._policy_kinds = [kind for kind in self._kinds if kind.group == kinds.POLICY.group]
        found = self._scan(self._kinds)
        self._keys = {key for key, obj in found.items() if key[0] not in _FLEET and not _operators(obj)}
        self._chart = {_key(obj): _revision(found[_key(obj)]) for obj in sandbox.chart_objects}

    def restore(self, nodes, *, operator_running):
        """Returns False, with the work half done, if the running operator did not clear up after the pools."""
        policies = self._policies()
        found = self._scan(self._kinds)
        if self._keys - self._chart.keys() - found.keys():
            raise Damaged
        extra = {key: obj for key, obj in found.items() if key not in self._keys}
        namespaces = [name for kind, _, name in extra if kind == kinds.NAMESPACE]

        # The test's own policies go first, since they may refuse the rest. Then a closed namespace takes no new pods.
        for group in (self._policy_kinds, RESOURCES, [kinds.NAMESPACE]):
            for (kind, namespace, name), obj in extra.items():
                if kind in group and not _operators(obj):
                    self._client.delete(kind, name, namespace)
        touched = {kind for kind, _, _ in extra} | {kinds.POD}
        if not wait(lambda: self._sweep(touched - {kinds.NAMESPACE}, operator_running), 15):
            if operator_running:
                return False
            raise Damaged
        for name in (*namespaces, "default"):
            self._client.request("DELETE", kinds.EVENT.path(namespace=name))
        for name in namespaces:
            self._finalize(name)
        if not operator_running:
            self._client.delete(kinds.LEASE, names.MANAGER, names.DEFAULT_NAMESPACE)
        self._reinstall(found)

        since, latest = time.monotonic(), self._policies()
        self._sandbox.add_nodes(nodes)
        while policies != latest:
            time.sleep(max(0, since + _POLICY_TICK - time.monotonic()))
            policies, latest, since = latest, self._policies(), time.monotonic()
        return True

    def _scan(self, which):
        served = []
        for kind in which:
            with _tolerating(404):
                served += [((kind, *_key(obj)[1:]), obj) for obj in self._client.items(kind)]
        return {key: obj for key, obj in served if not _controllers(key)}

    def _policies(self):
        return {_revision(obj) for obj in self._scan(self._policy_kinds).values()}

    def _sweep(self, which, operator_running):
        """Remove what is not in the baseline. True if there was nothing. A running operator removes its own."""
        clean = True
        for (kind, namespace, name), obj in self._scan(which).items():
            if (kind, namespace, name) in self._keys or (operator_running and _operators(obj) and not namespace):
                continue
            clean = False
            with _tolerating(404, 409, 403, 422):
                self._client.delete(kind, name, namespace, grace=0)
                waits = kind == kinds.CRD or (operator_running and kind in RESOURCES)
                if obj["metadata"].get("finalizers") and not waits:
                    self._client.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
        return clean

    def _finalize(self, name):
        """Once the namespace controller has begun, it must finish: it would go on to empty a new one of that name."""
        if (live := self._client.find(kinds.NAMESPACE, name)) is None:
            return
        deleted = datetime.fromisoformat(live["metadata"]["deletionTimestamp"])
        if datetime.now(UTC) - deleted < _CONTROLLER_DELAY:
            with _tolerating(404):
                body = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}, "spec": {"finalizers": []}}
                self._client.replace(body, subresource="finalize")
        elif not wait(lambda: not self._client.find(kinds.NAMESPACE, name), 20):
            raise Damaged

    def _reinstall(self, found):
        for obj in self._sandbox.chart_objects:
            key = _key(obj)
            if key not in found or _revision(found[key]) != self._chart[key]:
                if key[0] in (kinds.CRD, kinds.NAMESPACE, kinds.SERVICE_ACCOUNT):
                    raise Damaged
                self._client.delete(key[0], key[2], key[1])
                self._chart[key] = _revision(self._client.apply(obj, manager="helm"))


def _discover(client):
    versions = [
        "v1",
        *(group["preferredVersion"]["groupVersion"] for group in client.request("GET", "/apis")["groups"]),
    ]
    found = {}
    for version in (*versions, *kinds.MUTATION_VERSIONS):
        with _tolerating(404):
            for each in client.request("GET", Kind(version, "", "").root)["resources"]:
                if "delete" in each["verbs"] and each["name"] not in _SELF_KEPT and each["kind"] != "APIService":
                    found.setdefault(each["name"], Kind(version, each["kind"], each["name"], each["namespaced"]))
    return list(found.values())


def _key(obj):
    return kind_of(obj), obj["metadata"].get("namespace"), obj["metadata"]["name"]


def _revision(obj):
    return obj["metadata"]["uid"], obj["metadata"].get("generation", obj["metadata"]["resourceVersion"])


def _operators(obj):
    return obj["metadata"].get("labels", {}).get(names.MANAGED_BY) == names.MANAGER


def _controllers(key):
    """What the control plane makes for itself, some of it later than the baseline was taken."""
    kind, namespace, name = key
    system = namespace in ("default", "kube-system", "kube-public", "kube-node-lease", names.DEFAULT_NAMESPACE)
    if kind.name == "ServiceAccount" and namespace == "kube-system":
        return True
    return (
        system and kind.name in ("ServiceAccount", "ConfigMap") and name.startswith(("default", "kube-", "extension-"))
    )


@contextlib.contextmanager
def _tolerating(*statuses):
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise
