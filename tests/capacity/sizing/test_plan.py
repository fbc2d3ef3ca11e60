import csv
import functools
import itertools
import json
import random
from dataclasses import replace
from datetime import date
from fractions import Fraction
from pathlib import Path

import pytest
import yaml

from bulkhead.capacity.pages import plan as pages
from bulkhead.capacity.sizing.buying.demand import Curve, Slice
from bulkhead.capacity.sizing.buying.market import Contract, Market
from bulkhead.capacity.sizing.buying.orders import Buyer, offers
from bulkhead.capacity.sizing.plan.plan import make_plan
from bulkhead.capacity.sizing.plan.spec import PlanSpec
from bulkhead.errors import BulkheadError
from bulkhead.files.documents import read_document
from bulkhead.planner.records.controllers import Strategy, Surge
from tests.planner.builders import deployment, discovering, fleet
from tests.planner.world import World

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
    assert purchases(made) == [("2027-01-01", "reserved", 32), ("2027-08-01", "reserved", 8)]
    left = {each["name"]: each["floorOnDemandGpus"] for each in pages.data(made)["alternatives"]}
    assert (made.chosen.floor_on_demand_gpus, left) == (0, {"50/50": 16, "Reserve to peak": 0, "All on demand": 40})
    assert any('"All on demand" costs' in each and "not chosen because" in each for each in made.working.warnings)


def test_a_commitment_counts_until_it_ends_and_only_in_its_region(plan):
    rows = (
        "ours,H100,2,16,eu-west-1,,2027-04-16\n"
        "far,H100,2,64,us-east-1,,2028-01-01\nold,H100,2,64,eu-west-1,,2026-01-01\n"
    )
    made = plan({"c.csv": HEADER + rows}, serving=[CHAT], commitments="c.csv", region="eu-west-1")
    assert purchases(made) == [("2027-01-01", "reserved", 8), ("2027-04-16", "reserved", 16)]
    assert made.chosen.cost == 730 * Fraction(str(8 * 12 * 21 + 16 * 35 * 2 + 16 * 85 * 2.1)) / 10
    assert sorted(each.split()[1] for each in made.working.warnings) == ["far", "old"]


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
    teams = {pool.resource.name: [(t.namespace, t.max_gpus) for t in pool.resource.spec.teams] for pool in made.pools}
    assert teams == {
        "training-nvidia-h100-80gb-hbm3": [("research", 8)],
        "training-nvidia-h100-80gb-hbm3-rented": [("research", 8)],
        "training-nvidia-l4": [("prep", 2), ("research", 4)],
        "training-nvidia-l4-rented": [("prep", 2), ("research", 4)],
    }
    assert purchases(made) == [("2027-01-01", "reserved", 4)]
    # An H100 node is rented for a seventh of the time, and a second L4 node for a quarter.
    assert float(made.chosen.cost) == pytest.approx(8760 * (8 * 3.4 / 7 + 4 * 0.5 + 4 * 0.8 / 4))


def test_runs_of_a_list_that_overlap_add_up(plan):
    made = plan({"j.csv": "gpus,hours,deadline\n8,60,60\n"}, training=[{"jobs": "j.csv", "every": "24h"}])
    curve = made.needs[0].curve
    assert (curve.peak, curve.mean, made.pools[0].resource.spec.teams[0].max_gpus) == (24, 20, 24)


def test_tokens_come_from_a_trace(plan):
    trace = "timestamp,input tokens,output tokens\n" + "".join(f"{1800000000 + n},900,100\n" for n in range(600))
    made = plan({"t.csv": trace}, serving=[{"apps": [{"name": "chat", "trace": "t.csv", "replicaQps": 1}]}])
    assert made.needs[0].floors[0].tokens_per_month == 1000 * 3600 * 730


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
        ({}, "a,H1OO,2,8,,,2028-01-01\n", '"H1OO" is none of those under gpuModels.* a could be bought twice'),
        ({}, "a,H100 PCIe,2,8,,,2028-01-01\n", "is none of those"),
        ({"gpuModels": [H100 | {"reservedPrice": 1533}]}, "", r"line \d+: gpuModels.* names no unit of time"),
        ({"training": [{"usage": "u.csv", "tmeColumn": "time"}]}, "", "takes no tmeColumn. It takes gpusColumn, "),
        ({"training": [{"jobs": "u.csv", "every": "7d"}]}, "", "pass durationColumn HEADING"),
        ({"maxBridge": "3m"}, "", "minutes or months"),
    ],
)
def test_what_has_no_one_answer_is_refused(plan, fields, rows, message):
    files = {"c.csv": HEADER + rows, "u.csv": (EXAMPLES / "usage.csv").read_text()}
    with pytest.raises(BulkheadError, match=message):
        plan(files, **{"serving": [CHAT], **({"commitments": "c.csv"} if rows else {}), **fields})


