"""Finds the nodes whose GPUs are less than they seem to a reservation. `doctor` and `plan` both report them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.api.conditions import some
from bulkhead.planner.fit.node_view import NodeView, Occupancy
from bulkhead.planner.fit.replica_gpus import ReplicaGpus
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.planner.state.gpu_labels import unwanted_slices


class LesserGpus(NamedTuple):
    """Some nodes that do not count, and what to do about them."""

    reason: str
    message: str
    fix: str


def lesser_gpus(cluster: ClusterState) -> Iterator[LesserGpus]:
    for pool in cluster.pools.reservations:
        yield from _unlabelled_slices(cluster, pool)
        yield from _downgrades(cluster, pool)


def _unlabelled_slices(cluster: ClusterState, pool: Reservation) -> Iterator[LesserGpus]:
    """Slices that only the count of devices reveals. Those that are labelled as slices surprise nobody."""
    found, spec = defaultdict(list), pool.node_spec
    for node in cluster.snapshot.nodes.values():
        sliced = spec.matches(node.labels) and unwanted_slices(node, spec)
        if sliced and not unwanted_slices(replace(node, capacity={}, allocatable={}), spec):
            found[sliced].append(node.name)
    for gpu, nodes in found.items():
        yield LesserGpus(
            "SlicedNodes",
            f"The reservation {pool.name} does not count {some(nodes, 3)} ({gpu}). Each offers more {names.GPU} than "
            "it has devices, though no label says that they are shared.",
            "Give GPU Feature Discovery the device plugin's sharing config. To reserve such slices, select on the "
            f"label {names.GPU}.replicas with the operator Exists.",
        )


def _downgrades(cluster: ClusterState, pool: Reservation) -> Iterator[LesserGpus]:
    members = [node for node in cluster.nodes.values() if node.current_pool is pool]
    downgrades = ReplicaGpus(cluster, pool, NodeView(cluster, pool, Occupancy.EMPTY), members).downgrades(members)
    if nodes := {name for there in downgrades.values() for name in there}:
        gpus = {str(cluster.gpu_of(cluster.nodes[name], pool)) for name in nodes}
        yield LesserGpus(
            "LesserGpus",
            f"The reservation {pool.name} holds {some(nodes, 3)} ({some(gpus, 3)}), which is no spare for "
            f"{some(downgrades, 3)}: a replica runs on a better GPU. kube-scheduler could still place one there.",
            "Give the pods a nodeSelector for their GPU, or list spec.nodes.products.",
        )
