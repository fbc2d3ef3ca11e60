"""Builds admission policies and their bindings, and holds the CEL expressions that several policies share.

Defaults are spelled out, so that what the API server stores equals what was sent, and drift is a plain comparison.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Final, NamedTuple

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.planner.records.admission import KNOWN_GPUS, AdmissionConfig
from bulkhead.render import cel, patch

PODS: Final = "bulkhead-pods"
NODES: Final = "bulkhead-nodes"
LOANS: Final = "bulkhead-loans"
ADVICE: Final = "bulkhead-advice"
PLACEMENT: Final = "bulkhead-placement"
LOAN_PLACEMENT: Final = "bulkhead-loan-placement"
LOAN_DELETIONS: Final = "bulkhead-loan-deletions"
ADJUSTMENTS: Final = "bulkhead-adjustments"

PROBE_NAMESPACE: Final = f"{names.PROBE}-namespace"
"""On a probe pod: the namespace whose pods it stands for."""
PROBE_POOL: Final = f"{names.PROBE}-pool"
"""On a probe pod: the pool whose toleration it must be given, if any."""

_VALIDATING = "admissionregistration.k8s.io/v1"

# Expressions that several policies share. They name no variable, so a match condition can use them too.
CONTAINERS: Final = "(dyn(object).spec.containers + dyn(object).spec.?initContainers.orValue([]))"
HAS_CLAIMS: Final = "has(dyn(object).spec.resourceClaims)"
CLASS: Final = "object.spec.?priorityClassName.orValue('')"
PRIORITY: Final = "object.spec.?priority.orValue(0)"
YIELDS: Final = f"({CLASS} in {cel.literal(names.YIELDING_CLASSES)} || {PRIORITY} < 0)"
"""Whether a pod asks to yield. In a serving namespace, such a pod is not serving."""
IS_TROUGH: Final = f"{CLASS} == '{names.TROUGH_CLASS}'"
RIVALS_MUST_FINISH: Final = f"{PRIORITY} >= {names.PRIORITIES[names.MUST_FINISH_CLASS]}"
SELECTED_POOL: Final = f"object.spec.?nodeSelector[?'{names.POOL}'].orValue('')"
SELECTED_LOAN: Final = f"dyn(object).spec.?nodeSelector[?'{names.LOAN}'].orValue('')"
BORROW_LABEL: Final = f"object.metadata.?labels[?'{names.BORROW}'].orValue('')"
NAMES_OUR_TAINT: Final = f"t.?key.orValue('') in ['', '{names.POOL}']"
"""Of a toleration `t`."""
IN_A_POD_GROUP: Final = "has(dyn(object).spec.schedulingGroup)"
"""The scheduler places no member of a PodGroup while one has another priority than the group."""
ALSO_FOR_ITS_GROUP: Final = f"({IN_A_POD_GROUP} ? ' Give its PodGroup the same priorityClassName.' : '')"
IS_A_MIRROR: Final = "request.userInfo.?username.orValue('').startsWith('system:node:')"
"""A kubelet creates only the mirrors of its static pods, which run whatever admission says."""
UNGATING: Final = "has(oldObject.spec.schedulingGates) && !has(object.spec.schedulingGates)"


class Validation(NamedTuple):
    """One validation of a policy, as two CEL expressions."""

    holds: str
    otherwise: str
    """The expression for the message."""


def metadata(name: str, namespace: str | None = None) -> Json:
    return {"name": name, "labels": {names.MANAGED_BY: names.MANAGER}} | ({"namespace": namespace} if namespace else {})


def revision(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


def probed(policy: str) -> str:
    """The expression for whether this is the operator's dry run, which asks a policy for its revision."""
    return f"(request.?dryRun.orValue(false) && object.metadata.?labels[?'{names.PROBE}'].orValue('') == '{policy}')"


def namespace(policy: str) -> str:
    """The expression for the namespace by which a mutation places a pod. A probe of `policy` names its own."""
    return f"({probed(policy)} ? string(object.metadata.annotations['{PROBE_NAMESPACE}']) : request.namespace)"


def annotation(key: str) -> str:
    return f"object.metadata.?annotations[?'{key}'].orValue('')"


def asks_for(resource: str, containers: str = "variables.containers") -> str:
    """The expression for whether a pod asks for a resource."""
    return f"{containers}.exists(c, c.resources.?requests[?{resource}].orValue('0') != '0')"