def random_curve(rng, peak):
    return Curve((level, rng.randint(1, 9)) for level in rng.sample(range(peak + 1), 3))


@pytest.mark.parametrize("seed", range(40))
def test_no_other_orders_in_any_month_cost_less(seed):
    rng = random.Random(seed)
    owned = Contract("owned", Fraction(rng.randint(1, 9)), 3) if seed % 2 else None
    market = Market(Fraction(10), Contract("reserved", Fraction(rng.randint(1, 12)), 2), owned)
    curve, timeline = random_curve(rng, 2), []
    for month in range(3):
        floor, existing, scale = rng.randint(0, 2), rng.randint(0, 1), Fraction(rng.randint(1, 2), 2)
        must_buy = rng.choice((0, floor - existing))
        timeline.append(Slice(Fraction(month), Fraction(month + 1), curve, scale, floor, existing, must_buy=must_buy))
    kinds = [(contract, month) for contract in filter(None, (market.reserved, owned)) for month in range(3)]

    def cost(orders):
        held = [[(c, gpus) for c, start, gpus in orders if start <= month < start + c.months] for month in range(3)]
        totals = [sum(gpus for _, gpus in running) for running in held]
        if all(gpus >= month.must_buy for gpus, month in zip(totals, timeline, strict=True)):
            rent = sum(rented(month, month.existing_gpus + gpus) for gpus, month in zip(totals, timeline, strict=True))
            return 730 * (sum(contract.price * gpus for running in held for contract, gpus in running) + 10 * rent)
        return None

    rented = functools.cache(Slice.rented)
    sizes = (sizes for sizes in itertools.product(range(5), repeat=len(kinds)) if sum(sizes) <= 6)
    tried = (cost([(*kind, gpus) for kind, gpus in zip(kinds, each, strict=True) if gpus]) for each in sizes)
    found = Buyer(market, timeline, offers(market, 3, range(3), is_lasting=True)).cheapest()
    assert found.cost == cost([(order.contract, order.start, order.gpus) for order in found.orders])
    assert found.cost == min(each for each in tried if each is not None)


def test_stacked_curves_add_their_percentiles():
    both = Curve.stacked([Curve([(0, 3), (8, 1)]), Curve([(2, 1), (4, 1)])])
    assert (both.levels, both.mean, both.percentile(Fraction(3, 4))) == ([2, 4, 12], 5, 4)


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


WIDE = {
    "tokensPerMonth": "10B",
    "apps": [{"name": "chat", "qps": 70, "replicaQps": 10, "gpusPerReplica": 8}],
}  # 64 GPUs


def signed(plan, rows, **fields):
    return plan({"c.csv": HEADER + rows}, **{"serving": [WIDE], "commitments": "c.csv", **fields})


def bridges(made):
    return [(each["gpus"], each["from"], each["to"]) for each in pages.data(made)["bridges"]]


def test_the_days_until_a_signed_contract_starts_are_bridged(plan):
    made = signed(plan, "a,H100 SXM,2.10,64,,2027-01-15,2028-01-15\n", start="2027-01-04")
    assert (purchases(made), bridges(made)) == ([], [(64, "2027-01-04", "2027-01-15")])
    assert made.chosen.cost == 64 * 730 * (Fraction("2.1") * 12 + Fraction("1.3") * 11 / 31)
    [warning] = made.working.warnings
    assert "2027-01-04 to 2027-01-15. If those GPUs cannot be had" in warning
    assert "rent up to 64 NVIDIA-H100-80GB-HBM3 from 2027-01-04 to 2027-01-15" in pages.page(made).summary


