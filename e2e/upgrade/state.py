"""Saves what an operator has written on a cluster, and puts it on another cluster as if it had been written there."""

import json
import re
from datetime import UTC, datetime

from bulkhead.api import names
from bulkhead.kube.cache.snapshot import OURS, RESOURCES
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import Client
from e2e.harness.loans import ask, decide, write_status

_MADE = (kinds.PRIORITY_CLASS, kinds.QUOTA, kinds.POLICY, kinds.POLICY_BINDING)
_SET_BY_THE_SERVER = ("resourceVersion", "generation", "creationTimestamp", "managedFields")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")


def save(cluster):
    made = (*_MADE, *cluster.mutation_kinds)
    objects = [each for kind in (*RESOURCES, kinds.NODE, kinds.POD) for each in cluster.client.items(kind)]
    objects += [each for kind in made for each in cluster.client.items(kind, labels=OURS)]
    for obj in objects:
        obj["metadata"] = {key: value for key, value in obj["metadata"].items() if key not in _SET_BY_THE_SERVER}
        if obj["apiVersion"] != names.API_VERSION:
            obj.pop("status", None)
    lines = ",\n".join(json.dumps(each, sort_keys=True) for each in objects)
    return f'{{"savedAt": "{datetime.now(UTC):%FT%T}Z", "items": [\n{lines}\n]}}\n'


def restore(cluster, text):
    """The cluster has the same nodes, and no operator. Times move up to now, and UIDs to those of the new objects."""
    age = datetime.now(UTC) - datetime.fromisoformat(json.loads(text)["savedAt"])
    text = _TIME.sub(lambda found: f"{datetime.fromisoformat(found[0]) + age:%FT%T}", text)
    operator = Client.connect(cluster.sandbox.operator_kubeconfig())

    def saved(*which):
        return [each for each in json.loads(text)["items"] if each["kind"] in [kind.name for kind in which]]

    for obj in saved(*RESOURCES):
        created = ask(cluster, _new(obj)) if obj["kind"] == kinds.BORROW.name else cluster.create(_new(obj))
        old, new = obj["metadata"]["uid"], created["metadata"]["uid"]
        text = text.replace(old, new).replace(names.loan_id(old), names.loan_id(new))
    for obj in saved(kinds.RESERVATION, kinds.BURST_POOL):
        cluster.patch(obj, {"status": obj["status"]}, subresource="status")
    for obj in saved(kinds.BORROW):
        decide(cluster, obj, by=obj["status"]["approval"]["by"])
        write_status(operator, obj, **obj["status"])
    for obj in saved(kinds.NODE):
        fields = {key: obj["metadata"].get(key) for key in ("labels", "annotations")}
        cluster.patch(obj, {"metadata": fields, "spec": obj["spec"]})
    for obj in saved(kinds.PRIORITY_CLASS):
        cluster.create(_new(obj))
    cluster.run(*map(_new, saved(kinds.POD)))
    for obj in saved(*_MADE[1:]):
        operator.create(_new(obj))
    for obj in saved(*cluster.mutation_kinds):
        operator.create(_new(obj) | {"apiVersion": cluster.mutation})


def _new(obj):
    metadata = {key: value for key, value in obj["metadata"].items() if key != "uid"}
    return {key: value for key, value in obj.items() if key != "status"} | {"metadata": metadata}
