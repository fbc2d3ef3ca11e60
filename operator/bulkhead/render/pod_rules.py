"""What a pod may ask for. These rules see no node, so they are small, and their refusals can say what to change.

Enforced pools get them as refusals and pools in Warn mode as warnings, from the same text.
"""

from collections.abc import Iterator, Sequence

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.planner.records.admission import AdmissionConfig, PoolRules
from bulkhead.render import cel, joining, outranking, policy
from bulkhead.render.cel import literal
from bulkhead.render.policy import CONTAINERS, Validation, asks_for, asks_for_any_gpu, pools_by_namespace

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TERMS = (
    f"variables.spec.?affinity.?nodeAffinity.?{REQUIRED}.?nodeSelectorTerms.orValue([])"
    ".map(t, t.?matchExpressions.orValue([]))"
)
"""The alternatives of a pod's required node affinity, each as its list of requirements on labels."""

NEEDS_NO_TOLERATION = (
    "has(variables.spec.nodeName) || variables.spec.?tolerations.orValue([]).exists(t, "
    f"{policy.NAMES_OUR_TAINT} && t.?operator.orValue('') == 'Exists' && t.?effect.orValue('') in ['', 'NoSchedule'])"
)
"""Whether no pool's taint would stop the pod."""

_IS_THE_OPERATOR = (
    f"authorizer.group('{names.GROUP}').resource('burstpools').subresource('status').check('patch').allowed()"
)
"""Whether the caller may do what the operator does. It is slow, so it comes last in an expression."""
_NAMESPACE = "request.namespace"
_SERVING = names.PRIORITIES[names.SERVING_CLASS]


def variables(config: AdmissionConfig, guarded: Sequence[PoolRules]) -> dict[str, str]:
    overflows = {pool.name: pool.overflow for pool in config.pools if pool.overflow}
    overflow = f" + variables.pools.map(p, variables.yields ? p : {literal(overflows)}[?p].orValue(p))"
    guarded_bursts, guarded_reservations = ([p.name for p in guarded if p.reserved is kind] for kind in (False, True))
    tolerates, later = "size(variables.tolerations) > 0", literal(config.on_demand)
    if config.on_demand:
        waits = f"variables.pools.exists(p, p in {later})"
        tolerates = f"({tolerates} || (variables.training && ({waits})))"
    return {
        "spec": "dyn(object.spec)",
        "containers": CONTAINERS,
        "creating": "request.operation == 'CREATE'",
        # Kueue and its like say where a pod goes as they lift its gate.
        "gated": "has(variables.spec.schedulingGates)",
        "whole": f"variables.creating || ({policy.UNGATING})",
        "class": policy.CLASS,
        "yields": policy.YIELDS,
        "gpu": f"has(variables.spec.resourceClaims) || {asks_for_any_gpu(config)}",
        "guarded": literal([pool.name for pool in guarded]),
        **cel.namespace_lookup("pools", pools_by_namespace(config)),
        "training": f"variables.pools.exists(p, p in {literal([p.name for p in config.pools if not p.reserved])})",
        "restricted": "variables.training || variables.gpu",
        "guardedTeam": f"variables.pools.exists(p, p in {literal(guarded_bursts)})",
        # A serving pod may tolerate every taint, unless that would let it into another reservation.
        "mayRoam": (
            "size(variables.pools) > 0 && !variables.training && !variables.yields && "
            f"{literal(guarded_reservations)}.all(p, p in variables.pools)"
        ),
        "usable": f"variables.pools{overflow if overflows else ''}",
        "selected": policy.SELECTED_POOL,
        "terms": TERMS,
        **at_limit(config),
        "fitting": f"variables.pools.filter(p, {fits(config, 'variables.containers')})",
        # Such a pod fits lent nodes alone, and the policy for loans judges it.
        "onLoan": f"{policy.SELECTED_LOAN} != ''",
        "tolerations": (
            f"variables.spec.?tolerations.orValue([]).filter(t, {policy.NAMES_OUR_TAINT} && "
            "t.?effect.orValue('') in ['', 'NoSchedule'] && "
            "(variables.whole || !(t in dyn(oldObject.spec).?tolerations.orValue([]))))"
        ),
        "blanket": "variables.tolerations.exists(t, t.?operator.orValue('') == 'Exists')",
        "named": "variables.tolerations.map(t, t.?value.orValue('')) + (variables.whole ? [variables.selected] : [])",
        "foreign": "variables.named.filter(p, p in variables.guarded && !(p in variables.usable))",
        "joined": (
            "variables.selected in variables.usable || (size(variables.terms) > 0 && variables.terms.all(t, "
            f"t.exists(e, e.key == '{names.POOL}' && e.operator == 'In' && e.values.all(p, p in variables.usable))))"
        ),
        "keptOut": (
            f"size(variables.terms) > 0 && variables.terms.all(t, t.exists(e, e.key == '{names.CLASS}' && "
            f"(e.operator == 'DoesNotExist' || (!variables.gpu && e.operator == 'NotIn' && '{names.INFERENCE}' in "
            "e.values))))"
        ),
        "mustJoin": (
            "variables.whole && !variables.gated && variables.fitting.exists(p, p in variables.guarded) && "
            f"!variables.onLoan && variables.class != '{names.BORROWED_CLASS}' && {policy.BORROW_LABEL} == ''"
            + may_be_pinned(config)
        ),
        # Loan terms do not count as `joined`, which excuses a toleration of every taint.
        "placed": f"(variables.joined{f' || {has_loan_terms(config)}' if config.borrowing else ''}) && {tolerates}",
        **_term_variables(guarded),
    }