@pytest.mark.parametrize(
    ("rows", "fields", "bought", "holes"),
    [
        pytest.param(
            "a,,2,64,,,2027-05-01\nb,,2,64,,2027-05-20,2029-01-01\n",
            {},
            [],
            [(64, "2027-05-01", "2027-05-20")],
            id="between two contracts",
        ),
        pytest.param(
            "a,,2,48,,2027-02-01,2029-01-01\n",
            {},
            [("2027-01-01", "reserved", 16)],
            [(48, "2027-01-01", "2027-02-01")],
            id="only what the contract will cover",
        ),
        pytest.param(
            "a,,2,64,,2028-01-12,2031-01-01\n",
            {"gpuModels": [H100 | {"ownedPrice": 2}]},
            [("2027-01-01", "reserved", 64)],
            [(64, "2028-01-01", "2028-01-12")],
            id="after a term of the plan's own",
        ),
        pytest.param("a,,2,64,,2027-03-02,2029-01-01\n", {}, [], [(64, "2027-01-01", "2027-03-02")], id="sixty days"),
        pytest.param(
            "a,,2,64,,2027-07-01,2029-01-01\n",
            {"maxBridge": "26w"},
            [],
            [(64, "2027-01-01", "2027-07-01")],
            id="as long as is allowed",
        ),
        pytest.param(
            "a,,2,64,,2027-01-15,2029-01-01\n", {"maxBridge": "0d"}, [("2027-01-01", "reserved", 64)], [], id="or never"
        ),
        pytest.param(
            "a,,2,64,,,2027-12-20\n", {}, [("2027-12-20", "reserved", 64)], [], id="the plan's end closes no hole"
        ),
    ],
)
def test_which_holes_are_bridged(plan, rows, fields, bought, holes):
    made = signed(plan, rows, **fields)
    assert (purchases(made), bridges(made)) == (bought, holes)


def test_a_hole_that_is_too_long_is_bought_and_the_page_says_what_that_costs(plan):
    made = signed(plan, "a,,2.1,48,,2027-05-01,2029-01-01\n")
    assert purchases(made) == [("2027-01-01", "reserved", 64)]
    saving = 48 * 730 * (12 * 2.1 - 4 * 3.4)
    said = next(each for each in pages.page(made).warnings if "Cheapest at any risk" in each)
    assert f"costs {saving:,.0f} (" in said
    assert "48 NVIDIA-H100-80GB-HBM3 from 2027-01-01 to 2027-05-01" in said


@pytest.mark.parametrize("seed", range(12))
def test_no_gpu_is_rented_past_the_bridge_and_whatever_is_cheaper_is_explained(plan, seed):
    rng = random.Random(seed)
    days = (sorted(rng.sample(range(-60, 420), 2)) for _ in range(3))
    first = date(2027, 1, 1).toordinal()
    rows = [
        f"c{n},,2,{8 * rng.randint(1, 6)},,{date.fromordinal(first + a)},{date.fromordinal(first + b)}\n"
        for n, (a, b) in enumerate(days)
    ]
    made = signed(plan, "".join(rows), growth=f"{rng.choice((-50, 0, 40))}%", whatIf="10%")
    ends = {bill.stretch.start: bill.stretch.end for bill in made.chosen.bills}
    for gpu in range(1, 100, 8):
        rented = {bill.stretch.start: bill.committed_gpus < gpu <= bill.stretch.floor for bill in made.chosen.bills}
        for is_rented, starts in itertools.groupby(rented, rented.get):
            dates = [made.calendar.date(at) for start in starts for at in (start, ends[start])]
            assert not is_rented or (dates[-1] - dates[0]).days <= 60
    for other in made.alternatives:
        assert other.cost >= made.chosen.cost or other.floor_on_demand_gpus
        is_explained = any(f'"{other.name}" costs' in each for each in made.working.warnings)
        assert is_explained == (other.cost < made.chosen.cost * Fraction(98, 100))


@pytest.mark.parametrize("more", [{}, {"ownedPrice": 1.6, "ownedTerm": 24}])
def test_gpus_are_bought_as_the_floor_grows(plan, more):
    made = plan(serving=[WIDE], growth="100%", gpuModels=[H100 | more])
    assert purchases(made)[0][::2] == ("2027-01-01", 72)
    assert all(bill.committed_gpus == bill.stretch.floor for bill in made.chosen.bills)


def test_a_long_term_is_not_begun_late_while_demand_falls(plan):
    made = plan(serving=[WIDE], growth="-30%", gpuModels=[H100 | {"ownedPrice": 1.9}])
    assert {kind for day, kind, _ in purchases(made) if day >= "2028"} == {"reserved"}


