"""Values as CEL literals. Every name and text of a user's reaches a policy through here, and so stays text."""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import datetime

from bulkhead.api.base import format_time

_LONGEST = 90_000
"""The API server refuses an expression of more than 100,000 characters."""
_STRING_OR_VARIABLE = re.compile(r"""\b(variables)(?=\.)|"[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*'""")


def literal(value: object) -> str:
    """JSON's strings, numbers, lists and maps are CEL's too."""
    return json.dumps(value, ensure_ascii=False)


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
    parts = [f"{{{', '.join(entries)}}}[?{key}].orValue({empty})" for entries in _parts(table)]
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


def _parts(table: Mapping[str, object]) -> Iterator[list[str]]:
    entries: list[str] = []
    length = 0
    for key, value in sorted(table.items()):
        entry = f"{literal(key)}: {literal(value)}"
        if entries and length + len(entry) > _LONGEST:
            yield entries
            entries, length = [], 0
        entries.append(entry)
        length += len(entry) + 2
    if entries:
        yield entries
