"""What a pod may ask for. These rules see no node, so they are small, and their refusals can say what to change.

Enforced pools get them as refusals and pools in Warn mode as warnings, from the same text.
"""

from collections.abc import Iterator, Sequence

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.planner.admission import AdmissionConfig, PoolRules
from bulkhead.render import cel, joining, policy
from bulkhead.render.cel import literal
from bulkhead.render.policy import CONTAINERS, Check, asks_for, asks_for_any_gpu, pools_by_namespace

_NAMESPACE = "request.namespace"
_PREEMPTS_MUST_FINISH = names.PRIORITIES[names.MUST_FINISH_CLASS]


def variables(config: AdmissionConfig, guarded: Sequence[PoolRules]) -> dict[str, str]:
    overflows = {pool.name: pool.overflow for pool in config.pools if pool.overflow}
    overflow = f" + variables.pools.map(p, {literal(overflows)}[?p].orValue(p))" if overflows else ""
    required = "affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms"
    return {
        "spec": "dyn(object.spec)",
        "containers": CONTAINERS,
        "creating": "request.operation == 'CREATE'",
        # Kueue and its like say where a pod goes as they lift its gate.
        "gated": "has(variables.spec.schedulingGates)",
        "whole": f"variables.creating || ({policy.UNGATING})",
        "class": policy.CLASS,
        "gpu": f"has(variables.spec.resourceClaims) || {asks_for_any_gpu(config)}",
        "guarded": literal([pool.name for pool in guarded]),
        **cel.lookup("pools", _NAMESPACE, pools_by_namespace(config), []),
        "training": f"variables.pools.exists(p, p in {literal([p.name for p in config.pools if not p.reserved])})",
        "restricted": "variables.training || variables.gpu",
        "usable": f"variables.pools{overflow}",
        "fitting": f"variables.pools.filter(p, {asks_for(resource_of(config, 'p'))})",
        "selected": policy.SELECTED_POOL,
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
        "terms": f"variables.spec.?{required}.orValue([]).map(t, t.?matchExpressions.orValue([]))",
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
        ),
        "placed": "variables.joined && size(variables.tolerations) > 0",
        **_term_variables(guarded),
    }


def resource_of(config: AdmissionConfig, pool: str) -> str:
    """The expression for the resource that a pool counts."""
    resources = {each.name: each.resource for each in config.pools}
    return literal(*set(resources.values())) if len(set(resources.values())) == 1 else f"{literal(resources)}[{pool}]"


def isolation(guarded: Sequence[PoolRules]) -> Iterator[Check]:
    yield Check(
        "size(variables.foreign) == 0 || !variables.restricted || variables.onLoan",
        cel.text(
            "The pool <pools> is not open to the namespace <namespace>. Remove the toleration or nodeSelector that "
            "names it. To use a reservation's idle nodes, ask for a loan with `bulkhead borrow`.",
            pools="variables.foreign[0]",
            namespace=_NAMESPACE,
        ),
    )
    away = {"key": names.CLASS, "operator": "DoesNotExist"}
    yield Check(
        "!variables.blanket || !variables.restricted || "
        "(variables.whole && (variables.joined || variables.keptOut || variables.onLoan))",
        literal(
            "A toleration of every taint, or of every pool, would let this pod onto nodes that are held for others. "
            f"Remove it, or create the pod with a nodeSelector {names.POOL} for a pool of its own, or with the "
            f"required node affinity {joining.one_line(away)}."
        ),
    )
    yield Check(
        f"!variables.creating || !(variables.class in ['{names.SERVING_CLASS}', '{names.MUST_FINISH_CLASS}']) || "
        f"(size(variables.pools) > 0 && variables.training == (variables.class == '{names.MUST_FINISH_CLASS}'))",
        literal(
            f"The priority class {names.SERVING_CLASS} is for the namespaces of a reservation, and "
            f"{names.MUST_FINISH_CLASS} for the teams of a burst pool. Remove priorityClassName."
        ),
    )
    if any(not pool.reserved for pool in guarded):
        yield from _terms(guarded)


def training(guarded: Sequence[PoolRules]) -> Iterator[Check]:
    """The rules that mutation, where there is any, meets on the pod's behalf."""
    if all(pool.reserved for pool in guarded):
        return
    yield Check("!variables.training || !variables.mustJoin || variables.placed", _how_to_join(reserved=False))
    yield Check(
        f"!variables.creating || variables.spec.?priority.orValue(0) < {_PREEMPTS_MUST_FINISH} || "
        f"!variables.training || variables.class == '{names.MUST_FINISH_CLASS}' || "
        "!variables.fitting.exists(p, p in variables.guarded)",
        literal(
            f"This priority would preempt must-finish work. Set priorityClassName to {names.BURST_CLASS}, or to "
            f"{names.MUST_FINISH_CLASS} within the team's mustFinishGpus."
        ),
    )


def serving(pools: Sequence[PoolRules]) -> Iterator[Check]:
    """Advice alone: Bulkhead refuses no serving pod for what it lacks."""
    if reserved := [pool.name for pool in pools if pool.reserved]:
        yield Check(
            f"!variables.creating || !variables.fitting.exists(p, p in {literal(reserved)}) || (variables.placed && "
            f"variables.spec.?priority.orValue(0) >= {names.PRIORITIES[names.SERVING_CLASS]})",
            _how_to_join(reserved=True),
        )


def _how_to_join(*, reserved: bool) -> str:
    lines = joining.one_line(joining.to_pool("<pool>", reserved=reserved)).replace("<pool>", "'<pool>'")
    return cel.text(
        f"A GPU pod of the namespace <namespace> belongs in the pool <pool>. Add to its spec: {lines}",
        namespace=_NAMESPACE,
        pool="(variables.selected in variables.fitting ? variables.selected : variables.fitting[0])",
    )


def _term_variables(guarded: Sequence[PoolRules]) -> dict[str, str]:
    shut = []
    for pool in guarded:
        early = [f"variables.now < {cel.timestamp(pool.starts_at)}"] if pool.starts_at else []
        late = [f"variables.now >= {cel.timestamp(pool.ends_at)}"] if pool.ends_at else []
        if early or late:
            shut.append(f"{literal(pool.name)}: {' || '.join(early + late)}")
    # On a create this is the API server's own clock, whatever the client sent.
    now = "timestamp(object.metadata.creationTimestamp)"
    return (
        {"now": now, "shut": f"variables.fitting.filter(p, {{{', '.join(shut)}}}[?p].orValue(false))"} if shut else {}
    )


def _terms(guarded: Sequence[PoolRules]) -> Iterator[Check]:
    if terms := {pool.name: _term(pool) for pool in guarded if pool.starts_at or pool.ends_at}:
        yield Check(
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