def test_the_same_plan_under_other_growth(plan):
    made = plan(serving=[WIDE], whatIf=["-90%", "100%"])
    lower, higher = pages.data(made)["whatIf"]
    assert lower["foreseenCost"] < lower["adaptedCost"] == lower["unchangedCost"] == made.chosen.cost
    grown = plan(serving=[WIDE], growth="100%").chosen
    assert higher["adaptedCost"] == higher["foreseenCost"] == grown.cost
    lacking = sum(bill.stretch.floor - 64 for bill in grown.bills)
    assert higher["unchangedCost"] == pytest.approx(made.chosen.cost + lacking * 730 * 3.4)


def test_cash_out_beside_cost_by_calendar_month(plan):
    owning = H100 | {"ownedPrice": "USD 1", "ownedTerm": 24, "ownedUpfront": "75%"}
    rows = list(csv.DictReader(pages.as_csv(plan(serving=[WIDE], gpuModels=[owning], start="2027-01-17")).splitlines()))
    monthly = 64 * 730
    assert [(row["month"], row["committedGpus"], row["currency"]) for row in (rows[0], rows[-1])] == [
        ("2027-01", "64", "USD"),
        ("2029-01", "64", "USD"),
    ]
    cost, cash = ([float(row[column]) for row in rows] for column in ("cost", "cashOut"))
    assert (cost[0], cash[0]) == pytest.approx((monthly * 15 / 31, monthly * (18 + 15 / 31 / 4)), abs=0.01)
    assert cash[1:] == pytest.approx([amount / 4 for amount in cost[1:]], abs=0.01)
    assert (sum(cost), sum(cash)) == pytest.approx((24 * monthly, 24 * monthly))


def test_what_is_rented_is_an_on_demand_pool_on_nodes_of_its_own(plan):
    usage = "hour,gpus\n" + "".join(f"{hour},{40 if hour < 2 else 16}\n" for hour in range(24))
    made = plan({"u.csv": usage}, serving=[CHAT], training=[{"usage": "u.csv"}], owner="ml", rentedLabel="tier=spot")
    serving, training, rented = (pool.resource.spec for pool in made.pools)
    assert [pool.nodes for pool in made.pools] == [3, 2, 3]
    assert (rented.owner, rented.teams[0].max_gpus, bool(rented.on_demand), training.on_demand) == (
        "ml",
        24,
        True,
        None,
    )
    for labels, takers in (({}, [True, True, False]), ({"tier": "spot"}, [False, False, True])):
        assert [spec.nodes.selector.matches(labels) for spec in (serving, training, rented)] == takers


def test_a_reservation_may_take_rented_nodes_while_it_is_bridged(plan):
    files = {"c.csv": HEADER + "a,,2,64,,2027-01-15,2029-01-01\n", "u.csv": "hour,gpus\n0,0\n1,0\n2,8\n"}
    made = plan(files, serving=[WIDE], training=[{"usage": "u.csv"}], commitments="c.csv")
    assert made.pools[0].resource.spec.nodes.selector.matches({"capacity": "rented"})


@pytest.mark.parametrize(
    ("fields", "strategy", "room"),
    [
        ({"surge": 3}, Strategy(Surge(3)), 1),
        ({"surge": "25%", "maxUnavailable": "25%"}, Strategy(Surge(25, True), Surge(25, True)), 0),
        ({"surge": "25%", "maxUnavailable": "10%"}, Strategy(Surge(25, True), Surge(10, True)), 1),
        ({"surge": "25%", "maxUnavailable": 1, "fullSurge": True}, Strategy(Surge(25, True), Surge(1)), 2),
        ({"surge": 20, "fullSurge": True}, Strategy(Surge(20)), 7),
    ],
)
def test_a_rollout_gets_the_room_that_the_operator_reserves_for_it(plan, fields, strategy, room):
    made = plan(serving=[{"apps": [WIDE["apps"][0] | fields]}])
    [workload] = made.pools[0].resource.spec.workloads
    discovery = {"maxGpus": 128, "surge": "Full" if "fullSurge" in fields else "Needed"}
    world = World(fleet(16), discovering(discovery=discovery), replace(deployment("chat", 7, 8), strategy=strategy))
    assert 8 * (workload.replicas + workload.max_surge) == world.status("chat").required_gpus == 8 * (7 + room)
    assert made.chosen.orders[0][1].gpus == 8 * (7 + room + 1)


