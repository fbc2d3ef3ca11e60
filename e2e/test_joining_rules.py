"""The joining rules exist in CEL, for the API server, and in Python, for `bulkhead plan`. Seeded pods hold them equal.

The same pods hold the unit tier's stand-in for the API server to the patches that the real one applies.
"""

import random
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from bulkhead.api import names
from bulkhead.diagnose.plan.admission import Admission
from bulkhead.kube.client.rest import ApiError
from bulkhead.kube.parse import workloads
from bulkhead.planner.records.admission import AdmissionConfig, Loan, PoolRules, ReservedNodes
from bulkhead.render import joining
from bulkhead.render.pod_rules import REQUIRED
from e2e.harness import job, pod, priority_class
from e2e.harness.policies import EXEMPT, enforce
from tests.render.api_server import ApiServer

pytestmark = [pytest.mark.every_version, pytest.mark.no_operator]

PODS = 400
NOW = datetime.now(UTC).replace(microsecond=0)
DAY = timedelta(days=1)
MIG, NPU, BACKED = "nvidia.com/mig-1g.10gb", "example.com/npu", "example.com/gpu"
CLASSES = [priority_class("urgent", 5000), priority_class("usual", 10), priority_class("lowly", -1)]
CLASSES += [priority_class("patient", 5000, preemptionPolicy="Never"), priority_class("top", 2_000_000)]
POOLS = (
    PoolRules("chat", True, True, names.GPU, ("serving", "two-models"), other_resources=(MIG,)),
    PoolRules("claimed", False, True, names.device_resource("gpu.example.com"), ("dra",), other_resources=(BACKED,)),
    PoolRules("ended", False, True, names.GPU, ("late", "two-pools"), ends_at=NOW - DAY),
    PoolRules("npus", False, True, NPU, ("two-pools",)),
    PoolRules("rented", False, True, names.GPU, ("bursts", "rents"), on_demand=True),
    PoolRules("search", True, True, names.GPU, ("search", "two-models")),
    PoolRules("training", False, True, names.GPU, ("research", "two-pools", "bursts"), other_resources=(MIG,)),
)
NAMESPACES = sorted({"stranger", *(namespace for pool in POOLS for namespace in pool.namespaces)})
POOL_OF = {"reserved": "chat", "lent": "chat", "shared": "chat", "burst": "training", "outside": None}
LOAN = Loan("id", "research", "finetune", "chat", names.GPU, ("lent",), 8, NOW + DAY, 3600, 60)
POOL_LOAN = replace(LOAN, id="pools", borrow="standing", nodes=("shared",), burst_pool="training")


def some_config(rng):
    pools = {pool.name: replace(pool, enforced=pool.name == "chat" or rng.random() < 0.8) for pool in POOLS}
    overflow = rng.choice([None, "training", "training", "rented", "ended"])
    options = {"stays_for": rng.choice([None, 10]), "packs_by": rng.choice([None, names.HALF])}
    pools["chat"] = replace(pools["chat"], overflow=overflow, **options)
    for name in ("ended", "npus", "training"):
        pools[name] = replace(pools[name], borrows=pools[name].enforced and rng.random() < 0.7)
    return AdmissionConfig(
        tuple(pools.values()),
        (LOAN, POOL_LOAN),
        closed=frozenset({"ended"}),
        full=frozenset({"chat"} if overflow and rng.random() < 0.3 else ()),
        nonpreempting=frozenset(rng.choice([(), (), ("chat",), ("search",)])),
        node_labels=(("chat", names.GPU_PRODUCT, ("H100",)), ("search", names.GPU_PRODUCT, ("L4", "T4"))),
        outside_resources=frozenset(rng.choice([(), (MIG,)])),
    )


