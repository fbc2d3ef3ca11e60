"""A small, thread-safe Kubernetes client that speaks raw JSON.

The `kubernetes` library's typed models are left out: they parse several times slower than JSON and drop the fields
that they do not know.
"""

import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlencode

import orjson
import urllib3

from bulkhead.api.names import MANAGER, Json
from bulkhead.kube.client import kubeconfig as kubeconfigs
from bulkhead.kube.client.connection import Connection, Headers
from bulkhead.kube.client.errors import ApiError as ApiError
from bulkhead.kube.client.kinds import Kind, kind_of

PAGE = 500
_CONTENT_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}


@dataclass(frozen=True, slots=True)
class ListPage:
    """One page of a list, and the version of the whole list."""

    items: list[Json]
    resource_version: str


class Client:
    """Requests to one API server. A copy shares the connections, and can have its own timeout, hooks and user."""

    def __init__(self, connection: Connection, timeout: float = 30) -> None:
        self.connection, self.configuration = connection, connection.configuration
        self.namespace = connection.namespace
        """The kubeconfig context's namespace."""
        self.timeout = timeout
        self.retries = 10
        """How often a request waits out the server's Retry-After and is sent again. Ten is kubectl's number."""
        self.before_write: Callable[[], None] = lambda: None
        """Called before every request but a GET; it raises to stop the write."""
        self.on_warning: Callable[[str], None] = lambda _: None
        self._impersonation = connection.impersonation

    @classmethod
    def connect(cls, kubeconfig: Path | str | None = None, context: str | None = None) -> Self:
        """Find a cluster as kubectl does: the given file, $KUBECONFIG, ~/.kube/config, or the pod's ServiceAccount."""
        return cls(kubeconfigs.load(kubeconfig, context))

    def acting_as(self, user: str, groups: Sequence[str] = ()) -> Self:
        other = copy.copy(self)
        other._impersonation = kubeconfigs.impersonation(user, groups)
        return other

    def headers(self) -> Headers:
        """The headers that say who is asking."""
        return [("User-Agent", MANAGER), *self.connection.authorization(), *self._impersonation]

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, object] | None = None,
        content_type: str = "application/json",
    ) -> Json:
        if method != "GET":
            self.before_write()
        response = self._send(method, path, body, query, content_type, self.timeout, stream=False)
        for warning in _warnings(response):
            self.on_warning(warning)
        try:
            answer: Json = orjson.loads(response.data)
        except orjson.JSONDecodeError as error:
            raise ApiError(0, f"{self.configuration.host} does not answer as a Kubernetes API server") from error
        return answer

    def get(self, kind: Kind, name: str, namespace: str | None = None) -> Json:
        return self.request("GET", kind.path(name, namespace))

    def find(self, kind: Kind, name: str, namespace: str | None = None) -> Json | None:
        try:
            return self.get(kind, name, namespace)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def pages(
        self, kind: Kind, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> Iterator[ListPage]:
        query = {"limit": PAGE, "labelSelector": labels, "fieldSelector": fields}
        while True:
            answer = self.request("GET", kind.path(namespace=namespace), query=query)
            items = answer.get("items") or []
            for item in items:
                item["apiVersion"], item["kind"] = kind.api_version, kind.name
            yield ListPage(items, answer["metadata"]["resourceVersion"])
            query["continue"] = answer["metadata"].get("continue")
            if not query["continue"]:
                return

    def items(self, kind: Kind, namespace: str | None = None, *, labels: str = "", fields: str = "") -> list[Json]:
        return [item for page in self.pages(kind, namespace, labels=labels, fields=fields) for item in page.items]

    def resource_version(self, kind: Kind) -> int:
        """The version that a list would have now."""
        return int(self.request("GET", kind.path(), query={"limit": 1})["metadata"]["resourceVersion"])

    def watch(
        self,
        kind: Kind,
        since: str,
        namespace: str | None = None,
        *,
        labels: str = "",
        fields: str = "",
        seconds: int = 60,
    ) -> Iterator[tuple[str, Json]]:
        """Yield (type, object), bookmarks too, until the server ends the watch. An expired `since` raises a 410."""
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": since,
            "timeoutSeconds": seconds,
            "labelSelector": labels,
            "fieldSelector": fields,
        }
        response = self._send("GET", kind.path(namespace=namespace), None, query, "", seconds + 5, stream=True)
        try:
            for line in response:
                event = orjson.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"].get("code", 500), event["object"].get("message", "watch failed"))
                yield event["type"], event["object"]
        except (urllib3.exceptions.HTTPError, orjson.JSONDecodeError) as error:
            raise ApiError(0, f"the watch on {kind.plural} broke: {error}") from error
        finally:
            response.close()
            response.release_conn()

    def create(self, obj: Json, *, dry_run: bool = False) -> Json:
        path = kind_of(obj).path(namespace=obj.get("metadata", {}).get("namespace"))
        return self.request("POST", path, obj, query=_writing(dry_run))

    def replace(self, obj: Json, *, subresource: str | None = None, dry_run: bool = False) -> Json:
        return self.request("PUT", _path(obj, subresource), obj, query=_writing(dry_run))

    def apply(self, obj: Json, *, manager: str = MANAGER, dry_run: bool = False) -> Json:
        """Server-side apply, taking over any field in conflict."""
        query = _writing(dry_run) | {"fieldManager": manager, "force": "true"}
        return self.request("PATCH", _path(obj), obj, query=query, content_type="application/apply-patch+yaml")

    def patch(
        self,
        kind: Kind,
        name: str,
        body: object,
        namespace: str | None = None,
        *,
        subresource: str | None = None,
        how: Literal["merge", "strategic", "json"] = "merge",
        dry_run: bool = False,
    ) -> Json:
        path = kind.path(name, namespace, subresource)
        return self.request("PATCH", path, body, query=_writing(dry_run), content_type=_CONTENT_TYPES[how])

    def delete(
        self, kind: Kind, name: str, namespace: str | None = None, *, uid: str | None = None, grace: int | None = None
    ) -> Json | None:
        """Delete an object, if it is there and, given `uid`, is still that one. Returns None if it was not."""
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace, "preconditions": {"uid": uid}}
        try:
            return self.request("DELETE", kind.path(name, namespace), options)
        except ApiError as error:
            if error.status == 404 or (uid and error.status == 409):
                return None
            raise

    def serves(self, kind: Kind) -> bool:
        try:
            return any(served["name"] == kind.plural for served in self.request("GET", kind.root)["resources"])
        except ApiError as error:
            if error.status == 404:
                return False
            raise

    def _send(
        self,
        method: str,
        path: str,
        body: object,
        query: Mapping[str, object] | None,
        content_type: str,
        timeout: float,
        *,
        stream: bool,
    ) -> Any:
        parameters = urlencode({key: value for key, value in (query or {}).items() if value})
        retries = self.retries
        while True:
            headers = urllib3.HTTPHeaderDict([("Accept", "application/json"), *self.headers()])
            if body is not None:
                headers["Content-Type"] = content_type
            try:
                response = self.connection.pool.request(
                    method,
                    f"{self.configuration.host}{path}?{parameters}",
                    body=None if body is None else orjson.dumps(body),
                    headers=headers,
                    timeout=urllib3.Timeout(connect=min(timeout, 10), read=timeout),
                    preload_content=not stream,
                )
                if response.status < 300:
                    return response
                refusal = ApiError.of_response(response.status, response.headers, response.data, _warnings(response))
            except urllib3.exceptions.HTTPError as error:
                raise self.connection.unreachable(error) from error
            if refusal.status == 401:
                self.connection.reject_credential()
            if refusal.retry_after is None or refusal.retry_after > timeout or not retries:
                raise refusal
            retries -= 1
            time.sleep(refusal.retry_after)


def _writing(dry_run: bool) -> dict[str, object]:
    return {"fieldManager": MANAGER, "dryRun": "All" if dry_run else None}


def _path(obj: Json, subresource: str | None = None) -> str:
    return kind_of(obj).path(obj["metadata"]["name"], obj["metadata"].get("namespace"), subresource)


def _warnings(response: Any) -> list[str]:
    headers = response.headers.getlist("Warning")
    return [header.removeprefix('299 - "').removesuffix('"').replace('\\"', '"') for header in headers]
