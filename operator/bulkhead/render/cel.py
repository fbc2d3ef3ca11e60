"""Values as CEL literals. Every name and text of a user's reaches a policy through here, and so stays text."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from bulkhead.api.base import format_time

_LONGEST = 90_000
"""The API server refuses an expression of more than 100,000 characters."""
_MANY = 200
_ENCODER = json.JSONEncoder(ensure_ascii=False)
_STRING_OR_VARIABLE = re.compile(r"""\b(variables)(?=\.)|"[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*'""")


def literal(value: object) -> str:
    """JSON's strings, numbers, lists and maps are CEL's too."""
    return _ENCODER.encode(value)


def mixed(value: object) -> str:
    """A literal whose maps hold values of several types, which Kubernetes' CEL accepts only as `dyn`."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: dyn({mixed(item)})" for key, item in value.items()) + "}"
    return f"[{', '.join(map(mixed, value))}]" if isinstance(value, list) else literal(value)


def timestamp(moment: datetime) -> str:
    return f"timestamp({literal(format_time(moment))})"


def lookup(name: str, key: str, table: Mapping[str, object], default: object) -> dict[str, str]:
    """The variables that give `name` the table's value for `key`, an expression. A long table is cut into parts."""
    return _variables(name, _lookups(key, table, default, _LONGEST), literal(default))


def namespace_lookup(name: str, table: Mapping[str, list[str]], key: str = "request.namespace") -> dict[str, str]:
    """The variables that give `name` the table's list for the namespace `key`."""
    return _variables(name, namespace_lookups(table, _LONGEST, key), "[]")


def namespace_lookups(table: Mapping[str, list[str]], longest: int, key: str = "request.namespace") -> list[str]:
    """Expressions of at most this length, of which one gives the namespace `key` its list, and the others none.

    The API server takes seconds to compile a map of thousands of entries, and no time for one string. So the many
    namespaces that a selector can give one list are searched for in a string.
    """
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for namespace, value in table.items():
        alike[tuple(value)].append(namespace)
    few = {name: table[name] for namespaces in alike.values() if len(namespaces) <= _MANY for name in namespaces}
    return _lookups(key, few, [], longest) + [
        f"({literal(f' {run} ')}.contains(' ' + {key} + ' ') ? {literal(value)} : [])"
        for value, namespaces in sorted(alike.items())
        if len(namespaces) > _MANY
        for run in _runs(sorted(namespaces), longest)
    ]


def _lookups(key: str, table: Mapping[str, object], default: object, longest: int) -> list[str]:
    entries = [f"{literal(name)}: {literal(value)}" for name, value in sorted(table.items())]
    return [f"{{{run}}}[?{key}].orValue({literal(default)})" for run in _runs(entries, longest, ", ")]


def _variables(name: str, parts: Sequence[str], empty: str) -> dict[str, str]:
    if len(parts) <= 1:
        return {name: parts[0] if parts else empty}
    variables = {f"{name}Part{number}": part for number, part in enumerate(parts, 1)}
    # At most one part has the key, and the others give an empty list or string.
    return variables | {name: " + ".join(f"variables.{part}" for part in variables)}


def text(template: str, **expressions: str) -> str:
    """The expression for a message, in which each `<name>` stands for the value of that expression."""
    result = literal(template)
    for name, expression in expressions.items():
        result = result.replace(f"<{name}>", f'" + {expression} + "')
    return result.removeprefix('"" + ').removesuffix(' + ""')


def untyped(expression: str) -> str:
    """With `dyn(variables).name` for each `variables.name`.

    Up to 1.33, the API server looks the second form up for each request, in a map that it writes with no lock whenever
    it loads a validating policy. If the two meet, it crashes: https://github.com/kubernetes/kubernetes/issues/135757
    """
    return _STRING_OR_VARIABLE.sub(lambda found: "dyn(variables)" if found[1] else found[0], expression)


def _runs(items: Iterable[str], longest: int, separator: str = " ") -> Iterator[str]:
    run: list[str] = []
    length = 0
    for item in items:
        if run and length + len(item) > longest:
            yield separator.join(run)
            run, length = [], 0
        run.append(item)
        length += len(item) + len(separator)
    if run:
        yield separator.join(run)
