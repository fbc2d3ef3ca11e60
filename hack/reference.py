"""The reference pages, from the CRDs, the list of metrics and the commands."""

import json

import typer

from bulkhead.api import crd, names
from bulkhead.cli.main import build
from bulkhead.controller.metric_definitions import ALL as METRICS

_LIMITS = {"minimum": "at least", "maximum": "at most", "maxItems": "items: at most", "maxProperties": "keys: at most"}


def api() -> str:
    lines = ["# API reference", "", f"The resources of `{names.API_VERSION}`. `kubectl explain` prints the same text."]
    for definition in crd.definitions():
        spec = definition["spec"]
        schema, called = spec["versions"][0]["schema"]["openAPIV3Schema"], spec["names"]
        about = f"{spec['scope']}, short name `{called['shortNames'][0]}`. {schema['description']}"
        lines += [
            "",
            f"## {called['kind']}",
            "",
            about,
            "",
            "| Field | Type | Default | Meaning |",
            "|---|---|---|---|",
        ]
        fields = [each for part in ("spec", "status") for each in _fields(schema["properties"][part], part)]
        lines += [_row(*each) for each in fields if not each[0].startswith("status.conditions[]")]
        rules = [
            *_rules(schema, ""),
            *(each for part in ("spec", "status") for each in _rules(schema["properties"][part], part)),
        ]
        rules += [each for path, field, _ in fields for each in _rules(field.get("items", field), path)]
        lines += ["", "The API server also checks:", "", *rules]
    return "\n".join(lines) + "\n"


def metrics() -> str:
    lines = [
        "# Metrics reference",
        "",
        "Served at `/metrics` by every replica, beside Prometheus' usual `process_*`. Only the leader speaks of pools",
        "and borrows, so a sum over the replicas counts nothing twice. "
        "[Alerts](../on-call/alerts.md) are built on these.",
        "",
        "| Metric | Type | Labels | Meaning |",
        "|---|---|---|---|",
        *(f"| `{each.name}` | {each.type} | {', '.join(each.labels)} | {each.help} |" for each in METRICS),
    ]
    return "\n".join(lines) + "\n"


def commands() -> str:
    found = dict(_leaves(typer.main.get_command(build()), "bulkhead"))
    shared = {_spelling(each): each for command in found.values() for each in command.params if _is_kubectls(each)}
    lines = [
        "# Command reference",
        "",
        "`bulkhead COMMAND --help` prints the same text. As a kubectl plugin, the program is `kubectl bulkhead`.",
        "",
        "## Choosing the cluster",
        "",
        *_parameters(shared.values()),
    ]
    for name, command in found.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        usage = " ".join((name, *(_spelling(each) if each.required else f"[{_spelling(each)}]" for each in arguments)))
        lines += ["", f"## {usage}", "", " ".join(command.help.split())]
        if own := [each for each in command.params if not _is_kubectls(each) and not each.hidden]:
            lines += ["", *_parameters(own)]
        if kubectls := [f"`{each.opts[0]}`" for each in command.params if _is_kubectls(each)]:
            lines += ["", f"Also {', '.join(kubectls)}."]
    return "\n".join(lines) + "\n"


def _leaves(command, path):
    if not hasattr(command, "commands"):
        yield path, command
    for name, each in getattr(command, "commands", {}).items():
        yield from _leaves(each, f"{path} {name}")


def _is_kubectls(parameter):
    return parameter.rich_help_panel == "Cluster"


def _parameters(parameters):
    yield from ("| Option | Default | Meaning |", "|---|---|---|")
    for each in parameters:
        choices = [f"`{getattr(choice, 'value', choice)}`" for choice in each.type_descriptor.choices or ()]
        meaning = (each.help or "") + (f" One of {', '.join(choices)}." if choices else "")
        cells = f"`{_spelling(each)}`", _default(each), meaning.replace("<", "&lt;")
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _spelling(parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    return " ".join(filter(None, (", ".join((*parameter.opts, *parameter.secondary_opts)), parameter.metavar)))


def _default(parameter):
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return parameter.show_default
    value = getattr(parameter.default, "value", parameter.default)
    return "" if value is None or value is False or value == "" or not parameter.show_default else f"`{value}`"


def _fields(schema, path):
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}", field, name in schema.get("required", ())
        yield from _fields(field.get("items", field), f"{path}.{name}{'[]' * ('items' in field)}")


def _row(path, field, required):
    default = "required" if required else f"`{json.dumps(field['default'])}`" if field.get("default", {}) != {} else ""
    limits = "; ".join(f"{words} {field[key]:,}" for key, words in _LIMITS.items() if key in field)
    meaning = field.get("description", "") + (f" ({limits})" if limits else "")
    return f"| `{path}` | {_type(field)} | {default} | {meaning} |"


def _type(field):
    if "enum" in field:
        return ", ".join(f"`{each}`" for each in field["enum"])
    if "items" in field:
        return f"list of {_type(field['items'])}"
    if "h|ms|m|s" in field.get("pattern", ""):
        return "duration"
    return "time" if field.get("format") == "date-time" else field["type"]


def _rules(schema, path):
    where = f"`{path}`: " if path else ""
    return [f"- {where}{each['message']}." for each in schema.get("x-kubernetes-validations", ())]
