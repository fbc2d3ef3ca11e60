"""CEL expressions for JSON Patches. Each function gives a list of operations, so patches are joined with `+`.

No value may hold a struct, list or map that was read from the pod. From 1.37 the API server cannot turn one back into
JSON, and then admits the pod with no patch at all. So lists are appended to or changed by index, and never copied.
"""

from bulkhead.api import names
from bulkhead.render import cel


def add(path: str, value: str) -> str:
    return f"[JSONPatch{{op: 'add', path: {cel.literal(path)}, value: {value}}}]"


def remove_key(path: str, key: str) -> str:
    """Removes a key from the map at `path`, if the pod came with it."""
    step = f"[JSONPatch{{op: 'remove', path: {cel.literal(_key_path(path, key))}}}]"
    return when(f"{_field(path)}[?{cel.literal(key)}].hasValue()", step)


def set_key(path: str, key: str, value: str) -> str:
    """Sets a label, an annotation or a node selector in the map at `path`."""
    return add(_key_path(path, key), value)


def when(condition: str, *patches: str) -> str:
    return f"({condition} ? {' + '.join(patches)} : [])"


def ensure(path: str, empty: str = "{}") -> str:
    """Adds the map or list at `path` if the pod came without it. Use it once for a path: it sees no earlier step."""
    return when(f"!{_field(path)}.hasValue()", add(path, empty))


def add_each(items: str, path: str, value: str) -> str:
    """Adds `value` for each `item` of a list. In the path, `<item>` stands for an item that is an index."""
    return f"{items}.map(item, JSONPatch{{op: 'add', path: {cel.text(path, item='string(item)')}, value: {value}}})"


def remove_each(path: str, positions: str) -> str:
    """Removes these ascending indexes from the list at `path`. Each removal moves the later items up by one."""
    index = cel.text(f"{path}/<index>", index=f"string({positions}[n] - n)")
    return f"{indexes(positions)}.map(n, JSONPatch{{op: 'remove', path: {index}}})"


def indexes(items: str) -> str:
    """The expression for the indexes of a list."""
    return f"{items}.transformList(index, unused, index)"


def requirement(key: str, values: str) -> str:
    """The value for a node affinity's requirement that a label has one of these values."""
    return f"{{'key': dyn('{key}'), 'operator': dyn('In'), 'values': dyn({values})}}"


def rebuilt(requirements: str) -> str:
    """The value for a list of the pod's own node affinity requirements, built anew from their strings."""
    return (
        f"{requirements}.map(e, "
        "{'key': dyn(e.key), 'operator': dyn(e.operator), 'values': dyn(e.?values.orValue([]).map(v, v))})"
    )


def set_class(name: str) -> str:
    """Gives a pod one of our priority classes. The API server insists that the three fields agree."""
    never = cel.literal(names.NONPREEMPTING_CLASSES)
    steps = (
        add("/spec/priorityClassName", name),
        add("/spec/priority", f"{cel.literal(names.PRIORITIES)}[{name}]"),
        add("/spec/preemptionPolicy", f"{name} in {never} ? 'Never' : 'PreemptLowerPriority'"),
    )
    return " + ".join(steps)


def _field(path: str) -> str:
    return f"dyn(object){path.replace('/', '.?')}"


def _key_path(path: str, key: str) -> str:
    return f"{path}/{key.replace('/', '~1')}"
