"""The purchase mix, against brute force that shares none of its arithmetic."""

import csv
import random
from collections import Counter
from fractions import Fraction
from itertools import product
from pathlib import Path

import pytest

from bulkhead.capacity.sizing.buying.market import Contract, Market
from bulkhead.capacity.sizing.buying.orders import parse_ratio
from bulkhead.capacity.sizing.mix.compare import compare
from bulkhead.capacity.sizing.mix.history import history_of, read_samples
from bulkhead.capacity.sizing.steps import Working
from bulkhead.capacity.tables.table import Reading
from bulkhead.errors import BulkheadError

HELIOS = Path(__file__).parents[4] / "shared/data/helios-earth/earth_16vc_sum_minutes.csv"


def market(reserved="2.1", on_demand="3.4", owned=None, terms=(12, 36), multiple_of=1):
    owning = owned and Contract("owned", Fraction(owned), terms[1])
    return Market(Fraction(on_demand), Contract("reserved", Fraction(reserved), terms[0]), owning, multiple_of)


def hourly(usage, prices, **options):
    working = Working()
    return compare(
        history_of({3600 * n: gpus for n, gpus in enumerate(usage)}, working), prices, "", working, **options
    )


def check_against_brute_force(path, column):
    with path.open() as file:
        minutes = Counter(int(row[column]) for row in csv.DictReader(file))
    working = Working()
    history = history_of(read_samples(path, Reading(gpus_column=column), working), working)
    rented = [sum(max(gpus - held, 0) * n for gpus, n in minutes.items()) for held in range(max(minutes) + 1)]
    length = minutes.total()
    for reserved, on_demand, owned in ((21, 34, None), (5, 34, None), (33, 34, None), (21, 34, 17), (21, 34, 25)):
        tenths, committed, own = min(
            (((owned or 0) * own + reserved * (held - own)) * length + on_demand * rented[held], held, own)
            for held in range(len(rented))
            for own in range(held + 1 if owned else 1)
        )
        prices = market(Fraction(reserved, 10), Fraction(on_demand, 10), owned and Fraction(owned, 10))
        mix = compare(history, prices, "", Working())
        assert summary(mix)[0][1:] == (own, committed - own, Fraction(tenths, 600))
    return working.warnings


def summary(mix):
    """Each split's name, its GPUs today, and its cost for the length of the history."""
    firsts = ((split, split.bought.bills[0]) for split in mix.splits)
    return [(split.name, bill.owned_gpus, bill.reserved_gpus, split.bought.cost * mix.share) for split, bill in firsts]


@pytest.mark.skipif(not HELIOS.exists(), reason="../shared/data is absent")
def test_the_helios_month_gets_the_brute_force_optimum():
    assert any("reads zero for 26.1 h (3.5%)" in each for each in check_against_brute_force(HELIOS, "running_gpu_num"))


def test_a_made_up_day_with_an_outage_gets_the_brute_force_optimum(tmp_path):
    chance = random.Random(0)
    usage = [0 if 600 <= minute < 660 else 40 + minute // 30 + chance.randint(0, 25) for minute in range(1440)]
    rows = (f"{1_798_761_600 + 60 * minute},{gpus}\n" for minute, gpus in enumerate(usage))
    (path := tmp_path / "usage.csv").write_text("time,running\n" + "".join(rows))
    assert any("reads zero for 60 min (4.2%)" in each for each in check_against_brute_force(path, "running"))


@pytest.mark.parametrize("seed", range(16))
def test_terms_and_growth_get_the_brute_force_optimum(seed):
    chance = random.Random(seed)
    usage = [chance.randint(1, 9) for _ in range(6)]
    growth, step = chance.choice((-0.8, -0.4, 0.5, 1.0)), chance.choice((1, 2))
    owned, reserved = chance.randint(10, 25) / 10, chance.randint(15, 30) / 10
    terms = chance.choice(((6, 12), (8, 12), (12, 6)))
    sizes = range(0, 20, step)
    rented = [
        {
            held: sum(max(gpus * (1 + growth) ** ((month + 0.5) / 12) - held, 0) for gpus in usage) / 6
            for held in range(40)
        }
        for month in range(12)
    ]

    def cost(own, reserve):
        months = ((month, own[month // terms[1]], reserve[month // terms[0]]) for month in range(12))
        return 730 * sum(owned * o + reserved * r + 3.4 * rented[month][o + r] for month, o, r in months)

    choices = (product(sizes, repeat=-(-12 // term)) for term in (terms[1], terms[0]))
    least = min(cost(own, reserve) for own, reserve in product(*choices))
    mix = hourly(usage, market(str(reserved), "3.4", str(owned), terms, step), growth=Fraction(str(growth)))
    assert float(mix.splits[0].bought.cost) == pytest.approx(least, rel=1e-5)


def test_the_alternatives_by_hand():
    mix = hourly([10, 10, 20, 100], market("2", "4", "1.5"), ratios=[parse_ratio("50/30/20"), parse_ratio("70:30")])
    assert summary(mix) == [
        ("Cheapest", 20, 0, 20 * 4 * 1.5 + 80 * 4),
        ("Reserve to peak", 0, 100, 100 * 4 * 2),
        ("All on demand", 0, 0, 140 * 4),
        ("50/30/20", 50, 30, 50 * 4 * 1.5 + 30 * 4 * 2 + 20 * 4),
        ("70/30", 0, 70, 70 * 4 * 2 + 30 * 4),
    ]


def test_a_tie_commits_to_less():
    assert summary(hourly([10, 20], market("2", "4")))[0][2] == 10
    assert summary(hourly([10, 20], market("2", "4", "2")))[0][1:3] == (0, 10)


def test_a_reservation_that_never_pays():
    mix = hourly([10, 10], market("4", "3"))
    assert summary(mix)[0][2] == 0
    assert "never pays" in mix.working.warnings[-1]


def test_a_commitment_is_paid_for_when_demand_shrinks():
    mix = hourly([100, 100], market(), what_ifs=[Fraction(-1, 2)])
    cheapest, _, rented = mix.splits
    assert cheapest.cost_if == [cheapest.bought.cost]
    assert mix.hindsight[0] < cheapest.bought.cost < rented.cost_if[0] < rented.bought.cost


@pytest.mark.parametrize("text", ["50/30/30", "100", "110/-10", "a/b"])
def test_bad_ratios(text):
    with pytest.raises(BulkheadError):
        parse_ratio(text)


def test_a_ratio_that_owns_needs_a_price():
    with pytest.raises(BulkheadError, match="--owned-price"):
        hourly([1, 1], market(), ratios=[parse_ratio("50/30/20")])
