"""The burst pool: its schedule is checked from scratch, and its size and bound against exhaustive search."""

import random
from collections import Counter
from dataclasses import replace
from fractions import Fraction

import pytest

from bulkhead.capacity.sizing.burst.jobs import Job, JobList
from bulkhead.capacity.sizing.burst.manifest import burst_pools
from bulkhead.capacity.sizing.burst.pool import Site, size_pool
from bulkhead.capacity.sizing.steps import Working
from bulkhead.errors import BulkheadError
from hack.bench_burst import HOUR, mixed_list, optimum, small_list


def job(gpus, hours, earliest=0, deadline=None, name="job", **more):
    return Job(name, gpus, hours * HOUR, earliest * HOUR, deadline and deadline * HOUR, **more)


def size(*jobs, **hardware):
    sized = size_pool(JobList(jobs), Site(**hardware), Working())
    assert_proves(sized, jobs)
    return sized


def assert_proves(sized, jobs):
    per_node, changes = sized.hardware.gpus_per_node, []
    assert Counter(replace(each.job, must_finish=False) for each in sized.schedule) == Counter(
        replace(each, must_finish=False) for each in jobs if each.gpus
    )
    ends, models = {each.job.name: each.end for each in sized.schedule}, {}
    for each in sized.schedule:
        assert all(ends.get(name, 0) <= each.start for name in each.job.after)
        assert all(models.setdefault(node, each.job.model) == each.job.model for node in each.nodes)
        assert each.job.earliest <= each.start
        assert each.job.deadline is None or each.start + each.job.seconds <= each.job.deadline
        assert len(set(each.nodes)) == max(-(-each.job.gpus // per_node), each.job.nodes), "a gang is placed whole"
        held = min(each.job.gpus, per_node)
        changes += [change for n in each.nodes for change in ((each.start, held, n), (each.end, -held, n))]
    used = Counter()
    for _, change, node in sorted(changes):
        used[node] += change
        assert used[node] <= per_node
        assert 0 <= node < sized.nodes


@pytest.mark.parametrize(
    ("jobs", "nodes", "bound"),
    [
        pytest.param([job(8, 10, 0, 30)] * 3, 1, 1, id="slack lets jobs queue"),
        pytest.param([job(8, 10, 0, 29)] * 3, 2, 2, id="an hour less does not"),
        pytest.param([job(8, 1, n, n + 1) for n in range(5)], 1, 1, id="back to back"),
        pytest.param([job(5, 1, 0, 1)] * 3, 3, 3, id="a gang is not split over leftovers"),
        pytest.param([job(3, 1, 0, 1)] * 5, 3, 3, id="two threes to a node"),
        pytest.param([job(8, 10, 0, 20), job(8, 1, 2, 3)], 1, 1, id="a node waits for an urgent job"),
        pytest.param([job(32, 1), job(32, 1)], 4, 4, id="no deadlines: the largest gang"),
        pytest.param([job(12, 1, 0, 1), job(4, 1, 0, 1)], 3, 3, id="a multi-node gang holds whole nodes"),
        pytest.param([job(0, 5, 0, 5), job(1, 1, 0, 1)], 1, 1, id="a CPU job takes nothing"),
        pytest.param([job(8, 2, 0, 3)] * 3 + [job(8, 1, 0, 9)], 3, 3, id="what must overlap counts"),
        pytest.param([job(32, 6, 0, 14), job(8, 4, 5, 9)], 5, 5, id="a wide gang cannot dodge a fixed job"),
        pytest.param([job(32, 5, 0, 14), job(8, 4, 5, 9)], 4, 4, id="an hour shorter, it can"),
        pytest.param([job(8, 4, 0, 10)] * 5, 3, 2, id="the bound is not always reached"),
    ],
)
def test_pool(jobs, nodes, bound):
    sized = size(*jobs)
    assert (sized.nodes, sized.lower_bound_nodes) == (nodes, bound)


@pytest.mark.parametrize("seed", range(30))
def test_small_lists_get_the_optimum(seed):
    jobs = small_list(seed)
    sized = size(*jobs, gpus_per_node=4)
    assert sized.lower_bound_nodes <= optimum(jobs, 4) == sized.nodes


@pytest.mark.parametrize(("jobs", "gpus_per_node"), [(40, 1), (40, 7), (40, 72), (600, 8)])
def test_any_list_gets_a_schedule_that_holds(jobs, gpus_per_node):
    sized = size(*mixed_list(jobs, jobs / 10, seed=1), gpus_per_node=gpus_per_node)
    assert sized.lower_bound_nodes <= sized.nodes <= 2 * sized.lower_bound_nodes


def test_slack_is_used_to_flatten_a_busy_week():
    """Placed by urgency alone, these need a third more than the bound."""
    sized = size(*mixed_list(1000, 7, seed=1))
    assert sized.nodes <= 1.15 * sized.lower_bound_nodes


def test_a_pool_past_the_limit_is_refused():
    with pytest.raises(BulkheadError, match="limit of 4,096 nodes"):
        size(*[job(32_768, 1, 0, 1)] * 2)


def warnings(*jobs, **hardware):
    return " ".join(size(*jobs, **hardware).working.warnings)


def test_a_checkpoint_must_be_written_within_the_grace_period():
    fits, slow = job(8, 1, checkpoint_gb=Fraction(240)), job(8, 1, name="big", checkpoint_gb=Fraction(241))
    assert warnings(fits, checkpoint_gb_per_second=2) == ""
    assert "cannot save big (121 s)" in warnings(fits, slow, checkpoint_gb_per_second=2)
    assert warnings(slow, checkpoint_gb_per_second=2, grace_seconds=121) == ""
    assert "must write 2.01 GB/s" in warnings(slow)


def test_multi_node_jobs_need_a_fabric():
    assert "no fabric is named for multi-node job wide" in warnings(job(8, 1), job(16, 1, name="wide"))
    assert warnings(job(16, 1, fabric="infiniband")) == ""
    assert warnings(job(16, 1), fabric_label="example.com/block") == ""
    assert "several fabrics" in warnings(job(16, 1, fabric="efa"), job(16, 1, fabric="infiniband"))


def test_the_burst_pool_has_each_teams_peak():
    jobs = job(8, 1, 0, 1, must_finish=True), job(4, 1, 0, 1), job(8, 1, 1, 2), job(2, 1, 0, 1, team="data-prep")
    assert burst_pools(size(*jobs, fabric_label="example.com/block"), "training", ["H100"])[0].manifest()["spec"] == {
        "nodes": {"products": ["H100"], "fabricLabel": "example.com/block"},
        "teams": [
            {"namespace": "data-prep", "maxGpus": 2, "mustFinishGpus": 0},
            {"namespace": "research", "maxGpus": 12, "mustFinishGpus": 8},
        ],
    }


@pytest.mark.parametrize(("name", "products", "flag"), [("My Pool", [], "--name"), ("a", ["H 100"], "--product")])
def test_a_burst_pool_that_would_be_refused_is_not_written(name, products, flag):
    with pytest.raises(BulkheadError, match=flag):
        burst_pools(size(job(1, 1)), name, products)


def test_a_job_waits_for_its_prerequisites():
    sized = size(job(8, 20, 0, 36, "train", after=("prep",)), job(8, 10, 0, 48, "prep"))
    assert (sized.nodes, [each.job.name for each in sized.schedule]) == (1, ["prep", "train"])
    [placed] = size(job(0, 5, name="download"), job(8, 1, after=("download",))).schedule
    assert placed.start == 5 * HOUR, "a job with no GPU still takes its time"


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        ([job(1, 1, after=("prpe",))], '"prpe", and no job has that name'),
        ([job(1, 1, name="a", after=("b",)), job(1, 1, name="b", after=("a",))], "wait for each other"),
        ([job(1, 9, name="a"), job(1, 2, 0, 10, after=("a",))], "at least 1 h after its deadline"),
    ],
)
def test_dependencies_that_cannot_hold(jobs, message):
    with pytest.raises(BulkheadError, match=message):
        size(*jobs)