@pytest.mark.parametrize("growth", [1, -0.5])
def test_the_floor_is_covered_on_every_day_of_a_month(plan, growth):
    app = {"name": "chat", "qps": 700, "replicaQps": 10, "gpusPerReplica": 8}
    made = plan(
        serving=[{"apps": [app]}], growth=f"{growth:.0%}", maxBridge="0d", gpuModels=[H100 | {"reservedTerm": 3}]
    )
    for bill in made.chosen.bills:
        for month in (bill.stretch.start, bill.stretch.end):
            assert bill.stretch.floor >= 8 * (70 * (1 + growth) ** (month / 12) + 1)


def test_serving_that_is_given_as_replicas_grows_and_a_canary_does_not(plan):
    canary = {"name": "canary", "role": "Canary", "replicas": 1}
    fixed, rated = (
        plan(serving=[{"apps": [app, canary]}], growth="100%", whatIf="100%")
        for app in ({"name": "chat", "replicas": 7, "gpusPerReplica": 8}, WIDE["apps"][0])
    )
    assert purchases(fixed) == purchases(rated)
    assert fixed.chosen.bills[-1].committed_gpus == 8 * (14 + 1 + 1)


@pytest.mark.parametrize("start", ["2027-01-16", "2027-01-31", "2028-02-29", "2027-01-01T00:00:00+01:00"])
def test_a_level_contract_costs_the_same_in_each_whole_calendar_month(plan, start):
    costs = [row["cost"] for row in pages.data(plan(serving=[WIDE], start=start))["months"]]
    assert costs[1:-1] == [98_112] * 11
    assert costs[0] + costs[-1] == pytest.approx(98_112)


@pytest.mark.parametrize(
    ("ends", "gpus", "starts", "bought", "hole"),
    [
        ("2027-12-01", 64, "2027-12-28", [], (64, "2027-12-01", "2027-12-28")),
        ("2027-11-25", 48, "2027-12-28", [("2027-11-25", "reserved", 16)], (48, "2027-11-25", "2027-12-28")),
        ("2027-12-20", 64, "2028-01-10", [], (64, "2027-12-20", "2028-01-01")),
    ],
)
def test_no_second_year_is_signed_near_the_plans_end(plan, ends, gpus, starts, bought, hole):
    made = signed(plan, f"a,H100,2,64,,,{ends}\nb,H100,2,{gpus},,{starts},2030-01-01\n")
    assert (purchases(made), bridges(made)) == (bought, [hole])
    assert ("or later" in pages.page(made).summary) == (starts > "2028")


def test_an_alternative_that_is_cheaper_only_until_the_plans_end_is_explained(plan):
    made = signed(
        plan,
        "a,H100,2,64,,,2027-12-01\nb,H100,2,64,,2028-01-05,2030-01-01\n",
        gpuModels=[H100 | {"onDemandPrice": 4.2}],
    )
    said = next(each for each in made.working.warnings if "Reserve to peak" in each)
    assert said.endswith("would stand idle beside existing commitments after the plan's end.")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("sku,price,quantity,end\nH100,16.80,8,2029-01-01\n", 'Write "16.80 per node-hour" or'),
        ("instance type,sku,price,gpus,end\np5.48xlarge,H100,31.46,64,2029-01-01\n", "the instance's or one GPU's"),
    ],
)
def test_a_price_that_may_be_a_nodes_is_not_taken_for_a_gpus(plan, table, message):
    with pytest.raises(BulkheadError, match=message):
        plan({"c.csv": table}, serving=[WIDE], commitments="c.csv")


@pytest.mark.parametrize(("unit", "price"), [("node", 2.1), ("GPU", 16.8)])
def test_a_high_price_that_names_its_unit_counts(plan, unit, price):
    made = signed(plan, f"a,H100,16.80 per {unit}-hour,64,,,2029-01-01\n")
    assert made.chosen.cost == pytest.approx(64 * 8760 * price)


def test_what_is_assumed_is_said(plan):
    serving = [{"apps": [WIDE["apps"][0] | {"surge": "25%"}]}]
    made = signed(plan, "a,,2,64,,,2029-01-01\n", serving=serving, gpuModels=[H100 | {"onDemandPrice": 27.2}])
    said = " ".join([*made.working.warnings, *(step.working for step in made.working.steps)])
    assert "a has no sku, so its GPUs are taken to be NVIDIA-H100-80GB-HBM3" in said
    assert "taking maxUnavailable as 0" in said
    assert "over five times the reserved price" in said
