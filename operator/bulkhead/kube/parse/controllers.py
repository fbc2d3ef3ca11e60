"""From the JSON of workload controllers, and of the objects that own them, to the planner's records."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import orjson

from bulkhead.api.names import Json
from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import Kind
from bulkhead.kube.parse import autoscalers, next_pods, records
from bulkhead.kube.parse.quantities import LATEST, moment, whole_number
from bulkhead.planner.records import groups
from bulkhead.planner.records.controllers import PROGRESS_DEADLINE, TEMPLATE_HASH, Controller, Owner, Strategy, Surge
from bulkhead.scheduling.selectors import HOSTNAME, Labels

_EQUALITY = re.compile(r"\s*([\w./-]+)\s*==?\s*([\w.-]*)\s*")


class ControllerObject(NamedTuple):
    """One object that makes pods, itself or through the objects that it owns."""

    controllers: tuple[Controller, ...]
    owner: Owner | None
    supporting: tuple[Controller, ...] = ()
    """Those whose pods ask for no extended resource and have no claim. `controllers` has the others."""


def read(raw: Json) -> ControllerObject | None:
    """Takes any kind. None for a Deployment's ReplicaSet, and for a controller with no owner that is being deleted."""
    meta, is_known = raw["metadata"], raw["kind"] in _READERS
    if raw["kind"] == kinds.REPLICA_SET.name and TEMPLATE_HASH in (meta.get("labels") or {}):
        return None
    above = records.controller_reference(meta)
    owner = Owner(
        key=(meta.get("namespace", "default"), f"{raw['kind']}/{meta['name']}"),
        owner=f"{above['kind']}/{above['name']}" if above else "",
        created=moment(meta["creationTimestamp"]) if meta.get("creationTimestamp") else LATEST,
        progress_deadline=_progress_deadline(raw),
    )
    if raw["kind"] == kinds.ROLLOUT.name and raw["apiVersion"].startswith(kinds.ROLLOUT.group):
        spec = raw.get("spec") or {}
        return ControllerObject((), owner._replace(replicas=spec.get("replicas", 1), strategy=_argo_strategy(spec)))
    if not is_known:
        return ControllerObject((), owner._replace(replicas=_replicas(raw), selector=scale_selector(raw)))
    made = () if meta.get("deletionTimestamp") else tuple(_READERS[raw["kind"]](raw))
    with_gpus = tuple(controller for controller in made if controller.manifests)
    found = ControllerObject(with_gpus, owner if above else None, tuple(c for c in made if not c.manifests))
    return found if any(found) else None


def may_make_pods(raw: Json) -> bool:
    """Whether an object is a known controller, or a namespaced custom resource."""
    is_custom = "." in raw.get("apiVersion", "") and bool(raw.get("metadata", {}).get("namespace"))
    return is_custom or raw["kind"] in _READERS


def controllers(raw: Json) -> tuple[Controller, ...]:
    """Empty if the object is being deleted, or makes no GPU pod."""
    return found.controllers if (found := read(raw)) else ()


def scale_selector(raw: Json) -> Labels:
    """The labels that an object's status.selector requires. Empty unless it is text, and says nothing else."""
    text = _field_of(raw, "status", "selector")
    terms = [_EQUALITY.fullmatch(term) for term in text.split(",")] if isinstance(text, str) else []
    return tuple(sorted((term[1], term[2]) for term in terms if term)) if all(terms) else ()


def _field_of(raw: Json, part: str, name: str) -> Any:
    """A field of an object's spec or status, either of which a custom resource may define as text or a list."""
    return raw[part].get(name) if isinstance(raw.get(part), dict) else None


def _progress_deadline(raw: Json) -> int | None:
    """A Deployment says that it has none by the largest 32-bit number."""
    seconds = _field_of(raw, "spec", "progressDeadlineSeconds")
    return seconds if isinstance(seconds, int) and 0 < seconds < autoscalers.LARGEST else None


