"""The mutation that puts a GPU pod in its pool and gives it its priority, so that existing manifests work unchanged.

It only saves typing. Whatever it writes is then validated like anything that a user wrote.

Priorities keep their order: serving is raised to one value and a team's highest are capped at another, so two pods
may come to tie, and never change places. A pod that must not preempt gets a class that does not. A member of a
PodGroup keeps its priority, which must equal its group's.
"""

from collections.abc import Iterator, Mapping

from bulkhead.api import names
from bulkhead.planner.records.admission import AdmissionConfig, PoolRules
from bulkhead.render import adjustments, cel, joining, outranking, patch, policy, pool_loans
from bulkhead.render.cel import literal
from bulkhead.render.joining import PREFERRED
from bulkhead.render.pod_rules import (
    NEEDS_NO_TOLERATION,
    REQUIRED,
    TERMS,
    at_limit,
    fits,
    has_loan_terms,
    may_be_pinned,
)
from bulkhead.render.policy import PRIORITY

_SERVING = names.PRIORITIES[names.SERVING_CLASS]
_LONGEST_TABLE = 45_000
_AFFINITY = "/spec/affinity/nodeAffinity"
_EXPRESSIONS = f"{_AFFINITY}/{REQUIRED}/nodeSelectorTerms/<item>/matchExpressions"
_NEVER_PREEMPTS = "object.spec.?preemptionPolicy.orValue('') == 'Never'"


def asks_to_be_placed(config: AdmissionConfig) -> str:
    """The match condition. A borrower is placed by its loan. A pod with no GPU may need a toleration or a cap."""
    without_gpus = policy.RIVALS_MUST_FINISH
    served = {name: [pool.name] for pool in _open_to_any_pod(config) for name in pool.namespaces}
    for pools in cel.namespace_lookups(served, _LONGEST_TABLE)[:1]:  # The operator sees to any further namespaces.
        tolerates = f"object.spec.?tolerations.orValue([]).exists(t, {policy.NAMES_OUR_TAINT})"
        without_gpus = f"({without_gpus} || (size({pools}) > 0 && !{tolerates}))"
    return (
        f"(!({_is_placed(config)}) && ({policy.may_belong_in_a_pool(config)} ? "
        f"{policy.SELECTED_LOAN} == '' && {policy.BORROW_LABEL} == '' : {without_gpus})) || "
        f"{policy.probed(policy.PODS)}"
    )


def _open_to_any_pod(config: AdmissionConfig) -> list[PoolRules]:
    """The reservations whose pods with no GPU get the toleration at once, and so need no operator to start.

    Those pods have nowhere else to go, and a replica could preempt them for their CPU or memory.
    """
    preempting = (pool for pool in config.pools if pool.name not in config.nonpreempting and not pool.takes_claims)
    return [pool for pool in preempting if pool.reserved and pool.enforced] if config.gpu_nodes_only else []


def _is_placed(config: AdmissionConfig) -> str:
    """The expression for a pod that has all that the patches could give it.

    The API server runs a mutation that changed a pod a second time, and even an empty patch encodes the pod anew.
    Trough pods, and serving pods whose reservation sets more than a pool and a class, are never passed over.
    """
    tuned = (p for p in config.pools if p.stays_for is not None or p.packs_by or p.name in config.nonpreempting)
    namespaces = {namespace for pool in tuned for namespace in pool.namespaces}
    shared = (pool for pool in config.pools if not namespaces.isdisjoint(pool.namespaces))
    reached = {name for pool in shared for name in (pool.name, pool.overflow) if name}
    final = f"{policy.CLASS} in {literal([*names.YIELDING_CLASSES, *names.SERVING_CLASSES])}"
    if reached:
        final += f" && (!({policy.SELECTED_POOL} in {literal(sorted(reached))}) || {policy.YIELDS})"
    final += f" && !({policy.IS_TROUGH})"
    return f"{final} && {policy.toleration(policy.SELECTED_POOL)} in dyn(object).spec.?tolerations.orValue([])"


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
    if supported := [pool.name for pool in _open_to_any_pod(config)]:
        granted = (
            f"(variables.enforced ? {granted} : {PRIORITY} >= {_SERVING} || {policy.HAS_CLAIMS} || "
            f"{policy.asks_for_any_gpu(config, policy.CONTAINERS)} ? [] : "
            f"variables.pools.filter(p, p in {literal(supported)}))"
        )
    if config.at_limit:
        granted += ".filter(p, !(p in variables.atLimit))"
    overflow = (
        f" + variables.fitting.map(p, {literal(overflows)}[?p].orValue('')).filter(p, p != '' && !{policy.YIELDS})"
    )
    wanted = "variables.selected == '' || variables.selected == p"
    needs_selector = f"size(variables.targets) == 1 && variables.selected == ''{may_be_pinned(config)}"
    needs_affinity = (
        "size(variables.targets) > 1 && !(size(variables.terms) > 0 && variables.terms.all(t, t.exists(e, "
        f"e.key == '{names.POOL}' && e.operator == 'In' && e.values == variables.targets)))" + may_be_pinned(config)
    )
    if config.borrowing:
        wanted = f"({wanted}) && {pool_loans.IS_NAMED}"
        needs_selector += " && !variables.hasLoanTerms && size(variables.borrowers) == 0"
        needs_affinity = f"size(variables.borrowers) > 0 || ({needs_affinity} && !variables.hasLoanTerms)"
    return {
        "spec": "dyn(object.spec)",
        **cel.namespace_lookup("pools", policy.pools_by_namespace(config), policy.namespace(policy.PODS)),
        "selected": policy.SELECTED_POOL,
        "terms": TERMS,
        **at_limit(config),
        "fitting": f"variables.pools.filter(p, {fits(config, policy.CONTAINERS)}{is_open})",
        "enforced": f"variables.fitting.exists(p, p in {literal([p.name for p in config.pools if p.enforced])})",
        **({"hasLoanTerms": f"variables.selected == '' && {has_loan_terms(config)}"} if config.borrowing else {}),
        "targets": f"!variables.enforced ? [] : (variables.fitting{overflow if overflows else ''}).filter(p, {wanted})",
        **({"borrowers": pool_loans.borrowers(config)} if config.borrowing else {}),
        "tolerations": "variables.spec.?tolerations.orValue([])",
        "missing": f"{granted}.map(p, {policy.toleration('p')}).filter(t, !(t in variables.tolerations))",
        "needsSelector": needs_selector,
        "needsAffinity": needs_affinity,
        "inTargets": patch.requirement(names.POOL, "variables.targets"),
        # Its own pools come before the one that it overflows to, or that opens on demand.
        "firstChoice": first,
        **_priority(config),
        **_options(config),
        **_autoscalers(config),
    }


