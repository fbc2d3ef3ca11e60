"""One case for each of kube-scheduler's filters. e2e/differential holds the model against the real scheduler."""

from collections import Counter

import pytest

from bulkhead.kube.parse import records
from bulkhead.scheduling import volumes
from bulkhead.scheduling.filters import Filter, Filters, fits
from bulkhead.scheduling.model import NodeInfo, PodSet, Surroundings
from bulkhead.scheduling.selectors import HOSTNAME, Requirement, Taint
from bulkhead.scheduling.simulate import at_risk, simulate

GPU, REQUIRED = "nvidia.com/gpu", "requiredDuringSchedulingIgnoredDuringExecution"


def container(**requests):
    return {"name": "c", "resources": {"requests": requests}}


def pod(gpus=1, app="model", cpu="1", ports=(), **spec):
    main = container(cpu=cpu, **{GPU: gpus}) | {"ports": [{"hostPort": port} for port in ports]}
    metadata = {"name": app, "namespace": "serving", "labels": {"app": app}}
    return records.pod({"metadata": metadata, "spec": {"containers": [main]} | spec}).info


def node(name="a", *pods, gpus=8, zone="east", taints=(), **labels):
    return NodeInfo(name, {GPU: gpus, "cpu": 8000, "pods": 4}, {HOSTNAME: name, "zone": zone} | labels, taints, pods)


def term(kind, key, app="model"):
    return {kind: {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]}}


def spread(**more):
    rule = {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return [rule | {"labelSelector": {"matchLabels": {"app": "model"}}} | more]


def zones(operator, *values):
    expression = {"key": "zone", "operator": operator, "values": values}
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}}}


SIDECAR = container(cpu="4") | {"restartPolicy": "Always"}
BAD = (Taint("bad", "", "NoSchedule"),)
CASES = {
    "room": (pod(8), [node()], None),
    "no GPU free": (pod(8), [node("a", pod())], Filter.RESOURCES),
    "no CPU free": (pod(), [node("a", pod(0, cpu="7500m"))], Filter.RESOURCES),
    "no pod slot free": (pod(), [node("a", *[pod(0)] * 4)], Filter.RESOURCES),
    "an init container runs alone": (pod(cpu="7", initContainers=[container(cpu="8")]), [node()], None),
    "a sidecar runs beside": (pod(cpu="5", initContainers=[SIDECAR]), [node()], Filter.RESOURCES),
    "an init container beside a sidecar": (
        pod(initContainers=[SIDECAR, container(cpu="5")]),
        [node()],
        Filter.RESOURCES,
    ),
    "overhead": (pod(cpu="8", overhead={"cpu": "1m"}), [node()], Filter.RESOURCES),
    "pod-level resources": (pod(resources={"requests": {"cpu": "9"}}), [node()], Filter.RESOURCES),
    "a lower priority is displaced": (pod(8, priority=10), [node("a", pod(8))], None),
    "unless it never preempts": (pod(8, priority=10, preemptionPolicy="Never"), [node("a", pod(8))], Filter.RESOURCES),
    "a taint": (pod(), [node(taints=BAD)], Filter.TAINT),
    "a tolerated taint": (pod(tolerations=[{"key": "bad", "operator": "Exists"}]), [node(taints=BAD)], None),
    "a node selector": (pod(nodeSelector={"zone": "west"}), [node()], Filter.NODE_AFFINITY),
    "a node affinity": (pod(affinity=zones("NotIn", "east")), [node()], Filter.NODE_AFFINITY),
    "a numeric node affinity": (pod(affinity=zones("Gt", "3")), [node(zone="4")], None),
    "a host port": (pod(ports=[80]), [node("a", pod(ports=[80]))], Filter.HOST_PORT),
    "another host port": (pod(ports=[80]), [node("a", pod(ports=[81]))], None),
    "its anti-affinity": (
        pod(affinity=term("podAntiAffinity", "zone")),
        [node(), node("b", pod())],
        Filter.POD_ANTI_AFFINITY,
    ),
    "another's anti-affinity": (
        pod(),
        [node("a", pod(app="shy", affinity=term("podAntiAffinity", HOSTNAME)))],
        Filter.POD_ANTI_AFFINITY,
    ),
    "an affinity that nothing meets": (pod(affinity=term("podAffinity", "zone", "db")), [node()], Filter.POD_AFFINITY),
    "an affinity that is met": (
        pod(affinity=term("podAffinity", "zone", "db")),
        [node(), node("b", pod(app="db"))],
        None,
    ),
    "the first pod that is affine to itself": (pod(affinity=term("podAffinity", "zone")), [node()], None),
    "a spread": (
        pod(topologySpreadConstraints=spread()),
        [node("a", pod()), node("b", zone="west", taints=BAD)],
        Filter.TOPOLOGY_SPREAD,
    ),
    "a spread that honours taints": (
        pod(topologySpreadConstraints=spread(nodeTaintsPolicy="Honor")),
        [node("a", pod()), node("b", zone="west", taints=BAD)],
        None,
    ),
    "too few domains": (
        pod(topologySpreadConstraints=spread(minDomains=2)),
        [node("a", pod())],
        Filter.TOPOLOGY_SPREAD,
    ),
}


@pytest.mark.parametrize(("asked", "nodes", "expected"), CASES.values(), ids=CASES)
def test_fits_names_the_filter_that_turns_a_node_down(asked, nodes, expected):
    repelling = {term for each in nodes for there in each.pods for term in there.constraints.anti_affinity}
    misfit = fits(asked, nodes, Surroundings(anti_affinity=repelling))["a"]
    assert (misfit and misfit.filter) == expected


def test_a_volume_holds_a_pod_to_its_zone_and_a_missing_claim_to_none():
    asked = pod(volumes=[{"persistentVolumeClaim": {"claimName": "weights"}}])
    west = (((Requirement("zone", "In", ("west",)),),),)
    storage = volumes.Storage({("serving", "weights"): volumes.Claim("disk")}, {"disk": west})
    nodes = [node(), node("b", zone="west")]

    assert [each and each.filter for each in fits(volumes.resolve(asked, storage), nodes).values()] == [
        Filter.VOLUME,
        None,
    ]
    assert "weights does not exist" in fits(volumes.resolve(asked, volumes.Storage()), nodes)["b"].message
    assert volumes.resolve(asked, None).constraints.unjudged == ("volumes, which could not be read",)


def question(nodes, *pod_sets):
    filters = Filters([each.pod for each in pod_sets], packed_resource=GPU, topology_keys=["zone"])
    return filters, Counter(map(filters.classify, nodes)), pod_sets


def test_nodes_that_look_alike_to_the_question_are_one_class():
    _, classes, _ = question([node(f"n{i}", rack=str(i)) for i in range(100)], PodSet(pod(), 1))
    assert list(classes.values()) == [100]


def test_a_replica_stays_within_one_domain():
    nodes, replica = [node(), node("b", zone="west")], PodSet(pod(8), 1, 2, "zone")
    assert simulate(*question(nodes, replica)) == [2]
    assert simulate(*question([*nodes, node("c")], replica)) == [0]


def test_room_that_a_small_pod_could_spoil_is_a_risk():
    wide, narrow = PodSet(pod(4, "wide"), 1), PodSet(pod(1, "narrow"), 1)
    tight = question([node(gpus=4), node("b", gpus=1)], wide, narrow)

    assert (simulate(*tight), at_risk(*tight)) == ([0, 0], wide)
    assert at_risk(*question([node(gpus=5)], wide, narrow)) is None
