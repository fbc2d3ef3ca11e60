"""The drill's pods start, linger and stop under a real kubelet as they do under a simulated one."""

import json

from bulkhead.drill.resources import LABEL
from bulkhead.kube.client import kinds
from e2e.harness import burst_pool, reservation, workload
from e2e.kubelet.images import PAUSE


def test_the_drill_passes(cluster):
    lending = {"to": ["research"], "maxGpus": 8, "reclaimWithin": "10s"}
    pools = reservation("chat", workload(replicas=2, gpus=4), lending=lending), burst_pool("training")
    cluster.partition(*pools)
    tests = [f"--test={name}" for name in ("burst", "replica", "idle", "spike", "node")]
    report = json.loads(cluster.bulkhead("drill", "--yes", f"--image={PAUSE}", "-o", "json", *tests).stdout)

    assert [each["outcome"] for each in report["tests"]] == ["passed"] * 4 + ["skipped"]
    assert not cluster.client.items(kinds.POD, labels=LABEL)
    for pool in pools:
        cluster.delete(pool)
        cluster.gone(pool)
