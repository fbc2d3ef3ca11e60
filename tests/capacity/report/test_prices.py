"""The prices file, and the blended price of each pool's GPUs."""

import re

import pytest

from bulkhead.capacity.report.billing import applicable, blend
from bulkhead.capacity.report.counters import InPool
from bulkhead.capacity.report.meter import Interval
from bulkhead.capacity.report.prices import read_prices
from bulkhead.capacity.report.prometheus import DAY
from bulkhead.capacity.tables.table import Reading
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
    def read(text, warn=print, **options):
        (tmp_path / "prices.csv").write_text(text, encoding="utf-8")
        return read_prices(tmp_path / "prices.csv", Reading(**options), warn)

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
        pytest.param(",,0.5\nNVIDIA-H100,,2,5,2026-06-01,12", (2, 2, 0.5), [0], id="and for a cheap row for any GPU"),
        pytest.param(",cloud,1\nNVIDIA-H100,chat,2,5,2026-06-01,12", (2, 1, None), [0], id="but not for a pool's"),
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
        ("H100,,2482", "line 2: price: the price 2482 names no unit of time"),
        ("H100,,-2", "not the price"),
        ("H100,,2,8", "needs a term or an end"),
        ("H100,,2,8,,12", "needs a start or an end"),
        ("H100,,2,,2027-01-01,12", "gpus is empty"),
        ("H100,,2,8,2027-01-01,,2026-01-01", "ends before it starts"),
        ("H100,,2,8,9999-01-01,12", "between the years"),
        pytest.param("".join(f"H{n},,2\n" for n in range(10_001)), "more than 10,000 prices", id="too many"),
    ],
)
def test_bad_rows(read, rows, message):
    with pytest.raises(BulkheadError, match=message):
        read(HEADER + rows)


@pytest.mark.parametrize(
    ("text", "currency"),
    [
        ("sku,price\nH100,USD 3.40\n,1.20", "USD"),
        ("sku,Price (per node-hour),GPUs per node\nH100,27.20,8", ""),
        ("sku,price,currency,unit\nH100,2482,eur,GPU-month", "EUR"),
        ("sku,price,unit\nH100,2482,1 Month", ""),
        ("sku,price,currency,unit\nH100,3.40,GBP,1 Hour", "GBP"),
        ("sku;Price (€/GPU-hour)\nH100;3,40", "€"),
    ],
)
def test_units_and_currencies_are_honoured(read, text, currency):
    prices = read(text)
    assert (prices.listed[0].price, prices.currency) == (3.4, currency)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sku,price\nH100,$3.40\nL4,¥180", r"line 3: price: the prices are in \$ and ¥"),
        ("sku,price,currency\nH100,3.40,USD\nL4,180,JPY", "in JPY and USD"),
        ("sku,Price (per node-hour)\nH100,27.20", "--gpus-per-node"),
        ("sku,price (8 GPUs)\nH100,27.20", '"8 GPUs" is not understood'),
        ("sku,price,unit\nH100,27.20,rack-hour", '"rack" is not understood'),
        ("sku,price,gpus per node,quantity,end\nH100,16/node,8,4,2028-01-01", "nodes or GPUs"),
    ],
)
def test_units_and_currencies_are_refused(read, text, message):
    with pytest.raises(BulkheadError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("rows", "region", "rates", "warning"),
    [
        pytest.param("H100,,,3\n,,,1", None, (3, 3, 1), "taken to mean NVIDIA-H100", id="a short SKU"),
        pytest.param("H100,,,9\nNVIDIA-H100,,,3", None, (3, 3, None), "line 2 (H100)", id="yields to the full one"),
        pytest.param("H10,,,3\n,chta,,2\n,,,1", None, (1, 1, 1), "line 3 (any GPU in chta), line 2", id="no match"),
        pytest.param(",,,1\nL4,,us,2\nL4,,eu,3\nL4,,,4", "EU", (1, 1, 3), "", id="a region"),
        pytest.param(",chat,eu,1\n,cloud,us,2", None, (1, 2, 1), "several regions", id="a region for each pool"),
        pytest.param(",,,1\n,,us,0.5,99,2028-01-01\n,,eu,2", "eu", (2, 2, 2), "", id="another region's commitment"),
        pytest.param(",,,1,99,2024-01-01\n,,,2,1,2028-01-01", None, (2, 2, 2), "ended before", id="an expired one"),
        pytest.param(",,,1,99,2027-01-02", None, (None,) * 3, "", id="one that ends, with nothing after it"),
    ],
)
def test_which_rows_apply(read, rows, region, rates, warning):
    warnings = []
    prices = applicable(read("sku,pool,region,price,gpus,end\n" + rows), TWO_DAYS, region, warnings.append)
    assert [blend(prices, TWO_DAYS).per_gpu_hour.get(each) for each in FLEET] == pytest.approx(list(rates))
    assert [warning in each for each in warnings] == [True] * bool(warning)


