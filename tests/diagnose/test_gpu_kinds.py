from bulkhead.api import names
from bulkhead.diagnose.gpu_kinds import lesser_gpus
from bulkhead.scheduling.model import Constraints
from bulkhead.scheduling.selectors import Requirement
from tests.planner.builders import fleet, node, reservation, serving, workload
from tests.planner.world import World


def found(world):
    return [finding.message for finding in lesser_gpus(world.plan.cluster)]


def test_only_slices_that_no_label_admits_to_are_reported():
    one_card = {f"{names.GPU}.count": "1"}
    hidden, labelled = node("hidden", 12, "A10G", labels=one_card), node("labelled", 12, "T4-SHARED", labels=one_card)
    [message] = found(World(fleet(3), hidden, labelled, reservation()))
    assert "does not count hidden (A10G, shared 12 ways)" in message
    assert found(World(fleet(3), hidden, reservation(nodes={"products": ["H100"]}))) == []


def test_a_lesser_node_is_reported_unless_the_pods_keep_off_it():
    nodes = node("a", product="A100-80GB"), node("b", product="A100-40GB"), reservation(workload(1, 8))
    [message] = found(World(*nodes).add(serving("chat-0", 8, "a")))
    assert "holds b (A100-40GB with 40 GiB), which is no spare for serving/chat" in message
    choosy = Constraints(node_affinity=(((Requirement(names.GPU_PRODUCT, "In", ("A100-80GB",)),),),))
    assert found(World(*nodes).add(serving("chat-0", 8, "a", constraints=choosy))) == []
