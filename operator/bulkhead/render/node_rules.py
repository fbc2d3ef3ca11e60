"""Refuses a pod or a Binding that names a pool's node which is not for its namespace.

This is the last guard. It knows the nodes by name, so it holds against `nodeName`, a foreign scheduler and a taint that
was removed. A Binding shows nothing of its pod, so there it covers the burst namespaces alone.
"""

from bulkhead.planner.records.admission import AdmissionConfig, ReservedNodes
from bulkhead.render import cel, outranking, policy
from bulkhead.render.cel import literal
from bulkhead.render.policy import CONTAINERS, SELECTED_LOAN, Validation, asks_for_any_gpu, pools_by_namespace

NAMES_A_NODE = "request.kind.kind == 'Binding' || has(dyn(object).spec.nodeName)"
_YIELDS = policy.YIELDS.replace("object.", "dyn(object).")


def resources(config: AdmissionConfig, nodes: ReservedNodes) -> tuple[str, ...]:
    """What the policy must see. Only a reserved node refuses a Binding."""
    return ("pods", "pods/binding", "bindings") if nodes.reserved else ("pods",) if _has_burst_nodes(config) else ()


def _has_burst_nodes(config: AdmissionConfig) -> bool:
    return any(pool.enforced and not pool.reserved for pool in config.pools)


def variables(config: AdmissionConfig, nodes: ReservedNodes) -> dict[str, str]:
    reserved = {node: pool for pool, there in nodes.reserved for node in there}
    lent = {node: loan for loan in config.namespace_loans for node in loan.nodes}
    to_pools = {node: loan.burst_pool for loan in config.loans if loan.burst_pool for node in loan.nodes}
    takes_a_burst_node = (
        f"!variables.binding && variables.reservation == '' && {asks_for_any_gpu(config, CONTAINERS)} && "
        f"!variables.training && (size(variables.pools) == 0 || {_YIELDS}) && "
        f"size(variables.unclaimed) == 0 && !{policy.IS_A_MIRROR}"
    )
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
        "outranks": (
            f"!variables.binding && {outranking.RANKS_WITH_SERVING} && {outranking.IS_LARGE} && !{policy.IS_A_MIRROR}"
        ),
        **cel.namespace_lookup("unclaimed", {node: ["yes"] for node in nodes.unclaimed}, "variables.node"),
        # No quota counts such a pod, and no reservation could take the node from it.
        "takesABurstNode": takes_a_burst_node if _has_burst_nodes(config) else "false",
    }


_RESERVED = cel.text(
    "The node <node> is reserved for serving, and the namespace <namespace> has no loan of it. Leave the choice of a "
    "node to the scheduler, or ask for a loan with `bulkhead borrow`.",
    node="variables.node",
    namespace="request.namespace",
)
_NOT_A_TEAM = literal(
    "Only a team's GPU pod may name a node of a burst pool. Name a GPU node outside the pools, or have the namespace "
    "added to a pool's teams or, if it runs GPU software, to exemptNamespaces."
)
_OUTRANKS = literal(f"With this priority, the pod could take a reserved node from serving. {outranking.FIX}")

CHECK = Validation(
    "(variables.reservation == '' || variables.reservation in variables.pools || "
    "!(variables.training || variables.gpu || variables.outranks) || variables.borrowed) && !variables.takesABurstNode",
    f"variables.reservation == '' ? {_NOT_A_TEAM} : variables.training || variables.gpu ? {_RESERVED} : {_OUTRANKS}",
)
