"""Keeps what an admin adds to the Kueue objects that Bulkhead makes.

Bulkhead owns the values that it sets, and every other field stays. Server-side apply cannot do this, because Kueue
declares `resourceGroups` and `tolerations` atomic. An annotation lists the node labels and resources that Bulkhead set,
so that one which it no longer sets is not mistaken for an addition.
"""

from collections.abc import Collection

from bulkhead.api import names
from bulkhead.api.names import Json

_OWNED = f"{names.GROUP}/owned-keys"
_THRESHOLD = "maxPriorityThreshold"


def ownership(spec: Json) -> Json:
    """The annotations for an object with this spec."""
    resources = (name for group in spec.get("resourceGroups", ()) for name in group["coveredResources"])
    keys = [*spec.get("nodeLabels", ()), *resources]
    return {_OWNED: ",".join(keys)} if keys else {}


def with_additions(wanted: Json, live: Json) -> Json:
    """The wanted object with the additions in `live`, which holds a stored object's `spec` and `annotations`."""
    ours, stored = wanted["spec"], live.get("spec", {})
    owned = live["annotations"].get(_OWNED, "").split(",")
    spec = _overlay(stored, ours)
    if "nodeLabels" in ours:
        labels = {key: value for key, value in stored.get("nodeLabels", {}).items() if key not in owned}
        tolerations = [added for added in stored.get("tolerations", ()) if added.get("key") != names.POOL]
        spec |= {"nodeLabels": labels | ours["nodeLabels"], "tolerations": ours["tolerations"] + tolerations}
    if "resourceGroups" in ours:
        [group], groups = ours["resourceGroups"], stored.get("resourceGroups", ())
        same = [other for other in groups if {*other["coveredResources"]} & {*group["coveredResources"]}]
        added = [other for other in groups if other not in same]
        spec["resourceGroups"] = [_merge_group(group, same[0], owned) if same else group, *added]
    return wanted | {"spec": spec}


def _overlay(stored: Json, ours: Json) -> Json:
    """Bulkhead's values over the stored ones. An admin's lower priority threshold protects more work, so it stays."""
    merged = stored | {
        key: _overlay(stored[key], value) if isinstance(value, dict) and stored.get(key) else value
        for key, value in ours.items()
    }
    if _THRESHOLD in stored and _THRESHOLD in ours:
        merged[_THRESHOLD] = min(stored[_THRESHOLD], ours[_THRESHOLD])
    return merged


def _merge_group(ours: Json, stored: Json, owned: Collection[str]) -> Json:
    """Every flavor must list every covered resource, so a new flavor copies an added resource from the first flavor."""
    added = [name for name in stored["coveredResources"] if name not in owned and name not in ours["coveredResources"]]
    covered = ours["coveredResources"] + added
    wanted, existing = _quotas(ours), _quotas(stored)
    first = next(iter(existing.values()), {})

    def quota(flavor: str, resource: str) -> Json:
        template = first if flavor in wanted and resource in added else {}
        before = existing.get(flavor, template).get(resource, {"name": resource, "nominalQuota": "0"})
        return {**before, **wanted.get(flavor, {}).get(resource, {})}

    flavors = [*wanted, *(name for name in existing if not name.startswith(f"{names.MANAGER}-"))]
    return {
        "coveredResources": covered,
        "flavors": [{"name": name, "resources": [quota(name, resource) for resource in covered]} for name in flavors],
    }


def _quotas(group: Json) -> dict[str, dict[str, Json]]:
    return {flavor["name"]: {quota["name"]: quota for quota in flavor["resources"]} for flavor in group["flavors"]}
