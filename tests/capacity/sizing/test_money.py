"""A price's unit is honoured or refused, and its currency is kept."""

from fractions import Fraction

import pytest

from bulkhead.capacity.sizing.money import cents, common_currency, quote
from bulkhead.files.values import BadValue


@pytest.mark.parametrize(
    ("text", "heading", "currency"),
    [
        ("3.40", "price", ""),
        ("$3.40", "", "$"),
        ("USD 3.40", "", "USD"),
        ("3.40usd", "", "USD"),
        ("US$3.40/hr", "", "USD"),
        ("NGN 3.40", "", "NGN"),
        ("3,40\u00a0€", "Price (EUR)", "EUR"),
        ("$3.40", "Price (CAD, excl. VAT)", "CAD"),
        ("3.40", "price_usd_per_gpu_hour", "USD"),
        ("3.40", "pricePerGPUHour", ""),
        ("3.40", "Price (2026 list)", ""),
        ("27.20", "Price (per node-hour)", ""),
        ("£27.20 per instance per hour", "", "£"),
        ("2482", "Monthly price ($/GPU)", "$"),
        ("7446", "Price (quarterly)", ""),
        ("7446", "Price per GPU-quarter", ""),
        ("3.40", "Price (TRY)", "TRY"),
        ("2482", "price_per_1_month", ""),
        ("19,856.00 EUR/node-month", "", "EUR"),
    ],
)
def test_spellings_of_one_price(text, heading, currency):
    found = quote(text, heading=heading)
    assert (found.per_gpu_hour(8), found.currency) == (Fraction("3.4"), currency)


@pytest.mark.parametrize(
    ("text", "heading", "message"),
    [
        ("340", "Price (cents)", '"cents" is not understood'),
        ("340¢", "", '"¢" is not understood'),
        ("3.4k", "", '"k" is not understood'),
        ("3.40", "Price per rack", '"rack" is not understood'),
        ("3.40", "Price per 8 GPUs", '"8" is not understood'),
        ("340", "Price (1-year reserved)", '"1-year" is not understood'),
        ("340", "price_36mo", '"36mo" is not understood'),
        ("340 (1 year)", "", '"1 year" is not understood'),
        ("3.40", "Price (annual plan)", "under 0.01 an hour"),
        ("3.40", "Price per hour per cluster", '"cluster" is not understood'),
        ("29784", "Price (upfront)", '"upfront" is not understood'),
        ("3.40 - 3.90", "", "not understood"),
        ("3.40/month", "Price per hour", "two units"),
        ("€3.40", "Price (USD)", "in USD and €"),
        ("-$3.40", "", "not the price"),
        ("2.10 VAT", "", '"VAT" is not understood'),
        ("2482", "", '"2482 per month" or "2482 per hour"'),
        ("USD 584", "Price", "names no unit of time"),
        ("¥372300", "", "names no unit of time"),
        ("free", "", "not a number"),
        ("27.20/node-hour", "", "size is not known"),
    ],
)
def test_what_is_refused(text, heading, message):
    with pytest.raises(BadValue, match=message):
        quote(text, heading=heading).per_gpu_hour()


def test_currencies_are_never_mixed():
    assert [common_currency(each) for each in ([], ["", "$"], ["$", "USD"], ["€", "EUR"])] == ["", "$", "USD", "EUR"]
    for mixed in (["$", "¥"], ["$", "CAD"], ["USD", "EUR"]):
        with pytest.raises(BadValue, match="one currency"):
            common_currency(mixed)


def test_amounts_show_their_currency():
    assert [cents(1250.5), cents(1250.5, "USD"), cents(-0.5, "$")] == ["1,250.50", "USD 1,250.50", "-$0.50"]


@pytest.mark.parametrize(("text", "hourly"), [("¥450", 450), ("120 per hour", 120), ("400 per node", 50)])
def test_a_high_price_that_is_an_hours(text, hourly):
    assert quote(text).per_gpu_hour(8) == hourly
