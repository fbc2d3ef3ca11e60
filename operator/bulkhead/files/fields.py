"""Typed access to a document that another program wrote, of which we want a few fields. Errors name the field."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, TypeVar

from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.documents import Document

T = TypeVar("T")

_LARGEST = 2**31


@dataclass(frozen=True)
class Fields:
    """Where a method takes several names, they are the spellings of one field, and the first that is set counts."""

    document: Document
    data: Mapping[str, Any]
    path: tuple[str | int, ...] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, document: Document) -> "Fields":
        if not isinstance(document.data, dict):
            raise document.error("expected a mapping of fields.")
        return cls(document, document.data)

    def error(self, name: str, message: str) -> BulkheadError:
        return self.document.error(message, (*self.path, name))

    def get(self, name: str) -> Any:
        return self.data.get(name, self.defaults.get(name))

    def _parse(self, names: tuple[str, ...], parser: Callable[[object], T]) -> T | None:
        name = next((name for name in names if self.get(name) is not None), None)
        try:
            return None if name is None else parser(self.get(name))
        except values.BadValue as error:
            raise self.error(name or names[0], f"{error}.") from None

    def optional(self, *names: str, most: int = _LARGEST) -> int | None:
        found = self._parse(names, values.whole)
        if found is not None and found > most:
            raise self.error(names[0], f"{found} is more than the limit of {most}.")
        return found

    def size(self, *names: str, most: int = _LARGEST) -> int:
        if not (found := self.optional(*names, most=most)):
            raise self.error(names[0], "this field is required, and must be above zero.")
        return found

    def number(self, *names: str) -> Fraction | None:
        return self._parse(names, values.number)

    def amount(self, *names: str) -> Fraction:
        if (found := self.number(*names)) is None or found < 0:
            raise self.error(names[0], "this field is required, and must be zero or more.")
        return found

    def flag(self, name: str) -> bool | None:
        return self._parse((name,), values.boolean)

    def word(self, *names: str) -> str:
        return self._parse(names, lambda value: str(value).strip().lower()) or ""

    def items(self, *names: str) -> list[Any]:
        for name in names:
            if not isinstance(self.get(name), list | None):
                raise self.error(name, "expected a list.")
        return [item for name in names for item in self.get(name) or []]

    def within(self, *names: str) -> "Fields":
        """A nested mapping, which is empty where it is absent."""
        name = next((name for name in names if self.get(name)), names[0])
        if not isinstance(nested := self.get(name) or {}, dict):
            raise self.error(name, "expected a mapping of fields.")
        return Fields(self.document, nested, (*self.path, name))

    def each(self, name: str) -> list["Fields"]:
        """A list of mappings."""
        if not all(isinstance(item, dict) for item in self.items(name)):
            raise self.error(name, "expected a list of mappings.")
        return [Fields(self.document, item, (*self.path, name, n)) for n, item in enumerate(self.items(name))]
