"""What the e2e tests share. docs/contributing/testing.md is the guide."""

from bulkhead.sandbox.nodes import node
from e2e.harness.builders import (
    autoscaler,
    borrow,
    burst_pool,
    daemon_set,
    deployment,
    disruption_budget,
    job,
    pod,
    priority_class,
    reservation,
    team,
    workload,
)
from e2e.harness.cluster import Cluster, condition
from e2e.harness.waits import consistently, eventually

__all__ = [
    "Cluster",
    "autoscaler",
    "borrow",
    "burst_pool",
    "condition",
    "consistently",
    "daemon_set",
    "deployment",
    "disruption_budget",
    "eventually",
    "job",
    "node",
    "pod",
    "priority_class",
    "reservation",
    "team",
    "workload",
]
