"""Refuses a pod or a Binding that names a reserved node which is not for its namespace.

This is the last guard. It knows the nodes by name, so it holds against `nodeName`, a foreign scheduler and a taint that
was removed. A Binding shows nothing of its pod, so there it covers the burst namespaces alone.
"""

from bulkhead.planner.records.admission import AdmissionConfig, ReservedNodes
from bulkhead.render import cel
from bulkhead.render.cel import literal
from bulkhead.render.policy import CONTAINERS, SELECTED_LOAN, Validation, asks_for_any_gpu, pools_by_namespace

RESOURCES = ("pods", "pods/binding", "bindings")
NAMES_A_NODE = "request.kind.kind == 'Binding' || has(dyn(object).spec.nodeName)"


def variables(config: AdmissionConfig, nodes: ReservedNodes) -> dict[str, str]:
    reserved = {node: pool for pool, there in nodes.reserved for node in there}
    lent = {node: loan for loan in config.namespace_loans for node in loan.nodes}
    to_pools = {node: loan.burst_pool for loan in config.loans if loan.burst_pool for node in loan.nodes}
    return {
        "binding": "request.kind.kind == 'Binding'",
        "node": "variables.binding ? dyn(object).target.name : dyn(object).spec.nodeName",
        **cel.lookup("reservation", "variables.node", reserved, ""),
        **cel.namespace_lookup("pools", pools_by_namespace(config)),
        **cel.lookup("borrower", "variables.node", {node: loan.namespace for node, loan in lent.items()}, ""),
        **cel.lookup("loan", "variables.node", {node: loan.id for node, loan in lent.items()}, ""),
        **cel.lookup("borrowingPool", "variables.node", to_pools, ""),
        "training": f"variables.pools.exists(p, p in {literal([p.name for p in config.pools if not p.reserved])})",
        "gpu": (
            f"!variables.binding && (has(dyn(object).spec.resourceClaims) || {asks_for_any_gpu(config, CONTAINERS)})"
        ),
        "borrowed": (
            f"(variables.borrower == request.namespace && (variables.binding || {SELECTED_LOAN} == variables.loan)) || "
            "(variables.binding && variables.borrowingPool in variables.pools)"
        ),
    }


CHECK = Validation(
    "variables.reservation == '' || variables.reservation in variables.pools || "
    "!(variables.training || variables.gpu) || variables.borrowed",
    cel.text(
        "The node <node> is reserved for serving, and the namespace <namespace> has no loan of it. Leave the choice "
        "of a node to the scheduler, or ask for a loan with `bulkhead borrow`.",
        node="variables.node",
        namespace="request.namespace",
    ),
)
