"""A user's workload, and copies of it that are aimed at one pool and are in nobody's way. Pure.

A copy has the trough class, which never preempts and which serving and all other training preempt. It has none of the
workload's labels, so that no Service sends it traffic and no controller adopts it.
"""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import pydantic

from bulkhead.api import names
from bulkhead.api.conditions import some
from bulkhead.api.names import Json
from bulkhead.errors import BulkheadError
from bulkhead.files.documents import Document
from bulkhead.kube.client import kinds
from bulkhead.kube.parse import next_pods
from bulkhead.kube.parse.workloads import QUEUED
from bulkhead.planner.pools.model import Burst, Pool
from bulkhead.render import joining

_KINDS = {(kind.api_version, kind.name) for kind in (kinds.POD, kinds.DEPLOYMENT, kinds.STATEFUL_SET, kinds.JOB)}
_PLACEMENT = ("nodeName", "priority", "priorityClassName", "preemptionPolicy")
_JOB_CONTROL = ("selector", "manualSelector", "suspend", "ttlSecondsAfterFinished")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class _TemplateMetadata(pydantic.BaseModel):
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Term(pydantic.BaseModel):
    expressions: list[dict[str, Any]] | None = pydantic.Field(None, alias="matchExpressions")


class _Required(pydantic.BaseModel):
    terms: list[_Term] = pydantic.Field(alias="nodeSelectorTerms")


class _NodeAffinity(pydantic.BaseModel):
    required: _Required | None = pydantic.Field(None, alias=_REQUIRED)


class _Affinity(pydantic.BaseModel):
    node: _NodeAffinity | None = pydantic.Field(None, alias="nodeAffinity")


class _PodSpec(pydantic.BaseModel):
    """The fields that a copy changes. The API server checks the others."""

    containers: list[dict[str, Any]]
    volumes: list[dict[str, Any]] | None = None
    tolerations: list[dict[str, Any]] | None = None
    node_selector: dict[str, str] | None = pydantic.Field(None, alias="nodeSelector")
    affinity: _Affinity | None = None


class _Pod(pydantic.BaseModel):
    metadata: _TemplateMetadata | None = None
    spec: _PodSpec


class _ControllerSpec(pydantic.BaseModel):
    template: _Pod
    parallelism: pydantic.StrictInt | None = pydantic.Field(None, ge=1)
    completions: pydantic.StrictInt | None = pydantic.Field(None, ge=1)
    deadline: pydantic.StrictInt | None = pydantic.Field(None, alias="activeDeadlineSeconds")


class _Controller(pydantic.BaseModel):
    metadata: _TemplateMetadata | None = None
    spec: _ControllerSpec


