"""The times that on-demand pools were open. Status keeps only the last few, so they are read from their series."""

from dataclasses import dataclass

from bulkhead.capacity.report.clusters import Cluster
from bulkhead.capacity.report.period import Period
from bulkhead.capacity.report.prometheus import DAY, Prometheus


@dataclass(frozen=True)
class PastEpisode:
    """One time that a pool was open."""

    pool: str
    team: str
    owner: str
    gpu_hours: float


def read_episodes(prometheus: Prometheus, period: Period, cluster: Cluster) -> list[PastEpisode]:
    """The episodes that began in the period, oldest first. Each has one series while open, and another afterwards."""
    metric = cluster.own("bulkhead_burst_episode_gpu_hours")
    found: dict[tuple[int, str], PastEpisode] = {}
    answer = prometheus.query(f"max_over_time({metric}[{period.length + DAY}ms])", period.end + DAY)
    for series in sorted(answer, key=lambda series: series.value):
        start, pool = series.label("episode"), series.label("pool")
        if start.isdecimal() and period.start <= int(start) < period.end:
            found[int(start), pool] = PastEpisode(pool, series.label("team"), series.label("owner"), series.value)
    return [found[key] for key in sorted(found)]
