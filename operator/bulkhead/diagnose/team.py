"""What one team holds, what of its work waits and why, and what it could borrow, all read from its own namespace."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.api.names import Json
from bulkhead.diagnose import published
from bulkhead.diagnose.subject import Target, evident, missing_pods, scheduler_says
from bulkhead.kube.client import kinds
from bulkhead.kube.parse import records
from bulkhead.planner.limits.device_quotas import quota_key
from bulkhead.planner.records import teams
from bulkhead.planner.records.pods import Pod
from bulkhead.render.limits import TEAM_SUMMARY

Reader = Callable[[kinds.Kind], list[Json] | None]
"""Lists one kind in the team's namespace. It gives None for a kind that the user may not list."""

_KINDS_OF_WORK = {
    names.MUST_FINISH_CLASS: "must-finish",
    names.TROUGH_CLASS: "trough",
    names.BORROWED_CLASS: "borrowed",
}
_QUEUED = [kinds.Kind(version, "Workload", "workloads", namespaced=True) for version in kinds.KUEUE_VERSIONS]


@dataclass(frozen=True, slots=True)
class WaitingWorkload:
    """A workload, or its pods that wait for one cause."""

    name: str
    cause: str
    pods: int = 0
    gpus: int = 0


@dataclass(frozen=True, slots=True)
class FinishingPods:
    """A workload's pods on nodes that a reservation has taken. `until` is when the first of them is evicted."""

    name: str
    nodes: tuple[str, ...]
    gpus: int
    until: datetime


@dataclass(frozen=True, slots=True)
class TeamView:
    namespace: str
    summary: teams.TeamSummary
    holds: Mapping[str, Mapping[str, int]]
    """By resource and kind of work, the GPUs of the pods that have a node."""
    waiting: Sequence[WaitingWorkload]
    finishing: Sequence[FinishingPods]

    def to_json(self) -> Json:
        return {
            "namespace": self.namespace,
            "limits": list(map(_fields, self.summary.limits)),
            "holds": self.holds,
            "waiting": list(map(_fields, self.waiting)),
            "finishing": [_fields(work) | {"until": format_time(work.until)} for work in self.finishing],
            "canBorrow": list(map(_fields, self.summary.offers)),
        }


def team_view(namespace: str, read: Reader) -> TeamView | None:
    """None if no enforced pool has the namespace for a team, or the user may not list its quotas and pods."""
    quotas = read(kinds.QUOTA) or []
    if (summary := _summary(quotas)) is None or (raw_pods := read(kinds.POD)) is None:
        return None
    pods = [(pod, raw) for raw in raw_pods if (pod := records.pod(raw)) and (pod.requests or pod.claims)]
    bound, events = [pod for pod, _ in pods if pod.node], read(kinds.EVENT) or []
    resources = dict.fromkeys(limits.resource for limits in summary.limits)
    queued = list(_queued(read))
    # A pod that Kueue gates is told of once, with Kueue's reason.
    unbound = [(pod, raw) for pod, raw in pods if not (pod.node or pod.deletion_timestamp or (pod.gated and queued))]
    waiting = [*_waiting_pods(unbound, events, resources), *queued, *_refused(read, raw_pods, events)]
    holds = {resource: _holds(resource, bound, quotas) for resource in resources}
    return TeamView(namespace, summary, holds, waiting, list(_finishing(bound, dict(summary.finishing), resources)))


def _summary(quotas: Sequence[Json]) -> teams.TeamSummary | None:
    for quota in quotas:
        with suppress(ValidationError):
            return TEAM_SUMMARY.validate_json(quota["metadata"].get("annotations", {}).get(teams.ANNOTATION, ""))
    return None


