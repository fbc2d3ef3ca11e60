"""A checkout's public surface as a set of lines, such as `flag: plan --prune`. A later release must have every line."""

import json
import os
import re
import subprocess
import sys

import yaml

_LIST_FLAGS = """
import typer
from bulkhead.cli.main import build

def walk(command, path):
    for parameter in command.params:
        spellings = [each for each in (*parameter.opts, *parameter.secondary_opts) if each.startswith("-")]
        for spelling in spellings or ["ARGUMENT"]:
            print(*path, spelling)
            for choice in parameter.type_descriptor.choices or ():
                print(*path, spelling, getattr(choice, "value", choice))
    for name, each in getattr(command, "commands", {}).items():
        walk(each, [*path, name])

walk(typer.main.get_command(build()), ["bulkhead"])
"""


def environment(checkout):
    """The variables with which Python imports `bulkhead` from this checkout."""
    return os.environ | {"PYTHONPATH": str(checkout / "operator")}


def declared(checkout):
    """Flags, the resources' fields, metrics, the chart's values and its ClusterRoles."""
    flags = subprocess.check_output([sys.executable, "-c", _LIST_FLAGS], env=environment(checkout), text=True)
    lines = {f"flag: {each}" for each in flags.splitlines()}
    for obj in yaml.safe_load_all((checkout / "deploy/bulkhead.yaml").read_text()):
        if obj["kind"] == "CustomResourceDefinition":
            for version in obj["spec"]["versions"]:
                root = f"{version['name']} {obj['spec']['names']['kind']}"
                lines |= {f"field: {each}" for each in _schema(version["schema"]["openAPIV3Schema"], root)}
        elif obj["kind"] == "ClusterRole":
            lines.add(f"role: {obj['metadata']['name']}")
    values = json.loads((checkout / "charts/bulkhead/values.schema.json").read_text())
    lines |= {f"value: {each}" for each in _schema(values, "")}
    metrics = (checkout / "docs/reference/metrics.md").read_text()
    for name, kind, labels in re.findall(r"^\| `(\w+)` \| (\w+) \| (.*?) \|", metrics, re.MULTILINE):
        lines |= {f"metric: {name} {each}" for each in (kind, *labels.split(", ")) if each}
    return lines


def printed(command, output):
    """Each field of a command's `-o json`, with its JSON type."""
    return {f"{command}: {each}" for each in _fields(json.loads(output), "")}


def _schema(schema, path):
    yield f"{path} {schema.get('type', '')}".strip()
    yield from (f"{path} = {each}" for each in schema.get("enum", ()))
    if "items" in schema:
        yield from _schema(schema["items"], f"{path}[]")
    for name, each in schema.get("properties", {}).items():
        yield from _schema(each, f"{path}.{name}")


def _fields(value, path):
    match value:
        case dict():
            for key, each in value.items():
                yield from _fields(each, f"{path}.{key}")
        case list():
            for each in value:
                yield from _fields(each, f"{path}[]")
        case bool():
            yield f"{path} boolean"
        case int() | float():
            yield f"{path} number"
        case str():
            yield f"{path} string"
