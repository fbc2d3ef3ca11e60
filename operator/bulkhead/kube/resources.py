"""Reads a reservation, a burst pool or a borrow from the API server's JSON."""

import copy
from collections.abc import Mapping

from pydantic import ValidationError

from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.names import Json
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation

AnyResource = InferenceReservation | BurstPool | BreakGlassBorrow
MODELS: Mapping[str, type[AnyResource]] = {
    model.__name__: model for model in (InferenceReservation, BurstPool, BreakGlassBorrow)
}

_STAND_INS: Json = {
    "workloads": [{"name": "unreadable", "replicas": 0, "gpusPerReplica": 1}],
    "reservation": "unreadable",
    "gpus": 1,
    "duration": "1s",
    "reason": "unreadable",
    "checkpointable": True,
    "requestedBy": "unreadable",
}
"""For each required field of a spec, a value that asks for nothing."""


def read_resource(raw: Json) -> tuple[AnyResource, str | None]:
    """One of the three resources, and what is wrong with its spec, if anything.

    The API server can hold what the models refuse: a field from a later release, or a time zone that only Go knows.
    Such a field is left out, so that the resource keeps its nodes and can say why it takes no more.
    """
    model, problem = MODELS[raw["kind"]], None
    while True:
        try:
            return model.model_validate(raw), problem
        except ValidationError as error:
            first = error.errors()[0]
            if first["loc"][:1] != ("status",):
                where = ".".join(map(str, first["loc"]))
                problem = problem or f"{where}: {first['msg'].removeprefix('Value error, ')}"
            if (less := _without(raw, first["loc"])) == raw:
                raise
            raw = less


def _without(raw: Json, where: tuple[int | str, ...]) -> Json:
    raw = copy.deepcopy(raw)
    match where:
        case ("spec", str(field), *_) if field in _STAND_INS:
            raw["spec"][field] = _STAND_INS[field]
        case ("spec" | "status" as part, str(field), *_):
            raw[part].pop(field, None)
        case ("spec",):
            raw["spec"] = {key: value for key, value in raw.get("spec", {}).items() if key != "endsAt"}
        case (str(part), *_):
            raw.pop(part, None)
    return raw
