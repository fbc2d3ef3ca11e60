import pytest

from bulkhead.api import names
from bulkhead.diagnose.doctor.schedulers import findings
from tests.planner.builders import reservation

LENDS = {"lending": {"to": ["research"], "maxGpus": 8}}
OVERFLOWS = {"overflow": {"burstPool": "training", "maxGpus": 8}}


@pytest.mark.parametrize(
    ("scheduler", "namespace", "priority_class", "spec", "promise"),
    [
        ("volcano", "serving", names.SERVING_CLASS, LENDS, "take back a node"),
        ("volcano", "serving", None, LENDS, "take back a node"),
        ("kai-scheduler", "serving", names.SERVING_CLASS, OVERFLOWS, "displace training"),
        ("volcano", "research", names.MUST_FINISH_CLASS, {}, "displace other training"),
        ("volcano", "serving", names.SERVING_CLASS, {}, None),
        ("volcano", "serving", names.NONPREEMPTING_SERVING_CLASS, LENDS, None),
        ("volcano", "other-serving", names.SERVING_CLASS, LENDS, None),
        ("volcano", "research", names.BORROWED_CLASS, LENDS, None),
        ("default-scheduler", "serving", names.SERVING_CLASS, LENDS, None),
        ("a-profile-of-kube-scheduler", "serving", names.SERVING_CLASS, LENDS, None),
    ],
)
def test_only_a_pod_that_must_preempt_is_named(scheduler, namespace, priority_class, spec, promise):
    pod = {
        "metadata": {"namespace": namespace, "name": "a"},
        "spec": {"schedulerName": scheduler, "priorityClassName": priority_class},
    }
    found = list(findings([pod], [reservation(**spec)]))
    assert [f"{namespace}/a may not {promise}" in finding.message for finding in found] == ([True] if promise else [])