def _options(config: AdmissionConfig) -> dict[str, str]:
    """The variables for `replaceAfter` and `Pack`. A cluster that uses neither pays for neither."""

    def of_its_reservation(table: Mapping[str, object]) -> str:
        return f"!variables.serving || {policy.YIELDS} ? [] : variables.fitting.filter(p, p in {literal(list(table))})"

    found: dict[str, str] = {}
    if stays := {pool.name: pool.stays_for for pool in config.pools if pool.enforced and pool.stays_for is not None}:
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
            "slowIndexes": (
                f"{patch.indexes('variables.tolerations')}.filter(i, "
                "variables.tolerations[i].?key.orValue('') in variables.slowKeys && "
                "variables.tolerations[i].?effect.orValue('') == 'NoExecute')"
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


def _autoscalers(config: AdmissionConfig) -> dict[str, str]:
    """The variables that keep an autoscaler from adding a node for a trough pod, or for one that has a placeholder.

    Cluster Autoscaler heeds an annotation. Karpenter launches nothing for a pod that requires a label which no NodePool
    defines, and the class label is on a node only once a pool has taken it.
    """
    fills = f"{policy.IS_TROUGH} && size(variables.targets) > 0"
    provisioned = f"size(variables.targets) > 0 && variables.fitting.all(p, p in {literal(sorted(config.provisioned))})"
    asks_for_none = f"({fills} || {provisioned})" if config.provisioned else fills
    found = {
        "needsDelay": f"{asks_for_none} && !dyn(object.metadata).?annotations[?'{names.SCALE_UP_DELAY}'].hasValue()"
    }
    if config.karpenter:
        is_hidden = f"variables.terms.all(t, t.exists(e, e.key in ['{names.CLASS}', '{names.LOAN}']))"
        found["needsClass"] = f"{fills} && !(size(variables.terms) > 0 && {is_hidden}){may_be_pinned(config)}"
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
    } | dict.fromkeys(
        (names.BELOW_SERVING_CLASS, names.NONPREEMPTING_BELOW_SERVING_CLASS),
        "A pod that could run on nodes which are reserved for others ranks below serving.",
    )
    capped = f"Outside its mustFinishGpus, a team ranks below {names.MUST_FINISH_CLASS}."
    changed = cel.text(
        "This pod's priority class is <new>, not <old>. <cause>",
        new="variables.dueClass",
        old="variables.class",
        cause=f"{literal(causes)}[?variables.dueClass].orValue({literal(capped)})",
    )
    kept = literal(
        "This pod keeps the priority of its PodGroup. To rank above training, give the group and its pods the "
        f"priorityClassName {names.SERVING_CLASS}."
    )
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
        "lowered": f"!(variables.class in {ours}) && {outranking.is_lowered(config)}",
        "dueClass": (
            "variables.serving ? variables.servingClass : "
            f"variables.enforced && variables.class == '' ? '{names.BURST_CLASS}' : "
            f"variables.capped ? ({_NEVER_PREEMPTS} ? '{names.NONPREEMPTING_HIGH_BURST_CLASS}' : "
            f"'{names.HIGH_BURST_CLASS}') : !variables.lowered ? variables.class : {_NEVER_PREEMPTS} ? "
            f"'{names.NONPREEMPTING_BELOW_SERVING_CLASS}' : '{names.BELOW_SERVING_CLASS}'"
        ),
        "adjustment": (
            f"variables.dueClass == variables.class ? '' : {policy.IN_A_POD_GROUP} ? "
            f"(variables.serving && {PRIORITY} < {_SERVING} ? {kept} : '') : "
            f"variables.class == '' ? '' : {changed}"
        ),
    }


