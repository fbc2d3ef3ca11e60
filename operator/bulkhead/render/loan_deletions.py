"""Keeps a borrower from outstaying its loan by deleting its own pod with a long grace period.

The grace period of a deletion or an eviction overrides the one in the pod's spec, which is all that a create shows.
"""

from collections import defaultdict

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.planner.records.admission import AdmissionConfig
from bulkhead.render import cel, policy
from bulkhead.render.policy import Check

_EVICTING = "request.operation == 'CREATE'"
_LOAN = f"dyn(oldObject).spec.?nodeSelector[?'{names.LOAN}'].orValue('')"
_ASKED = f"({_EVICTING} ? dyn(object).?deleteOptions : dyn(request).?options).?gracePeriodSeconds.orValue(0)"
_DRAINS_NODES = "['patch', 'update'].exists(verb, authorizer.group('').resource('nodes').check(verb).allowed())"


def objects(config: AdmissionConfig) -> tuple[Json, Json]:
    """An Eviction shows nothing of its pod, so it is limited for the whole of a namespace that has a loan.

    Those who drain nodes are let past that limit: they evict the namespace's other pods too, and are trusted.
    """
    by_namespace: dict[str, int] = defaultdict(int)
    for loan in config.loans:
        by_namespace[loan.namespace] = max(by_namespace[loan.namespace], loan.longest_grace)
    # A second deletion can only shorten the first.
    borrower = f"{_LOAN} != '' && !has(dyn(oldObject).metadata.deletionTimestamp)"
    applies = f"{_EVICTING} ? request.namespace in {cel.literal(sorted(by_namespace))} : {borrower}"
    matching = policy.matching(["pods"], ["DELETE"], config.exempt, borrows=applies)
    rules = matching["matchConstraints"]["resourceRules"]
    rules.append(rules[0] | {"operations": ["CREATE"], "resources": ["pods/eviction"]})
    variables = {
        **cel.lookup("ofNamespace", "request.namespace", by_namespace, 0),
        **cel.lookup("ofLoan", _LOAN, {loan.id: loan.longest_grace for loan in config.loans}, 0),
        "longest": (
            f"{_EVICTING} ? variables.ofNamespace : variables.ofLoan > 0 ? variables.ofLoan : "
            "int(dyn(oldObject).spec.?terminationGracePeriodSeconds.orValue(30))"
        ),
    }
    check = Check(
        f"{_ASKED} <= variables.longest || ({_EVICTING} && {_DRAINS_NODES})",
        cel.text(
            "A borrowing pod must be able to yield, so the grace period may be <seconds> seconds at most. Ask for a "
            "shorter one, or for none.",
            seconds="string(variables.longest)",
        ),
    )
    return policy.validating(policy.LOAN_DELETIONS, matching, variables, [check], "Deny")
