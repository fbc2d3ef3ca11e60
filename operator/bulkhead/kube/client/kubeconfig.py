"""Finds a cluster and a user by kubectl's rules, and has the `kubernetes` library load them.

The files are merged here, because the library lets the last `current-context` win, refuses an empty or UTF-16 file,
and takes a misspelt user for the anonymous one. It also knows no impersonation.
"""

import os
import ssl
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import certifi
import yaml
from kubernetes import client, config
from pydantic import BaseModel, Field, ValidationError

from bulkhead.api.names import Json
from bulkhead.kube.client.connection import Configuration, Connection, Headers
from bulkhead.kube.client.errors import ApiError
from bulkhead.kube.client.exec_plugin import ExecPlugin

POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_STATIC_FIELDS = ("token", "tokenFile", "username", "client-certificate", "client-certificate-data")
_REREAD_SECONDS = 60
_TEMPORARY_FILES = threading.Lock()
"""The library shares one temporary file among all threads that load the same certificate."""


class _Loader(yaml.CSafeLoader):
    """Reads YAML as kubectl does: a tab may stand between tokens, and a date or a lone `=` is text."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


class _Entry(BaseModel, coerce_numbers_to_str=True):
    """One item of a kubeconfig's `clusters`, `contexts` or `users`."""

    name: str
    cluster: Json | None = None
    context: Json | None = None
    user: Json | None = None


class _File(BaseModel, coerce_numbers_to_str=True):
    """The parts of a kubeconfig file that choose a cluster and a user."""

    current_context: str | None = Field(None, alias="current-context")
    clusters: list[_Entry] | None = None
    contexts: list[_Entry] | None = None
    users: list[_Entry] | None = None


class Kubeconfig:
    """Several kubeconfig files, merged. The first file to define a name or `current-context` wins."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.current_context = ""
        self.entries: dict[str, dict[str, Json]] = {"cluster": {}, "context": {}, "user": {}}
        for path in paths:
            file = _File.model_validate(next(yaml.load_all(path.read_bytes(), _Loader), None) or {})
            self.current_context = self.current_context or file.current_context or ""
            for section, known in self.entries.items():
                for entry in getattr(file, f"{section}s") or ():
                    known.setdefault(entry.name, _anchored(getattr(entry, section) or {}, path.absolute().parent))

    def named(self, section: str, name: object) -> Json:
        known = self.entries[section]
        if str(name) not in known:
            raise ValueError(f"it has no {section} named {name!r}. Its {section}s: {', '.join(known) or 'none'}.")
        return known[str(name)]


def paths_of(kubeconfig: Path | str | None) -> list[Path]:
    """The files that kubectl would read. Of those in $KUBECONFIG, the missing ones are skipped."""
    if kubeconfig:
        return [Path(kubeconfig).expanduser()]
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = (Path(os.path.expanduser(path)) for path in listed.split(os.pathsep) if path)  # noqa: PTH111 (no HOME)
    return [path for path in paths if path.exists()]


def load(kubeconfig: Path | str | None, context: str | None) -> Connection:
    """A pod's own ServiceAccount is used only when no flag, variable or file names another cluster."""
    named = kubeconfig or os.environ.get("KUBECONFIG")
    with _explained(kubeconfig):
        paths = paths_of(kubeconfig)
        merged = Kubeconfig(paths)
        if "KUBERNETES_SERVICE_HOST" in os.environ and not (named or context or any(merged.entries.values())):
            own = POD_NAMESPACE_FILE.read_text().strip() if POD_NAMESPACE_FILE.exists() else "default"
            return Connection(_in_cluster, os.environ.get("POD_NAMESPACE") or own)
        if not paths:
            raise ValueError("there is no such file.")
        if not (context := context or merged.current_context):
            raise ValueError("it sets no current-context.")
    return _connect(kubeconfig, merged, context, None)


def connectors(kubeconfig: Path | str | None, plugin_timeout: float) -> dict[str, Callable[[], Connection]]:
    """For each context, a function that connects to it. The files are read once."""
    with _explained(kubeconfig):
        merged = Kubeconfig(paths_of(kubeconfig))
        if not merged.entries["context"]:
            raise ValueError("it has no contexts, or does not exist.")
    return {
        name: partial(_connect, kubeconfig, merged, name, plugin_timeout) for name in sorted(merged.entries["context"])
    }


def impersonation(user: str, groups: Sequence[str] = ()) -> Headers:
    return [("Impersonate-User", user), *(("Impersonate-Group", group) for group in groups)]


@contextmanager
def _explained(kubeconfig: Path | str | None) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, yaml.YAMLError, config.ConfigException) as error:
        named = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        raise ApiError(
            401,
            f"cannot use the kubeconfig {named}: {_reason(error)}\n"
            "Pass --kubeconfig and --context, or start a cluster with `bulkhead sandbox up`.",
        ) from error


