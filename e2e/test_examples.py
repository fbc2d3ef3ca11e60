"""Every example is applied as a reader would, and does what its comment says."""

from pathlib import Path

import pytest
import yaml

from bulkhead.kube.client import kinds
from bulkhead.sandbox import chart
from bulkhead.sandbox.cluster import DEFAULT_NODES
from e2e.harness import condition, eventually
from e2e.harness.builders import bare_crd

CHECKOUT = Path(__file__).parents[1]
EXAMPLES = CHECKOUT / "examples"


@pytest.mark.slow
@pytest.mark.fleet(DEFAULT_NODES)
def test_every_example(cluster):
    # The sizing and Alertmanager examples are inputs of programs, which their own tests run.
    left = {path for path in EXAMPLES.rglob("*.yaml") if path.parent.name not in ("sizing", "alertmanager")}

    def read(name):
        left.discard(EXAMPLES / name)
        return list(yaml.safe_load_all((EXAMPLES / name).read_text()))

    def apply(name, *flags, verb="apply"):
        cluster.kubectl(verb, "-f", EXAMPLES / name, *flags)
        return read(name)

    def nodes_of(namespace, count):
        pods = eventually(lambda: len(found := cluster.pods(namespace, phase="Running")) == count and found)
        return {each["spec"]["nodeName"] for each in pods}

    *_, chat, training = apply("quickstart.yaml")
    cluster.ready(chat, training)
    assert (len(cluster.nodes("chat")), len(cluster.nodes("training"))) == (4, 4)
    assert len(cluster.get(chat)["status"]["spareNodes"]) == 1

    apply("serving.yaml")
    apply("training.yaml")
    assert nodes_of("serving", 2) < set(cluster.nodes("chat"))
    assert nodes_of("research", 2) < set(cluster.nodes("training"))

    cluster.ready(*apply("lending.yaml"))
    cluster.user("alice", "bulkhead-requester", namespace="research")
    cluster.user("bob", "bulkhead-approver")
    [borrow] = apply("borrow.yaml", "--as=alice", verb="create")
    cluster.bulkhead("approve", "finish-finetune", "-n", "research", "--as=bob", "--yes")
    lent = cluster.phase(borrow, "Active")["status"]["nodes"]
    apply("borrowing.yaml")
    assert nodes_of("research", 3) - set(cluster.nodes("training")) == set(lent)
    apply("may-borrow.yaml")
    assert nodes_of("research", 5) - set(cluster.nodes("training")) == set(lent)

    assert condition(cluster.ready(*apply("overflow.yaml")), "OverflowReady")["status"] == "True"
    assert condition(cluster.ready(*apply("kueue.yaml")), "QueueReady")["reason"] == "KueueMissing"
    assert cluster.ready(*apply("strategic-reserve.yaml"))["status"]["nodeCount"] == 1
    apply("plan-reader.yaml")

    [release] = [each for each in read("flux/bulkhead.yaml") if each["kind"] == "HelmRelease"]
    assert release["spec"]["chart"]["spec"]["reconcileStrategy"] == "Revision"

    [settings] = read("argocd/health.yaml")
    cluster.apply(settings | {"data": {"url": "kept"}})
    cluster.kubectl("-n", "argocd", "patch", "configmap", "argocd-cm", "--patch-file", EXAMPLES / "argocd/health.yaml")
    assert cluster.get(settings)["data"] == settings["data"] | {"url": "kept"}

    source, release, kustomization, _ = flux = read("flux/bulkhead.yaml")
    cluster.apply(*(bare_crd(kinds.kind_of(each)) for each in (source, release, kustomization)))
    eventually(lambda: all(cluster.client.serves(kinds.kind_of(each)) for each in flux))
    cluster.apply(*flux)
    assert CHECKOUT / release["spec"]["chart"]["spec"]["chart"] == chart.PATH
    assert "registry.example.com/bulkhead:" in chart.template(release["spec"]["values"])
    controller = cluster.client.acting_as("system:serviceaccount:flux-system:kustomize-controller")
    delegate = {
        "spec": {"resourceAttributes": {"group": "bulkhead.dev", "resource": "breakglassborrows", "verb": "delegate"}}
    }
    eventually(lambda: controller.request("POST", kinds.ACCESS_REVIEW.path(), delegate)["status"]["allowed"])

    assert not left
