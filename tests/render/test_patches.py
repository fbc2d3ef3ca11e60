"""The mutations' patches. The stand-in for the API server fails any that Kubernetes 1.37 could not serialise."""

import re
from dataclasses import replace
from itertools import product

import pytest

from bulkhead.api import names
from bulkhead.planner.records.admission import ExclusiveRoom, PoolRules
from bulkhead.render import joining, patch, policy
from bulkhead.render.pod_rules import REQUIRED
from tests.render.api_server import STEP
from tests.render.test_group_placement import RAY_HOST, in_a_group
from tests.render.test_policies import BORROWS, CHAT, LOAN, TRAINING, pod, server, verdict

EVERY_OPTION = {
    "pools": (
        replace(CHAT, overflow="training", stays_for=10, packs_by=names.HALF, fabric_label="fabric"),
        PoolRules("search", True, True, names.GPU, ("search",), packs_by=names.HALF),
        PoolRules("spot", False, True, names.GPU, ("research",)),
        replace(TRAINING, borrows=True),
    ),
    "loans": (replace(LOAN, room=4),),
    "karpenter": True,
    "exclusive_rooms": (ExclusiveRoom("serving", "big", "chat", 2),),
}
SSD = {"key": "disk", "operator": "In", "values": ["ssd"]}
BY_NAME = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["gpu-0"]}]}
PREFERENCE = {"weight": 5, "preference": {"matchExpressions": [SSD]}}
OTHER = {"key": "example.com/other", "operator": "Exists"}
OWN_FIELDS = {
    "nodeSelector": {"zone": "a"},
    "tolerations": [joining.short_stay(300)[0], OTHER, *joining.short_stay(300)],
    "affinity": {
        "nodeAffinity": {
            REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [SSD]}, BY_NAME]},
            joining.PREFERRED: [PREFERENCE],
        }
    },
}
MEMBER = {"schedulingGroup": {"podGroupName": "gang"}}


def test_no_step_of_any_patch_holds_a_struct_of_the_pod():
    """These pods take every step, so a new step fails this test until some pod here takes it."""
    api = server(mutation=True, **EVERY_OPTION)
    labelled = ({"labels": {label: "finetune"}} for label in (names.BORROW, names.MAY_BORROW))
    for namespace, metadata, fields, rank in product(
        ("serving", "search", "research"), ({}, *labelled), ({}, OWN_FIELDS), (None, 5000)
    ):
        api.admit(pod(namespace, metadata=metadata, rank=rank, **fields))
    api.admit(pod("research", rank=5, nodeSelector={names.LOAN: LOAN.id}))
    for fields in ({}, OWN_FIELDS | {"nodeSelector": {names.POOL: "training"}}):
        api.admit(pod("research", priorityClassName=names.TROUGH_CLASS, **fields))
    for gpus, metadata in ((8, in_a_group(1)), (0, in_a_group(0, exclusive=True)), (8, {"labels": RAY_HOST})):
        api.admit(pod("serving", gpus, metadata=metadata))
        api.admit(pod("serving", gpus, metadata=metadata, **OWN_FIELDS))
    api.policies.reverse()  # The API server promises no order.
    api.admit(pod("serving", metadata=in_a_group(1)))
    named_node = {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [BY_NAME]}}}}
    for fields in ({}, named_node):
        api.admit(pod("research", priorityClassName=names.TROUGH_CLASS, nodeSelector={names.POOL: "spot"}, **fields))
    untaken = [
        expression[step.start() :][:90]
        for spec in api.policies
        for expression in (mutation["jsonPatch"]["expression"] for mutation in spec.get("mutations", ()))
        for step in re.finditer(STEP, expression)
        if (spec["policyName"], step.start()) not in api.applied
    ]
    assert [step for step in untaken if "bulkhead.dev~1revision" not in step] == []


@pytest.mark.parametrize(
    "value",
    [
        "variables.tolerations + variables.missing",
        "[variables.tolerations[1]]",
        "variables.spec.nodeSelector",
        "{'values': variables.terms[0][0].values}",
    ],
)
def test_the_stand_in_fails_a_value_that_holds_a_struct_a_map_or_a_list_of_the_pod(value):
    api = server(mutation=True)
    [placement] = (spec for spec in api.policies if spec["policyName"] == policy.PLACEMENT)
    placement["mutations"] = [{"jsonPatch": {"expression": patch.add("/spec/copy", value)}}]
    with pytest.raises(AssertionError, match="cannot serialise"):
        api.admit(pod("serving", **OWN_FIELDS))


