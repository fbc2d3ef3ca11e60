"""What a borrowing pod must be, so that its loan ends whether or not the operator lives.

These policies change with each loan. They stand apart from the pools', which are large and slow to compile.
"""

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.planner.admission import AdmissionConfig, Loan
from bulkhead.render import cel, joining, policy
from bulkhead.render.cel import literal
from bulkhead.render.policy import BORROW_LABEL, SELECTED_LOAN, Check, Patch, add

_GRACE = "object.spec.?terminationGracePeriodSeconds.orValue(30)"
_GATED = f"(has(object.spec.schedulingGates) && {SELECTED_LOAN} == '')"


def borrows(config: AdmissionConfig) -> str:
    """The match condition. A pod that waits at a gate for its loan is judged when the gate is lifted."""
    gpu = f"has(dyn(object).spec.resourceClaims) || {policy.asks_for_any_gpu(config, policy.CONTAINERS)}"
    asks = f"{SELECTED_LOAN} != '' || {policy.CLASS} == '{names.BORROWED_CLASS}' || ({BORROW_LABEL} != '' && ({gpu}))"
    whole = f"request.operation == 'CREATE' ? !{_GATED} : {policy.UNGATING}"
    return f"(({asks}) && ({whole})) || {policy.probed(policy.LOANS)}"


def variables(config: AdmissionConfig) -> dict[str, str]:
    terms = _terms(config) | cel.lookup("lines", "variables.loan", {each.id: _lines(each) for each in config.loans}, "")
    return terms | {"live": "variables.borrower == request.namespace"}


CHECKS = (
    Check(
        # On a create this is the API server's own clock, whatever the client sent.
        "variables.live && timestamp(object.metadata.creationTimestamp) < timestamp(variables.endsAt)",
        literal(
            f"This pod asks to borrow, by the label {names.BORROW}, the nodeSelector {names.LOAN} or the class "
            f"{names.BORROWED_CLASS}, but names no borrow of its namespace that is Active. See `kubectl get bgb`."
        ),
    ),
    Check(
        f"!variables.live || ({SELECTED_LOAN} != '' && {policy.CLASS} == '{names.BORROWED_CLASS}' && "
        f"{_GRACE} <= variables.longestGrace && "
        "has(object.spec.activeDeadlineSeconds) && object.spec.activeDeadlineSeconds <= variables.longestRun)",
        cel.text(
            "A borrowing pod must be able to yield. Give its spec these fields, the two times at most: <lines>",
            lines="variables.lines",
        ),
    ),
)


def asks_to_be_placed(config: AdmissionConfig) -> str:
    """The match condition of the mutation."""
    gpu = policy.asks_for_any_gpu(config, policy.CONTAINERS)
    return f"(({SELECTED_LOAN} != '' || {BORROW_LABEL} != '') && {gpu}) || {policy.probed(policy.LOANS)}"


def placement_variables(config: AdmissionConfig) -> dict[str, str]:
    toleration = literal(joining.toleration("<lender>")).replace('"<lender>"', "variables.lender")
    return _terms(config) | {
        **cel.lookup("lender", "variables.loan", {each.id: each.reservation for each in config.loans}, ""),
        "live": "variables.borrower == request.namespace",
        "toleration": toleration,
        "tolerations": "dyn(object).spec.?tolerations.orValue([])",
        # The time in managedFields is near enough for a default, though not for a check.
        "left": (
            "dyn(object).metadata.?managedFields[?0].?time"
            ".optMap(now, (timestamp(variables.endsAt) - timestamp(now)).getSeconds()).orValue(variables.longestRun)"
        ),
        "asked": "dyn(object).spec.?activeDeadlineSeconds.orValue(variables.longestRun)",
    }


PATCHES = (
    Patch("variables.live && !has(object.spec.nodeSelector)", [add("/spec/nodeSelector", "{}")]),
    Patch(
        "variables.live && !(variables.toleration in variables.tolerations)",
        [add("/spec/tolerations", "variables.tolerations + [variables.toleration]")],
    ),
    Patch(
        "variables.live",
        [
            policy.select(names.POOL, "variables.lender"),
            policy.select(names.LOAN, "variables.loan"),
            add("/spec/priorityClassName", f"'{names.BORROWED_CLASS}'"),
            add("/spec/priority", str(names.PRIORITIES[names.BORROWED_CLASS])),
            add("/spec/preemptionPolicy", "'Never'"),
            add("/spec/terminationGracePeriodSeconds", f"[int({_GRACE}), variables.longestGrace].min()"),
            add(
                "/spec/activeDeadlineSeconds",
                "[1, [int(variables.asked), int(variables.left), variables.longestRun].min()].max()",
            ),
        ],
    ),
)


def _terms(config: AdmissionConfig) -> dict[str, str]:
    loans = config.loans
    by_name = {f"{loan.namespace}/{loan.borrow}": loan.id for loan in loans}
    return {
        **cel.lookup("labelled", f"request.namespace + '/' + {BORROW_LABEL}", by_name, ""),
        "loan": f"{SELECTED_LOAN} != '' ? string({SELECTED_LOAN}) : variables.labelled",
        **cel.lookup("borrower", "variables.loan", {each.id: each.namespace for each in loans}, ""),
        **cel.lookup("endsAt", "variables.loan", {each.id: format_time(each.ends_at) for each in loans}, ""),
        **cel.lookup("longestGrace", "variables.loan", {each.id: each.longest_grace for each in loans}, 0),
        **cel.lookup("longestRun", "variables.loan", {each.id: each.longest_run for each in loans}, 0),
    }


def _lines(loan: Loan) -> str:
    return joining.one_line(
        joining.to_loan(loan.reservation, loan.id, grace=loan.longest_grace, deadline=loan.longest_run)
    )
