"""The part of the pools' mutation that lets a burst pool's trough pods use the nodes that are lent to the pool.

A lent node keeps its reservation's pool label, and has the borrowing pool's name as its loan label. So a trough pod
gets no node selector. Each term of its node affinity is there twice: for its pools, and for their lent nodes. The
reservation's taint still keeps it out, until the operator adds that toleration together with a deadline.
"""

from collections.abc import Iterator

from bulkhead.api import names
from bulkhead.planner.records.admission import AdmissionConfig
from bulkhead.render import patch, policy
from bulkhead.render.cel import literal
from bulkhead.render.pod_rules import NEEDS_NO_TOLERATION, REQUIRED, may_be_pinned

_TERMS = f"/spec/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms"
_ALLOWS = (
    f"t.all(e, e.key != '{names.POOL}' || "
    "(e.operator in ['In', 'NotIn'] ? (p in e.values) == (e.operator == 'In') : e.operator == 'Exists'))"
)
"""Whether the requirements `t` of one term allow the pool `p`."""

IS_NAMED = (
    "(!variables.hasLoanTerms || variables.terms.exists(t, "
    f"{_ALLOWS} && t.exists(e, e.key in ['{names.POOL}', '{names.LOAN}'] && e.operator == 'In' && p in e.values)))"
)
"""Whether the pool `p` is a target of a pod that has its loan terms, which took the place of its node selector."""


def borrowers(config: AdmissionConfig) -> str:
    """The expression for the targets whose lent nodes the pod is yet to be given terms for.

    A pod that no taint stops gets none, since it would not have to wait for the operator.
    """
    return (
        f"{policy.IS_TROUGH} && !variables.hasLoanTerms && !({NEEDS_NO_TOLERATION}){may_be_pinned(config)} ? "
        f"variables.targets.filter(p, p in {literal(config.borrowing)} && "
        f"(size(variables.terms) == 0 || variables.terms.exists(t, {_ALLOWS}))) : []"
    )


def patches() -> Iterator[str]:
    """The patches that add the terms for lent nodes. They must follow the patch that adds the pools' own affinity."""
    yield patch.remove_key("/spec/nodeSelector", names.POOL)
    only = f"{{'matchExpressions': [{patch.requirement(names.LOAN, 'variables.borrowers')}]}}"
    yield patch.when("size(variables.terms) == 0", patch.add(f"{_TERMS}/-", only))
    own = f"variables.spec.?affinity.?nodeAffinity.?{REQUIRED}.?nodeSelectorTerms.orValue([])"
    allowed = f"variables.borrowers.filter(p, [item.?matchExpressions.orValue([])].all(t, {_ALLOWS}))"
    others = patch.rebuilt(f"item.?matchExpressions.orValue([]).filter(e, e.key != '{names.POOL}')")
    yield patch.add_each(
        f"{own}.filter(item, size({allowed}) > 0)",
        f"{_TERMS}/-",
        f"{{'matchExpressions': {others} + [{patch.requirement(names.LOAN, allowed)}], "
        f"'matchFields': {patch.rebuilt('item.?matchFields.orValue([])')}}}",
    )
