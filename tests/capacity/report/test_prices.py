"""The prices file, and the blended price of each pool's GPUs."""

import pytest

from bulkhead.capacity.report.counters import InPool
from bulkhead.capacity.report.meter import Interval
from bulkhead.capacity.report.prices import blend, read_prices
from bulkhead.capacity.report.prometheus import DAY
from bulkhead.errors import BulkheadError

JANUARY = 1_798_761_600_000  # 2027-01-01
HEADER = "sku,pool,price,gpus,start,term,end\n"
FLEET = {("chat", "NVIDIA-H100"): 10, ("cloud", "NVIDIA-H100"): 10, ("chat", "L4"): 4}
TWO_DAYS = [
    Interval(at, at + DAY, 24, {InPool(pool, "inference", sku, "idle"): 24 * n for (pool, sku), n in FLEET.items()})
    for at in (JANUARY, JANUARY + DAY)
]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "prices.csv").write_text(text, encoding="utf-8")
        return read_prices(tmp_path / "prices.csv")

    return read


@pytest.mark.parametrize(
    ("rows", "rates", "unused"),
    [
        pytest.param(",,1\nnvidia h100,,3\n,cloud,5", (3, 5, 1), [], id="the narrowest list price"),
        pytest.param("NVIDIA-H100,,3", (3, 3, None), [], id="no price"),
        pytest.param(",,4\nNVIDIA-H100,,2,10,2026-06-01,1y", (3, 3, 4), [0], id="a commitment covers half"),
        pytest.param(",,4\nNVIDIA-H100,chat,2,12,,,2028-01-01", (2, 4, 4), [96], id="and stays in its pool"),
        pytest.param(",,4\nNVIDIA-H100,,2,20,,,2027-01-01 12:00", (3.5, 3.5, 4), [0], id="and stops at its end"),
        pytest.param(",,4\nNVIDIA-H100,,2,20,2027-02-01,12", (4, 4, 4), [0], id="and waits for its start"),
        pytest.param("NVIDIA-H100,,2,5,2026-06-01,12", (2, 2, None), [0], id="and stands in for a list price"),
    ],
)
def test_blend(read, rows, rates, unused):
    blended = blend(read(HEADER + rows), TWO_DAYS)
    assert [blended.per_gpu_hour.get(each) for each in FLEET] == pytest.approx(list(rates))
    assert [hours for _, hours in blended.unused_gpu_hours] == pytest.approx(unused)


@pytest.mark.parametrize(
    "text",
    [
        "sku,price,gpus,start,term\nH100,2.1,8,2026-01-31,36\n",
        "Contracts\nProduct;Price (EUR);Quantity;Start date;Term (years)\nH100;2,10 €;8;31.01.2026;3\n",
        "SKU,Price,GPUs,Term,Expires\nH100,$2.10,8,3 years,Jan 31 2029\n",
    ],
)
def test_spellings_of_one_commitment(read, text):
    (found,) = read(text).commitments
    assert (found.price, found.gpus, found.months, found.end) == (2.1, 8, 36, 1_864_512_000_000)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("H100,,2\nh100,,3", "line 3: an earlier row"),
        ("H100,,-2", "not the price"),
        ("H100,,2,8", "needs a term or an end"),
        ("H100,,2,8,,12", "needs a start or an end"),
        ("H100,,2,,2027-01-01,12", "gpus is empty"),
        ("H100,,2,8,2027-01-01,,2026-01-01", "ends before it starts"),
        ("H100,,2,8,9999-01-01,12", "between the years"),
        pytest.param("H100,,2\n" * 1001, "more than 1,000 prices", id="too many"),
    ],
)
def test_bad_rows(read, rows, message):
    with pytest.raises(BulkheadError, match=message):
        read(HEADER + rows)