def at_limit(config: AdmissionConfig) -> dict[str, str]:
    """The variables that give `atLimit` the pools which this pod may not yet tolerate. Must-finish work has a quota."""
    table: dict[str, list[str]] = {}
    for namespace, pool in sorted(config.at_limit):
        table.setdefault(namespace, []).append(pool)
    is_spared = f"{policy.CLASS} == '{names.MUST_FINISH_CLASS}' || {policy.probed(policy.PODS)}"
    return {**cel.namespace_lookup("usedUp", table), "atLimit": f"{is_spared} ? [] : variables.usedUp"} if table else {}


def fits(config: AdmissionConfig, containers: str) -> str:
    """The expression for whether a pod belongs in the pool `p`. It needs the variables spec, selected and terms.

    The pod must ask for the pool's resource, and must not insist on nodes or volumes that the pool cannot reach.
    """
    resources = {pool.name: pool.resource for pool in config.pools}
    distinct = set(resources.values())
    asks = asks_for(literal(*distinct) if len(distinct) == 1 else f"{literal(resources)}[p]", containers)
    if others := {pool.name: pool.other_resources for pool in config.pools if pool.other_resources}:
        asks = f"({asks} || {literal(others)}[?p].orValue([]).exists(other, {asks_for('other', containers)}))"
    if claiming := [pool for pool in config.pools if pool.takes_claims]:
        # Beside a request for GPUs, a claim is for something else, such as an NVLink channel.
        only_claims = f"{policy.HAS_CLAIMS} && !{asks_for_any_gpu(config, containers)}"
        asks = f"({asks} || (p in {literal([pool.name for pool in claiming])} && {only_claims}))"
    claims: dict[str, list[str]] = {}
    for pool, claim in config.outside_claims:
        claims.setdefault(pool, []).append(claim)
    if claims:
        mounted = "request.namespace + '/' + v.?persistentVolumeClaim.?claimName.orValue('')"
        far = f"variables.spec.?volumes.orValue([]).exists(v, {mounted} in {literal(claims)}[?p].orValue([]))"
        asks = f"{asks} && (variables.selected == p || !{far})"
    labels: dict[str, list[dict[str, tuple[str, ...]]]] = {}
    for pool, key, values in config.node_labels:
        labels.setdefault(pool, [{}])[0][key] = values
    if not labels:
        return asks
    by_selector = (
        "(key in variables.spec.?nodeSelector.orValue({}) && !(variables.spec.nodeSelector[key] in labels[key]))"
    )
    by_affinity = (
        "size(variables.terms) > 0 && variables.terms.all(t, t.exists(e, e.key == key && (e.operator == 'In' ? "
        "!labels[key].exists(v, v in e.values) : e.operator == 'NotIn' && labels[key].all(v, v in e.values))))"
    )
    unconstrained = "!has(variables.spec.nodeSelector) && !has(variables.spec.affinity)"
    conflict = f"labels.exists(key, {by_selector} || ({by_affinity}))"
    excluded = f"{literal(labels)}[?p].orValue([]).exists(labels, {conflict})"
    return f"{asks} && (({unconstrained}) || variables.selected == p || !{excluded})"


