"""Finds a cluster and a user by kubectl's rules.

The `kubernetes` library reads certificates and static tokens. Choosing among files and contexts is done here, because
the library lets the last file's `current-context` win and falls back to an anonymous user where kubectl fails.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

import yaml
from kubernetes import config
from kubernetes.client import Configuration
from pydantic import BaseModel, Field, ValidationError

from bulkhead.api.names import Json
from bulkhead.errors import BulkheadError
from bulkhead.kube import credentials
from bulkhead.kube.connection import Connection, Headers, proxy_for

POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_STATIC_FIELDS = ("token", "username", "client-certificate", "client-certificate-data")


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
    try:
        paths = paths_of(kubeconfig)
        merged = Kubeconfig(paths)
        if "KUBERNETES_SERVICE_HOST" in os.environ and not (named or context or any(merged.entries.values())):
            return _in_cluster()
        if not paths:
            raise ValueError("there is no such file.")
        if not (context := context or merged.current_context):
            raise ValueError("it sets no current-context.")
        return _from_context(merged, merged.named("context", context))
    except (config.ConfigException, OSError, ValueError, TypeError, yaml.YAMLError) as error:
        raise BulkheadError(
            f"cannot use the kubeconfig {named or '~/.kube/config'}: {_reason(error)}\n"
            "Pass --kubeconfig and --context, or start a cluster with `bulkhead sandbox up`."
        ) from error


def impersonation(user: str, groups: Sequence[str] = ()) -> Headers:
    return [("Impersonate-User", user), *(("Impersonate-Group", group) for group in groups)]


def _in_cluster() -> Connection:
    configuration = Configuration()
    try:
        config.load_incluster_config(configuration)
    except config.ConfigException as error:
        raise BulkheadError(
            f"there is no kubeconfig, and the pod's ServiceAccount cannot be used: {error}\n"
            "Pass --kubeconfig, or set automountServiceAccountToken on the pod."
        ) from error
    own = POD_NAMESPACE_FILE.read_text().strip() if POD_NAMESPACE_FILE.exists() else "default"
    source = credentials.from_library(configuration)
    return Connection(configuration, source, proxy_for(configuration.host), os.environ.get("POD_NAMESPACE") or own)


def _from_context(merged: Kubeconfig, context: Json) -> Connection:
    cluster = merged.named("cluster", context.get("cluster"))
    user = merged.named("user", context["user"]) if context.get("user") else {}
    if not isinstance(cluster.get("server"), str):
        raise ValueError(f"the cluster {context['cluster']!r} has no server.")
    if "auth-provider" in user and dict(user["auth-provider"]).get("name") != "oidc":
        raise ValueError("its auth-provider is one that kubectl has dropped. Use your cloud's credential plugin.")

    static = {key: value for key, value in user.items() if key not in ("exec", "tokenFile")}
    chosen = {
        "clusters": [{"name": "chosen", "cluster": cluster}],
        "users": [{"name": "chosen", "user": static}],
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
    }
    configuration = Configuration()
    config.load_kube_config_from_dict(chosen, "chosen", configuration, persist_config=False)
    if "tokenFile" in user:
        source = credentials.from_token_file(Path(user["tokenFile"]))
    elif "exec" in user and not any(key in user for key in _STATIC_FIELDS):
        source = credentials.ExecPlugin.model_validate(user["exec"]).source(cluster)
    else:
        source = credentials.from_library(configuration)
    proxy = cluster.get("proxy-url") or proxy_for(configuration.host)
    return Connection(configuration, source, proxy, str(context.get("namespace", "default")), list(_acting_as(user)))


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
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}."
    return str(error)
