"""Tells each team why its pods wait, in Events on those pods.

This runs in a thread of its own, and rests for fifty times as long as it works, so that it delays no reconcile. The
namespaces take turns, so that one team's thousands of pods keep no other team from an answer.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice

from bulkhead.diagnose import published
from bulkhead.diagnose.why import HAS_ROOM, Answer, waiting_in
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.records.roles import PodRole
from bulkhead.planner.records.snapshot import Snapshot
from bulkhead.planner.state.cluster import ClusterState

log = logging.getLogger(__name__)

_PATIENCE = timedelta(seconds=5)
"""A pod that is younger than this gets no Event."""
_RECHECK = timedelta(minutes=1)
_REPEAT = timedelta(minutes=45)
"""An unchanged answer is posted again after this, since the API server keeps an Event for an hour by default."""
_SHORTEST_REST, _DUTY = 5.0, 0.02
_MOST_IN_A_ROUND, _LONGEST_ROUND = 10, 0.5


@dataclass(slots=True)
class _Posted:
    """The last Event for a group of pods."""

    uid: str
    answer: Answer
    at: datetime


class Explainer:
    """Decides which answers to post."""

    def __init__(self) -> None:
        self._posted: dict[Hashable, _Posted] = {}
        self._checked: dict[Hashable, datetime] = {}

    def answers(self, snapshot: Snapshot, now: datetime) -> Iterator[tuple[Pod, Answer]]:
        """The explanations to post now, because they are new, have changed or are about to expire."""
        has_pools = snapshot.reservations or snapshot.burst_pools
        if not has_pools or not (pods := _turned_down(snapshot, now)):
            self._posted, self._checked = {}, {}
            return
        cluster = ClusterState.of(snapshot, now)
        groups = _oldest_of_each_group(cluster, pods)
        self._posted = {key: posted for key, posted in self._posted.items() if key in groups}
        self._checked = {key: checked for key, checked in self._checked.items() if key in groups}
        deadline = time.thread_time() + _LONGEST_ROUND
        for key in islice(self._in_turn(groups, now), _MOST_IN_A_ROUND):
            pod, last = groups[key], self._posted.get(key)
            self._checked[key] = now
            answer = waiting_in(cluster, pod) or HAS_ROOM
            if not last or (last.uid, last.answer) != (pod.uid, answer) or now >= last.at + _REPEAT:
                self._posted[key] = _Posted(pod.uid, answer, now)
                yield pod, answer
            if time.thread_time() > deadline:
                return

    def _in_turn(self, groups: dict[Hashable, Pod], now: datetime) -> list[Hashable]:
        """The groups that are due: each namespace's stalest first, from the namespace that was served longest ago."""
        never = datetime.min.replace(tzinfo=UTC)
        served: dict[str, datetime] = defaultdict(lambda: never)
        due = defaultdict(list)
        for key in sorted(groups, key=lambda key: self._checked.get(key, never)):
            namespace = groups[key].namespace
            served[namespace] = checked = self._checked.get(key, never)
            if checked <= now - _RECHECK:
                due[namespace].append(key)
        turns = [(turn, served[namespace], key) for namespace, keys in due.items() for turn, key in enumerate(keys)]
        return [key for *_, key in sorted(turns, key=lambda entry: entry[:2])]


def _turned_down(snapshot: Snapshot, now: datetime) -> list[Pod]:
    return [
        pod
        for pod in snapshot.pods.get(UNBOUND, ())
        if pod.unschedulable and not pod.deletion_timestamp and pod.created <= now - _PATIENCE
    ]


def _oldest_of_each_group(cluster: ClusterState, pods: list[Pod]) -> dict[Hashable, Pod]:
    """Of the pods that a pool could matter to."""
    return {
        published.group(pod): pod
        for pod in sorted(pods, key=lambda pod: (pod.created, pod.name), reverse=True)
        if cluster.role(pod) is not PodRole.BYSTANDER
    }


def start(snapshot: Callable[[], Snapshot], is_active: Callable[[], bool], post: Callable[[Pod, Answer], None]) -> None:
    """Run rounds for as long as the process lives, while `is_active`."""

    def run() -> None:
        explainer, rest = Explainer(), _SHORTEST_REST
        while True:
            time.sleep(rest)
            began = time.thread_time()
            try:
                for pod, answer in explainer.answers(snapshot(), datetime.now(UTC)) if is_active() else ():
                    post(pod, answer)
            except Exception:  # No pod may stop the operator. The next round starts with other groups.
                log.exception("cannot say why a pod waits")
            rest = max(_SHORTEST_REST, (time.thread_time() - began) / _DUTY)

    threading.Thread(target=run, name="explainer", daemon=True).start()
