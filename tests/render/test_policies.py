"""What the rendered policies admit, refuse and change."""

import copy
from dataclasses import replace
from datetime import UTC, datetime
from itertools import combinations

import pytest

from bulkhead.api import names
from bulkhead.planner.records.admission import AdmissionConfig, Loan, PoolRules, ReservedNodes
from bulkhead.render import joining
from tests.render.api_server import ApiServer

NOON, END, LATER = "2027-01-04T12:00:00Z", "2027-01-04T14:00:00Z", "2027-01-04T14:00:01Z"
CHAT = PoolRules("chat", True, True, names.GPU, ("serving",))
SEARCH = PoolRules("search", True, True, names.GPU, ("search",))
TRAINING = PoolRules("training", False, True, names.GPU, ("research",))
RENTED = PoolRules("rented", False, True, names.GPU, ("late",), ends_at=datetime(2020, 1, 1, tzinfo=UTC))
LOAN = Loan("id", "research", "finetune", "chat", names.GPU, ("lent",), 8, datetime.fromisoformat(END), 7200, 60)
CONFIG = AdmissionConfig(
    (CHAT, RENTED, TRAINING),
    (LOAN,),
    node_labels=(("chat", names.GPU_PRODUCT, ("H100",)),),
    exempt=frozenset({"kube-system"}),
)
NODES = ReservedNodes((("chat", ("lent", "reserved")),), ("unclaimed",))

BLANKET = {"operator": "Exists"}
GATED = {"schedulingGates": [{"name": "example.com/queue"}]}
TRAINS = joining.to_pool("training", reserved=False)
BORROWS = joining.to_loan("chat", "id", grace=60, deadline=7200)
CRITICAL = 2_000_000_000


def server(*, mutation=False, **changes):
    return ApiServer(replace(CONFIG, mutation="v1" if mutation else None, **changes), NODES)


def pod(namespace, gpus=1, *, rank=None, never=False, at=NOON, metadata=None, **spec):
    """As it reaches the policies. `rank` is the value of a class of the user's own."""
    name = f"own-{rank}" if rank is not None else spec.get("priorityClassName")
    never = never or name in names.NONPREEMPTING_CLASSES
    defaults = {
        "containers": [
            {
                "name": "main",
                "resources": {part: {names.GPU: str(gpus)} if gpus else {} for part in ("limits", "requests")},
            }
        ],
        "priority": names.PRIORITIES.get(name, rank or 0),
        "preemptionPolicy": "Never" if never else "PreemptLowerPriority",
        "terminationGracePeriodSeconds": 30,
    } | ({"priorityClassName": name} if name else {})
    meta = {"name": "p", "namespace": namespace, "creationTimestamp": at, "managedFields": [{"time": at}]}
    return copy.deepcopy({"kind": "Pod", "metadata": meta | (metadata or {}), "spec": defaults | spec})


def requiring(*alternatives):
    terms = [
        {"matchExpressions": [{"key": names.GPU_PRODUCT, "operator": operator, "values": values}]}
        for operator, *values in alternatives
    ]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def owned_by(kind, api_version="apps/v1"):
    return {"ownerReferences": [{"apiVersion": api_version, "kind": kind}], "labels": {names.BORROW: "finetune"}}


def verdict(answer):
    return " ".join(answer.refusals)


