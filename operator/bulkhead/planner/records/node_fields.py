"""What Bulkhead writes on a node. With the resources' status, this is all the state that the planner has."""

from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Annotated, Final, NamedTuple

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic.alias_generators import to_camel

from bulkhead.api import names
from bulkhead.api.base import Time
from bulkhead.scheduling.gpus import Gpu
from bulkhead.scheduling.selectors import Taint

DO_NOT_DISRUPT: Final = "karpenter.sh/do-not-disrupt"
AUTOSCALER_ANNOTATIONS: Final = frozenset({"cluster-autoscaler.kubernetes.io/scale-down-disabled", DO_NOT_DISRUPT})
"""The annotations, each "true", that keep an autoscaler from removing an idle node."""


DWELL: Final = timedelta(seconds=1)
"""How long a closed node waits for the scheduler to see its taint and for the API server to load its policy."""
LAST_RESORT: Final = Taint(names.LAST_RESORT, "", "PreferNoSchedule")
TAINT_KEYS: Final = frozenset({names.POOL, names.MOVING, names.PREEMPTING, names.LAST_RESORT, names.REJECTS_PODS})


@lru_cache(maxsize=1024)
def pool_taint(pool: str) -> Taint:
    return Taint(names.POOL, pool, "NoSchedule")


def moving_taint(target: str) -> Taint:
    return Taint(names.MOVING, target, "NoSchedule")


@with_config(ConfigDict(alias_generator=to_camel, validate_by_name=True))
@dataclass(frozen=True, slots=True)
class NodeState:
    """The bulkhead.dev/state annotation. Users have it stored: add fields with defaults, and change none."""

    pool: str
    untainted: bool = False
    """The operator left the pool's taint off on purpose, so adding it later is not a repair of drift."""
    gpus: int = 0
    """The GPUs that a reserved node has when it is well, so that a change is noticed."""
    gpu: Gpu | None = None
    """What a reserved node's GPUs were last seen to be, for the times when its labels are missing."""
    enforced: bool = False
    preexisting: Annotated[tuple[str, ...], Field(alias="tenants")] = ()
    """The UIDs of outside pods that were there when enforcement began, and may finish."""
    enforced_at: Time | None = None
    """When that was. An older pod without GPUs may finish too, if its namespace joins a burst pool only later."""
    finishing: bool = False
    """The node was taken from an enforced pool, so its preexisting pods have only healing.finishWithin."""
    spare: bool = False
    own_annotations: Annotated[tuple[str, ...], Field(alias="guards")] = ()
    """The autoscaler annotations that are ours to remove."""
    adopted_at: Time | None = None
    pinned: bool = False
    """It joined the cluster with its pool's label, as from a template, which a provider may not let change."""
    moving_to: str | None = None
    """The pool that the node is on its way to; empty for none."""
    moving_since: Time | None = None
    out_since: Time | None = None
    cordoned: bool = False
    """Whether the outage is maintenance."""
    replaced: bool = False
    """The outage has outlasted the healing delay."""
    outages: int = 0
    """How many recent outages outlasted the healing delay."""
    back_since: Time | None = None
    orphaned_at: Time | None = None
    """When its pool was found to be gone without having given it back."""

    @staticmethod
    @lru_cache(maxsize=1024)
    def parse(text: str) -> "NodeState | None":
        """None for an annotation that was mangled by hand, which is then written afresh."""
        try:
            return _STATE.validate_json(text)
        except ValidationError:
            return None

    def text(self) -> str:
        return _STATE.dump_json(self, by_alias=True, exclude_defaults=True).decode()


_STATE = TypeAdapter(NodeState)


class ManagedNodeFields(NamedTuple):
    """The labels, taints and annotations of a node that Bulkhead owns."""

    pool: str | None = None
    pool_class: str | None = None
    loan: str | None = None
    taints: frozenset[Taint] = frozenset()
    state: NodeState | None = None
    autoscaler_annotations: frozenset[str] = frozenset()
    """The autoscaler annotations that are set, whoever set them."""
    half: str | None = None
    provisioned_for: str | None = None
    """The pool that asked an autoscaler for the node. It stays when the node changes pools, or the pool is deleted."""
    replica_size: str | None = None

    @property
    def bare(self) -> bool:
        """Nothing on the node says that it is in a pool, though a pool's status may."""
        return self.pool is None and self.state is None

    @property
    def labels(self) -> dict[str, str]:
        labels = {names.POOL: self.pool, names.CLASS: self.pool_class, names.LOAN: self.loan, names.HALF: self.half}
        labels[names.REPLICA_SIZE] = self.replica_size
        return {key: value for key, value in labels.items() if value is not None}

    @property
    def tainted(self) -> bool:
        return self.pool is not None and pool_taint(self.pool) in self.taints
