"""What `bulkhead plan` answers. These records are its JSON output."""

from typing import Literal

from bulkhead.api.base import Model, Time
from bulkhead.api.borrow import Ending, Phase
from bulkhead.diagnose.plan.patches import Patch


class ResourceChange(Model):
    action: Literal["create", "update", "delete"]
    kind: str
    namespace: str | None
    name: str
    fields: tuple[str, ...] = ()


class Place(Model):
    pool: str | None
    tainted: bool
    lent: bool


class NodeDiff(Model):
    name: str
    before: Place
    after: Place


class EvictedPod(Model):
    namespace: str
    name: str
    node: str
    gpus: int
    cause: str
    message: str


class FinishingWork(Model):
    """Training that may go on running on a node that is reserved."""

    pool: str
    node: str
    gpus: int
    work: str
    until: Time


class Refusal(Model):
    """A workload whose next pod would be refused, or would find no node."""

    kind: str
    namespace: str
    name: str
    enforced: bool
    """False where that would happen only once Warn becomes Enforce."""
    message: str


class QuotaChange(Model):
    namespace: str
    name: str
    resource: str
    before: int | None
    after: int | None
    used: int


class BorrowChange(Model):
    namespace: str
    name: str
    before: Phase | None
    after: Phase
    reason: Ending | None
    message: str


class PoolState(Model):
    kind: str
    name: str
    mode: str
    nodes: tuple[str, ...]
    spare_nodes: tuple[str, ...]
    gpus: int
    shortfall_gpus: int
    ready: bool


class Problem(Model):
    pool: str | None
    reason: str
    message: str


class Harm(Model):
    """Something that the files would make worse than it is without them."""

    reason: str
    subject: str
    """The pool, namespace, pod, workload or borrow that is harmed."""
    message: str


class Preview(Model):
    changed: bool
    """Whether anything would be written. Refusals, pools and problems describe the end state, changed or not."""
    taken_at: Time
    at: Time | None = None
    """The later time that the end state is for."""
    resources: tuple[ResourceChange, ...]
    nodes: tuple[NodeDiff, ...]
    evictions: tuple[EvictedPod, ...]
    finishing: tuple[FinishingWork, ...]
    quotas: tuple[QuotaChange, ...]
    borrows: tuple[BorrowChange, ...]
    refusals: tuple[Refusal, ...]
    stranded: tuple[Refusal, ...] = ()
    patches: tuple[Patch, ...]
    pools: tuple[PoolState, ...]
    problems: tuple[Problem, ...]
    harms: tuple[Harm, ...] = ()
