"""What the tests of one reservation share: who plays serving and training, and the steps that several of them take."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from bulkhead.api import names
from bulkhead.api.conditions import count, some
from bulkhead.api.names import Json
from bulkhead.diagnose.subject import evident
from bulkhead.drill import pods
from bulkhead.drill.resources import LABEL, DrillResources
from bulkhead.drill.results import Failed, Skipped
from bulkhead.drill.view import View
from bulkhead.kube.cache import snapshot
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import Client
from bulkhead.kube.parse import records
from bulkhead.planner.limits.device_quotas import quota_key
from bulkhead.render import joining
from bulkhead.sandbox.cluster import Sandbox

DRAIN = 10
"""How many seconds a replica keeps its GPUs once it is killed, as a model server does to finish its requests."""
PER_POD = 0.2
"""How many more seconds a wait gets for each pod."""


def allows(client: Client, verb: str, resource: str, group: str = "", namespace: str | None = None) -> bool:
    attributes = {"verb": verb, "group": group, "resource": resource, "namespace": namespace}
    review = client.request("POST", kinds.ACCESS_REVIEW.path(), {"spec": {"resourceAttributes": attributes}})
    return bool(review["status"]["allowed"])


class Scenario:
    def __init__(
        self, resources: DrillResources, reservation: str, image: str, trainer: str | None, sandbox: Sandbox | None
    ) -> None:
        self.resources, self.client, self.name, self.image, self.sandbox = (
            resources,
            resources.client,
            reservation,
            image,
            sandbox,
        )
        self._trainer = trainer
        self.view: View
        """The latest view of the reservation."""

    def look(self) -> View:
        self.view = View(snapshot.read(self.client), self.name, self.resources.id, datetime.now(UTC))
        self._tolerations = self.view.tolerations()
        return self.view

    def afresh(self) -> View:
        self.resources.clear()
        return self.look()

    def pod(self, role: str, namespace: str, gpus: int, *parts: Json) -> Json:
        device_class = self.view.pool.node_spec.device_class
        limits = {self.view.resource: str(gpus)} if gpus and not device_class else {}
        pod = pods.manifest(self.resources.name(role), namespace, self.image, limits, self._tolerations, *parts)
        if gpus and device_class:
            return pods.with_claim(pod, self.resources.claim_template(namespace, device_class, gpus))
        return pod

    # Training.

    def trainer(self) -> str:
        """The team with the most quota left. Without a burst pool, a namespace that is in no pool."""
        view = self.view
        if self._trainer:
            return self._trainer
        teams = [name for name in view.cluster.pools.training if name in view.snapshot.namespaces]
        if teams := sorted(filter(view.burst_pool, teams)):
            self._trainer = max(teams, key=self._quotas_left().__getitem__)
        elif view.is_outside("default"):
            self._trainer = "default"
        else:
            raise Skipped("No burst pool has a team to play the training. Name a namespace outside serving with -n.")
        return self._trainer

    def quota_left(self, namespace: str) -> float:
        return self._quotas_left()[namespace]

    def joined(self, namespace: str) -> Json:
        """The fields that put a training pod in its own burst pool."""
        pool = self.view.burst_pool(namespace)
        return joining.to_pool(pool.name, reserved=False) if pool else {}

    def _quotas_left(self) -> dict[str, float]:
        key, left = quota_key(self.view.resource), dict.fromkeys(self.view.snapshot.namespaces, float("inf"))
        totals = (names.BURST_CLASS, names.PREEMPTIBLE_QUOTA, names.DEVICE_QUOTA)
        for quota in (
            quota for name in totals for quota in self.client.items(kinds.QUOTA, fields=f"metadata.name={name}")
        ):
            if (limit := records.counted(quota).get(key)) is not None:
                used = dict(records.quota_usage(quota).used)[key]
                namespace = quota["metadata"]["namespace"]
                left[namespace] = min(left.get(namespace, limit), max(0, limit - used))
        return left

    # Serving.

    def server(self) -> str:
        """The namespace of the drill's replicas. Asking for it checks that they would be in nobody's way."""
        view = self.view
        there = [name for name in view.pool.namespaces if name in view.snapshot.namespaces]
        if not there:
            raise Skipped(f"The reservation {self.name} has no serving namespace.")
        if why := view.in_the_way():
            raise Skipped(why)
        earlier = self._over_quota(there)
        self.resources.lookout = lambda: self._give_way(there, earlier)
        return there[0]

    def fill(self, first: Collection[str] = ()) -> list[str]:
        """Start replicas up to the declared peak, and wait until they are Ready."""
        view, usual, replicas = self.view, self.server(), []
        room = Counter({share.namespace: share.gpus for share in view.pool.obj.status.shares})
        for pod in view.serving():
            room[pod.namespace] -= pod.gpus(view.resource)
        for on, gpus in view.to_the_peak(first):  # A namespace's quota leaves the others' shares free.
            fitting = (name for name in room if room[name] >= gpus and name in view.pool.namespaces)
            namespace = min(fitting, key=room.__getitem__, default=usual)
            room[namespace] -= gpus
            replicas.append(self._replica(namespace, gpus, pods.only_on(on)))
        return self.start(replicas)

    def replace(self, namespace: str, sizes: Sequence[int]) -> list[str]:
        """Start replicas as their controller would, leaving the choice of nodes to the scheduler."""
        elsewhere = pods.not_on(self.view.fragile())
        return self.start([self._replica(namespace, size, elsewhere) for size in sorted(sizes, reverse=True)])

    def start(self, manifests: Sequence[Json]) -> list[str]:
        """Create pods, and wait until they are Ready."""
        resources, started = self.resources, self.resources.create_all(manifests)

        def late() -> list[str]:
            for name in started:
                if resources.is_gone(name) or pods.has_ended(resources.pod(name)):
                    raise Failed(f"The pod {name} did not last. {self._state(name)}")
            return [name for name in started if not pods.is_ready(resources.pod(name))]

        def trouble() -> str:
            return f"{count(len(late()), 'pod')} had not started. {''.join(map(self._state, late()[:1]))}"

        resources.until(lambda: not late(), trouble, len(started) * PER_POD)
        return started

    def nodes_of(self, started: Sequence[str]) -> set[str]:
        return {pods.node_of(self.resources.pod(name)) for name in started} - {""}

    def _replica(self, namespace: str, gpus: int, where: Json) -> Json:
        fields = joining.to_pool(self.name, reserved=True) | {"terminationGracePeriodSeconds": DRAIN}
        replica = self.pod("replica", namespace, gpus, fields, where)
        replica["spec"]["containers"][0]["lifecycle"] = {"preStop": {"sleep": {"seconds": DRAIN}}}
        return replica

    def _state(self, name: str) -> str:
        pod = self.resources.pod(name)
        answer = evident(pod)
        said = answer.cause if answer else pods.turned_down(pod) or "The scheduler has given no reason."
        advice = f" If the nodes cannot pull {self.image}, or it names no numeric user but root, pass another --image."
        return said + advice if "image" in said.lower() else said

    def _over_quota(self, namespaces: Sequence[str]) -> set[tuple[str, str]]:
        """The workloads that the serving quota has refused a pod, each with the version of the Event that says so."""
        return {
            (f"{namespace}/{event['involvedObject']['name']}", event["metadata"]["resourceVersion"])
            for namespace in namespaces
            for event in self.client.items(kinds.EVENT, namespace, fields="reason=FailedCreate")
            if f"exceeded quota: {names.SERVING_CLASS}" in event.get("message", "")
        }

    def _give_way(self, namespaces: Sequence[str], earlier: set[tuple[str, str]]) -> None:
        """The drill's replicas hold quota as well as GPUs, so a real one may be refused as well as left waiting."""
        if refused := {workload for workload, _ in self._over_quota(namespaces) - earlier}:
            raise Skipped(f"Stopped, to make room for {some(refused)}.")
        for namespace in namespaces:
            unbound = self.client.items(kinds.POD, namespace, labels=f"!{LABEL}", fields="spec.nodeName=")
            found = (pod for pod in map(records.pod, unbound) if pod and pod.unschedulable)
            asking = (pod for pod in found if any(pod.gpus(resource) for resource in self.view.resources) or pod.claims)
            if waiting := [pod.key for pod in asking if pod.pool in (None, self.name)]:
                raise Skipped(f"Stopped, to make room for {some(waiting)}.")
