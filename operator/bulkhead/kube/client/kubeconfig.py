"""Finds a cluster and a user by kubectl's rules.

The `kubernetes` library lets the last file's `current-context` win, and falls back to an anonymous user where kubectl
fails. It is also slow to import. So it is loaded only for the tokens that it refreshes: OIDC's and a ServiceAccount's.
"""

import os
import ssl
from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import quote

import yaml
from pydantic import BaseModel, Field, ValidationError

from bulkhead.api.names import Json
from bulkhead.errors import BulkheadError
from bulkhead.kube.client import credentials
from bulkhead.kube.client.connection import Configuration, Connection, Headers, proxy_for

POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_STATIC_FIELDS = ("token", "tokenFile", "username", "client-certificate", "client-certificate-data")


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
            file = _File.model_validate(yaml.safe_load(path.read_bytes()) or {})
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
    paths = (Path(os.path.expanduser(each)) for each in listed.split(os.pathsep) if each)  # noqa: PTH111 (no HOME)
    return [each for each in paths if each.exists()]


def load(kubeconfig: Path | str | None, context: str | None) -> Connection:
    """A pod's own ServiceAccount is used only when no flag, variable or file names another cluster."""
    named = kubeconfig or os.environ.get("KUBECONFIG")
    with _explained(kubeconfig):
        paths = paths_of(kubeconfig)
        merged = Kubeconfig(paths)
        if "KUBERNETES_SERVICE_HOST" in os.environ and not (named or context or any(merged.entries.values())):
            return _in_cluster()
        if not paths:
            raise ValueError("there is no such file.")
        if not (context := context or merged.current_context):
            raise ValueError("it sets no current-context.")
        return _from_context(merged, merged.named("context", context), None)


def connectors(kubeconfig: Path | str | None, plugin_timeout: float) -> dict[str, Callable[[], Connection]]:
    """For each context, a function that connects to it. The files are read once."""
    with _explained(kubeconfig):
        merged = Kubeconfig(paths_of(kubeconfig))
        if not merged.entries["context"]:
            raise ValueError("it has no contexts, or does not exist.")

    def connect(context: Json) -> Connection:
        with _explained(kubeconfig):
            return _from_context(merged, context, plugin_timeout)

    return {name: partial(connect, context) for name, context in sorted(merged.entries["context"].items())}


def impersonation(user: str, groups: Sequence[str] = ()) -> Headers:
    return [("Impersonate-User", user), *(("Impersonate-Group", group) for group in groups)]


@contextmanager
def _explained(kubeconfig: Path | str | None) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
        named = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        raise BulkheadError(
            f"cannot use the kubeconfig {named}: {_reason(error)}\n"
            "Pass --kubeconfig and --context, or start a cluster with `bulkhead sandbox up`."
        ) from error


def _in_cluster() -> Connection:
    from kubernetes import client, config

    loaded = client.Configuration()
    try:
        config.load_incluster_config(loaded)
    except config.ConfigException as error:
        raise BulkheadError(
            f"there is no kubeconfig, and the pod's ServiceAccount cannot be used: {error}\n"
            "Pass --kubeconfig, or set automountServiceAccountToken on the pod."
        ) from error
    own = POD_NAMESPACE_FILE.read_text().strip() if POD_NAMESPACE_FILE.exists() else "default"
    configuration, source = Configuration(loaded.host, loaded.ssl_ca_cert), credentials.from_library(loaded)
    return Connection(configuration, source, proxy_for(loaded.host), os.environ.get("POD_NAMESPACE") or own)


def _from_context(merged: Kubeconfig, context: Json, plugin_timeout: float | None) -> Connection:
    cluster = merged.named("cluster", context.get("cluster"))
    user = merged.named("user", context["user"]) if context.get("user") else {}
    if not isinstance(cluster.get("server"), str):
        raise ValueError(f"the cluster {context['cluster']!r} has no server.")
    authority = cluster.get("certificate-authority-data")
    configuration = Configuration(
        host=cluster["server"].rstrip("/"),
        authority_file=None if authority else cluster.get("certificate-authority"),
        authority_pem=authority and b64decode(authority).decode(),
        verify=cluster.get("insecure-skip-tls-verify") is not True,
        server_name=cluster.get("tls-server-name"),
    )
    if "auth-provider" in user:
        source = _oidc(user["auth-provider"], configuration.host)
    elif "exec" in user and not any(key in user for key in _STATIC_FIELDS):
        source = credentials.ExecPlugin.model_validate(user["exec"]).source(cluster, plugin_timeout)
    else:
        source = credentials.from_user(user)
    proxy = cluster.get("proxy-url") or proxy_for(configuration.host)
    return Connection(configuration, source, proxy, str(context.get("namespace", "default")), list(_acting_as(user)))


def _oidc(provider: Json, server: str) -> credentials.Source:
    if dict(provider).get("name") != "oidc":
        raise ValueError("its auth-provider is one that kubectl has dropped. Use your cloud's credential plugin.")
    from kubernetes import client, config

    chosen = {
        "clusters": [{"name": "chosen", "cluster": {"server": server}}],
        "users": [{"name": "chosen", "user": {"auth-provider": provider}}],
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
    }
    loaded = client.Configuration()
    try:
        config.load_kube_config_from_dict(chosen, "chosen", loaded, persist_config=False)
    except config.ConfigException as error:
        raise ValueError(str(error)) from error
    if not loaded.auth_settings():
        raise ValueError("its auth-provider has no usable id-token. Log in again.")
    return credentials.from_library(loaded)


def _acting_as(user: Json) -> Iterator[tuple[str, str]]:
    if "as" not in user:
        if any(key in user for key in ("as-uid", "as-groups", "as-user-extra")):
            raise ValueError("its user sets as-uid, as-groups or as-user-extra without `as`.")
        return
    yield from impersonation(str(user["as"]), [str(each) for each in user.get("as-groups", ())])
    if "as-uid" in user:
        yield "Impersonate-Uid", str(user["as-uid"])
    for key, values in dict(user.get("as-user-extra", {})).items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", str(value)) for value in values)


def _anchored(entry: Json, directory: Path) -> Json:
    """An entry without its empty fields, and with relative paths resolved against the directory of its file."""
    entry = {key: str(directory / value) if key in _PATH_FIELDS else value for key, value in entry.items() if value}
    if isinstance(plugin := entry.get("exec"), dict) and os.sep in plugin.get("command", ""):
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
    return str(error)
