"""The mutation that keeps the pods of one replica within one fabric, and starts the replica where all of them fit.

A replica's first pod prefers the nodes that `planner.node_actions.replica_sizes` labels for it, and the others prefer
the fabric of the pods before them. Nothing here is required. The scheduler places one pod at a time, so a required
affinity would strand a replica whose first pod chose a fabric that is too small, and a kubelet that restarts kills a
pod that requires a label which has moved.
"""

from collections import defaultdict
from collections.abc import Iterator

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.planner.records import groups
from bulkhead.planner.records.admission import AdmissionConfig
from bulkhead.render import cel, patch, policy
from bulkhead.render.joining import PREFERRED
from bulkhead.render.samples import Sample

NAME = "bulkhead-group-placement"
STAMP = f"{names.REVISION}-of-groups"
"""The annotation in which the policy stamps its revision on a probe pod."""


def _label(key: str) -> str:
    return f"object.metadata.?labels[?'{key}'].orValue('')"


_IS_EXCLUSIVE_LEADER = f"{_label(groups.WORKER_INDEX)} == '0' && {policy.annotation(groups.EXCLUSIVE_TOPOLOGY)} != ''"
_SIZE = policy.annotation(groups.SIZE)
_HAS_SIBLINGS = f"({_label(groups.RAY_REPLICA)} != '' || !({_SIZE} in ['', '1']))"
_IS_NEW = f"{_label(names.GROUPED)} == ''"


def objects(config: AdmissionConfig, api_version: str) -> tuple[tuple[Json, Json], str]:
    """The policy and its binding, and their stamp."""
    asks = f"({_HAS_SIBLINGS} && {_IS_NEW}) || {policy.probed(policy.PODS)}"
    matching = policy.matching(["pods"], ["CREATE"], config.exempt, inAGroup=asks)
    return policy.mutating(api_version, NAME, matching, _variables(config), _patches(), policy.PODS, STAMP)


def samples(config: AdmissionConfig) -> Iterator[Sample]:
    """The first and the second pod of a replica. They have Ray's labels, since no webhook selects on those."""
    confined = (pool for pool in config.pools if pool.enforced and pool.fabric_label and pool.namespaces)
    if pool := next(confined, None):
        for index in "01":
            labels = {groups.RAY_REPLICA: "probe", groups.RAY_HOST_INDEX: index}
            yield Sample(pool.namespaces[0], pool.resource, "", labels, {})


def _variables(config: AdmissionConfig) -> dict[str, str]:
    fabrics: dict[str, set[str]] = defaultdict(set)
    for pool in (pool for pool in config.pools if pool.reserved and pool.enforced):
        for namespace in pool.namespaces:
            fabrics[namespace].add(pool.fabric_label or "")
    table = {namespace: sorted(labels) for namespace, labels in fabrics.items()}
    workload = f"request.namespace + '/' + {_label(groups.SET_NAME)}"
    rooms = {f"{room.namespace}/{room.name}": room for room in config.exclusive_rooms}
    return {
        **cel.namespace_lookup("reservations", table, policy.namespace(policy.PODS)),
        "fabrics": "variables.reservations.filter(label, label != '')",
        "hasGpus": policy.may_belong_in_a_pool(config),
        "leads": f"'0' in [{', '.join(map(_label, groups.INDEX_LABELS))}]",
        "steered": (
            f"{_HAS_SIBLINGS} && {_IS_NEW} && size(variables.reservations) > 0 && !{policy.YIELDS} && "
            f"(({_IS_EXCLUSIVE_LEADER}) || (variables.hasGpus && size(variables.fabrics) > 0))"
        ),
        "gpuPods": f"string(int({_SIZE}) - (variables.hasGpus ? 0 : 1))",
        **cel.lookup("pool", workload, {key: room.reservation for key, room in rooms.items()}, ""),
        **cel.lookup("reserved", workload, {key: room.replicas for key, room in rooms.items()}, 0),
        "hasRoom": f"int({_label('apps.kubernetes.io/pod-index')}) < variables.reserved",
    }


def _patches() -> Iterator[str]:
    yield patch.when("variables.steered", *_steering())


def _steering() -> Iterator[str]:
    yield patch.set_key("/metadata/labels", names.GROUPED, "'true'")
    yield patch.ensure("/spec/tolerations", "[]")
    # The taint of the spare outweighs any preference, and the only whole place for a replica may be the spare.
    spare = {"key": names.LAST_RESORT, "operator": "Exists", "effect": "PreferNoSchedule"}
    yield patch.add("/spec/tolerations/-", cel.literal(spare))
    # A leader with no GPU must reach its workers' nodes. Until room is reserved for them, it waits for the operator.
    yield patch.when(
        "!variables.hasGpus && variables.reserved > 0 && variables.hasRoom",
        patch.add("/spec/tolerations/-", policy.toleration("variables.pool")),
    )
    # Any constraint turns off the scheduler's default, which spreads a StatefulSet's pods over zones.
    idle = {"maxSkew": 1, "topologyKey": names.CLASS, "whenUnsatisfiable": "ScheduleAnyway"}
    yield patch.ensure("/spec/topologySpreadConstraints", cel.mixed([idle]))
    yield patch.ensure("/spec/affinity")
    yield patch.ensure("/spec/affinity/nodeAffinity")
    yield patch.ensure(f"/spec/affinity/nodeAffinity/{PREFERRED}", "[]")
    yield patch.when("variables.leads", *_leader())
    yield patch.when("!variables.leads", *_follower())


def _leader() -> Iterator[str]:
    """Ray does not tell a pod the size of its replica."""
    yield patch.when(f"{_SIZE} != ''", _prefer(100, names.REPLICA_SIZE, "In", "variables.gpuPods"))
    yield patch.when(f"{_SIZE} == ''", _prefer(100, names.REPLICA_SIZE, "Gt", "'0'"))
    yield _prefer(50, names.REPLICA_SIZE, "Exists")


def _follower() -> Iterator[str]:
    """The scheduler scales node preferences by their sum, so the first, which all nodes meet, keeps the others weak."""
    yield _prefer(100, names.CLASS, "Exists")
    yield _prefer(15, names.REPLICA_SIZE, "Exists")
    yield _prefer(15, names.REPLICA_SIZE, "In", "'0'")
    selector = {"matchLabels": {names.GROUPED: "true"}}
    term = {"topologyKey": "<key>", "labelSelector": selector, "matchLabelKeys": list(groups.REPLICA_LABELS)}
    together = cel.mixed({"weight": 100, "podAffinityTerm": term}).replace('"<key>"', "item")
    yield patch.ensure("/spec/affinity/podAffinity")
    yield patch.ensure(path := f"/spec/affinity/podAffinity/{PREFERRED}", "[]")
    yield patch.add_each("variables.fabrics", f"{path}/-", together)


def _prefer(weight: int, key: str, operator: str, value: str = "") -> str:
    """Adds a preferred node affinity. `value` is an expression."""
    requirement: Json = {"key": key, "operator": operator} | ({"values": ["<value>"]} if value else {})
    term = cel.mixed({"weight": weight, "preference": {"matchExpressions": [requirement]}})
    return patch.add(f"/spec/affinity/nodeAffinity/{PREFERRED}/-", term.replace('"<value>"', value))
