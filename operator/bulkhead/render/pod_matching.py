"""The match conditions of the policy that validates pods against their pools.

The API server converts a pod three more times for a policy that matches it, and works out every message whether or not
it is needed. So the two usual kinds of pod, which meet every rule, are passed over: those that ask for nothing of ours,
and those that ask for exactly their own pool.
"""

from itertools import islice, zip_longest

from bulkhead.api import names
from bulkhead.planner.records.admission import AdmissionConfig
from bulkhead.render import cel, policy
from bulkhead.render.policy import CLASS, NAMES_OUR_TAINT, SELECTED_POOL

_CREATING = "request.operation == 'CREATE'"
_TOLERATIONS = "object.spec.?tolerations.orValue([])"
_LONGEST_TABLE = 45_000
_MOST_PARTS = 4
"""Each part makes the policy larger. Pods of the namespaces that do not fit these take the long way."""


def conditions(config: AdmissionConfig) -> dict[str, str]:
    """An update matters only if it changes the tolerations or lifts the last gate. No other is ever refused.

    A match condition has no variables, so a long table of namespaces goes on in further conditions.
    """
    updates = f"{_TOLERATIONS} != oldObject.spec.?tolerations.orValue([]) || ({policy.UNGATING})"
    asks = (
        f"{SELECTED_POOL} != ''",
        f"{CLASS}.startsWith('bulkhead-')",
        policy.RIVALS_MUST_FINISH,
        f"{_TOLERATIONS}.exists(t, {NAMES_OUR_TAINT})",
        policy.may_belong_in_a_pool(config),
    )
    may_shut = (pool for pool in config.pools if pool.starts_at or pool.ends_at or pool.on_demand)
    timed = {namespace for pool in may_shut for namespace in pool.namespaces}
    own = {namespace: pools for namespace, pools in policy.pools_by_namespace(config).items() if namespace not in timed}
    reserved = {pool.name for pool in config.pools if pool.reserved}
    serving, training = (
        cel.namespace_lookups({namespace: pools for namespace, pools in own.items() if test(pools)}, _LONGEST_TABLE)
        for test in (reserved.issuperset, reserved.isdisjoint)
    )
    parts = [_in_its_own_pool(*pair) for pair in islice(zip_longest(serving, training, fillvalue="[]"), _MOST_PARTS)]
    probed = policy.probed(policy.PODS)
    first, *others = parts or ["false"]
    return {
        "needsALook": (f"(({_CREATING} ? !({first}) : {updates}) &&\n({' || '.join(asks)})) ||\n{probed}"),
        **{f"needsALookPart{number}": f"!({_CREATING} && {part}) || {probed}" for number, part in enumerate(others, 2)},
    }


def _in_its_own_pool(serving: str, training: str) -> str:
    """Both are expressions for the pools of the request's namespace."""
    must_finish = names.MUST_FINISH_CLASS
    return (
        f"{SELECTED_POOL} in ({CLASS} == '{names.SERVING_CLASS}' ? {serving} : {training}) &&\n"
        f"({CLASS} in ['{names.SERVING_CLASS}', '{must_finish}'] || "
        f"!({policy.RIVALS_MUST_FINISH})) &&\n"
        f"{_TOLERATIONS}.filter(t, {NAMES_OUR_TAINT}) == [{policy.toleration(SELECTED_POOL)}]"
    )
