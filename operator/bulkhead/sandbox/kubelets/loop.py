"""The one loop behind every simulated kubelet.

Two watches and a few writers post their results to a queue, and one thread owns all the state. A pod is looked at only
when it changes or its timer is due, so a fleet at rest costs nothing but its heartbeats.
"""

import heapq
import logging
import math
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from queue import Empty, SimpleQueue

from bulkhead.api.names import Json
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.sandbox.kubelets import lifecycle
from bulkhead.sandbox.kubelets.admission import refusal
from bulkhead.sandbox.kubelets.records import KubeletNode, KubeletPod
from bulkhead.sandbox.nodes import MACHINE, hostname, readiness, ready_condition
from bulkhead.scheduling.selectors import HOSTNAME

log = logging.getLogger(__name__)

HEARTBEAT = 10
"""Seconds between a node's heartbeats, as on a real one, until the fleet would pass HEARTBEATS_A_SECOND."""
HEARTBEATS_A_SECOND = 10
REMOVAL_LAG = 0.6
"""Seconds for which a deleted pod stays after it has ended. Real kubelets on kind took 0.5 to 0.8."""
_RETRY = 0.5


@dataclass(slots=True)
class _Worker:
    """What a kubelet remembers of a pod."""

    pod: KubeletPod
    admitted: bool = False
    writing: bool = False
    signalled: float | None = None
    remove_at: float | None = None
    wake: float = math.inf


