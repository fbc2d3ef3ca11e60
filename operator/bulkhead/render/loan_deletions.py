"""Keeps a borrower from outstaying its loan by deleting its own pod with a long grace period.

The grace period of a deletion or an eviction overrides the one in the pod's spec, which is all that a create shows.
"""

from collections import defaultdict

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.planner.records.admission import AdmissionConfig
from bulkhead.render import cel, policy
from bulkhead.render.pod_rules import REQUIRED
from bulkhead.render.policy import Validation

_EVICTING = "request.operation == 'CREATE'"
_LOAN = f"dyn(oldObject).spec.?nodeSelector[?'{names.LOAN}'].orValue('')"
_ASKED = f"({_EVICTING} ? dyn(object).?deleteOptions : dyn(request).?options).?gracePeriodSeconds.orValue(0)"
_DRAINS_NODES = "['patch', 'update'].exists(verb, authorizer.group('').resource('nodes').check(verb).allowed())"


def objects(config: AdmissionConfig) -> tuple[Json, Json]:
    """An Eviction shows nothing of its pod, so it is limited for the whole of a namespace that can use a loan.

    Those who drain nodes are let past that limit: they evict the namespace's other pods too, and are trusted.
    """
    teams = {pool.name: pool.namespaces for pool in config.pools}
    by_namespace: dict[str, int] = defaultdict(int)
    for loan in config.loans:
        for namespace in teams.get(loan.burst_pool, ()) if loan.burst_pool else (loan.namespace,):
            by_namespace[namespace] = max(by_namespace[namespace], loan.longest_grace)
    # A second deletion can only shorten the first.
    borrower = f"({_LOAN} != '' || {_on_a_pools_loan(config)}) && !has(dyn(oldObject).metadata.deletionTimestamp)"
    applies = f"{_EVICTING} ? {f'{_ASKED} > 0' if by_namespace else 'false'} : {borrower}"
    matching = policy.matching(["pods"], ["DELETE"], config.exempt, borrows=applies)
    rules = matching["matchConstraints"]["resourceRules"]
    rules.append(rules[0] | {"operations": ["CREATE"], "resources": ["pods/eviction"]})
    variables = {
        **cel.namespace_lookup("ofNamespace", {name: [str(seconds)] for name, seconds in by_namespace.items()}),
        **cel.lookup("ofLoan", _LOAN, {loan.id: loan.longest_grace for loan in config.namespace_loans}, 0),
        "longest": (
            f"({_EVICTING} || {_LOAN} == '') && size(variables.ofNamespace) > 0 ? int(variables.ofNamespace[0]) : "
            f"{_EVICTING} ? int({_ASKED}) : variables.ofLoan > 0 ? variables.ofLoan : "
            "int(dyn(oldObject).spec.?terminationGracePeriodSeconds.orValue(30))"
        ),
    }
    check = Validation(
        f"{_ASKED} <= variables.longest || ({_EVICTING} && {_DRAINS_NODES})",
        cel.text(
            "A borrowing pod must be able to yield, so the grace period may be <seconds> seconds at most. Ask for a "
            "shorter one, or for none.",
            seconds="string(variables.longest)",
        ),
    )
    return policy.validating(policy.LOAN_DELETIONS, matching, variables, [check], "Deny")


def _on_a_pools_loan(config: AdmissionConfig) -> str:
    """The expression for a trough pod that the operator has let onto lent nodes. It outlasts the loan."""
    spec, reservations = "dyn(oldObject).spec", cel.literal([pool.name for pool in config.pools if pool.reserved])
    return (
        f"({spec}.?priorityClassName.orValue('') == '{names.TROUGH_CLASS}' && "
        f"{spec}.?tolerations.orValue([])"
        f".exists(t, {policy.NAMES_OUR_TAINT} && t.?value.orValue('') in {reservations}) && "
        f"{spec}.?affinity.?nodeAffinity.?{REQUIRED}.?nodeSelectorTerms.orValue([])"
        f".exists(t, t.?matchExpressions.orValue([]).exists(e, e.key == '{names.LOAN}')))"
    )