def has_loan_terms(config: AdmissionConfig) -> str:
    """The expression for a trough pod whose node affinity allows only its team's pools and the nodes lent to them."""
    lent = f"e.key == '{names.LOAN}' && e.values.all(p, p in {literal(config.borrowing)})"
    return (
        f"({policy.IS_TROUGH} && variables.terms.exists(t, t.exists(e, e.key == '{names.LOAN}')) && "
        "variables.terms.all(t, t.exists(e, e.operator == 'In' && e.values.all(p, p in variables.pools) && "
        f"(e.key == '{names.POOL}' || ({lent})))))"
    )


def may_be_pinned(config: AdmissionConfig) -> str:
    """The further condition, if any, that a pod asks for no resource which it could find outside the pools too."""
    return f" && !{_asks_for_outside(config)}" if config.outside_resources else ""


def _asks_for_outside(config: AdmissionConfig) -> str:
    return f"{literal(sorted(config.outside_resources))}.exists(other, {asks_for('other', CONTAINERS)})"


def isolation(config: AdmissionConfig, guarded: Sequence[PoolRules]) -> Iterator[Validation]:
    # The operator lets a bound pod tolerate the taint that its node is about to get. It lets a waiting pod onto a loan,
    # if that pod has a deadline and can reach no other node of the reservation. It lets serving into a burst pool.
    bursts = literal([pool.name for pool in guarded if not pool.reserved])
    let_in = f"has(variables.spec.nodeName) || (!variables.training && variables.foreign.all(p, p in {bursts}))"
    if config.borrowing:
        let_in += f" || (has(variables.spec.activeDeadlineSeconds) && {has_loan_terms(config)})"
    yield Validation(
        "size(variables.foreign) == 0 || !variables.restricted || variables.onLoan || "
        f"(!variables.whole && ({let_in}) && {_IS_THE_OPERATOR})",
        cel.text(
            "The pool <pools> is not open to the namespace <namespace>. Remove the toleration or nodeSelector that "
            "names it. To use a reservation's idle nodes, ask for a loan with `bulkhead borrow`.",
            pools="variables.foreign[0]",
            namespace=_NAMESPACE,
        ),
    )
    away = {"key": names.CLASS, "operator": "DoesNotExist"}
    yield Validation(
        "!variables.blanket || !variables.restricted || variables.mayRoam || "
        "(variables.whole && (variables.joined || variables.keptOut || variables.onLoan))",
        literal(
            "A toleration of every taint, or of every pool, would let this pod onto nodes that are held for others. "
            f"Remove it, or create the pod with a nodeSelector {names.POOL} for a pool of its own, or with the "
            f"required node affinity {joining.one_line(away)}."
        ),
    )
    restricted_classes = literal([*names.SERVING_CLASSES, names.MUST_FINISH_CLASS])
    yield Validation(
        f"!variables.creating || !(variables.class in {restricted_classes}) || "
        f"(size(variables.pools) > 0 && variables.training == (variables.class == '{names.MUST_FINISH_CLASS}'))",
        literal(
            f"The priority class {names.SERVING_CLASS} is for the namespaces of a reservation, and "
            f"{names.MUST_FINISH_CLASS} for the teams of a burst pool. Remove priorityClassName."
        ),
    )
    if any(pool.reserved for pool in guarded):
        yield outranking.refusal(guarded)
    if any(not pool.reserved for pool in guarded):
        yield from _terms(guarded)