@pytest.mark.parametrize("seed", range(8))
def test_any_graph_over_two_models_gets_a_schedule_that_holds(seed):
    dice, jobs, ends = random.Random(seed), [], {}
    for name in map(str, range(9)):
        after, hours = tuple(dice.sample(sorted(ends), min(len(ends), dice.randrange(3)))), dice.randint(1, 5)
        ends[name] = max((ends[each] for each in after), default=0) + hours
        model, deadline = dice.choice(("H100", "L4")), ends[name] + dice.randrange(6)
        jobs.append(job(dice.choice((0, 2, 4, 8, 16)), hours, 0, deadline, name, after=after, model=model))
    dice.shuffle(jobs)
    assert all(pool.lower_bound_nodes <= pool.nodes for pool in size(*jobs).pools)


def test_each_gpu_model_gets_a_pool():
    sized = size(job(4, 10, 0, 10, model="H100"), job(4, 9, 0, 10, model="L4"))
    pools = burst_pools(sized, "training", ["NVIDIA-L40S", "NVIDIA-L4", "NVIDIA-H100-80GB-HBM3"])
    assert sized.nodes == 2
    assert {pool.metadata.name: pool.spec.nodes.products for pool in pools} == {
        "training-h100": ("NVIDIA-H100-80GB-HBM3",),
        "training-l4": ("NVIDIA-L4",),
    }
    small = size_pool(JobList((job(8, 1, model="L4"),)), Site(node_sizes={"nvidia l4": 4}), Working())
    assert (small.nodes, small.gpus) == (2, 8)


def test_what_must_finish_is_sized_apart_with_its_prerequisites():
    ideas = [job(32, 24, 0, 24)] * 2
    sized = size(job(8, 24, 0, 24, must_finish=True), *ideas)
    assert (sized.must_finish_nodes, sized.nodes) == (1, 9)
    assert size(job(16, 1, name="prep"), job(8, 1, must_finish=True, after=("prep",)), *ideas).must_finish_nodes == 2


def test_a_job_gets_the_nodes_that_it_asks_for():
    assert size(job(8, 1, nodes=4)).nodes == 4


def test_two_names_of_one_gpu_model_share_a_pool():
    jobs = JobList(tuple(Job(name, 8, 4, deadline=24, model=name) for name in ("H100", "NVIDIA-H100-80GB-HBM3")))
    assert [(pool.model, pool.nodes) for pool in size_pool(jobs, Site(), Working()).pools] == [
        ("NVIDIA-H100-80GB-HBM3", 1)
    ]
