"""Whether the operator's ServiceAccount has each right that the chart gives it, by the API server's own word."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import NamedTuple

from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import Kind
from bulkhead.kube.client.rest import Client
from bulkhead.sandbox import chart

_REVIEW = Kind(kinds.ACCESS_REVIEW.api_version, "SubjectAccessReview", "subjectaccessreviews")


class Right(NamedTuple):
    verb: str
    group: str
    resource: str
    name: str
    namespaced: bool

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}"


def needed() -> Iterator[Right]:
    """The chart is the one source. Its rules hold no template action, so they can be read without Helm."""
    lines = (chart.PATH / "templates" / "operator-rbac.yaml").read_text(encoding="utf-8").splitlines()
    for role in chart.objects("\n".join(line for line in lines if "{{" not in line)):
        for rule in role.get("rules", ()):
            for parts in product(rule["verbs"], rule["apiGroups"], rule["resources"], rule.get("resourceNames", [""])):
                yield Right._make((*parts, role["kind"] == kinds.ROLE.name))


def missing(client: Client, namespace: str, account: str) -> list[Right]:
    def allowed(right: Right) -> bool:
        resource, _, subresource = right.resource.partition("/")
        attributes = {"verb": right.verb, "group": right.group, "resource": resource, "subresource": subresource}
        spec = {
            "user": f"system:serviceaccount:{namespace}:{account}",
            "groups": ["system:serviceaccounts", f"system:serviceaccounts:{namespace}", "system:authenticated"],
            "resourceAttributes": attributes | {"name": right.name, "namespace": namespace if right.namespaced else ""},
        }
        return bool(client.request("POST", _REVIEW.path(), {"spec": spec})["status"]["allowed"])

    rights = list(needed())
    with ThreadPoolExecutor(8) as askers:
        return [right for right, has in zip(rights, askers.map(allowed, rights), strict=True) if not has]


def may_borrow(client: Client, namespace: str) -> bool:
    attributes = {
        "verb": "create",
        "group": kinds.BORROW.group,
        "resource": kinds.BORROW.plural,
        "namespace": namespace,
    }
    review = client.request("POST", kinds.ACCESS_REVIEW.path(), {"spec": {"resourceAttributes": attributes}})
    return bool(review["status"]["allowed"])
