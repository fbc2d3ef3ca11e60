"""From the API server's JSON to the scheduling model: a pod's requests and hard constraints, and volumes."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from bulkhead.api.names import Json
from bulkhead.kube.parse.quantities import amount
from bulkhead.planner.records.pods import DEFAULT_SCHEDULER
from bulkhead.scheduling.model import AffinityTerm, Constraints, HostPort, SpreadConstraint
from bulkhead.scheduling.selectors import NODE_NAME, NOTHING, NodeSelector, Requirement, Selector
from bulkhead.scheduling.volumes import Claim

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
UNJUDGED_CLAIMS = "resource claims"
VOLUME_TOPOLOGY = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


def requests(spec: Json) -> Counter[str]:
    """What the scheduler counts for a pod. Init containers run one at a time, each beside the sidecars before it."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            running.update(_requested(container))
        else:
            peak |= running + Counter(_requested(container))
    for container in spec["containers"]:
        running.update(_requested(container))
    total = peak | running
    pod_level = spec.get("resources") or {}
    for name, quantity in (pod_level.get("requests") or {}).items():
        total[name] = amount(name, quantity)
    if overhead := spec.get("overhead"):
        total.update({name: amount(name, quantity) for name, quantity in overhead.items()})
    total["pods"] = 1
    return total


def constraints(spec: Json, namespace: str, labels: Mapping[str, str], ignored: Collection[str]) -> Constraints:
    """`ignored` are the keys of the nodeSelector that the caller keeps elsewhere."""
    affinity, volumes = spec.get("affinity") or {}, spec.get("volumes") or ()
    pairs = sorted((spec.get("nodeSelector") or {}).items())
    selector = tuple(Requirement(key, "In", (value,)) for key, value in pairs if key not in ignored)
    required = (affinity.get("nodeAffinity") or {}).get(_REQUIRED)

    def terms(kind: str) -> tuple[AffinityTerm, ...]:
        return tuple(
            _affinity_term(term, namespace, labels) for term in (affinity.get(kind) or {}).get(_REQUIRED) or ()
        )

    spread = (rule for rule in spec.get("topologySpreadConstraints") or ())
    return Constraints(
        node_affinity=(*([(selector,)] if selector else ()), *([node_selector(required)] if required else ())),
        host_ports=tuple(_host_ports(spec)),
        affinity=terms("podAffinity"),
        anti_affinity=terms("podAntiAffinity"),
        spread=tuple(_spread(rule, labels) for rule in spread if rule.get("whenUnsatisfiable") == "DoNotSchedule"),
        claims=tuple(
            volume["persistentVolumeClaim"]["claimName"] for volume in volumes if "persistentVolumeClaim" in volume
        ),
        unjudged=tuple(_unjudged(spec)),
    )


def node_selector(raw: Json) -> NodeSelector:
    """A term with no requirement matches no node."""
    return tuple(
        (
            *map(_requirement, term.get("matchExpressions") or ()),
            *(_requirement(expression)._replace(key=NODE_NAME) for expression in term.get("matchFields") or ()),
        )
        or NOTHING
        for term in raw.get("nodeSelectorTerms") or ()
    )


def claim(raw: Json) -> Claim | None:
    """None for a PersistentVolumeClaim that is being deleted, which no new pod can use."""
    spec = raw.get("spec") or {}
    if raw["metadata"].get("deletionTimestamp"):
        return None
    single_pod = "ReadWriteOncePod" in (spec.get("accessModes") or ())
    return Claim(spec.get("volumeName") or "", spec.get("storageClassName") or "", single_pod)


def volume_affinity(raw: Json) -> tuple[NodeSelector, ...]:
    """What a PersistentVolume requires of a node: its node affinity, and the zone and region that its labels name."""
    required = ((raw.get("spec") or {}).get("nodeAffinity") or {}).get("required")
    labels = raw["metadata"].get("labels") or {}
    zones = (
        ((Requirement(key, "In", tuple(labels[key].split("__"))),), (Requirement(key, "DoesNotExist"),))
        for key in VOLUME_TOPOLOGY
        if key in labels
    )
    return (*([node_selector(required)] if required else ()), *zones)


def binds_late(storage_class: Json) -> bool:
    return storage_class.get("volumeBindingMode") == "WaitForFirstConsumer"


def _requested(container: Json) -> dict[str, int]:
    """A request that is left out defaults to the limit, which matters in a template."""
    resources = container.get("resources") or {}
    quantities = (resources.get("limits") or {}) | (resources.get("requests") or {})
    return {name: amount(name, quantity) for name, quantity in quantities.items()}


def _requirement(raw: Json) -> Requirement:
    return Requirement(raw["key"], raw["operator"], tuple(raw.get("values") or ()))


def _label_selector(raw: Json | None) -> Selector:
    if raw is None:
        return NOTHING
    equal = (Requirement(key, "In", (value,)) for key, value in sorted((raw.get("matchLabels") or {}).items()))
    return (*equal, *map(_requirement, raw.get("matchExpressions") or ()))


def _pod_selector(raw: Json, labels: Mapping[str, str]) -> Selector:
    """With matchLabelKeys and mismatchLabelKeys merged in. Newer API servers have done that already."""
    merged = (
        Requirement(key, operator, (labels[key],))
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in raw.get(field) or ()
        if key in labels
    )
    return tuple(dict.fromkeys((*_label_selector(raw.get("labelSelector")), *merged)))


def _affinity_term(raw: Json, namespace: str, labels: Mapping[str, str]) -> AffinityTerm:
    by_label = raw.get("namespaceSelector")
    namespaces = tuple(raw.get("namespaces") or (() if by_label is not None else [namespace]))
    return AffinityTerm(raw["topologyKey"], _pod_selector(raw, labels), namespaces, _label_selector(by_label))


def _spread(raw: Json, labels: Mapping[str, str]) -> SpreadConstraint:
    return SpreadConstraint(
        raw["topologyKey"],
        _pod_selector(raw, labels),
        raw["maxSkew"],
        raw.get("minDomains") or 1,
        honors_affinity=raw.get("nodeAffinityPolicy") != "Ignore",
        honors_taints=raw.get("nodeTaintsPolicy") == "Honor",
    )


def _host_ports(spec: Json) -> Iterator[HostPort]:
    sidecars = (
        container for container in spec.get("initContainers") or () if container.get("restartPolicy") == "Always"
    )
    for container in (*spec["containers"], *sidecars):
        for port in container.get("ports") or ():
            if number := port.get("hostPort") or (spec.get("hostNetwork") and port.get("containerPort")):
                address = port.get("hostIP") or ""
                yield HostPort(number, port.get("protocol") or "TCP", "" if address == "0.0.0.0" else address)


def _unjudged(spec: Json) -> Iterator[str]:
    if (scheduler := spec.get("schedulerName") or DEFAULT_SCHEDULER) != DEFAULT_SCHEDULER:
        yield f"the rules of the scheduler {scheduler}"
    if spec.get("resourceClaims"):
        yield UNJUDGED_CLAIMS
    if any("ephemeral" in volume for volume in spec.get("volumes") or ()):
        yield "an ephemeral volume"
