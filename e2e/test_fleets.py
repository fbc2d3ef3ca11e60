"""Real fleets."""

import pytest

from bulkhead.api import names
from bulkhead.sandbox.nodes_file import read_nodes
from e2e.harness import burst_pool, consistently, reservation, workload
from e2e.harness.state import settled

pytestmark = pytest.mark.slow


@pytest.mark.own_sandbox(nodes=0)
def test_the_alibaba_fleet_splits_and_then_causes_no_writes(shared_data, cluster, sandbox):
    fleet = read_nodes(shared_data / "alibaba-openb-2023" / "openb_node_list_gpu_node.csv")
    sandbox.add_nodes(fleet)
    chat = reservation("chat", workload(replicas=100, gpus=4), nodes={"products": ["G2"]})
    cluster.partition(chat, burst_pool(), timeout=200)

    reserved = cluster.get(chat)["status"]
    assert (len(reserved["nodes"]), len(reserved["spareNodes"]), reserved["gpus"]) == (51, 1, 408)
    products = {each["metadata"]["name"]: each["metadata"]["labels"][names.GPU_PRODUCT] for each in fleet}
    assert {products[name] for name in reserved["nodes"]} == {"G2"}
    cluster.until(
        burst_pool(), lambda live: (live["status"]["nodeCount"], live["status"]["gpus"]) == (1162, 6212 - 408)
    )
    before = settled(cluster)
    consistently(lambda: len(cluster.writes()) == before, seconds=3)
    assert sum(each.resource == "nodes" and each.code == 200 for each in cluster.writes()) == 1213


@pytest.mark.fleet(0)
def test_nodes_in_mixed_mig_count_for_the_resources_that_they_have(shared_data, cluster, sandbox):
    for path in (shared_data / "nodes-runai").glob("*.yaml"):
        [each] = read_nodes(path)
        each["metadata"]["name"] = path.stem.replace("_", "-")  # three of them are one machine, set up three ways
        sandbox.add_nodes([each])
    pools = {
        "nvidia.com/gpu": (["t4-x2"], 2),
        "nvidia.com/mig-1g.5gb": (["a100-mig-3-instances", "a100-mig-4-instances"], 5),
        "nvidia.com/mig-7g.40gb": (["a100-mig-7g"], 1),
    }
    for number, (resource, wanted) in enumerate(pools.items()):
        status = cluster.partition(burst_pool(f"pool-{number}", nodes={"resource": resource}))["status"]
        assert (status["nodes"], status["gpus"]) == wanted
