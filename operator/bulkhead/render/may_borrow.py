"""The part of the loans' mutation that decides whether a pod labelled bulkhead.dev/may-borrow goes onto its loan.

A pod that does not is left to the pools' mutation. The API server runs the two in either order, so this one also undoes
what the other may have added.
"""

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.planner.records.admission import AdmissionConfig
from bulkhead.render import cel, policy
from bulkhead.render.pod_rules import REQUIRED
from bulkhead.render.policy import Patch, add

LABEL = f"object.metadata.?labels[?'{names.MAY_BORROW}'].orValue('')"
_TERMS = f"dyn(object).spec.?affinity.?nodeAffinity.?{REQUIRED}.?nodeSelectorTerms.orValue([])"


def variables(config: AdmissionConfig) -> dict[str, str]:
    """`optional` is true for a pod that goes onto the loan `offered` by this label alone."""
    loans = [each for each in config.loans if each.room]
    by_name = {f"{loan.namespace}/{name}": loan.id for loan in loans for name in loan.names}
    return {
        **cel.lookup("offered", f"request.namespace + '/' + {LABEL}", by_name, ""),
        **cel.lookup("room", "variables.offered", {each.id: each.room for each in loans}, 0),
        **cel.lookup("resource", "variables.offered", {each.id: each.resource for each in loans}, ""),
        **cel.lookup("lastCall", "variables.offered", {each.id: format_time(each.last_call) for each in loans}, ""),
        "gpus": "dyn(object).spec.containers.map(c, int(c.resources.?limits[?variables.resource].orValue('0')))",
        # A queue decides where a gated pod goes. The time keeps pods off a loan that a dead operator left open.
        "optional": (
            f"variables.offered != '' && {policy.SELECTED_LOAN} == '' && {policy.BORROW_LABEL} == '' && "
            "!has(dyn(object).spec.schedulingGates) && !has(dyn(object).spec.nodeName) && "
            f"{policy.asks_for('variables.resource', policy.CONTAINERS)} && variables.gpus.sum() <= variables.room && "
            "dyn(object).metadata.?managedFields[?0].?time"
            ".optMap(now, timestamp(now) < timestamp(variables.lastCall)).orValue(false)"
        ),
    }


_IN_THE_RESERVATION = f"{{'key': dyn('{names.POOL}'), 'operator': dyn('In'), 'values': dyn([variables.lender])}}"
PATCH = Patch(
    f"variables.optional && size({_TERMS}) > 0",
    [
        add(
            f"/spec/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms",
            f"{_TERMS}.map(t, {{'matchFields': dyn(t.?matchFields.orValue([])), 'matchExpressions': "
            f"dyn(t.?matchExpressions.orValue([]).filter(e, e.key != '{names.POOL}') + [{_IN_THE_RESERVATION}])}})",
        )
    ],
)
"""The pods of a team with several burst pools have an affinity for those, which no lent node would meet."""
