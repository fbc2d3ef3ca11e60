"""From the JSON of DRA's classes, slices, claims, templates and taint rules to the planner's records."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from sys import intern
from typing import Any

from bulkhead.api.base import MAX_GPUS
from bulkhead.api.names import Json
from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import Kind
from bulkhead.kube.parse.quantities import amount
from bulkhead.planner.records.devices import (
    DRIVER,
    Attribute,
    ClaimReference,
    Device,
    DeviceClaim,
    DeviceClass,
    DeviceRequest,
    Devices,
    DeviceTaintRule,
    ResourceSlice,
)

_FORBIDDING = ("NoSchedule", "NoExecute")
"""The scheduler ignores a device taint with any other effect."""
_TEXT = r"""(?:"[^"\\]*"|'[^'\\]*')"""
_EQUALITY = re.compile(
    rf"\s*device\.(?:driver|attributes\[\s*(?P<domain>{_TEXT})\s*\](?:\.(?P<field>\w+)|\[\s*(?P<key>{_TEXT})\s*\]))"
    rf"\s*==\s*(?:(?P<text>{_TEXT})|(?P<number>\d{{1,18}})|(?P<flag>true|false))\s*"
)


def device_class(raw: Json) -> DeviceClass:
    spec = raw.get("spec") or {}
    found = [equality for selector in spec.get("selectors") or () for equality in _equalities(selector)]
    return DeviceClass(frozenset(filter(None, found)), None not in found, spec.get("extendedResourceName"))


def resource_slice(raw: Json) -> ResourceSlice | None:
    """None for devices that do not belong to one node."""
    spec = raw["spec"]
    if not spec.get("nodeName"):
        return None
    driver, pool = intern(spec["driver"]), spec["pool"]
    devices = tuple(_device(device, driver) for device in spec.get("devices") or ())
    generation, slices = pool.get("generation", 0), pool.get("resourceSliceCount", 1)
    return ResourceSlice(intern(spec["nodeName"]), driver, intern(pool["name"]), generation, slices, devices)


def claim(raw: Json) -> DeviceClaim:
    status, asked = raw.get("status") or {}, _claim_spec(raw.get("spec") or {})
    if (allocation := status.get("allocation")) is None:
        return asked
    classes = {name: request["deviceClassName"] for name, request in _subrequests(raw["spec"])}
    allocated = tuple(
        (
            intern(classes.get(result["request"], "")),
            (intern(result["driver"]), intern(result["pool"]), result["device"]),
        )
        for result in (allocation.get("devices") or {}).get("results") or ()
        if not result.get("adminAccess")
    )
    return asked._replace(
        allocated=allocated, reserved_for=tuple(user["uid"] for user in status.get("reservedFor", ()))
    )


def template(raw: Json) -> DeviceClaim:
    return _claim_spec(raw["spec"].get("spec") or {})


def references(spec: Json, status: Json) -> tuple[ClaimReference, ...]:
    """A pod's resourceClaims, less any for which its status says that no claim was needed."""
    made = {entry["name"]: entry.get("resourceClaimName") for entry in status.get("resourceClaimStatuses") or ()}
    found = (
        ClaimReference(
            entry.get("resourceClaimName") or made.get(entry["name"]) or "",
            intern(entry.get("resourceClaimTemplateName") or ""),
        )
        for entry in spec["resourceClaims"]
        if made.get(entry["name"], True)
    )
    return tuple(found)


def taint_rule(raw: Json) -> DeviceTaintRule | None:
    """None for a rule that only informs, or selects by CEL that says more than equalities.

    A class and CEL exist only before 1.35. The scheduler takes a rule without a selector to select every device.
    """
    selector = raw["spec"].get("deviceSelector") or {}
    by_cel = device_class({"spec": selector})
    if raw["spec"]["taint"]["effect"] not in _FORBIDDING or not by_cel.understood:
        return None
    driver, pool, device, of_class = map(selector.get, ("driver", "pool", "device", "deviceClassName"))
    return DeviceTaintRule(driver, pool, device, of_class, by_cel.required)


