"""The little that a kubelet needs to know of a node and a pod, so that 50,000 pods fit in one small process."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from bulkhead.api.names import Json
from bulkhead.kube.parse import records
from bulkhead.kube.parse.constraints import constraints, requests
from bulkhead.sandbox.nodes import KILLED, PREFIX, readiness
from bulkhead.scheduling.selectors import NodeSelector, Taint, Toleration

# What a pod can ask of its kubelet, by annotation. Times are in seconds.
READY_AFTER = f"{PREFIX}/ready-after"
COMPLETE_AFTER = f"{PREFIX}/complete-after"
EXIT_CODE = f"{PREFIX}/exit-code"
STOP_AFTER = f"{PREFIX}/stop-after"
REJECT_GPU_PODS = f"{PREFIX}/reject-gpu-pods"
"""On a node: its device plugin fails every pod, with this message."""
WHOLE_GRACE = "grace"
"""The value of STOP_AFTER for a pod that ignores SIGTERM."""


@dataclass(frozen=True, slots=True)
class KubeletNode:
    """What a kubelet checks a pod against before it admits the pod."""

    name: str
    uid: str
    killed: bool
    labels: Mapping[str, str]
    no_execute: tuple[Taint, ...]
    allocatable: Mapping[str, int]
    plugin_error: str | None = None

    @classmethod
    def of(cls, obj: Json) -> Self:
        meta = obj["metadata"]
        evicting = (taint for taint in obj["spec"].get("taints", ()) if taint["effect"] == "NoExecute")
        return cls(
            meta["name"],
            meta["uid"],
            KILLED in meta.get("annotations", ()),
            meta.get("labels", {}),
            tuple(Taint(taint["key"], taint.get("value", ""), taint["effect"]) for taint in evicting),
            records.amounts(obj["status"].get("allocatable")),
            meta.get("annotations", {}).get(REJECT_GPU_PODS),
        )


@dataclass(frozen=True, slots=True)
class Needs:
    """What a pod needs of a node. It is kept only until the pod starts."""

    node_affinity: tuple[NodeSelector, ...]
    """Its nodeSelector too."""
    tolerations: tuple[Toleration, ...]


@dataclass(frozen=True, slots=True)
class KubeletPod:
    """A bound pod's state, and the behaviour that its annotations ask the simulated kubelet for."""

    uid: str
    namespace: str
    name: str
    version: int
    node: str
    phase: str
    ready: bool
    started: float | None
    deleting: bool
    released: bool
    """Deleted with no grace left: only a finalizer still holds it."""
    grace: float
    deadline: float
    containers: tuple[tuple[str, str], ...]
    requests: Mapping[str, int]
    needs: Needs | None
    ready_after: float
    complete_after: float
    stop_after: float
    exit_code: int

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @classmethod
    def of(cls, obj: Json) -> Self:
        meta, spec, status = obj["metadata"], obj["spec"], obj["status"]
        asked = meta.get("annotations", {})
        exit_code = int(min(_number(asked.get(EXIT_CODE), 0), 255))
        restarts = spec["restartPolicy"] == "Always" or (spec["restartPolicy"] == "OnFailure" and exit_code)
        by_claim = {
            mapping["resourceName"]
            for mapping in status.get("extendedResourceClaimStatus", {}).get("requestMappings", ())
        }
        needs = Needs(constraints(spec, meta["namespace"], {}, ()).node_affinity, records.tolerations(spec))
        return cls(
            uid=meta["uid"],
            namespace=meta["namespace"],
            name=meta["name"],
            version=int(meta["resourceVersion"]),
            node=spec["nodeName"],
            phase=status["phase"],
            ready=readiness(obj) == "True",
            started=datetime.fromisoformat(status["startTime"]).timestamp() if "startTime" in status else None,
            deleting="deletionTimestamp" in meta,
            released=meta.get("deletionGracePeriodSeconds") == 0,
            grace=meta.get("deletionGracePeriodSeconds", spec["terminationGracePeriodSeconds"]),
            deadline=spec.get("activeDeadlineSeconds", math.inf),
            containers=tuple((container["name"], container["image"]) for container in spec["containers"]),
            requests={name: amount for name, amount in requests(spec).items() if name not in by_claim},
            needs=needs if status["phase"] == "Pending" else None,
            ready_after=_number(asked.get(READY_AFTER), 0),
            complete_after=math.inf if restarts else _number(asked.get(COMPLETE_AFTER), math.inf),
            stop_after=math.inf if asked.get(STOP_AFTER) == WHOLE_GRACE else _number(asked.get(STOP_AFTER), 0),
            exit_code=exit_code,
        )


def _number(text: str | None, default: float) -> float:
    """A kubelet has nobody to complain to, so what is not a number counts as absent."""
    try:
        value = float((text or "").removesuffix("s"))
    except ValueError:
        return default
    return value if value >= 0 else default
