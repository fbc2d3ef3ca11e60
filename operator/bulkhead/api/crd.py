"""CustomResourceDefinitions from the models: pydantic's JSON Schema, reduced to Kubernetes' structural subset."""

import ast
import inspect
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import ModelSchema

from bulkhead.api import names
from bulkhead.api.base import Model, Resource, format_duration
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.names import Json
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


def _condition(kind: str, field: str = "status") -> str:
    return f'.status.conditions[?(@.type=="{kind}")].{field}'


_AGE = _column("Age", ".metadata.creationTimestamp", "date")
_MESSAGE = _column("Message", _condition("Ready", "message"), wide=True)
_POOL = [
    _column("Mode", ".spec.mode"),
    _column("Ready", _condition("Ready")),
    _column("Reason", _condition("Ready", "reason")),
    _column("Nodes", ".status.nodeCount", "integer"),
    _column("GPUs", ".status.gpus", "integer"),
]
_RESERVATION = [
    *_POOL,
    _column("Required", ".status.requiredGpus", "integer"),
    _column("Serving", _condition("ServingReady")),
    _column("Failover", _condition("FailoverReady")),
    _column("Lendable", ".status.lendableGpus", "integer"),
    _column("Lent", ".status.lentGpus", "integer"),
    _column("Borrowed", ".status.borrowedGpus", "integer"),
    _column("Finishing", ".status.finishingGpus", "integer"),
]
_BORROW = [
    _column("Reservation", ".spec.reservation"),
    _column("GPUs", ".spec.gpus", "integer"),
    _column("Phase", ".status.phase"),
    _column("Reason", _condition("Ready", "reason")),
    _column("Requester", ".spec.requestedBy"),
    _column("Approver", ".status.approval.by"),
    _column("Expires", ".status.expiresAt"),
    _column("Lent", ".status.gpus", "integer"),
    _column("Used", ".status.usedGpus", "integer"),
    _column("Min", ".spec.minGpus", "integer", wide=True),
    _column("Pool", ".spec.burstPool", wide=True),
    _column("Nodes", ".status.nodes", wide=True),
]


class _Schema(GenerateJsonSchema):
    def encode_default(self, dft: Any) -> Any:
        if isinstance(dft, Model):
            return {}  # the API server fills it in from its fields' own defaults
        return format_duration(dft) if hasattr(dft, "total_seconds") else super().encode_default(dft)

    def model_schema(self, schema: ModelSchema) -> Json:
        made, model = super().model_schema(schema), schema["cls"]
        for owner in reversed([base for base in model.__mro__ if issubclass(base, Model)]):
            for name, text in _field_docstrings(owner).items():
                if name in model.model_fields:
                    made["properties"][model.model_fields[name].alias]["description"] = text
        return made


def _field_docstrings(model: type[Model]) -> dict[str, str]:
    """pydantic's `use_attribute_docstrings` would parse the models' source at the start of every command."""
    [definition] = ast.parse(inspect.getsource(model)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): ast.literal_eval(following.value)
        for field, following in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr)
    }


def _structural(schema: Json, definitions: Json) -> Json:
    schema = dict(schema)
    if "anyOf" in schema:  # only ever "T or None", and absent stands for None
        return _structural(schema.pop("anyOf")[0] | schema, definitions)
    if "$ref" in schema:
        return _structural(definitions[schema.pop("$ref").rpartition("/")[2]] | schema, definitions)
    schema.pop("title", None)
    if schema.get("default") in (None, []):
        schema.pop("default", None)
    if "description" in schema:
        schema["description"] = " ".join(schema["description"].split())
    if schema.get("additionalProperties") is False:
        del schema["additionalProperties"]
    for key in ("items", "additionalProperties"):
        if key in schema:
            schema[key] = _structural(schema[key], definitions)
    if "properties" in schema:
        schema["properties"] = {name: _structural(child, definitions) for name, child in schema["properties"].items()}
    return schema


def _definition(model: type[Resource], short: str, scope: str, columns: list[Json]) -> Json:
    raw = model.model_json_schema(schema_generator=_Schema)
    definitions = raw.pop("$defs")
    raw["properties"] |= {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    raw["required"] = ["spec"]
    kind = model.__name__
    plural = f"{kind.lower()}s"
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [*columns, _AGE, _MESSAGE],
        "schema": {"openAPIV3Schema": _structural(raw, definitions)},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": scope,
            "names": {
                "kind": kind,
                "plural": plural,
                "singular": kind.lower(),
                "shortNames": [short],
                "categories": ["bulkhead"],
            },
            "versions": [version],
        },
    }


def definitions() -> list[Json]:
    return [
        _definition(InferenceReservation, "ir", "Cluster", _RESERVATION),
        _definition(BurstPool, "bp", "Cluster", [*_POOL, _column("Owner", ".spec.owner", wide=True)]),
        _definition(BreakGlassBorrow, "bgb", "Namespaced", _BORROW),
    ]
