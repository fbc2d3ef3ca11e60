"""Puts rendered policies in force with no operator, for tests that choose the admission config themselves."""

from dataclasses import replace

from bulkhead.kube.probe import probes
from bulkhead.planner.records.admission import ReservedNodes
from bulkhead.render import admission, limits
from e2e.harness.waits import eventually

EXEMPT = "kube-system"


def enforce(cluster, config, nodes=None, *, mutation=True):
    """Returns the config as it was rendered, once the API server has loaded it."""
    config = replace(config, exempt=frozenset({EXEMPT}), mutation=cluster.mutation if mutation else None)
    groups = admission.policies(config, nodes or ReservedNodes())
    for obj in (*limits.priority_classes(()), *(obj for group in groups.values() for obj in group.objects)):
        cluster.client.apply(obj)
    eventually(lambda: all(probes.answer_of(cluster.client, name, "default") == groups[name].answer for name in groups))
    return config
