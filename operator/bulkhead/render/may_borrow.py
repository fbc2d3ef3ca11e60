"""The part of the loans' mutation that decides whether a pod labelled bulkhead.dev/may-borrow goes onto its loan.

A pod that does not is left to the pools' mutation. The API server runs the two in either order, so this one also undoes
what the other may have added.
"""

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.planner.records.admission import AdmissionConfig
from bulkhead.render import cel, patch, policy
from bulkhead.render.pod_rules import REQUIRED, TERMS

LABEL = f"object.metadata.?labels[?'{names.MAY_BORROW}'].orValue('')"


def variables(config: AdmissionConfig) -> dict[str, str]:
    """`optional` is true for a pod that goes onto the loan `offered` by this label alone."""
    loans = [loan for loan in config.loans if loan.room]
    by_name = {f"{loan.namespace}/{name}": loan.id for loan in loans for name in loan.names}
    return {
        **cel.lookup("offered", f"{policy.namespace(policy.LOANS)} + '/' + {LABEL}", by_name, ""),
        **cel.lookup("room", "variables.offered", {loan.id: loan.room for loan in loans}, 0),
        **cel.lookup("resource", "variables.offered", {loan.id: loan.resource for loan in loans}, ""),
        **cel.lookup("lastCall", "variables.offered", {loan.id: format_time(loan.last_call) for loan in loans}, ""),
        "terms": TERMS,
        "gpus": "dyn(object).spec.containers.map(c, int(c.resources.?limits[?variables.resource].orValue('0')))",
        # A queue decides where a gated pod goes, and a loan would change the priority of a PodGroup's member.
        # The time keeps pods off a loan that a dead operator left open.
        "optional": (
            f"variables.offered != '' && {policy.SELECTED_LOAN} == '' && {policy.BORROW_LABEL} == '' && "
            f"!has(dyn(object).spec.schedulingGates) && !has(dyn(object).spec.nodeName) && !{policy.IN_A_POD_GROUP} && "
            f"{policy.asks_for('variables.resource', policy.CONTAINERS)} && variables.gpus.sum() <= variables.room && "
            "dyn(object).metadata.?managedFields[?0].?time"
            ".optMap(now, timestamp(now) < timestamp(variables.lastCall)).orValue(false)"
        ),
    }


_OTHER_REQUIREMENTS = patch.rebuilt(f"variables.terms[item].filter(e, e.key != '{names.POOL}')")
_IN_THE_RESERVATION = patch.requirement(names.POOL, "[variables.lender]")
PATCH = patch.when(
    "variables.optional",
    patch.add_each(
        patch.indexes("variables.terms"),
        f"/spec/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms/<item>/matchExpressions",
        f"{_OTHER_REQUIREMENTS} + [{_IN_THE_RESERVATION}]",
    ),
)
"""Replaces the affinity for a team's several burst pools, which no lent node would meet."""