def test_a_pods_own_tolerations_and_affinity_stay_beside_what_is_added():
    spec = server(mutation=True, **EVERY_OPTION).admit(pod("serving", **OWN_FIELDS)).pod["spec"]
    assert spec["tolerations"] == [*joining.short_stay(10), OTHER, *map(joining.toleration, ("chat", "training"))]
    either, own = ({"key": names.POOL, "operator": "In", "values": pools} for pools in (["chat", "training"], ["chat"]))
    assert spec["affinity"]["nodeAffinity"] == {
        REQUIRED: {
            "nodeSelectorTerms": [{"matchExpressions": [SSD, either]}, BY_NAME | {"matchExpressions": [either]}]
        },
        joining.PREFERRED: [PREFERENCE, {"weight": 100, "preference": {"matchExpressions": [own]}}],
    }


@pytest.mark.parametrize(
    "changes",
    [{}, EVERY_OPTION, {"nonpreempting": frozenset({"chat"})}],
    ids=["plain", "every option", "nonpreempting"],
)
def test_the_match_condition_passes_over_only_pods_that_the_patches_would_leave_alone(changes):
    api, unconditional = server(mutation=True, **changes), server(mutation=True, **changes)
    for spec in unconditional.policies:
        if spec["policyName"] == policy.PLACEMENT:
            spec["matchConditions"] = []
    for (namespace, pool), name in product(
        (("serving", "chat"), ("serving", "training"), ("research", "training")),
        (*names.SERVING_CLASSES, names.BURST_CLASS, names.TROUGH_CLASS, names.HIGH_BURST_CLASS),
    ):
        for missing in ({}, {"tolerations": []}, {"nodeSelector": {}}):
            manifest = pod(namespace, priorityClassName=name, **joining.to_pool(pool, reserved=False) | missing)
            answer, expected = api.admit(manifest), unconditional.admit(manifest)
            assert answer.pod == expected.pod or (answer.refusals and expected.refusals)


@pytest.mark.parametrize("namespace", ["serving", "research"])
def test_a_placed_pod_is_not_patched_a_second_time(namespace):
    api = server(mutation=True)
    placed = api.admit(pod(namespace)).pod
    [placement] = (spec for spec in api.policies if spec["policyName"] == policy.PLACEMENT)
    placement["mutations"] = [{"jsonPatch": {"expression": patch.add("/spec/again", "true")}}]
    assert "again" in api.admit(pod(namespace)).pod["spec"]
    assert api.admit(placed).pod == placed


MEMBERS = {
    "training": (pod("research", **MEMBER), "training", None),
    "training that ranks too high": (pod("research", rank=5000, **MEMBER), "training", "Give its PodGroup the same"),
    "serving": (pod("serving", rank=5, **MEMBER), "chat", "give the group and its pods"),
    "serving of its class": (pod("serving", priorityClassName=names.SERVING_CLASS, **MEMBER), "chat", None),
    "a borrower": (pod("research", **BORROWS, **MEMBER), "chat", None),
    "a borrower of another class": (
        pod("research", metadata={"labels": {names.BORROW: "finetune"}}, **MEMBER),
        "chat",
        "Give its PodGroup the same",
    ),
    "one that may borrow": (
        pod("research", metadata={"labels": {names.MAY_BORROW: "finetune"}}, **MEMBER),
        "training",
        None,
    ),
}


@pytest.mark.parametrize(("manifest", "pool", "words"), MEMBERS.values(), ids=MEMBERS)
def test_a_member_of_a_pod_group_joins_its_pool_and_keeps_its_priority(manifest, pool, words):
    answer = server(mutation=True, loans=(replace(LOAN, room=4),)).admit(manifest)
    before, after = manifest["spec"], answer.pod["spec"]
    assert all(after.get(key) == before.get(key) for key in ("priority", "priorityClassName", "preemptionPolicy"))
    assert after["nodeSelector"][names.POOL] == pool
    said = verdict(answer) + " ".join(answer.warnings)
    assert words in said if words else not said