@dataclass(frozen=True, slots=True)
class TrialWorkload:
    """A Job, whose copy is a Job, or a Pod, Deployment or StatefulSet, whose copy is one pod."""

    manifest: Json
    kept_labels: Collection[str] = ()

    @classmethod
    def among(cls, documents: Sequence[Document], file: str, kept_labels: Collection[str] = ()) -> "TrialWorkload":
        objects = [document for document in documents if isinstance(document.data, dict)]
        found = [
            document
            for document in objects
            if (str(document.data.get("apiVersion")), str(document.data.get("kind"))) in _KINDS
        ]
        if not found:
            raise BulkheadError(f"{file} holds no Pod, Deployment, StatefulSet or Job. Give a file with one of those.")
        if len(found) > 1:
            raise found[1].error("a second workload starts here. Give a file with one.")
        found[0].parse(_Pod if found[0].data["kind"] == kinds.POD.name else _Controller)
        workload = cls(found[0].data | {"metadata": found[0].data.get("metadata") or {}}, kept_labels)
        if absent := set(kept_labels).difference(workload._metadata("labels")):
            raise BulkheadError(f"the pods of {workload} have no label {some(absent)}. Check --keep-label.")
        return workload

    def __str__(self) -> str:
        meta = self.manifest["metadata"]
        return f"{self.manifest['kind']} {meta.get('name') or meta.get('generateName', '')}".strip()

    @property
    def namespace(self) -> str | None:
        return self.manifest["metadata"].get("namespace") or None

    @property
    def is_job(self) -> bool:
        return bool(self.manifest["kind"] == kinds.JOB.name)

    @property
    def width(self) -> int:
        """The pods that a copy runs at once."""
        spec = self.manifest["spec"]
        parallelism: int = (spec.get("parallelism") or 1) if self.is_job else 1
        return min(parallelism, spec.get("completions") or parallelism)

    def pod(self, name: str, namespace: str, pool: Pool, labels: Json) -> Json:
        """One pod of a copy."""
        owner = self.manifest | {"metadata": {"name": name}}
        spec = deepcopy(next_pods.from_template(owner, self._template, with_claims=False)["spec"])
        for field in _PLACEMENT:
            spec.pop(field, None)
        _drop_pool_affinity(spec)
        joined = joining.to_pool(pool.name, reserved=False)
        tolerations = [
            toleration for toleration in spec.get("tolerations") or () if not _is_ours(toleration.get("key"))
        ]
        spec |= {
            "nodeSelector": _without_ours(spec.get("nodeSelector") or {}) | joined["nodeSelector"],
            "tolerations": [*tolerations, *joined["tolerations"]],
            "priorityClassName": names.TROUGH_CLASS,
            "terminationGracePeriodSeconds": 1,  # Whoever preempts it waits for this long.
        }
        metadata = {
            "name": name,
            "namespace": namespace,
            "labels": {key: self._metadata("labels")[key] for key in self.kept_labels} | labels,
            "annotations": _without_ours(self._metadata("annotations")),
        }
        return {"apiVersion": kinds.POD.api_version, "kind": kinds.POD.name, "metadata": metadata, "spec": spec}

    def copy(self, name: str, namespace: str, pool: Pool, labels: Json, lifetime: int) -> Json:
        """A copy of the workload that stops after `lifetime` seconds, in case nobody is left to remove it."""
        made = self.pod(name, namespace, pool, labels)
        if self.is_job:
            template = {"metadata": {key: made["metadata"][key] for key in ("labels", "annotations")}}
            spec = {key: value for key, value in self.manifest["spec"].items() if key not in _JOB_CONTROL}
            made = {
                "apiVersion": kinds.JOB.api_version,
                "kind": kinds.JOB.name,
                "metadata": {"name": name, "namespace": namespace, "labels": {}},
                "spec": spec | {"template": template | {"spec": made["spec"]}},
            }
        made["metadata"]["labels"] = made["metadata"]["labels"] | self._queue(pool)
        made["spec"]["activeDeadlineSeconds"] = min(made["spec"].get("activeDeadlineSeconds") or lifetime, lifetime)
        return made

    @property
    def _template(self) -> Json:
        template: Json = self.manifest if self.manifest["kind"] == kinds.POD.name else self.manifest["spec"]["template"]
        return template

    def _metadata(self, part: str) -> Json:
        return (self._template.get("metadata") or {}).get(part) or {}

    def _queue(self, pool: Pool) -> Json:
        """Where Kueue limits a pool's teams, a copy waits its turn: in Bulkhead's queue, or else in its own."""
        if not (queue := pool.obj.spec.queue if isinstance(pool, Burst) else None):
            return {}
        own = (self.manifest["metadata"].get("labels") or {}).get(QUEUED)
        chosen = own if queue.kueue.flavors_only else pool.name
        return {QUEUED: chosen} if chosen else {}


def _is_ours(key: object) -> bool:
    return str(key).startswith(f"{names.GROUP}/")


def _without_ours(pairs: Json) -> Json:
    return {key: value for key, value in pairs.items() if not _is_ours(key)}


def _drop_pool_affinity(spec: Json) -> None:
    """Take out what ties a pod to the pools that it is in today. Its other demands stay, and are part of the test."""
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    terms = (affinity.get(_REQUIRED) or {}).get("nodeSelectorTerms") or ()
    for term in terms:
        term["matchExpressions"] = [
            rule for rule in term.get("matchExpressions") or () if not _is_ours(rule.get("key"))
        ]
    if not all(any(term.values()) for term in terms):  # Terms are alternatives, and this one now allows any node.
        del affinity[_REQUIRED]
