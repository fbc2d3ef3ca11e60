"""Runs a kubeconfig's credential plugin.

The `kubernetes` library's runner goes on as the anonymous user when a plugin fails, has no time limit, and hides the
plugin's prompt to log in whenever standard output is redirected, as in `bulkhead init > pools.yaml`.
"""

import json
import math
import os
import subprocess
import sys
from base64 import b64encode
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ValidationError
from pydantic.alias_generators import to_camel

from bulkhead.api.names import Json
from bulkhead.kube.client.errors import ApiError

_EXEC_EXTENSION = "client.authentication.k8s.io/exec"


class _Variable(BaseModel):
    """An environment variable for a credential plugin."""

    name: str
    value: str | None = None


class _ExecStatus(BaseModel, alias_generator=to_camel):
    """The `status` of an ExecCredential."""

    token: str | None = None
    client_certificate_data: bytes | None = None
    client_key_data: bytes | None = None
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

    def user(self, cluster: Json, timeout: float | None) -> tuple[Json, float]:
        """A kubeconfig user with the credential that the plugin prints, and when it expires by the wall clock."""
        try:
            status = _ExecCredential.model_validate_json(self._run(cluster, timeout)).status
        except ValidationError:
            raise self._failure("did not print an ExecCredential.") from None  # the cause would quote the token
        user: Json = {"token": status.token} if status.token else {}
        if status.client_certificate_data and status.client_key_data:
            user["client-certificate-data"] = b64encode(status.client_certificate_data)
            user["client-key-data"] = b64encode(status.client_key_data)
        if not user:
            raise self._failure("printed neither a token nor a certificate with its key.")
        return user, status.expiration_timestamp.timestamp() if status.expiration_timestamp else math.inf

    def _run(self, cluster: Json, timeout: float | None) -> bytes:
        """A plugin that has a time limit is one of several that run at once, so it gets no standard input."""
        interactive = self.interactive_mode != "Never" and not timeout and bool(sys.stdin) and sys.stdin.isatty()
        if self.interactive_mode == "Always" and not interactive:
            raise self._failure("needs a terminal. Log in first, with kubectl or with one --context.")
        spec: Json = {"interactive": interactive}
        if self.provide_cluster_info:
            extensions = {entry.get("name"): entry.get("extension") for entry in cluster.get("extensions", ())}
            spec["cluster"] = {key: value for key, value in cluster.items() if key != "extensions"}
            spec["cluster"]["config"] = extensions.get(_EXEC_EXTENSION)
        info = json.dumps({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec})
        variables = {variable.name: variable.value or "" for variable in self.env or ()}
        try:
            return subprocess.run(
                [self.command, *(self.args or ())],
                env=os.environ | variables | {"KUBERNETES_EXEC_INFO": info},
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

    def _failure(self, what: str) -> ApiError:
        return ApiError(401, f"the kubeconfig's credential plugin {self.command} {what}")