def some_pod(rng, minor):
    """Each field is usually absent, so that most pods break one rule at most. It has none that 1.`minor` lacks."""
    namespace = rng.choice([*NAMESPACES, "serving", "research"])
    own = [pool for pool in POOLS if namespace in pool.namespaces] or POOLS

    def sometimes(chance, *choices):
        return rng.choice(choices) if rng.random() < chance else None

    def a_pool():
        return rng.choice(own if rng.random() < 0.7 else POOLS).name

    def several(make):
        return [make() for _ in range(rng.choice([1, 1, 2]))]

    def toleration():
        effect = sometimes(0.5, "NoSchedule", "NoExecute", "PreferNoSchedule")
        named = {"key": names.POOL, "value": a_pool()}
        outage = {"key": rng.choice(names.OUTAGE_TAINTS), "operator": "Exists"}
        odd = rng.choice([named, {"operator": "Exists"}, {"key": names.POOL, "operator": "Exists"}, outage])
        stay = joining.short_stay(rng.choice([3, 600]))[0]
        return rng.choice([joining.toleration(a_pool()), stay, odd | ({"effect": effect} if effect else {})])

    def requirement():
        key, operator, *values = rng.choice(
            [
                (names.POOL, rng.choice(["In", "In", "NotIn"]), *several(a_pool)),
                (rng.choice([names.POOL, names.LOAN]), "In", *several(a_pool)),
                (names.GPU_PRODUCT, rng.choice(["In", "NotIn"]), *several(lambda: rng.choice(["H100", "L4", "T4"]))),
                rng.choice([(names.CLASS, "DoesNotExist"), (names.CLASS, "NotIn", names.INFERENCE), ("a", "Exists")]),
            ]
        )
        return {"key": key, "operator": operator, "values": values}

    def term():
        by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["burst"]}]}
        return sometimes(0.1, by_name) or {"matchExpressions": several(requirement)}

    required = {REQUIRED: {"nodeSelectorTerms": several(term)}}
    preferred = {joining.PREFERRED: [{"weight": 5, "preference": term()}]}
    claim = {"name": "gpu", "resourceClaimName": "gpu"}
    selector = {
        names.POOL: sometimes(0.2, a_pool()),
        names.GPU_PRODUCT: sometimes(0.15, "H100", "L4"),
        names.LOAN: sometimes(0.04, LOAN.id, "gone", POOL_LOAN.id, "training"),
    }
    spec = {
        "pool": sometimes(0.25, a_pool()),
        "priority": sometimes(0.2, names.TROUGH_CLASS)
        or sometimes(0.4, *names.PRIORITIES, *(obj["metadata"]["name"] for obj in CLASSES)),
        "labels": sometimes(0.08, {names.BORROW: LOAN.borrow}, {names.BORROW: POOL_LOAN.borrow}),
        "nodeSelector": {key: value for key, value in selector.items() if value},
        "tolerations": sometimes(0.4, several(toleration)),
        "affinity": sometimes(0.3, {}, *({"nodeAffinity": own} for own in (required, preferred, required | preferred))),
        "resourceClaims": sometimes((0.5 if namespace == "dra" else 0.05) * (minor >= 34), [claim]),
        "schedulingGroup": sometimes(0.1 * (minor >= 36), {"podGroupName": "gang"}),
    }
    spec |= (
        sometimes(0.2, {"schedulingGates": [{"name": "example.com/queue"}]}, {"nodeName": rng.choice([*POOL_OF])}) or {}
    )
    if rng.random() < (0.3 if namespace == LOAN.namespace else 0.02):
        fields = joining.to_loan("chat", LOAN.id, grace=rng.choice([5, 60, 61]), deadline=rng.choice([3600, 3601]))
        fields["priority"] = fields.pop("priorityClassName")
        spec |= {key: value for key, value in fields.items() if rng.random() < 0.85}
    resource = sometimes(0.25, MIG, NPU, BACKED, "example.com/nic") or names.GPU
    fields = {key: value for key, value in spec.items() if value is not None}
    manifest = pod(
        "p", namespace, rng.choice([0, 1, 1, 1]), resource=resource, automountServiceAccountToken=False, **fields
    )
    if rng.random() < 0.1:  # A helper with no GPU that ranks with serving.
        manifest["spec"] |= {"priorityClassName": "top"} | (
            sometimes(0.6, {"tolerations": [{"operator": "Exists"}]}) or {}
        )
        manifest["spec"]["containers"][0]["resources"] = {"requests": {"cpu": rng.choice(["2", "2001m"])}}
    if rng.random() < 0.1:
        container = manifest["spec"]["containers"][0]
        manifest["spec"] |= {"initContainers": [container], "containers": [container | {"name": "b", "resources": {}}]}
    return manifest


def placement(workload):
    """What `plan` reads of a mutated pod."""
    record = workload.pod
    tolerated = {toleration.value for toleration in record.tolerations if toleration.key == names.POOL}
    return record.pool, record.loan, workload.priority, tolerated, workload.affinity


def as_workload(manifest):
    metadata = {"labels": {}, "annotations": {}} | manifest["metadata"]
    [workload] = workloads.workloads_of([job(manifest | {"metadata": metadata}), *CLASSES])
    return workload


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
def test_cel_and_python_refuse_the_same_pods_and_place_the_others_alike(cluster, seed):
    rng, nodes = random.Random(seed), ReservedNodes((("chat", ("lent", "reserved", "shared")),))
    cluster.namespace(*NAMESPACES)
    cluster.apply(*CLASSES)
    config = some_config(rng)
    in_force = {pool.name for pool in config.pools if pool.enforced}
    nodes = replace(nodes, unclaimed=tuple(name for name, pool in POOL_OF.items() if pool not in in_force))
    config = enforce(cluster, config, nodes, mutation=seed % 3 != 2)
    python, stand_in = Admission(config, POOL_OF, NOW), ApiServer(config, nodes)
    outcomes, disagreements = Counter(), []
    for _ in range(PODS):
        manifest = some_pod(rng, cluster.sandbox.release.minor)
        foretold = python.refusal(as_workload(manifest))
        try:
            created = cluster.client.create(manifest, dry_run=True)
        except ApiError as error:
            if "ValidatingAdmissionPolicy" not in str(error) or "resulted in error" in str(error):
                raise
            outcomes["refused"] += 1
            if not foretold:
                disagreements.append((manifest, str(error)))
            continue
        outcomes["admitted"] += 1
        if foretold or placement(python.mutated(as_workload(manifest))) != placement(as_workload(created)):
            disagreements.append((manifest, foretold or created["spec"]))
        if config.mutation and "schedulingGroup" not in manifest["spec"]:
            defaulted = cluster.client.create(_in(EXEMPT, manifest), dry_run=True)
            assert stand_in.admit(_in(manifest["metadata"]["namespace"], defaulted)).pod["spec"] == created["spec"]
    assert not disagreements, "\n\n".join(f"{manifest}\n{outcome}" for manifest, outcome in disagreements[:5])
    assert min(outcomes["refused"], outcomes["admitted"]) > PODS / 5


def _in(namespace, manifest):
    return manifest | {"metadata": manifest["metadata"] | {"namespace": namespace}}
