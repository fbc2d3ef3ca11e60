"""Finds the pods that Bulkhead expects to preempt, and whose scheduler does not do so as kube-scheduler does.

Only the scheduler of the pod that needs the room matters: kube-scheduler preempts a pod whoever placed it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from bulkhead.api import names
from bulkhead.api.conditions import some
from bulkhead.api.names import Json
from bulkhead.api.reservation import InferenceReservation
from bulkhead.diagnose.doctor.findings import CheckResult, Result

_SCHEDULERS = {"volcano": "Volcano", "kai-scheduler": "KAI Scheduler", "runai-scheduler": "Run:ai"}
"""By `schedulerName`. Any other name may be a profile of kube-scheduler."""


def findings(pods: Iterable[Json], reservations: Sequence[InferenceReservation]) -> Iterator[CheckResult]:
    affected: dict[tuple[str, str], list[str]] = defaultdict(list)
    for pod in pods:
        if scheduler := _SCHEDULERS.get(pod["spec"].get("schedulerName", "")):
            for promise in _promises(pod, reservations):
                affected[scheduler, promise].append("{namespace}/{name}".format_map(pod["metadata"]))
    for (scheduler, promise), keys in affected.items():
        message = f"{scheduler} does not preempt as kube-scheduler does, so {some(keys)} may not {promise}."
        yield CheckResult(Result.WARN, message, "Take schedulerName out of those pods' templates.")


def _promises(pod: Json, reservations: Sequence[InferenceReservation]) -> Iterator[str]:
    priority_class = pod["spec"].get("priorityClassName")
    if priority_class == names.MUST_FINISH_CLASS:
        yield "displace other training"
    if priority_class in (names.SERVING_CLASS, None):  # In Warn mode, a serving pod is not given the class yet.
        for reservation in reservations:
            if pod["metadata"]["namespace"] in (*reservation.spec.namespaces, *reservation.status.namespaces):
                if reservation.spec.lending:
                    yield f"take back a node that {reservation.name} has lent while the operator is down"
                if reservation.spec.overflow:
                    yield f"displace training when {reservation.name} overflows"
