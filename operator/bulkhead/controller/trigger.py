"""Decides when the next pass is due, so that churn which changes nothing does not cost a pass each time.

News that may call for a write now wakes the loop at once. The rest, which at most changes a status or a metric, is
gathered for a moment: the longer, the more a pass costs.
"""

import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from bulkhead.api import names
from bulkhead.kube import kinds
from bulkhead.kube.cache import Key
from bulkhead.kube.kinds import Kind
from bulkhead.kube.store import ManagedObject
from bulkhead.planner.node_fields import ManagedNodeFields
from bulkhead.planner.plan import Plan
from bulkhead.planner.snapshot import UNBOUND, Node, Pod

_SHORTEST_GATHERING = 0.2
_DUTY = 0.03
"""The share of its time that the loop gives to such news."""


@dataclass(frozen=True, slots=True)
class _Interests:
    """From the last plan. News that comes before a newer one is in hand is seen by the pass that follows it."""

    serving: Collection[str] = ()
    training: Collection[str] = ()
    reserved: Collection[str] = ()
    lending: Collection[str] = ()
    """The nodes of each reservation that has a loan out."""


class ReconcileTrigger:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._interests = _Interests()
        self._intended: Mapping[str, ManagedNodeFields] = {}
        self._gathering = _SHORTEST_GATHERING
        self._due: float | None = None
        self.urgent = False
        """There is news that should not wait for a long run of writes: somebody else's, or any of a loan."""

    def on_change(self, kind: Kind, key: Key, old: Any, new: Any) -> None:
        if _is_a_loans_step(kind, key, old, new):
            self._set(0, urgent=True)
        elif kind is kinds.POD:
            pods = [each for each in (old, new) if each and self._matters(each)]
            if pods:
                self.enqueue(now=any(map(self._presses, pods)))
        elif kind is kinds.NODE and self._is_echo(old, new):
            self._set(0, urgent=False)
        else:
            self.enqueue(now=not _is_recount(old, new))

    def enqueue(self, *, now: bool = True) -> None:
        ours = threading.current_thread().name.startswith(("write", "loop"))
        self._set(0 if now else self._gathering, urgent=now and not ours)

    def wait(self, until: float) -> bool:
        """Sleep until a pass is due, and return True, or else until that time of the monotonic clock."""
        with self._changed:
            while (left := min(until, self._due or until) - time.monotonic()) > 0:
                self._changed.wait(left)
            return self._due is not None and self._due <= time.monotonic()

    def reset(self) -> None:
        """Call before taking a snapshot."""
        with self._changed:
            self._due, self.urgent = None, False

    def learn(self, plan: Plan, seconds: float) -> None:
        pools, reserved = plan.cluster.pools, plan.reserved_nodes.reserved
        lenders = {borrow.spec.reservation for borrow in plan.cluster.lent.values()}
        interests = _Interests(
            serving=frozenset(pools.serving),
            training=pools.training,
            reserved=frozenset().union(*(nodes for _, nodes in reserved)),
            lending=frozenset().union(*(nodes for pool, nodes in reserved if pool in lenders)),
        )
        self._intended = {change.node.name: change.managed for change in plan.nodes}
        self._gathering = max(_SHORTEST_GATHERING, seconds / _DUTY)
        if interests != self._interests:
            self._interests = interests
            self.enqueue(now=False)

    def _set(self, seconds: float, *, urgent: bool) -> None:
        with self._changed:
            self.urgent |= urgent
            due = time.monotonic() + seconds
            if self._due is None or due < self._due:
                self._due = due
                self._changed.notify_all()

    def _is_echo(self, old: Node | None, new: Node | None) -> bool:
        """Whether this is our own write, of which the watch often tells before the answer does."""
        if old is None or new is None or self._intended.get(new.name) != new.managed:
            return False
        return replace(old, managed=new.managed) == new

    def _matters(self, pod: Pod) -> bool:
        return bool(pod.requests or pod.claims or pod.daemon_set) or (
            pod.node != UNBOUND and pod.namespace in self._interests.training
        )

    def _presses(self, pod: Pod) -> bool:
        known = self._interests
        if pod.namespace in known.serving:
            return pod.unschedulable or pod.nominated is not None or pod.node in known.lending
        return pod.node in known.reserved


def _is_a_loans_step(kind: Kind, key: Key, old: Any, new: Any) -> bool:
    """Each calls for the next, whoever took it."""
    if kind is kinds.POD:
        return bool((old or new).loan)
    if kind is kinds.NODE:
        return bool(old and new and old.managed.loan != new.managed.loan)
    return kind is kinds.BORROW or (kind is kinds.QUOTA and key[1] == names.BORROWED_CLASS)


def _is_recount(old: object, new: object) -> bool:
    """Whether a quota was only counted."""
    return isinstance(old, ManagedObject) and isinstance(new, ManagedObject) and old.body == new.body
