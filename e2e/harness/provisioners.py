"""Stand-ins for the two autoscalers. Each follows its original's documented rules for which pods get a node."""

from itertools import count

from bulkhead.kube.client import kinds
from bulkhead.kube.parse import records
from bulkhead.planner.allocation.placeholders import HOSTNAME
from bulkhead.sandbox.nodes import node
from bulkhead.scheduling.selectors import NODE_NAME, Taint, matches_all, tolerated


class Autoscaler:
    """One group of 8-GPU nodes. A test calls `scale_up` for each round."""

    def __init__(self, cluster, labels, taints=()):
        self.cluster, self.labels, self.taints, self._numbers = cluster, labels, list(taints), count()

    def scale_up(self):
        """Add a node for each unschedulable pod that would run on the node as it is imagined. Returns their names."""
        imagined = self.imagined()
        pods = [each for each in self.cluster.pods(phase="Pending") if self._would_run(each, imagined)]
        added = [self._node(f"new-{next(self._numbers)}") for _ in pods]
        self.cluster.sandbox.add_nodes(added)
        return [each["metadata"]["name"] for each in added]

    def imagined(self):
        return self._node("template")

    def considers(self, pod):
        return True

    def _node(self, name):
        return node(name, labels=self.labels, taints=self.taints)

    def _would_run(self, raw, imagined):
        pod = records.pod(raw)
        taints = (Taint(t["key"], t.get("value", ""), t["effect"]) for t in imagined["spec"].get("taints", ()))
        return (
            pod.unschedulable
            and self.considers(pod)
            and all(n <= int(imagined["status"]["allocatable"].get(name, 0)) for name, n in pod.requests.items())
            and matches_all(pod.info.constraints.node_affinity, imagined["metadata"]["labels"])
            and all(tolerated(each, pod.tolerations) for each in taints if each.effect != "PreferNoSchedule")
        )


class Karpenter(Autoscaler):
    """It knows only its NodePool's labels, and ignores a pod that selects on a node's name."""

    def considers(self, pod):
        keys = {each.key for terms in pod.constraints.node_affinity for term in terms for each in term}
        return keys.isdisjoint({HOSTNAME, NODE_NAME})


class ClusterAutoscaler(Autoscaler):
    """It copies a live node of the group, with all its labels and taints, and ignores priorities below -10."""

    def imagined(self):
        selector = ",".join(map("=".join, self.labels.items()))
        if not (live := self.cluster.client.items(kinds.NODE, labels=selector)):
            return super().imagined()
        copied = live[-1]
        copied["metadata"]["labels"][HOSTNAME] = "template"
        return copied

    def considers(self, pod):
        return pod.priority >= -10