@pytest.mark.parametrize(("region", "message"), [(None, "with --region: eu, us"), ("asia", "one of eu, us")])
def test_a_region_must_be_chosen(read, region, message):
    with pytest.raises(BulkheadError, match=message):
        applicable(read("sku,region,price\nL4,us,2\nL4,eu,3"), TWO_DAYS, region, print)


def test_a_short_sku_for_two_products_is_refused(read):
    hours = {InPool("chat", "inference", sku, "idle"): 1 for sku in ("H100-PCIe", "H100-SXM")}
    with pytest.raises(BulkheadError, match="any of H100-PCIe, H100-SXM"):
        applicable(read("sku,price\nH100,2"), [Interval(0, DAY, 24, hours)], None, print)


@pytest.mark.parametrize(("heading", "warned"), [("price", True), ("price per GPU-hour", False)])
def test_a_nodes_size_beside_a_price_with_no_unit_is_doubted(read, heading, warned):
    warnings = []
    assert read(f"sku,{heading},gpus per node\nH100,27.20,8", warnings.append).listed[0].price == 27.2
    assert any("per node-hour" in each for each in warnings) is warned


@pytest.mark.parametrize(
    ("rows", "end"),
    [
        pytest.param("H100,,2,8,2026-01-01,,2026-12-31", JANUARY, id="a day short of whole months"),
        pytest.param("H100,,2,8,,,2026-12-31\nH100,,3,8,2027-01-01,12", JANUARY, id="the day before the next"),
        pytest.param("H100,,2,8,,,2026-12-31\nL4,,3,8,2027-01-01,12", JANUARY - DAY, id="or not"),
        pytest.param("H100,,2,8,2026-01-01,,2027-01-01", JANUARY, id="whole months"),
    ],
)
def test_an_end_may_be_the_last_day(read, rows, end):
    assert read(HEADER + rows).commitments[0].end == end


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a,2,8,2026-01-01,12,2029-01-01", "The end is used"), ("a,2,8,2026-01-01,12,\n" * 2, "a is listed more than")],
)
def test_doubtful_commitments_are_named(read, rows, message):
    warnings = []
    read("name,price,gpus,start,term,end\n" + rows, warnings.append)
    assert [message in each for each in warnings] == [True]


CATALOGUE = """InstanceType,AcceleratorName,AcceleratorCount,Price,SpotPrice,Region
plain,,,0.10,0.03,eu
big,H100,8.0,27.20,11.00,eu
one,H100,1.0,3.40,1.40,eu
spot-only,H100,4.0,,5.00,eu
small,L4,1,0.80,0.30,eu
slice,A10,0.5,0.40,0.10,eu
roomy,A10,1,1.90,0.50,eu
"""


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CATALOGUE, {}),
        ("instance_name,gpu_name,gpu_count,price\nbig,H100,8,27.2\nsmall,L4,1,0.8\nplain,,0,0.1", {}),
        ("instance,sku,gpus per node,price per GPU-hour\nbig,H100,8,3.4\nsmall,L4,1,0.8", {}),
        ("Karte,Preis\nH100 SXM,3.4\nL4,0.8", {"gpu_model_column": "Karte", "price_column": "Preis"}),
    ],
)
def test_a_catalogue_priced_by_the_instance(read, text, options):
    prices = applicable(read(text, **options), TWO_DAYS, None, print)
    assert [blend(prices, TWO_DAYS).per_gpu_hour.get(each) for each in FLEET] == pytest.approx([3.4, 3.4, 0.8])
    assert all(row.scope.sku for row in prices.listed)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CATALOGUE + "roomier,L4,1,1.20,0.40,eu", "L4 in chat differ: 0.8 in small, 1.2 in roomier. .* --where"),
        ("sku,price\nH100,2\nh100 sxm,3", "differ: 2 in line 2, 3 in line 3"),
    ],
)
def test_two_prices_for_a_gpu_in_the_pools_are_a_question(read, text, message):
    with pytest.raises(BulkheadError, match=message):
        applicable(read(text), TWO_DAYS, None, print)


def test_a_commitments_status_says_whether_it_counts(read):
    rows, warnings = "name,price,gpus,end,Status\na,2,8,2028-01-01,Active\nb,2,8,2028-01-01,CANCELLED\n", []
    assert [commitment.name for commitment in read(rows, warnings.append).commitments] == ["a"]
    assert [warning.partition(": left out")[2] for warning in warnings] == [", since its status is CANCELLED."]
    for status in ("on hold", "❌", "?"):
        with pytest.raises(BulkheadError, match=f"while its status is {re.escape(status)}"):
            read(rows + f"c,2,8,2028-01-01,{status}\n")


def test_a_void_row_is_left_out_though_it_has_no_dates(read):
    prices = read("name,price,gpus,end,status\na,4,,,GA\nb,3,,,Quote\nc,2,8,,draft\n")
    assert ([row.name for row in prices.listed], prices.commitments) == (["a"], [])
