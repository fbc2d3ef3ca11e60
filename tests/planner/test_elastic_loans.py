"""Loans that shrink and grow with serving, and loans to a burst pool's trough work."""

from datetime import timedelta

import pytest

from bulkhead.api import names
from bulkhead.cli import team as team_status
from bulkhead.diagnose.team import TeamView
from bulkhead.planner.records.actions import Recreate
from bulkhead.planner.records.evictions import Cause
from tests.planner.builders import (
    ANY_TAINT,
    MONDAY_NOON,
    borrow,
    borrower,
    burst_pool,
    fleet,
    lending,
    pod,
    reservation,
    serving,
    team,
    tolerating,
    training,
    trough,
    window,
    workload,
)
from tests.planner.world import World

HOUR = timedelta(hours=1)
TERMS = lending(maxGpus=64, toPools=["training"], maxRepeat="720h")


def lender(terms=TERMS, mutation="v1", **spec):
    """chat has gpu-0 to gpu-3, the spare gpu-4, and a replica on gpu-0. training has gpu-5, which is full."""
    chat = reservation(workload(4, 8), lending=terms, **spec)
    world = World(fleet(6), chat, burst_pool(team(gpus=128)), mutation=mutation)
    return world.add(serving("chat-0"), training("job")).wait("1m")


def at_work(**spec):
    """A loan of gpu-1 to gpu-3, whose pods hold 8, 2 and 4 GPUs there."""
    world = lender()
    loan = world.lend(borrow(gpus=24, **spec))
    return world.add([borrower(f"tune-{n}", loan, gpus, on=f"gpu-{n}") for n, gpus in ((1, 8), (2, 2), (3, 4))])


def for_the_pool(world=None, **spec):
    world = world or lender()
    world.lend(borrow("fill", names.DEFAULT_NAMESPACE, **{"gpus": 64, "minGpus": 0, "burstPool": "training"} | spec))
    return world


def test_one_more_replica_recalls_the_cheapest_node_and_the_loan_grows_back():
    world = at_work().add(serving("chat-1"))
    expiry = world.status().expires_at
    assert (world.evictions(), world.lent()) == ({"tune-2": Cause.RECLAIM}, ["gpu-1", "gpu-3"])
    assert "Giving back gpu-2" in world.says("finetune")
    assert world.says("chat", "FailoverReady").endswith("on their way back: gpu-2.")

    status = world.wait("30s").status()
    assert (status.phase, status.nodes, status.gpus, status.used_gpus) == ("Active", ("gpu-1", "gpu-3"), 16, 12)
    assert (world.status("chat").spare_nodes, world.status("chat").borrowed_gpus) == (("gpu-2",), 12)

    assert len(world.delete("chat-1").wait("119s").lent()) == 2
    assert (len(world.wait("1s").lent()), world.status().expires_at) == (3, expiry)
    [record] = world.wait("2h").status().loans
    held = (record.returned_at - record.started_at).total_seconds()
    assert (record.gpus, record.gpu_seconds) == (24, 24 * held - 8 * 120)


def test_a_node_that_no_borrower_uses_goes_back_first():
    assert at_work().delete("tune-3").add(serving("chat-1")).wait("1m").evicted == []


def test_a_gang_is_spared_and_then_stopped_once():
    world = lender()
    loan = world.lend(borrow(gpus=24))
    world.add([borrower(f"gang-{n}", loan, 5, on=f"gpu-{n}", gang="Job/gang") for n in (1, 2)])
    world.add(borrower("alone", loan, 8, on="gpu-3"), serving("chat-1"))
    assert list(world.evictions()) == ["alone"]


@pytest.mark.parametrize(("least", "phase"), [(None, "Finished"), (8, "Finished"), (0, "Active")])
def test_a_loan_ends_early_only_with_no_node_left_and_a_minimum(least, phase):
    world = at_work(minGpus=least)
    for number in (1, 2):
        assert world.add(serving(f"chat-{number}")).wait("1m").status().phase == "Active"
    assert (world.add(serving("chat-3")).wait("1m").status().phase, world.lent()) == (phase, [])


def test_a_loan_starts_at_its_minimum_and_grows_as_nodes_fall_idle():
    world = lender().add(serving("chat-1"), serving("chat-2"))
    assert world.lend(borrow("greedy", gpus=24, minGpus=16)).status.phase == "Approved"
    assert world.revoke("greedy").lend(borrow(gpus=24, minGpus=8)).status.gpus == 8
    assert world.quota("research", names.BORROWED_CLASS) == {"requests.nvidia.com/gpu": 24}
    assert world.delete("chat-0", "chat-1", "chat-2").wait("2m").status().gpus == 24


def test_load_that_hovers_at_a_nodes_edge_stops_work_once():
    world = at_work()
    for _ in range(20):
        world.add(serving("chat-1")).wait("50s").delete("chat-1").wait("110s")
    assert (len(world.evicted), len(world.lent())) == (1, 2)