CREATES = {
    "honest training": (pod("research", **TRAINS), None),
    "honest serving": (pod("serving", **joining.to_pool("chat", reserved=True)), None),
    "an exempt pod": (pod("kube-system", tolerations=[BLANKET], nodeName="reserved"), None),
    "an agent with no GPU": (pod("monitoring", 0, rank=CRITICAL, tolerations=[BLANKET]), None),
    "a copied toleration": (pod("stranger", tolerations=[joining.toleration("chat")]), "not open to"),
    "a blanket toleration": (pod("stranger", tolerations=[BLANKET]), "toleration of every"),
    "a team's blanket toleration": (pod("research", 0, tolerations=[BLANKET]), "toleration of every"),
    "serving that tolerates everything": (pod("serving", tolerations=[BLANKET]), None),
    "work that yields and tolerates everything": (pod("serving", rank=-1, tolerations=[BLANKET]), "of every"),
    "a reserved node by name": (pod("research", nodeName="reserved", **TRAINS), "reserved for serving"),
    "a stranger on a burst node": (pod("stranger", nodeName="burst"), "Only a team's"),
    "serving's yielding work on a burst node": (pod("serving", rank=-1, nodeName="burst"), "Only a team's"),
    "a stranger on a node in no pool": (pod("stranger", nodeName="unclaimed"), None),
    "a stranger with no GPU on a burst node": (pod("stranger", 0, nodeName="burst"), None),
    "a team on a burst node": (pod("research", nodeName="burst", **TRAINS), None),
    "training in no pool": (pod("research"), "belongs in the pool training"),
    "training after its pool's term": (pod("late", **joining.to_pool("rented", reserved=False)), "only until"),
    **{
        f"a stranger of the class {name}": (pod("stranger", priorityClassName=name), "The priority class")
        for name in (*names.SERVING_CLASSES, names.MUST_FINISH_CLASS)
    },
    "training that rivals must-finish": (pod("research", rank=1000, **TRAINS), "would preempt"),
    "training just below it": (pod("research", rank=999, **TRAINS), None),
    "a team's high pod with no GPU, in a pool": (pod("research", 0, rank=1000, **TRAINS), "would preempt"),
    "a team's high pod with no GPU, gated": (pod("research", 0, rank=1000, **GATED), "would preempt"),
    "a team's high pod with no GPU, elsewhere": (pod("research", 0, rank=1000), None),
    "a team's critical pod, anywhere": (pod("research", 0, rank=CRITICAL), "would preempt"),
    "a borrower": (pod("research", nodeName="lent", **BORROWS), None),
    "a borrower at the loan's end": (pod("research", at=END, **BORROWS), "no borrow"),
    "another namespace's borrower": (pod("stranger", **BORROWS), "no borrow"),
    "a borrower on a node that is not lent": (pod("research", nodeName="reserved", **BORROWS), "reserved for"),
    "a slow borrower": (pod("research", **BORROWS | {"terminationGracePeriodSeconds": 61}), "able to yield"),
    "a long borrower": (pod("research", **BORROWS | {"activeDeadlineSeconds": 7201}), "able to yield"),
    "a borrower of another class": (pod("research", **BORROWS | {"priorityClassName": "low"}), "able to yield"),
    "a Job's borrower with no deadline": (pod("research", metadata=owned_by("Job", "batch/v1")), "Give its spec"),
    "a StatefulSet's borrower": (pod("research", metadata=owned_by("StatefulSet")), "Run the work as a Job"),
}


@pytest.mark.parametrize(("manifest", "words"), CREATES.values(), ids=CREATES)
def test_a_create(manifest, words):
    said = verdict(server().admit(manifest))
    assert words in said if words else not said


def test_serving_that_tolerates_everything_is_kept_out_of_another_reservation_alone():
    manifest = pod("serving", tolerations=[BLANKET])
    assert not verdict(server(pools=(replace(CHAT, enforced=False), TRAINING), mutation=True).admit(manifest))
    assert not verdict(server(pools=(CHAT, SEARCH), mutation=True).admit(manifest))
    assert "toleration of every" in verdict(server(pools=(CHAT, SEARCH)).admit(manifest))


def helper(namespace="tools", cpu="100m", *, rank=CRITICAL, owner=None, **spec):
    """A pod with no GPU that tolerates every taint."""
    manifest = pod(namespace, 0, rank=rank, **{"tolerations": [BLANKET]} | spec)
    manifest["spec"]["containers"][0]["resources"]["requests"] = {"cpu": cpu}
    manifest["metadata"]["ownerReferences"] = [{"kind": owner}] if owner else []
    return manifest


def asking(**requests):
    return {"name": "more", "resources": {"requests": requests}}


