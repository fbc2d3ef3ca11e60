import itertools
import json
import random
from fractions import Fraction
from pathlib import Path

import pytest
import yaml

from bulkhead.capacity.pages import plan as pages
from bulkhead.capacity.sizing.mix.history import Curve
from bulkhead.capacity.sizing.mix.purchase import Layer, Market, Outlook
from bulkhead.capacity.sizing.plan import buying
from bulkhead.capacity.sizing.plan.costs import bill
from bulkhead.capacity.sizing.plan.plan import make_plan
from bulkhead.capacity.sizing.plan.spec import PlanSpec
from bulkhead.capacity.sizing.plan.timeline import Slice
from bulkhead.errors import BulkheadError
from bulkhead.files.documents import read_document

EXAMPLES = Path(__file__).parents[3] / "examples/sizing"
H100 = {"product": "NVIDIA-H100-80GB-HBM3", "onDemandPrice": 3.4, "reservedPrice": 2.1}
L4 = {"product": "NVIDIA-L4", "gpusPerNode": 4, "onDemandPrice": 0.8, "reservedPrice": 0.5}
CHAT = {"tokensPerMonth": "10B", "apps": [{"name": "chat", "qps": 160, "replicaQps": 10}]}  # 2 nodes and a spare
HEADER = "name,sku,price,gpus,region,start,end\n"


@pytest.fixture
def plan(tmp_path):
    def made(files=None, **fields):
        for name, text in (files or {}).items():
            (tmp_path / name).write_text(text)
        (path := tmp_path / "plan.yaml").write_text(yaml.dump({"start": "2027-01-01", "gpuModels": [H100], **fields}))
        return make_plan(read_document(path).parse(PlanSpec), tmp_path)

    return made


def purchases(made):
    return [(each["date"], each["kind"], each["gpus"]) for each in pages.data(made)["purchases"]]


def test_serving_is_reserved_with_its_spare_and_priced_by_the_token(plan):
    data = pages.data(made := plan(serving=[CHAT]))
    assert purchases(made) == [("2027-01-01", "reserved", 24)]
    assert (data["monthlyCost"], data["planCost"], data["committedToday"]) == (36_792, 441_504, 441_504)
    assert data["costPerMillionTokens"] == 3.6792
    assert pages.page(made).summary.startswith(
        "Today (2027-01-01), reserve 24 NVIDIA-H100-80GB-HBM3 for 12 months, which commits 441,504. "
        "The plan costs 441,504 in all"
    )


def test_the_floor_is_committed_even_where_on_demand_is_cheaper_and_demand_grows(plan):
    made = plan(serving=[CHAT], growth="100%", gpuModels=[H100 | {"onDemandPrice": 1.125}], ratios=["50/50"])
    assert purchases(made) == [("2027-01-01", "reserved", 40)]
    left = {each["name"]: each["floorOnDemandGpus"] for each in pages.data(made)["alternatives"]}
    assert (made.chosen.floor_on_demand_gpus, left) == (0, {"50/50": 16, "Reserve to peak": 0, "All on demand": 40})


def test_a_commitment_counts_until_it_ends_and_only_for_its_model_and_region(plan):
    rows = (
        "ours,H100,2,16,eu-west-1,,2027-04-16\n"
        "far,H100,2,64,us-east-1,,2028-01-01\nold,H100,2,64,eu-west-1,,2026-01-01\nother,A100,2,64,,,2028-01-01\n"
    )
    made = plan({"c.csv": HEADER + rows}, serving=[CHAT], commitments="c.csv", region="eu-west-1")
    assert purchases(made) == [("2027-01-01", "reserved", 8), ("2027-04-16", "reserved", 16)]
    assert made.chosen.cost == 730 * Fraction(str(8 * 12 * 21 + 16 * 35 * 2 + 16 * 85 * 2.1)) / 10
    assert sorted(each.split()[1] for each in made.working.warnings) == ["far", "old", "other"]


def test_a_commitment_that_is_too_large_is_still_paid(plan):
    made = plan({"c.csv": HEADER + "big,,1,100,,,2030-01-01\n"}, serving=[CHAT], commitments="c.csv")
    uses = {each["purpose"]: each["planCost"] for each in pages.data(made)["uses"]}
    assert (purchases(made), uses) == ([], {"Serving": 24 * 8760, "Committed, but idle": 76 * 8760})


