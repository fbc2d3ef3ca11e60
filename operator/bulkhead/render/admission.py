"""The admission policies for a plan, in three groups that change for different reasons.

A policy has no status that says it is loaded. So each group's refusing policy refuses the operator's dry-run pod, with
its revision as the message. The API server may load a later write before an earlier one, so the group's other policies
add their revisions too: a mutating policy stamps the pod, which the refusal echoes, and a warning policy warns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.planner.records.admission import AdmissionConfig, ReservedNodes
from bulkhead.render import (
    adjustments,
    cel,
    group_placement,
    loan_deletions,
    loan_rules,
    node_rules,
    placement,
    pod_matching,
    pod_rules,
    policy,
    samples,
)
from bulkhead.render.policy import Validation
from bulkhead.render.samples import Sample

IN_FORCE = "In force: "
_DUE = policy.annotation(policy.PROBE_POOL)
_OUTCOME = (
    f"{policy.annotation(names.REVISION)} + {policy.annotation(group_placement.STAMP)} + "
    f"({_DUE} == '' || {policy.toleration(_DUE)} in "
    "dyn(object).spec.?tolerations.orValue([]) ? '' : ' but not patched')"
)
"""What the mutation did to a probe pod: its stamp, and whether the toleration that is due is missing."""


@dataclass(frozen=True, slots=True)
class Policies:
    """A group of policies and bindings that is written together, and probed as one."""

    objects: tuple[Json, ...] = ()
    answer: str | None = None
    """What follows IN_FORCE in the answer to a probe, once all of them are loaded."""
    samples: tuple[Sample, ...] = ()
    """The GPU pods that must get that answer too. A pod whose patch is missing gets another."""


def policies(config: AdmissionConfig, nodes: ReservedNodes) -> dict[str, Policies]:
    """Each group, by the name of its policy that refuses. The first ends loans, so it is written first."""
    return {
        policy.LOANS: _for_loans(config),
        policy.NODES: _for_nodes(config, nodes),
        policy.PODS: _for_pods(replace(config, loans=())),
    }


@lru_cache(2)
def _for_loans(config: AdmissionConfig) -> Policies:
    if not any(pool.enforced for pool in config.pools):
        return Policies()
    deletions, mutation = Policies(loan_deletions.objects(config)), Policies()
    config = replace(config, loans=config.namespace_loans)
    if config.mutation and config.loans:
        asks = policy.matching(["pods"], ["CREATE"], config.exempt, borrows=loan_rules.asks_to_be_placed(config))
        fields = loan_rules.placement_variables(config)
        objects, stamp = policy.mutating(
            config.mutation, policy.LOAN_PLACEMENT, asks, fields, loan_rules.PATCHES, policy.LOANS
        )
        mutation = Policies(objects, stamp, tuple(samples.for_loans(config)))
    matching = policy.matching(["pods"], ["CREATE", "UPDATE"], config.exempt, borrows=loan_rules.borrows(config))
    return _group(policy.LOANS, matching, loan_rules.variables(config), loan_rules.CHECKS, mutation, deletions)


@lru_cache(2)
def _for_nodes(config: AdmissionConfig, nodes: ReservedNodes) -> Policies:
    if not (resources := node_rules.resources(config, nodes)):
        return Policies()
    matching = policy.matching(resources, ["CREATE"], config.exempt, namesANode=node_rules.NAMES_A_NODE)
    return _group(policy.NODES, matching, node_rules.variables(config, nodes), [node_rules.CHECK])


@lru_cache(2)
def _for_pods(config: AdmissionConfig) -> Policies:
    if not config.pools:
        return Policies()
    matching = policy.matching(["pods"], ["CREATE", "UPDATE"], config.exempt, **pod_matching.conditions(config))
    advice, mutation = _advice(config, matching), Policies()
    enforced = [pool for pool in config.pools if pool.enforced]
    if not enforced:
        return _group(policy.PODS, matching, {}, [], advice)
    if config.mutation:
        asks = policy.matching(["pods"], ["CREATE"], config.exempt, gpuPod=placement.asks_to_be_placed(config))
        fields = placement.variables(config)
        objects, stamp = policy.mutating(
            config.mutation, policy.PLACEMENT, asks, fields, placement.patches(fields), policy.PODS
        )
        mutation = Policies((*adjustments.warning(config.exempt), *objects), stamp, tuple(samples.for_pools(config)))
    checks = [
        *pod_rules.isolation(config, enforced),
        *pod_rules.overflow(config),
        *pod_rules.on_demand(config),
        *pod_rules.training(enforced),
    ]
    return _group(
        policy.PODS, matching, pod_rules.variables(config, enforced), checks, mutation, _for_groups(config), advice
    )


def _for_groups(config: AdmissionConfig) -> Policies:
    if not (config.mutation and any(pool.reserved and pool.enforced for pool in config.pools)):
        return Policies()
    return Policies(*group_placement.objects(config, config.mutation), tuple(group_placement.samples(config)))


def _advice(config: AdmissionConfig, matching: Json) -> Policies:
    warned = [pool for pool in config.pools if not pool.enforced]
    refusals = list(pod_rules.isolation(config, warned)) if warned else []
    unplaced = [*pod_rules.training(warned), *pod_rules.serving(config, warned)]
    then = "With mode: Enforce, Bulkhead sees to this itself. " if config.mutation else "Due before mode: Enforce. "
    checks = [
        *(
            Validation(check.holds, f"'With mode: Enforce, this is refused. ' + ({check.otherwise})")
            for check in refusals
        ),
        *(Validation(check.holds, f"{cel.literal(then)} + ({check.otherwise})") for check in unplaced),
        *pod_rules.serving(config, [] if config.mutation else [pool for pool in config.pools if pool.enforced]),
    ]
    if not checks:
        return Policies()
    variables = pod_rules.variables(config, warned)
    revision = policy.revision(matching, variables, checks)
    probe = Validation(f"!{policy.probed(policy.PODS)}", f"'{IN_FORCE}{revision}'")
    return Policies(policy.validating(policy.ADVICE, matching, variables, [probe, *checks], "Warn"), revision)


def _group(
    name: str, matching: Json, variables: Mapping[str, str], checks: Sequence[Validation], *companions: Policies
) -> Policies:
    """The policy that refuses, after its companions. Give those in the order of their answers: stamp, then warning."""
    objects = [obj for companion in companions for obj in companion.objects]
    revision = policy.revision(matching, variables, checks, objects)
    probe = Validation(f"!{policy.probed(name)}", f"'{IN_FORCE}{revision}' + {_OUTCOME}")
    refusing = policy.validating(name, matching, variables, [probe, *checks], "Deny")
    answer = revision + "".join(companion.answer or "" for companion in companions)
    return Policies((*objects, *refusing), answer, tuple(pod for companion in companions for pod in companion.samples))
