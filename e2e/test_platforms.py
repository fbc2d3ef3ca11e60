"""`doctor` names a cluster on which Bulkhead cannot work, and the neighbours that weaken its promises.

No provider runs here. Nodes carry the providers' names and labels, and admission policies refuse what theirs refuse.
"""

from itertools import groupby

import pytest

from bulkhead.api import names
from bulkhead.diagnose.doctor.checks import examine
from bulkhead.drill import pods as drill_pods
from bulkhead.kube.client import kinds
from bulkhead.render.placeholder import IMAGE
from e2e.harness import burst_pool, eventually, node, pod, reservation
from e2e.harness.loans import lender
from e2e.harness.looks import admitted

AKS = "[azurepolicy-k8sazurev1restrictednodeedits-0] Tainting or labelling individual nodes is not recommended."
UNCHANGED = "object.metadata.labels == oldObject.metadata.labels"


def said(cluster, check):
    """What one check finds. The checks after it are not run."""
    groups = groupby(examine(cluster.client), key=lambda found: found.name)
    return next(
        [f"{found.result} {found.message} {found.fix}" for found in group] for name, group in groups if name == check
    )


def refuse(cluster, resource, operation, unless, message):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": unless, "message": message, "reason": "Forbidden"}],
    }
    binding = {"policyName": "provider", "validationActions": ["Deny"]}
    for kind, spec in ((kinds.POLICY, policy), (kinds.POLICY_BINDING, binding)):
        cluster.apply(
            {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": "provider"}, "spec": spec}
        )


@pytest.mark.fleet([node("gk3-prod-nap-1")])
def test_doctor_names_the_managed_modes_and_leaves_the_nodes_as_they_are(cluster, sandbox):
    assert "fail  Platform: GKE Autopilot" in cluster.bulkhead("doctor", code=1).stdout

    sandbox.add_nodes([node("i-0a1", labels={"eks.amazonaws.com/compute-type": "auto"})])
    editable, expiring = said(cluster, "Platform")
    assert editable.startswith("ok ")
    assert expiring.startswith("warn EKS Auto Mode manages 1 node,")
    assert cluster.nodes("doctor") == []


@pytest.mark.fleet(2)
def test_doctor_tries_whether_any_node_can_be_labelled(cluster):
    refuse(cluster, "nodes", "UPDATE", UNCHANGED, AKS)
    eventually(lambda: said(cluster, "Platform")[0].startswith("fail AKS's deployment safeguards"))
    refuse(cluster, "nodes", "UPDATE", UNCHANGED, "Ask the platform team.")
    eventually(
        lambda: (found := said(cluster, "Platform")[0]).startswith("warn ") and "Ask the platform team." in found
    )
    refuse(cluster, "nodes", "UPDATE", f"{UNCHANGED} || object.metadata.name != 'gpu-0'", AKS)
    eventually(lambda: said(cluster, "Platform")[0].startswith("ok "))


def test_doctor_warns_of_a_scheduler_that_does_not_preempt_and_of_zone_balancing(cluster):
    cluster.partition(lender(1), burst_pool())
    autoscaler = pod("autoscaler", "kube-system", 0)
    autoscaler["spec"]["containers"][0]["args"] = ["--balance-similar-node-groups"]
    cluster.create(autoscaler)
    cluster.create(pod("model", "serving", pool="chat", priority=names.SERVING_CLASS, schedulerName="volcano"))
    cluster.create(pod("train", "research", pool="training", schedulerName="volcano"))

    [scheduler], [balancing] = said(cluster, "Schedulers"), said(cluster, "Zone balancing")
    assert scheduler.startswith("warn Volcano does not preempt as kube-scheduler does, so serving/model may not take")
    assert f"--balancing-ignore-label={names.POOL}" in balancing


def test_the_placeholder_and_the_drills_pods_meet_the_restricted_profile_and_name_no_user(cluster):
    """OpenShift gives each namespace a range of users, and refuses a pod that names one outside it."""
    no_user = "([dyn(object.spec)] + object.spec.containers).all(part, !part.?securityContext.?runAsUser.hasValue())"
    refuse(cluster, "pods", "CREATE", no_user, "runAsUser must be in the namespace's range")
    namespace = names.DEFAULT_NAMESPACE  # It enforces the restricted profile.
    drilled = drill_pods.manifest("drill", namespace, IMAGE, {})
    as_a_user = drilled | {"spec": drilled["spec"] | {"securityContext": {"runAsUser": 1}}}
    eventually(lambda: not admitted(cluster, as_a_user))
    assert admitted(cluster, drilled)

    cluster.apply(reservation(nodes={"selector": {"matchLabels": {"gpu": "none"}}}, provisioning={"maxNodes": 2}))
    eventually(lambda: cluster.client.items(kinds.POD, namespace, labels=names.PLACEHOLDER))
