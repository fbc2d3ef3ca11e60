"""What to add to a pod so that it runs under a borrow."""

from math import ceil

from bulkhead.api import names
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.names import Json
from bulkhead.render import joining


def loan_fields(borrow: BreakGlassBorrow) -> Json | None:
    """The fields of the pod's spec. None until the operator has told the borrow its reservation's terms."""
    if borrow.status.reclaim_within is None:
        return None
    grace = borrow.status.reclaim_within.total_seconds()
    deadline = (borrow.extendable_to or borrow.spec.duration).total_seconds()
    return joining.to_loan(borrow.spec.reservation, borrow.loan, grace=int(grace), deadline=ceil(deadline))


def loan_lines(borrow: BreakGlassBorrow, *, mutation: bool) -> str | None:
    """The YAML that puts a pod under a borrow, from the top of the pod or of a Job's pod template."""
    if mutation:
        return joining.lines({"metadata": {"labels": {names.BORROW: borrow.name}}})
    fields = loan_fields(borrow)
    return joining.lines({"spec": fields}) if fields else None
