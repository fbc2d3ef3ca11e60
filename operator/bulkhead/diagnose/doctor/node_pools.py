"""Reads a NodePool of Karpenter's, and says why it could not launch a node for a placeholder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from bulkhead.api.conditions import count
from bulkhead.api.names import Json
from bulkhead.kube.parse.records import amounts, condition_of
from bulkhead.planner.allocation.placeholders import KARPENTER_LABEL
from bulkhead.planner.records.actions import Placeholder
from bulkhead.scheduling.selectors import Requirement, Taint, tolerated

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_PROVIDERS_LABELS = ("kubernetes.io", "k8s.io", "k8s.aws", "karpenter.sh", "azure.com", "amazonaws.com", "k8s.gcp")
"""Karpenter learns the labels of these domains from the instance types. A NodePool must define any other."""
_GPU_COUNTS = ("/instance-gpu-count", "/sku-gpu-count")
"""The ends of the providers' labels for the GPUs of an instance type."""
_MOST_GPUS = 64
_OF_EVERY_NODE = ("cpu", "memory", "nodes", "pods")


@dataclass(frozen=True)
class NodePool:
    """What Karpenter knows of the nodes that it would launch."""

    name: str
    labels: Mapping[str, str]
    requirements: Sequence[Requirement]
    taints: Sequence[Taint]
    """Without PreferNoSchedule taints: Karpenter lets a pod pass those that a NodePool has."""
    expires: bool
    limits: Mapping[str, int] = field(default_factory=dict)
    used: Mapping[str, int] = field(default_factory=dict)
    """What its nodes count against the limits."""
    ignored: str = ""
    """Why Karpenter launches nothing from it for any pod."""

    @classmethod
    def of(cls, raw: Json) -> Self:
        name, own = raw["metadata"]["name"], raw.get("spec") or {}
        template = own.get("template") or {}
        spec, labels = template.get("spec") or {}, (template.get("metadata") or {}).get("labels") or {}
        rules, taints = spec.get("requirements") or (), spec.get("taints") or ()
        return cls(
            name,
            labels | {KARPENTER_LABEL: name},
            [Requirement(rule["key"], rule["operator"], tuple(rule.get("values") or ())) for rule in rules],
            [Taint(t["key"], t.get("value", ""), t["effect"]) for t in taints if t["effect"] != "PreferNoSchedule"],
            spec.get("expireAfter") != "Never",
            dict(amounts(own.get("limits"))),
            dict(amounts((raw.get("status") or {}).get("resources"))),
            _why_ignored(raw),
        )

    def lacks(self, wanted: Requirement) -> str | None:
        """Why no node of this NodePool would meet a requirement. None if one could."""
        key, own = wanted.key, [rule for rule in self.requirements if rule.key == wanted.key]
        if key in self.labels:
            return None if wanted.matches(self.labels) else f"has {key}={self.labels[key]}"
        if not own:
            known = key.partition("/")[0].endswith(_PROVIDERS_LABELS)
            return None if known or wanted.matches({}) else f"does not define the label {key}"
        values = [value for rule in (wanted, *own) if rule.operator == "In" for value in rule.values]
        possible = not values or any(all(rule.matches({key: value}) for rule in (wanted, *own)) for value in values)
        return None if possible else f"rules out the pool's values of {key}"

    def obstacles(self, pod: Placeholder, sizes: Mapping[str, int]) -> Iterator[str]:
        """Why it could never launch a node for the pod. `sizes` has the GPUs of each instance type that is known."""
        yield from filter(None, map(self.lacks, pod.requirements))
        yield from (f"has the taint {taint.key}" for taint in self.taints if not tolerated(taint, pod.tolerations))
        if self.ignored:
            yield self.ignored
        for resource, least in (dict.fromkeys(_OF_EVERY_NODE, 1) | {pod.resource: pod.gpus}).items():
            if self.limits.get(resource, least) < least:
                yield f"limits {resource} to {self.limits[resource]}"
        if (most := self._most_gpus(pod, sizes)) < pod.gpus:
            yield f"allows only instance types with at most {count(most, 'GPU')}, where a node needs {pod.gpus}"

    def full(self, pod: Placeholder) -> str | None:
        """The resource whose limit leaves no room for one more node."""
        needs = dict.fromkeys(_OF_EVERY_NODE, 1) | {pod.resource: pod.gpus}
        left = {name: limit - self.used.get(name, 0) for name, limit in self.limits.items()}
        return next((name for name, least in needs.items() if left.get(name, least) < least), None)

    def _most_gpus(self, pod: Placeholder, sizes: Mapping[str, int]) -> int:
        """An instance type of which no node has been seen may have any number."""
        fixed = (Requirement(key, "In", (value,)) for key, value in self.labels.items())
        rules = [*fixed, *self.requirements, *pod.requirements]
        counts = [rule for rule in rules if rule.key.endswith(_GPU_COUNTS)]
        allowed = (gpus for gpus in range(1, _MOST_GPUS + 1) if all(_allows(rule, gpus) for rule in counts))
        types = [rule for rule in rules if rule.key == INSTANCE_TYPE]
        named = {name for rule in types if rule.operator == "In" for name in rule.values}
        possible = (name for name in named if all(rule.matches({INSTANCE_TYPE: name}) for rule in types))
        by_type = max((sizes.get(name, pod.gpus) for name in possible), default=pod.gpus)
        return min(by_type, max(allowed, default=0)) if counts else by_type


def _allows(rule: Requirement, number: int) -> bool:
    """Karpenter has the operators Gte and Lte beside Kubernetes' own."""
    if rule.operator in ("Gte", "Lte"):
        return str(number) in rule.values or _allows(rule._replace(operator=rule.operator[:2]), number)
    return rule.matches({rule.key: str(number)})


def _why_ignored(raw: Json) -> str:
    if "deletionTimestamp" in raw["metadata"]:
        return "is being deleted"
    if "replicas" in (raw.get("spec") or {}):
        return "has a fixed number of replicas"
    if condition_of(raw, "Ready").get("status") == "True":
        return ""
    parts = (condition_of(raw, kind) for kind in ("NodeClassReady", "ValidationSucceeded"))
    failed = (part.get("message") or part.get("reason") for part in parts if part.get("status") == "False")
    return f"is not Ready ({next(failed, 'check that Karpenter runs, and knows the kind in its nodeClassRef')})"
