from fractions import Fraction

import pytest

from bulkhead.capacity.sizing.money import cents, months, quote
from bulkhead.capacity.sizing.steps import plain, show


@pytest.mark.parametrize(
    ("number", "text"),
    [(0, "0"), (1200, "1,200"), (Fraction(2, 3), "0.67"), (Fraction(-5, 2), "-2.5"), (Fraction(1, 3000), "0.0003")],
)
def test_show(number, text):
    assert show(number) == text


def test_json_numbers_are_integers_where_they_can_be():
    assert [repr(plain(each)) for each in (Fraction(4, 2), Fraction(1, 4))] == ["2", "0.25"]


def test_money():
    assert cents(Fraction("1250.495")) == "1,250.50"
    assert {quote(each).per_gpu_hour() for each in ("2.1", "$2.10", "2,10 €")} == {Fraction("2.1")}
    assert {months(each) for each in ("36", "36 months", "3y", "3-year")} == {36}
