"""A cluster in memory with a fake clock, which carries out plans as the operator does.

It stands in for no behaviour of the API server that a test relies on; e2e has that. Its scheduler places pods where
labels, taints and room allow and never preempts. Its kubelets let a pod use its whole grace period. Every plan is
checked against the promises, so each story tests them too.
"""

from collections import defaultdict
from dataclasses import replace
from datetime import timedelta
from itertools import count

from bulkhead.api import names
from bulkhead.api.base import parse_duration
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation
from bulkhead.kube.parse import records
from bulkhead.kube.write.write_order import apply_in_order
from bulkhead.planner.plan import plan
from bulkhead.planner.records.actions import DelayScaleUp, Placeholder, Recreate, Tolerate
from bulkhead.planner.records.controllers import Autoscaler, Controller
from bulkhead.planner.records.node_claims import NodeClaim
from bulkhead.planner.records.node_fields import LAST_RESORT, NodeState
from bulkhead.planner.records.pods import UNBOUND, Pod, PodList
from bulkhead.planner.records.snapshot import Node, ObservedPolicies, Snapshot
from bulkhead.render import placeholder
from bulkhead.scheduling.selectors import matches_all, tolerated
from tests.planner import promises
from tests.planner.builders import MONDAY_NOON, tolerating
from tests.planner.writes import Writes

MOST_PASSES = 30


