"""The mutation that puts a GPU pod in its pool and gives it its priority, so that existing manifests work unchanged.

It only saves typing. Whatever it writes is then validated like anything that a user wrote.

Priorities keep their order: serving is raised to one value and a team's highest are capped at another, so two pods
may come to tie, and never change places. A pod that must not preempt gets a class that does not.
"""

from collections.abc import Iterator, Mapping

from bulkhead.api import names
from bulkhead.planner.records.admission import AdmissionConfig
from bulkhead.render import adjustments, cel, joining, policy
from bulkhead.render.cel import literal
from bulkhead.render.joining import PREFERRED
from bulkhead.render.pod_rules import NEEDS_NO_TOLERATION, REQUIRED, TERMS, fits, may_be_pinned
from bulkhead.render.policy import PRIORITY, Patch, add

_SERVING = names.PRIORITIES[names.SERVING_CLASS]
_NEVER_PREEMPTS = "object.spec.?preemptionPolicy.orValue('') == 'Never'"


def asks_to_be_placed(config: AdmissionConfig) -> str:
    """The match condition. A borrower is placed by its loan. A pod with no GPU may need its priority capped."""
    return (
        f"({policy.may_belong_in_a_pool(config)} ? "
        f"{policy.SELECTED_LOAN} == '' && {policy.BORROW_LABEL} == '' : {policy.RIVALS_MUST_FINISH}) || "
        f"{policy.probed(policy.PODS)}"
    )


def variables(config: AdmissionConfig) -> dict[str, str]:
    overflows = {
        pool.name: pool.overflow
        for pool in config.pools
        if pool.overflow and pool.name not in config.full and pool.overflow not in config.closed
    }
    is_open = f" && !(p in {literal(sorted(config.closed))})" if config.closed else ""
    first, granted = "variables.fitting", "variables.targets"
    if config.on_demand:  # A team's pod gets the affinity for such a pool, and the operator adds the toleration.
        later = f"(p in variables.pools && p in {literal(config.on_demand)})"
        first, granted = f"{first}.filter(p, !{later})", f"{granted}.filter(p, !{later})"
        is_open += f" && !({later} && ({NEEDS_NO_TOLERATION}))"
    overflow = (
        f" + variables.fitting.map(p, {literal(overflows)}[?p].orValue('')).filter(p, p != '' && !{policy.YIELDS})"
    )
    return {
        "spec": "dyn(object.spec)",
        **cel.namespace_lookup("pools", policy.pools_by_namespace(config)),
        "selected": policy.SELECTED_POOL,
        "terms": TERMS,
        "fitting": f"variables.pools.filter(p, {fits(config, policy.CONTAINERS)}{is_open})",
        "enforced": f"variables.fitting.exists(p, p in {literal([p.name for p in config.pools if p.enforced])})",
        "targets": (
            f"!variables.enforced ? [] : (variables.fitting{overflow if overflows else ''})"
            ".filter(p, variables.selected == '' || variables.selected == p)"
        ),
        "tolerations": "variables.spec.?tolerations.orValue([])",
        "missing": f"{granted}.map(p, {policy.toleration('p')}).filter(t, !(t in variables.tolerations))",
        "needsSelector": f"size(variables.targets) == 1 && variables.selected == ''{may_be_pinned(config)}",
        "needsAffinity": (
            "size(variables.targets) > 1 && !(size(variables.terms) > 0 && variables.terms.all(t, t.exists(e, "
            f"e.key == '{names.POOL}' && e.operator == 'In' && e.values == variables.targets)))" + may_be_pinned(config)
        ),
        "required": (
            f"variables.spec.?affinity.?nodeAffinity.?{REQUIRED}.?nodeSelectorTerms.orValue([{{}}]).map(t, {{"
            f"'matchExpressions': dyn(t.?matchExpressions.orValue([]) + {_in_pools('variables.targets')}), "
            "'matchFields': dyn(t.?matchFields.orValue([]))})"
        ),
        # Its own pools before the one that it overflows to, or that opens on demand.
        "preferred": (
            f"variables.spec.?affinity.?nodeAffinity.?{PREFERRED}.orValue([]) + "
            f"(size({first}) in [0, size(variables.targets)] ? [] : "
            f"[{{'weight': dyn(100), 'preference': dyn({{'matchExpressions': {_in_pools(first)}}})}}])"
        ),
        **_priority(config),
        **_options(config),
    }


def _options(config: AdmissionConfig) -> dict[str, str]:
    """The variables for `replaceAfter` and `Pack`. A cluster that uses neither pays for neither."""

    def of_its_reservation(table: Mapping[str, object]) -> str:
        return f"!variables.serving || {policy.YIELDS} ? [] : variables.fitting.filter(p, p in {literal(list(table))})"

    found: dict[str, str] = {}
    if stays := {pool.name: pool.stays_for for pool in config.pools if pool.enforced and pool.stays_for is not None}:
        shorter = cel.mixed(joining.short_stay(0)[0] | {"key": "<key>", "tolerationSeconds": "<seconds>"})
        shorter = shorter.replace('"<key>"', "key").replace('"<seconds>"', "variables.stay")
        found |= {
            "hurrying": of_its_reservation(stays),
            "stay": f"{literal(stays)}[variables.hurrying[0]]",
            # Kubernetes goes by the first toleration that matches.
            "slowKeys": (
                f"size(variables.hurrying) == 0 ? [] : {literal(names.OUTAGE_TAINTS)}.filter(key, "
                "variables.tolerations.filter(t, t.?key.orValue('') in ['', key] && "
                "t.?effect.orValue('') in ['', 'NoExecute'])[?0].?tolerationSeconds.orValue(variables.stay + 1) > "
                "variables.stay)"
            ),
            "hurried": (
                f"dyn(variables.slowKeys.map(key, {shorter})) + "
                "variables.tolerations.filter(t, !(t.?key.orValue('') in variables.slowKeys && "
                "t.?effect.orValue('') == 'NoExecute'))"
            ),
        }
    if keys := {pool.name: pool.packs_by for pool in config.pools if pool.packs_by}:
        found |= {
            "packing": of_its_reservation(keys),
            "packs": (
                "size(variables.packing) > 0 && !has(variables.spec.topologySpreadConstraints) && "
                "!variables.spec.?affinity.?podAffinity.hasValue() && "
                "!variables.spec.?affinity.?podAntiAffinity.hasValue()"
            ),
            "spreadKey": f"{literal(keys)}[variables.packing[0]]",
        }
    return found


