"""Opens and shuts the burst pools that have `onDemand`.

Admission gives a team's pod the affinity for such a pool, and never its toleration. The operator adds that to pods that
wait, and only while the stored status shows an open episode. So no pod gets in off the record, and with the operator
dead the pool lets nobody in. Each such pod carries the episode's start, in case the pool loses its status.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from bulkhead.api.base import format_duration, format_time
from bulkhead.api.conditions import ConditionResult, Reason, count
from bulkhead.api.on_demand import EPISODES_KEPT, Episode, OnDemand
from bulkhead.planner.allocation.assignment import PoolAllocation
from bulkhead.planner.fit.waiting_work import WaitingWork
from bulkhead.planner.pools.gpu_resources import worth
from bulkhead.planner.pools.model import Burst, Pool
from bulkhead.planner.records.actions import PodChange, Recreate, Tolerate
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.planner.records.pods import CREATED_AGAIN, UNBOUND, Pod
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.scheduling.selectors import tolerated

_RECOUNT = timedelta(minutes=5)


@dataclass(frozen=True, slots=True)
class Episodes:
    """What one pool records and does in this reconcile. `open` is None for a pool that is not on demand."""

    history: tuple[Episode, ...]
    open: ConditionResult | None = None
    changes: tuple[PodChange, ...] = ()


def episodes(cluster: ClusterState, allocations: Mapping[Pool, PoolAllocation]) -> dict[Burst, Episodes]:
    """A pod that could use several pools goes to the first, so that one pod opens only one."""
    found: dict[Burst, Episodes] = {}
    spoken_for: set[str] = set()
    for pool in cluster.pools.bursts:
        if pool.failed or not (pool.on_demand or pool.obj.status.episodes):
            found[pool] = Episodes(pool.obj.status.episodes)
        else:
            found[pool] = _OnDemandPool(cluster, pool, allocations[pool], spoken_for).advance()
    return found


class _OnDemandPool:
    def __init__(self, cluster: ClusterState, pool: Burst, allocation: PoolAllocation, spoken_for: set[str]) -> None:
        self._cluster, self._clock, self._pool, self._spoken_for = cluster, cluster.clock, pool, spoken_for
        self._gpus, self._work = pool.gpus_for, WaitingWork(cluster, pool, allocation.nodes)
        teams, taint = frozenset(pool.namespaces), pool_taint(pool.name)
        there = (pod for node in allocation.nodes for pod in node.pods)
        self._running = [pod for pod in there if pod.namespace in teams and self._gpus(pod)]
        self._let_in = [
            pod
            for pod in cluster.snapshot.pods.get(UNBOUND, ())
            if pod.namespace in teams and self._gpus(pod) and not (pod.deletion_timestamp or pod.loan)
            if tolerated(taint, pod.tolerations) and self._work.selects(pod)
        ]

    def advance(self) -> Episodes:
        rules, history = self._pool.on_demand, self._pool.obj.status.episodes
        if rules and not history and (recovered := self._recovered(rules)):
            # Nobody is let in until it is stored.
            history = (recovered,)
            return self._shut(history, rules, ()) if recovered.ended_at else Episodes(history, _open(recovered, rules))
        last = history[-1] if history else None
        if last and (last.gpus or last.reason != "SpecChanged"):  # A pod that was let in may start after the end.
            last = self._counted(last, sum(map(self._gpus, self._running)) if rules else 0)
        in_term = self._pool.obj.spec.is_open(self._clock.now)
        waiting = list(self._within_limits()) if rules and in_term else []
        if last and not last.ended_at:
            last = self._continued(last, rules if in_term else None, busy=bool(waiting or self._let_in or last.gpus))
        history = (*history[:-1], last) if last else ()
        if rules is None or not in_term:
            return Episodes(history)
        if last and not last.ended_at:
            self._spoken_for.update(pod.uid for pod in waiting)
            why = f"The pool {self._pool.name} is open on demand."
            changes = tuple(
                Tolerate(pod, pools=(self._pool.name,), message=why, episode=last.started_at) for pod in waiting
            )
            return Episodes(history, _open(last, rules), changes)
        return self._shut(history, rules, waiting)

    def _recovered(self, rules: OnDemand) -> Episode | None:
        """The episode that let the pool's present pods in. The GPU-hours of pods that have ended are lost."""
        taint, now = pool_taint(self._pool.name), self._clock.now
        let_in = (pod for pod in (*self._running, *self._let_in) if tolerated(taint, pod.tolerations))
        starts = [(min(pod.episode, now), pod.key, pod.namespace) for pod in let_in if pod.episode]
        if not starts:
            return None
        started, key, team = min(starts)
        held = sum(
            (self._gpus(pod) * (now - min(now, max(started, pod.created))) for pod in self._running), timedelta()
        )
        episode = Episode(
            started_at=started,
            cause=f"The pool has lost its status, and the pod {key} shows that it had opened.",
            team=team,
            owner=self._pool.obj.spec.owner or "",
            gpus=sum(map(self._gpus, self._running)),
            gpu_hours=round(held / timedelta(hours=1), 6),
            counted_at=now,
        )
        return self._continued(episode, rules, busy=True)

    def _shut(self, history: tuple[Episode, ...], rules: OnDemand, waiting: Sequence[Pod]) -> Episodes:
        last, now = history[-1] if history else None, self._clock.now
        why = f"The pool {self._pool.name} has shut, and a toleration cannot be removed."
        stored = self._pool.obj.status.episodes
        ended = stored[-1].ended_at if stored else None
        # A pod that admission would refuse today is not ours to delete: only those that an episode let in go.
        late = (pod for pod in self._let_in if ended and pod.created <= ended and pod.owner_kind in CREATED_AGAIN)
        changes = tuple(Recreate(pod, why) for pod in late if pod.unschedulable)
        if last and last.reason == "MaxDuration" and last.gpus:
            held = f"It can open again once the pods that hold {count(last.gpus, 'GPU')} there have ended."
            message = f"Shut, since it was open for its maxDuration. {held} Ask {last.owner}."
            return Episodes(history, ConditionResult(False, Reason.MAX_DURATION_REACHED, message), changes)
        # Time during which the pool was open, or could not open, is not waiting.
        since = last.counted_at if last and not last.gpus else None
        if waiting and self._clock.reached(max(waiting[0].created, since or waiting[0].created) + rules.after_waiting):
            pod = waiting[0]
            self._spoken_for.update(other.uid for other in waiting)
            waited = format_duration(timedelta(seconds=int((now - pod.created).total_seconds())))
            cause = f"The pod {pod.key} had waited {waited} for {count(self._gpus(pod), 'GPU')}."
            owner = self._pool.obj.spec.owner or ""
            episode = Episode(started_at=now, cause=cause, team=pod.namespace, owner=owner, counted_at=now)
            return Episodes((*history, episode)[-EPISODES_KEPT:], _open(episode, rules))
        message = f"Shut until a team's GPU pod that it could run has waited {format_duration(rules.after_waiting)}."
        return Episodes(history, ConditionResult(False, Reason.NO_DEMAND, message), changes)

    def _within_limits(self) -> Iterator[Pod]:
        """The waiting pods that could be let in, oldest first. A quota adds up a team's pools, so it cannot do this."""
        room = Counter({namespace: team.max_gpus for namespace, team in self._pool.teams.items()})
        for pod in (*self._running, *self._let_in):
            room[pod.namespace] -= self._gpus(pod)
        others = [pool_taint(pool.name) for pool in self._cluster.pools.bursts if pool.on_demand]
        pods = self._work.pods()
        unplaced = {pod.uid: pod for pod in self._cluster.snapshot.pods.get(UNBOUND, ()) if not self._is_placed(pod)}
        quota_left: dict[tuple[str, str], int] = {}
        for pod in pods:
            taken = pod.uid in self._spoken_for or any(tolerated(taint, pod.tolerations) for taint in others)
            if taken or self._gpus(pod) > room[pod.namespace]:
                continue
            if pod.uid in unplaced:  # It may be older than its team's quota, which then never checked it.
                key = pod.namespace, self._pool.resource_of(pod) or ""
                if key not in quota_left:
                    quota_left[key] = self._limit(*key) - self._cluster.holdings.held(*key, without=unplaced.values())
                if pod.gpus(key[1]) > quota_left[key]:
                    continue
                quota_left[key] -= pod.gpus(key[1])
            room[pod.namespace] -= self._gpus(pod)
            yield pod

    def _is_placed(self, waiting: Pod) -> bool:
        """Whether a waiting pod has the toleration of some burst pool."""
        return any(tolerated(pool_taint(pool.name), waiting.tolerations) for pool in self._cluster.pools.bursts)

    def _limit(self, namespace: str, resource: str) -> int:
        """The sum of a team's maxGpus in all its pools that count GPUs as this one does, in one resource."""
        unit = self._pool.node_spec.resource
        teams = (pool.teams.get(namespace) for pool in self._cluster.pools.bursts if pool.node_spec.resource == unit)
        return sum(team.max_gpus for team in teams if team) // (worth(resource, unit) or 1)

    def _counted(self, episode: Episode, gpus: int) -> Episode:
        if gpus == episode.gpus and not (gpus and self._clock.reached(episode.counted_at + _RECOUNT)):
            return episode
        return _counted_until(episode, self._clock.now).but(gpus=gpus)

    def _continued(self, episode: Episode, rules: OnDemand | None, *, busy: bool) -> Episode:
        """The open episode, ended if one of its exits has come."""
        now = self._clock.now
        idle_since = None if busy else episode.idle_since or now
        if rules is None:
            reason = "SpecChanged"
        elif idle_since and self._clock.reached(idle_since + rules.close_after_idle):
            reason = "Idle"
        elif self._clock.reached(episode.started_at + rules.max_duration):
            reason = "MaxDuration"
        else:
            return episode.but(idle_since=idle_since)
        return _counted_until(episode, now).but(ended_at=now, reason=reason, idle_since=None)


def _counted_until(episode: Episode, now: datetime) -> Episode:
    hours = max(timedelta(), now - episode.counted_at) / timedelta(hours=1)
    return episode.but(gpu_hours=round(episode.gpu_hours + episode.gpus * hours, 6), counted_at=now)


def _open(episode: Episode, rules: OnDemand) -> ConditionResult:
    until = format_time((episode.started_at + rules.max_duration).replace(microsecond=0))
    idle = format_duration(rules.close_after_idle)
    return ConditionResult(True, Reason.ON_DEMAND, f"{episode.cause} Open until it is idle for {idle}, or {until}.")
