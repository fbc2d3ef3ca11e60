"""The fields of a pod's spec with which it joins a pool or a loan."""

import yaml

from bulkhead.api import names
from bulkhead.api.names import Json

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
WITHOUT_DEADLINE = ("DaemonSet", "Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")
"""The kinds whose pod template may not have activeDeadlineSeconds."""
CANNOT_BORROW = (
    "A borrowing pod needs activeDeadlineSeconds, which the template of a Deployment, StatefulSet or DaemonSet may not "
    "have. Run the work as a Job or a bare pod."
)


def to_pool(name: str, *, reserved: bool, on_demand: bool = False) -> Json:
    if on_demand:
        return {"nodeSelector": {names.POOL: name}}
    fields = {"nodeSelector": {names.POOL: name}, "tolerations": [toleration(name)]}
    return fields | ({"priorityClassName": names.SERVING_CLASS} if reserved else {})


def to_loan(reservation: str, loan: str, *, grace: int, deadline: int) -> Json:
    return {
        "nodeSelector": {names.POOL: reservation, names.LOAN: loan},
        "tolerations": [toleration(reservation)],
        "priorityClassName": names.BORROWED_CLASS,
        "terminationGracePeriodSeconds": grace,
        "activeDeadlineSeconds": deadline,
    }


def toleration(pool: str) -> Json:
    return {"key": names.POOL, "operator": "Equal", "value": pool, "effect": "NoSchedule"}


def short_stay(seconds: int | None) -> list[Json]:
    """The tolerations with which a pod leaves a dead node after `failover.replaceAfter`."""
    fields = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}
    return [] if seconds is None else [{"key": key} | fields for key in names.OUTAGE_TAINTS]


def packing(topology_key: str) -> Json:
    """The preferences of `placement: Pack`, which `planner.pod_actions.packing` explains. The pod also needs the label.

    The weak anti-affinity only breaks the tie between the other two, for a workload's second replica. No term names
    other namespaces, because a quota with the scope CrossNamespacePodAffinity would then refuse the pod.
    """
    packed = {"labelSelector": {"matchLabels": {names.PACKED: "true"}}}
    own = packed | {"topologyKey": topology_key, "matchLabelKeys": ["pod-template-hash", "controller-revision-hash"]}
    together = packed | {"topologyKey": "kubernetes.io/hostname"}
    return {
        "topologySpreadConstraints": [own | {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}],
        "affinity": {
            "podAffinity": {PREFERRED: [{"weight": 100, "podAffinityTerm": together}]},
            "podAntiAffinity": {PREFERRED: [{"weight": 10, "podAffinityTerm": own}]},
        },
    }


def lines(fields: Json) -> str:
    """The fields as YAML, to paste under a pod's `spec`."""
    return str(yaml.safe_dump(fields, sort_keys=False)).rstrip()


def one_line(fields: Json) -> str:
    """The fields on one line, for an admission message, which may not hold a line break."""
    return str(yaml.safe_dump(fields, sort_keys=False, default_flow_style=True, width=1 << 16)).rstrip()