SIDECAR = {"restartPolicy": "Always"}
HELPERS = {  # Whether mutation lowers it, and whether it is refused where there is no mutation.
    "large": (helper(cpu="32"), True, True),
    "a class of the user's own": (helper(cpu="32", rank=1_000_000), True, True),
    "one that never preempts": (helper(cpu="32", never=True), True, True),
    "a reservation's toleration": (helper(cpu="32", tolerations=[joining.toleration("chat")]), True, True),
    "a reserved node by name": (helper(cpu="32", tolerations=[], nodeName="reserved"), True, True),
    "another node by name": (helper(cpu="32", nodeName="cpu"), True, False),
    "another reservation's router": (helper("search", "32"), True, True),
    "a large DaemonSet": (helper(cpu="32", owner="DaemonSet"), True, True),
    "large by an init container": (helper(initContainers=[asking(memory="5Gi")]), True, True),
    "large with its sidecar": (helper(cpu="2", initContainers=[asking(cpu="1") | SIDECAR]), True, True),
    "large at the level of the pod": (helper(resources={"requests": {"cpu": "8"}}), True, True),
    "a small add-on": (helper(owner="ReplicaSet"), True, False),
    "gated, so its tolerations may follow": (helper(tolerations=[], **GATED), True, False),
    "a node agent": (helper(cpu="2", owner="DaemonSet", initContainers=[asking(cpu="1")]), False, False),
    "below serving": (helper(cpu="32", rank=999_999), False, False),
    "no toleration": (helper(cpu="32", tolerations=[]), False, False),
    "a burst pool's toleration": (helper(cpu="32", tolerations=[joining.toleration("training")]), False, False),
    "selects a burst pool": (helper(cpu="32", nodeSelector={names.POOL: "training"}), False, False),
    "a router in its own reservation": (helper("serving", "32", nodeSelector={names.POOL: "chat"}), False, False),
    "exempt": (helper("kube-system", "32"), False, False),
}


@pytest.mark.parametrize(("manifest", "lowered", "refused"), HELPERS.values(), ids=HELPERS)
def test_a_pod_with_no_gpu_that_ranks_with_serving(manifest, lowered, refused):
    pools = (CHAT, SEARCH, TRAINING)
    answer, asked = server(mutation=True, pools=pools).admit(manifest), manifest["spec"]
    assert (answer.pod["spec"]["priority"], answer.refusals) == (999_999 if lowered else asked["priority"], [])
    assert answer.pod["spec"]["preemptionPolicy"] == asked["preemptionPolicy"]
    assert any("ranks below serving" in warning for warning in answer.warnings) is lowered
    assert ("could take a reserved node" in verdict(server(pools=pools).admit(manifest))) is refused


def test_a_critical_pod_cannot_get_its_toleration_later():
    assert "could take a reserved node" in verdict(server(mutation=True).admit(helper(), helper(tolerations=[])))
    assert not verdict(server().admit(helper(nodeName="reserved"), helper(tolerations=[], nodeName="reserved")))


@pytest.mark.parametrize("mutation", [False, True])
@pytest.mark.parametrize("manifest", [helper(cpu="32", nodeName="reserved"), pod("static", nodeName="burst")])
def test_a_kubelets_mirror_pod_is_left_alone(manifest, mutation):
    answer = server(mutation=mutation).admit(manifest, user="system:node:reserved")
    assert (answer.pod, answer.refusals) == (manifest, [])


def test_a_team_at_its_usual_limit_gets_that_pools_toleration_from_the_operator_alone():
    pools = (replace(RENTED, namespaces=("research",), ends_at=None, on_demand=True), TRAINING)
    api = server(mutation=True, pools=pools, at_limit=frozenset({("research", "training")}))
    answer = api.admit(pod("research"))
    assert (answer.refusals, answer.pod["spec"].get("tolerations")) == ([], None)
    for fields in (TRAINS, {"tolerations": [BLANKET]}, {"nodeName": "burst"}):
        assert "at its maxGpus" in verdict(api.admit(pod("research", **fields))), fields

    let_in = answer.pod | {"spec": answer.pod["spec"] | {"tolerations": TRAINS["tolerations"]}}
    assert "at its maxGpus" in verdict(api.admit(let_in, answer.pod))
    assert not verdict(api.admit(let_in, answer.pod, is_operator=True))
    assert not verdict(api.admit(pod("research", **TRAINS), pod("research", **TRAINS, **GATED)))
    assert not verdict(api.admit(pod("research", 0, **TRAINS)))
    assert api.admit(pod("research", priorityClassName=names.MUST_FINISH_CLASS)).pod["spec"]["tolerations"]


def test_a_binding_to_a_reserved_node():
    def bind(namespace, node):
        binding = {"kind": "Binding", "metadata": {"namespace": namespace}, "target": {"name": node}}
        return bool(server().admit(binding, resource="pods/binding").refusals)

    cases = [("research", "reserved"), ("late", "lent"), ("research", "lent"), ("serving", "reserved")]
    assert [bind(*each) for each in cases] == [True, True, False, False]