def patches(variables: Mapping[str, str]) -> Iterator[str]:
    yield patch.when(
        "variables.needsSelector",
        patch.ensure("/spec/nodeSelector"),
        patch.set_key("/spec/nodeSelector", names.POOL, "variables.targets[0]"),
    )
    yield patch.when("variables.needsAffinity", *_affinity())
    if "borrowers" in variables:
        yield patch.when("size(variables.borrowers) > 0", *pool_loans.patches())
    if "needsClass" in variables:
        yield patch.when("variables.needsClass", *_class_label())
    adds = "size(variables.missing)" + (" + size(variables.slowKeys)" if "stay" in variables else "")
    yield patch.when(f"{adds} > 0", patch.ensure("/spec/tolerations", "[]"))
    if "stay" in variables:
        yield patch.when("size(variables.slowKeys) > 0", *_shorter_stay())
    yield patch.add_each("variables.missing", "/spec/tolerations/-", "item")
    yield patch.when(
        f"variables.dueClass != variables.class && !{policy.IN_A_POD_GROUP}", patch.set_class("variables.dueClass")
    )
    yield adjustments.PATCH
    yield patch.when(
        "variables.needsDelay",
        patch.when("variables.adjustment == ''", patch.ensure("/metadata/annotations")),
        patch.set_key("/metadata/annotations", names.SCALE_UP_DELAY, literal(names.NO_SCALE_UP)),
    )
    if "packs" in variables:
        yield patch.when("variables.packs", *_packing())


def _affinity() -> Iterator[str]:
    """Adds the pools to each alternative of the required node affinity, and prefers the first choice among them."""
    yield from _require("variables.inTargets")
    preference = f"{{'matchExpressions': [{patch.requirement(names.POOL, 'variables.firstChoice')}]}}"
    yield patch.when(
        "!(size(variables.firstChoice) in [0, size(variables.targets)])",
        patch.ensure(f"{_AFFINITY}/{PREFERRED}", "[]"),
        patch.add(f"{_AFFINITY}/{PREFERRED}/-", f"{{'weight': dyn(100), 'preference': dyn({preference})}}"),
    )


def _require(requirement: str) -> Iterator[str]:
    """Adds a requirement to each alternative of the required node affinity. Use it once for a pod."""
    terms = patch.indexes("variables.terms")
    yield patch.ensure("/spec/affinity")
    yield patch.ensure(_AFFINITY)
    yield patch.ensure(f"{_AFFINITY}/{REQUIRED}", f"{{'nodeSelectorTerms': [{{'matchExpressions': [{requirement}]}}]}}")
    yield patch.add_each(f"{terms}.filter(i, size(variables.terms[i]) == 0)", _EXPRESSIONS, "[]")
    yield patch.add_each(terms, f"{_EXPRESSIONS}/-", requirement)


def _class_label() -> Iterator[str]:
    """Requires the class label in the pod's own alternatives, or in the one that `_affinity` has made."""
    exists = f"{{'key': '{names.CLASS}', 'operator': 'Exists'}}"
    own = f"(size(variables.terms) == 0 ? [0] : {patch.indexes('variables.terms')})"
    yield patch.when("variables.needsAffinity", patch.add_each(own, f"{_EXPRESSIONS}/-", exists))
    yield patch.when("!variables.needsAffinity", *_require(exists))


def _shorter_stay() -> Iterator[str]:
    """Puts the tolerations of `replaceAfter` first, in place of the pod's longer ones."""
    shorter = cel.mixed(joining.short_stay(0)[0] | {"key": "<key>", "tolerationSeconds": "<seconds>"})
    shorter = shorter.replace('"<key>"', "variables.slowKeys[item]").replace('"<seconds>"', "variables.stay")
    yield patch.remove_each("/spec/tolerations", "variables.slowIndexes")
    yield patch.add_each(patch.indexes("variables.slowKeys"), "/spec/tolerations/<item>", shorter)


def _packing() -> Iterator[str]:
    fields = joining.packing("<key>")
    values = {"topologySpreadConstraints": fields["topologySpreadConstraints"]}
    values |= {f"affinity/{name}": value for name, value in fields["affinity"].items()}
    yield patch.when("variables.adjustment == ''", patch.ensure("/metadata/labels"))
    yield patch.set_key("/metadata/labels", names.PACKED, "'true'")
    yield patch.when("!variables.needsAffinity", patch.ensure("/spec/affinity"))
    for path, value in values.items():
        yield patch.add(f"/spec/{path}", cel.mixed(value).replace('"<key>"', "variables.spreadKey"))
