"""Why a pod does not run, and what to change.

The scheduler's own message counts the nodes that each filter turned down, which says little once taints divide the
cluster. So the pod is held against the partition, one small check after another, and the first that objects answers.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.api.borrow import Phase
from bulkhead.api.conditions import Type, count, some
from bulkhead.diagnose import more_room
from bulkhead.diagnose.approval import verdict
from bulkhead.diagnose.joining import loan_lines
from bulkhead.diagnose.more_room import NEW_POD
from bulkhead.planner.fit import misfits, reach
from bulkhead.planner.fit.misfits import by_reason, in_words
from bulkhead.planner.limits.device_quotas import quota_key
from bulkhead.planner.limits.usual_pools import usual_limits
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.records.devices import CLAIM_NOT_MADE
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.records.roles import PodRole
from bulkhead.planner.records.snapshot import Snapshot
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.render import joining
from bulkhead.scheduling import volumes
from bulkhead.scheduling.filters import Misfit
from bulkhead.scheduling.model import Constraints
from bulkhead.scheduling.selectors import NODE_NAME, matches_all, tolerated

_QUOTA_FIXES = {
    names.SERVING_CLASS: (
        "Run fewer replicas, or raise the InferenceReservation's discovery.maxGpus, limit, overflow or workloads. "
        "The room in its status.shares is kept for each namespace."
    ),
    names.BURST_CLASS: "Wait for the team's other pods to end, or raise its maxGpus in the BurstPool.",
    names.PREEMPTIBLE_QUOTA: "Must-finish work counts against maxGpus too. Wait for other pods, or raise maxGpus.",
    names.MUST_FINISH_CLASS: f"Use the class {names.BURST_CLASS}, or raise the team's mustFinishGpus in the BurstPool.",
    names.DEVICE_QUOTA: "Wait for the namespace's other pods to end, or raise the team's maxGpus or serving's limit.",
    names.BORROWED_CLASS: "Stay within the GPUs of the borrow, or ask for more with `bulkhead borrow`.",
}


@dataclass(frozen=True, slots=True)
class Answer:
    cause: str
    fixes: tuple[str, ...] = ()
    """Sentences. A command to copy follows on a line of its own."""
    lines: str | None = None
    """YAML to add to the pod."""


HAS_ROOM = Answer(
    "A node that it may use could take it now.",
    ("If it still waits in a minute, the cause is one that only the scheduler's message names.",),
)


def refused(message: str) -> Answer:
    """From the API server's refusal of a pod that a controller tried to create."""
    quota = re.search(r"exceeded quota: (\S+), requested: (\S+), used: (\S+), limited: (\S+)", message)
    if quota and quota[1] in _QUOTA_FIXES:
        asked, used, limit = (quota[part].rpartition("=")[2] for part in (2, 3, 4))
        return _over_quota(quota[1], limit, used, asked)
    if policy := re.search(r"Policy '(bulkhead-[\w-]+)'.* denied request: (.*)", message, re.DOTALL):
        return Answer(f"The policy {policy[1]} refuses its pods.", (policy[2],))
    return Answer(f"The API server refuses its pods, and not for a rule of Bulkhead's: {message}")


def _over_quota(name: str, limit: object, used: object, asked: object) -> Answer:
    cause = f"The quota {name} allows {limit}, the namespace's pods hold {used}, and one more needs {asked}."
    return Answer(f"{cause} Pods that wait count too.", (_QUOTA_FIXES[name],))


def waiting(pod: Pod, snapshot: Snapshot, now: datetime) -> Answer | None:
    """Why a pod has no node. None if some node that it may use could take it."""
    pod = next(
        (waiting for waiting in snapshot.pods.get(UNBOUND, ()) if waiting.uncounted and waiting.key == pod.key), pod
    )
    return waiting_in(ClusterState.of(snapshot, now), pod)


