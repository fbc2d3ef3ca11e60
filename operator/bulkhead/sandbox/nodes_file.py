"""Reads a fleet for the sandbox from what `kubectl get nodes` prints, or from a table of name, GPUs and product.

A real node keeps what scheduling depends on: labels, annotations, taints, cordon, resources and readiness. Its
addresses are dropped, so that the API server never dials a production machine.
"""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import pydantic

from bulkhead.api.names import Json
from bulkhead.capacity.tables.columns import Column
from bulkhead.capacity.tables.load import Cells
from bulkhead.capacity.tables.table import Reading, Table
from bulkhead.errors import BulkheadError
from bulkhead.files.documents import LIMIT, Document, documents_of
from bulkhead.files.source import display_name, open_text
from bulkhead.files.values import key, quoted
from bulkhead.sandbox.nodes import KILLED, MACHINE, MAX_NODES, node, ready_condition

_LIMIT = 4 * LIMIT  # A real node is about 20 kB of YAML.
_COLUMNS = (
    Column("name", ("sn", "node", "node name", "hostname")),
    Column("gpus", ("gpu", "gpu count", "count")),
    Column("product", ("model", "gpu product", "gpu model", "sku"), required=False),
)
_OBJECTS = re.compile(r"\A\s*[{\[]|^[ -]*[\"']?(?:apiVersion|kind|items)[\"']? *:", re.MULTILINE)
_NODE_NAME = re.compile(r"(?=.{1,253}\Z)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
_FROM_CONDITIONS = "node.kubernetes.io/"

_Text = Annotated[str, pydantic.BeforeValidator(lambda value: str(value).lower() if type(value) is bool else value)]


class _Part(pydantic.BaseModel, coerce_numbers_to_str=True):
    pass


class _Metadata(_Part):
    name: str
    labels: dict[str, _Text] = {}
    annotations: dict[str, _Text] = {}


class _Taint(_Part):
    key: str
    value: _Text = ""
    effect: str


class _Spec(_Part):
    taints: list[_Taint] = []
    unschedulable: bool = False


class _Condition(_Part):
    type: str
    status: _Text


class _Status(_Part):
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}
    conditions: list[_Condition] = []


class _Node(_Part):
    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def read_nodes(path: Path) -> list[Json]:
    name = display_name(path)
    with open_text(path, _LIMIT) as stream:
        text = stream.read()
    nodes: dict[str, Json] = {}
    for where, found in _from_objects(text, name) if _OBJECTS.search(text) else _from_table(text, name):
        called = found["metadata"]["name"]
        if not _NODE_NAME.fullmatch(called):
            raise BulkheadError(f"{where}: {quoted(called)} cannot name a node. Use letters, digits, - and . only.")
        if called in nodes:
            raise BulkheadError(f"{where}: a second node is called {called}. Give each its own name.")
        if len(nodes) == MAX_NODES:
            raise BulkheadError(f"{name} has more than {MAX_NODES:,} nodes, the most that a sandbox holds.")
        nodes[called] = found
    if not nodes:
        raise BulkheadError(f"{name} holds no Node. Write it with `kubectl get nodes -o yaml`.")
    return list(nodes.values())


def _from_table(text: str, name: str) -> Iterator[tuple[str, Json]]:
    cells = Cells(name, io.BufferedReader(io.BytesIO(text.encode())), _COLUMNS, _LIMIT)
    for row in Table(cells, _COLUMNS, Reading()):
        # A kubelet lowers its host's name, and feature discovery joins a product's words with dashes.
        product = "-".join(row.text("product").split())
        if not _LABEL_VALUE.fullmatch(product):
            raise row.error(f"{quoted(product)} cannot be a label. Use at most 63 letters, digits, -, _ and . only.")
        yield row.where, node(row.parse("name", str.lower), row.whole("gpus"), product)


def _from_objects(text: str, name: str) -> Iterator[tuple[str, Json]]:
    for document in documents_of(text, name, limit=_LIMIT):
        data = document.data
        listed = isinstance(data, dict) and isinstance(data.get("items"), list)
        items = data["items"] if listed else data if isinstance(data, list) else [data]
        for index, item in enumerate(items):
            # The API server's own lists give their items no kind.
            if isinstance(item, dict) and key(item.get("kind", "Node")) == "node":
                path = ("items", index) if listed else (index,) if items is data else ()
                yield document.where, _simulated(_parse(document, path, item))


def _parse(document: Document, path: tuple[str | int, ...], item: Json) -> _Node:
    try:
        return _Node.model_validate(item)
    except pydantic.ValidationError as invalid:
        fault = invalid.errors()[0]
        raise document.error(f"{fault['msg']}.", (*path, *fault["loc"])) from None


def _simulated(real: _Node) -> Json:
    alive = all(condition.status.lower() == "true" for condition in real.status.conditions if condition.type == "Ready")
    taints = [taint.model_dump() for taint in real.spec.taints if not taint.key.startswith(_FROM_CONDITIONS)]
    simulated = node(real.metadata.name, 0, labels=real.metadata.labels, taints=taints)
    simulated["metadata"]["annotations"] = real.metadata.annotations | ({} if alive else {KILLED: "true"})
    simulated["spec"]["unschedulable"] = real.spec.unschedulable
    simulated["status"] = {
        "capacity": MACHINE | (real.status.capacity or real.status.allocatable),
        "allocatable": MACHINE | (real.status.allocatable or real.status.capacity),
        "conditions": [ready_condition(alive)],
    }
    return simulated
