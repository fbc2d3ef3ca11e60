"""Every metric, by name. The exporter and docs/reference/metrics.md are both made from this list."""

from typing import Literal, NamedTuple


class MetricFamily(NamedTuple):
    """One metric family, as it is exported and documented."""

    name: str
    type: Literal["gauge", "counter", "histogram"]
    labels: tuple[str, ...]
    help: str


Sample = tuple[MetricFamily, tuple[str, ...], float]
"""A metric, the values of its labels, and its value."""

ALL: list[MetricFamily] = []


def _metric(name: str, type: Literal["gauge", "counter", "histogram"], labels: str, help: str) -> MetricFamily:
    ALL.append(MetricFamily(f"bulkhead_{name}", type, tuple(labels.split()), help))
    return ALL[-1]


GPUS = _metric(
    "gpus",
    "gauge",
    "pool class state",
    "GPUs by state: serving, spare, idle, lent, training or unavailable, which add up to the pool; and waiting, which "
    "pods with no node ask for. The class is inference, burst or strategic.",
)
POOL_SECONDS = _metric(
    "pool_gpu_seconds_total",
    "counter",
    "pool class product state",
    "GPU-seconds that a pool's nodes spent in each state.",
)
USE_SECONDS = _metric(
    "gpu_seconds_total",
    "counter",
    "pool product namespace workload use",
    "GPU-seconds that pods held. The use is serving, training, borrowed or overflow. The workload is the pods' "
    "controller, empty for bare pods, and `other` past 2,000 series. A series goes an hour after it last grew.",
)
ACCOUNTED = _metric(
    "accounted_seconds_total", "counter", "", "The seconds for which this replica has counted GPU-seconds."
)
READY = _metric("pool_ready", "gauge", "pool class", "1 if the pool is Ready.")
STRANDED = _metric("stranded", "gauge", "pool", "1 while the pools leave a pod of its namespaces no node to run on.")
FAILOVER_READY = _metric(
    "failover_ready", "gauge", "pool", "1 if the reservation could absorb its declared failure now."
)
SERVING_READY = _metric("serving_ready", "gauge", "pool", "0 while the reservation's ServingReady is not true.")
DEMAND_COVERED = _metric(
    "demand_covered", "gauge", "pool", "0 while the serving workloads could ask for more than is reserved."
)
REPLICAS = _metric(
    "workload_replicas",
    "gauge",
    "pool serving_namespace workload state",
    "The replicas of each entry in a reservation's status.workloads: wanted, ready, waiting, refused, and its peak.",
)
UNREADY = _metric(
    "workload_unready",
    "gauge",
    "pool serving_namespace workload reason fault",
    "1 for each workload that makes ServingReady false. The fault is capacity, or workload if it is the pods' own.",
)
REJECTING = _metric(
    "nodes_rejecting_pods", "gauge", "pool", "The nodes that suit the reservation, and are closed for rejecting pods."
)
SHORTFALL = _metric("shortfall_gpus", "gauge", "pool", "The GPUs that the reservation lacks.")
NODES_ASKED = _metric("nodes_asked", "gauge", "pool", "The nodes that the pool asks the autoscaler for.")
RENEWAL_BLOCKED = _metric(
    "renewal_blocked", "gauge", "pool", "1 while the renewal of a drifted or expiring node lacks a node, or is late."
)
REPLICA_SPLIT = _metric("replica_split", "gauge", "pool", "1 while a replica that spans nodes runs across fabrics.")
LENDABLE = _metric("lendable_gpus", "gauge", "pool", "The GPUs that the reservation could lend now, windows aside.")
BORROWED = _metric("borrowed_gpus", "gauge", "pool", "The part of the reservation's lent GPUs that borrowers use.")
FINISHING = _metric("finishing_gpus", "gauge", "pool", "The reserved GPUs that still run the training that was there.")
INTRUDERS = _metric("intruders", "gauge", "pool", "The pods on the reservation's nodes that have no right to be there.")
BORROWS = _metric("borrows", "gauge", "reservation phase", "Borrows by phase.")
OVERDUE = _metric("borrows_overdue", "gauge", "reservation", "Borrows whose pods are still there past the deadline.")
APPROVAL_WAIT = _metric(
    "approval_waiting_seconds", "gauge", "reservation", "How long the oldest undecided borrow has waited."
)
REQUEST = _metric(
    "borrow_requested_gpus",
    "gauge",
    "namespace borrow reservation requested_by terms purpose",
    "The GPUs that each undecided borrow asks for: the newest 10 of a namespace, and 200 in all. The terms say for how "
    "long, and the purpose is the start of its spec.reason.",
)
STOP = _metric(
    "borrow_stop_timestamp_seconds",
    "gauge",
    "namespace borrow reservation requested_by standing",
    "When an Active borrow's pods may first be asked to stop: its end, less reclaimWithin. The label standing is true "
    "for a standing borrow, and otherwise empty.",
)
RECALL = _metric(
    "borrow_recall_timestamp_seconds",
    "gauge",
    "namespace borrow reservation requested_by",
    "When a team's loan was recalled in whole or in part, or revoked by someone other than its requester. It stays "
    "for an hour.",
)
RECLAIM = _metric(
    "reclaim_seconds", "histogram", "reservation", "From the start of a reclaim until the nodes were back."
)
LOAN = _metric(
    "loan_info",
    "gauge",
    "namespace borrow loan reservation requested_by approved_by reason burst_pool",
    "The most GPUs of each of the newest 200 loans, until an hour after it ends. The reason is why it ended.",
)
LOAN_SECONDS = _metric("loan_gpu_seconds", "gauge", "namespace borrow loan", "The GPU-seconds that the loan has held.")
LOAN_START = _metric("loan_start_timestamp_seconds", "gauge", "namespace borrow loan", "When the loan began.")
LOAN_END = _metric("loan_end_timestamp_seconds", "gauge", "namespace borrow loan", "When its nodes were back.")
LOAN_RECLAIM = _metric("loan_reclaim_seconds", "gauge", "namespace borrow loan", "How long its reclaim took.")
BURST_OPEN = _metric("burst_open", "gauge", "pool", "1 while a pool with onDemand is open to its teams.")
EPISODE = _metric(
    "burst_episode_gpu_hours",
    "gauge",
    "pool episode team owner reason",
    "The GPU-hours of each entry in a pool's status.episodes. The episode is its start in Unix milliseconds, the "
    "team's waiting pod was its cause, and the reason is why it ended.",
)
EPISODE_END = _metric("burst_episode_end_timestamp_seconds", "gauge", "pool episode", "When the pool shut.")
EVICTIONS = _metric(
    "evictions_total",
    "counter",
    "pool reason",
    "Pods evicted. The reason is Intruder, Reclaim, OverLimit, Displaced, Failover, Drain or Schedule.",
)
REPAIRS = _metric("drift_repairs_total", "counter", "kind", "Objects put back after someone changed or deleted them.")
WRITES = _metric(
    "writes_total",
    "counter",
    "kind outcome",
    "Writes, Events and the Lease aside. The outcome is ok, conflict or error.",
)
PASSES = _metric("passes_total", "counter", "outcome", "Reconciles, ok or error. An idle leader makes one a minute.")
PASS_SECONDS = _metric("pass_seconds", "histogram", "", "How long a reconcile took, its writes included.")
LAST_PASS = _metric("last_pass_timestamp_seconds", "gauge", "", "When the last good reconcile ended.")
STALE = _metric(
    "status_stale",
    "gauge",
    "",
    "1 on a leader whose reconciles keep failing, whose watches are stuck, or that cannot write some status.",
)
UNREADABLE = _metric(
    "unreadable_objects", "gauge", "", "The watched objects that cannot be parsed. The log names them."
)
WATCH_AGE = _metric("watch_age_seconds", "gauge", "kind", "The time since the API server was last heard on each kind.")
LEADER = _metric("leader", "gauge", "", "1 on the replica that holds the Lease.")
