"""What admission does for a loan to a burst pool."""

from dataclasses import replace

import pytest

from bulkhead.api import names
from bulkhead.planner.records.admission import PoolRules
from bulkhead.render import joining
from bulkhead.render.pod_rules import REQUIRED
from tests.render.test_patches import BY_NAME, SSD
from tests.render.test_policies import BLANKET, BORROWS, CHAT, LOAN, TRAINING, TRAINS, pod, server, verdict

POOLS = (
    CHAT,
    PoolRules("other", False, True, names.GPU, ("vision",)),
    PoolRules("spot", False, True, names.GPU, ("both",)),
    replace(TRAINING, namespaces=("research", "both"), borrows=True),
)
TO_TRAINING = replace(LOAN, namespace="vision", burst_pool="training")


def api(*, mutation=True, loans=(TO_TRAINING,)):
    return server(mutation=mutation, pools=POOLS, loans=loans)


def trough(namespace="research", *terms, **fields):
    affinity = {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}} if terms else {}
    return pod(namespace, **{"priorityClassName": names.TROUGH_CLASS} | affinity | fields)


def term(*requirements):
    return {"matchExpressions": list(requirements)}


def pools(*values, operator="In"):
    return {"key": names.POOL, "operator": operator, "values": list(values)}


OWN, LENT = pools("training"), {"key": names.LOAN, "operator": "In", "values": ["training"]}
TERMS = {
    "a bare pod": (trough(), [term(OWN), term(LENT)], ["training"]),
    "one that selects its pool": (trough(**TRAINS), [term(OWN), term(LENT)], ["training"]),
    "a team of two pools": (trough("both"), [term(pools("spot", "training")), term(LENT)], ["spot", "training"]),
    "the same, which selects one": (trough("both", **TRAINS), [term(OWN), term(LENT)], ["training"]),
    "terms of its own": (
        trough("research", term(SSD), BY_NAME),
        [term(SSD, OWN), BY_NAME | term(OWN), term(SSD, LENT), BY_NAME | term(LENT)],
        ["training"],
    ),
    "an affinity for its pool": (trough("research", term(OWN)), [term(OWN, OWN), term(LENT)], ["training"]),
    "terms that were written by hand": (
        trough("research", term(OWN), term(LENT)),
        [term(OWN), term(LENT)],
        ["training"],
    ),
}


@pytest.mark.parametrize(("manifest", "terms", "tolerated"), TERMS.values(), ids=TERMS)
def test_a_trough_pod_accepts_its_pools_lent_nodes_and_tolerates_no_reservation(manifest, terms, tolerated):
    answer = api().admit(manifest)
    spec = answer.pod["spec"]
    assert spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"] == terms
    assert (answer.refusals, spec.get("nodeSelector", {})) == ([], {})
    assert spec["tolerations"] == list(map(joining.toleration, tolerated))
    assert api().admit(answer.pod).pod == answer.pod
    assert api().admit(answer.pod | {"spec": spec | {"tolerations": []}}).pod == answer.pod
    assert not api(mutation=False).admit(answer.pod).refusals


NO_LOAN_TERM = {
    "ordinary training": pod("research"),
    "a team whose pool does not borrow": trough("vision"),
    "one that selects such a pool": trough("both", nodeSelector={names.POOL: "spot"}),
    "one that shuns the pool that borrows": trough("both", term(pools("training", operator="NotIn"))),
    "one that tolerates every taint": trough(tolerations=[BLANKET]),
    "one that names its node": trough(nodeName="burst"),
    "trough work of a serving namespace": trough("serving"),
}


@pytest.mark.parametrize("manifest", NO_LOAN_TERM.values(), ids=NO_LOAN_TERM)
def test_any_other_pod_is_placed_as_if_nothing_were_lent(manifest):
    answer = api().admit(manifest)
    plain = server(mutation=True, pools=tuple(replace(pool, borrows=False) for pool in POOLS), loans=())
    assert answer == plain.admit(manifest)
    assert not answer.refusals


