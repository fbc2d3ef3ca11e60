"""What a check of `bulkhead doctor` reports."""

from enum import StrEnum
from typing import NamedTuple


class Result(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"


class CheckResult(NamedTuple):
    result: Result
    message: str
    fix: str = ""
