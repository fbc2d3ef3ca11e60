"""Notices when the status on the cluster has stopped following the cluster, so that it is not taken for healthy.

There are three causes: reconciles keep failing, a watch has gone silent, or writes of a status keep being refused.
Nothing is written to show that all is well. A dead operator shows in its Lease.
"""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bulkhead.api.conditions import ConditionResult, Reason, Status, some
from bulkhead.planner.records.actions import StatusUpdate

_LONGEST_ERROR = 300


class _Unwritten(NamedTuple):
    """A resource whose stored status has differed from the planned one since a time of the monotonic clock."""

    name: str
    stored: Status
    since: float


class Freshness:
    """What the reconciler reports of each reconcile, for `/healthz`, the metrics and the Lease to read."""

    def __init__(
        self, patience: float, silence: Callable[[], str | None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        """A fault counts once it has lasted `patience` seconds. `silence` names the watches that are stuck."""
        self._patience, self._silence, self._clock = patience, silence, clock
        self.reset()

    def reset(self) -> None:
        """Forget everything: another replica leads."""
        self._failure: tuple[float, str] | None = None
        self._unwritten: dict[str, _Unwritten] = {}

    def failed(self, error: Exception) -> None:
        """The first error of a run of failures stands for them all, so that the status is written once."""
        self._failure = self._failure or (self._clock(), f"{type(error).__name__}: {error}"[:_LONGEST_ERROR])

    def reconciled(self, updates: Sequence[StatusUpdate]) -> None:
        """A reconcile ended well. An update that is planned again over the same stored status was not written."""
        now, unwritten = self._clock(), {}
        for update in updates:
            meta, stored = update.obj.metadata, update.obj.status
            if update.status is not stored and update.status != stored:
                known = self._unwritten.get(meta.uid)
                name = "/".join(filter(None, (meta.namespace, meta.name)))
                unwritten[meta.uid] = known if known and known.stored == stored else _Unwritten(name, stored, now)
        self._failure, self._unwritten = None, unwritten

    def doubt(self) -> ConditionResult | None:
        """Why the operator does not know the state of the pools."""
        if (failure := self._failure) and self._clock() - failure[0] >= self._patience:
            message = f"The operator's reconciles keep failing ({failure[1]}). Its log has more."
            return ConditionResult(False, Reason.RECONCILE_FAILED, message)
        if silence := self._silence():
            return ConditionResult(False, Reason.STATUS_STALE, f"The operator's watches are stuck: {silence}.")
        return None

    def problem(self) -> str | None:
        """Why some status on the cluster is out of date."""
        if doubt := self.doubt():
            return doubt.message
        overdue = self._clock() - self._patience
        if late := [status.name for status in self._unwritten.values() if status.since <= overdue]:
            return f"The operator cannot write the status of {some(late)}. Its log has the API server's answer."
        return None
