import re
from io import StringIO

import pytest
from rich.console import Console

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.cli import node_map, team
from bulkhead.diagnose.status import overview
from bulkhead.diagnose.team import team_view
from bulkhead.kube.client import kinds
from bulkhead.render import limits
from e2e.harness.builders import pod as raw_pod
from tests.planner import test_rejections as rejections
from tests.planner import test_renewal as renewal
from tests.planner import test_serving_ready as serving_ready
from tests.planner.builders import (
    NO_FAILOVER,
    autoscaler,
    borrow,
    borrower,
    burst_pool,
    deployment,
    discovering,
    fleet,
    lending,
    node,
    replicas,
    reservation,
    serving,
    training,
    workload,
)
from tests.planner.world import World


@pytest.fixture
def draw(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def drawn(world, **options):
        node_map.show(overview(world.snapshot(), world.now), world.now, **options)
        return capsys.readouterr().out

    return drawn


@pytest.fixture
def busy():
    world = World(fleet(8), reservation(workload(6, 4), lending=lending()), burst_pool())
    world.add(*(serving(f"model-{n}", 4) for n in range(3)), training("job-0", 8), training("job-1", 3))
    world.lend(borrow())
    return world.change("gpu-7", ready=False).add(training("job-2", 8), training("job-3", 8))


def test_a_small_fleet_has_a_mark_for_each_gpu_and_needs_no_colour(busy, draw):
    assert draw(busy).splitlines() == [
        "chat (reservation)  4 nodes, 32 GPUs: 12 serving, 8 lent and unused, 8 spare, 4 idle",
        "  Ready",
        "  FailoverReady: Would absorb the loss of 1 node.",
        "  ServingReady",
        "  serving/pods  3 of 3 ready  6 reserved",
        "  gpu-0  SSSSSSSS  8 serving",
        "  gpu-1  SSSS....  4 serving, 4 idle",
        "  gpu-2  llllllll  8 lent and unused (to research/finetune)",
        "  gpu-3  ++++++++  8 spare",
        "",
        "training (burst pool)  4 nodes, 32 GPUs: 19 training, 5 idle, 8 unavailable; 8 more wanted by 1 pod",
        "  Ready",
        "  gpu-4  TTTTTTTT  8 training",
        "  gpu-5  TTT.....  3 training, 5 idle",
        "  gpu-6  TTTTTTTT  8 training",
        "  gpu-7  XXXXXXXX  8 unavailable (NotReady)",
        "",
        "Borrows",
        "  research/finetune  Active  8 GPUs of chat, 0 in use, asked by alice, approved by bob, 2h left",
        "    Has 8 GPUs on gpu-2 until 2027-01-04T14:00:00Z.",
        "",
        "Each mark is a GPU:  S serving  T training  L lent  l lent and unused  + spare  . idle  X unavailable",
        "",
        "Needs attention: 1 node out of service or short of GPUs",
    ]


def test_json_counts_each_gpu_once(busy):
    found = overview(busy.snapshot(), busy.now).to_json()
    chat, _ = found["pools"]

    assert chat["gpus"] == {"serving": 12, "spare": 8, "idle": 4, "lent": 8, "training": 0, "unavailable": 0}
    assert [sum(node["gpus"].values()) for pool in found["pools"] for node in pool["nodes"]] == [8] * 8
    assert [(each["name"], each["status"]["phase"]) for each in found["borrows"]] == [("finetune", "Active")]


def test_a_thousand_nodes_fit_on_a_screen_and_the_odd_ones_are_named(draw):
    world = World(fleet(1000), reservation(workload(100, 8)), burst_pool())
    chat, rest = world.held("chat"), world.held("training")
    working = [name for name in chat if name not in world.status("chat").spare_nodes]
    world.put(*(serving(f"model-{n}", 8, name) for n, name in enumerate(working[:70])))
    world.put(*(training(f"job-{n}", 8 if n < 500 else 2, name) for n, name in enumerate(rest[:600])))
    text = draw(world.change(rest[-1], ready=False))

    assert [line for line in text.splitlines() if re.search(r"\d nodes? ", line) and line[0] == " "] == [
        "  SSSSSSSS  70 nodes  560 serving",
        f"  ++++++++   1 node   8 spare: {world.status('chat').spare_nodes[0]}",
        "  ........  30 nodes  240 idle",
        f"  XXXXXXXX    1 node   NotReady: {rest[-1]}",
        "  TTTTTTTT  500 nodes  4,000 training",
        "  TT......  100 nodes  200 training, 600 idle",
        "  ........  298 nodes  2,384 idle",
    ]
    assert len(text.splitlines()) < 24
    assert sorted(re.findall(r"^  (gpu-\d+) ", draw(world, everything=True), re.MULTILINE)) == sorted(world.nodes)


@pytest.mark.parametrize("everything", [False, True])
@pytest.mark.parametrize("width", [80, 120])
def test_a_terminal_gets_no_line_too_long_and_no_name_split(monkeypatch, width, everything):
    terminal = Console(width=width, force_terminal=True, color_system=None, file=StringIO())
    monkeypatch.setattr(node_map, "out", terminal)
    world = World(fleet(40, prefix="gke-prod-ml-us-central1-h100-inference-pool-440e7cf7"), reservation(), burst_pool())
    odd = [world.held()[0], *world.held("training")[:3]]
    for name in odd:
        world.change(name, ready=False)
    node_map.show(overview(world.snapshot(), world.now), world.now, everything=everything)

    text = terminal.file.getvalue()
    assert max(map(len, text.splitlines())) <= width
    assert set(odd) <= set(re.findall(r"[\w-]+", text))


def test_a_node_that_lost_a_gpu_shows_the_count_and_when_it_is_replaced(draw):
    world = World(fleet(4), reservation(), burst_pool()).add(serving("chat-0"))
    world.change("gpu-0", allocatable={names.GPU: 7}).change("gpu-3", allocatable={names.GPU: 6})
    text = draw(world.change("gpu-1", capacity={names.GPU: 7}, allocatable={names.GPU: 7}).wait("10s"))

    assert "has 2 nodes out: gpu-0 (7 of 8 GPUs work), gpu-1 (7 of 8 GPUs work)." in text
    assert "gpu-0  SSSSSSSS  8 serving (7 of 8 GPUs work, replaced in 20s)" in text
    assert "gpu-1  .......X  7 idle, 1 unavailable (7 of 8 GPUs work, replaced in 20s)" in text
    assert "gpu-3  ......XX  6 idle, 2 unavailable (6 of 8 GPUs work)" in text
    assert text.splitlines()[1].startswith("  Not FailoverReady")
    assert text.splitlines()[-1] == "Needs attention: chat (NoSpare), 3 nodes out of service or short of GPUs"


def test_a_node_with_lesser_gpus_says_why_it_is_no_spare(draw):
    nodes = node("a", product="A100-80GB"), node("b", product="A100-40GB")
    text = draw(World(*nodes, reservation(workload(1, 8))).add(serving("chat-0", 8, "a")))
    assert "8 idle (no spare, since it has A100-40GB with 40 GiB, and serving runs on A100-80GB with 80 GiB" in text


def test_a_shrink_that_waits_is_shown_with_its_time(draw):
    llm = deployment("llm", 1)
    world = World(fleet(6), llm, replicas(llm), autoscaler(llm, 4), discovering()).add(autoscaler(llm, 2)).wait("10m")
    assert "Shrinks from 32 to 16 GPUs of replicas at 2027-01-04T12:30:00Z (in 20m)" in draw(world)
    [chat] = overview(world.snapshot(), world.now).to_json()["pools"]
    assert chat["shrink"] == {"fromGpus": 32, "toGpus": 16, "at": "2027-01-04T12:30:00Z"}
    assert "Shrinks" not in draw(world.wait("20m"))


SHUT = {
    "on demand": ({"onDemand": {}, "owner": "ops"}, "Shut until a team's GPU pod that it could run has waited 10m."),
    "not started": ({"startsAt": "2027-02-01T00:00:00Z"}, "Shut. Admits nothing until 2027-02-01T00:00:00Z."),
}


@pytest.mark.parametrize(("spec", "line"), SHUT.values(), ids=SHUT)
def test_a_shut_pool_is_neither_ready_nor_in_trouble(draw, spec, line):
    text = draw(World(fleet(1), burst_pool(**spec)))
    assert text.splitlines()[1] == f"  {line}"
    assert "Ready" not in text
    assert "Needs attention" not in text


def test_each_model_has_its_ready_wanted_and_reserved_replicas(draw):
    llm, embed = deployment("llm", 3), deployment("embed", 2, 1)
    declared = reservation(
        workload(2, 8, "llm"), workload(12, 1, "embed"), workload(1, 4, "guard"), failover=NO_FAILOVER
    )
    text = draw(World(fleet(4), llm, embed, autoscaler(llm, 5), replicas(embed), replicas(llm, 2), declared))
    assert [line for line in text.splitlines() if " ready " in line and " reserved" in line] == [
        "  serving/llm        2 of  3 ready   2 reserved  starting, may ask for 5",
        "  serving/embed      2 of  2 ready  12 reserved",
        "  guard (declared)   0 of  0 ready   1 reserved",
    ]


def test_trouble_is_said_once_with_its_fix(draw):
    text = draw(World(fleet(2), node("amd", resource="amd.com/gpu"), node("cpu", 0), reservation()))

    assert text.count("Add nodes, widen spec.nodes") == 1
    assert "Not Ready (Shortfall): Short of 8 GPUs" in text
    assert "Not FailoverReady (NoSpare)" in text
    assert "In no pool: 1 GPU node (amd)" in text


def test_a_spec_that_the_operator_has_not_seen_is_flagged(draw):
    world = World(fleet(3))
    world.put(reservation())
    assert "The operator has not seen this spec yet" in draw(world)


def test_many_slices_are_drawn_to_scale(draw):
    world = World(node("sliced", 56), burst_pool(), training("job", 14))
    assert "sliced  TTTT............  14 training, 42 idle" in draw(world)


def test_users_text_is_not_markup(draw):
    world = World(fleet(3), reservation(lending=lending()), borrow(requestedBy="[red]eve\x1b[2J"))
    assert "asked by [red]eve\\x1b[2J" in draw(world)


def test_an_elastic_loan_shows_what_is_lent_what_is_used_and_what_is_coming_back(draw):
    world = World(fleet(5), reservation(workload(4, 8), lending=lending(maxGpus=64))).add(serving("chat-0")).wait("1m")
    loan = world.lend(borrow(gpus=32, minGpus=8))
    world.add([borrower(f"tune-{n}", loan, gpus, on=f"gpu-{n}") for n, gpus in ((1, 8), (2, 2), (3, 4))])
    text, [chat] = draw(world), overview(world.snapshot(), world.now).to_json()["pools"]
    assert "24 lent with 14 in use" in text.splitlines()[0]
    assert "gpu-2  LLllllll  8 lent with 2 in use (to research/finetune)" in text
    assert "Active  24 of up to 32 GPUs of chat, 14 in use, asked by" in text
    assert (chat["gpus"]["lent"], chat["borrowedGpus"]) == (24, world.status("chat").borrowed_gpus)

    text = draw(world.add(serving("chat-1")))
    assert re.findall(r"(gpu-\d)  .*coming back from", text) == ["gpu-2"]
    assert "giving back gpu-2" in text


def test_finishing_work_is_shown_with_its_deadline_on_the_map_and_to_its_team(draw, capsys):
    world = World(fleet(4), reservation(workload(1, 8)), burst_pool()).add(serving("chat-0"))
    world.add([training(f"job-{n}", on=f"gpu-{n}") for n in (2, 3)]).wait("1m")
    [node] = world.edit("chat", workloads=[workload(2, 8)]).wait("1h").status("chat").finishing
    until = f"until {format_time(node.until)} (in 23h)"

    text = draw(world)
    assert f"Finishing: {node.work}, 8 GPUs on {node.name}, {until}" in text
    assert f"{node.name}  TTTTTTTT  8 training (finishing)" in text

    pods = [raw_pod(f"job-{n}", "research", 8, nodeName=f"gpu-{n}") for n in (2, 3)]
    for raw in pods:
        raw["metadata"] |= {"uid": raw["metadata"]["name"], "creationTimestamp": "2027-01-04T12:00:00Z"}
        raw["spec"]["containers"][0]["resources"]["requests"] = {names.GPU: "8"}
        raw["status"] = {"phase": "Running"}
    stored = {
        kinds.POD: pods,
        kinds.QUOTA: [limits.quota(quota) for quota in world.plan.quotas if quota.namespace == "research"],
    }
    team.show(team_view("research", stored.get), world.now)
    told = capsys.readouterr().out
    assert f"Finishing on reserved nodes\n  pod/job-{node.name[-1]} on {node.name}, {until}\n  It is stopped" in told
    assert "Holds 16 of 64 GPUs: 16 ordinary" in told
    assert "Nothing: no reservation lends to this team." in told


def test_replicas_that_load_are_starting_and_one_that_crashes_needs_attention(draw):
    world = serving_ready.loading()
    assert "serving/chat  0 of 2 ready  4 reserved  starting\n" in (text := draw(world))
    assert "Needs attention" not in text
    text = draw(world.change("chat-0", readiness=serving_ready.unready(world, **serving_ready.CRASHING)))
    assert "serving/chat  0 of 2 ready  4 reserved  CrashLoop\n" in text
    assert text.endswith("Needs attention: chat (CrashLoop)\n")


def test_a_router_with_no_gpu_gets_a_line_when_it_is_not_ready(draw):
    text = draw(serving_ready.routing(False, False).wait("11m"))
    assert re.search(r"serving/router +0 of 2 ready  ProgressDeadlineExceeded\n", text)


def test_a_node_that_rejects_pods_says_so(draw):
    text = draw(rejections.reject(rejections.partition()))
    assert "gpu-1  XXXXXXXX  8 unavailable (rejects pods, replaced in 30s)" in text


def test_a_renewal_that_is_under_way_is_shown_and_is_no_trouble(draw):
    text = draw(renewal.drift(renewal.chat(**renewal.ASKS), "a", "b").wait("1m"))
    assert "a  SSSSSSSS  8 serving (next to be renewed)\n  b  SSSSSSSS  8 serving (due for renewal)" in text
    assert "\n  Renewing: " in text
    assert "(Renewing)" not in text
