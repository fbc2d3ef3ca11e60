"""What the three resources share: scalar types, and validation that holds in the API server and in files alike."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel

from bulkhead.api.names import Json

MAX_GPUS = 1_000_000
_DURATION = r"^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$"
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_NAME = rf"{_DNS_LABEL}([.]{_DNS_LABEL})*"
_LABEL_VALUE = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_PREFIX = f"{DNS_NAME}/"


def parse_duration(text: object) -> timedelta:
    """A duration as Kubernetes writes it."""
    if isinstance(text, timedelta):
        return text
    if not isinstance(text, str) or not re.fullmatch(_DURATION, text):
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 45m or 1h30m")
    return timedelta(seconds=sum(float(n) * _SECONDS[unit] for n, unit in re.findall(r"([0-9.]+)(h|ms|m|s)", text)))


def format_duration(span: timedelta) -> str:
    minutes, milliseconds = divmod(round(span / timedelta(milliseconds=1)), 60_000)
    hours, minutes = divmod(minutes, 60)
    parts = ((hours, "h"), (minutes, "m"), (milliseconds / 1000, "s"))
    return "".join(f"{number:.10g}{unit}" for number, unit in parts if number) or "0s"


def format_time(moment: datetime) -> str:
    precision = "milliseconds" if moment.microsecond else "seconds"
    return moment.astimezone(UTC).isoformat(timespec=precision).replace("+00:00", "Z")


def _to_milliseconds(moment: datetime) -> datetime:
    """Keep only what is written, so that a value compares equal to itself once it is read back."""
    if not 1970 <= moment.year < 9000:
        raise ValueError("the year is out of range")
    return moment.astimezone(UTC).replace(microsecond=moment.microsecond // 1000 * 1000)


Duration = Annotated[
    timedelta,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": "string", "pattern": _DURATION, "maxLength": 32}),
]
Time = Annotated[
    AwareDatetime,
    AfterValidator(_to_milliseconds),
    PlainSerializer(format_time),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
Name = Annotated[str, Field(pattern=f"^{_DNS_LABEL}$", max_length=63)]
PoolName = Annotated[str, Field(pattern=f"^{DNS_NAME}$", max_length=63)]
LabelKey = Annotated[str, Field(pattern=f"^({_PREFIX})?{_LABEL_VALUE}$", max_length=317)]
LabelValue = Annotated[str, Field(pattern=f"^({_LABEL_VALUE})?$", max_length=63)]
ResourceName = Annotated[str, Field(pattern=f"^{_PREFIX}{_LABEL_VALUE}$", max_length=244)]
Gpus = Annotated[int, Field(ge=0, le=MAX_GPUS)]


@dataclass(frozen=True, slots=True)
class Rule:
    """One rule across fields, for the API server in CEL and for files in Python.

    `holds` is None for a rule about a change, which only the API server can see.
    """

    message: str
    cel: str
    holds: Callable[[Any], bool] | None = None


def between(field: str, low: str, high: str) -> Rule:
    """The rule that a duration lies in a range."""
    name = to_camel(field)
    return Rule(
        f"{name} must be between {low} and {high}",
        f"!has(self.{name}) || (duration(self.{name}) >= duration('{low}') "
        f"&& duration(self.{name}) <= duration('{high}'))",
        lambda self: (span := getattr(self, field)) is None or parse_duration(low) <= span <= parse_duration(high),
    )


def keyed(key: str | None = None) -> Any:
    """Marks a list whose items are unique, by one of their fields or whole."""
    marks: Json = {"x-kubernetes-list-type": "map" if key else "set"}
    if key:
        marks["x-kubernetes-list-map-keys"] = [key]
    return Field(json_schema_extra=marks)


def unique(key: str | None = None) -> AfterValidator:
    """What `keyed` makes the API server check, for files."""

    def check(items: tuple[Any, ...]) -> tuple[Any, ...]:
        seen = set()
        for value in (getattr(item, key) if key else item for item in items):
            if value in seen:
                raise ValueError(f"{value} is listed twice")
            seen.add(value)
        return items

    return AfterValidator(check)


def _add_rules(schema: Json, model: Any) -> None:
    if model.rules:
        schema["x-kubernetes-validations"] = [{"rule": rule.cel, "message": rule.message} for rule in model.rules]


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        json_schema_extra=_add_rules,
    )
    rules: ClassVar[tuple[Rule, ...]] = ()

    @model_validator(mode="after")
    def _check_rules(self) -> Self:
        for rule in self.rules:
            if rule.holds and not rule.holds(self):
                raise ValueError(rule.message)
        return self

    def to_json(self, *, defaults: bool = True) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True, exclude_defaults=not defaults)

    def but(self, **changes: object) -> Self:
        """A validated copy with some fields changed."""
        return self.model_validate(self.__dict__ | changes)


class Metadata(Model):
    model_config = ConfigDict(extra="ignore")

    name: str
    namespace: str | None = None
    uid: str = ""
    resource_version: str = ""
    generation: int = 1
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None
    finalizers: tuple[str, ...] = ()


class Resource(Model):
    api_version: str
    kind: str
    metadata: Metadata
    spec: Model

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def created(self) -> datetime:
        """A resource that is only in a file so far is younger than any on the cluster."""
        return self.metadata.creation_timestamp or datetime(8999, 1, 1, tzinfo=UTC)

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    def manifest(self) -> Json:
        """The resource as one would write it for `kubectl apply`."""
        return {
            "apiVersion": self.api_version,
            "kind": self.kind,
            "metadata": self.metadata.model_dump(include={"name", "namespace"}, exclude_none=True),
            "spec": self.spec.model_dump(mode="json", by_alias=True, exclude_none=True, exclude_unset=True),
        }
