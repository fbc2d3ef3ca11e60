"""Small questions about what is on the cluster."""

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from bulkhead.api import names
from bulkhead.kube.client.rest import ApiError
from e2e.harness.waits import eventually


def refusal(cluster, obj):
    """The message with which a create is refused. It fails the test if the object gets in."""
    __tracebackhide__ = True
    with pytest.raises(ApiError) as caught:
        cluster.create(obj, dry_run=True)
    assert caught.value.status in (403, 422), caught.value
    return str(caught.value)


def admitted(cluster, obj):
    try:
        return cluster.create(obj, dry_run=True)
    except ApiError as error:
        if error.status != 403:
            raise
        return None


def taints(cluster, name):
    return {each["key"]: each.get("value", "") for each in cluster.node(name)["spec"].get("taints", ())}


def label(cluster, name, key=names.POOL):
    return cluster.node(name)["metadata"]["labels"].get(key)


def node_of(pod):
    return pod["spec"].get("nodeName")


def running(cluster, app, count, namespace="serving", off=(), timeout=45):
    """Wait until so many of a workload's pods run and are not leaving, and return them."""

    def found():
        pods = cluster.pods(namespace, app, "Running")
        pods = [each for each in pods if "deletionTimestamp" not in each["metadata"] and node_of(each) not in off]
        return pods if len(pods) == count else None

    return eventually(found, f"{count} running pods of {app}", timeout)


def reasons(cluster, obj):
    return [each["reason"] for each in sorted(cluster.events(obj), key=lambda each: each["metadata"]["name"])]


def metric(operator, name, **labels):
    """The sum of the samples that have these labels."""
    text = urllib3.request("GET", operator.metrics_url, timeout=10).data.decode()
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())
