"""Keeps a pod with no GPU from outranking serving on a reservation that is not its namespace's own.

Such a pod may run on any node that it tolerates, because agents must run everywhere, and any namespace may name any
priority class. Mutation lowers the pod to just below serving, which stops no add-on from starting. Without mutation the
only choice is to refuse, so that is kept for a pod which asks for more of a node than an agent does.

In a reservation that namespaces share, their own large pods are lowered too, if they name a system class.
"""

from collections.abc import Sequence
from typing import Final

from bulkhead.api import names
from bulkhead.planner.records.admission import AdmissionConfig, PoolRules
from bulkhead.render import policy
from bulkhead.render.cel import literal
from bulkhead.render.policy import CONTAINERS, IS_A_MIRROR, Validation

AGENT_REQUESTS: Final = {"cpu": 2, "memory": 4 << 30, "ephemeral-storage": 4 << 30}
"""The most that a pod may request and still count as an agent."""
SIZE: Final = "2 CPUs, 4Gi of memory or 4Gi of ephemeral storage"
FIX: Final = f"Set priorityClassName to {names.BELOW_SERVING_CLASS}, or have its namespace added to exemptNamespaces."

RANKS_WITH_SERVING: Final = f"dyn(object).spec.?priority.orValue(0) >= {names.PRIORITIES[names.SERVING_CLASS]}"
_HAS_A_SYSTEM_CLASS = f"{policy.CLASS}.startsWith('system-')"
_OF_A_DAEMON_SET = "object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')"


def _requests_more(resource: str, most: int) -> str:
    """Containers and sidecars run together. Any other init container runs alone."""
    amount = f"quantity(c.?resources.?requests[?'{resource}'].orValue('0')).asApproximateFloat()"
    together = f"{CONTAINERS}.filter(c, has(c.restartPolicy) || c in dyn(object).spec.containers)"
    alone = f"({CONTAINERS} + [dyn(object).spec])"
    return f"{together}.map(c, {amount}).sum() > {float(most)} || {alone}.exists(c, {amount} > {float(most)})"


IS_LARGE: Final = f"({' || '.join(_requests_more(*limit) for limit in AGENT_REQUESTS.items())})"


def is_lowered(config: AdmissionConfig) -> str:
    """The expression for a pod that mutation ranks below serving. A DaemonSet's agents keep their rank.

    A mutation does not know the nodes, nor what a gated pod will be given, so it takes both to reach a reservation.
    """
    if not (guarded := [pool for pool in config.pools if pool.enforced and pool.reserved]):
        return "false"
    unknown = "has(variables.spec.nodeName) || has(variables.spec.schedulingGates)"
    shared = literal([pool.name for pool in guarded if len(pool.namespaces) > 1])
    rivals = f"!(p in variables.pools) || (p in {shared} && {_HAS_A_SYSTEM_CLASS} && {IS_LARGE})"
    return (
        f"{RANKS_WITH_SERVING} && !{policy.HAS_CLAIMS} && !{policy.asks_for_any_gpu(config, CONTAINERS)} && "
        f"{_reaches(guarded, unknown, rivals)} && !{IS_A_MIRROR} && "
        f"({IS_LARGE} || !{_OF_A_DAEMON_SET})"
    )


def refusal(guarded: Sequence[PoolRules]) -> Validation:
    """A toleration that is added later would pass the mutation by. The policy for nodes judges a `nodeName`."""
    return Validation(
        f"!({RANKS_WITH_SERVING}) || variables.restricted || has(variables.spec.nodeName) || "
        f"!{_reaches(guarded, 'false')} || (variables.whole && !{IS_LARGE})",
        literal(f"With this priority and these tolerations, the pod could take a reserved node from serving. {FIX}"),
    )


def _reaches(guarded: Sequence[PoolRules], regardless: str, rivals: str = "!(p in variables.pools)") -> str:
    """The expression for whether the pod could run in a reservation, `p`, in which it rivals others."""
    tolerates = (
        f"variables.tolerations.exists(t, {policy.NAMES_OUR_TAINT} && t.?effect.orValue('') in ['', 'NoSchedule'] && "
        "(t.?operator.orValue('') == 'Exists' || t.?value.orValue('') == p))"
    )
    rules_out = (
        f"e.key in ['{names.POOL}', '{names.CLASS}'] && e.operator != 'Exists' && (e.operator == 'NotIn') == "
        f"((e.key == '{names.POOL}' ? p : '{names.INFERENCE}') in e.?values.orValue([]))"
    )
    return (
        f"{literal([pool.name for pool in guarded if pool.reserved])}.exists(p, ({rivals}) && "
        f"({regardless} || {tolerates}) && variables.selected in ['', p] && "
        f"(size(variables.terms) == 0 || variables.terms.exists(t, !t.exists(e, {rules_out}))))"
    )