class World:
    def __init__(self, *things, now=MONDAY_NOON, **snapshot):
        """Keywords are fields of the snapshot, such as `mutation` or `kueue`."""
        self.now, self.given = now, snapshot
        self.nodes, self.pods, self.resources, self.counted = {}, {}, {}, {}
        self.controllers, self.autoscalers, self.node_claims = {}, {}, {}
        self.admission, self.approval_since = None, now - timedelta(days=30)
        self.policies_load = self.pods_are_put_right = True
        self.claims_wait = False
        """Whether some policy is loading, as after any other pool's change, which holds back the claim of a node."""
        self.stuck = set()
        """Pods that a finalizer keeps."""
        self.protected = set()
        """Pods whose disruption budget allows nothing."""
        self.locked, self.refused = set(), {}
        """Nodes whose pool label may not be changed, and those of them that the operator has found."""
        self.unseen = set()
        """Pods that the operator's watch has yet to report."""
        self.evicted, self.changes, self.writes = [], [], 0
        self.pod_changes, self.rules_since = [], None
        self.crash_after = None
        """The count of writes at which the rest of a pass is lost, once."""
        self._uids, self._marks = count(), {}  # like the operator's cache, it keeps equal marks once
        self.add(*things)

    # What people and faults do. Each lets the operator catch up, in no time; a `put` does not.

    def add(self, *things):
        self.put(*things)
        return self.settle()

    def put(self, *things):
        for thing in things:
            if isinstance(thing, list):
                self.put(*thing)
            elif isinstance(thing, Node):
                self.nodes[thing.name] = thing
            elif isinstance(thing, Controller):
                self.controllers[thing.key] = thing
            elif isinstance(thing, NodeClaim):
                self.node_claims[thing.node] = thing
            elif isinstance(thing, Autoscaler):
                self.autoscalers[thing.name] = thing
            elif isinstance(thing, Pod):
                self.pods[thing.name] = replace(thing, created=self.now, started=self.now if thing.node else None)
            else:
                born = thing.metadata.but(uid=f"uid-{next(self._uids)}", creation_timestamp=self.now)
                self._store(thing.but(metadata=born))

    def edit(self, name, **spec):
        self.put_edit(name, **spec)
        return self.settle()

    def put_edit(self, name, **spec):
        old = self[name]
        newer = old.metadata.but(generation=old.metadata.generation + 1)
        self._store(old.but(metadata=newer, spec=old.spec.model_validate(old.spec.to_json() | spec)))

    def delete(self, *objects):
        for name in objects:
            self.put_deletion(name)
        return self.settle()

    def put_deletion(self, name):
        """Nodes and pods go at once; a resource waits for its finalizer."""
        if self.nodes.pop(name, None):
            self.pods = {key: pod for key, pod in self.pods.items() if pod.node != name}
        elif not self.pods.pop(name, None):
            self._store(self[name].but(metadata=self[name].metadata.but(deletion_timestamp=self.now)))

    def change(self, name, **fields):
        stored = self.nodes if name in self.nodes else self.pods
        stored[name] = replace(stored[name], **fields)
        return self.settle()

    def mark(self, name, **marks):
        return self.change(name, managed=self.nodes[name].managed._replace(**marks))

    def decide(self, name="finetune", **approval):
        self.put_decision(name, **approval)
        return self.settle()

    def put_decision(self, name="finetune", **approval):
        self._sign(name, approval={"decision": "Approved", "by": "bob", "uid": self[name].metadata.uid} | approval)

    def revoke(self, name="finetune", comment="", by="bob"):
        self.put_revocation(name, comment, by)
        return self.settle()

    def put_revocation(self, name="finetune", comment="", by="bob"):
        self._sign(name, revocation={"by": by, "comment": comment})

    def lend(self, request):
        """Create and approve a borrow, and return it as stored."""
        self.add(request).decide(request.name)
        return self[request.name]

    # Time.

    def settle(self):
        for _ in range(MOST_PASSES):
            if not self.step():
                return self
        raise AssertionError(f"no fixed point: {self.changes[-4:]}")

    def wait(self, span):
        return self.until(self.now + parse_duration(span))

    def until(self, end):
        """Run the operator only when it asked to be woken, or when a pod ends."""
        while self.now < end:
            moments = [end, self.plan.wake_at, *map(self._ends_at, self.pods.values())]
            self.now = min(each for each in moments if each and each > self.now)
            self.settle()
        return self

    def step(self, survivors=list):
        """One pass, of whose writes `survivors` picks those that happen. Returns how many were due."""
        self._run_pods()
        snapshot = self.snapshot()
        self.plan = plan(snapshot, self.now)
        promises.check(snapshot, self.plan, self.now)
        due = list(self.due(self.plan))
        for write in survivors(due):
            if self.writes == self.crash_after:
                self.crash_after = None
                break
            self.writes += 1
            write()
        return len(due)

    # What is there.

    def __getitem__(self, name):
        """A resource, by its name or by its kind and name."""
        [found] = [each for key, each in self.resources.items() if name in (key, each.name)]
        return found

    def __contains__(self, name):
        return any(name in (key, each.name) for key, each in self.resources.items())

    def status(self, name="finetune"):
        return self[name].status

    def condition(self, name, kind="Ready"):
        return self[name].status.condition(kind)

    def says(self, name, kind="Ready"):
        """A condition in one line, such as "False Shortfall: Short of 8 GPUs"."""
        found = self.condition(name, kind)
        return f"{found.status} {found.reason}: {found.message}"

    def held(self, pool="chat"):
        return sorted(name for name, node in self.nodes.items() if node.managed.pool == pool)

    def lent(self):
        return sorted(name for name, node in self.nodes.items() if node.managed.loan)

    def managed(self, name):
        return self.nodes[name].managed

    def quota(self, namespace, name):
        return self.counted.get((namespace, name))

    def evictions(self):
        return {eviction.pod.name: eviction.cause for eviction in self.evicted}

    def snapshot(self):
        pods = defaultdict(list)
        for pod in self.pods.values():
            if pod.name not in self.unseen:
                pods[pod.node].append(pod)
        kinds = {
            kind: tuple(each for each in self.resources.values() if isinstance(each, kind))
            for kind in (InferenceReservation, BurstPool, BreakGlassBorrow)
        }
        named = {n for each in (*kinds[InferenceReservation], *kinds[BurstPool]) for n in each.spec.namespaces}
        admitted = frozenset(loan.id for loan in self.admission.loans) if self.admission else frozenset()
        return Snapshot(
            nodes=dict(self.nodes),
            pods={node: PodList(there) for node, there in pods.items()},
            reservations=kinds[InferenceReservation],
            burst_pools=kinds[BurstPool],
            borrows=kinds[BreakGlassBorrow],
            refused_nodes={name: why for name, why in self.refused.items() if name in self.locked},
            controllers=list(self.controllers.values()),
            autoscalers=list(self.autoscalers.values()),
            counted=dict(self.counted),
            node_claims={name: claim for name, claim in self.node_claims.items() if name in self.nodes},
            observed=ObservedPolicies(self.admission, "", self.approval_since, admitted, self.rules_since),
            **{"namespaces": named | {each.namespace for each in kinds[BreakGlassBorrow]}} | self.given,
        )

    # The operator's writes.

    def due(self, plan):
        """The plan's writes, in the order of the operator's own code."""
        writes = Writes(self)
        leaving = [each for each in plan.pools if not each.keep and each.obj.metadata.finalizers]
        apply_in_order(writes, plan, leaving, bool, status_is_due=False)
        return writes.due

    def _store(self, resource):
        self.resources[resource.kind, resource.name] = resource
        if resource.deleting and not resource.metadata.finalizers:
            del self.resources[resource.kind, resource.name]

    def _sign(self, name, **fields):
        self._store(self[name].but(status=self[name].status.but(**fields)))

    def finalize(self, resource, finalizers):
        if stored := self.resources.get((resource.kind, resource.name)):
            self._store(stored.but(metadata=stored.metadata.but(finalizers=finalizers)))

    def report(self, report):
        if stored := self.resources.get((report.obj.kind, report.obj.name)):
            self._store(stored.but(status=report.status.model_validate(report.status.to_json())))

    def write_node(self, change):
        if change.node.name in self.locked and change.managed.pool != change.node.managed.pool:
            self.refuse(change)
            return
        marks = change.managed._replace(state=change.managed.state and NodeState.parse(change.managed.state.text()))
        self.nodes[change.node.name] = replace(change.node, managed=self._marks.setdefault(marks, marks))
        self.changes.append(change)

    def refuse(self, change):
        self.refused[change.node.name] = "the label is set by the node pool"

    def write_pod(self, change):
        if isinstance(change, DelayScaleUp):  # It places no pod, so `pod_changes` leaves it out.
            if pod := self.pods.get(change.pod.name):
                self.pods[pod.name] = replace(pod, scale_up_delay=names.NO_SCALE_UP if change.delayed else None)
            return
        pod = self.pods[change.pod.name]
        self.pod_changes.append(change)
        if isinstance(change, Recreate):
            del self.pods[pod.name]
        elif isinstance(change, Tolerate):
            stay = pod.stays_for if change.stays_for is None else change.stays_for
            added = tolerating(*change.pools) + ((change.hold,) if change.hold else ())
            deadline = change.deadline or pod.deadline
            self.pods[pod.name] = replace(
                pod,
                tolerations=added + pod.tolerations,
                stays_for=stay,
                deadline=deadline,
                episode=change.episode or pod.episode,
            )
        else:
            cost = pod.deletion_cost if change.cost == pod.cost_of_ours else change.cost
            labels = dict(pod.labels) | ({names.PACKED: "true"} if change.packed else {})
            self.pods[pod.name] = replace(pod, deletion_cost=cost, labels=tuple(sorted(labels.items())))

    def write_placeholder(self, change):
        if isinstance(change, Placeholder):
            raw = placeholder.pod(change, names.DEFAULT_NAMESPACE)
            self.put(replace(records.pod(raw), uid=f"uid-{next(self._uids)}"))
        else:
            del self.pods[change.pod.name]

    def lower(self, deadline):
        self.pods[deadline.pod.name] = replace(self.pods[deadline.pod.name], deadline=deadline.seconds)

    def evict(self, eviction):
        pod = self.pods[eviction.pod.name]
        began = pod.deletion_timestamp - timedelta(seconds=pod.grace) if pod.deletion_timestamp else self.now
        grace = eviction.grace if pod.node else 0
        self.pods[pod.name] = replace(pod, grace=grace, deletion_timestamp=began + timedelta(seconds=grace))
        self.evicted.append(eviction)

    # The kubelets and the scheduler.

    def _ends_at(self, pod):
        if pod.name in self.stuck or (pod.node and not self.nodes[pod.node].ready):
            return None
        overrun = pod.started and pod.deadline and pod.started + timedelta(seconds=pod.deadline + pod.grace)
        return pod.deletion_timestamp or overrun

    def _run_pods(self):
        self.pods = {name: pod for name, pod in self.pods.items() if not (end := self._ends_at(pod)) or end > self.now}
        for pod in [
            pod for pod in self.pods.values() if pod.node == UNBOUND and not (pod.deletion_timestamp or pod.gated)
        ]:
            if fitting := [node for node in self.nodes.values() if self._fits(pod, node)]:
                best = min(fitting, key=lambda node: (LAST_RESORT in node.managed.taints, node.name))
                self.pods[pod.name] = replace(pod, node=best.name, started=self.now, unschedulable=False)
            elif not pod.unschedulable:
                self.pods[pod.name] = replace(pod, unschedulable=True)

    def _fits(self, pod, node):
        marks, there = node.managed, [each for each in self.pods.values() if each.node == node.name]
        has_affinity = pod.priority_class in (names.PLACEHOLDER_CLASS, names.TROUGH_CLASS)  # the second for a loan
        return (
            pod.pool in (None, marks.pool)
            and pod.loan in (None, marks.loan)
            and (not has_affinity or matches_all(pod.constraints.node_affinity, node.labels | marks.labels))
            and all(taint == LAST_RESORT or tolerated(taint, pod.tolerations) for taint in marks.taints)
            and all(n + sum(each.gpus(r) for each in there) <= node.usable(r) for r, n in pod.requests.items())
        )
