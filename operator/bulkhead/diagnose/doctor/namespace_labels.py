"""Finds who, on a team's side, may label a namespace. Once a pool selects by label, that is the right to join it.

A RoleBinding is enough: a request for a Namespace counts as being in that namespace.
"""

from collections.abc import Collection, Iterator, Sequence

from bulkhead.api.conditions import some
from bulkhead.api.names import Json
from bulkhead.kube.cache.snapshot import key_of
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import Client

_LABELLED_THROUGH = {"*", "namespaces", "namespaces/status", "namespaces/finalize", "*/status", "*/finalize"}
_EVERYONE = ("system:authenticated", "system:unauthenticated", "system:serviceaccounts")


def grants(client: Client, teams: Collection[str], exempt: Collection[str]) -> Iterator[str]:
    """Each binding that lets a namespace's own people label it, or lets a team create or label any."""
    roles = {
        key_of(role): role.get("rules") or ()
        for kind in (kinds.ROLE, kinds.CLUSTER_ROLE)
        for role in client.items(kind)
    }
    members: set[tuple[str, str]] = set()
    for binding in client.items(kinds.ROLE_BINDING):
        (namespace, name), role, subjects = key_of(binding), binding["roleRef"], binding.get("subjects") or ()
        if namespace in teams:
            members |= {
                (subject["kind"], subject["name"]) for subject in subjects if subject["kind"] != "ServiceAccount"
            }
        rules = roles.get((namespace if role["kind"] == kinds.ROLE.name else "", role["name"]), ())
        tenants = [subject for subject in subjects if subject.get("namespace") not in exempt]
        if tenants and namespace not in exempt and _allows(rules, {"patch", "update"}, namespace):
            yield f"RoleBinding {namespace}/{name} (for {some(subject['name'] for subject in tenants)})"
    for binding in client.items(kinds.CLUSTER_ROLE_BINDING):
        role = binding["roleRef"]["name"]
        # An admin may well be in a team's RoleBinding too.
        known = () if role == "cluster-admin" else members
        tenants = [subject for subject in binding.get("subjects") or () if _is_tenant(subject, teams, known)]
        if tenants and _allows(roles.get(("", role), ()), {"create", "patch", "update"}):
            yield f"ClusterRoleBinding {key_of(binding)[1]} (for {some(subject['name'] for subject in tenants)})"


def _is_tenant(subject: Json, teams: Collection[str], members: Collection[tuple[str, str]]) -> bool:
    name = subject["name"]
    if subject["kind"] == "ServiceAccount":
        return subject.get("namespace") in teams
    namespace = name.split(":")[2] if name.startswith(("system:serviceaccount:", "system:serviceaccounts:")) else None
    return name in _EVERYONE or namespace in teams or (subject["kind"], name) in members


def _allows(rules: Sequence[Json], verbs: set[str], namespace: str | None = None) -> bool:
    return any(
        {"", "*"}.intersection(rule.get("apiGroups") or ())
        and _LABELLED_THROUGH.intersection(rule.get("resources") or ())
        and (verbs | {"*"}).intersection(rule["verbs"])
        and (namespace is None or namespace in (rule.get("resourceNames") or [namespace]))
        for rule in rules
    )
