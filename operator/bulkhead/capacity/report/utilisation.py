"""How busy the GPUs that each team held were, from NVIDIA's DCGM exporter."""

from collections import defaultdict

from bulkhead.capacity.report.clusters import Cluster
from bulkhead.capacity.report.period import Period
from bulkhead.capacity.report.prometheus import Prometheus

_FULL_SCALE = {"DCGM_FI_DEV_GPU_UTIL": 100, "DCGM_FI_PROF_GR_ENGINE_ACTIVE": 1}
"""In order of preference. A MIG device has only the second."""


def read_utilisation(prometheus: Prometheus, period: Period, cluster: Cluster) -> dict[str, float]:
    """The mean of each namespace's samples, from 0 to 1. A GPU that no pod holds is under the exporter's namespace."""
    found: dict[str, float] = {}
    for metric, full_scale in _FULL_SCALE.items():
        sums: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for function in ("sum", "count"):
            samples = f"{function}_over_time({cluster.foreign(metric)}[{period.length}ms])"
            for series in prometheus.query(f"sum by (namespace, exported_namespace) ({samples})", period.end):
                sums[series.label("namespace")][function] += series.value
        found = {team: seen["sum"] / seen["count"] / full_scale for team, seen in sums.items() if seen["count"]} | found
    return found
