"""Changes one value at a time in an object of each watched kind, and follows it from raw JSON to what is written."""

import copy
import re
from random import Random

import orjson
import pytest
from kubernetes.utils import parse_quantity

from bulkhead.kube.cache import snapshot as snapshots
from bulkhead.kube.cache.snapshot import READERS, RESOURCES, snapshot_of
from bulkhead.kube.cache.store import Store
from bulkhead.kube.client import kinds
from bulkhead.kube.parse import controllers
from bulkhead.planner.plan import plan
from bulkhead.render import node_patch, objects
from e2e.harness import stacks
from tests.planner.builders import MONDAY_NOON
from tests.planner.every_kind import cluster

INT32, INT64 = 2**31 - 1, 2**63 - 1
ABSENT = object()
DIGITS = ("0", str(INT32 - 1), "9" * 20, "9" * 5000)
ANY_TEXT = ("", "-1", "1.5", "²", "٣", "NaN", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", *DIGITS)
TIMES = ("0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z")
QUANTITIES = ("0", "1e400", str(INT64))
SCHEMALESS = {stacks.MODEL.name, stacks.STORM_SERVICE.name}
"""Kinds whose CRD Bulkhead does not know, so any field may have any type."""
CLUSTER = cluster()
OBJECTS = [obj for obj in CLUSTER if obj["kind"] not in {kind.name for kind in RESOURCES}]


def places(value, path=()):
    """Each path into a JSON value, with what it leads to."""
    for key, part in value.items() if isinstance(value, dict) else enumerate(value):
        yield (*path, key), part
        if isinstance(part, dict | list):
            yield from places(part, (*path, key))


def legal_values(kind, path, value):
    """Other values that an API server accepts in this place."""
    if kind in SCHEMALESS and path[0] in ("spec", "status"):
        return (ABSENT, None, -1, INT64, 1e300, True, "text", [1], {"a": 1})
    if path[-2:-1] == ("annotations",):
        return ANY_TEXT
    if path[-2:-1] == ("labels",) and value.isdecimal():
        return ("", "0", "many", "9" * 63)
    if type(value) is int:
        return (-1, 0, INT32, INT32 - 1)
    if not isinstance(value, str):
        return ()
    if {"limits", "capacity", "allocatable", "hard", "used"}.intersection(path):
        return QUANTITIES
    if unit := re.fullmatch(r"\d+([%h])", value):
        return (*((-1, INT32, *ANY_TEXT) if unit[1] == "%" else ()), *(digits + unit[1] for digits in DIGITS))
    return TIMES if value.endswith(":00Z") else ()


def changed(obj, path, value):
    parent = obj = copy.deepcopy(obj)
    for key in path[:-1]:
        parent = parent[key]
    if value is ABSENT:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return obj


def check(raw):
    made = plan(snapshot_of(raw), MONDAY_NOON)
    for error in made.failures.values():
        raise error
    statuses = [update.status.to_json() for update in (*made.pools, *made.borrows)]
    written = [objects.objects(made), statuses, [node_patch.patch(node.node, node.managed) for node in made.nodes]]
    assert [path for path, value in places(statuses) if isinstance(value, int) and abs(value) > INT64] == []
    limits = [limit for quota in objects.quotas(made) for limit in quota["spec"]["hard"].values()]
    assert [limit for limit in limits if parse_quantity(limit) > INT64] == []
    assert len(orjson.dumps(written)) < 200_000
    return made


def test_the_cluster_has_every_kind_that_is_watched_and_the_planner_uses_them():
    watched = {kind.name for kind in (*Store(frozenset(), print).caches(), *controllers.OPTIONAL, kinds.ROLLOUT)}
    second_watches = {snapshots.FAILED_POD.name, "AnyPriorityClass"}
    only_written = {kinds.POLICY.name, kinds.POLICY_BINDING.name}
    assert (watched | set(READERS)) - second_watches - only_written <= {obj["kind"] for obj in CLUSTER}
    [chat] = (update.status for update in check(CLUSTER).pools if update.obj.name == "chat")
    assert len(chat.workloads) >= 10


@pytest.mark.parametrize("obj", OBJECTS, ids=lambda obj: f"{obj['kind']}/{obj['metadata']['name']}")
def test_no_legal_value_fails_a_reconcile(obj):
    others, failures = [other for other in CLUSTER if other is not obj], {}
    for path, before in places(obj):
        for value in legal_values(obj["kind"], path, before):
            try:
                check([*others, changed(obj, path, value)])
            except Exception as error:
                failures[".".join(map(str, path)), str(value)[:24]] = repr(error)[:100]
    assert failures == {}


@pytest.mark.parametrize("seed", range(20))
def test_no_mix_of_legal_values_fails_a_reconcile(seed):
    """Numbers that are harmless alone are multiplied by each other."""
    random, raw = Random(seed), [obj for obj in CLUSTER if obj not in OBJECTS]
    for obj in OBJECTS:
        share = 0 if obj["kind"] == kinds.NODE.name and seed % 2 else random.choice([0, 0.3, 1])
        for path, before in reversed(list(places(obj))):
            if (values := legal_values(obj["kind"], path, before)) and random.random() < share:
                obj = changed(obj, path, random.choice([values[-1], values[-1], random.choice(values)]))
        raw.append(obj)
    check(raw)