def test_jobs_recur_and_each_model_gets_one_pool(plan):
    files = {
        "train.csv": "gpus,hours,deadline,gpu type\n8,24,24,H100\n4,168,168,l4\n",
        "prep.csv": "gpus,hours,deadline\n2,42,100\n",
    }
    prep = {"jobs": "prep.csv", "every": "7d", "gpuModel": "L4", "namespace": "prep"}
    made = plan(files, gpuModels=[H100, L4], training=[{"jobs": "train.csv", "every": "7d"}], dataPreparation=[prep])
    teams = {each.model.product: [(t.namespace, t.max_gpus) for t in each.manifest.spec.teams] for each in made.pools}
    assert teams == {H100["product"]: [("research", 8)], L4["product"]: [("prep", 2), ("research", 4)]}
    assert purchases(made) == [("2027-01-01", "reserved", 4)]
    # An H100 node is rented for a seventh of the time, and a second L4 node for a quarter.
    assert float(made.chosen.cost) == pytest.approx(8760 * (8 * 3.4 / 7 + 4 * 0.5 + 4 * 0.8 / 4))


def test_runs_of_a_list_that_overlap_add_up(plan):
    made = plan({"j.csv": "gpus,hours,deadline\n8,60,60\n"}, training=[{"jobs": "j.csv", "every": "24h"}])
    [pool] = made.pools
    assert (pool.curve.peak, pool.curve.mean, pool.manifest.spec.teams[0].max_gpus) == (24, 20, 24)


def test_tokens_come_from_a_trace(plan):
    trace = "timestamp,input tokens,output tokens\n" + "".join(f"{1800000000 + n},900,100\n" for n in range(600))
    made = plan({"t.csv": trace}, serving=[{"apps": [{"name": "chat", "trace": "t.csv", "replicaQps": 1}]}])
    assert made.floors[0].tokens_per_month == 1000 * 3600 * 730


def test_the_example_adds_up():
    data = pages.data(make_plan(read_document(EXAMPLES / "plan.yaml").parse(PlanSpec), EXAMPLES))
    assert sum(each["planCost"] for each in data["uses"]) == pytest.approx(data["planCost"])
    assert sum(data["costByMonth"]) == pytest.approx(data["planCost"])
    assert data["planCost"] < min(each["planCost"] for each in data["alternatives"])


@pytest.mark.parametrize(
    ("fields", "rows", "message"),
    [
        ({"gpuModels": [H100, L4]}, "", "inference: the plan has several GPU models. Choose one with gpuModel"),
        ({"serving": [CHAT | {"gpuModel": "A100"}]}, "", '"A100" is none of those under gpuModels'),
        ({"serving": [CHAT | {"gpusPerNode": 4}]}, "", "are set under gpuModels"),
        ({"serving": []}, "", "nothing needs GPUs"),
        ({"training": [{"jobs": "j.csv"}]}, "", "like every: 7d"),
        ({"training": [{"usage": "u.csv", "namespace": "serving"}]}, "", "would both serve and train"),
        ({"training": [{"usage": "u.csv", "gpusColumn": ["gpus", "gpus"]}]}, "", "training: a gpusColumn is given"),
        ({"strategicReserve": {"gpus": 8, "name": "inference"}}, "", "two pools would be named inference"),
        ({"gpuModels": [H100 | {"reservedPrice": "USD 2"}]}, "a,,EUR 2,8,,,2028-01-01\n", "in EUR and USD"),
        ({}, "a,,2,8,eu,,2028-01-01\nb,,2,8,us,,2028-01-01\n", "Choose one with region"),
        ({}, "a,,2,8,,,01/02/2028\n", "dayFirst"),
    ],
)
def test_what_has_no_one_answer_is_refused(plan, fields, rows, message):
    files = {"c.csv": HEADER + rows, "u.csv": (EXAMPLES / "usage.csv").read_text()}
    with pytest.raises(BulkheadError, match=message):
        plan(files, **{"serving": [CHAT], **({"commitments": "c.csv"} if rows else {}), **fields})


def random_curve(rng, peak):
    return Curve((level, rng.randint(1, 9)) for level in rng.sample(range(peak + 1), 3))


def cost(orders, market, timeline):
    bills = [bill(each, orders, market) for each in timeline]
    return None if any(each.floor_on_demand_gpus for each in bills) else sum(each.cost for each in bills)


