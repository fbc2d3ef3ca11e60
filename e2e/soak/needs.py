"""When somebody gains by the eviction of a training pod that had a right to its node. It shares nothing with the gate.

The soak's reservations declare the loss of one node, and its pods ask for nothing but GPUs and a pool.
"""

from functools import cache

from e2e.soak.moments import MUST_FINISH, TROUGH, duration, gpus, timestamp

_TICK = 1.0
"""The operator keeps the time at which it took a node in whole seconds."""


def is_needed(moment, victim, taken, now):
    """Whether the cluster at `moment` calls for an eviction at `now`. `taken` is when the victim's node was taken."""
    if _is_over_its_teams_limit(moment, victim):
        return True
    name = victim["spec"]["nodeName"]
    if (pool := moment.claimant(name)) is None:
        return False
    if must_leave(pool, victim, taken - _TICK, now) and could_serve(moment, pool, name):
        return True
    room = _Room(moment, pool, name)
    return gpus(victim) > 0 and (room.is_needed_by_a_waiting_pod() or room.is_needed_after_a_failure())


def must_leave(pool, victim, taken, now):
    """Whether its time to finish has run out, serving could not preempt it in time, or a schedule begins."""
    healing = pool["spec"]["healing"]
    drain, finish = duration(healing["drainWithin"]), duration(healing["finishWithin"])
    return (
        not finish
        or now >= taken + finish
        or victim["spec"]["terminationGracePeriodSeconds"] > drain
        or any(
            timestamp(e["startsAt"]) - drain <= now < timestamp(e["endsAt"]) for e in pool["spec"].get("schedule", ())
        )
    )


def could_serve(moment, pool, name):
    sizes = [workload["gpusPerReplica"] for workload in pool["spec"]["workloads"]]
    return moment.usable_gpus(name) >= min(sizes + [gpus(pod) for pod in _serving(moment, pool)])


def _serving(moment, pool):
    own = (pod for pod in moment.pods.values() if pod["metadata"]["namespace"] in pool["spec"]["namespaces"])
    return [pod for pod in own if gpus(pod) and _stays(pod)]


def _stays(pod):
    return "deletionTimestamp" not in pod["metadata"]


def _is_over_its_teams_limit(moment, victim):
    """A team's must-finish work displaces its own trough work."""
    namespace = victim["metadata"]["namespace"]
    teams = (team for pool in moment.burst_pools.values() for team in pool["spec"]["teams"])
    limit = sum(team["maxGpus"] for team in teams if team["namespace"] == namespace)
    own = [pod for pod in moment.pods.values() if pod["metadata"]["namespace"] == namespace and _stays(pod)]
    counted = [pod for pod in own if pod["spec"].get("priorityClassName") != "bulkhead-borrowed"]
    return (
        victim["spec"].get("priorityClassName") == TROUGH
        and any(pod["spec"].get("priorityClassName") == MUST_FINISH and pod["spec"].get("nodeName") for pod in own)
        and sum(map(gpus, counted)) > limit
    )


class _Room:
    """The free GPUs of a reservation's nodes, and what emptying one of them would add. A lent node has none."""

    def __init__(self, moment, pool, emptied):
        self._pool, self._emptied, serving = pool, emptied, _serving(moment, pool)
        held = (name for name in moment.nodes if moment.holder(name) is pool and not moment.loan_of(name))
        self._free = {
            name: moment.usable_gpus(name) - sum(gpus(pod) for pod in moment.pods_on(name) if _stays(pod))
            for name in held
        }
        self._running = {
            name: [gpus(pod) for pod in serving if pod["spec"].get("nodeName") == name] for name in moment.nodes
        }
        self._waiting = [
            gpus(pod) for pod in serving if not pod["spec"].get("nodeName") and _selects(pod, moment.nodes[emptied])
        ]
        self._once_emptied = moment.usable_gpus(emptied) - sum(self._running[emptied])

    def is_needed_by_a_waiting_pod(self):
        return self._helps(self._waiting, self._free)

    def is_needed_after_a_failure(self):
        return self._pool["spec"]["failover"]["count"] > 0 and any(
            self._helps(self._waiting + self._running[lost], self._free | {lost: 0})
            for lost in self._free.keys() - {self._emptied}
        )

    def _helps(self, sizes, free):
        """Whether one of these pods could be left without a node, and would fit the emptied one."""
        fitting = [size for size in sizes if size <= self._once_emptied]
        return bool(fitting) and _may_strand(tuple(sorted(sizes)), tuple(sorted(free.values())), max(fitting))


def _selects(pod, node):
    """Bulkhead's own labels follow the node's pool, so they are left out."""
    wanted = pod["spec"].get("nodeSelector", {}).items()
    return all(node["metadata"]["labels"].get(key) == value for key, value in wanted if "bulkhead.dev/" not in key)


@cache
def _may_strand(sizes, free, largest):
    """Whether the scheduler, in some order and by some choice of nodes, leaves out a pod of at most `largest` GPUs."""
    for size in set(sizes):
        index, roomy = sizes.index(size), {room: place for place, room in enumerate(free) if room >= size}
        if not roomy and size <= largest:
            return True
        for room, place in roomy.items():
            left = tuple(sorted((*free[:place], room - size, *free[place + 1 :])))
            if _may_strand(sizes[:index] + sizes[index + 1 :], left, largest):
                return True
    return False