def waiting_in(cluster: ClusterState, pod: Pod) -> Answer | None:
    """Why a pod waits, for a caller that has one ClusterState and asks about many of its pods."""
    checked = _WaitingPod(cluster, pod)
    checks: Sequence[Callable[[], Answer | None]] = (
        checked.placeholder,
        checked.preempting,
        checked.loan,
        checked.no_claim,
        checked.held,
        checked.unreleased,
        checked.no_gpu,
        checked.no_pool,
        checked.wrong_pool,
        checked.on_demand,
        checked.stranded,
        checked.no_toleration,
        checked.no_room,
        checked.no_fit,
        checked.unjudged,
    )
    return next(filter(None, (check() for check in checks)), None)


class _WaitingPod:
    def __init__(self, cluster: ClusterState, pod: Pod) -> None:
        self.cluster, self.pod = cluster, pod
        self.own = cluster.pools.of(pod.namespace)
        named = [pool for pool in self.own if pod.pool in (None, pool.name)]
        self.usable = [pool for pool in named if pool.resource_of(pod)] or named

    @cached_property
    def misfits(self) -> Mapping[str, Misfit | None]:
        return misfits.misfits(self.cluster, self.pod, list(self.cluster.nodes.values()))

    @cached_property
    def constraints(self) -> Constraints:
        """The pod's own, and those of its volumes."""
        return volumes.resolve(self.pod.info, self.cluster.snapshot.storage).constraints

    def placeholder(self) -> Answer | None:
        pool = self.cluster.pools.by_name.get(self.pod.placeholder_of or "")
        if pool is None or self.pod.namespace not in self.cluster.snapshot.exempt:
            return None
        cause = f"It asks an autoscaler for a node for the pool {pool.name}, and is meant to wait until one comes."
        return Answer(cause, ("If none comes, run `bulkhead doctor`.",))

    def preempting(self) -> Answer | None:
        if not self.pod.nominated:
            return None
        ends = [
            neighbour.deletion_timestamp
            for neighbour in self.cluster.snapshot.pods.get(self.pod.nominated, ())
            if neighbour.deletion_timestamp and neighbour.priority < self.pod.priority
        ]
        if not ends:
            return Answer(f"The scheduler has chosen {self.pod.nominated} for it, and is about to bind it there.")
        by = f", by {format_time(max(ends))} at the latest"
        return Answer(f"It has preempted pods on {self.pod.nominated}, and starts when they have stopped{by}.")

    def loan(self) -> Answer | None:
        pod = self.pod
        if pod.loan is None:
            return None
        chain = (borrow for borrow in self.cluster.snapshot.borrows if borrow.loan == pod.loan)
        borrow = max(chain, key=lambda borrow: len(borrow.chain), default=None)
        again = (f"Ask again with `bulkhead borrow`, or go back to the burst pool. {NEW_POD}",)
        if borrow is None:
            return Answer("It selects the nodes of a borrow that no longer exists.", again)
        if borrow.status.phase is not Phase.ACTIVE:
            return Answer(f"Its borrow {borrow.name} is {borrow.status.phase}. {verdict(borrow.status)}", again)
        pool = self.cluster.pools.by_name.get(borrow.spec.reservation)
        nodes = [node for node in self._nodes() if node.name in borrow.status.nodes]
        full = self._lack(f"The borrow {borrow.name}", nodes, pool.node_spec.resource) if pool else None
        return Answer(full, ("Wait for its other pods, or use smaller ones.",)) if full else None

    def no_claim(self) -> Answer | None:
        if not (blocker := self.constraints.blocker):
            return None
        cause, pod = f"The scheduler cannot place it: {blocker}.", self.pod
        if blocker != CLAIM_NOT_MADE:
            return Answer(cause, (f"Create or mend it in the namespace {pod.namespace}.",))
        events = f"See its events: kubectl describe pod -n {pod.namespace} {pod.name}"
        hard = self.cluster.snapshot.counted.get((pod.namespace, names.DEVICE_QUOTA), {})
        unclaimed = [other for other in self.cluster.snapshot.pods.get(UNBOUND, ()) if not other.has_its_claims]
        for resource, asked in pod.requests.items():
            used = self.cluster.holdings.held(pod.namespace, resource, lambda _: True, without=unclaimed)
            if used + asked > (limit := hard.get(quota_key(resource), used + asked)):
                return _over_quota(names.DEVICE_QUOTA, limit, used, asked)
        return Answer(cause, ("Kubernetes tries again after a back-off, of up to 17 minutes.", events))

    def held(self) -> Answer | None:
        emptying = (node for node in self._nodes() if any(pod.deletion_timestamp for pod in node.pods))
        taints = ((node.name, taint) for node in emptying for taint in node.obj.managed.taints)
        mine = [toleration for toleration in self.pod.tolerations if toleration.key == names.PREEMPTING]
        if nodes := [name for name, taint in taints if tolerated(taint, mine)]:
            return Answer(f"Bulkhead is emptying {some(nodes)} for it, and it starts when those pods have stopped.")
        return None

    def unreleased(self) -> Answer | None:
        holding = (node for node in self._nodes() if dict(node.obj.unreleased).keys() & self.pod.requests.keys())
        if not (nodes := [node.name for node in holding if not self.misfits[node.name]]):
            return None
        cause = f"It would fit {some(nodes)}, but devices there are still allocated to claims that no pod uses."
        return Answer(cause, ("If that lasts, check kube-controller-manager, or delete those ResourceClaims.",))

    def no_gpu(self) -> Answer | None:
        if self.cluster.is_gpu_pod(self.pod):
            return None
        if not (nodes := list(self._nodes())):
            fix = f"Add such a node, or ask for other labels. {NEW_POD}"
            return Answer("No node has the labels that its nodeSelector and node affinity ask for.", (fix,))
        if not all(map(self._is_barred, nodes)):
            return None
        cause = "It asks for no GPU, and every node that it selects is in a pool."
        if pools := reach.open_without_gpus(self.cluster, self.pod):
            cause += f" The operator lets it into {some(pool.name for pool in pools)} once it fits a node there."
        return self.stranded() or Answer(cause, ("Add a node that is in no pool, for pods without GPUs.",))

    def stranded(self) -> Answer | None:
        if self.pod.loan or not self.own:
            return None
        nodes = reach.Reach(self.cluster)
        if self.pod.pool and nodes.homes(replace(self.pod, pool=None)):
            return None  # It selects the wrong one of its pools.
        why = nodes.why_stranded(self.pod)
        return Answer(f"The pools have left it no node. {why}") if why else None

    def no_pool(self) -> Answer | None:
        if self.own or self.pod.loan or not self.cluster.is_gpu_pod(self.pod):
            return None
        reachable = [node for node in self._nodes() if not self._is_barred(node)]
        if not any(self._lack("", reachable, resource) for resource in self.pod.requests):
            return None
        bursts = some(pool.name for pool in self.cluster.pools.bursts)
        selecting = [name for name, pool in self.cluster.pools.by_name.items() if pool.obj.spec.namespace_selectors]
        return Answer(
            f"The namespace {self.pod.namespace} is in no pool, and no node outside the pools has room for it.",
            (
                f"For training, have an admin add it to spec.teams of a BurstPool{f' ({bursts})' if bursts else ''}.",
                "For serving, have it added to spec.namespaces of an InferenceReservation.",
                *(f"Or give the namespace the labels that {name} selects." for name in selecting[:3]),
                "Then create the pod again.",
            ),
        )

    def wrong_pool(self) -> Answer | None:
        if self.pod.loan or not self.own or self.usable:
            return None
        known = self.pod.pool in self.cluster.pools.by_name
        what = f"which the namespace {self.pod.namespace} is not in" if known else "which does not exist"
        return self._join(f"It selects the pool {self.pod.pool}, {what}.", min(self.own, key=self._unsuitability))

    def on_demand(self) -> Answer | None:
        """A pool that has yet to let the pod in. Its other pools are judged without that one."""
        pod = self.pod
        later = [p for p in self.usable if _is_on_demand(p) and p.resource_of(pod)]
        if pod.loan or not (later := [p for p in later if not tolerated(pool_taint(p.name), pod.tolerations)]):
            return None
        self.usable = [pool for pool in self.usable if pool not in later]
        own = (self.no_toleration() or self.no_room() or self.no_fit()) if self.usable else Answer("")
        if own is None:
            return None
        state = later[0].obj.status.condition(Type.OPEN)
        rule = "It takes a pod that fits its nodes and the team's maxGpus there, and no trough work."
        cause = f"{own.cause} The pool {later[0].name} opens on demand. {state.message if state else ''} {rule}"
        return Answer(" ".join(cause.split()), own.fixes, own.lines)

    def no_toleration(self) -> Answer | None:
        closed = [p for p in self.usable if p.enforced and not tolerated(pool_taint(p.name), self.pod.tolerations)]
        if self.pod.loan or not self.cluster.is_gpu_pod(self.pod) or not closed or closed != self.usable:
            return None
        cause = f"It does not tolerate the taint of its pool, {closed[0].name}."
        if isinstance(closed[0], Burst) and self._team_asks_too_much(closed[0].node_spec.resource):
            later = "Bulkhead lets it in once the team's maxGpus has room for it."
            return Answer(f"{cause} {later}", (_QUOTA_FIXES[names.BURST_CLASS],))
        return self._join(cause, closed[0])

    def no_room(self) -> Answer | None:
        if self.pod.loan or not self.usable or not self.pod.requests:
            return None
        causes, fixes = [], []
        for pool in self.usable:
            resource = pool.resource_of(self.pod) or pool.node_spec.resource
            if not self.pod.gpus(resource):
                asked = some(self.pod.requests)
                return Answer(
                    f"It asks for {asked}, and the pool {pool.name} has {resource}.", (f"Ask for {resource}.",)
                )
            nodes = [node for node in self._nodes() if node.current_pool is pool]
            if resource != pool.node_spec.resource:
                if any(node.obj.size(resource) for node in nodes):
                    return None
                return Answer(
                    f"The pool {pool.name} holds no node that offers {resource}.", ("Add such a node to it.",)
                )
            if (cause := self._lack(f"The pool {pool.name}", nodes, resource)) is None:
                return None
            causes.append(cause)
            if not nodes and pool.obj.status.nodes:
                fixes.append(f"Take out of its nodeSelector what the pool's nodes lack. {NEW_POD}")
            elif nodes and self.pod.gpus(resource) > max(node.obj.size(resource) for node in nodes):
                fixes.append("Split it into pods that each fit a node.")
            else:
                fixes += (
                    more_room.for_serving(self.cluster, pool)
                    if isinstance(pool, Reservation)
                    else more_room.for_training(self.cluster, self.pod, pool, nodes)
                )
        answer = Answer(" ".join(causes), tuple(dict.fromkeys(fixes)))
        return self._with_active_borrow(answer)

    def no_fit(self) -> Answer | None:
        """There are GPUs for it, and another of its constraints rules those nodes out."""
        nodes = [node for node in self.cluster.nodes.values() if node.current_pool in self.usable]
        if not self.cluster.is_gpu_pod(self.pod):
            nodes = [node for node in self._nodes() if not self._is_barred(node)]
        misfits = {node.name: self.misfits[node.name] for node in nodes} or self.misfits
        if not misfits or not all(misfits.values()):
            return None
        roomy = {
            name: misfit for name, misfit in misfits.items() if misfit and misfit.resource not in self.pod.requests
        }
        cause = f"It does not fit {in_words(by_reason(roomy or misfits))}."
        return Answer(cause, (f"Change those nodes, or what the pod asks of them. {NEW_POD}",))

    def unjudged(self) -> Answer | None:
        if not (self.pod.unschedulable and (unjudged := self.constraints.unjudged)):
            return None
        cause = f"The scheduler has turned it down, and its message says why. Bulkhead cannot judge {some(unjudged)}."
        return Answer(cause)

    def _unsuitability(self, pool: Pool) -> tuple[bool, bool]:
        return not pool.resource_of(self.pod), _is_on_demand(pool)

    def _team_asks_too_much(self, resource: str) -> bool:
        """Whether the namespace's pods pass its limit: they wait for an on-demand pool, or are older than its quota."""
        namespace, snapshot = self.pod.namespace, self.cluster.snapshot
        quota = names.DEVICE_QUOTA if resource.startswith(names.DEVICE_RESOURCES) else names.BURST_CLASS
        if (usual := usual_limits(self.cluster).get((namespace, resource))) and usual.is_reached:
            return True
        limit = snapshot.counted.get((namespace, quota), {}).get(quota_key(resource))
        return limit is not None and self.pod.gpus(resource) <= limit < self.cluster.holdings.held(namespace, resource)

    def _with_active_borrow(self, answer: Answer) -> Answer:
        snapshot = self.cluster.snapshot
        for borrow in snapshot.borrows:
            if borrow.status.phase is not Phase.ACTIVE:
                continue
            if any(pool.name == borrow.spec.burst_pool for pool in self.usable):
                answer = replace(answer, fixes=(*answer.fixes, more_room.for_pool_loan(self.pod, borrow)))
            elif borrow.namespace == self.pod.namespace and not borrow.spec.burst_pool:
                fix = f"Or join the Active borrow {borrow.name}, with the lines below. {NEW_POD}"
                return Answer(answer.cause, (*answer.fixes, fix), loan_lines(borrow, mutation=bool(snapshot.mutation)))
        return answer

    def _join(self, cause: str, pool: Pool) -> Answer:
        fields = joining.to_pool(
            pool.name, reserved=self.cluster.role(self.pod) is PodRole.SERVING, on_demand=_is_on_demand(pool)
        )
        instead = ", in place of its own" if self.pod.pool not in (None, pool.name) else ""
        return Answer(cause, (f"Give it the lines below{instead}. {NEW_POD}",), joining.lines({"spec": fields}))

    def _lack(self, what: str, nodes: Sequence[ManagedNode], resource: str) -> str | None:
        """How these nodes fall short of the pod."""
        asked = self.pod.gpus(resource)
        if not nodes:
            return f"{what} has no node that the pod selects."
        if asked > (widest := max(node.obj.size(resource) for node in nodes)):
            return f"{what} has no node with {count(asked, 'GPU')}: the largest has {widest}."
        used = [self.cluster.pods_on(node).used(resource) for node in nodes]
        free = [max(0, node.obj.usable(resource) - taken) for node, taken in zip(nodes, used, strict=True)]
        if max(free) >= asked or not all(self.misfits[node.name] for node in nodes):
            return None
        size = sum(node.obj.size(resource) for node in nodes)
        gaps = f" No node has more than {max(free)} free, and it needs {asked} on one." if any(free) else ""
        down = f" {out:,} are unavailable." if (out := size - sum(used) - sum(free)) > 0 else ""
        return f"{what} has no room: {sum(used):,} of its {count(size, 'GPU')} are in use.{down}{gaps}"

    def _nodes(self) -> Iterator[ManagedNode]:
        """The nodes that the pod's nodeSelector and node affinity allow."""
        affinity = self.pod.info.constraints.node_affinity
        for node in self.cluster.nodes.values():
            if matches_all(affinity, {**node.obj.labels, **node.obj.managed.labels, NODE_NAME: node.name}):
                yield node

    def _is_barred(self, node: ManagedNode) -> bool:
        managed = node.obj.managed
        forbidden = isinstance(node.current_pool, Reservation) and self.pod.namespace in self.cluster.pools.training
        return managed.tainted and (forbidden or not tolerated(pool_taint(managed.pool or ""), self.pod.tolerations))


def _is_on_demand(pool: Pool) -> bool:
    return isinstance(pool, Burst) and pool.on_demand is not None
