"""Warm replicas: those that run beyond the peak's need, so that a failure costs no cold start.

A spare node holds GPUs but no loaded model. What a failure takes is missing until its replacement has started.
"""

from bulkhead.api.reservation import Role, Unit
from bulkhead.capacity.sizing.inference.brief import App, Brief
from bulkhead.capacity.sizing.inference.slo import Metric
from bulkhead.capacity.sizing.steps import Working, count, show_seconds


def _exposed(app: App, replicas: int, brief: Brief) -> tuple[int, int, str]:
    """How many places fail, the most replicas that one of them holds, and what such a place is."""
    failover = brief.failover
    if not failover.count or failover.unit is Unit.REPLICA:
        return failover.count or 1, 1, "replica"
    if failover.unit is Unit.ZONE:
        return failover.count, -(-replicas // max(brief.zones - failover.count, 1)), "zone"
    return failover.count, min(replicas, max(brief.gpus_per_node // app.gpus_per_replica, 1)), "node"


def warm_replicas(app: App, replicas: int, brief: Brief, working: Working) -> int:
    """The replicas to add to those that the peak needs."""
    if app.cold_start is None:
        if replicas == 1 and app.role is Role.SERVING:
            working.warn(
                "one replica is an outage for as long as its cold start whenever it fails, even with a spare node, "
                "which is empty. Pass --cold-start, like 5m, to size a warm one."
            )
        return 0
    cold_start = show_seconds(app.cold_start)
    if app.cold_start <= min((slo.seconds for slo in app.objectives if slo.metric is not Metric.TPOT), default=0):
        working.step("Warm replicas", f"a cold start of {cold_start} is within the SLO", "0")
        return 0
    places, held, place = _exposed(app, replicas, brief)
    lost = count(places, place) + (f" × {held}" if place != "replica" else "")
    working.step("Warm replicas", f"{lost}, which would be missing for {cold_start}", f"{places * held}")
    if place == "zone" or (place == "node" and held < brief.gpus_per_node // app.gpus_per_replica):
        working.warn(
            f"the warm replicas cover the failure only if no {place} holds more than {count(held, 'replica')}. "
            "Give the pods a topology spread constraint or an anti-affinity."
        )
    return places * held
