"""The GPU pods with which the probe tests that the mutating policies really patch.

A policy that is loaded can still fail on a pod, and the API server then admits the pod unchanged and tells nobody. A
sample names the namespace that it stands for, so it takes the branches that a pod of that namespace would take.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.planner.records.admission import AdmissionConfig, PoolRules
from bulkhead.render.joining import PREFERRED
from bulkhead.render.pod_rules import REQUIRED
from bulkhead.render.policy import pools_by_namespace

_TERM = {"matchExpressions": [{"key": names.PROBE, "operator": "NotIn", "values": ["true"]}]}
_OWN_FIELDS: Json = {
    "priorityClassName": names.HIGH_BURST_CLASS,
    "tolerations": [{"key": names.PROBE, "operator": "Exists"}],
    "affinity": {
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [_TERM]}, PREFERRED: [{"weight": 1, "preference": _TERM}]}
    },
}
"""The fields that a patch has to change or add to, where a pod has them."""


class Sample(NamedTuple):
    """A pod that asks for one GPU."""

    namespace: str
    resource: str
    pool: str
    """The pool whose toleration the pod must be given, or empty."""
    labels: Json
    spec: Json


def for_pools(config: AdmissionConfig) -> Iterator[Sample]:
    """A bare pod and one with fields of its own, for each different way in which the enforced pools place a pod."""
    pools, choosy = {pool.name: pool for pool in config.pools}, {name for name, _, _ in config.node_labels}

    def features(pool: PoolRules) -> Hashable:
        states = (pool.name in group for group in (config.closed, config.full, config.nonpreempting, choosy))
        options = (option is None for option in (pool.overflow, pool.stays_for, pool.packs_by))
        return pool.reserved, pool.enforced, pool.on_demand, pool.borrows, pool.resource, *states, *options

    namespaces = {tuple(own): namespace for namespace, own in pools_by_namespace(config).items()}
    ways = {
        (features(pools[name]), len(own) > 1): (namespace, pools[name])
        for own, namespace in namespaces.items()
        for name in own
        if config.mutation and pools[name].enforced
    }
    for namespace, pool in ways.values():
        tolerated = "" if pool.on_demand or pool.name in config.closed else pool.name
        specs = [{}, _OWN_FIELDS]
        if not pool.reserved:
            trough = {"priorityClassName": names.TROUGH_CLASS}
            specs += [trough, _OWN_FIELDS | trough | {"nodeSelector": {names.POOL: pool.name}}]
        yield from (Sample(namespace, pool.resource, tolerated, {}, spec) for spec in specs)


def for_loans(config: AdmissionConfig) -> Iterator[Sample]:
    """A pod that borrows, and one that may. The second gets no toleration once its loan is about to end."""
    for loan in config.loans[:1]:
        yield Sample(loan.namespace, loan.resource, loan.reservation, {names.BORROW: loan.borrow}, _OWN_FIELDS)
    for loan in [loan for loan in config.loans if loan.room][:1]:
        yield Sample(loan.namespace, loan.resource, "", {names.MAY_BORROW: loan.borrow}, _OWN_FIELDS)
