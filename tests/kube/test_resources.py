"""A resource that a later release wrote is read as far as it can be."""

import copy

import pytest

from bulkhead.kube.parse.resources import read_resource
from e2e.harness import borrow, burst_pool, reservation, team, workload

THEN = "2027-01-04T12:00:00Z"
CONDITIONS = [{"type": "Ready", "status": "True", "reason": "AsDeclared", "lastTransitionTime": THEN}]
NODES = {"selector": {"matchExpressions": [{"key": "a", "operator": "Exists"}]}}
RESERVATION = reservation(
    "chat",
    workload("big", 2),
    workload("small", 4, 1),
    nodes=NODES,
    failover={"count": 2},
    healing={"after": "1m"},
    overflow={"burstPool": "training", "maxGpus": 8},
    lending={"to": ["research"], "maxGpus": 8, "windows": [{"start": "22:00", "end": "06:00"}]},
) | {"status": {"nodes": ["a"], "conditions": CONDITIONS}}
POOL = burst_pool("training", team("vision", 8), team("speech", 16, mustFinishGpus=4), queue={"kueue": {}})
PAST = {"nodes": ["a"], "gpus": 8, "startedAt": THEN, "returnedAt": THEN, "reason": "Expired", "reclaimSeconds": 1}
BORROW = borrow() | {
    "status": {
        "phase": "Reclaiming",
        "nodes": ["a"],
        "approval": {"decision": "Approved", "by": "bob", "uid": "u"},
        "revocation": {"by": "bob"},
        "reclaim": {"reason": "Revoked", "message": "", "startedAt": THEN, "deadline": THEN},
        "loans": [PAST],
        "conditions": CONDITIONS,
    }
}


def objects(value, path):
    """The path of every JSON object in a value."""
    if isinstance(value, dict):
        yield path
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from objects(part, (*path, key))


def with_value(raw, path, value):
    raw = part = copy.deepcopy(raw)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return raw


@pytest.mark.parametrize("raw", [RESERVATION, POOL, BORROW], ids=lambda raw: raw["kind"])
def test_an_unknown_field_anywhere_costs_nothing_else(raw):
    whole, no_problem = read_resource(raw)
    assert no_problem is None
    for path in (*objects(raw["spec"], ("spec",)), *objects(raw.get("status"), ("status",))):
        later = with_value(raw, (*path, "later"), {"a": [1]})
        untouched = copy.deepcopy(later)
        resource, problem = read_resource(later)
        assert (resource, later) == (whole, untouched), path
        where = ".".join(map(str, path))
        assert problem == (f"{where}.later: this release does not know the field" if path[0] == "spec" else None)


def test_an_unknown_value_costs_that_field_alone():
    pool, problem = read_resource(with_value(RESERVATION, ("spec", "workloads", 1, "role"), "Batch"))
    assert problem.startswith("spec.workloads.1.role")
    assert pool == read_resource(RESERVATION)[0]

    pool, _ = read_resource(with_value(POOL, ("spec", "teams", 1, "maxGpus"), "50%"))
    assert [(each.namespace, each.max_gpus) for each in pool.spec.teams] == [("vision", 8), ("speech", 0)]

    pool, _ = read_resource(with_value(RESERVATION, ("spec", "workloads", 0, "replicas"), "auto"))
    assert [each.name for each in pool.spec.workloads] == ["small"]


def test_a_loan_that_ends_for_an_unknown_reason_still_ends():
    later = with_value(BORROW, ("status", "reclaim", "reason"), "Later")
    loan, problem = read_resource(with_value(later, ("status", "loans", 0, "reason"), "Later"))
    assert problem is None
    assert loan.status.reclaim.deadline == read_resource(BORROW)[0].status.reclaim.deadline
    assert len(loan.status.loans) == 1


@pytest.mark.parametrize(
    ("raw", "problem"),
    [
        (reservation(workloads=[{"name": "a"}]), "spec.workloads.0.replicas"),
        (reservation(workloads=[]), "spec"),
        (
            with_value(RESERVATION, ("spec", "lending", "windows", 0, "timeZone"), "Mars/Olympus"),
            "spec.lending.windows.0",
        ),
        (reservation(nodes={"selector": {"matchLabels": {"a": "not a value"}}}), "spec.nodes.selector.matchLabels.a"),
        (burst_pool(endsAt="9999-01-01T00:00:00Z"), "spec.endsAt"),
        (burst_pool(startsAt="2030-01-01T00:00:00.0001Z", endsAt="2030-01-01T00:00:00.0002Z"), "spec"),
        (borrow(repeatUntil="9999-01-01T00:00:00Z"), "spec.repeatUntil"),
    ],
)
def test_a_resource_that_the_models_refuse_is_read_in_part(raw, problem):
    resource, found = read_resource(raw)
    assert found.partition(":")[0] == problem
    assert list(resource.status.nodes) == raw.get("status", {}).get("nodes", [])
    if raw["kind"] != "BreakGlassBorrow":
        assert resource.spec.namespaces