OWN_TOLERATION = [joining.toleration("training")]
REFUSED = {
    "the reservation's toleration": (trough(tolerations=[joining.toleration("chat")]), "not open to"),
    "a loan term and every toleration": (trough("research", term(OWN), term(LENT), tolerations=[BLANKET]), "of every"),
    "a lent node by name": (trough(nodeName="lent", **TRAINS), "reserved for serving"),
    "the loan label as a selector": (trough(nodeSelector={names.LOAN: "training"}), "names no borrow"),
    "the borrow's own namespace, by label": (
        pod("vision", metadata={"labels": {names.BORROW: "finetune"}}),
        "no borrow",
    ),
    "the same, with a borrower's fields": (pod("vision", **BORROWS), "names no borrow"),
}


@pytest.mark.parametrize("mutation", [True, False])
@pytest.mark.parametrize(("manifest", "words"), REFUSED.values(), ids=REFUSED)
def test_no_pod_reaches_a_lent_node_by_itself(manifest, words, mutation):
    assert words in verdict(api(mutation=mutation).admit(manifest))


def test_loan_terms_join_only_a_trough_pod_of_a_pool_that_borrows():
    others = (
        trough("vision", term(LENT), tolerations=[joining.toleration("other")]),
        trough("research", term(LENT), tolerations=OWN_TOLERATION, priorityClassName=names.BURST_CLASS),
    )
    assert all("belongs in the pool" in verdict(api(mutation=False).admit(manifest)) for manifest in others)


def test_only_the_operator_lets_a_waiting_pod_in_and_only_one_with_loan_terms_and_a_deadline():
    def lets_in(waiting, *, is_operator=True, **fields):
        changed = waiting | {"spec": waiting["spec"] | fields | {"tolerations": [joining.toleration("chat")]}}
        return not api().admit(changed, waiting, is_operator=is_operator).refusals

    guest = trough("research", term(OWN), term(LENT))
    assert lets_in(guest, activeDeadlineSeconds=60)
    assert not lets_in(guest)
    assert not lets_in(guest, is_operator=False, activeDeadlineSeconds=60)
    for other in (trough(), trough("stranger", term(LENT)), trough("research", term(LENT), term(SSD))):
        assert not lets_in(other, activeDeadlineSeconds=60)


def test_only_the_pools_teams_are_bound_to_its_lent_nodes():
    def binds(namespace, node):
        binding = {"kind": "Binding", "metadata": {"namespace": namespace}, "target": {"name": node}}
        return not api().admit(binding, resource="pods/binding").refusals

    cases = [("research", "lent"), ("both", "lent"), ("research", "reserved"), ("vision", "lent")]
    assert [binds(*case) for case in cases] == [True, True, False, False]


def test_a_pod_that_was_let_in_cannot_be_deleted_or_evicted_slowly():
    def deletes(manifest, grace, **changes):
        options = {"gracePeriodSeconds": grace}
        return not api(**changes).admit(None, manifest, operation="DELETE", options=options).refusals

    def evicts(namespace, grace):
        body = {
            "kind": "Eviction",
            "metadata": {"namespace": namespace},
            "deleteOptions": {"gracePeriodSeconds": grace},
        }
        return not api().admit(body, resource="pods/eviction").refusals

    waiting = trough("research", term(OWN), term(LENT), tolerations=OWN_TOLERATION)
    let_in = trough("research", term(OWN), term(LENT), tolerations=[*OWN_TOLERATION, joining.toleration("chat")])
    assert [deletes(let_in, 60), deletes(let_in, 61), deletes(waiting, 900)] == [True, False, True]
    assert [deletes(let_in, grace, loans=()) for grace in (30, 31)] == [True, False]
    assert [evicts("both", 60), evicts("both", 61), evicts("vision", 900)] == [True, False, True]