def overflow(config: AdmissionConfig) -> Iterator[Validation]:
    """While an overflow is at its limit the mutation keeps pods off it, but for those that select it themselves."""
    if full := {pool.name: pool.overflow for pool in config.pools if pool.enforced and pool.name in config.full}:
        yield Validation(
            "!variables.whole || !variables.gpu || variables.selected == '' || "
            f"!variables.pools.exists(p, {literal(full)}[?p].orValue('') == variables.selected)",
            cel.text(
                "Serving has all that overflow.maxGpus allows on <pool>. Remove the nodeSelector, so that the pod can "
                "use its reservation.",
                pool="variables.selected",
            ),
        )


def on_demand(config: AdmissionConfig) -> Iterator[Validation]:
    """A team's pod reaches such a pool only by a toleration added later, by someone who may write the pool's status."""
    if not config.on_demand:
        return
    pools = literal(config.on_demand)
    named = f"variables.tolerations.map(t, t.?value.orValue('')).filter(p, p in {pools})"
    yield Validation(
        f"!variables.training || size({named}) == 0 || (!variables.whole && {_IS_THE_OPERATOR})",
        cel.text(
            "The pool <pool> opens on demand. Remove its toleration, which Bulkhead adds once the pod has waited.",
            pool=f"{named}[0]",
        ),
    )
    if config.at_limit:
        is_new = "(variables.creating || !(t in dyn(oldObject.spec).?tolerations.orValue([])))"
        yield Validation(
            "variables.onLoan || !variables.fitting.exists(p, p in variables.atLimit && "
            "((variables.creating && has(variables.spec.nodeName)) || variables.tolerations.exists(t, "
            f"{is_new} && t.?value.orValue('') in ['', string(p)]))) || (!variables.creating && {_IS_THE_OPERATOR})",
            literal(
                "The team is at its maxGpus in its usual pool. To wait for that pool or for the one that opens on "
                "demand, leave out nodeName and the pool's toleration, which Bulkhead adds when there is room."
            ),
        )
    elsewhere = f"t.exists(e, e.key == '{names.POOL}' && e.operator == 'In' && !e.values.exists(p, p in {pools}))"
    yield Validation(
        f"!variables.whole || !variables.pools.exists(p, p in {pools}) || variables.onLoan || variables.keptOut || "
        f"!(variables.blanket || (variables.gpu && has(variables.spec.nodeName))) || (variables.selected != '' ? "
        f"!(variables.selected in {pools}) : size(variables.terms) > 0 && variables.terms.all(t, {elsewhere}))",
        cel.text(
            "The pool <pool> opens on demand, and a nodeName or a toleration of every taint would pass that by. "
            "Remove it, or select another pool.",
            pool=f"variables.pools.filter(p, p in {pools})[0]",
        ),
    )


