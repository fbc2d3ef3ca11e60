"""What the overlap test changes in a workload, and which files it refuses."""

import pytest

from bulkhead.api import names
from bulkhead.drill.overlap.workload import TrialWorkload
from bulkhead.errors import BulkheadError
from bulkhead.files.documents import documents_of
from bulkhead.kube.parse.workloads import QUEUED
from bulkhead.planner.state.cluster import ClusterState
from tests.planner.builders import burst_pool, fleet
from tests.planner.world import World

POD = "apiVersion: v1\nkind: Pod\nspec:\n  containers: []\n"
EXPORTED_JOB = """
apiVersion: batch/v1
kind: Job
metadata: {name: tune, uid: abc, labels: {kueue.x-k8s.io/queue-name: mine}}
spec:
  parallelism: 4
  completions: 2
  suspend: true
  ttlSecondsAfterFinished: 0
  activeDeadlineSeconds: 90000
  selector: {matchLabels: {controller-uid: abc}}
  template:
    metadata: {labels: {controller-uid: abc}}
    spec:
      containers: []
      nodeName: gpu-7
      priority: 1000
      nodeSelector: {bulkhead.dev/pool: old, bulkhead.dev/loan: x, disk: fast}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: bulkhead.dev/pool, operator: In, values: [old]}]}]
"""


def read(text, *kept):
    return TrialWorkload.among(documents_of(text, "w.yaml"), "w.yaml", kept)


def copy(workload, **pool):
    world = World(fleet(1), burst_pool(**pool))
    [target] = ClusterState.of(world.snapshot(), world.now).pools.bursts
    return workload.copy("copy", "research", target, {"ours": "1"}, 60)


def test_an_exported_job_loses_its_identity_and_its_place():
    made = copy(workload := read(EXPORTED_JOB))
    template = made["spec"].pop("template")
    assert made["spec"] == {"parallelism": 4, "completions": 2, "activeDeadlineSeconds": 60}
    assert (workload.width, template["metadata"]["labels"]) == (2, {"ours": "1"})
    assert template["spec"]["nodeSelector"] == {"disk": "fast", names.POOL: "training"}
    assert template["spec"]["affinity"] == {"nodeAffinity": {}}
    assert not template["spec"].keys() & {"nodeName", "priority"}


@pytest.mark.parametrize(
    ("pool", "queue"),
    [({}, None), ({"queue": {"kueue": {}}}, "training"), ({"queue": {"kueue": {"flavorsOnly": True}}}, "mine")],
)
def test_a_copy_waits_in_the_pools_queue(pool, queue):
    assert copy(read(EXPORTED_JOB), **pool)["metadata"]["labels"].get(QUEUED) == queue


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("apiVersion: v1\nkind: Service\n---\n[1]", "holds no Pod"),
        (f"{POD}---\n{POD}", "line 6: a second workload"),
        ("apiVersion: batch/v1\nkind: Job\nspec: {}", "spec.template: this field is required"),
        (f"{POD}  affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: []}}}}", "line 5"),
        (POD, "no label identity"),
    ],
)
def test_a_file_that_cannot_be_copied_is_refused(text, message):
    with pytest.raises(BulkheadError, match=message):
        read(text, "identity")