def asks_for_any_gpu(config: AdmissionConfig, containers: str = "variables.containers") -> str:
    """A limit becomes a request by default, and a device class's implicit resource may have a request alone."""
    own = sorted(f"{resource}$" for resource in config.resources if not resource.startswith(KNOWN_GPUS))
    pattern = cel.literal(f"^({'|'.join((*KNOWN_GPUS, *own))})".replace(".", "[.]"))
    return (
        f"{containers}.exists(c, c.resources.?requests.orValue({{}})"
        f".exists(r, r.matches({pattern}) && c.resources.requests[r] != '0'))"
    )


def may_belong_in_a_pool(config: AdmissionConfig) -> str:
    """The expression for whether a pod asks for GPUs, or has claims while some pool counts DRA devices."""
    gpu = asks_for_any_gpu(config, CONTAINERS)
    return f"({HAS_CLAIMS} || {gpu})" if any(pool.takes_claims for pool in config.pools) else gpu


def toleration(pool: str) -> str:
    """The expression for the toleration of one pool."""
    return f"{{'key': '{names.POOL}', 'operator': 'Equal', 'value': string({pool}), 'effect': 'NoSchedule'}}"


def pools_by_namespace(config: AdmissionConfig) -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    for pool in config.pools:
        for namespace in pool.namespaces:
            table.setdefault(namespace, []).append(pool.name)
    return table


def validating(
    name: str, matching: Json, variables: Mapping[str, str], checks: Iterable[Validation], action: str
) -> tuple[Json, Json]:
    validations = [
        {"expression": cel.untyped(holds), "messageExpression": cel.untyped(otherwise), "reason": "Forbidden"}
        for holds, otherwise in checks
    ]
    spec = matching | {"failurePolicy": "Fail" if action == "Deny" else "Ignore", "validations": validations}
    if variables:
        spec["variables"] = named({name: cel.untyped(value) for name, value in variables.items()})
    return _with_binding(_VALIDATING, "ValidatingAdmissionPolicy", name, spec, {"validationActions": [action]})


def mutating(
    api_version: str,
    name: str,
    matching: Json,
    variables: Mapping[str, str],
    patches: Iterable[str],
    prober: str,
    stamp_in: str = names.REVISION,
) -> tuple[tuple[Json, Json], str]:
    """A policy and its binding, and the revision that they stamp on the probe of the policy `prober`.

    The stamp is one more step of the same JSON Patch, so a probe whose patch fails comes back without it.

    The patches are one expression, because the API server encodes the pod anew for each. They run again after a
    webhook that changed the pod, and may have dropped our toleration, so they must leave a placed pod as it is.
    """
    changes = " +\n".join(patches)
    stamp = revision(matching, variables, changes)
    stamping = patch.when(probed(prober), patch.set_key("/metadata/annotations", stamp_in, cel.literal(stamp)))
    expression = f"{changes} +\n{stamping}"
    spec = matching | {
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "IfNeeded",
        "variables": named(variables),
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": expression}}],
    }
    return _with_binding(api_version, "MutatingAdmissionPolicy", name, spec, {}), stamp


def _with_binding(api_version: str, kind: str, name: str, spec: Json, binding: Json) -> tuple[Json, Json]:
    common = {"apiVersion": api_version, "metadata": metadata(name)}
    return (
        common | {"kind": kind, "spec": spec},
        common | {"kind": f"{kind}Binding", "spec": {"policyName": name} | binding},
    )


def matching(resources: Sequence[str], operations: Sequence[str], exempt: Collection[str], **conditions: str) -> Json:
    """Exempt namespaces are left out by a selector, which holds even when a policy fails to compile."""
    outside = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": sorted(exempt)}
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": list(operations),
        "resources": list(resources),
        "scope": "*",
    }
    return {
        "matchConstraints": {
            "matchPolicy": "Equivalent",
            "namespaceSelector": {"matchExpressions": [outside]},
            "objectSelector": {},
            "resourceRules": [rule],
        },
    } | ({"matchConditions": named(conditions)} if conditions else {})


def named(expressions: Mapping[str, str]) -> list[Json]:
    return [{"name": name, "expression": expression} for name, expression in expressions.items()]
