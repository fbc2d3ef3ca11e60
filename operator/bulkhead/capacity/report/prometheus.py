"""The two queries of Prometheus's HTTP API, which Thanos, Mimir and VictoriaMetrics answer too.

Times are Unix milliseconds, Prometheus's own resolution, so that a sample can be asked for again by its timestamp.
"""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlsplit

import requests

from bulkhead.errors import BulkheadError

TOKEN_VARIABLE = "BULKHEAD_PROMETHEUS_TOKEN"
MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_POINTS_A_QUERY = 10_000
_MAX_ANSWER = 256 * 2**20
_TIMEOUTS = (10, 150)
LABEL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def millis(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(milliseconds=1)


def moment(milliseconds: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=milliseconds)


def selector(metric: str, labels: Mapping[str, str], patterns: Mapping[str, str] = {}) -> str:
    """JSON's string escapes are a subset of PromQL's, so any value stays a value."""
    matchers = (
        f"{name}{operator}{json.dumps(values[name], ensure_ascii=False)}"
        for operator, values in (("=", labels), ("=~", patterns))
        for name in filter(LABEL_NAME.fullmatch, values)
    )
    return metric + "{" + ",".join(matchers) + "}"


@dataclass(frozen=True)
class Series:
    """One time series of an answer. Samples are (Unix milliseconds, value)."""

    labels: Mapping[str, str]
    samples: list[tuple[int, float]]

    @property
    def value(self) -> float:
        return self.samples[-1][1]

    def label(self, name: str) -> str:
        """The label as the operator wrote it. Prometheus renames one that clashes with a label of the target."""
        return self.labels.get(f"exported_{name}", self.labels.get(name, ""))


class Prometheus:
    """A client for one server's query API."""

    def __init__(self, url: str, headers: Iterable[str] = ()) -> None:
        """`headers` are `Name:value`. The URL may hold a user and password, which no message repeats."""
        self._url = (url if "://" in url else f"http://{url}").rstrip("/")
        try:
            parts = urlsplit(self._url)
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
            raise BulkheadError("--prometheus takes the server's base URL, like http://localhost:9090.")
        self.name = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self.warnings: list[str] = []
        """What the server said of its own answers, such as that a store was unreachable."""
        self._session = requests.Session()
        if token := os.environ.get(TOKEN_VARIABLE, "").strip():
            self._session.headers["Authorization"] = f"Bearer {token}"
        self._session.headers.update(header.partition(":")[::2] for header in headers)

    def query(self, expression: str, at: int) -> list[Series]:
        return self._ask("query", query=expression, time=f"{at / 1000:.3f}")

    def query_range(self, expression: str, start: int, end: int, step: int) -> Iterator[Series]:
        """Samples at the multiples of `step` from start to end. Thanos and Mimir would move any others to those.

        It asks in parts that stay within the server's limit of points, so one series may come several times.
        """
        for first in range(start + -start % step, end + 1, step * _POINTS_A_QUERY):
            last = min(first + step * (_POINTS_A_QUERY - 1), end - end % step)
            times = {"start": first, "end": last, "step": step}
            yield from self._ask("query_range", query=expression, **{k: f"{v / 1000:.3f}" for k, v in times.items()})

    def _ask(self, endpoint: str, **parameters: str) -> list[Series]:
        status, body = self._get(endpoint, parameters)
        if status in (401, 403):
            raise BulkheadError(
                f"{self.name} refused the request (HTTP {status}). Put a bearer token in {TOKEN_VARIABLE}, "
                "a user and password in the URL, or a tenant in --header."
            )
        try:
            answer = json.loads(body)
            if answer["status"] != "success":
                raise BulkheadError(f"{self.name} could not answer {parameters['query']}: {answer['error']}")
            self.warnings += [f"Prometheus says: {text}" for text in answer.get("warnings") or ()]
            return [series for result in answer["data"]["result"] if (series := _series(result)).samples]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise BulkheadError(
                f"{self.name} did not answer as Prometheus does (HTTP {status}). "
                "Give the URL under which /api/v1/query is served, like http://localhost:9090."
            ) from None

    def _get(self, endpoint: str, parameters: Mapping[str, str]) -> tuple[int, bytearray]:
        body = bytearray()
        try:
            with self._session.get(
                f"{self._url}/api/v1/{endpoint}", params=parameters, timeout=_TIMEOUTS, stream=True
            ) as response:
                for chunk in response.iter_content(2**20):
                    body += chunk
                    if len(body) > _MAX_ANSWER:
                        raise BulkheadError(f"{self.name} sent more than {_MAX_ANSWER >> 20} MiB. Ask for less.")
                return response.status_code, body
        except requests.exceptions.SSLError:
            fix = "TLS failed. Check that it serves https, and name a private CA's certificate in REQUESTS_CA_BUNDLE"
        except requests.Timeout:
            fix = "it did not answer in time. Check the URL, or ask for a shorter period"
        except (OSError, ValueError):
            fix = "no connection. Check the URL; for one inside a cluster, use kubectl port-forward"
        raise BulkheadError(f"cannot query {self.name}: {fix}.")


def _series(result: Mapping[str, Any]) -> Series:
    labels = {name: value for name, value in result["metric"].items() if name != "__name__"}
    pairs = result["values"] if "values" in result else [result["value"]]
    samples = ((round(float(at) * 1000), float(value)) for at, value in pairs)
    return Series(labels, [sample for sample in samples if math.isfinite(sample[1])])
