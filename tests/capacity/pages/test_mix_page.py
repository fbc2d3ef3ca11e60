"""The page of `size mix`, as finance reads it."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from bulkhead.cli.size_mix import app
from bulkhead.errors import BulkheadError

USAGE = Path(__file__).parents[3] / "examples/sizing/usage.csv"


def mix(*flags):
    return CliRunner().invoke(app, [f"--usage={USAGE}", *flags], catch_exceptions=False)


def test_the_summary_names_the_currency_later_reservations_and_both_peaks():
    said = mix("--reserved-price=USD 2.1", "--on-demand-price=$3.4", "--owned-price=1.6", "--growth=40%").stdout
    assert f"own 105 GPUs for 36 months, which commits USD {105 * 1.6 * 730 * 36:,.0f}." in said
    assert "then reserves 40 GPUs from month 25" in said
    assert "The history peaks at 118 GPUs. At +40% a year the peak is 163 in month 12" in said


def test_two_currencies_are_refused():
    with pytest.raises(BulkheadError, match="Convert them to one currency"):
        mix("--reserved-price=€2.1", "--on-demand-price=$3.4")
