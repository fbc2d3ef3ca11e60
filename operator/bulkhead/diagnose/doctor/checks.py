"""Checks a cluster for what Bulkhead needs, before or after it is installed. Each check that fails names its fix.

Nothing is written: rights are asked about, and the policies are tried with dry runs.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from textwrap import indent

from bulkhead import __version__
from bulkhead.api import names
from bulkhead.api.conditions import Reason, Type, count, some
from bulkhead.api.names import Json
from bulkhead.diagnose import rivals
from bulkhead.diagnose.doctor import (
    autoscalers,
    daemon_sets,
    fair_sharing,
    helper_pods,
    namespace_labels,
    platforms,
    rights,
    schedulers,
)
from bulkhead.diagnose.doctor.findings import Result
from bulkhead.diagnose.doctor.node_pools import NodePool
from bulkhead.diagnose.gpu_kinds import lesser_gpus
from bulkhead.kube.cache import apis, snapshot
from bulkhead.kube.client import installation, kinds
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.parse import workloads
from bulkhead.kube.probe import probes
from bulkhead.planner.plan import plan
from bulkhead.planner.pools.resolution import resolve
from bulkhead.planner.records.clock import Clock
from bulkhead.planner.records.snapshot import AnyPool, Snapshot
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.render import admission, cel, joining, policy

OLDEST = (1, 30)
_LOADS_POLICIES_SAFELY = (1, 34)
_CONFIG_MAP = kinds.Kind("v1", "ConfigMap", "configmaps", namespaced=True)
_NOT_RECONCILED = (Reason.RECONCILE_FAILED, Reason.STATUS_STALE)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    name: str
    result: Result
    message: str
    fix: str = ""


_Found = Iterator[tuple[Result, str, str]]


def examine(client: Client, namespace: str | None = None) -> Iterator[Diagnosis]:
    doctor = _Doctor(client, namespace)
    checks: dict[str, Callable[[], _Found]] = {
        "Kubernetes": doctor.kubernetes,
        "Platform": doctor.platform,
        "Policy support": doctor.policy_support,
        "Other policies": doctor.other_policies,
        "GPU nodes": doctor.gpu_nodes,
        "DaemonSets": doctor.daemon_sets,
        "Helper pods": doctor.helper_pods,
        "Zone balancing": lambda: autoscalers.zone_balancing(doctor.raw(kinds.POD)),
        "CRDs": doctor.crds,
    }
    if any(map(client.serves, snapshot.RESOURCES)):
        checks |= {
            "RBAC": doctor.rbac,
            "Approval policy": doctor.approval_policy,
            "Operator": doctor.operator,
            "Enforcement": doctor.enforcement,
            "Pools": doctor.pools,
            "Serving": doctor.serving,
            "Priorities": doctor.priorities,
            "Schedulers": lambda: schedulers.findings(doctor.raw(kinds.POD), doctor.cluster.reservations),
            "Fair sharing": doctor.fair_sharing,
            "Autoscalers": doctor.autoscalers,
            "Namespace labels": doctor.namespace_labels,
        }
    for name, check in checks.items():
        try:
            yield from (Diagnosis(name, *found) for found in check())
        except ApiError as error:
            if error.status != 403:
                raise
            yield Diagnosis(name, Result.FAIL, f"Could not be checked: {error}", "Run this as a cluster admin.")


class _Doctor:
    def __init__(self, client: Client, namespace: str | None) -> None:
        self.client, self._namespace = client, namespace
        self.stale: str | None = None
        """Why status is not being refreshed, once the operator has been checked."""

    @cached_property
    def account(self) -> tuple[str, str]:
        namespace, name = installation.service_account(self.client)
        return self._namespace or namespace, name

    @cached_property
    def objects(self) -> list[Json]:
        return snapshot.fetch(self.client)

    def raw(self, kind: kinds.Kind) -> list[Json]:
        return [obj for obj in self.objects if obj["kind"] == kind.name]

    @cached_property
    def cluster(self) -> Snapshot:
        return snapshot.snapshot_of(self.objects)

    @property
    def all_pools(self) -> list[AnyPool]:
        return [*self.cluster.reservations, *self.cluster.burst_pools]

    @property
    def reinstall(self) -> str:
        upgrade = f"helm upgrade bulkhead charts/bulkhead -n {self.account[0]} --reset-then-reuse-values"
        return f"Apply the chart again. Helm 4 needs --force-conflicts to undo an edit by hand.\n  {upgrade}"

    @property
    def see_logs(self) -> str:
        kubectl = f"kubectl -n {self.account[0]}"
        return f"See why:\n  {kubectl} get pods\n  {kubectl} logs -l app.kubernetes.io/name=bulkhead --tail=50 --prefix"

    @cached_property
    def version(self) -> str:
        return str(self.client.request("GET", "/version")["gitVersion"])

    def is_at_least(self, minor: tuple[int, int]) -> bool:
        return tuple(map(int, re.findall(r"\d+", self.version)[:2])) >= minor

    def kubernetes(self) -> _Found:
        if self.is_at_least(OLDEST):
            yield Result.OK, self.version, ""
        else:
            yield Result.FAIL, f"{self.version} is too old.", f"Upgrade to Kubernetes {OLDEST[0]}.{OLDEST[1]} or later."

    def platform(self) -> _Found:
        nodes, parsed = self.raw(kinds.NODE), self.cluster.nodes
        with_gpus = [node for node in nodes if daemon_sets.is_gpu_node(parsed[node["metadata"]["name"]])]
        return platforms.findings(self.client, with_gpus or nodes, self.version)

    def other_policies(self) -> _Found:
        if self.is_at_least(_LOADS_POLICIES_SAFELY) or not self.client.serves(kinds.POLICY):
            return
        if exposed := [
            found["metadata"]["name"] for found in self.client.items(kinds.POLICY) if _reads_variables(found)
        ]:
            message = (
                f"{self.version} may crash if it loads a policy while a request passes through {some(exposed)}, and "
                "Bulkhead rewrites a policy for each loan and each node that moves."
            )
            fix = "Upgrade to Kubernetes 1.34, or write dyn(variables).NAME for each variables.NAME in those policies."
            yield Result.WARN, message, fix
        else:
            yield Result.OK, "None can crash this API server while it loads ours.", ""

    def policy_support(self) -> _Found:
        if not self.client.serves(kinds.POLICY):
            fix = f"Have the API server serve ValidatingAdmissionPolicy in {kinds.POLICY.api_version}."
            yield Result.FAIL, "There are no validating admission policies, so nothing could be enforced.", fix
        elif set(apis.optional_apis(self.client)).intersection(kinds.MUTATION_VERSIONS):
            yield Result.OK, "Validating and mutating policies are served, so manifests need no change.", ""
        else:
            lines = indent(joining.lines(joining.to_pool("POOL", reserved=True)), "  ")
            fix = (
                f"Add this to each GPU pod's spec, the class for serving alone:\n{lines}\n"
                "Or, on 1.34 and 1.35, start the API server with --feature-gates=MutatingAdmissionPolicy=true "
                "--runtime-config=admissionregistration.k8s.io/v1beta1=true"
            )
            yield Result.WARN, "There are no mutating policies, so each GPU pod must name its pool.", fix

    def gpu_nodes(self) -> _Found:
        if nodes := sum(map(daemon_sets.is_gpu_node, self.cluster.nodes.values())):
            yield Result.OK, f"{nodes:,} of {count(len(self.cluster.nodes), 'node')}.", ""
        else:
            fix = "Install your vendor's device plugin. For a resource of another name, set a pool's nodes.resource."
            yield Result.WARN, f"No node offers {names.GPU}, or any other GPU resource that Bulkhead knows.", fix
        for lesser in lesser_gpus(ClusterState.of(self.cluster, datetime.now(UTC))):
            yield Result.WARN, lesser.message, lesser.fix

    def daemon_sets(self) -> _Found:
        raw = {snapshot.key_of(daemon_set): daemon_set for daemon_set in self.raw(kinds.DAEMON_SET)}
        stranded = daemon_sets.stranded(self.cluster)
        nvidia = [key for key in raw if daemon_sets.is_gpu_operators(raw[key])]
        lacks = f"could not come back under the taint {names.POOL}, so Bulkhead would withhold it from"
        if theirs := [key for key in nvidia if key in stranded]:
            nodes = {node for key in theirs for node in stranded[key]}
            fix = (
                "Add these to the values of NVIDIA's GPU Operator, with any tolerations that you have set, and run "
                "helm upgrade. Its pods restart, and a driver upgrade policy may then drain nodes: choose the hour.\n"
                + indent(daemon_sets.gpu_operator_values(), "  ")
            )
            yield Result.FAIL, f"{some(map('/'.join, theirs), 20)} {lacks} {some(nodes)}.", fix
        for key in (key for key in stranded if key not in nvidia):
            fix = f"Add the toleration where it is defined, or:\n  {daemon_sets.patch_command(raw[key])}"
            yield Result.FAIL, f"{'/'.join(key)} {lacks} {some(stranded[key])}.", fix
        for namespace in sorted({namespace for namespace, _ in nvidia} - self.cluster.exempt):
            message = f"The GPU Operator's namespace {namespace} is not exempt, so its validator pods would be refused."
            yield Result.FAIL, message, f"Add {namespace} to exemptNamespaces in Bulkhead's values."
        if not stranded:
            yield Result.OK, f"Each one on a GPU node tolerates {names.POOL}.", ""

    def helper_pods(self) -> _Found:
        helpers = helper_pods.unexempted(self.objects, self.cluster)
        for helper in helpers:
            message = (
                f"{helper.namespace} is not exempt. {helper.evidence}, and a reserved node would refuse such a pod."
            )
            fix = f"If this is GPU software, add {helper.namespace} to exemptNamespaces in Bulkhead's values."
            yield Result.FAIL if helper.certain else Result.WARN, message, fix
        if not helpers:
            yield Result.OK, "No GPU driver or scheduler was found outside the exempt namespaces.", ""

    def crds(self) -> _Found:
        found = {kind.name: self.client.find(kinds.CRD, f"{kind.plural}.{kind.group}") for kind in snapshot.RESOURCES}
        labels = (crd["metadata"].get("labels", {}) for crd in found.values() if crd)
        if not any(found.values()):
            install = f"helm install bulkhead charts/bulkhead -n {self.account[0]} --create-namespace --wait"
            yield Result.FAIL, "Bulkhead is not installed.", f"See docs/tasks/install.md for the image, then: {install}"
        elif absent := [name for name, crd in found.items() if not crd]:
            yield Result.FAIL, f"Missing: {some(absent)}.", self.reinstall
        elif others := {marks.get("app.kubernetes.io/version", __version__) for marks in labels} - {__version__}:
            message = f"The cluster has Bulkhead {some(others)}, and this command is {__version__}."
            yield Result.WARN, message, "Upgrade the older, or `bulkhead plan` may differ from the operator."
        else:
            yield Result.OK, f"Bulkhead {__version__}.", ""

    def rbac(self) -> _Found:
        account = "/".join(self.account)
        if lacking := rights.missing(self.client, *self.account):
            yield Result.FAIL, f"The ServiceAccount {account} may not {some(set(map(str, lacking)))}.", self.reinstall
        else:
            yield Result.OK, f"The ServiceAccount {account} has every right that it needs.", ""

    def approval_policy(self) -> _Found:
        if not rights.may_borrow(self.client, self.account[0]):
            raise ApiError(403, "you may not create a borrow, even as a dry run")
        if probes.approval_since(self.client, self.account[0]):
            yield Result.OK, "A borrow in somebody else's name is refused.", ""
        else:
            message = f"{names.APPROVAL_POLICY} does not refuse a borrow in another's name, so no borrow will start."
            yield Result.FAIL, message, self.reinstall

    def enforcement(self) -> _Found:
        """Sends the operator's dry-run pods. It is enough that one namespace lets them reach the policies."""
        if not self.all_pools:
            return
        members = (namespace for pool in self.all_pools for namespace in pool.spec.namespaces)
        wanted = dict.fromkeys(("default", *members, *sorted(self.cluster.namespaces)))
        current = plan(self.cluster, datetime.now(UTC))
        groups = admission.policies(current.admission, current.reserved_nodes)
        refusals, unpatched = [], []
        for namespace in [
            name for name in wanted if name in self.cluster.namespaces and name not in self.cluster.exempt
        ][:20]:
            try:
                answer = probes.answer_of(self.client, policy.PODS, namespace)
                missing = answer and self._missing_patch(namespace, groups)
            except ApiError as error:
                if error.transient or "cannot create resource" in str(error):
                    raise
                refusals.append(f"In {namespace}: {error}")
                continue
            if missing:
                unpatched.append(missing)
                continue
            if answer is None:
                fix = f"The operator puts it back. If it is alive, find what removes or changes {policy.PODS}."
                yield Result.FAIL, f"{policy.PODS} is not in force, so only taints keep pods apart.", fix
            else:
                yield Result.OK, f"{policy.PODS} answers a dry-run pod.", ""
            return
        if unpatched:
            yield Result.FAIL, unpatched[0], probes.MISSING_PATCH_FIX
        elif refusals:
            fix = f"Let pods with the label {names.PROBE} past it. They are only ever dry runs."
            yield Result.FAIL, f"Something else refuses the pod that tests the policies. {refusals[0]}", fix

    def _missing_patch(self, namespace: str, groups: Mapping[str, admission.Policies]) -> str:
        for name, group in groups.items():
            answer = probes.answer_of(self.client, name, namespace) if group.samples else None
            if missing := probes.missing_patch(self.client, name, namespace, group.samples, answer):
                return missing
        return ""

    def priorities(self) -> _Found:
        if not self.cluster.reservations:
            return
        known = workloads.workloads_of([*self.objects, *workloads.fetch(self.client)])
        found = list(rivals.rivals(plan(self.cluster, datetime.now(UTC)), known))
        yield from ((Result.WARN, message, rivals.FIX) for message in found)
        defaults = (obj for obj in self.raw(kinds.PRIORITY_CLASS) if obj.get("globalDefault"))
        if low := [default["metadata"]["name"] for default in defaults if default["value"] < 0]:
            message = f"The default priority class {low[0]} is negative, so a pod that names no class is not serving."
            yield Result.WARN, message, f"Give each serving workload priorityClassName: {names.SERVING_CLASS}."
        elif not found:
            yield Result.OK, "No workload outside the pools can take a reserved node from serving.", ""

    def namespace_labels(self) -> _Found:
        if not (selecting := [pool.name for pool in self.all_pools if pool.spec.namespace_selectors]):
            return
        teams = resolve(self.cluster, Clock(datetime.now(UTC)), {}).training
        if grants := list(namespace_labels.grants(self.client, teams, self.cluster.exempt)):
            message = f"A team can label a namespace, and so put it in {some(selecting)}: {some(grants)}."
            fix = "Take that right away, or add an admission policy that guards the labels which the pools select."
            yield Result.WARN, message, fix
        else:
            yield Result.OK, "RBAC lets no team label a namespace.", ""

    def fair_sharing(self) -> _Found:
        if self.cluster.kueue and (pools := [pool for pool in self.cluster.burst_pools if pool.spec.has_guarantees]):
            found = self.client.items(_CONFIG_MAP, fields=f"metadata.name={fair_sharing.CONFIG_MAP}")
            yield from fair_sharing.findings(pools, found)

    def autoscalers(self) -> _Found:
        asking = any(pool.spec.provisioning for pool in self.all_pools)
        if not asking and not self.cluster.karpenter:
            return
        raw = self.client.items(kinds.NODE_POOL) if self.cluster.karpenter else []
        reports = self.client.items(_CONFIG_MAP, fields="metadata.name=cluster-autoscaler-status") if asking else []
        cluster, node_pools = ClusterState.of(self.cluster, datetime.now(UTC)), list(map(NodePool.of, raw))
        events = self.client.items(kinds.EVENT, self.account[0], fields="source=karpenter") if asking and raw else []
        found = list(autoscalers.problems(cluster, node_pools, events, cluster_autoscaler=bool(reports)))
        yield from found
        if not found:
            yield Result.OK, "Nothing was found that would keep a pool from getting new nodes.", ""

    def operator(self) -> _Found:
        namespace = self.account[0]
        if leader := installation.leader(self.client, namespace):
            self.stale = installation.staleness(self.client, namespace)
        else:
            self.stale = (
                f"Nothing renews the Lease {namespace}/{names.MANAGER}. The partition holds, but nothing heals."
            )
        yield (Result.FAIL, self.stale, self.see_logs) if self.stale else (Result.OK, f"{leader} leads.", "")

    def pools(self) -> _Found:
        pools, troubled = self.all_pools, False
        for pool in pools:
            ready = pool.status.condition(Type.READY)
            if failed := next(
                (condition for condition in pool.status.conditions if condition.reason in _NOT_RECONCILED), None
            ):
                troubled = True
                yield Result.FAIL, f"{pool.name}: {failed.message}", self.see_logs
            elif not ready or ready.status != "True" or ready.reason == Reason.TAINT_WITHHELD:
                troubled = True
                message = ready.message if ready else "The operator has not seen it."
                yield Result.WARN, f"{pool.name}: {message}", f"kubectl describe {pool.kind.lower()} {pool.name}"
        if pools and self.stale and not troubled:
            yield (
                Result.WARN,
                "Their status is not being refreshed, so Ready may no longer be true.",
                "Mend the operator.",
            )
        elif not troubled:
            yield Result.OK, f"{count(len(pools), 'pool')}, all Ready." if pools else "None yet.", ""

    def serving(self) -> _Found:
        """Reports the serving conditions that are false. A stale status is left to the `pools` check."""
        reservations = () if self.stale else self.cluster.reservations
        troubles = [
            (
                Result.FAIL if kind is Type.SERVING_READY else Result.WARN,
                f"{pool.name}: {condition.message}",
                f"kubectl describe ir {pool.name}",
            )
            for pool in reservations
            for kind in (Type.SERVING_READY, Type.FAILOVER_READY, Type.DEMAND_COVERED, Type.TOPOLOGY_HELD)
            if (condition := pool.status.condition(kind))
            if condition.status == "False" or condition.reason == Reason.NEEDS_OPERATOR
            if condition.reason not in (Reason.NO_FAILOVER_DECLARED, Reason.WARN_MODE, *_NOT_RECONCILED)
        ]
        yield from troubles
        if not troubles and any(pool.status.holds(Type.SERVING_READY) for pool in reservations):
            yield Result.OK, "Every replica is ready or starting, and each reservation covers its workloads' peak.", ""


def _reads_variables(validating: Json) -> bool:
    parts = (validating["spec"].get(part, ()) for part in ("variables", "validations", "auditAnnotations"))
    fields = ("expression", "messageExpression", "valueExpression")
    expressions = (entry.get(field, "") for part in parts for entry in part for field in fields)
    return any(cel.untyped(text) != text for text in expressions)