def _in_cluster() -> Configuration:
    try:
        config.load_incluster_config(loaded := client.Configuration())
        return Configuration(loaded, time.time() + _REREAD_SECONDS)
    except (config.ConfigException, OSError) as error:
        raise ApiError(
            401,
            f"there is no kubeconfig, and the pod's ServiceAccount cannot be used: {error}\n"
            "Pass --kubeconfig, or set automountServiceAccountToken on the pod.",
        ) from error


def _connect(kubeconfig: Path | str | None, merged: Kubeconfig, name: str, plugin_timeout: float | None) -> Connection:
    with _explained(kubeconfig):
        context = merged.named("context", name)
        cluster = merged.named("cluster", context.get("cluster"))
        user = merged.named("user", context["user"]) if context.get("user") else {}
        if not isinstance(cluster.get("server"), str):
            raise ValueError(f"the cluster {context['cluster']!r} has no server.")
        load = _explained(kubeconfig)(partial(_configuration, cluster, user, plugin_timeout))
        namespace = str(context.get("namespace", "default"))
        return Connection(load, namespace, cluster.get("proxy-url"), list(_acting_as(user)))


def _configuration(cluster: Json, user: Json, plugin_timeout: float | None) -> Configuration:
    expires_at = time.time() + _REREAD_SECONDS
    if "auth-provider" in user:
        user = {"token": _oidc_token(dict(user["auth-provider"]))}
    elif "exec" in user and not any(key in user for key in _STATIC_FIELDS):
        user, expires_at = ExecPlugin.model_validate(user["exec"]).user(cluster, plugin_timeout)
    # kubectl prefers tokenFile to token, and a static credential to a plugin. The library does neither.
    if "tokenFile" in user:
        user = user | {"token": Path(user["tokenFile"]).read_text("utf-8").strip() or user.get("token")}
        if not user["token"]:
            raise ValueError(f"its tokenFile {user['tokenFile']} is empty.")
    user = {"password": ""} | {key: value for key, value in user.items() if key != "exec"}
    cluster = cluster | {"insecure-skip-tls-verify": cluster.get("insecure-skip-tls-verify") is True}
    # Left to itself, the library keeps private keys on disk until a clean exit.
    with _TEMPORARY_FILES, tempfile.TemporaryDirectory() as directory:
        return Configuration(_load_with_library(cluster, user, directory), expires_at)


def _oidc_token(provider: Json) -> str:
    """The library refreshes the token, in `provider`. Unless given an authority, it trusts any issuer's certificate."""
    if provider.get("name") != "oidc":
        raise ValueError("its auth-provider is one that kubectl has dropped. Use your cloud's credential plugin.")
    settings = provider.get("config") or {}
    settings.setdefault("idp-certificate-authority", ssl.get_default_verify_paths().cafile or certifi.where())
    try:
        usable = _load_with_library({}, {"auth-provider": provider}, None).api_key
    except Exception as error:  # The errors of the library, urllib3 and oauthlib share no narrower base.
        raise ValueError(f"its id-token cannot be refreshed: {error}. Log in again.") from error
    if not usable:
        raise ValueError("its auth-provider has no usable id-token. Log in again.")
    return str(settings["id-token"])


def _load_with_library(cluster: Json, user: Json, directory: str | None) -> Any:
    parts = {"cluster": cluster, "user": user, "context": {"cluster": "chosen", "user": "chosen"}}
    chosen = {f"{section}s": [{"name": "chosen", section: part}] for section, part in parts.items()}
    config.load_kube_config_from_dict(chosen, "chosen", loaded := client.Configuration(), False, directory)
    return loaded


def _acting_as(user: Json) -> Iterator[tuple[str, str]]:
    if "as" not in user:
        if any(key in user for key in ("as-uid", "as-groups", "as-user-extra")):
            raise ValueError("its user sets as-uid, as-groups or as-user-extra without `as`.")
        return
    yield from impersonation(str(user["as"]), [str(group) for group in user.get("as-groups", ())])
    if "as-uid" in user:
        yield "Impersonate-Uid", str(user["as-uid"])
    for key, values in dict(user.get("as-user-extra", {})).items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", str(value)) for value in values)


def _anchored(entry: Json, directory: Path) -> Json:
    """An entry without its empty fields, and with relative paths resolved against the directory of its file."""
    entry = {key: str(directory / value) if key in _PATH_FIELDS else value for key, value in entry.items() if value}
    if isinstance(entry.get("exec"), dict):
        plugin = entry["exec"] = _anchored(entry["exec"], directory)
        if os.sep in plugin.get("command", ""):
            plugin["command"] = str(directory / plugin["command"])
    return entry


def _reason(error: Exception) -> str:
    """Parsers quote the text that they refuse, and a kubeconfig's text holds secrets."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}." if first["loc"] else "it is not a kubeconfig."
    if isinstance(error, ssl.SSLError):
        return "one of its certificates or keys is not valid PEM, or the key is not the certificate's."
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}."
    if isinstance(error, OSError) and error.filename:
        return f"cannot read {error.filename}: {error.strerror}."
    return str(error)
