"""Turns watch events into reconciles, and debounces those that cannot call for a write now.

An event that may need a write starts a reconcile at once. Any other, which at most changes a status or a metric, waits
for a debounce period that grows with the cost of a reconcile. Events of most pods start none at all.
"""

import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from bulkhead.api import names
from bulkhead.kube.cache.kind_cache import Key
from bulkhead.kube.cache.store import ManagedObject
from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import Kind
from bulkhead.kube.parse.controllers import ControllerObject
from bulkhead.planner.plan import Plan
from bulkhead.planner.records.controllers import Autoscaler
from bulkhead.planner.records.node_fields import ManagedNodeFields
from bulkhead.planner.records.pods import UNBOUND, Pod, Rejection
from bulkhead.planner.records.snapshot import Node

_NEVER_URGENT = frozenset({kinds.VOLUME, kinds.STORAGE_CLASS, kinds.RESOURCE_CLAIM, kinds.CLAIM_TEMPLATE})
_SHORTEST_DEBOUNCE = 0.2
_DUTY = 0.03
"""The share of its time that the reconciler may spend on debounced events."""


@dataclass(frozen=True, slots=True)
class _Interests:
    """The namespaces and nodes whose pods mattered to the last plan. A change in them starts one more reconcile."""

    serving: Collection[str] = ()
    training: Collection[str] = ()
    reserved: Collection[str] = ()
    lending: Collection[str] = ()
    """The nodes of each reservation that has a loan out."""


class ReconcileTrigger:
    """The time at which the next reconcile is due. The caches bring it forward, and the reconciler waits for it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._interests = _Interests()
        self._intended: Mapping[str, ManagedNodeFields] = {}
        self._debounce = _SHORTEST_DEBOUNCE
        self._due: float | None = None
        self.urgent = False
        """Whether a large batch of writes should pause: someone else changed something, or a loan took a step."""

    def on_change(self, kind: Kind, key: Key, old: Any, new: Any, own: bool = False) -> None:
        """`own` is true for a change that the operator learnt of from the answer to its own request."""
        if isinstance(old or new, Rejection) or (kind is kinds.POD and _is_readiness_only(old, new)):
            if key[0] in self._interests.serving:
                self._schedule(self._debounce, urgent=False)
            return
        if _affects_a_loan(kind, key, old, new):
            self._schedule(0, urgent=True)
            return
        if kind is kinds.POD:
            pods = [pod for pod in (old, new) if pod and self._is_relevant(pod)]
            if not pods:
                return
            at_once = any(map(self._may_need_a_write, pods))
        elif kind is kinds.CLAIM or isinstance(old or new, ControllerObject | Autoscaler):
            if key[0] not in self._interests.serving:
                return
            at_once = False
        elif kind in _NEVER_URGENT:
            at_once = False
        else:
            at_once = not _is_status_only(old, new)
            own = own or (kind is kinds.NODE and self._is_echo(old, new))
        self._schedule(0 if at_once else self._debounce, urgent=at_once and not own)

    def enqueue(self) -> None:
        """Ask for a reconcile as soon as the one that runs has ended."""
        self._schedule(0, urgent=False)

    def wait(self, until: float) -> bool:
        """Sleep until a reconcile is due, and return True, or else until that time of the monotonic clock."""
        with self._changed:
            while (left := min(until, self._due or until) - time.monotonic()) > 0:
                self._changed.wait(left)
            return self._due is not None and self._due <= time.monotonic()

    def reset(self) -> None:
        """Forget the events so far. Call this just before taking a snapshot, which then includes them."""
        with self._changed:
            self._due, self.urgent = None, False

    def learn(self, plan: Plan, seconds: float) -> None:
        """Judge later events by this plan, which took `seconds` to make."""
        pools, reserved = plan.cluster.pools, plan.reserved_nodes.reserved
        lenders = {borrow.lender for borrow in plan.cluster.lent.values()}
        interests = _Interests(
            serving=frozenset(pools.serving),
            training=pools.training,
            reserved=frozenset().union(*(nodes for _, nodes in reserved)),
            lending=frozenset().union(*(nodes for pool, nodes in reserved if pool in lenders)),
        )
        self._intended = {change.node.name: change.managed for change in plan.nodes}
        self._debounce = max(_SHORTEST_DEBOUNCE, seconds / _DUTY)
        if interests != self._interests:
            self._interests = interests
            self._schedule(self._debounce, urgent=False)

    def _schedule(self, seconds: float, *, urgent: bool) -> None:
        with self._changed:
            self.urgent |= urgent
            due = time.monotonic() + seconds
            if self._due is None or due < self._due:
                self._due = due
                self._changed.notify_all()

    def _is_echo(self, old: Node | None, new: Node | None) -> bool:
        """Whether this is the operator's own node update, which the watch often reports before the answer comes."""
        if old is None or new is None or self._intended.get(new.name) != new.managed:
            return False
        return replace(old, managed=new.managed) == new

    def _is_relevant(self, pod: Pod) -> bool:
        """Any pod on a reserved node takes some of its room, and an anti-affinity reaches beyond its own node."""
        known = self._interests
        if pod.requests or pod.claims or pod.daemon_set or pod.node in known.reserved or pod.namespace in known.serving:
            return True
        if pod.node == UNBOUND:
            return pod.unschedulable and pod.namespace in known.training
        return pod.namespace in known.training or bool(pod.constraints.anti_affinity)

    def _may_need_a_write(self, pod: Pod) -> bool:
        """True for a serving pod that may need a lent node back, and for a possible intruder on a reserved node."""
        known = self._interests
        if pod.namespace in known.serving:
            return pod.unschedulable or pod.node in known.lending
        may_intrude = pod.requests or pod.claims or pod.daemon_set or pod.namespace in known.training
        return bool(may_intrude) and pod.node in known.reserved


def _affects_a_loan(kind: Kind, key: Key, old: Any, new: Any) -> bool:
    """True for any change to a borrow that holds nodes, its quota, its node label or its pods."""
    if kind is kinds.POD:
        return bool((old or new).loan)
    if kind is kinds.NODE:
        return bool(old and new and old.managed.loan != new.managed.loan)
    if kind is kinds.BORROW:
        return any(borrow.status.has_loan for borrow, _ in filter(None, (old, new)))
    return kind is kinds.QUOTA and key[1] == names.BORROWED_CLASS


def _is_readiness_only(old: Pod | None, new: Pod | None) -> bool:
    if old is None or new is None or old.readiness == new.readiness:
        return False
    return replace(old, readiness=new.readiness) == new


def _is_status_only(old: object, new: object) -> bool:
    """Whether only the status of an object that the operator made has changed, as when a quota is counted."""
    return isinstance(old, ManagedObject) and isinstance(new, ManagedObject) and old.body == new.body
