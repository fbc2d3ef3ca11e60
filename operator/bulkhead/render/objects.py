"""Every object that a plan asks for, nodes aside."""

from bulkhead.api.names import Json
from bulkhead.planner.limits.queues import loan_queues
from bulkhead.planner.plan import Plan
from bulkhead.render import admission, kueue, limits


def objects(plan: Plan) -> list[Json]:
    return [*admission_objects(plan), *quotas(plan), *queues(plan)]


def admission_objects(plan: Plan) -> list[Json]:
    """In the order in which to write them: the classes that the policies name come first."""
    groups = admission.policies(plan.admission, plan.reserved_nodes).values()
    return [*limits.priority_classes(plan.admission.exempt), *(obj for group in groups for obj in group.objects)]


def quotas(plan: Plan) -> list[Json]:
    return [limits.quota(quota) for quota in plan.quotas]


def queues(plan: Plan) -> list[Json]:
    version = plan.snapshot.kueue
    if version is None:
        return []
    return list(kueue.objects(plan.queues, list(loan_queues(plan.cluster, plan.admission)), version))
