"""The policies compile in every shape that they can take, and at the largest size."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from bulkhead.api import names
from bulkhead.kube.client.rest import ApiError
from bulkhead.kube.probe import probes
from bulkhead.planner.records.admission import AdmissionConfig, Loan, PoolRules, ReservedNodes
from bulkhead.render import admission, limits, policy
from bulkhead.render.joining import toleration
from e2e.harness import eventually, pod
from e2e.harness.looks import admitted, refusal

pytestmark = [pytest.mark.every_version, pytest.mark.no_operator]

NOW = datetime.now(UTC)
CHAT = PoolRules("chat", True, True, names.GPU, ("serving",))
TRAINING = PoolRules("training", False, True, names.GPU, ("research",))


def rendered(config, nodes):
    return [each for group in admission.policies(config, nodes).values() for each in group.objects]


def test_every_shape_compiles(cluster):
    """CEL gives an empty table another type than a full one."""
    loan = Loan("id", "research", "finetune", "chat", names.GPU, ("gpu-0",), 8, NOW, 60, 10)
    fancy = replace(TRAINING, resource="example.com/npu", starts_at=NOW, ends_at=NOW, owner="\"'\\")
    shapes = [
        AdmissionConfig((replace(CHAT, namespaces=()),)),
        AdmissionConfig(
            (replace(CHAT, overflow="training", stays_for=0, packs_by=names.HALF), TRAINING), full=frozenset({"chat"})
        ),
        AdmissionConfig((replace(CHAT, namespaces=()),), (loan,)),
        AdmissionConfig((replace(TRAINING, namespaces=()),)),
        AdmissionConfig(
            (CHAT, replace(TRAINING, borrows=True, namespaces=())), (replace(loan, burst_pool="training"),)
        ),
        AdmissionConfig(
            (CHAT, replace(TRAINING, borrows=True, namespaces=tuple(f"{'long-' * 11}{n}" for n in range(5000)))),
            (replace(loan, burst_pool="training", nodes=()), loan),
        ),
        AdmissionConfig((replace(CHAT, enforced=False, namespaces=()),)),
        AdmissionConfig((replace(CHAT, enforced=False), fancy), closed=frozenset({"training"})),
        AdmissionConfig((replace(CHAT, overflow="training"), replace(fancy, enforced=False)), (loan,)),
        AdmissionConfig(
            (CHAT,), nonpreempting=frozenset({"chat"}), node_labels=(("chat", "a", ()), ("chat", "b", ("c",)))
        ),
        AdmissionConfig(
            (replace(CHAT, enforced=False, other_resources=("a/b",)), TRAINING), outside_resources=frozenset({"a/b"})
        ),
        AdmissionConfig((replace(CHAT, resource=names.device_resource("gpu.example.com")), TRAINING), (loan,)),
        AdmissionConfig((replace(TRAINING, namespaces=tuple(f"{'long-' * 11}{n}" for n in range(1500))),)),
    ]
    for shape in shapes:
        config = replace(shape, exempt=frozenset({"kube-system"}), mutation=cluster.mutation)
        for obj in rendered(config, ReservedNodes((("chat", ("gpu-0",) if shape.loans else ()),))):
            assert cluster.client.create(obj, dry_run=True)["spec"] == obj["spec"]  # or it would look like drift


@pytest.mark.slow
def test_the_pods_that_skip_the_rules_are_the_usual_ones_and_would_have_met_them(cluster):
    """One copy of the policy warns of each pod that it matches, and one with no match condition of each rule broken."""
    over = PoolRules("over", False, True, "example.com/npu", ("late",), ends_at=NOW - timedelta(hours=1))
    config = AdmissionConfig((replace(CHAT, overflow="training"), TRAINING, over), exempt=frozenset({"kube-system"}))
    rules, binding = admission.policies(config, ReservedNodes(()))[policy.PODS].objects[-2:]
    copies = {"matched": {"validations": [{"expression": "false"}]}, "broken": {"matchConditions": []}}
    for name, changes in copies.items():
        named = {"metadata": {"name": name}}
        cluster.client.create(rules | named | {"spec": rules["spec"] | changes})
        cluster.client.create(binding | named | {"spec": {"policyName": name, "validationActions": ["Warn"]}})
    for obj in limits.priority_classes(()):
        cluster.client.create(obj)
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 5000}
    cluster.create(high)
    cluster.namespace("serving", "research", "late")

    def verdict(manifest):
        cluster.warnings.clear()
        cluster.client.create(manifest, dry_run=True)
        return {name for name in copies if any(f"'{name}'" in each for each in cluster.warnings)}

    eventually(lambda: verdict(pod("sneak", "research", pool="chat")) == {"matched", "broken"})
    assert verdict(pod("web", gpus=0, tolerations=[{"key": "other", "operator": "Exists"}])) == set()
    assert verdict(pod("replica", "serving", pool="chat", priority=names.SERVING_CLASS)) == set()
    assert verdict(pod("job", "research", pool="training")) == set()
    chat, training = toleration("chat"), toleration("training")
    tolerations = ([], [chat], [training], [toleration("over")], [training, chat], [training, {"operator": "Exists"}])
    for namespace, selected, tolerated, priority, (gpus, resource) in itertools.product(
        ("serving", "research", "late", "default"),
        (None, "chat", "training", "over"),
        tolerations,
        (None, "high", names.SERVING_CLASS, names.MUST_FINISH_CLASS),
        ((0, names.GPU), (1, names.GPU), (1, over.resource)),
    ):
        where = {"nodeSelector": {names.POOL: selected} if selected else {}, "tolerations": tolerated}
        manifest = pod("p", namespace, gpus, resource=resource, priority=priority, **where)
        assert verdict(manifest) != {"broken"}, manifest


def test_a_team_among_thousands_is_told_from_a_namespace_with_a_part_of_its_name(cluster):
    teams = tuple(f"a-research-team-{number}0" for number in range(5000))
    config = AdmissionConfig((CHAT, replace(TRAINING, namespaces=teams)), exempt=frozenset({"kube-system"}))
    for obj in (*limits.priority_classes(()), *rendered(config, ReservedNodes((("chat", ("gpu-0",)),)))):
        cluster.client.create(obj)
    eventually(lambda: not admitted(cluster, pod("p", teams[0], 0, nodeName="gpu-0")))
    eventually(lambda: not admitted(cluster, pod("p", teams[0], pool="chat")))
    for team in (teams[0], teams[999], teams[-1]):
        assert admitted(cluster, pod("p", team, pool="training"))
        assert not admitted(cluster, pod("p", team, pool="training", priority=names.SERVING_CLASS))
    for stranger in ("a-research-team-1", "research-team-10"):
        assert "is not open" in refusal(cluster, pod("p", stranger, pool="training"))


def test_a_group_is_not_seen_in_force_while_its_advice_is_a_revision_behind(cluster):
    chat, training = replace(CHAT, enforced=False), replace(TRAINING, enforced=False)
    before, after = (
        admission.policies(AdmissionConfig(pools, exempt=frozenset({"kube-system"})), ReservedNodes(()))[policy.PODS]
        for pools in ((chat,), (chat, training))
    )

    def answers(objects, wanted):
        for obj in objects:
            cluster.client.apply(obj)
        return eventually(lambda: wanted(probes.answer_of(cluster.client, policy.PODS, "default")))

    answers(before.objects, lambda answer: answer == before.answer)
    refusing = [each for each in after.objects if each["metadata"]["name"] == policy.PODS]
    answers(refusing, lambda answer: answer not in (None, before.answer, after.answer))
    answers(after.objects, lambda answer: answer == after.answer)


@pytest.mark.slow
def test_loading_policies_under_traffic_does_not_crash_the_api_server(cluster):
    """With plain `variables.name`, 1.30 dies within a few loads."""
    cluster.namespace("research")
    config, over = AdmissionConfig((CHAT, TRAINING), exempt=frozenset({"kube-system"})), threading.Event()

    def traffic():
        while not over.is_set():
            with suppress(ApiError):
                cluster.client.create(pod("sneak", "research", pool="chat", nodeName="gpu-0"), dry_run=True)

    with ThreadPoolExecutor(4) as threads:
        try:
            for _ in range(4):
                threads.submit(traffic)
            for number in range(10):
                changed = replace(config, exempt=config.exempt | {f"exempt-{number}"})
                for obj in rendered(changed, ReservedNodes((("chat", ("gpu-0", f"new-{number}")),))):
                    cluster.client.apply(obj)
                eventually(lambda n=number: not admitted(cluster, pod("p", "research", 0, nodeName=f"new-{n}")))
        finally:
            over.set()
    assert "reserved for serving" in refusal(cluster, pod("named", "research", 0, nodeName="new-9"))


@pytest.mark.slow
@pytest.mark.no_mutation
def test_doctor_names_the_policies_that_could_crash_an_older_api_server(cluster):
    def finding():
        checks = json.loads(cluster.bulkhead("doctor", "-o", "json", code=1).stdout)["checks"]
        return next(each for each in checks if each["name"] == "Other policies")

    ours = rendered(
        AdmissionConfig((CHAT, TRAINING), exempt=frozenset({"kube-system"})), ReservedNodes((("chat", ("gpu-0",)),))
    )
    for obj in ours:
        cluster.client.create(obj)
    assert finding()["result"] == "ok"

    plain = {"variables": [{"name": "fine", "expression": "true"}], "validations": [{"expression": "variables.fine"}]}
    cluster.client.create(ours[0] | {"metadata": {"name": "theirs"}, "spec": ours[0]["spec"] | plain})
    assert finding()["result"] == "warn"
    assert "passes through theirs," in finding()["message"]


@pytest.mark.slow
def test_policies_for_5000_long_node_names_and_5000_namespaces_load_and_decide(cluster):
    def node(number):
        return f"gke-production-inference-europe-west4-a3-highgpu-8g-{number:08}-x7kq.c.example-project.internal"

    def namespaces(pool):
        return tuple(f"{'a-team-with-a-long-name-' * 2}{pool}-{number}" for number in range(50))

    pools = tuple(PoolRules(f"pool-{n}", n % 2 == 0, True, names.GPU, namespaces(n)) for n in range(100))
    end = NOW + timedelta(hours=1)
    loans = tuple(
        Loan(f"loan-{n}", namespaces(99)[0], f"borrow-{n}", "pool-0", names.GPU, (node(n * 50),), 8, end, 3600, 60)
        for n in range(100)
    )
    config = AdmissionConfig(pools, loans, exempt=frozenset({"kube-system"}), mutation=cluster.mutation)
    nodes = ReservedNodes(tuple((f"pool-{2 * n}", tuple(map(node, range(n, 5000, 50)))) for n in range(50)))
    for obj in (*limits.priority_classes(()), *rendered(config, nodes)):
        cluster.client.create(obj | {"metadata": {"name": obj["metadata"]["name"]}})

    team = namespaces(99)[-1]
    eventually(lambda: not admitted(cluster, pod("sneak", team, pool="pool-98")))
    for number in (0, 2500, 4999):
        assert "reserved for serving" in refusal(cluster, pod("named", team, 0, nodeName=node(number)))
    assert admitted(cluster, pod("named", team, 0, nodeName=node(5000)))
    assert admitted(cluster, pod("replica", namespaces(98)[-1], 0, nodeName=node(4999)))
    assert admitted(cluster, pod("honest", team, pool="pool-99"))
