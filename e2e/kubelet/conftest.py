"""One cluster of real kubelets for this folder, with the chart installed as `make e2e-kind` installs it."""

import os
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from bulkhead.kube.client import kinds
from bulkhead.sandbox.cluster import Sandbox
from bulkhead.sandbox.nodes import settled
from e2e.harness import Cluster, eventually
from e2e.kubelet.machines import ADDRESS, IMAGES, start_machine, start_network
from hack import kind

NODES = 3

# Outside their private namespaces these tests would change this machine's network. `make e2e-kubelet` runs them.
collect_ignore_glob = [] if IMAGES in os.environ else ["test_*.py"]


@pytest.fixture(scope="session")
def sandbox():
    start_network()
    with Sandbox.start(nodes=0, install=False, simulate=False, address=ADDRESS) as sandbox:
        machines = [start_machine(sandbox, number) for number in range(NODES)]

        def registered():
            for machine in machines:
                if not machine.running:
                    pytest.fail(f"{machine.name} ended:\n{machine.tail()}")
            nodes = sandbox.client.items(kinds.NODE)
            return sum(settled(each) and not each["spec"].get("taints") for each in nodes) == NODES

        try:
            eventually(registered, "the kubelets' registration", timeout=120)
            kind.advertise_gpus(sandbox.client)
            # No kube-proxy runs, so the pods are given the API server's own address.
            server = {"HOST": ADDRESS, "PORT": str(urlsplit(sandbox.client.configuration.host).port)}
            env = [{"name": f"KUBERNETES_SERVICE_{name}", "value": value} for name, value in server.items()]
            kind.install(sandbox.kubeconfig, sandbox.helm, {"env": env})
            yield sandbox
        except Exception:
            print(_logs(machines))
            raise
        finally:
            for machine in machines:
                machine.stop()


@pytest.fixture
def cluster(sandbox):
    yield Cluster(sandbox.kubeconfig, sandbox)
    print(_logs([sandbox.process(f"gpu-{number}") for number in range(NODES)]))  # Shown only on a failure.


def _logs(machines):
    lines = []
    for machine in machines:
        lines += [f"== {machine.name}", machine.tail(8)]
        for log in Path(f"/proc/{machine.pid}/root/var/log/pods").glob("*/*/*.log"):
            lines += [f"== {log.parent.parent.name}", *log.read_text().splitlines()[-20:]]
    return "\n".join(lines)
