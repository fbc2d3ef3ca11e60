"""Values as CEL literals. Every name and text of a user's reaches a policy through here, and so stays text."""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import TypeVar

from bulkhead.api.base import format_time

T = TypeVar("T")

_LONGEST = 90_000
"""The API server refuses an expression of more than 100,000 characters."""
_ENCODER = json.JSONEncoder(ensure_ascii=False)
_STRING_OR_VARIABLE = re.compile(r"""\b(variables)(?=\.)|"[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*'""")


def literal(value: object) -> str:
    """JSON's strings, numbers, lists and maps are CEL's too."""
    return _ENCODER.encode(value)


def mixed(value: object) -> str:
    """A literal whose maps hold values of several types, which Kubernetes' CEL accepts only as `dyn`."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: dyn({mixed(each)})" for key, each in value.items()) + "}"
    return f"[{', '.join(map(mixed, value))}]" if isinstance(value, list) else literal(value)


def timestamp(moment: datetime) -> str:
    return f"timestamp({literal(format_time(moment))})"


def lookup(name: str, key: str, table: Mapping[str, object], default: object) -> dict[str, str]:
    """The variables that give `name` the table's value for `key`, an expression. A long table is cut into parts."""
    empty = literal(default)
    parts = [f"{literal(part)}[?{key}].orValue({empty})" for part in parts_of(table)]
    if len(parts) <= 1:
        return {name: parts[0] if parts else empty}
    variables = {f"{name}Part{number}": part for number, part in enumerate(parts, 1)}
    # At most one part has the key, and the others give an empty list or string.
    return variables | {name: " + ".join(f"variables.{each}" for each in variables)}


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


def parts_of(table: Mapping[str, T]) -> Iterator[dict[str, T]]:
    """A table in parts that each fit one expression."""
    entries: dict[str, T] = {}
    length = 0
    for key, value in sorted(table.items()):
        size = len(literal({key: value}))
        if entries and length + size > _LONGEST:
            yield entries
            entries, length = {}, 0
        entries[key] = value
        length += size
    if entries:
        yield entries