def _holds(resource: str, bound: Sequence[Pod], quotas: Sequence[Json]) -> Mapping[str, int]:
    """A pod does not say how many DRA devices it has, so those come from the quota that counts the claims."""
    held: Counter[str] = Counter()
    if resource.startswith(names.DEVICE_RESOURCES):
        for quota in (quota for quota in quotas if quota["metadata"]["name"] == names.DEVICE_QUOTA):
            held["claimed"] = dict(records.quota_usage(quota).used).get(quota_key(resource), 0)
    else:
        for pod in bound:
            held[_KINDS_OF_WORK.get(pod.priority_class, "ordinary")] += pod.gpus(resource)
    return dict(sorted((+held).items()))


def _waiting_pods(
    unbound: Sequence[tuple[Pod, Json]], events: Sequence[Json], resources: Mapping[str, None]
) -> Iterator[WaitingWorkload]:
    groups: dict[tuple[str, Hashable], list[tuple[Pod, Json]]] = defaultdict(list)
    for pod, raw in unbound:
        groups[_name(pod), published.group(pod)].append((pod, raw))
    answers = [event for event in events if event.get("reason") == published.REASON]
    for (name, _), [(pod, raw), *others] in groups.items():
        answer = evident(raw) or published.read(pod, (neighbour for neighbour, _ in unbound), answers)
        cause = answer.cause if answer else scheduler_says(raw) or "The scheduler has put no reason in its status."
        yield WaitingWorkload(name, cause, 1 + len(others), (1 + len(others)) * sum(map(pod.gpus, resources)))


def _queued(read: Reader) -> Iterator[WaitingWorkload]:
    """The jobs that Kueue holds back, which have no pod or only gated ones."""
    for workload in next((found for kind in _QUEUED if (found := read(kind)) is not None), ()):
        meta, conditions = workload["metadata"], workload.get("status", {}).get("conditions", ())
        holding = {condition["type"] for condition in conditions if condition["status"] == "True"}
        if not holding & {"Admitted", "Finished"}:
            owner = next(iter(meta.get("ownerReferences", ())), {"kind": "Workload", "name": meta["name"]})
            said = (condition["message"] for condition in conditions if condition["type"] == "QuotaReserved")
            yield WaitingWorkload(
                f"{owner['kind'].lower()}/{owner['name']}", f"Kueue has not admitted it: {next(said, 'it is queued')}"
            )


def _refused(read: Reader, pods: Sequence[Json], events: Sequence[Json]) -> Iterator[WaitingWorkload]:
    """The workloads that lack a pod which admission has refused."""
    refusals = [event for event in events if event.get("reason") == "FailedCreate"]
    for kind in (kinds.JOB, kinds.DEPLOYMENT, kinds.STATEFUL_SET) if refusals else ():
        for workload in read(kind) or ():
            target = Target(kind.name.lower(), workload["metadata"]["name"])
            if any(target.is_(event["involvedObject"]) for event in refusals):
                own = target.pods(pods)
                if missing_pods(workload, own) and (answer := target.refusal(refusals, own)):
                    yield WaitingWorkload(f"{target.kind}/{target.name}", f"Its next pod is refused. {answer.cause}")


def _finishing(
    bound: Sequence[Pod], until: Mapping[str, datetime], resources: Mapping[str, None]
) -> Iterator[FinishingPods]:
    by_workload = defaultdict(list)
    for pod in bound:
        if pod.node in until and pod.priority_class != names.BORROWED_CLASS:
            by_workload[_name(pod)].append(pod)
    for name, pods in by_workload.items():
        nodes = tuple(sorted({pod.node for pod in pods}))
        gpus = sum(pod.gpus(resource) for pod in pods for resource in resources)
        yield FinishingPods(name, nodes, gpus, min(until[node] for node in nodes))


def _name(pod: Pod) -> str:
    """The pod's workload, as `bulkhead why` takes it."""
    kind, name, *_ = (pod.controller or f"pod/{pod.name}").split("/")
    return f"{kind.lower()}/{name}"


def _fields(record: teams.TeamLimits | teams.LendingOffer | WaitingWorkload | FinishingPods) -> Json:
    return {to_camel(name): value for name, value in asdict(record).items() if value is not None}