def test_a_toleration_cannot_take_the_place_of_a_duplicate():
    harmless = {"key": "example.com/other", "operator": "Exists"}

    def update(toleration, **fields):
        old, new = (pod("research", 0, tolerations=[harmless, each], **fields) for each in (harmless, toleration))
        return verdict(server().admit(new, old))

    assert "not open to" in update(joining.toleration("chat"))
    assert "toleration of every" in update(BLANKET)
    assert "would preempt" in update(joining.toleration("training"), rank=5000)
    assert not update(joining.toleration("training"))
    assert not update({"key": "node.kubernetes.io/unreachable", "effect": "NoExecute", "tolerationSeconds": 3})


def test_only_the_operator_adds_another_pools_toleration_and_only_to_a_bound_pod():
    def update(fields, **who):
        old, new = (pod("research", tolerations=own, **fields) for own in ([], [joining.toleration("chat")]))
        return verdict(server().admit(new, old, **who))

    assert not update({"nodeName": "reserved"}, is_operator=True)
    assert "not open to" in update({"nodeName": "reserved"})
    assert "not open to" in update({}, is_operator=True)
    assert "not open to" in update({"priorityClassName": names.TROUGH_CLASS}, is_operator=True)


def test_a_borrowers_gate_is_lifted_only_within_its_loan():
    def lift(*times, **metadata):
        new = pod("research", metadata=metadata | {"managedFields": [{"time": each} for each in times]}, **BORROWS)
        return verdict(server().admit(new, pod("research", **BORROWS, **GATED)))

    assert not lift(NOON, NOON, annotations={"admitted": "true"})
    assert "no borrow" in lift(NOON, LATER, annotations={"admitted": "true"})
    assert "sets a field" in lift(NOON)
    assert "sets a field" in lift(annotations={"admitted": "true"})


def test_a_borrower_cannot_be_deleted_or_evicted_slowly():
    def delete(manifest, **options):
        return bool(server().admit(None, manifest, operation="DELETE", options=options).refusals)

    def evict(namespace, grace, **who):
        body = {
            "kind": "Eviction",
            "metadata": {"namespace": namespace},
            "deleteOptions": {"gracePeriodSeconds": grace},
        }
        return bool(server().admit(body, resource="pods/eviction", **who).refusals)

    borrower, leaving = pod("research", **BORROWS), pod("research", metadata={"deletionTimestamp": END}, **BORROWS)
    assert delete(borrower, gracePeriodSeconds=61)
    assert not delete(borrower, gracePeriodSeconds=60)
    assert not delete(borrower)
    assert not delete(leaving, gracePeriodSeconds=900)
    assert not delete(pod("research", **TRAINS), gracePeriodSeconds=900)
    assert evict("research", 61)
    assert not any((evict("research", 60), evict("late", 900), evict("research", 900, drains_nodes=True)))


RANKS = (-50, 0, 100, 999, 1000, 5000, 1_000_000, CRITICAL)


@pytest.mark.parametrize("never", [False, True])
@pytest.mark.parametrize(
    ("namespace", "gpus", "fields"), [("serving", 1, {}), ("research", 1, {}), ("research", 0, TRAINS)]
)
def test_priorities_keep_their_order_and_each_change_is_told(namespace, gpus, fields, never):
    asked = [pod(namespace, gpus, rank=rank, never=never, **fields) for rank in RANKS]
    answers = [server(mutation=True).admit(each) for each in asked]
    given = [each.pod["spec"]["priority"] for each in answers]
    assert all(lower <= higher for lower, higher in combinations(given, 2))
    assert given[0] == RANKS[0]
    assert min(given[1:]) == 1_000_000 if namespace == "serving" else max(given) == 999
    for before, answer in zip(asked, answers, strict=True):
        old, new = before["spec"], answer.pod["spec"]
        assert not answer.refusals
        assert new["preemptionPolicy"] == old["preemptionPolicy"]
        told = [
            each for each in answer.warnings if f"{new['priorityClassName']}, not {old['priorityClassName']}" in each
        ]
        assert len(answer.warnings) == len(told) == (old["priority"] != new["priority"])


