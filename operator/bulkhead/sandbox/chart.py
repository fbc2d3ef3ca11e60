"""The Helm chart, which is the one source of what the sandbox installs."""

import json
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

import yaml

from bulkhead.api.names import DEFAULT_NAMESPACE, Json
from bulkhead.errors import BulkheadError
from bulkhead.sandbox import programs

_PACKAGE = Path(__file__).resolve().parents[1]
# An editable install runs from the checkout, where the package has no copy of the chart.
PATH = _PACKAGE / "chart" if (_PACKAGE / "chart").is_dir() else _PACKAGE.parents[1] / "charts" / "bulkhead"
RELEASE = "bulkhead"

NAMESPACE: Json = {
    "apiVersion": "v1",
    "kind": "Namespace",
    "metadata": {"name": DEFAULT_NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}},
}


def template(
    values: Mapping[str, object] | None = None,
    kubernetes: str = programs.DEFAULT_KUBERNETES,
    namespace: str = DEFAULT_NAMESPACE,
) -> str:
    flags = (f"--namespace={namespace}", f"--kube-version={kubernetes}.0", "--values=-")
    result = subprocess.run(
        [programs.helm(), "template", RELEASE, PATH, *flags],
        input=json.dumps(dict(values or {})),
        capture_output=True,
        encoding="utf-8",
    )
    if result.returncode:
        raise BulkheadError(f"helm cannot render the chart: {result.stderr.strip()}")
    return result.stdout


def objects(manifest: str) -> list[Json]:
    return [obj for obj in yaml.load_all(manifest, yaml.CSafeLoader) if obj]


def operator_pod(rendered: Iterable[Json]) -> Json:
    """The spec of the operator's pod."""
    spec: Json = next(obj for obj in rendered if obj["kind"] == "Deployment")["spec"]["template"]["spec"]
    return spec
