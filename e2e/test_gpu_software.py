"""The helper pods of GPU drivers and schedulers are admitted, or `doctor` names the namespace to exempt."""

import json

import pytest

from e2e.harness import burst_pool, daemon_set, pod, reservation
from e2e.harness.looks import admitted


def compute_domain_daemon(namespace):
    claims = [{"name": "daemon", "resourceClaimTemplateName": "daemon"}]
    return pod("compute-domain", namespace, tolerations=[{"operator": "Exists"}], resourceClaims=claims)


def findings(cluster, code):
    checks = json.loads(cluster.bulkhead("doctor", "-o", "json", code=code).stdout)["checks"]
    return [each for each in checks if each["name"] == "Helper pods"]


@pytest.mark.slow
def test_the_compute_domain_daemon_is_admitted_and_doctor_names_other_helpers(cluster):
    cluster.namespace("dra-driver-nvidia-gpu", "nvidia-dra-driver-gpu", "moved", "runai-reservation", "outside")
    cluster.run(pod("scheduled", "outside", 1), pod("holder", "sharing", 1, nodeName="gpu-0"))
    cluster.partition(reservation(), burst_pool())
    for namespace in ("dra-driver-nvidia-gpu", "nvidia-dra-driver-gpu"):
        assert admitted(cluster, compute_domain_daemon(namespace))
        cluster.apply(daemon_set(compute_domain_daemon(namespace)))
    assert not admitted(cluster, compute_domain_daemon("moved"))
    cluster.apply(daemon_set(compute_domain_daemon("moved")))

    found = findings(cluster, code=1)
    assert [each["result"] for each in found] == ["fail", "warn", "warn"]
    for each, namespace in zip(found, ("moved", "runai-reservation", "sharing"), strict=True):
        assert f"add {namespace} to exemptNamespaces" in each["fix"]
