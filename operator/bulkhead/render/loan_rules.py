"""The checks and the mutation for borrowing pods, by which a loan ends whether or not the operator lives.

These policies change with each loan. They stand apart from the pools', which are large and slow to compile.
"""

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.planner.records.admission import AdmissionConfig, Loan
from bulkhead.render import adjustments, cel, joining, may_borrow, patch, policy
from bulkhead.render.cel import literal
from bulkhead.render.policy import BORROW_LABEL, SELECTED_LOAN, Validation

_GRACE = "object.spec.?terminationGracePeriodSeconds.orValue(30)"
_GATED = f"(has(object.spec.schedulingGates) && {SELECTED_LOAN} == '')"
_CREATING = "request.operation == 'CREATE'"
_SETS_A_FIELD = " || ".join(
    f"dyn(object).{parent}.?{field}.orValue({{}}).exists(k, "
    f"dyn(oldObject).{parent}.?{field}[?k] != dyn(object).{parent}.?{field}[?k])"
    for parent, field in (("metadata", "labels"), ("metadata", "annotations"), ("spec", "nodeSelector"))
)


def borrows(config: AdmissionConfig) -> str:
    """The match condition. A pod that waits at a gate for its loan is judged when the gate is lifted."""
    gpu = f"has(dyn(object).spec.resourceClaims) || {policy.asks_for_any_gpu(config, policy.CONTAINERS)}"
    asks = f"{SELECTED_LOAN} != '' || {policy.CLASS} == '{names.BORROWED_CLASS}' || ({BORROW_LABEL} != '' && ({gpu}))"
    whole = f"{_CREATING} ? !{_GATED} : {policy.UNGATING}"
    return f"(({asks}) && ({whole})) || {policy.probed(policy.LOANS)}"


def variables(config: AdmissionConfig) -> dict[str, str]:
    terms = _terms(config) | cel.lookup("lines", "variables.loan", {loan.id: _lines(loan) for loan in config.loans}, "")
    return terms | {
        "live": "variables.borrower == request.namespace",
        "writes": "dyn(object).metadata.?managedFields.orValue([]).filter(f, has(f.time)).map(f, f.time)",
        # On a create, creationTimestamp is the API server's own clock, whatever the client sent. On an update, that
        # clock shows only in managedFields, and only if the update sets a field. A client can forge the other times
        # there, but no forgery hides the latest.
        "timed": f"{_CREATING} || (size(variables.writes) > 0 && ({_SETS_A_FIELD}))",
        "times": f"{_CREATING} ? [dyn(object).metadata.creationTimestamp] : variables.writes",
        "withoutDeadline": (
            "!has(object.spec.activeDeadlineSeconds) && dyn(object).metadata.?ownerReferences.orValue([]).exists(o, "
            f"o.apiVersion in ['v1', 'apps/v1'] && o.kind in {literal(joining.WITHOUT_DEADLINE)})"
        ),
    }


CHECKS = (
    Validation(
        "variables.live && variables.times.all(time, timestamp(time) < timestamp(variables.endsAt))",
        literal(
            f"This pod asks to borrow, by the label {names.BORROW}, the nodeSelector {names.LOAN} or the class "
            f"{names.BORROWED_CLASS}, but names no borrow of its namespace that is Active. See `kubectl get bgb`. "
            f"To use a loan to a burst pool, drop these and set the class {names.TROUGH_CLASS}."
        ),
    ),
    Validation(
        "variables.timed == true",
        literal(
            "Only an update that sets a field shows whether the loan is still running. Lift the last gate of a "
            "borrowing pod together with a new or changed label, annotation or nodeSelector."
        ),
    ),
    Validation(
        f"!variables.live || ({SELECTED_LOAN} != '' && {policy.CLASS} == '{names.BORROWED_CLASS}' && "
        f"{_GRACE} <= variables.longestGrace && "
        "has(object.spec.activeDeadlineSeconds) && object.spec.activeDeadlineSeconds <= variables.longestRun)",
        f"variables.withoutDeadline ? {literal(joining.CANNOT_BORROW)} : "
        + cel.text(
            "A borrowing pod must be able to yield. Give its spec these fields, the two times at most: <lines>",
            lines="variables.lines",
        )
        + f" + {policy.ALSO_FOR_ITS_GROUP}",
    ),
)


def asks_to_be_placed(config: AdmissionConfig) -> str:
    """The match condition of the mutation."""
    gpu = policy.may_belong_in_a_pool(config)
    asks = f"{SELECTED_LOAN} != '' || {BORROW_LABEL} != '' || {may_borrow.LABEL} != ''"
    return f"(({asks}) && {gpu}) || {policy.probed(policy.LOANS)}"


