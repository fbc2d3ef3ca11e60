"""What the models refuse in a file. The API server's own refusals are tested in e2e."""

from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError

from bulkhead.api.borrow import BorrowStatus
from bulkhead.api.conditions import ConditionResult, Reason, Status, Type, conditions, count, some
from tests.planner.builders import MONDAY_NOON, borrow, burst_pool, lending, reservation, team, window, workload


def selecting(**requirement):
    return reservation(nodes={"selector": {"matchExpressions": [{"key": "tier"} | requirement]}})


def nightly(*hours):
    return reservation(lending=lending(windows=[window(*hours)]))


REFUSED = {
    "a misspelt field": (lambda: reservation(failOver={}), "failOver\n  Extra inputs"),
    "no workloads": (lambda: reservation(workloads=[]), "at least one entry in workloads, or set discovery"),
    "a workload twice": (lambda: reservation(workload(1, 8, "a"), workload(2, 4, "a")), "a is listed twice"),
    "a namespace twice": (lambda: reservation(namespaces=["a", "a"]), "a is listed twice"),
    "too many namespaces": (lambda: reservation(namespaces=[f"n{n}" for n in range(501)]), "at most 500"),
    "a quote in a namespace": (lambda: reservation(namespaces=["a'b"]), "should match pattern"),
    "a line break after one": (lambda: reservation(namespaces=["a\n"]), "should match pattern"),
    "negative replicas": (lambda: reservation(workload(-1, 8, "a")), "greater than or equal to 0"),
    "half a GPU": (lambda: reservation(workload(1, 0.5, "a")), "valid integer"),
    "uneven pods": (lambda: reservation(workload(1, 9, podsPerReplica=2)), "must divide evenly"),
    "a long name": (lambda: reservation(name="x" * 64), "at most 63 characters"),
    "a name in capitals": (lambda: burst_pool(name="Training"), "a-z, 0-9"),
    "a name that ends in a dash": (lambda: burst_pool(name="training-"), "label value"),
    "an empty name": (lambda: burst_pool(name=""), "label value"),
    "a topology key for nodes": (lambda: reservation(failover={"topologyKey": "rack"}), "for unit: Zone alone"),
    "a resource that is no GPU's": (lambda: reservation(nodes={"resource": "cpu"}), "should match pattern"),
    "In with no values": (lambda: selecting(operator="In"), "In and NotIn need values"),
    "Exists with values": (lambda: selecting(operator="Exists", values=["a"]), "take none"),
    "a selector on our own label": (lambda: selecting(key="bulkhead.dev/pool", operator="Exists"), "follow from it"),
    "a bare number of seconds": (lambda: reservation(healing={"after": 30}), "write it like 90s"),
    "a slow reclaim": (lambda: reservation(lending=lending(reclaimWithin="2h")), "between 1s and 1h"),
    "lending to nobody": (lambda: reservation(lending=lending(to=[])), "name who may borrow"),
    "an hour that does not exist": (lambda: nightly("25:00", "06:00"), "should match pattern"),
    "a zone that does not exist": (lambda: nightly("22:00", "06:00", "Europe/Atlantis"), "IANA time zone"),
    "a folder of zones": (lambda: nightly("22:00", "06:00", "Europe"), "IANA time zone"),
    "a path for a zone": (lambda: nightly("22:00", "06:00", "../UTC"), "IANA time zone"),
    "a share above the whole": (lambda: burst_pool(team(gpus=8, must_finish=9)), "share of maxGpus"),
    "a team twice": (lambda: burst_pool(team(), team()), "research is listed twice"),
    "an end before the start": (lambda: burst_pool(startsAt=MONDAY_NOON, endsAt=MONDAY_NOON), "after startsAt"),
    "a time with no zone": (lambda: burst_pool(endsAt="2027-01-04T12:00:00"), "timezone"),
    "the last year there is": (lambda: burst_pool(endsAt="9999-12-31T23:59:59-05:00"), "year is out of range"),
    "a job that cannot yield": (lambda: borrow(checkpointable=False), "cannot yield cannot borrow"),
    "a borrow of nothing": (lambda: borrow(gpus=0), "greater than or equal to 1"),
    "a borrow for no time": (lambda: borrow(duration="0s"), "between 1s and 720h"),
    "a borrow with no reason": (lambda: borrow(reason=""), "at least 1 character"),
}


@pytest.mark.parametrize(("build", "message"), REFUSED.values(), ids=REFUSED)
def test_refused(build, message):
    with pytest.raises(ValidationError, match=message):
        build()


def test_the_defaults_lend_nothing_and_keep_a_spare():
    spec = reservation().spec.to_json()
    assert "lending" not in spec
    assert (spec["mode"], spec["failover"]) == ("Enforce", {"unit": "Node", "count": 1})
    assert spec["healing"] == {"after": "30s", "afterCordon": "30m", "drainWithin": "2m", "finishWithin": "24h"}


def test_a_manifest_has_only_what_was_written_and_reads_back_the_same():
    chat = reservation(workload(3, 4, "llama"), lending=lending(maxDuration="90m"))
    assert chat.manifest() == {
        "apiVersion": "bulkhead.dev/v1alpha1",
        "kind": "InferenceReservation",
        "metadata": {"name": "chat"},
        "spec": {
            "namespaces": ["serving"],
            "workloads": [{"name": "llama", "replicas": 3, "gpusPerReplica": 4}],
            "lending": {"to": ["research"], "maxGpus": 16, "maxDuration": "1h30m"},
        },
    }
    assert chat.model_validate(chat.manifest()) == chat


def test_a_status_equals_itself_once_read_back_so_it_is_written_once():
    status = BorrowStatus(started_at="2027-01-04T13:00:00.123456+01:00", reclaim_within="1.5s")
    assert status.to_json()["startedAt"] == "2027-01-04T12:00:00.123Z"
    assert BorrowStatus.model_validate(status.to_json()) == status


def test_a_conditions_time_moves_only_with_its_status():
    status, seen = Status(), []
    for hour, ok, reason in ((1, False, Reason.SHORTFALL), (2, False, Reason.NODES_PENDING), (3, True, Reason.ACTIVE)):
        now = datetime(2027, 1, 4, tzinfo=UTC) + timedelta(hours=hour)
        status = Status(conditions=conditions(status, {Type.READY: ConditionResult(ok, reason, "")}, hour, now))
        seen.append(status.condition(Type.READY).last_transition_time.hour)
    assert seen == [1, 1, 3]


def test_lists_and_counts_in_messages():
    assert some("gfedcba") == "a, b, c, d, e and 2 more"
    assert [count(number, "GPU") for number in (0, 1, 1200)] == ["0 GPUs", "1 GPU", "1,200 GPUs"]