def _time_to_start(spec: Json) -> int:
    """The seconds that a pod's probes allow its slowest container before it is ready."""

    def allowed(container: Json) -> int:
        startup, readiness = container.get("startupProbe") or {}, container.get("readinessProbe") or {}
        tries = startup.get("failureThreshold", 3) * startup.get("periodSeconds", 10) if startup else 0
        return int(max(startup.get("initialDelaySeconds", 0) + tries, readiness.get("initialDelaySeconds", 0)))

    return min(autoscalers.LARGEST, max([0, *map(allowed, spec.get("containers") or ())]))


def _replicas(raw: Json) -> int | None:
    wanted, made = (_field_of(raw, part, "replicas") for part in ("spec", "status"))
    return max(wanted, made if isinstance(made, int) else 0) if isinstance(wanted, int) else None


def _is_rolling_out(raw: Json) -> bool:
    made, updated = (_field_of(raw, "status", name) for name in ("replicas", "updatedReplicas"))
    return bool(made) and made != updated


def _deployment(raw: Json) -> Iterator[Controller]:
    spec, annotations = raw["spec"], raw["metadata"].get("annotations") or {}
    strategy = spec.get("strategy") or {}
    rolling = (
        Strategy() if strategy.get("type") == "Recreate" else _rolling(strategy.get("rollingUpdate"), "25%", "25%")
    )
    found = _controller(raw, spec["template"], spec.get("replicas", 1), next_pods.of_workload(raw))
    # Knative before 1.21 copies its ceiling here, which is all that an older snapshot has. An old revision is at 0.
    ceiling = autoscalers.knative_ceiling(annotations) if found.replicas else 0
    yield replace(found, strategy=rolling, ceiling=ceiling or None, rolling_out=_is_rolling_out(raw))


def _replica_set(raw: Json) -> Iterator[Controller]:
    yield _controller(raw, raw["spec"]["template"], raw["spec"].get("replicas", 1), next_pods.of_workload(raw))


def _stateful_set(raw: Json) -> Iterator[Controller]:
    spec, status = raw["spec"], raw.get("status") or {}
    if records.LEADER_WORKER_SET not in (raw["metadata"].get("labels") or {}):
        found = _controller(raw, spec["template"], spec.get("replicas", 1), next_pods.of_workload(raw))
        pods = status.get("replicas", 0)
        in_turn = spec.get("podManagementPolicy") == "Parallel" or status.get("availableReplicas", 0) >= pods
        is_due, claims = pods < found.replicas and in_turn, bool(spec.get("volumeClaimTemplates"))
        yield replace(found, pod_is_due=is_due, counted_pods=pods, needs_claims=claims)


def _leader_worker_set(raw: Json) -> Iterator[Controller]:
    """A leader with GPUs counts as one more pod of the widest kind."""
    spec = raw["spec"]
    group, replicas = spec["leaderWorkerTemplate"], spec.get("replicas", 1)
    tried = next_pods.of_leader_worker_set(raw)
    worker = _controller(raw, group["workerTemplate"], replicas, *tried)
    leader = _controller(raw, group.get("leaderTemplate") or group["workerTemplate"], replicas, *tried)
    key = (raw["metadata"].get("annotations") or {}).get(groups.EXCLUSIVE_TOPOLOGY, "")
    both = ((worker, group.get("size", 1) - 1), (leader, 1))
    parts = [(role, pods) for role, pods in both if role.pod.requests] or [part for part in both if part[0].pod.claims]
    if parts := [(role, pods) for role, pods in parts if pods > 0]:
        widest = max((role for role, _ in parts), key=lambda role: max(role.pod.requests.values(), default=0))
        rolling = _rolling((spec.get("rolloutStrategy") or {}).get("rollingUpdateConfiguration"), 0, 1)
        size, exclusive = sum(pods for _, pods in parts), "" if key == HOSTNAME else key
        yield replace(
            widest,
            pods_per_replica=size,
            progress_deadline=max(leader.progress_deadline, worker.progress_deadline),
            strategy=rolling,
            exclusive_topology=exclusive,
            rolling_out=_is_rolling_out(raw),
        )


