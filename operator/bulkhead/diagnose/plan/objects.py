"""Finds the Kubernetes objects in a file, whether they stand alone or in Lists, and remembers where each one is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bulkhead.api.names import Json
from bulkhead.errors import BulkheadError
from bulkhead.files.documents import Document


@dataclass(frozen=True, slots=True)
class Found:
    data: Json
    document: Document
    path: tuple[str | int, ...]

    @property
    def kind(self) -> str:
        return str(self.data.get("kind") or "")

    @property
    def api_version(self) -> str:
        return str(self.data.get("apiVersion") or "")

    def error(self, message: str, field: Sequence[str | int] = ()) -> BulkheadError:
        return self.document.error(message, (*self.path, *field))


def objects_in(document: Document) -> Iterator[Found]:
    return _within(document.data, document, (), {})


def _within(data: object, document: Document, path: tuple[str | int, ...], implied: Json) -> Iterator[Found]:
    if isinstance(data, list):
        for index, item in enumerate(data):
            yield from _within(item, document, (*path, index), implied)
    elif isinstance(data, dict):
        found = Found(implied | data, document, path)
        if found.kind.endswith("List") and isinstance(data.get("items"), list):
            # The API server's own lists, such as a NodeList, give their items no kind.
            kind = found.kind.removesuffix("List")
            inherited = {"apiVersion": found.api_version, "kind": kind} if kind else {}
            yield from _within(data["items"], document, (*path, "items"), inherited)
        else:
            yield found