def training(guarded: Sequence[PoolRules]) -> Iterator[Validation]:
    """The rules that mutation, where there is any, meets on the pod's behalf."""
    if all(pool.reserved for pool in guarded):
        return
    how = _how_to_join(reserved=False)
    if later := [pool.name for pool in guarded if pool.on_demand]:
        select = f"A GPU pod of this namespace belongs in the pool <pool>. Add the nodeSelector {names.POOL}: <pool>."
        only_those = f"variables.fitting.all(p, p in {literal(later)})"
        first = f"variables.fitting.filter(p, !(p in {literal(later)}))"
        how = (
            f"{only_those} ? {cel.text(select, pool='variables.fitting[0]')} : "
            f"{_how_to_join(reserved=False, pools=first)}"
        )
    yield Validation("!variables.training || !variables.mustJoin || variables.placed", how)
    yield Validation(
        # A pod that cannot reach a pool's nodes may rank as it likes, below serving. A bound pod preempts no more.
        f"!({policy.RIVALS_MUST_FINISH}) || !variables.guardedTeam || "
        f"variables.class == '{names.MUST_FINISH_CLASS}' || "
        "(!variables.creating && has(variables.spec.nodeName)) || !(size(variables.tolerations) > 0 || "
        f"(variables.whole && (variables.gated || size(variables.fitting) > 0 || {policy.PRIORITY} >= {_SERVING})))",
        literal(
            f"This priority would preempt must-finish work. Set priorityClassName to {names.HIGH_BURST_CLASS} or "
            f"{names.BURST_CLASS}, or to {names.MUST_FINISH_CLASS} within the team's mustFinishGpus."
        )
        + f" + {policy.ALSO_FOR_ITS_GROUP}",
    )


def serving(config: AdmissionConfig, pools: Sequence[PoolRules]) -> Iterator[Validation]:
    """Advice alone: Bulkhead refuses no serving pod for what it lacks."""
    if reserved := [pool.name for pool in pools if pool.reserved]:
        placed = "variables.placed"
        if config.outside_resources:
            placed = f"({placed} || (size(variables.tolerations) > 0 && {_asks_for_outside(config)}))"
        yield Validation(
            f"!variables.creating || !variables.fitting.exists(p, p in {literal(reserved)}) || ({placed} && "
            f"(variables.yields || {policy.PRIORITY} >= {_SERVING}))",
            f"variables.yields ? {_how_to_join(reserved=False)} : {_how_to_join(reserved=True)}",
        )


def _how_to_join(*, reserved: bool, pools: str = "variables.fitting") -> str:
    lines = joining.one_line(joining.to_pool("<pool>", reserved=reserved)).replace("<pool>", "'<pool>'")
    return cel.text(
        f"A GPU pod of the namespace <namespace> belongs in the pool <pool>. Add to its spec: {lines}",
        namespace=_NAMESPACE,
        pool=f"(variables.selected in {pools} ? variables.selected : {pools}[0])",
    )


def _term_variables(guarded: Sequence[PoolRules]) -> dict[str, str]:
    # On a create this is the API server's own clock, whatever the client sent.
    now = "timestamp(object.metadata.creationTimestamp)"
    shut = []
    for pool in guarded:
        early = [f"{now} < {cel.timestamp(pool.starts_at)}"] if pool.starts_at else []
        late = [f"{now} >= {cel.timestamp(pool.ends_at)}"] if pool.ends_at else []
        if early or late:
            shut.append(f"{literal(pool.name)}: {' || '.join(early + late)}")
    return {"shut": f"variables.fitting.filter(p, {{{', '.join(shut)}}}[?p].orValue(false))"} if shut else {}


def _terms(guarded: Sequence[PoolRules]) -> Iterator[Validation]:
    if terms := {pool.name: _term(pool) for pool in guarded if pool.starts_at or pool.ends_at}:
        yield Validation(
            "!variables.creating || size(variables.shut) == 0 || variables.onLoan || "
            "(size(variables.shut) < size(variables.fitting) && !variables.named.exists(p, p in variables.shut) && "
            "(!variables.blanket || variables.selected != ''))",
            f"{literal(terms)}[variables.shut[0]]",
        )


def _term(pool: PoolRules) -> str:
    start = f" from {format_time(pool.starts_at)}" if pool.starts_at else ""
    end = f" until {format_time(pool.ends_at)}" if pool.ends_at else ""
    owner = " ".join((pool.owner or "").split()) or "a cluster admin"
    return f"The pool {pool.name} admits GPU pods only{start}{end}. Ask {owner} to change that."