@pytest.mark.parametrize("seed", range(40))
def test_no_other_orders_cost_less(seed):
    rng = random.Random(seed)
    owned = Layer("owned", Fraction(rng.randint(1, 9)), 3) if seed % 2 else None
    market = Market(Fraction(10), Layer("reserved", Fraction(rng.randint(1, 12)), 2), owned)
    curve, ends, existing = random_curve(rng, 2), rng.randint(1, 2), rng.randint(0, 2)
    timeline = [
        Slice(Fraction(n), Fraction(n + 1), rng.randint(0, 1), curve, Fraction(rng.randint(1, 2), 2), gpus, Fraction())
        for n, gpus in enumerate([existing] * ends + [0] * (3 - ends))
    ]
    on_offer = buying.offers(market, 3, [Fraction(ends)])
    tried = (
        cost([buying.Order(o.layer, o.start, o.end, n) for o, n in zip(on_offer, sizes, strict=True)], market, timeline)
        for sizes in itertools.product(range(4), repeat=len(on_offer))
        if sum(sizes) <= 6
    )
    assert cost(buying.cheapest(market, on_offer, timeline), market, timeline) == min(c for c in tried if c is not None)


@pytest.mark.parametrize("seed", range(20))
def test_with_no_floor_it_costs_what_size_mix_finds(seed):
    rng = random.Random(seed)
    layers = Layer("reserved", Fraction(rng.randint(3, 9)), 12), Layer("owned", Fraction(rng.randint(2, 9)), 36)
    market, curve = Market(Fraction(10), *layers, multiple_of=8), random_curve(rng, 5000)
    outlook = Outlook(curve, market, Fraction(rng.randint(-5, 9), 10))
    timeline = [Slice(Fraction(n), Fraction(n + 1), 0, curve, s, 0, Fraction()) for n, s in enumerate(outlook.scales)]
    orders = buying.cheapest(market, buying.offers(market, 36, []), timeline)
    assert cost(orders, market, timeline) == outlook.cost(outlook.cheapest())


def test_stacked_curves_add_their_percentiles():
    both = Curve.stacked([Curve([(0, 3), (8, 1)]), Curve([(2, 1), (4, 1)])])
    assert (both.levels, both.mean, both.share_above(4)) == ([2, 4, 12], 5, Fraction(1, 4))


def test_nothing_is_bought_between_one_contracts_last_day_and_the_next_ones_first(plan):
    rows = "a,H100,2,24,,2026-07-01,2027-06-30\nb,H100,2,24,,2027-07-01,2028-06-30\n"
    assert purchases(plan({"c.csv": HEADER + rows}, serving=[CHAT], commitments="c.csv")) == []


def test_usage_of_another_gpu_model_is_planned_only_when_asked(plan):
    files = {"u.csv": "hour,gpus,gpu model\n0,16,L4\n1,16,L4\n"}
    with pytest.raises(BulkheadError, match="its usage is of L4"):
        plan(files, training=[{"usage": "u.csv"}])
    for chosen, warned in (("H100", True), ("L4", False)):
        made = plan(files, gpuModels=[H100, L4], training=[{"usage": "u.csv", "gpuModel": chosen}])
        assert any("its usage is of L4" in each for each in made.working.warnings) == warned


@pytest.mark.parametrize(("gpu", "warned"), [("B200", True), ("h100", False)])
def test_a_sweep_on_another_gpu_model_is_named(plan, gpu, warned):
    stage = {"request_rate": 1, "duration": 600, "completed": 600, "request_throughput": 1, "p99_ttft_ms": 300}
    stage |= {"num_prompts": 600, "total_input_tokens": 6000, "total_output_tokens": 600, "gpu": gpu}
    app = {"name": "chat", "qps": 8, "benchmark": ["b.json"], "ttft": "p99=500ms"}
    made = plan({"b.json": json.dumps(stage)}, serving=[{"apps": [app]}])
    assert any("the sweep ran on" in each for each in made.working.warnings) == warned


def test_a_month_is_not_taken_for_a_minute(plan):
    with pytest.raises(BulkheadError, match="minutes or months"):
        plan({"j.csv": "gpus,hours,deadline\n8,10,24\n"}, training=[{"jobs": "j.csv", "every": "1m"}])