def test_a_recalled_node_whose_pod_does_not_go_is_overdue_while_the_loan_goes_on():
    world = at_work()
    world.stuck.add("tune-2")
    world.add(serving("chat-1")).wait("63s")
    assert (world.status().phase, world.condition("finetune", "Overdue").status) == ("Active", "True")
    assert world.delete("tune-2").condition("finetune", "Overdue") is None


def test_by_the_start_of_a_schedule_nothing_is_lent_and_afterwards_it_is_again():
    start = MONDAY_NOON + HOUR
    launch = {"name": "launch", "startsAt": start, "endsAt": start + HOUR, "workloads": [workload(4, 8, "model-4x8")]}
    world = for_the_pool(lender(schedule=[launch]), duration="8h").add([trough(f"t-{n}", grace=60) for n in range(3)])
    assert world.until(start - timedelta(seconds=63)).evicted == []
    assert (world.until(start).status("fill").nodes, set(world.pods)) == ((), {"chat-0", "job"})
    assert (world.wait("1h").lent(), len(world.wait("2m").lent())) == ([], 3)


def test_a_pools_trough_pods_are_let_in_as_far_as_they_fit_and_each_gets_the_loans_deadline():
    world = for_the_pool().add([trough(f"t-{n}", 4) for n in range(8)])

    there = [pod for pod in world.pods.values() if pod.node in world.lent()]
    assert (len(there), {pod.deadline for pod in there}, world.status("fill").used_gpus) == (6, {7200}, 24)
    assert [pod.deadline for pod in world.pods.values() if not pod.node] == [None, None]
    assert (world.wait("1h").evicted, world.status("chat").spare_nodes) == ([], ("gpu-4",))

    assert len(world.add(serving("chat-1")).evicted) == 2
    assert len(world.wait("1h").evicted) == 6
    assert (world.status("fill").reason, world.lent()) == ("Expired", [])


NOT_LET_IN = {
    "ordinary training": lambda: training("it", owner_kind="Job"),
    "a longer grace period than reclaimWithin": lambda: trough("it", grace=61),
    "a pod that selects its pool and has no owner": lambda: training("it", priority_class=names.TROUGH_CLASS),
    "a pod that tolerates every taint": lambda: training(
        "it", priority_class=names.TROUGH_CLASS, tolerations=ANY_TAINT
    ),
    "a pod that no lent node could run": lambda: trough("it", 16),
}


@pytest.mark.parametrize("make", NOT_LET_IN.values(), ids=NOT_LET_IN)
def test_a_loan_to_a_pool_is_not_for(make):
    world = for_the_pool(lender().add(make()).wait("1m")).wait("1m")
    assert (world.pod_changes, world.pods["it"].node) == ([], "")


def test_a_job_s_pod_from_before_the_pool_could_borrow_is_created_again():
    old = training("old", priority_class=names.TROUGH_CLASS, owner_kind="Job")
    world = for_the_pool(lender().add(old).wait("1m"))
    assert [type(change) for change in world.pod_changes] == [Recreate]


def test_other_work_on_a_node_that_is_lent_to_the_pool_is_an_intruder():
    world = for_the_pool().add(training("sneak", on="gpu-1"))
    assert world.evictions() == {"sneak": Cause.INTRUDER}


def test_a_teams_borrow_takes_what_it_needs_from_the_pools_loan():
    world = for_the_pool().add([trough(f"t-{n}") for n in range(3)]).add(borrow())
    assert "trough work would be evicted" in world.status().offer.message
    assert world.evicted == []

    world.decide().wait("10m")
    assert (world.status().gpus, world.status("fill").gpus, len(world.evicted)) == (8, 16, 1)


WAITS = {
    "in Warn mode": ({"mode": "Warn"}, "is in Warn mode"),
    "without mutating policies": ({"mutation": None}, "needs mutating admission policies"),
}


@pytest.mark.parametrize(("cluster", "why"), WAITS.values(), ids=WAITS)
def test_a_borrow_for_a_pool_waits(cluster, why):
    world = for_the_pool(lender(**cluster))
    assert (world.status("fill").phase, why in world.says("fill")) == ("Approved", True)


def test_a_borrow_for_a_pool_that_is_not_listed_is_refused():
    assert "see its spec.lending.toPools" in for_the_pool(lender(lending())).says("fill")


def test_a_standing_borrow_needs_no_windows_and_still_ends():
    world = for_the_pool(repeatUntil=MONDAY_NOON + 5 * HOUR).wait("10h")
    assert ([loan.reason for loan in world.status("fill").loans], world.lent()) == (["Expired"] * 3, [])
    assert world.status("fill").phase == "Finished"


