"""The figures in the concept pages are the planner's."""

import re
from math import prod
from pathlib import Path

import yaml

from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation
from tests.planner.builders import fleet
from tests.planner.world import World

DOCS = Path(__file__).parents[2] / "docs"
POOLS = (DOCS / "concepts/pools.md").read_text(encoding="utf-8")
KINDS = {model.__name__: model for model in (InferenceReservation, BurstPool)}


def applied(page, **spec):
    [example, *_] = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    chat, *others = yaml.safe_load_all(example)
    chat["spec"] |= spec
    pools = [KINDS[each["kind"]].model_validate(each) for each in (chat, *others)]
    return World([fleet(3, prefix=zone, zone=zone) for zone in "abc"], pools)


def test_the_table_of_failovers():
    rows = re.findall(r"^\| `(\{.*\})`.*\| (\d+) \|$", POOLS, re.MULTILINE)
    assert len(rows) == 5
    assert [(rule, str(len(applied(POOLS, failover=yaml.safe_load(rule)).held()))) for rule, _ in rows] == rows


def test_the_serving_quota():
    [parts] = re.findall(r"that is (\d+) × (\d+) GPUs", (DOCS / "concepts/demand.md").read_text(encoding="utf-8"))
    assert applied(POOLS).quota("serving", "bulkhead-serving") == {"requests.nvidia.com/gpu": prod(map(int, parts))}


def test_the_lending_example_can_lend_its_cap():
    assert applied((DOCS / "concepts/borrowing.md").read_text(encoding="utf-8")).status("chat").lendable_gpus == 16
