"""What each GPU workload's manifest lacks, on a cluster that has no mutating policies to add it.

A patch is whole. With the toleration alone a replica would start and look well, and rank no higher than training.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from bulkhead.api import names
from bulkhead.api.base import Model
from bulkhead.api.names import Json
from bulkhead.diagnose.plan.admission import Admission, yields
from bulkhead.kube.client import kinds
from bulkhead.kube.parse.workloads import CONTROLLERS, WorkloadTemplate
from bulkhead.planner.records.admission import AdmissionConfig, PoolRules
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.render import joining
from bulkhead.render.pod_rules import REQUIRED
from bulkhead.scheduling.selectors import tolerated


class Patch(Model):
    kind: str
    namespace: str
    name: str
    template: bool
    """False if the patch is for a pod, since the workload has no pod template that Bulkhead knows."""
    patch: Json
    """A JSON merge patch. Each list in it is complete, with the workload's own items."""

    @property
    def applies_in_place(self) -> bool:
        return self.template and self.kind != kinds.JOB.name


def patches(config: AdmissionConfig, workloads: Sequence[WorkloadTemplate], now: datetime) -> Iterator[Patch]:
    """Pools in Warn mode count as enforced, since that is when manifests are changed."""
    if config.mutation:
        return
    pools = {pool.name: replace(pool, enforced=True) for pool in config.pools}
    admission = Admission(replace(config, pools=tuple(pools.values()), mutation="any", full=frozenset()), {}, now)
    for workload in workloads:
        if workload.queued or workload.borrow or workload.pod.loan or workload.pod.namespace in config.exempt:
            continue
        placed = admission.mutated(workload)
        targets = [pools[toleration.value] for toleration in placed.pod.tolerations[len(workload.pod.tolerations) :]]
        if patch := _pod_patch(workload, placed, targets, pin=admission.may_be_pinned(workload)):
            template = any(kind.name == workload.kind for kind in CONTROLLERS)
            patch = {"spec": {"template": patch}} if template else patch
            patch = {"spec": {"jobTemplate": patch}} if workload.kind == "CronJob" else patch
            where = {"kind": workload.kind, "namespace": workload.pod.namespace, "name": workload.name}
            yield Patch.model_validate(where | {"template": template, "patch": patch})


def _pod_patch(
    workload: WorkloadTemplate, placed: WorkloadTemplate, targets: Sequence[PoolRules], *, pin: bool
) -> Json:
    pod, own = workload.pod, workload.spec
    spec: Json = {}
    if placed.pod.priority_class != pod.priority_class:
        never = own.get("preemptionPolicy") == "Never"
        spec["priorityClassName"] = placed.pod.priority_class + ("-nonpreempting" if never else "")
    pin = pin and not any(term.key == names.POOL for term in workload.needs)
    if pin and len(targets) == 1 and not pod.pool:
        spec["nodeSelector"] = {names.POOL: targets[0].name}
    elif pin and len(targets) > 1:
        spec["affinity"] = {"nodeAffinity": _node_affinity(own, targets)}
    reserved = [] if yields(workload) else [pool for pool in targets if pool.reserved]
    stay = next((p.stays_for for p in reserved if p.stays_for is not None and p.stays_for < pod.stays_for), None)
    missing = [joining.toleration(p.name) for p in targets if not tolerated(pool_taint(p.name), pod.tolerations)]
    if missing or stay is not None:
        spec["tolerations"] = [*joining.short_stay(stay), *own.get("tolerations", ()), *missing]
    key = next((pool.packs_by for pool in reserved if pool.packs_by), None)
    if key and not own.get("topologySpreadConstraints") and own.get("affinity", {}).keys() <= {"nodeAffinity"}:
        fields = joining.packing(key)
        spec |= fields | {"affinity": spec.get("affinity", {}) | fields["affinity"]}
        return {"metadata": {"labels": {names.PACKED: "true"}}, "spec": spec}
    return {"spec": spec} if spec else {}


def _node_affinity(spec: Json, targets: Sequence[PoolRules]) -> Json:
    """The workload's own node affinity, narrowed to its pools, with reservations before their overflow."""

    def within(pools: Sequence[PoolRules]) -> Json:
        return {"key": names.POOL, "operator": "In", "values": [pool.name for pool in pools]}

    own = spec.get("affinity", {}).get("nodeAffinity", {})
    terms = own.get(REQUIRED, {}).get("nodeSelectorTerms") or [{}]
    narrowed = [term | {"matchExpressions": [*term.get("matchExpressions", ()), within(targets)]} for term in terms]
    affinity: Json = {REQUIRED: {"nodeSelectorTerms": narrowed}}
    if 0 < len(reserved := [pool for pool in targets if pool.reserved]) < len(targets):
        first = {"weight": 100, "preference": {"matchExpressions": [within(reserved)]}}
        affinity[joining.PREFERRED] = [*own.get(joining.PREFERRED, ()), first]
    return affinity
