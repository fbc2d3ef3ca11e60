"""The operator in a sandbox: a local process with the arguments and the ServiceAccount that the chart gives its pod."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import urllib3

from bulkhead.api.names import DEFAULT_NAMESPACE, Json
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import Client
from bulkhead.sandbox.credentials import LIFETIME, write_kubeconfig
from bulkhead.sandbox.home import Home
from bulkhead.sandbox.processes import LOOPBACK, Process, free_port

_METRICS, _HEALTH = "--metrics-address=", "--health-address="


@dataclass(frozen=True, slots=True)
class Operator(Process):
    """One replica. `stop`, `kill`, `pause`, `resume`, `start_again`, `pid` and `log` are those of any process."""

    @classmethod
    def replica(cls, home: Home, number: int) -> "Operator":
        process = home.process(f"operator-{number}")
        return cls(process.name, process.record, process.log)

    def launch(self, pod: Json, kubeconfig: Path, args: Sequence[str], env: Mapping[str, str]) -> None:
        charted = [
            argument for argument in pod["containers"][0]["args"] if not argument.startswith((_METRICS, _HEALTH))
        ]
        addresses = [f"{flag}{LOOPBACK}:{free_port()}" for flag in (_METRICS, _HEALTH)]
        self.start([sys.executable, "-m", "bulkhead", *charted, f"--kubeconfig={kubeconfig}", *addresses, *args], env)

    @property
    def metrics_url(self) -> str:
        return f"http://{self._flag(_METRICS)}/metrics"

    @property
    def health_url(self) -> str:
        return f"http://{self._flag(_HEALTH)}/healthz"

    @property
    def healthy(self) -> bool:
        try:
            return urllib3.request("GET", self.health_url, timeout=2, retries=False).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def _flag(self, prefix: str) -> str:
        return [argument for argument in self.command if argument.startswith(prefix)][-1].removeprefix(prefix)


@dataclass(frozen=True, slots=True)
class Write:
    """A write that the operator asked for, as the API server's audit log has it."""

    verb: str
    resource: str
    """Such as `nodes` or `pods/eviction`."""
    namespace: str
    name: str
    code: int
    dry_run: bool


def issue_kubeconfig(home: Home, admin: Client, pod: Json) -> Path:
    path = kinds.SERVICE_ACCOUNT.path(pod["serviceAccountName"], DEFAULT_NAMESPACE, "token")
    token = admin.request("POST", path, {"spec": {"expirationSeconds": int(LIFETIME.total_seconds())}})
    return write_kubeconfig(
        home.state / "operator.kubeconfig",
        admin.configuration.host,
        home.state / "ca.crt",
        token["status"]["token"],
        DEFAULT_NAMESPACE,
    )


def writes(home: Home) -> Iterator[Write]:
    with (home.state / "audit.log").open("rb") as log:
        for entry in (json.loads(line) for line in log if line.endswith(b"\n")):
            target = entry.get("objectRef", {})
            yield Write(
                entry["verb"],
                "/".join(target[part] for part in ("resource", "subresource") if part in target),
                target.get("namespace", ""),
                target.get("name", ""),
                entry.get("responseStatus", {}).get("code", 0),
                "dryRun=" in entry["requestURI"],
            )
