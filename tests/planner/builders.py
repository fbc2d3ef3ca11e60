"""The parts of a story. A keyword that a builder does not know goes into the spec, or into the record."""

from datetime import UTC, datetime
from itertools import count

from bulkhead.api import names
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation
from bulkhead.planner.records.controllers import Autoscaler, Controller, Strategy, Surge
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.records.snapshot import Node
from bulkhead.scheduling.model import Constraints
from bulkhead.scheduling.selectors import Requirement, Toleration

MONDAY_NOON = datetime(2027, 1, 4, 12, tzinfo=UTC)
ANY_TAINT = (Toleration(exists=True),)
GPU_TAINT = (Toleration(names.GPU, exists=True),)
NO_FAILOVER = {"count": 0}
AT_ONCE = {"finishWithin": "0s"}
"""For `healing`: a node that is taken is emptied whether or not serving needs its room."""

_serial = count()


def node(name, gpus=8, product="H100", *, resource=names.GPU, zone=None, fabric=None, labels=None, **record):
    known = {names.GPU_PRODUCT: product, names.ZONE: zone, "fabric": fabric}
    labels = {key: value for key, value in known.items() if value} | (labels or {})
    return Node(name, labels, {resource: gpus}, {resource: gpus}, uid=f"uid-{name}", **record)


def fleet(number, gpus=8, prefix="gpu", **more):
    return [node(f"{prefix}-{index}", gpus, **more) for index in range(number)]


def workload(replicas, gpus, name=None, **more):
    return {"name": name or f"model-{replicas}x{gpus}", "replicas": replicas, "gpusPerReplica": gpus} | more


def reservation(*workloads, name="chat", **spec):
    """By default two whole nodes and a spare, for the namespace serving."""
    spec = {"namespaces": ["serving"], "workloads": workloads or [workload(2, 8)]} | spec
    return InferenceReservation.model_validate({"metadata": {"name": name}, "spec": spec})


def team(namespace="research", gpus=64, must_finish=0):
    return {"namespace": namespace, "maxGpus": gpus, "mustFinishGpus": must_finish}


def burst_pool(*teams, name="training", **spec):
    return BurstPool.model_validate({"metadata": {"name": name}, "spec": {"teams": teams or [team()]} | spec})


def lending(**terms):
    return {"to": ["research"], "maxGpus": 16} | terms


def window(start, end, zone="UTC", days=None):
    return {"start": start, "end": end, "timeZone": zone} | ({"days": days} if days else {})


def borrow(name="finetune", namespace="research", **spec):
    asked = {"reservation": "chat", "gpus": 8, "duration": "2h", "reason": "launch", "requestedBy": "alice"}
    return BreakGlassBorrow.model_validate(
        {"metadata": {"name": name, "namespace": namespace}, "spec": asked | {"checkpointable": True} | spec}
    )


def tolerating(*pools):
    return tuple(Toleration(names.POOL, False, pool, "NoSchedule") for pool in pools)


def pod(name, namespace, gpus=8, on=UNBOUND, *, resource=names.GPU, **record):
    """A pod that runs on a node already, or else is left to the scheduler."""
    record = {"created": MONDAY_NOON, "workload": name.rsplit("-", 1)[0]} | record
    record.setdefault("priority", names.PRIORITIES.get(record.get("priority_class"), 0))
    return Pod(namespace, name, f"pod-{next(_serial)}", node=on, requests={resource: gpus} if gpus else {}, **record)


def serving(name, gpus=8, on=UNBOUND, *, pool="chat", namespace="serving", **record):
    joined = {"pool": pool, "tolerations": tolerating(pool), "priority_class": names.SERVING_CLASS}
    return pod(name, namespace, gpus, on, **joined | record)


def overflowing(name, gpus=8, on=UNBOUND, **record):
    """A serving pod as it is admitted while its reservation's overflow has room."""
    return pod(name, "serving", gpus, on, tolerations=tolerating("chat", "training"), **record)


def training(name, gpus=8, on=UNBOUND, *, pool="training", namespace="research", **record):
    joined = {"pool": pool, "tolerations": tolerating(pool), "priority_class": names.BURST_CLASS}
    return pod(name, namespace, gpus, on, **joined | record)


def trough(name, gpus=8, pool="training", **record):
    """A trough pod as admission leaves it, once its pool may borrow."""
    either = (((Requirement(names.POOL, "In", (pool,)),), (Requirement(names.LOAN, "In", (pool,)),)),)
    joined = {"tolerations": tolerating(pool), "constraints": Constraints(node_affinity=either)}
    return pod(name, "research", gpus, priority_class=names.TROUGH_CLASS, **joined | record)


def borrower(name, loan, gpus=8, **record):
    """A pod of the borrow `loan`, as admission lets it in."""
    joined = {
        "pool": loan.spec.reservation,
        "loan": loan.loan,
        "tolerations": tolerating(loan.spec.reservation),
        "priority_class": names.BORROWED_CLASS,
        "deadline": int(loan.spec.duration.total_seconds()),
    }
    return pod(name, loan.namespace, gpus, **joined | record)


def daemon(name, on, namespace="gpu-operator", tolerations=GPU_TAINT):
    return pod(f"{name}-{on}", namespace, 0, on, daemon_set=name, tolerations=tolerations)


def deployment(name, replicas, gpus=8, *, surge=0, namespace="serving", kind="Deployment", template=None, **record):
    made = pod(name, namespace, gpus, **template or {})
    return Controller(f"{kind}/{name}", name, made, replicas, strategy=Strategy(Surge(surge)), **record)


def replicas(controller, number=None, **record):
    """The pods of a controller, as admission lets them in."""
    number = controller.replicas * controller.pods_per_replica if number is None else number
    gpus, own = controller.pod.gpus(names.GPU), {"controller": controller.source, "workload": controller.name}
    return [serving(f"{controller.name}-{index}", gpus, **own | record) for index in range(number)]


def autoscaler(controller, ceiling):
    return Autoscaler(controller.name, controller.key, ceiling)


def discovering(*floors, most=64, **spec):
    spec = {"namespaces": ["serving"], "discovery": {"maxGpus": most}, "workloads": floors} | spec
    return InferenceReservation.model_validate({"metadata": {"name": "chat"}, "spec": spec})
