from collections import Counter
from datetime import UTC, datetime

from bulkhead.api import names
from bulkhead.controller import meter
from bulkhead.kube.cache.snapshot import snapshot_of
from bulkhead.planner.plan import plan
from bulkhead.sandbox.nodes import node
from e2e.harness import burst_pool, pod


def planned(jobs):
    """Each job has one GPU, and a node to itself."""
    pods = [pod(f"p{n}", "research", nodeName=f"n{n}") for n in jobs]
    for each, number in zip(pods, jobs, strict=True):
        each["metadata"]["ownerReferences"] = [{"kind": "Job", "name": f"job-{number}", "controller": True}]
    nodes = [node(f"n{n}", labels={names.POOL: "training"}) for n in range(5)]
    return plan(snapshot_of([burst_pool(), *nodes, *pods]), datetime.now(UTC))


def test_counts_follow_the_pods():
    counter = meter.Meter()
    for jobs in ([0, 1, 2], [2], [], [3, 4]):
        states = {series.state: gpus for series, gpus in counter.account(planned(jobs)).items()}
        assert states == +Counter(training=len(jobs), idle=40 - len(jobs))


def test_workloads_past_the_limit_share_one_series_and_no_second_is_lost(monkeypatch):
    monkeypatch.setattr(meter, "MOST_WORKLOADS", 2)
    counter = meter.Meter()
    counter.account(planned(range(5)))
    seconds, totals = counter.read(running=True)
    used = {
        series.workload: round(total / seconds) for series, total in totals.items() if isinstance(series, meter.Use)
    }
    assert used == {"job-0": 1, "job-1": 1, "other": 3}
    assert counter.read(running=False) == (seconds, totals)
