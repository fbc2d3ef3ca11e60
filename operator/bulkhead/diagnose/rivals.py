"""Names the workloads with no GPU that rank with serving on reserved nodes, and says what admission does to them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from bulkhead.api import names
from bulkhead.api.conditions import some
from bulkhead.diagnose.plan.admission import Admission
from bulkhead.kube.parse.workloads import WorkloadTemplate
from bulkhead.planner.plan import Plan

FIX = (
    f"Give each the priority class {names.BELOW_SERVING_CLASS}, or narrow its tolerations. If you trust whoever "
    "creates pods in that namespace, add it to exemptNamespaces in Bulkhead's values."
)


def rivals(plan: Plan, workloads: Iterable[WorkloadTemplate]) -> Iterator[str]:
    """A sentence for each namespace and outcome, as it is once every pool is enforced."""
    config = replace(plan.admission, pools=tuple(replace(pool, enforced=True) for pool in plan.admission.pools))
    pool_of = {name: node.managed.pool for name, node in plan.snapshot.nodes.items()}
    admission, found = Admission(config, pool_of, plan.cluster.clock.now), defaultdict(list)
    for workload in workloads:
        namespace = workload.pod.namespace
        if namespace in config.exempt or namespace in plan.cluster.pools.training:
            continue
        if config.mutation and admission.is_lowered(workload):
            outcome = f"With mode: Enforce, new pods get the class {names.BELOW_SERVING_CLASS}."
        elif not admission.rivals_serving(workload):
            continue
        elif admission.refusal(workload):
            outcome = "With mode: Enforce, new pods are refused."
        else:
            outcome = "Pods as small as an agent's keep that rank, so they can take CPU and memory from serving."
        found[namespace, outcome].append(f"{workload.kind} {workload.name}")
    for (namespace, outcome), described in sorted(found.items()):
        yield f"The namespace {namespace} ranks with serving on reserved nodes, through {some(described)}. {outcome}"