READERS: Mapping[Kind, Callable[[Json], Any]] = {
    kinds.DEVICE_CLASS: device_class,
    kinds.RESOURCE_SLICE: resource_slice,
    kinds.RESOURCE_CLAIM: claim,
    kinds.CLAIM_TEMPLATE: template,
}
"""The kinds that every cluster with DRA serves."""


def inventory(records: Callable[[Kind], Mapping[tuple[str, str], Any]]) -> Devices:
    """`records` gives the records of one kind, by namespace and name."""
    classes = {name: record for (_, name), record in records(kinds.DEVICE_CLASS).items()}
    slices = list(records(kinds.RESOURCE_SLICE).values())
    for rule in records(kinds.DEVICE_TAINT_RULES[0]).values():
        if of_class := classes.get(rule.device_class) if rule.device_class else DeviceClass(frozenset()):
            required = rule.required | of_class.required
            slices = [_tainted(listed, rule, required) for listed in slices]
    return Devices(classes, tuple(slices), records(kinds.RESOURCE_CLAIM), records(kinds.CLAIM_TEMPLATE))


def _tainted(listed: ResourceSlice, rule: DeviceTaintRule, required: frozenset[Attribute]) -> ResourceSlice:
    if rule.driver not in (None, listed.driver) or rule.pool not in (None, listed.pool):
        return listed
    devices = (
        device._replace(tainted=True)
        if rule.device in (None, device.name) and required.issubset(device.attributes)
        else device
        for device in listed.devices
    )
    return listed._replace(devices=tuple(devices))


def _equalities(selector: Json) -> Iterator[Attribute | None]:
    """Each part of a CEL conjunction, as the attribute that it requires, or None if it says anything else."""
    expression, depth = (selector.get("cel") or {}).get("expression", ""), 0
    for part in [""] if re.search(r"\|\||\?|//", expression) else expression.split("&&"):
        if (found := _EQUALITY.fullmatch(part)) is None or depth:
            yield None
        else:
            domain, text = found["domain"], found["text"]
            name = f"{domain[1:-1]}/{found['field'] or found['key'][1:-1]}" if domain else DRIVER
            yield name, text[1:-1] if text else int(found["number"]) if found["number"] else found["flag"] == "true"
        depth += part.count("(") - part.count(")")


def _device(raw: Json, driver: str) -> Device:
    attributes = (
        _attribute(name if "/" in name else f"{driver}/{name}", value)
        for name, typed in (raw.get("attributes") or {}).items()
        for kind, value in typed.items()
        if kind in ("string", "int", "bool")
    )
    counters, capacity = raw.get("consumesCounters") or (), raw.get("capacity") or {}
    memory = capacity.get("memory") or capacity.get(f"{driver}/memory") or {}
    return Device(
        intern(raw["name"]),
        intern(counters[0]["counterSet"] if counters else raw["name"]),
        (_attribute(DRIVER, driver), *attributes),
        any(taint["effect"] in _FORBIDDING for taint in raw.get("taints") or ()),
        amount("memory", memory.get("value", 0)) >> 20,
    )


@lru_cache(1024, typed=True)
def _attribute(name: str, value: str | int | bool) -> Attribute:
    return intern(name), value


def _claim_spec(spec: Json) -> DeviceClaim:
    """Of a request's alternatives, the first counts."""
    devices = spec.get("devices") or {}
    listed = devices.get("requests") or ()
    first = [request.get("exactly") or request["firstAvailable"][0] for request in listed]
    taking = [request for request in first if not request.get("adminAccess")]
    requests = tuple(
        DeviceRequest(
            intern(request["deviceClassName"]),
            None if request.get("allocationMode") == "All" else min(MAX_GPUS, request.get("count", 1)),
        )
        for request in taking
    )
    choosy = any(request.get("selectors") or request.get("capacity") for request in taking)
    return DeviceClaim(requests, choosy or bool(devices.get("constraints")) or any("exactly" not in e for e in listed))


def _subrequests(spec: Json) -> Iterator[tuple[str, Json]]:
    """Each request and alternative, by the name that an allocation gives it."""
    for request in (spec.get("devices") or {}).get("requests") or ():
        if "exactly" in request:
            yield request["name"], request["exactly"]
        yield from ((f"{request['name']}/{option['name']}", option) for option in request.get("firstAvailable") or ())
