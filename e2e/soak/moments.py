"""The cluster after each change of a recording. It imports nothing of Bulkhead's, and spells out its own names."""

import json
import re
from datetime import datetime
from typing import NamedTuple

POOL, CLASS, LOAN = "bulkhead.dev/pool", "bulkhead.dev/class", "bulkhead.dev/loan"
STATE, GPU = "bulkhead.dev/state", "nvidia.com/gpu"
TROUGH, MUST_FINISH = "bulkhead-trough", "bulkhead-must-finish"
TRAINING = ("research", "prep")
SERVING = ("serving", "search")
_FIELDS = {
    "Node": "nodes",
    "Pod": "pods",
    "InferenceReservation": "reservations",
    "BurstPool": "burst_pools",
    "BreakGlassBorrow": "borrows",
}


class Moment(NamedTuple):
    """Pods and borrows are kept by UID and the rest by name. A pod that has ended is left out."""

    at: float
    nodes: dict
    pods: dict
    reservations: dict
    burst_pools: dict
    borrows: dict

    def pods_on(self, name):
        return [pod for pod in self.pods.values() if pod["spec"].get("nodeName") == name]

    def holder(self, name):
        """The reservation that has a node, by its label or else by its status."""
        label = self.nodes[name]["metadata"]["labels"].get(POOL) if name in self.nodes else None
        if label:
            return self.reservations.get(label)
        return next((pool for pool in self.reservations.values() if name in pool["status"].get("nodes", ())), None)

    def claimant(self, name):
        """The reservation to which a node is on its way, or else the one that has it."""
        if name not in self.nodes:
            return None
        return self.reservations.get(state_of(self.nodes[name]).get("movingTo")) or self.holder(name)

    def loan_of(self, name):
        """The borrow to which a node is lent."""
        running = (borrow for borrow in self.borrows.values() if borrow["status"]["phase"] != "Finished")
        return next((borrow for borrow in running if name in borrow["status"].get("nodes", ())), None)

    def usable_gpus(self, name):
        node = self.nodes[name]
        ready = any((c["type"], c["status"]) == ("Ready", "True") for c in node["status"].get("conditions", ()))
        return int(node["status"]["allocatable"].get(GPU, 0)) if ready and not node["spec"].get("unschedulable") else 0


def moments(changes):
    """One for each change. A change happened no later than any that follows it was seen."""
    times = [seen_at for _, seen_at, _, _ in changes]
    for index in reversed(range(len(times) - 1)):
        times[index] = min(times[index], times[index + 1])
    moment = Moment(0, {}, {}, {}, {}, {})
    for at, (_, _, gone, obj) in zip(times, changes, strict=True):
        field, meta = _FIELDS[obj["kind"]], obj["metadata"]
        key = meta["uid"] if field in ("pods", "borrows") else meta["name"]
        objects = getattr(moment, field) | {key: {"status": {}} | obj}
        if gone or (field == "pods" and obj["status"]["phase"] in ("Succeeded", "Failed")):
            del objects[key]
        yield (moment := moment._replace(at=at, **{field: objects}))


def state_of(node):
    return json.loads(node["metadata"].get("annotations", {}).get(STATE, "{}"))


def gpus(pod):
    return sum(int(part["resources"].get("limits", {}).get(GPU, 0)) for part in pod["spec"]["containers"])


def timestamp(text):
    return datetime.fromisoformat(text).timestamp()


def duration(text):
    units = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
    return sum(float(number) * units[unit] for number, unit in re.findall(r"([\d.]+)(ms|h|m|s)", text))
