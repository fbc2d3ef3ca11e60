"""The ways in which a user proves who they are: a static token or certificate, a token file, or a credential plugin."""

import json
import math
import os
import subprocess
import sys
import time
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, ValidationError
from pydantic.alias_generators import to_camel

from bulkhead.api.names import Json
from bulkhead.kube.client.errors import ApiError

_REREAD_SECONDS = 60
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True, slots=True)
class Credential:
    """What authenticates a request, and until when by the wall clock."""

    authorization: str | None = field(default=None, repr=False)
    certificate: str | None = field(default=None, repr=False)
    """A client certificate and its key, in PEM."""
    expires_at: float = math.inf


Source = Callable[[], Credential]


def from_library(configuration: Any) -> Source:
    """What the `kubernetes` library loads and refreshes: an OIDC token, or a pod's ServiceAccount."""

    def read() -> Credential:
        header = next((each["value"] for each in configuration.auth_settings().values()), None)
        return Credential(header and header.strip(), expires_at=time.time() + _REREAD_SECONDS)

    return read


def from_user(user: Json) -> Source:
    """A kubeconfig user's token or password, and client certificate. Files are read again each minute."""

    def text(field: str) -> str | None:
        if encoded := user.get(f"{field}-data"):
            return b64decode(encoded).decode()
        try:
            return Path(user[field]).read_text() if field in user else None
        except OSError as error:
            raise ApiError(401, f"cannot read the kubeconfig's {field} {user[field]}: {error.strerror}.") from error

    def read() -> Credential:
        header = None
        if token := text("tokenFile") or user.get("token"):
            header = f"Bearer {str(token).strip()}"
        elif "username" in user:
            header = "Basic " + b64encode(f"{user['username']}:{user.get('password', '')}".encode()).decode()
        certificate = text("client-certificate")
        pair = certificate and f"{certificate}\n{text('client-key') or ''}"
        return Credential(header, pair, time.time() + _REREAD_SECONDS)

    return read


class _Variable(BaseModel):
    """An environment variable for a credential plugin."""

    name: str
    value: str


class _ExecStatus(BaseModel, alias_generator=to_camel):
    """The `status` of an ExecCredential."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: AwareDatetime | None = None


class _ExecCredential(BaseModel):
    """What a credential plugin prints."""

    status: _ExecStatus


class ExecPlugin(BaseModel, alias_generator=to_camel):
    """A kubeconfig user's `exec`: a program that prints a short-lived token or client certificate."""

    api_version: str
    command: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"

    def source(self, cluster: Json, timeout: float | None = None) -> Source:
        """A plugin that has a time limit is one of several that run at once, so it does not get the terminal."""
        return lambda: self._parse(self._run(cluster, timeout))

    def _run(self, cluster: Json, timeout: float | None) -> bytes:
        """The plugin keeps standard error, where it may ask the user to log in."""
        interactive = self.interactive_mode != "Never" and not timeout and bool(sys.stdin) and sys.stdin.isatty()
        if self.interactive_mode == "Always" and not interactive:
            raise self._failure("needs a terminal. Log in first, with kubectl or with one --context.")
        spec: Json = {"interactive": interactive}
        if self.provide_cluster_info:
            extensions = {each.get("name"): each.get("extension") for each in cluster.get("extensions", ())}
            spec["cluster"] = {key: value for key, value in cluster.items() if key != "extensions"}
            spec["cluster"]["config"] = extensions.get(_EXEC_EXTENSION)
        info = json.dumps({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec})
        try:
            return subprocess.run(
                [self.command, *(self.args or ())],
                env=os.environ | {each.name: each.value for each in self.env or ()} | {"KUBERNETES_EXEC_INFO": info},
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                check=True,
                timeout=timeout,
            ).stdout
        except subprocess.TimeoutExpired as error:
            raise self._failure(f"did not finish in {timeout:g} s. You may have to log in again.") from error
        except OSError as error:
            hint = self.install_hint or "Install it, or correct the kubeconfig."
            raise self._failure(f"cannot be run: {error.strerror}. {hint}") from error
        except subprocess.CalledProcessError as error:
            raise self._failure(f"exited with {error.returncode}. You may have to log in again.") from error

    def _parse(self, output: bytes) -> Credential:
        try:
            status = _ExecCredential.model_validate_json(output).status
        except ValidationError:
            raise self._failure("did not print an ExecCredential.") from None  # the cause would quote the token
        pair = status.client_certificate_data, status.client_key_data
        if not status.token and not all(pair):
            raise self._failure("printed neither a token nor a certificate with its key.")
        return Credential(
            f"Bearer {status.token}" if status.token else None,
            f"{pair[0]}\n{pair[1]}" if all(pair) else None,
            status.expiration_timestamp.timestamp() if status.expiration_timestamp else math.inf,
        )

    def _failure(self, what: str) -> ApiError:
        return ApiError(401, f"the kubeconfig's credential plugin {self.command} {what}")
