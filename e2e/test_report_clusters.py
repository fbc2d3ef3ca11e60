"""Several clusters, and several GPU models in one pool, in a real Prometheus. Each case has a day of its own."""

from datetime import UTC, datetime, timedelta

import pytest

from bulkhead.capacity.report.history import gpus_in_use, query_samples
from bulkhead.capacity.report.period import Period
from bulkhead.capacity.report.prometheus import millis, selector
from bulkhead.capacity.report.review import Options, review
from bulkhead.errors import BulkheadError
from e2e.prometheus import serve

DAY = range(0, 86_401, 300)
MORNING, EVENING = DAY[:145], DAY[144:]
CASES = {  # the labels of a target, when it is scraped, and its GPUs by product
    "named": [({"k8s_cluster": "eu"}, DAY, {"H100": 64}), ({"k8s_cluster": "us"}, DAY, {"H100": 40})],
    "one after the other": [({"cluster": "eu"}, MORNING, {"H100": 64}), ({"cluster": "us"}, EVENING, {"H100": 40})],
    "unnamed": [({"pod": "a"}, DAY, {"H100": 64}), ({"pod": "b"}, DAY, {"H100": 64})],
    "scraped twice": [({"job": "a"}, DAY, {"H100": 64}), ({"job": "b"}, DAY, {"H100": 64})],
    "a new leader": [({"pod": "a"}, MORNING, {"H100": 64}), ({"pod": "b"}, EVENING, {"H100": 64})],
    "a mixed pool": [({}, DAY, {"H100": 64, "L4": 8})],
}


def day_of(case):
    start = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=4 * list(CASES).index(case))
    return start, start + timedelta(days=1)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    lines = []
    for case, targets in CASES.items():
        for target, seconds, gpus in targets:
            labels = target | {"pool": "training", "class": "burst", "state": "training"}
            for second in seconds:
                at, age = day_of(case)[0].timestamp() + second, second - seconds[0]
                lines.append(f"{selector('bulkhead_gpus', labels)} {sum(gpus.values())} {at}")
                lines.append(f"{selector('bulkhead_accounted_seconds_total', target)} {age} {at}")
                for product, n in gpus.items():
                    name = selector("bulkhead_pool_gpu_seconds_total", labels | {"product": product})
                    lines.append(f"{name} {n * age} {at}")
    with serve(tmp_path_factory.mktemp("prometheus"), "\n".join([*lines, "# EOF\n"])) as server:
        yield server


def peak(prometheus, case, model=None, **labels):
    query = gpus_in_use(prometheus, labels, model, *day_of(case), 300)
    return max(query_samples(prometheus, query, *day_of(case), 300).values())


def gpu_hours(prometheus, case, **labels):
    return review(prometheus, Period(*map(millis, day_of(case))), Options(labels=labels)).ledger.bill.gpu_hours


@pytest.mark.parametrize("command", [peak, gpu_hours])
@pytest.mark.parametrize(
    ("case", "fix"), [("named", "k8s_cluster=eu"), ("one after the other", "cluster=eu"), ("unnamed", "pod=[ab]")]
)
def test_clusters_are_not_merged_unasked(prometheus, command, case, fix):
    with pytest.raises(BulkheadError, match=f"several clusters.*--label {fix}"):
        command(prometheus, case)


def test_a_label_chooses_one(prometheus):
    assert peak(prometheus, "named", k8s_cluster="us") == 40
    assert gpu_hours(prometheus, "named", k8s_cluster="us") == pytest.approx(40 * 24)


@pytest.mark.parametrize("case", ["scraped twice", "a new leader"])
def test_one_cluster_under_two_targets_is_one(prometheus, case):
    assert (peak(prometheus, case), gpu_hours(prometheus, case)) == pytest.approx((64, 64 * 24))


def test_models_in_one_pool_are_told_apart(prometheus):
    assert [peak(prometheus, "a mixed pool", model) for model in ("H100", "l4", "all")] == [64, 8, 72]
    for model in (None, "A100"):
        with pytest.raises(BulkheadError, match="holds H100, L4"):
            peak(prometheus, "a mixed pool", model)
