"""A small, thread-safe face on the `kubernetes` client that speaks raw JSON.

The library finds the credentials, refreshes them and pools the connections. Its typed models are left out: they parse
several times slower than JSON and drop the fields that they do not know.
"""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlencode

import orjson
import urllib3
import yaml
from kubernetes import config
from kubernetes.client import ApiClient, Configuration

from bulkhead.api.names import MANAGER, Json
from bulkhead.errors import BulkheadError
from bulkhead.kube.kinds import Kind, kind_of

PAGE = 500
_CONTENT_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}


class ApiError(BulkheadError):
    """The API server refused a request. `status` is 0 when no answer came, so a write may or may not have happened."""

    def __init__(self, status: int, message: str, warnings: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.status, self.warnings = status, warnings

    @property
    def transient(self) -> bool:
        return self.status in (0, 429) or self.status >= 500


@dataclass(frozen=True, slots=True)
class Page:
    items: list[Json]
    resource_version: str


class Client:
    def __init__(self, configuration: Any, namespace: str = "default", timeout: float = 30) -> None:
        configuration.retries = False
        configuration.connection_pool_maxsize = 40
        self.configuration = configuration
        self.namespace = namespace
        """The kubeconfig context's namespace."""
        self.timeout = timeout
        self.before_write: Callable[[], None] = lambda: None
        """Called before every request but a GET; it raises to stop the write."""
        self.on_warning: Callable[[str], None] = lambda _: None
        self._pool = ApiClient(configuration).rest_client.pool_manager
        self._impersonation: list[tuple[str, str]] = []

    @classmethod
    def connect(cls, kubeconfig: Path | str | None = None, context: str | None = None) -> Self:
        """Find a cluster as kubectl does: the given file, $KUBECONFIG, ~/.kube/config, or the pod's ServiceAccount."""
        configuration = Configuration()
        path = str(kubeconfig or os.environ.get("KUBECONFIG") or Path.home() / ".kube" / "config")
        try:
            if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ and not Path(path).exists():
                config.load_incluster_config(configuration)
                return cls(configuration)
            config.load_kube_config(path, context, configuration, persist_config=False)
            contexts, current = config.list_kube_config_contexts(path)
        except (config.ConfigException, OSError, ValueError, TypeError, yaml.YAMLError) as error:
            raise BulkheadError(
                f"cannot use the kubeconfig {path}: {error}\n"
                "Pass --kubeconfig and --context, or start a cluster with `bulkhead sandbox up`."
            ) from error
        chosen = next((each for each in contexts if each["name"] == context), current)
        return cls(configuration, chosen["context"].get("namespace", "default"))

    def acting_as(self, user: str, groups: Sequence[str] = ()) -> Self:
        other = copy.copy(self)
        other._impersonation = [("Impersonate-User", user), *(("Impersonate-Group", group) for group in groups)]
        return other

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

    def pages(self, kind: Kind, namespace: str | None = None, *, labels: str = "", fields: str = "") -> Iterator[Page]:
        query = {"limit": PAGE, "labelSelector": labels, "fieldSelector": fields}
        while True:
            answer = self.request("GET", kind.path(namespace=namespace), query=query)
            items = answer.get("items") or []
            for item in items:
                item["apiVersion"], item["kind"] = kind.api_version, kind.name
            yield Page(items, answer["metadata"]["resourceVersion"])
            query["continue"] = answer["metadata"].get("continue")
            if not query["continue"]:
                return

    def items(self, kind: Kind, namespace: str | None = None, *, labels: str = "", fields: str = "") -> list[Json]:
        return [item for page in self.pages(kind, namespace, labels=labels, fields=fields) for item in page.items]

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
            return any(each["name"] == kind.plural for each in self.request("GET", kind.root)["resources"])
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
        headers = urllib3.HTTPHeaderDict([("Accept", "application/json"), ("User-Agent", MANAGER)])
        headers.extend(self._impersonation)
        for auth in self.configuration.auth_settings().values():
            headers[auth["key"]] = auth["value"]
        if body is not None:
            headers["Content-Type"] = content_type
        host = self.configuration.host
        try:
            response = self._pool.request(
                method,
                f"{host}{path}?{urlencode({key: value for key, value in (query or {}).items() if value})}",
                body=None if body is None else orjson.dumps(body),
                headers=headers,
                timeout=urllib3.Timeout(connect=min(timeout, 10), read=timeout),
                preload_content=not stream,
            )
            if response.status >= 300:
                raise ApiError(response.status, _message(response.data) or response.reason, _warnings(response))
        except urllib3.exceptions.HTTPError as error:
            cause = error.__cause__ or error
            raise ApiError(0, f"no answer from {host}: {cause}. Is the cluster up, and the context right?") from error
        return response


def _writing(dry_run: bool) -> dict[str, object]:
    return {"fieldManager": MANAGER, "dryRun": "All" if dry_run else None}


def _path(obj: Json, subresource: str | None = None) -> str:
    return kind_of(obj).path(obj["metadata"]["name"], obj["metadata"].get("namespace"), subresource)


def _warnings(response: Any) -> list[str]:
    headers = response.headers.getlist("Warning")
    return [each.removeprefix('299 - "').removesuffix('"').replace('\\"', '"') for each in headers]


def _message(data: bytes) -> str:
    try:
        return str(orjson.loads(data)["message"])
    except (orjson.JSONDecodeError, KeyError, TypeError):
        return data.decode(errors="replace").strip()[:500]