def _ray_cluster(raw: Json) -> Iterator[Controller]:
    """No worker runs without the head. So a head with no GPU is tried with each group."""
    spec, name = raw["spec"], raw["metadata"]["name"]
    head = spec["headGroupSpec"] | {"groupName": "headgroup", "replicas": 1, "maxReplicas": 1}
    next_head = next_pods.of_ray_group(raw, head, "head")
    beside = () if _controller(raw, head["template"], 1, next_head).manifests else (next_head,)
    for group in () if spec.get("suspend") else (head, *(spec.get("workerGroupSpecs") or ())):
        most, autoscales = group.get("maxReplicas", autoscalers.LARGEST), bool(spec.get("enableInTreeAutoscaling"))
        replicas = min(most, max(group.get("replicas", 0), group.get("minReplicas", 0)))
        if not group.get("suspend"):
            tried = (next_head,) if group is head else (*beside, next_pods.of_ray_group(raw, group, "worker"))
            yield replace(
                _controller(raw, group["template"], replicas, *tried),
                source=f"{raw['kind']}/{name}/{group['groupName']}",
                name=f"{name}-{group['groupName']}",
                pods_per_replica=max(1, group.get("numOfHosts", 1)),
                ceiling=most if autoscales and most < autoscalers.LARGEST else None,
                unbounded=autoscales and most >= autoscalers.LARGEST,
                ready=None,
            )


def failure(raw: Json) -> str:
    """What a controller's conditions say of a pod or a ReplicaSet that it could not create."""
    for condition in (raw.get("status") or {}).get("conditions") or ():
        no_pod = (condition["type"], condition["status"]) == ("ReplicaFailure", "True")
        if no_pod or condition.get("reason") == "ReplicaSetCreateError":
            return str(condition.get("message", ""))
    return ""


def _controller(raw: Json, template: Json, replicas: int, *tried: Json) -> Controller:
    """`tried` are the pods for a dry run."""
    meta, status = raw["metadata"], raw.get("status") or {}
    pod = records.pod(next_pods.from_template(raw, template, with_claims=False))
    assert pod
    return Controller(
        source=f"{raw['kind']}/{meta['name']}",
        name=meta["name"],
        pod=pod,
        replicas=max(0, replicas),
        ready=status.get("readyReplicas", 0),
        progress_deadline=_progress_deadline(raw) or PROGRESS_DEADLINE + _time_to_start(template["spec"]),
        failure=failure(raw),
        manifests=tuple(map(orjson.dumps, tried)) if pod.requests or pod.claims else (),
    )


def _rolling(given: Json | None, surge: int | str, unavailable: int | str) -> Strategy:
    """`surge` and `unavailable` are the kind's defaults."""
    given = given or {}
    return Strategy(_surge(given.get("maxSurge", surge)), _surge(given.get("maxUnavailable", unavailable)))


def _argo_strategy(spec: Json) -> Strategy:
    """A canary's step may round its two sets up to one replica more, and then waits for it whatever maxUnavailable is.

    Blue-green keeps the whole old set until the end. So does a canary behind a router, unless it is told not to.
    """
    canary = (spec.get("strategy") or {}).get("canary")
    if canary is None or ("trafficRouting" in canary and not canary.get("dynamicStableScale")):
        return Strategy(Surge(100, is_percent=True), in_turn=False)
    return Strategy(_surge(canary.get("maxSurge", "25%")), in_turn="trafficRouting" not in canary)


def _surge(value: Any) -> Surge:
    return Surge(max(0, whole_number(str(value).removesuffix("%")) or 0), str(value).endswith("%"))


_READERS: Mapping[str, Callable[[Json], Iterator[Controller]]] = {
    kinds.DEPLOYMENT.name: _deployment,
    kinds.REPLICA_SET.name: _replica_set,
    kinds.STATEFUL_SET.name: _stateful_set,
    kinds.LEADER_WORKER_SET.name: _leader_worker_set,
    kinds.RAY_CLUSTER.name: _ray_cluster,
}
BUILT_IN: tuple[Kind, ...] = (kinds.DEPLOYMENT, kinds.STATEFUL_SET)
OPTIONAL: tuple[Kind, ...] = (kinds.LEADER_WORKER_SET, kinds.RAY_CLUSTER)
"""The kinds whose CRDs may come and go."""
