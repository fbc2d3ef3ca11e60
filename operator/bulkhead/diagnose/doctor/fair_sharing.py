"""Reads Kueue's own configuration, which decides how teams share the GPUs that nobody is guaranteed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import yaml

from bulkhead.api.conditions import some
from bulkhead.api.names import Json
from bulkhead.api.pool import BurstPool
from bulkhead.diagnose.doctor.findings import CheckResult, Result

CONFIG_MAP = "kueue-manager-config"
_SAFE = ["LessThanInitialShare"]
"""The one strategy under which Kueue takes a team's lowest priority first, whatever the size of its jobs."""
_FIX = f"In Kueue's configuration, set fairSharing: {{preemptionStrategies: [{_SAFE[0]}]}}, and restart Kueue."


def findings(pools: Sequence[BurstPool], config_maps: Sequence[Json]) -> Iterator[CheckResult]:
    """`pools` are those with guarantees."""
    strategies, names = _strategies(config_maps), some(pool.name for pool in pools)
    if strategies is None:
        message = (
            f"No ConfigMap {CONFIG_MAP} can be read, so it is not known whether the teams of {names} share fairly."
        )
        yield CheckResult(Result.WARN, message, _FIX)
    elif not strategies:
        message = f"Fair sharing is off. The guarantees of {names} hold, and the rest goes to the team that asks first."
        yield CheckResult(Result.WARN, message, _FIX)
    elif strategies != _SAFE:
        message = f"Fair sharing may stop must-finish work in {names} in place of a larger job of the same team."
        yield CheckResult(Result.WARN, message, _FIX)
    else:
        yield CheckResult(Result.OK, "Teams share fairly what is not guaranteed.")


def _strategies(config_maps: Sequence[Json]) -> list[str] | None:
    """Empty if fair sharing is off, and None if the configuration is not known."""
    with suppress(LookupError, TypeError, AttributeError, yaml.YAMLError):
        settings = yaml.safe_load(config_maps[0]["data"]["controller_manager_config.yaml"])
        fair = settings.get("fairSharing") or {}
        is_on = fair.get("enable") if settings["apiVersion"].endswith("v1beta1") else fair
        return list(fair.get("preemptionStrategies") or ["LessThanOrEqualToFinalShare", *_SAFE]) if is_on else []
    return None
