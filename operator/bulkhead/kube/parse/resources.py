"""Reads a reservation, a burst pool or a borrow from the API server's JSON.

The API server can hold what the models refuse: a field or a value from a later release, or a time zone that only Go
knows. Only that one field is left out, so a pool keeps its workloads, namespaces and quotas, and a loan its deadline.
"""

import copy
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from bulkhead.api.borrow import BreakGlassBorrow, Ending
from bulkhead.api.names import Json
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation

AnyResource = InferenceReservation | BurstPool | BreakGlassBorrow
MODELS: Mapping[str, type[AnyResource]] = {
    model.__name__: model for model in (InferenceReservation, BurstPool, BreakGlassBorrow)
}

_Path = tuple[int | str, ...]
_STAND_INS: Json = {
    "spec.workloads": [{"name": "unreadable", "replicas": 0, "gpusPerReplica": 1}],
    "spec.discovery.maxGpus": 0,
    "spec.teams.maxGpus": 0,
    "spec.teamSelectors.maxGpus": 0,
    "spec.reservation": "unreadable",
    "spec.gpus": 1,
    "spec.duration": "1s",
    "spec.reason": "unreadable",
    "spec.checkpointable": True,
    "spec.requestedBy": "unreadable",
    "status.reclaim.reason": Ending.RECALLED.value,
    "status.loans.reason": Ending.RECALLED.value,
}
"""Values that ask for nothing, for the required fields whose parent is too important to leave out."""


def read_resource(raw: Json) -> tuple[AnyResource, str | None]:
    """The resource, and the first thing in its spec that could not be read, if any."""
    model, problem, readable = MODELS[raw["kind"]], None, raw
    while True:
        try:
            return model.model_validate(readable), problem
        except ValidationError as refusal:
            errors = refusal.errors()
            unknown = [error["loc"] for error in errors if error["type"] == "extra_forbidden"]
            first = errors[0]
            if not problem and first["loc"][:1] != ("status",):
                why = "this release does not know the field" if first["loc"] in unknown else first["msg"]
                problem = f"{'.'.join(map(str, first['loc']))}: {why.removeprefix('Value error, ')}"
            readable = copy.deepcopy(raw) if readable is raw else readable
            for path in unknown:
                del _at(readable, path[:-1])[path[-1]]
            if not unknown and not _leave_out(model, readable, first["loc"]):
                raise


def _leave_out(model: type[AnyResource], raw: Json, path: _Path) -> bool:
    """Remove or replace the least that corrects the error at `path`. False if nothing can."""
    if not path:
        return False
    parent, key = _at(raw, path[:-1]), path[-1]
    value = parent[key] if isinstance(key, int) else parent.get(key)
    stand_in = _STAND_INS.get(".".join(part for part in path if isinstance(part, str)))
    if stand_in is not None and isinstance(key, str) and value != stand_in:
        parent[key] = copy.deepcopy(stand_in)
    elif isinstance(key, str) and key not in parent:  # a required field, without which its parent means nothing
        return _leave_out(model, raw, path[:-1])
    elif not (isinstance(value, dict) and _mend_rule(model, raw, path)):
        del parent[key]
    return True


def _mend_rule(model: type[AnyResource], raw: Json, path: _Path) -> bool:
    """The object at `path` breaks a rule across its fields. Remove one field or give one a stand-in, if that helps."""
    obj, prefix = _at(raw, path), ".".join(part for part in path if isinstance(part, str))
    original = dict(obj)
    removals = [{key: value for key, value in original.items() if key != field} for field in sorted(original)]
    stand_ins = [
        original | {name.rpartition(".")[2]: copy.deepcopy(value)}
        for name, value in _STAND_INS.items()
        if name.rpartition(".")[0] == prefix
    ]
    for attempt in (*removals, *stand_ins, original):
        obj.clear()
        obj.update(attempt)
        if attempt is not original and _is_valid_at(model, raw, path):
            return True
    return False


def _is_valid_at(model: type[AnyResource], raw: Json, path: _Path) -> bool:
    try:
        model.model_validate(raw)
    except ValidationError as refusal:
        return not any(error["loc"][: len(path)] == path for error in refusal.errors())
    return True


def _at(raw: Any, path: _Path) -> Any:
    for part in path:
        raw = raw[part]
    return raw
