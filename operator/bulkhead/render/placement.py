"""The mutation that puts a GPU pod in its pool, so that existing manifests work unchanged.

It only saves typing. Whatever it writes is then validated like anything that a user wrote.
"""

from bulkhead.api import names
from bulkhead.planner.admission import AdmissionConfig
from bulkhead.render import cel, policy
from bulkhead.render.cel import literal
from bulkhead.render.pod_rules import resource_of
from bulkhead.render.policy import Patch, add

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_PRIORITY = "object.spec.?priority.orValue(0)"
_ONE, _SEVERAL = "size(variables.targets) == 1", "size(variables.targets) > 1"


def asks_to_be_placed(config: AdmissionConfig) -> str:
    """The match condition. A borrower is placed by its loan."""
    return (
        f"({policy.asks_for_any_gpu(config, policy.CONTAINERS)} && {policy.SELECTED_LOAN} == '' && "
        f"{policy.BORROW_LABEL} == '') || {policy.probed(policy.PODS)}"
    )


def variables(config: AdmissionConfig) -> dict[str, str]:
    overflows = {
        pool.name: pool.overflow
        for pool in config.pools
        if pool.overflow and pool.name not in config.full and pool.overflow not in config.closed
    }
    fits = policy.asks_for(resource_of(config, "p"), policy.CONTAINERS)
    is_open = f" && !(p in {literal(sorted(config.closed))})" if config.closed else ""
    overflow = f" + variables.fitting.map(p, {literal(overflows)}[?p].orValue('')).filter(p, p != '')"
    return {
        "spec": "dyn(object.spec)",
        **cel.lookup("pools", "request.namespace", policy.pools_by_namespace(config), []),
        "fitting": f"variables.pools.filter(p, {fits}{is_open})",
        "enforced": f"variables.fitting.exists(p, p in {literal([p.name for p in config.pools if p.enforced])})",
        "serving": f"variables.fitting.exists(p, p in {literal([p.name for p in config.pools if p.reserved])})",
        "selected": policy.SELECTED_POOL,
        "targets": (
            f"!variables.enforced ? [] : (variables.fitting{overflow if overflows else ''})"
            ".filter(p, variables.selected == '' || variables.selected == p)"
        ),
        "tolerations": "variables.spec.?tolerations.orValue([])",
        "missing": f"variables.targets.map(p, {policy.toleration('p')}).filter(t, !(t in variables.tolerations))",
        "required": (
            f"variables.spec.?affinity.?nodeAffinity.?{_REQUIRED}.?nodeSelectorTerms.orValue([{{}}]).map(t, {{"
            f"'matchExpressions': dyn(t.?matchExpressions.orValue([]) + {_in_pools('variables.targets')}), "
            "'matchFields': dyn(t.?matchFields.orValue([]))})"
        ),
        # Its own pools before the one that it overflows to.
        "preferred": (
            f"variables.spec.?affinity.?nodeAffinity.?{_PREFERRED}.orValue([]) + "
            "(size(variables.targets) == size(variables.fitting) ? [] : "
            f"[{{'weight': dyn(100), 'preference': dyn({{'matchExpressions': {_in_pools('variables.fitting')}}})}}])"
        ),
        "class": policy.CLASS,
        "newClass": (
            "!variables.enforced ? '' : variables.serving ? "
            f"({_PRIORITY} < {names.PRIORITIES[names.SERVING_CLASS]} ? '{names.SERVING_CLASS}' : '') : "
            "variables.class == '' || (!variables.class.startsWith('bulkhead-') && "
            f"{_PRIORITY} >= {names.PRIORITIES[names.MUST_FINISH_CLASS]}) ? '{names.BURST_CLASS}' : ''"
        ),
    }


def _in_pools(pools: str) -> str:
    return f"[{{'key': dyn('{names.POOL}'), 'operator': dyn('In'), 'values': dyn({pools})}}]"


_AFFINITY = (
    f"{{'{_REQUIRED}': dyn({{'nodeSelectorTerms': variables.required}}), '{_PREFERRED}': dyn(variables.preferred)}}"
)
PATCHES = (
    Patch(f"{_ONE} && !has(variables.spec.nodeSelector)", [add("/spec/nodeSelector", "{}")]),
    Patch(_ONE, [policy.select(names.POOL, "variables.targets[0]")]),
    Patch(f"{_SEVERAL} && !has(variables.spec.affinity)", [add("/spec/affinity", "{}")]),
    Patch(_SEVERAL, [add("/spec/affinity/nodeAffinity", _AFFINITY)]),
    Patch("size(variables.missing) > 0", [add("/spec/tolerations", "variables.tolerations + variables.missing")]),
    Patch(
        "variables.newClass != ''",
        [
            add("/spec/priorityClassName", "variables.newClass"),
            add("/spec/priority", f"{literal(names.PRIORITIES)}[variables.newClass]"),
            add("/spec/preemptionPolicy", "'PreemptLowerPriority'"),
        ],
    ),
)
