"""One rule matches the names of GPU models."""

import pytest

from bulkhead.capacity.products import fullest_names, matching
from bulkhead.capacity.sizing.memory import cards
from bulkhead.errors import BulkheadError

SXM, PCIE, NVL = "NVIDIA-H100-80GB-HBM3", "NVIDIA-H100-PCIe", "NVIDIA-H100-NVL"
A100S = ["NVIDIA-A100-80GB-PCIe", "NVIDIA-A100-SXM4-40GB", "NVIDIA-A100-SXM4-80GB"]
FLEET = [SXM, PCIE, NVL, *A100S, "NVIDIA-L4", "NVIDIA-L40S", "NVIDIA-A10G", "Tesla-T4", "NVIDIA-GB200", "B200"]


@pytest.mark.parametrize(
    ("name", "products"),
    [
        ("H100", [SXM, NVL, PCIE]),
        ("H100 SXM", [SXM]),
        ("h100-sxm5-80gb", [SXM]),
        ("H100SXM (80 GB)", [SXM]),
        ("NVIDIA H100 80GB HBM3", [SXM]),
        ("H100 PCIe 80GB", [PCIE]),
        ("H100 NVL 94GB HBM3", [NVL]),
        ("A100 80G", [A100S[0], A100S[2]]),
        ("A100-40", [A100S[1]]),
        ("A100-SXM4-40GB-MIG-1g.5gb", []),
        ("nvidia-tesla-t4", ["Tesla-T4"]),
        ("L4", ["NVIDIA-L4"]),
        ("NVIDIA B200 SXM 180GB", ["B200"]),
        ("A10", []),
        ("NVIDIA", []),
    ],
)
def test_what_a_name_fits(name, products):
    assert matching(name, FLEET) == products


def test_the_spellings_in_one_file_become_the_fullest():
    assert fullest_names({"H100", "H100 SXM", SXM, "L4", ""}) == {
        **dict.fromkeys(("H100", "H100 SXM", SXM), SXM),
        "L4": "L4",
        "": "",
    }


@pytest.mark.parametrize("names", [{"H100", "H100 SXM", PCIE}, {"A100 SXM", "A100 40GB", "A100 80GB"}])
def test_a_name_that_fits_two_models_is_a_question(names):
    with pytest.raises(BulkheadError, match="could be any of"):
        fullest_names(names)


@pytest.mark.parametrize(
    ("name", "card"),
    [
        *[(name, "H100") for name in ("h100", "H100 SXM", "H100-80", SXM)],
        ("NVIDIA-A100-SXM4-80GB", "A100-80"),
        ("NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition", "RTX-PRO-6000"),
        ("NVIDIA-B300-SXM6-AC", "B300"),
        ("AMD Instinct MI300X", "MI300X"),
    ],
)
def test_cards_follow_the_same_rule(name, card):
    assert cards.find(cards.CARDS, name).name == card


@pytest.mark.parametrize(
    ("name", "message"),
    [("A100", "could be any of"), (PCIE, "unknown"), ("H200 NVL", "unknown"), ("RTX 6000", "unknown")],
)
def test_a_card_is_not_guessed(name, message):
    with pytest.raises(BulkheadError, match=message):
        cards.find(cards.CARDS, name)