@pytest.mark.parametrize(
    "fields", [{"priorityClassName": names.TROUGH_CLASS}, {"priorityClassName": names.BURST_CLASS}, {"rank": -1}]
)
def test_work_that_yields_joins_its_reservation_and_is_not_serving(fields):
    overflowing = {"pools": (replace(CHAT, overflow="training"), TRAINING)}
    asked = pod("serving", **fields)
    answer = server(mutation=True, **overflowing).admit(asked)
    assert answer.pod["spec"] == asked["spec"] | joining.to_pool("chat", reserved=False)
    assert "not open to" in verdict(server(**overflowing).admit(pod("serving", **fields, **TRAINS)))
    [advice] = server().admit(asked).warnings
    assert names.SERVING_CLASS not in advice


def test_new_serving_preempts_nothing_beside_replicas_with_an_older_priority():
    for fields in ({}, {"rank": 5}, {"priorityClassName": names.SERVING_CLASS}):
        spec = server(mutation=True, nonpreempting=frozenset({"chat"})).admit(pod("serving", **fields)).pod["spec"]
        assert (spec["priority"], spec["preemptionPolicy"]) == (1_000_000, "Never")


def test_a_borrower_is_told_what_its_loan_changed():
    labelled = {"labels": {names.BORROW: "finetune"}}
    assert not server(mutation=True).admit(pod("research", metadata=labelled)).warnings
    slow = pod("research", metadata=labelled, rank=5, terminationGracePeriodSeconds=900, activeDeadlineSeconds=9000)
    answer = server(mutation=True).admit(slow)
    assert (answer.refusals, answer.warnings) == ([], [answer.pod["metadata"]["annotations"][names.ADJUSTED]])
    assert all(each in answer.warnings[0] for each in ("60, not 900", "7200, not 9000", "borrowed, not own-5"))


ELSEWHERE = {
    "selects another product": ({"nodeSelector": {names.GPU_PRODUCT: "L4"}}, True),
    "requires another product": ({"affinity": requiring(("In", "L4", "T4"))}, True),
    "shuns the pool's product": ({"affinity": requiring(("NotIn", "H100"))}, True),
    "selects the pool's product": ({"nodeSelector": {names.GPU_PRODUCT: "H100"}}, False),
    "takes either": ({"affinity": requiring(("In", "L4"), ("In", "H100"))}, False),
    "selects on another label": ({"nodeSelector": {"disk": "ssd"}}, False),
}


@pytest.mark.parametrize(("fields", "left_alone"), ELSEWHERE.values(), ids=ELSEWHERE)
def test_serving_that_needs_other_nodes_is_not_pinned_to_the_reservation(fields, left_alone):
    asked = pod("serving", **fields)
    assert (server(mutation=True).admit(asked).pod == asked) is left_alone
    assert (not server().admit(asked).warnings) is left_alone


@pytest.mark.parametrize(
    "manifest",
    [
        pod("serving", rank=5),
        pod("research", rank=5000),
        pod("research", metadata={"labels": {names.BORROW: "finetune"}}),
    ],
)
def test_a_second_mutation_restores_the_tolerations_and_changes_nothing_else(manifest):
    api = server(mutation=True, pools=(replace(CHAT, overflow="training"), TRAINING))
    once = api.admit(manifest).pod
    assert once["spec"]["tolerations"]
    assert api.admit(once | {"spec": once["spec"] | {"tolerations": []}}).pod == once


def test_replace_after_shortens_a_serving_pods_stay_and_never_lengthens_it():
    def stays(*tolerations, **fields):
        api = server(mutation=True, pools=(replace(CHAT, stays_for=10),))
        once = api.admit(pod("serving", tolerations=list(tolerations), **fields)).pod
        assert api.admit(once).pod == once
        return [each["tolerationSeconds"] for each in once["spec"]["tolerations"] if "tolerationSeconds" in each]

    assert stays(*joining.short_stay(300)) == stays(BLANKET) == [10, 10]
    assert stays(*joining.short_stay(3)) == [3, 3]
    assert stays(*joining.short_stay(300), rank=-1) == [300, 300]


def test_pack_adds_its_preferences_unless_the_pod_has_its_own():
    api, fields = server(mutation=True, pools=(replace(CHAT, packs_by=names.HALF),)), joining.packing(names.HALF)
    packed = api.admit(pod("serving", rank=5)).pod
    assert fields.items() <= packed["spec"].items()
    assert packed["metadata"]["labels"] == {names.PACKED: "true", names.ADJUSTED: "true"}
    for own in ({"affinity": {"podAntiAffinity": {}}}, {"topologySpreadConstraints": [{"maxSkew": 1}]}):
        assert own.items() <= api.admit(pod("serving", **own)).pod["spec"].items()