def _priority(config: AdmissionConfig) -> dict[str, str]:
    reserved = literal([pool.name for pool in config.pools if pool.reserved])
    bursts = literal([pool.name for pool in config.pools if pool.enforced and not pool.reserved])
    held_back = f"variables.fitting.exists(p, p in {literal(sorted(config.nonpreempting))})"
    reaches_a_pool = (
        f"size(variables.fitting) > 0 || has(variables.spec.schedulingGates) || {PRIORITY} >= {_SERVING} || "
        f"variables.tolerations.exists(t, {policy.NAMES_OUR_TAINT} && t.?effect.orValue('') in ['', 'NoSchedule'])"
    )
    ours = literal([*names.SERVING_CLASSES, names.MUST_FINISH_CLASS])
    causes = {
        names.SERVING_CLASS: "Serving ranks above all training.",
        names.NONPREEMPTING_SERVING_CLASS: (
            "Serving ranks above all training. It preempts nothing if its own class did not, or while the reservation "
            "runs replicas with a lower priority, which one rollout ends."
        ),
    }
    capped = f"Outside its mustFinishGpus, a team ranks below {names.MUST_FINISH_CLASS}."
    return {
        "class": policy.CLASS,
        "serving": f"variables.enforced && variables.fitting.exists(p, p in {reserved})",
        "servingClass": (
            f"{policy.YIELDS} || ({PRIORITY} >= {_SERVING} && variables.class != '{names.SERVING_CLASS}') ? "
            f"variables.class : {_NEVER_PREEMPTS} || {held_back} ? '{names.NONPREEMPTING_SERVING_CLASS}' : "
            f"'{names.SERVING_CLASS}'"
        ),
        "capped": (
            f"{policy.RIVALS_MUST_FINISH} && !(variables.class in {ours}) && "
            f"variables.pools.exists(p, p in {bursts}) && ({reaches_a_pool})"
        ),
        "newClass": (
            "variables.serving ? variables.servingClass : "
            f"variables.enforced && variables.class == '' ? '{names.BURST_CLASS}' : "
            f"!variables.capped ? variables.class : {_NEVER_PREEMPTS} ? '{names.NONPREEMPTING_HIGH_BURST_CLASS}' : "
            f"'{names.HIGH_BURST_CLASS}'"
        ),
        "adjustment": "variables.class == '' || variables.newClass == variables.class ? '' : "
        + cel.text(
            "This pod's priority class is <new>, not <old>. <cause>",
            new="variables.newClass",
            old="variables.class",
            cause=f"{literal(causes)}[?variables.newClass].orValue({literal(capped)})",
        ),
    }


def _in_pools(pools: str) -> str:
    return f"[{{'key': dyn('{names.POOL}'), 'operator': dyn('In'), 'values': dyn({pools})}}]"


_AFFINITY = (
    f"{{'{REQUIRED}': dyn({{'nodeSelectorTerms': variables.required}}), '{PREFERRED}': dyn(variables.preferred)}}"
)


def patches(variables: Mapping[str, str]) -> Iterator[Patch]:
    yield Patch("variables.needsSelector && !has(variables.spec.nodeSelector)", [add("/spec/nodeSelector", "{}")])
    yield Patch("variables.needsSelector", [policy.select(names.POOL, "variables.targets[0]")])
    yield Patch("variables.needsAffinity && !has(variables.spec.affinity)", [add("/spec/affinity", "{}")])
    yield Patch("variables.needsAffinity", [add("/spec/affinity/nodeAffinity", _AFFINITY)])
    if "hurried" in variables:
        either = "size(variables.missing) + size(variables.slowKeys) > 0"
        yield Patch(either, [add("/spec/tolerations", "variables.hurried + variables.missing")])
    else:
        yield Patch(
            "size(variables.missing) > 0", [add("/spec/tolerations", "variables.tolerations + variables.missing")]
        )
    yield Patch("variables.newClass != variables.class", policy.set_class("variables.newClass"))
    yield from adjustments.PATCHES
    if "packs" in variables:
        fields = joining.packing("<key>")
        values = {"topologySpreadConstraints": fields["topologySpreadConstraints"]}
        values |= {f"affinity/{name}": each for name, each in fields["affinity"].items()}
        steps = [
            add(f"/spec/{path}", cel.mixed(each).replace('"<key>"', "variables.spreadKey"))
            for path, each in values.items()
        ]
        unlabelled = "!has(object.metadata.labels) && variables.adjustment == ''"
        yield Patch(f"variables.packs && {unlabelled}", [add("/metadata/labels", "{}")])
        yield Patch(
            "variables.packs && !variables.needsAffinity && !has(variables.spec.affinity)",
            [add("/spec/affinity", "{}")],
        )
        yield Patch("variables.packs", [add(f"/metadata/labels/{names.PACKED.replace('/', '~1')}", "'true'"), *steps])
