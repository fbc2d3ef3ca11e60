"""Label selectors, node selector terms, taints and tolerations, as hashable values."""

from collections.abc import Collection, Iterable, Mapping
from typing import Final, NamedTuple

Labels = tuple[tuple[str, str], ...]
"""Sorted pairs of key and value."""

HOSTNAME: Final = "kubernetes.io/hostname"
NODE_NAME: Final = ":name"
"""The key that stands for `matchFields: metadata.name`. No real label can have it."""


class Requirement(NamedTuple):
    """One expression of a label selector or a node selector term."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else self.operator == "Lt" and difference < 0


Selector = tuple[Requirement, ...]
"""Requirements that must all hold. An empty selector matches everything."""
NodeSelector = tuple[Selector, ...]
"""Terms of which at least one must hold."""

NOTHING: Final[Selector] = (Requirement("", "Exists"),)
"""The selector that matches no object, which is what Kubernetes makes of an absent one."""


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.matches(labels) for requirement in selector)


def matches_all(node_selectors: Collection[NodeSelector], labels: Mapping[str, str]) -> bool:
    return all(any(matches(term, labels) for term in terms) for terms in node_selectors)


def sole_values(node_selectors: Iterable[NodeSelector]) -> list[str]:
    """The values that the selectors leave no choice of. One that is a node's name ties a pod to that node."""
    required = (requirement for terms in node_selectors if len(terms) == 1 for requirement in terms[0])
    return [values[0] for _, operator, values in required if operator == "In" and len(values) == 1]


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{f'={self.value}' if self.value else ''}:{self.effect}"


class Toleration(NamedTuple):
    key: str = ""
    exists: bool = False
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.effect in ("", taint.effect)
            and (self.exists or self.value == taint.value)
        )


def tolerated(taint: Taint, tolerations: Collection[Toleration]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)
