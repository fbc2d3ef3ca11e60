"""Where admission puts a pod that may borrow, and what an extension changes there."""

from dataclasses import replace
from datetime import timedelta

import pytest

from bulkhead.api import names
from bulkhead.planner.records.admission import PoolRules
from tests.render.test_policies import CHAT, END, GATED, LOAN, TRAINING, TRAINS, pod, server

MAY = {"labels": {names.MAY_BORROW: "finetune"}}
ROOMY = replace(LOAN, room=4)
TWO = [{"name": name, "resources": {"limits": {names.GPU: "3"}}} for name in "ab"]
CASES = {
    "room": (ROOMY, pod("research", 4, metadata=MAY), "chat"),
    "room, and the lines for its burst pool": (ROOMY, pod("research", 4, metadata=MAY, **TRAINS), "chat"),
    "too large": (ROOMY, pod("research", 5, metadata=MAY), "training"),
    "two containers that are too large together": (ROOMY, pod("research", metadata=MAY, containers=TWO), "training"),
    "a full loan": (LOAN, pod("research", metadata=MAY), "training"),
    "another borrow": (replace(ROOMY, borrow="other"), pod("research", metadata=MAY), "training"),
    "another team's loan": (replace(ROOMY, namespace="vision"), pod("research", metadata=MAY), "training"),
    "the loan's last minute": (ROOMY, pod("research", metadata=MAY, at="2027-01-04T13:59:00Z"), "training"),
    "a loan that a dead operator left open": (ROOMY, pod("research", metadata=MAY, at=END), "training"),
    "at a queue's gate": (ROOMY, pod("research", metadata=MAY, **GATED), "training"),
    "no label": (ROOMY, pod("research"), "training"),
}


@pytest.mark.parametrize("order", [1, -1], ids=["loans first", "pools first"])
@pytest.mark.parametrize(("loan", "created", "pool"), CASES.values(), ids=CASES)
def test_it_uses_the_loan_while_that_has_room_and_is_burst_work_otherwise(loan, created, pool, order):
    api = server(mutation=True, loans=(loan,))
    api.policies = api.policies[::order]
    answer = api.admit(created)
    spec = answer.pod["spec"]
    assert (answer.refusals, answer.warnings, spec["nodeSelector"][names.POOL]) == ([], [], pool)
    assert spec["priorityClassName"] == (names.BORROWED_CLASS if pool == "chat" else names.BURST_CLASS)


def test_the_affinity_for_a_teams_burst_pools_does_not_keep_it_off_the_loan():
    api = server(
        mutation=True, loans=(ROOMY,), pools=(CHAT, TRAINING, PoolRules("spot", False, True, names.GPU, ("research",)))
    )
    api.policies.reverse()
    affinity = api.admit(pod("research", metadata=MAY)).pod["spec"]["affinity"]["nodeAffinity"]
    [term] = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert term["matchExpressions"] == [{"key": names.POOL, "operator": "In", "values": ["chat"]}]


@pytest.mark.parametrize("name", ["finetune", "more"])
def test_a_pod_joins_an_extended_loan_by_either_name_and_may_run_until_extendable_to(name):
    loan = replace(LOAN, extensions=("more",), stops_at=LOAN.ends_at + timedelta(hours=4), longest_run=6 * 3600)
    api, labelled = server(mutation=True, loans=(loan,)), {"labels": {names.BORROW: name}}
    answer = api.admit(pod("research", metadata=labelled))
    assert (answer.refusals, answer.pod["spec"]["activeDeadlineSeconds"]) == ([], 6 * 3600)
    assert api.admit(pod("research", metadata=labelled, at=END)).refusals
