"""From raw objects to a plan: no value that the API server accepts makes it fail."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bulkhead.api import names
from bulkhead.kube.cache.snapshot import snapshot_of
from bulkhead.planner.plan import plan
from bulkhead.render import node_patch, objects
from tests.planner.builders import MONDAY_NOON, borrow, burst_pool, lending, reservation, workload

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NODES, NAMESPACES = [f"gpu-{n}" for n in range(4)], ["serving", "research", "kube-system", "other"]
INT32, INT64 = 2**31 - 1, 2**63 - 1


def one_of(*values):
    return st.sampled_from(values)


def some(required=None, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


def few(strategy, least=0):
    return st.lists(strategy, min_size=least, max_size=2)


times = one_of(
    "2027-01-04T11:59:00Z",
    "2027-01-04T12:00:30Z",
    "0001-01-01T00:00:00Z",
    "1970-01-01T00:00:00Z",
    "9999-12-31T23:59:59Z",
)
seconds = one_of(-1, 0, 1, 30, INT32, 99_999_999_999, INT64)
quantities = one_of("0", "1", "8", "8", "1k", "1e3", "8Ei", str(INT64), "1e30", "1e400")
resources = some(**{names.GPU: quantities, "cpu": quantities | one_of("1n", "0.5"), "example.com/nic": quantities})
keys = one_of("app", names.ZONE, "kubernetes.io/hostname", names.GPU_PRODUCT, names.POOL, names.LOAN, "fabric")
values = one_of("", "a", "7", "chat", "training", "H100")
labels = st.dictionaries(keys, values, max_size=3)
effects = one_of("NoSchedule", "NoExecute", "PreferNoSchedule")
operators = one_of("In", "NotIn", "Exists", "DoesNotExist")
requirements = some({"key": keys, "operator": operators | one_of("Gt", "Lt")}, values=few(values))
selectors = some(
    matchLabels=labels, matchExpressions=few(some({"key": keys, "operator": operators}, values=few(values)))
)
terms = few(some({"topologyKey": keys}, labelSelector=selectors, namespaceSelector=selectors, matchLabelKeys=few(keys)))
node_terms = some({"nodeSelectorTerms": few(some(matchExpressions=few(requirements)), 1)})
containers = some(
    {"name": one_of("c"), "resources": some(limits=resources, requests=resources)},
    restartPolicy=one_of("Always"),
    ports=few(some({"containerPort": one_of(80)}, hostPort=one_of(0, 80))),
)
spreads = some(
    {"topologyKey": keys, "maxSkew": one_of(1, INT32), "whenUnsatisfiable": one_of("DoNotSchedule")},
    labelSelector=selectors,
    minDomains=one_of(1, INT32),
)
pod_specs = some(
    {"containers": few(containers, 1), "terminationGracePeriodSeconds": seconds},
    nodeName=one_of(*NODES, "gone"),
    initContainers=few(containers),
    overhead=resources,
    activeDeadlineSeconds=one_of(1, INT32),
    priority=one_of(-(2**31), -100, 0, 1_000_000, 2_000_001_000),
    priorityClassName=one_of(*names.PRIORITIES, "own"),
    nodeSelector=labels | one_of({names.POOL: "chat", names.LOAN: "uid-finetune"}),
    tolerations=few(some(key=keys, operator=one_of("Exists", "Equal"), value=values, effect=effects)),
    affinity=some(
        nodeAffinity=some(**{REQUIRED: node_terms}),
        podAffinity=some(**{REQUIRED: terms}),
        podAntiAffinity=some(**{REQUIRED: terms}),
    ),
    topologySpreadConstraints=few(spreads),
    volumes=one_of([{"name": "v", "persistentVolumeClaim": {"claimName": "missing"}}]),
    resourceClaims=one_of([{"name": "gpu"}]),
)
UNSCHEDULABLE = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
owners = few(some({"kind": one_of("Job", "ReplicaSet", "DaemonSet"), "name": values, "controller": st.booleans()}))
pods = some(
    {
        "metadata": some(
            {"namespace": one_of(*NAMESPACES), "creationTimestamp": times},
            labels=labels,
            ownerReferences=owners,
            deletionTimestamp=times | one_of("5195-11-19T21:46:39Z"),
            deletionGracePeriodSeconds=seconds,
        ),
        "spec": pod_specs,
        "status": some(startTime=times, nominatedNodeName=one_of(*NODES, "gone"), conditions=one_of(UNSCHEDULABLE)),
    }
)
moments = times | one_of("soon", "2027-01-04T12:00:00", 7)
states = some(
    {"pool": one_of("chat", "chat", "training", "gone")},
    gpus=one_of(-1, 0, 8, INT64, "8"),
    enforced=st.booleans(),
    replaced=st.booleans(),
    outages=one_of(-1, 1, INT64),
    movingTo=one_of("chat", "training", ""),
    **dict.fromkeys(("movingSince", "outSince", "backSince", "adoptedAt", "enforcedAt", "orphanedAt"), moments),
)
nodes = some(
    {
        "labels": labels,
        "state": st.none() | states.map(json.dumps) | one_of("", "[]", "{"),
        "spec": some(unschedulable=st.booleans(), taints=few(some({"key": keys, "effect": effects}, value=values))),
        "resources": one_of({names.GPU: "8"}) | resources,
        "ready": one_of("True", "True", "Unknown"),
    }
)
failovers = some(unit=one_of("Node", "Replica", "Zone"), count=one_of(0, 1, 100))
loans = some(
    {"phase": one_of("Active", "Reclaiming", "Approved"), "nodes": few(one_of(*NODES, "gone"))},
    startedAt=times,
    expiresAt=times,
    gpus=one_of(0, 8, INT32),
    reclaimWithin=one_of("1s", "60s"),
)


def raw_node(name, drawn):
    annotations = {} if drawn["state"] is None else {names.STATE: drawn["state"]}
    status = {"capacity": drawn["resources"], "allocatable": drawn["resources"]}
    status["conditions"] = [{"type": "Ready", "status": drawn["ready"]}]
    metadata = {"name": name, "labels": drawn["labels"], "annotations": annotations}
    return {"kind": "Node", "metadata": metadata, "spec": drawn["spec"], "status": status}


def raw_resource(resource, **status):
    stored = {"uid": f"uid-{resource.name}", "creationTimestamp": "2027-01-04T11:00:00Z", "generation": 1}
    raw = resource.to_json() | {"kind": resource.kind}
    return raw | {"metadata": raw["metadata"] | stored, "status": status}


@settings(max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.tuples(*[nodes] * len(NODES)), st.lists(pods, max_size=6), failovers, loans)
def test_no_legal_value_fails_a_plan(drawn_nodes, drawn_pods, failover, loan):
    spec = {"failover": failover, "lending": lending(), "nodes": {"fabricLabel": "fabric"}}
    approval = {"decision": "Approved", "by": "bob", "uid": "uid-finetune"}
    raw = [
        *map(raw_node, NODES, drawn_nodes),
        *(
            each | {"kind": "Pod", "metadata": each["metadata"] | {"name": f"pod-{n}", "uid": str(n)}}
            for n, each in enumerate(drawn_pods)
        ),
        *({"kind": "Namespace", "metadata": {"name": each}} for each in NAMESPACES),
        raw_resource(reservation(workload(1, 8), workload(1, 2, podsPerReplica=2), **spec)),
        raw_resource(burst_pool()),
        raw_resource(borrow(), approval=approval, **loan),
    ]

    made = plan(snapshot_of(raw), MONDAY_NOON)

    assert made.failures == {}
    assert all(0 <= each.grace <= 86_400 for each in made.evictions)
    json.dumps([objects.quotas(made), [node_patch.patch(each.node, each.managed) for each in made.nodes]])
    json.dumps([each.status.to_json() for each in (*made.pools, *made.borrows)])