class Kubelets:
    """Plays the kubelet of every node: it admits, starts, stops and removes pods, and sends heartbeats."""

    def __init__(self, client: Client, version: str) -> None:
        self._client = client
        self._version = version
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._writers = ThreadPoolExecutor(6)
        self._nodes: dict[str, KubeletNode] = {}
        self._workers: dict[str, _Worker] = {}
        self._on_node: defaultdict[str, dict[str, _Worker]] = defaultdict(dict)
        self._timers: list[tuple[float, str]] = []

    def run(self) -> None:
        for target in (
            partial(self._follow, kinds.NODE, "", self._node_changed, self._keep_nodes),
            partial(self._follow, kinds.POD, "spec.nodeName!=", self._pod_changed, self._keep_pods),
            self._beat,
        ):
            threading.Thread(target=_vital, args=(target,), daemon=True).start()
        _vital(self._loop)

    def _loop(self) -> None:
        while True:
            with suppress(Empty):
                self._inbox.get(timeout=min(max(self._timers[0][0] - time.time(), 0), 1) if self._timers else 1)()
            while self._timers and self._timers[0][0] <= time.time():
                due, uid = heapq.heappop(self._timers)
                if (worker := self._workers.get(uid)) and worker.wake == due:
                    worker.wake = math.inf
                    self._sync(worker)

    def _follow(
        self, kind: kinds.Kind, fields: str, changed: Callable[[Json, bool], None], keep: Callable[[set[str]], None]
    ) -> None:
        since = ""
        while True:
            try:
                if not since:
                    present = set()
                    for page in self._client.pages(kind, fields=fields):
                        for obj in page.items:
                            present.add(obj["metadata"]["uid"])
                            self._inbox.put(partial(changed, obj, False))
                    self._inbox.put(partial(keep, present))
                    since = page.resource_version
                for event, obj in self._client.watch(kind, since, fields=fields, seconds=300):
                    since = obj["metadata"]["resourceVersion"]
                    if event != "BOOKMARK":
                        self._inbox.put(partial(changed, obj, event == "DELETED"))
            except ApiError as error:
                log.info("listing %s again: %s", kind.plural, error)
                since = ""
                time.sleep(_RETRY)

    def _node_changed(self, obj: Json, gone: bool) -> None:
        node = KubeletNode.of(obj)
        before = self._nodes.pop(node.name, None)
        if gone:
            return
        if readiness(obj) is None and not node.killed:
            self._writers.submit(self._register, obj)
            return
        self._nodes[node.name] = node
        if not before or before.killed != node.killed:
            for worker in self._on_node[node.name].values():
                self._sync(worker)

    def _keep_nodes(self, present: set[str]) -> None:
        self._nodes = {name: node for name, node in self._nodes.items() if node.uid in present}

    def _register(self, obj: Json) -> None:
        """Fill in what a bare Node lacks. A node with a Ready condition is never written: its status is the user's."""
        meta, status = obj["metadata"], obj["status"]
        labels = {HOSTNAME: hostname(meta["name"])} | meta.get("labels", {})
        patch = {
            "metadata": {"resourceVersion": meta["resourceVersion"], "labels": labels},
            "status": {
                "capacity": MACHINE | status.get("capacity", {}),
                "allocatable": MACHINE | status.get("capacity", {}) | status.get("allocatable", {}),
                "conditions": [*status.get("conditions", ()), ready_condition(True)],
                "nodeInfo": {"kubeletVersion": self._version},
            },
        }
        try:
            self._client.patch(kinds.NODE, obj["metadata"]["name"], patch, subresource="status")
        except ApiError as error:  # The change that we lost to, or the next list, brings the node here again.
            log.info("registering %s: %s", obj["metadata"]["name"], error)

    def _pod_changed(self, obj: Json, gone: bool) -> None:
        if gone:
            self._forget(obj["metadata"]["uid"])
            return
        pod = KubeletPod.of(obj)
        worker = self._workers.setdefault(pod.uid, _Worker(pod, admitted=pod.phase != "Pending"))
        self._on_node[pod.node][pod.uid] = worker
        if pod.version >= worker.pod.version:
            worker.pod = pod
            self._sync(worker)

    def _keep_pods(self, present: set[str]) -> None:
        for uid in self._workers.keys() - present:
            self._forget(uid)

    def _forget(self, uid: str) -> None:
        if worker := self._workers.pop(uid, None):
            del self._on_node[worker.pod.node][uid]

    def _sync(self, worker: _Worker) -> None:
        pod, now = worker.pod, time.time()
        node = self._nodes.get(pod.node)
        if worker.writing or not node:
            return
        if node.killed:
            step = lifecycle.stranded(pod, now)
        else:
            step = self._admit(worker, node, now) or lifecycle.step(pod, now, worker.signalled)
            worker.signalled = step.signalled
        if step.remove:
            worker.remove_at = worker.remove_at or now + REMOVAL_LAG
            step = step if now >= worker.remove_at else lifecycle.Transition(wake=worker.remove_at)
        if step.status or step.remove:
            worker.writing = True
            self._writers.submit(self._write, worker, pod, step)
        self._wake(worker, step.wake)

    def _admit(self, worker: _Worker, node: KubeletNode, now: float) -> lifecycle.Transition | None:
        """None if the pod may run."""
        pod = worker.pod
        if worker.admitted or pod.finished or pod.deleting:
            return None
        neighbours = [
            neighbour.pod
            for neighbour in self._on_node[node.name].values()
            if neighbour.admitted and not neighbour.pod.finished
        ]
        if refusal(pod, node, neighbours):
            # The watch on nodes may be behind the one on pods, and a refusal is final.
            try:
                node = KubeletNode.of(self._client.get(kinds.NODE, node.name))
            except ApiError:
                return lifecycle.Transition(wake=now + _RETRY)
            if reason := refusal(pod, node, neighbours):
                return lifecycle.refused(reason, now)
        worker.admitted = True
        return None

    def _wake(self, worker: _Worker, at: float) -> None:
        if at < worker.wake:
            worker.wake = at
            heapq.heappush(self._timers, (at, worker.pod.uid))

    def _write(self, worker: _Worker, pod: KubeletPod, step: lifecycle.Transition) -> None:
        answer = None
        try:
            if step.remove:
                self._client.delete(kinds.POD, pod.name, pod.namespace, uid=pod.uid, grace=0)
            else:
                body = {"metadata": {"uid": pod.uid}, "status": step.status}
                answer = self._client.patch(
                    kinds.POD, pod.name, body, pod.namespace, subresource="status", how="strategic"
                )
        except ApiError as error:
            log.info("writing %s/%s: %s", pod.namespace, pod.name, error)
        self._inbox.put(partial(self._written, worker, answer))

    def _written(self, worker: _Worker, answer: Json | None) -> None:
        worker.writing = False
        if worker.pod.uid not in self._workers:
            return
        if answer is None:
            self._wake(worker, time.time() + _RETRY)
            return
        worker.pod = max(worker.pod, KubeletPod.of(answer), key=lambda pod: pod.version)
        self._sync(worker)

    def _beat(self) -> None:
        last: dict[str, float] = {}
        turn: deque[str] = deque()
        while True:
            time.sleep(1 / HEARTBEATS_A_SECOND)
            if not turn:
                nodes, now = self._nodes.copy(), time.monotonic()
                last = {node.uid: last.get(node.uid, -math.inf) for node in nodes.values()}
                turn.extend(name for name, node in nodes.items() if now - last[node.uid] >= HEARTBEAT)
            if turn and (node := self._nodes.get(turn.popleft())) and not node.killed:
                last[node.uid] = time.monotonic()
                with suppress(ApiError):
                    self._client.apply(_lease(node), manager="kubelet")


def _lease(node: KubeletNode) -> Json:
    owner = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}
    return {
        "apiVersion": kinds.LEASE.api_version,
        "kind": "Lease",
        "metadata": {"name": node.name, "namespace": "kube-node-lease", "ownerReferences": [owner]},
        "spec": {
            "holderIdentity": node.name,
            "leaseDurationSeconds": 4 * HEARTBEAT,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        },
    }


def _vital(work: Callable[[], None]) -> None:
    """Kubelets that half work would mislead a rehearsal, so a fault in any thread ends the process."""
    try:
        work()
    except Exception:
        log.exception("the simulated kubelets failed")
        os._exit(1)
