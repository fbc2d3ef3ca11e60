"""Runs the acceptance tests on a kind cluster, which it makes and then removes.

`advertise_gpus` and `install` know nothing of kind, and the real-kubelet tests run them too.
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from bulkhead.api.names import DEFAULT_NAMESPACE, GPU, GPU_PRODUCT
from bulkhead.errors import BulkheadError
from bulkhead.kube import kinds
from bulkhead.kube.client import Client
from bulkhead.sandbox import chart
from bulkhead.sandbox.nodes import PRODUCT
from bulkhead.sandbox.processes import wait

ROOT = Path(__file__).parents[1]
KUBECONFIG = ROOT / ".kind" / "kubeconfig"
CLUSTER = "bulkhead-e2e"
NODE_IMAGE = "kindest/node:v1.34.0"
IMAGE = "localhost/bulkhead:e2e"
GPUS = "8"


def advertise_gpus(client: Client) -> None:
    """Give every worker GPUs that no device backs. A kubelet forgets them when it registers again."""

    def workers() -> list[dict]:
        return client.items(kinds.NODE, labels="!node-role.kubernetes.io/control-plane")

    for name in (each["metadata"]["name"] for each in workers()):
        client.patch(kinds.NODE, name, {"metadata": {"labels": {GPU_PRODUCT: PRODUCT}}})
        client.patch(kinds.NODE, name, {"status": {"capacity": {GPU: GPUS}}}, subresource="status")
    if not wait(lambda: all(each["status"]["allocatable"].get(GPU) == GPUS for each in workers()), 120):
        raise BulkheadError("the kubelets did not make the fake GPUs allocatable.")


def install(kubeconfig: Path, helm: Path | str = "helm", values: Mapping[str, object] | None = None) -> None:
    """Install the chart under the restricted pod security profile, with an image that the nodes already have."""
    repository, _, tag = IMAGE.rpartition(":")
    image = {"repository": repository, "tag": tag, "pullPolicy": "Never"}
    Client.connect(kubeconfig).apply(chart.NAMESPACE, manager="e2e")
    flags = (f"--kubeconfig={kubeconfig}", f"--namespace={DEFAULT_NAMESPACE}", "--values=-", "--wait", "--timeout=3m")
    subprocess.run(
        [helm, "install", chart.RELEASE, chart.PATH, *flags],
        input=json.dumps({"image": image, **(values or {})}),
        text=True,
        check=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Run the acceptance tests on kind.")
    parser.add_argument("--keep", action="store_true", help="leave the cluster running afterwards")
    keep = parser.parse_args().keep
    if missing := [program for program in ("docker", "kind", "helm", "kubectl") if not shutil.which(program)]:
        raise BulkheadError(f"install {' and '.join(missing)} first.")

    def run(*command: object) -> None:
        subprocess.run([str(each) for each in command], cwd=ROOT, check=True)

    cluster = (f"--name={CLUSTER}", f"--kubeconfig={KUBECONFIG}")
    KUBECONFIG.parent.mkdir(exist_ok=True)
    run("docker", "build", f"--tag={IMAGE}", ".")
    run("kind", "create", "cluster", *cluster, "--config=hack/kind.yaml", f"--image={NODE_IMAGE}", "--wait=5m")
    try:
        run("kubectl", f"--kubeconfig={KUBECONFIG}", "wait", "--for=condition=Ready", "nodes", "--all", "--timeout=5m")
        run("kind", "load", "docker-image", IMAGE, f"--name={CLUSTER}")
        advertise_gpus(Client.connect(KUBECONFIG))
        install(KUBECONFIG)
        run(sys.executable, "-m", "pytest", "e2e", "--cluster=kind")
    except Exception:
        run("kind", "export", "logs", KUBECONFIG.parent / "logs", f"--name={CLUSTER}")
        raise
    finally:
        if not keep:
            run("kind", "delete", "cluster", *cluster)


if __name__ == "__main__":
    try:
        main()
    except (BulkheadError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
