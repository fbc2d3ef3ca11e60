"""Reads YAML and JSON: one document, several in a stream, or one a line.

YAML is read as kubectl reads it, so dates and `22:00` stay text, and a key given twice is an error. Its events are
counted before anything is built, so the size limit also holds for what aliases would expand to.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

from bulkhead.errors import BulkheadError
from bulkhead.files.source import MIB, display_name, open_text, too_large
from bulkhead.files.values import quoted

M = TypeVar("M", bound=pydantic.BaseModel)

LIMIT = 64 * MIB
_DEPTH = 100
_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"\s*")


@dataclass(frozen=True)
class Document:
    data: Any
    file: str
    line: int = 1
    _node: yaml.Node | None = field(default=None, repr=False, compare=False)

    @property
    def where(self) -> str:
        return f"{self.file}, line {self.line}"

    def error(self, message: str, path: Sequence[str | int] = ()) -> BulkheadError:
        """An error at the field that `path` leads to, or as near to it as the file goes."""
        node, line = self._node, self.line
        for step in path:
            if isinstance(node, yaml.MappingNode):
                named, node = next((pair for pair in node.value if pair[0].value == step), (None, None))
                line = named.start_mark.line + 1 if named else line
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
                line = node.start_mark.line + 1
        dotted = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
        # JSON keeps no lines but a document's first, and a field's path finds it as well.
        place = self.file if path and not self._node and line == 1 else f"{self.file}, line {line}"
        return BulkheadError(f"{place}: {dotted + ': ' if dotted else ''}{message}")

    def parse(self, model: type[M]) -> M:
        """The document as a pydantic model. Its first few faults are reported, each with its line."""
        try:
            return model.model_validate(self.data)
        except pydantic.ValidationError as invalid:
            faults = (self.error(plainly(fault), fault["loc"]) for fault in invalid.errors()[:5])
            raise BulkheadError("\n".join(map(str, faults))) from None


def plainly(fault: Mapping[str, Any]) -> str:
    """One of pydantic's faults, as a sentence."""
    if fault["type"] == "string_pattern_mismatch" and "a-z0-9" in fault["msg"]:
        return f"{quoted(fault['input'])} is not a name that Kubernetes takes. Use lower-case letters, digits and -."
    known = {
        "extra_forbidden": "no such field. Check its spelling and letter case",
        "missing": "this field is required",
        "model_type": "expected a mapping of fields",
    }
    return known.get(fault["type"], str(fault["msg"]).removeprefix("Value error, ")).rstrip(".") + "."


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for name, _ in node.value:
            if isinstance(name, yaml.ScalarNode) and not name.tag.endswith(":merge"):
                if name.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{name.value} is given twice", problem_mark=name.start_mark)
                seen.add(name.value)
        return super().construct_mapping(node, deep)

    def _text(self, node: yaml.ScalarNode) -> object:
        return node.value

    def _number(self, node: yaml.ScalarNode) -> object:
        if ":" in node.value:
            return node.value
        return self.construct_yaml_int(node) if node.tag.endswith(":int") else self.construct_yaml_float(node)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader._text)
_Loader.add_constructor("tag:yaml.org,2002:value", _Loader._text)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader._number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader._number)


def _check_expansion(text: str, name: str, limit: int) -> None:
    """Refuse what would be too large or too deep once built. An alias weighs what its anchor does."""
    # Aliases may multiply a file a hundredfold, so that work stays in proportion to the input.
    allowed = min(limit, max(MIB, 100 * len(text)))
    total = 0
    weights: dict[str, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            total += len(event.value) + 1
            if event.anchor:
                weights[event.anchor] = len(event.value) + 1
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            total += 1
            if event.anchor:
                weights[event.anchor] = allowed  # an alias inside its own anchor never ends
            if len(opened) > _DEPTH:
                raise yaml.YAMLError(f"it is nested more than {_DEPTH} deep")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            if anchor:
                weights[anchor] = total - before
        elif isinstance(event, yaml.AliasEvent):
            total += weights.get(event.anchor or "", 0)
            if total > allowed:
                raise too_large(f"{name}, with its aliases expanded,", allowed)


def _yaml(text: str, name: str, limit: int) -> Iterator[Document]:
    loader = _Loader(text)
    try:
        _check_expansion(text, name, limit)
        while loader.check_node():
            node = loader.get_node()
            if node and (data := loader.construct_document(node)) is not None:
                yield Document(data, name, node.start_mark.line + 1, node)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        tabs = " Indent with spaces, not tabs." if re.search(r"^ *\t", text, re.MULTILINE) else ""
        raise BulkheadError(f"{name}, line {line}: not valid YAML: {error.problem}.{tabs}") from None
    except (yaml.YAMLError, ValueError, KeyError) as error:
        raise BulkheadError(f"{name}: not valid YAML: {str(error).splitlines()[0]}.") from None
    finally:
        loader.dispose()


def json_documents(text: str, name: str, first_line: int = 1) -> Iterator[Document]:
    line, counted, end = first_line, 0, 0
    try:
        while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
            line, counted = line + text.count("\n", counted, start), start
            data, end = _DECODER.raw_decode(text, start)
            yield Document(data, name, line)
    except json.JSONDecodeError as error:
        line = first_line - 1 + min(error.lineno, text.rstrip().count("\n") + 1)
        raise BulkheadError(f"{name}, line {line}: not valid JSON: {error.msg} at column {error.colno}.") from None
    except (RecursionError, ValueError):
        raise BulkheadError(f"{name}, line {line}: JSON nested too deep, or with too long a number.") from None


def documents_of(text: str, name: str, *, limit: int = LIMIT) -> list[Document]:
    """The documents in text that is already read. Empty ones are left out."""
    if name.lower().endswith((".json", ".jsonl")):
        return list(json_documents(text, name))
    if text.lstrip()[:1] in ("{", "["):
        with suppress(BulkheadError):  # YAML in flow style starts the same way.
            return list(json_documents(text, name))
    return list(_yaml(text, name, limit))


def read_documents(path: Path | str, *, limit: int = LIMIT) -> list[Document]:
    """Every document of a YAML or JSON file, or of standard input for `-`. `limit` is in bytes."""
    with open_text(path, limit) as stream:
        text = stream.read()
    return documents_of(text, display_name(path), limit=limit)


def read_document(path: Path | str, *, limit: int = LIMIT) -> Document:
    """The document of a file that must hold just one."""
    found = read_documents(path, limit=limit)
    if not found:
        raise BulkheadError(f"{display_name(path)} is empty.")
    if len(found) > 1:
        raise found[1].error("a second document starts here, and only one is expected.")
    return found[0]