def test_a_node_that_the_reservation_no_longer_needs_goes_back_once_its_trough_work_has_ended():
    world = for_the_pool().add([trough(f"t-{n}") for n in range(3)]).edit("chat", workloads=[workload(3, 8)])
    [surplus] = set(world.lent()) - {name for name in world.lent() if world.managed(name).autoscaler_annotations}
    [last] = [pod.name for pod in world.pods.values() if pod.node == surplus]

    world.wait("10m").delete(last).wait("10s")
    assert (world.managed(surplus).pool, world.evicted) == ("training", [])


def test_a_converged_loan_gets_no_writes():
    world = for_the_pool().add([trough(f"t-{n}") for n in range(5)]).wait("1m")
    world.writes = 0
    assert world.wait("1h").writes == 0


@pytest.mark.parametrize("to", [["research"], []])
def test_a_team_is_offered_what_its_pool_has_on_loan_and_no_second_loan_for_the_pool(to, capsys):
    world = for_the_pool(lender(TERMS | {"to": to})).wait("1m")
    [summary] = [quota.summary for quota in world.plan.quotas if quota.summary]
    team_status.show(TeamView("research", summary, {}, (), ()), world.now)

    shown = " ".join(capsys.readouterr().out.split())
    assert f"the borrow {names.DEFAULT_NAMESPACE}/fill is Active" in shown
    assert "--burst-pool" not in shown
    assert ("From chat: 24 GPUs now" in shown, "--gpus 24 --duration" in shown) == (bool(to), bool(to))


@pytest.mark.parametrize("fault", [{"ready": False}, {"cordoned": True}, {"allocatable": {names.GPU: 7}}], ids=str)
def test_borrowers_outlast_a_blip_of_their_node_and_not_an_outage(fault):
    world = at_work().change("gpu-2", **fault).wait("10s")
    assert (world.evictions(), world.status().recalls) == ({}, ())
    assert world.wait("1h").evictions() == {"tune-2": Cause.RECLAIM}
    assert "The lent node gpu-2 is out" in world.evicted[0].message


@pytest.mark.parametrize("least", [0, 8, 16])
def test_a_team_takes_all_its_gpus_from_a_pool_and_grows_back_first(least):
    world = for_the_pool(duration="4h").add([trough(f"sweep-{n}") for n in range(3)])
    world.add(borrow(gpus=16, minGpus=least))
    assert world.status().offer.gpus == 16
    world.decide().wait("5m")
    assert (world.status().gpus, world.status("fill").gpus, len(world.evicted)) == (16, 8, 2)

    world.add(serving("chat-1")).wait("5m")
    assert (world.status().gpus, world.status("fill").gpus) == (16, 0)
    world.add(serving("chat-2")).wait("5m").delete("chat-2").wait("5m")
    assert (world.status().gpus, world.status("fill").gpus) == (16, 0)


def test_a_pool_leaves_a_team_the_nodes_on_which_it_is_to_resume():
    world = for_the_pool(lender(TERMS | {"windows": [window("00:00", "23:00")], "maxDuration": "10h"}), duration="10h")
    world.lend(borrow(duration="10h", repeatUntil=MONDAY_NOON + 100 * HOUR))
    for _ in range(2):
        world.add([serving(f"chat-{n}") for n in (1, 2, 3)]).wait("3m").delete("chat-1", "chat-2", "chat-3").wait("10m")
    world.writes = 0
    assert (world.wait("1h").writes, world.status().gpus, world.status("fill").gpus) == (0, 8, 16)


def test_nothing_is_lent_to_a_pool_until_serving_can_preempt():
    world = lender().add(serving("old", on="gpu-1", priority=0, priority_class="")).wait("1m")
    world.add(borrow()).add(borrow("fill", names.DEFAULT_NAMESPACE, gpus=64, minGpus=0, burstPool="training"))
    assert "Serving cannot preempt" in world.status().offer.message
    assert world.decide(name="fill").wait("10m").status("fill").gpus == 0
    assert "kubectl rollout restart" in world.says("fill")
    assert world.delete("old").wait("5m").status("fill").gpus == 24


SLIPPED_IN = {
    "its pool's loan": (for_the_pool, "research", ["it"]),
    "its team's loan": (lambda world: world.lend(borrow()), "research", ["it"]),
    "no loan": (lambda _: None, "research", []),
    "another's loan": (for_the_pool, "stranger", []),
}


@pytest.mark.parametrize("reaches", [{"tolerations": ANY_TAINT}, {"pool": "chat", "tolerations": tolerating("chat")}])
@pytest.mark.parametrize(("lend", "namespace", "deleted"), SLIPPED_IN.values(), ids=SLIPPED_IN)
def test_a_pod_that_got_past_admission_does_not_wait_for_a_loan_to_let_it_land(lend, namespace, deleted, reaches):
    world = lender().add(pod("it", namespace, 16, **reaches)).wait("1m")
    lend(world)
    assert [change.pod.name for change in world.wait("1m").pod_changes if isinstance(change, Recreate)] == deleted
