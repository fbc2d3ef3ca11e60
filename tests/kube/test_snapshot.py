"""The one list from which a command reads the cluster."""

from unittest.mock import Mock

import pytest

from bulkhead.kube.cache import snapshot
from bulkhead.kube.client import kinds
from e2e.harness import builders, stacks


@pytest.mark.parametrize(
    "odd",
    [
        stacks.custom(kinds.RAY_CLUSTER, "odd", headGroupSpec={"template": {}}),
        stacks.custom(kinds.LEADER_WORKER_SET, "odd", leaderWorkerTemplate={"workerTemplate": {}}),
        stacks.custom(kinds.KNATIVE_AUTOSCALER, "odd"),
    ],
    ids=lambda obj: obj["kind"],
)
def test_a_workload_that_cannot_be_read_is_named_and_stops_no_command(odd, caplog):
    objects = [odd, builders.deployment(builders.pod("chat", "serving"))]
    client = Mock(items=lambda kind, *_, **__: [obj for obj in objects if kinds.kind_of(obj) == kind])
    assert [controller.name for controller in snapshot.read(client).controllers] == ["chat"]
    assert f"Left out the {odd['kind']} serving/odd" in caplog.text
