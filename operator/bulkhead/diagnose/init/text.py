"""A proposal as YAML, with comments that say where each value came from."""

import textwrap
from collections.abc import Iterator, Sequence

import yaml

from bulkhead.api import names
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.conditions import Reason, Type, count, some
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation
from bulkhead.diagnose.init.proposal import HEADROOM, Proposal
from bulkhead.diagnose.plan.result import Refusal

_WIDTH = 110
_MOST_WORKLOADS = 20
_ROLES = {True: "serving", False: "training", None: "left out"}


def as_yaml(proposal: Proposal) -> str:
    documents = (
        *(_reservation(pool, proposal.spared.get(pool.name, ())) for pool in proposal.reservations),
        *map(_burst_pool, proposal.burst_pools),
        *map(_borrow, proposal.borrows),
    )
    return "\n".join([*_heading(proposal), *(line for document in documents for line in ("---", *document))]) + "\n"


def _heading(proposal: Proposal) -> Iterator[str]:
    yield from _comment(
        "Pools proposed by `bulkhead init`. In Warn mode they only label nodes, so apply them as they are."
    )
    yield from _comment(
        "Check with `bulkhead plan -f`, apply, and set mode: Enforce once the plan lists nothing to fix. "
        "Then roll serving once, so that it can preempt."
    )
    yield "#"
    for namespace, role in proposal.roles.items():
        yield from _comment(f"{namespace}: {_ROLES[role.serves]} ({role.why})", more="  ")
    for workload in proposal.stranded:
        name = f"{workload.kind} {workload.namespace}/{workload.name}"
        yield from _comment(f"Stranded under Enforce: {name}. {workload.message}", more="  ")
    for why in proposal.not_lent:
        yield from _comment(f"--lend: {why}", more="  ")
    if any(role.why.startswith("a guess") for role in proposal.roles.values()):
        yield "#"
        yield from _comment(
            "A namespace is guessed to serve if it has a GPU workload that keeps replicas, such as a Deployment, "
            "but for single replicas beside far more batch work. "
            "Correct a guess with --serving NAME or --training NAME."
        )


def _reservation(pool: InferenceReservation, spared: Sequence[Refusal]) -> Iterator[str]:
    spec, status = pool.spec.to_json(), pool.status
    yield from _opening(pool)
    yield _field("namespaces", spec["namespaces"])
    if pool.spec.precedence:
        yield _field("precedence", pool.spec.precedence, "a workload that names no kind of GPU counts in the highest")
    yield from _comment(
        f"The reservation follows its workloads, whose peak is now {count(status.required_gpus, 'GPU')}:",
        "  ",
    )
    for workload in status.workloads[:_MOST_WORKLOADS]:
        ceiling = f", by the autoscaler {workload.autoscaler}" if workload.autoscaler else ""
        size = f"{count(workload.peak, 'replica')} of {count(workload.gpus_per_pod * workload.pods_per_replica, 'GPU')}"
        is_hosted = workload.autoscaler and not workload.peak
        said = f"counted under the autoscaler {workload.autoscaler}" if is_hosted else f"{size}{ceiling}"
        yield from _comment(f"  {workload.namespace}: {workload.source}, {said}", "  ")
    if (more := len(status.workloads) - _MOST_WORKLOADS) > 0:
        yield from _comment(f"  and {more:,} more", "  ")
    yield _field(
        "discovery", {"maxGpus": spec["discovery"]["maxGpus"]}, f"room to grow {HEADROOM} times, within the fleet"
    )
    yield _field("placement", spec["placement"], "fill the fewest nodes, so that whole ones come free")
    if spared:
        needy = some(f"{workload.kind} {workload.namespace}/{workload.name}" for workload in spared)
        yield from _comment(f"A spare node would leave no node to {needy}. Add one, then keep only replaceAfter.", "  ")
    failover = pool.spec.failover.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    yield _field("failover", failover, "" if spared else "keeps a spare node, and uses it this soon")
    if terms := spec.get("lending"):
        yield "  lending:    # only under an approved borrow. The spare is never lent"
        notes = {
            "toPools": "",
            "maxGpus": "",
            "idleFor": "a node is lent again after this long without serving",
            "maxDuration": "the end of a loan stops its pods, and the next loan follows",
            "maxRepeat": "the longest that one approval lasts",
        }
        yield from (_field(f"  {name}", terms[name], note) for name, note in notes.items())
    yield from _comment(f"It would hold {_held(pool)}{_spare(pool)}.", "  ")
    for kind in (Type.FILLED, Type.FAILOVER_READY, Type.DEMAND_COVERED):
        if (condition := status.condition(kind)) and not status.holds(kind):
            yield from _comment(f"{condition.reason}: {condition.message}", "  ")


