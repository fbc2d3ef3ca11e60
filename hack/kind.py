"""Runs the acceptance tests on a kind cluster, which it makes and then removes.

`advertise_gpus` and `install` know nothing of kind, and the real-kubelet tests run them too.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from bulkhead.api.names import DEFAULT_NAMESPACE, GPU, GPU_PRODUCT
from bulkhead.errors import BulkheadError
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import Client
from bulkhead.sandbox import chart
from bulkhead.sandbox.nodes import PRODUCT
from bulkhead.sandbox.processes import wait

ROOT = Path(__file__).parents[1]
KUBECONFIG = ROOT / ".kind" / "kubeconfig"
CLUSTER = "bulkhead-e2e"
NODE_IMAGE = "kindest/node:v1.34.0"
IMAGE = "localhost/bulkhead:e2e"
GPUS = "8"
OLDEST_KIND = (0, 27)
INOTIFY = Path("/proc/sys/fs/inotify")
INOTIFY_LIMITS = {"max_user_instances": 512, "max_user_watches": 524288}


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


def cluster_config(node_image: str) -> str:
    """Mutating policies need a feature gate on 1.34 and 1.35 alone. An older API server would refuse the settings."""
    config = yaml.safe_load((ROOT / "hack" / "kind.yaml").read_text())
    if (tag := re.search(r":v1\.(\d+)", node_image)) and int(tag[1]) not in (34, 35):
        del config["featureGates"], config["runtimeConfig"]
    return yaml.safe_dump(config)


def check_machine() -> None:
    if missing := [program for program in ("docker", "kind", "helm", "kubectl") if not shutil.which(program)]:
        raise BulkheadError(f"install {' and '.join(missing)} first.")
    version = subprocess.run(["kind", "version"], capture_output=True, text=True, check=True).stdout.strip()
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_KIND:
        raise BulkheadError(f"{version} is too old. Install kind {OLDEST_KIND[0]}.{OLDEST_KIND[1]} or later.")
    for name, least in INOTIFY_LIMITS.items():
        if (INOTIFY / name).exists() and int((INOTIFY / name).read_text()) < least:
            print(f"warning: five nodes may not start. Run: sudo sysctl fs.inotify.{name}={least}", file=sys.stderr)


def run(*command: object, check: bool = True, stdin: str | None = None) -> None:
    subprocess.run([str(each) for each in command], cwd=ROOT, check=check, input=stdin, text=True)


def main(args: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Run the acceptance tests on kind.")
    parser.add_argument("--keep", action="store_true", help="leave the cluster running afterwards")
    parser.add_argument(
        "--node-image",
        default=os.environ.get("KIND_NODE_IMAGE") or NODE_IMAGE,
        help="kind's node image, also read from KIND_NODE_IMAGE (default: %(default)s)",
    )
    options = parser.parse_args(args)
    check_machine()

    name, image = f"--name={CLUSTER}", options.node_image
    cluster = (name, f"--kubeconfig={KUBECONFIG}")
    KUBECONFIG.parent.mkdir(exist_ok=True)
    run("docker", "build", f"--tag={IMAGE}", ".")
    run("kind", "delete", "cluster", *cluster)  # one that was kept, or whose run was killed
    try:
        # Without --retain, a create that fails deletes its nodes, and their logs with them.
        flags = ("--config=-", f"--image={image}", "--retain", "--wait=5m")
        run("kind", "create", "cluster", *cluster, *flags, stdin=cluster_config(image))
        run("kubectl", f"--kubeconfig={KUBECONFIG}", "wait", "--for=condition=Ready", "nodes", "--all", "--timeout=5m")
        run("kind", "load", "docker-image", IMAGE, name)
        advertise_gpus(Client.connect(KUBECONFIG))
        install(KUBECONFIG)
        run(sys.executable, "-m", "pytest", "e2e", "--cluster=kind")
    except Exception:
        run("kind", "export", "logs", KUBECONFIG.parent / "logs", name, check=False)
        raise
    finally:
        if not options.keep:
            run("kind", "delete", "cluster", *cluster, check=False)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
    except (BulkheadError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
