"""An on-demand pool does not raise a team's limit in its usual pool."""

import pytest

from bulkhead.api import names
from tests.planner.builders import burst_pool, fleet, team, training
from tests.planner.test_on_demand import OWN, RENTED, waits
from tests.planner.world import World


def roomy(must_finish=0, **snapshot):
    """The team may have one of the three nodes of its usual pool, and rent two."""
    nodes = fleet(3) + fleet(2, prefix="rented", product="B200")
    pools = burst_pool(team(gpus=8, must_finish=must_finish), **OWN), burst_pool(team(gpus=16, must_finish=8), **RENTED)
    return World(nodes, *pools, **snapshot)


def quota(world, name=names.BURST_CLASS):
    return world.quota("research", name)[f"requests.{names.GPU}"]


@pytest.mark.parametrize("mutation", [None, "v1"])
def test_it_adds_to_the_quota_only_while_admission_is_seen_to_withhold_the_usual_pool(mutation):
    world = roomy(mutation=mutation)
    assert (quota(world), quota(world, names.MUST_FINISH_CLASS), world.admission.at_limit) == (8, 0, set())
    world.policies_load = False
    assert quota(world.add(waits("first"))) == 8
    world.policies_load = True
    assert (quota(world.settle()), world.admission.at_limit) == (24, {("research", "training")})

    world.put_deletion("first")
    world.step()
    assert (quota(world), world.admission.at_limit) == (8, {("research", "training")})
    assert world.settle().admission.at_limit == set()


def test_pods_past_the_usual_limit_wait_for_room_within_it_or_for_the_pool_to_open():
    world = roomy(mutation="v1").add(waits("first"))
    world.add(waits("second", tolerations=()), waits("third", tolerations=())).wait("5m")
    assert [pod.node for pod in world.pods.values()] == ["gpu-0", "", ""]
    assert [pod.node for pod in world.delete("first").pods.values()] == ["gpu-0", ""]
    assert [pod.node for pod in world.wait("5m").pods.values()] == ["gpu-0", "rented-0"]
    assert (quota(world.delete("second")), quota(world, names.MUST_FINISH_CLASS)) == (16, 8)


def test_must_finish_work_displaces_trough_work_within_the_usual_limit():
    world = roomy(must_finish=8, mutation="v1").add(training("filler", priority_class=names.TROUGH_CLASS))
    assert list(world.add(training("urgent", priority_class=names.MUST_FINISH_CLASS)).evictions()) == ["filler"]