def placement_variables(config: AdmissionConfig) -> dict[str, str]:
    namespace = policy.namespace(policy.LOANS)
    stops = {loan.id: format_time(loan.stops_at or loan.ends_at) for loan in config.loans}
    terms = may_borrow.variables(config) | _terms(
        config, namespace, otherwise="variables.optional ? variables.offered : "
    )
    return {
        "spec": "dyn(object.spec)",
        **terms,
        **cel.lookup("stopsAt", "variables.loan", stops, ""),
        **cel.lookup("lender", "variables.loan", {loan.id: loan.reservation for loan in config.loans}, ""),
        "live": f"variables.borrower == {namespace}",
        "toleration": policy.toleration("variables.lender"),
        # The time in managedFields is near enough for a default, though not for a check.
        "left": (
            "dyn(object).metadata.?managedFields[?0].?time"
            ".optMap(now, (timestamp(variables.stopsAt) - timestamp(now)).getSeconds()).orValue(variables.longestRun)"
        ),
        "asked": "dyn(object).spec.?activeDeadlineSeconds.orValue(variables.longestRun)",
        "allowed": (
            "variables.left < 1 ? 1 : variables.left < variables.longestRun ? variables.left : variables.longestRun"
        ),
        "deadline": "variables.asked < variables.allowed ? int(variables.asked) : int(variables.allowed)",
        "grace": f"{_GRACE} < variables.longestGrace ? int({_GRACE}) : variables.longestGrace",
        "changes": " + ".join(f"({when} ? {what} : '')" for when, what in _CHANGES),
        "adjustment": (
            "!variables.live || variables.changes == '' ? '' : "
            "'To fit its loan, this pod was changed.' + variables.changes"
        ),
    }


def _change(field: str, old: str, new: str) -> str:
    return cel.text(f" Its {field} is <new>, not <old>.", old=f"string({old})", new=f"string({new})")


_CHANGES = (
    (f"variables.grace < {_GRACE}", _change("terminationGracePeriodSeconds", _GRACE, "variables.grace")),
    (
        "has(object.spec.activeDeadlineSeconds) && variables.deadline < variables.asked",
        _change("activeDeadlineSeconds", "variables.asked", "variables.deadline"),
    ),
    (
        f"!variables.optional && !{policy.IN_A_POD_GROUP} && !({policy.CLASS} in ['', '{names.BORROWED_CLASS}'])",
        _change("priority class", policy.CLASS, f"'{names.BORROWED_CLASS}'"),
    ),
    (
        f"!variables.optional && !({policy.SELECTED_POOL} in ['', variables.lender])",
        _change("pool", policy.SELECTED_POOL, "variables.lender"),
    ),
)


PATCHES = (
    patch.when(
        "variables.live",
        patch.ensure("/spec/nodeSelector"),
        patch.set_key("/spec/nodeSelector", names.POOL, "variables.lender"),
        patch.set_key("/spec/nodeSelector", names.LOAN, "variables.loan"),
        patch.when(
            "!(variables.toleration in variables.spec.?tolerations.orValue([]))",
            patch.ensure("/spec/tolerations", "[]"),
            patch.add("/spec/tolerations/-", "variables.toleration"),
        ),
        patch.when(f"!{policy.IN_A_POD_GROUP}", patch.set_class(f"'{names.BORROWED_CLASS}'")),
        patch.add("/spec/terminationGracePeriodSeconds", "variables.grace"),
        patch.add("/spec/activeDeadlineSeconds", "variables.deadline"),
    ),
    may_borrow.PATCH,
    adjustments.PATCH,
)


def _terms(config: AdmissionConfig, namespace: str = "request.namespace", otherwise: str = "") -> dict[str, str]:
    loans = config.loans
    by_name = {f"{loan.namespace}/{name}": loan.id for loan in loans for name in loan.names}
    return {
        **cel.lookup("labelled", f"{namespace} + '/' + {BORROW_LABEL}", by_name, ""),
        "loan": f"{SELECTED_LOAN} != '' ? string({SELECTED_LOAN}) : {otherwise}variables.labelled",
        **cel.lookup("borrower", "variables.loan", {loan.id: loan.namespace for loan in loans}, ""),
        **cel.lookup("endsAt", "variables.loan", {loan.id: format_time(loan.ends_at) for loan in loans}, ""),
        **cel.lookup("longestGrace", "variables.loan", {loan.id: loan.longest_grace for loan in loans}, 0),
        **cel.lookup("longestRun", "variables.loan", {loan.id: loan.longest_run for loan in loans}, 0),
    }


def _lines(loan: Loan) -> str:
    return joining.one_line(
        joining.to_loan(loan.reservation, loan.id, grace=loan.longest_grace, deadline=loan.longest_run)
    )
