"""What admission adds to a trough pod, so that no autoscaler adds a node for it."""

import pytest

from bulkhead.api import names
from bulkhead.render import joining
from bulkhead.render.pod_rules import REQUIRED
from tests.render.test_patches import BY_NAME, SSD
from tests.render.test_policies import pod, server
from tests.render.test_pool_loans import LENT, OWN, POOLS, TO_TRAINING, term, trough

TAKEN = {"key": names.CLASS, "operator": "Exists"}
BY_HAND = {"nodeSelector": {names.POOL: "other"}, "tolerations": [joining.toleration("other")]}
CASES = {
    "a bare pod": (trough("vision"), [term(TAKEN)]),
    "one that is placed by hand": (trough("vision", **BY_HAND), [term(TAKEN)]),
    "terms of its own": (trough("vision", term(SSD), BY_NAME), [term(SSD, TAKEN), BY_NAME | term(TAKEN)]),
    "a pool that borrows": (trough("research"), [term(OWN, TAKEN), term(LENT)]),
}


def admit(manifest, *, karpenter=True):
    answer = server(mutation=True, pools=POOLS, loans=(TO_TRAINING,), karpenter=karpenter).admit(manifest)
    assert not answer.refusals
    return answer.pod


def delay(admitted):
    return admitted["metadata"].get("annotations", {}).get(names.SCALE_UP_DELAY)


@pytest.mark.parametrize(("manifest", "terms"), CASES.values(), ids=CASES)
def test_a_trough_pod_is_hidden_from_both_autoscalers(manifest, terms):
    admitted = admit(manifest)
    assert admitted["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"] == terms
    assert delay(admitted) == delay(admit(manifest, karpenter=False)) == names.NO_SCALE_UP
    assert admit(admitted) == admitted


def test_other_training_may_ask_for_nodes_and_an_authors_delay_is_kept():
    admitted = admit(pod("vision"))
    assert (delay(admitted), admitted["spec"].get("affinity")) == (None, None)
    assert delay(admit(trough("vision", metadata={"annotations": {names.SCALE_UP_DELAY: "1h"}}))) == "1h"
