"""Stand-ins for the two autoscalers, with the arguments of the real ones in `real_autoscalers`.

They decide by the rules in tests/planner/autoscalers.py, and act only when a test calls `scale_up`.
"""

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.parse import records
from bulkhead.sandbox.nodes import node
from e2e.harness.real_autoscalers import EIGHT_GPUS
from tests.planner import autoscalers


class Autoscaler:
    """`launches` has the name of each node that it has launched."""

    def __init__(self, cluster, labels, taints=(), *, zones=("a",), types=None, **template):
        offered = tuple(map(records.amounts, (types or {"gpu": EIGHT_GPUS}).values()))
        self._rules = self.rules(labels, tuple(taints), tuple(template.get("startupTaints", ())), zones, offered)
        self.cluster, self.launches = cluster, self._rules.launches

    def scale_up(self, listed=None):
        """Launch nodes for the pods that wait, look again while those boot, and let them join. Returns their names.

        `listed` are the cluster's pods at a moment that the test has chosen.
        """
        nodes = list(map(records.node, self.cluster.client.items(kinds.NODE)))
        pods = list(filter(None, map(records.pod, listed or self.cluster.client.items(kinds.POD))))
        for _ in range(2):
            self._rules.launch(nodes, pods)
        joining, self._rules.booting = self._rules.booting, []
        self.cluster.sandbox.add_nodes(list(map(_manifest, joining)))
        return [record.name for record in joining]


class Karpenter(Autoscaler):
    rules = autoscalers.Karpenter


class ClusterAutoscaler(Autoscaler):
    rules = autoscalers.ClusterAutoscaler


def _manifest(record):
    labels = record.labels | record.managed.labels
    made = node(record.name, record.size(names.GPU), labels=labels, taints=record.other_taints)
    for amounts in ("capacity", "allocatable"):
        made["status"][amounts]["cpu"] = f"{record.machine['cpu']}m"
    return made