def _spare(pool: InferenceReservation) -> str:
    if pool.status.spare_nodes:
        return f", with the spare {some(pool.status.spare_nodes)}"
    failover = pool.status.condition(Type.FAILOVER_READY)
    absorbs = failover and failover.reason == Reason.AS_DECLARED
    return ". None is empty, and their free GPUs would absorb the loss of a node" if absorbs else ""


def _burst_pool(pool: BurstPool) -> Iterator[str]:
    yield from _opening(pool)
    yield "  teams:    # each may ask for every GPU, as today. Lower maxGpus to share them out"
    for team in pool.spec.teams:
        yield f"    - {_inline({'namespace': team.namespace, 'maxGpus': team.max_gpus})}"
    yield from _comment(f"It would hold {_held(pool)}: those that no reservation needs.", "  ")


def _borrow(borrow: BreakGlassBorrow) -> Iterator[str]:
    spec = borrow.spec
    yield from _comment(
        f"Lends the idle nodes of {spec.reservation} to every team of {spec.burst_pool}. Pods with the priority class "
        f"{names.TROUGH_CLASS} use them as they are, and serving takes a node back whenever it needs one. "
        f"{spec.requested_by} must apply this. It starts once the reservation is enforced, serving has been rolled, "
        "and a second person who has the ClusterRole bulkhead-approver has run:"
    )
    yield f"#   bulkhead approve {borrow.name} -n {borrow.namespace}"
    yield from (f"apiVersion: {names.API_VERSION}", f"kind: {borrow.kind}")
    yield from (f"metadata: {_inline({'name': borrow.name, 'namespace': borrow.namespace})}", "spec:")
    notes = {
        "minGpus": "it shrinks and grows with what is idle",
        "startWithin": "it lapses if it is not approved by then",
        "checkpointable": "your word that trough work can be stopped at any time",
    }
    yield from (_field(name, value, notes.get(name, "")) for name, value in spec.to_json().items())


def _opening(pool: InferenceReservation | BurstPool) -> Iterator[str]:
    yield from (f"apiVersion: {names.API_VERSION}", f"kind: {pool.kind}", f"metadata: {_inline({'name': pool.name})}")
    yield "spec:"
    yield _field("mode", pool.spec.mode.value)
    if nodes := pool.spec.nodes.model_dump(mode="json", by_alias=True, exclude_defaults=True):
        yield _field("nodes", nodes)


def _held(pool: InferenceReservation | BurstPool) -> str:
    return f"{count(pool.status.node_count, 'node')} and {count(pool.status.gpus, 'GPU')}"


def _field(name: str, value: object, note: str = "") -> str:
    line = f"  {name}: {_inline(value)}"
    return f"{line:<34}  # {note}" if note else line


def _inline(value: object) -> str:
    return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=1 << 30).strip()[1:-1]


def _comment(text: str, indent: str = "", more: str = "") -> list[str]:
    """The text as YAML comment lines, which a line break in the text cannot escape."""
    printable = "".join(line if line.isprintable() else " " for line in text)
    start = f"{indent}# "
    return textwrap.wrap(
        printable, _WIDTH, initial_indent=start, subsequent_indent=start + more, break_on_hyphens=False
    )
