"""Reads the resources that a user is about to apply, from files, folders or standard input.

A plan that passes must mean an apply that passes, so this is as strict as the API server: `replicas: "3"` is an error.
Workloads and their autoscalers are read too. Other kinds are passed over, but not a near miss of ours, which would look
like a plan with nothing to do.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import pydantic

from bulkhead.api import names
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.conditions import some
from bulkhead.api.names import Json
from bulkhead.diagnose.plan import saved
from bulkhead.diagnose.plan.objects import Found, objects_in
from bulkhead.errors import BulkheadError
from bulkhead.files.documents import plainly, read_documents
from bulkhead.files.source import display_name
from bulkhead.files.values import quoted
from bulkhead.kube.client import kinds
from bulkhead.kube.parse import controllers, workloads
from bulkhead.kube.parse.resources import MODELS, AnyResource

Key = tuple[str, str, str]

_MODELS = {kind.lower(): model for kind, model in MODELS.items()}
_NAME = re.compile(r"[a-z0-9]+(-+[a-z0-9]+|[.][a-z0-9]+)*")
_WORKLOADS = {
    (kind.api_version.partition("/")[0], kind.name)
    for kind in (*workloads.CONTROLLERS, *controllers.OPTIONAL, *kinds.AUTOSCALERS, kinds.PRIORITY_CLASS)
}
_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True, slots=True)
class Manifest:
    resource: AnyResource
    source: Found


@dataclass(frozen=True, slots=True)
class Manifests:
    resources: tuple[Manifest, ...] = ()
    namespaces: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The labels of the Namespaces among the files. They are applied too, and a quota needs its namespace to exist."""
    workloads: tuple[Json, ...] = ()
    """The workload controllers, autoscalers and priority classes among the files."""
    warnings: tuple[str, ...] = ()


def key_of(resource: AnyResource) -> Key:
    return resource.kind, resource.metadata.namespace or "", resource.name


def read_manifests(paths: Sequence[Path], namespace: str = "default") -> Manifests:
    """`namespace` is that of a borrow or a workload which names none."""
    found: dict[Key, Manifest] = {}
    namespaces: dict[str, dict[str, str]] = {}
    others = []
    files = dict.fromkeys(file for path in paths for file in _files(path))
    documents = [document for file in files for document in read_documents(file)]
    if not documents:  # as when the command before a pipe failed
        raise BulkheadError(f"there is nothing to plan: {some(map(display_name, files))} is empty.")
    for document in documents:
        for source in objects_in(document):
            if (source.api_version, source.kind) == ("v1", "Namespace"):
                namespaces.setdefault(_name(source), {}).update(_labels(source))
            elif model := _model_of(source):
                resource = _parse(source, model, namespace)
                first = found.setdefault(key_of(resource), Manifest(resource, source))
                if first.resource.spec != resource.spec:
                    other = first.source.document.where
                    raise source.error(f"the {resource.kind} {resource.name} has another spec in {other}. Pass one.")
            elif (source.api_version.partition("/")[0], source.kind) in _WORKLOADS:
                others.append(source)
    return Manifests(tuple(found.values()), namespaces, *_workloads(others, namespace))


def _workloads(sources: Sequence[Found], namespace: str) -> tuple[tuple[Json, ...], tuple[str, ...]]:
    """The objects that can be judged, and a warning for each other. A folder may hold patches, which are no error."""
    versions: dict[Key, list[Json]] = defaultdict(list)
    warnings = []
    for source in sources:
        try:
            metadata = {"name": source.data["metadata"]["name"], "namespace": source.data["metadata"].get("namespace")}
            metadata["namespace"] = (
                None if source.kind == kinds.PRIORITY_CLASS.name else metadata["namespace"] or namespace
            )
            obj = cast(Json, _as_stored(source.data | {"metadata": source.data["metadata"] | metadata, "status": None}))
            saved.reading_of([obj])
            if obj not in (seen := versions[source.kind, metadata["namespace"] or "", metadata["name"]]):
                seen.append(obj)
        except saved.DAMAGE as error:
            warnings.append(str(source.error(f"this {source.kind} is not judged: {saved.fault(error)}.")))
    for (kind, _, name), seen in versions.items():
        if len(seen) > 1:
            warnings.append(f"the {kind} {name} is not judged: the files have it {len(seen)} ways. Render them first.")
    return tuple(seen[0] for seen in versions.values() if len(seen) == 1), tuple(warnings)


def _files(path: Path) -> Iterator[Path]:
    if str(path) == "-" or not path.is_dir():
        yield path
        return
    within = (file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES and not file.is_dir())
    files = sorted(file for file in within if not any(part.startswith(".") for part in file.relative_to(path).parts))
    if not files:
        raise BulkheadError(f"the folder {path} holds no .yaml, .yml or .json file.")
    yield from files


def _model_of(source: Found) -> type[AnyResource] | None:
    model = _MODELS.get(source.kind.strip().lower())
    group = source.api_version.partition("/")[0].strip().lower()
    if group != names.GROUP and not (model and "." not in group):
        return None
    if model is None or source.kind != model.__name__:
        raise source.error(f"expected one of {', '.join(MODELS)}.", ["kind"])
    if source.api_version != names.API_VERSION:
        raise source.error(f"expected {names.API_VERSION}.", ["apiVersion"])
    return model


def _name(source: Found) -> str:
    metadata = source.data.get("metadata") or {}
    if not isinstance(metadata, dict):
        raise source.error("expected a mapping of fields.", ["metadata"])
    name, field = metadata.get("name"), ("metadata", "name")
    if name is None:
        raise source.error("this field is required.", field)
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise source.error(f"{quoted(name)} cannot be a name. Use text of a-z and 0-9, with - or . between.", field)
    return name


def _labels(source: Found) -> dict[str, str]:
    labels = source.data["metadata"].get("labels") or {}
    if not isinstance(labels, dict):
        raise source.error("expected a mapping of labels.", ["metadata", "labels"])
    for key, value in labels.items():
        if value is not None and not isinstance(value, str):
            raise source.error("a label's value is text. Put it in quotes.", ["metadata", "labels", key])
    return {str(key): value or "" for key, value in labels.items()} | {"kubernetes.io/metadata.name": _name(source)}


def _parse(source: Found, model: type[AnyResource], namespace: str) -> AnyResource:
    """Reads one resource, without the status and metadata that the cluster writes and an apply would ignore."""
    metadata = {"name": _name(source)}
    if model is BreakGlassBorrow:
        metadata["namespace"] = source.data["metadata"].get("namespace") or namespace
    data = _as_stored(source.data | {"metadata": metadata, "status": None})
    try:
        return model.model_validate_json(json.dumps(data, default=list), strict=True, by_name=False)
    except pydantic.ValidationError as invalid:
        faults = (source.error(plainly(fault), fault["loc"]) for fault in invalid.errors()[:5])
        raise BulkheadError("\n".join(map(str, faults))) from None


def _as_stored(value: object) -> object:
    """The API server drops a field that is null, and takes 3.0 for 3."""
    if isinstance(value, dict):
        return {str(key): _as_stored(child) for key, child in value.items() if child is not None}
    if isinstance(value, list):
        return [_as_stored(child) for child in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
