"""Real nodes for a sandbox's control plane. Each has its own kubelet, containerd and pod subnet."""

import json
import os
import subprocess
from pathlib import Path

import yaml

from e2e.kubelet.images import PAUSE

IMAGES = "BULKHEAD_E2E_IMAGES"
"""The variable that names the directory of image archives. It is set only inside the private namespaces."""
CNI = Path("/usr/lib/cni")
ADDRESS = "10.200.0.1"
"""Where pods reach the API server."""

_CONTAINERD = """\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_cgroup = true
cni = {{ bin_dir = "{plugins}", conf_dir = "{config}" }}
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "enableServer": False,
    "healthzPort": 0,
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "protectKernelDefaults": True,
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    "nodeStatusUpdateFrequency": "2s",
}


def start_network():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "address", "add", f"{ADDRESS}/32", "dev", "lo"], check=True)


def start_machine(sandbox, number):
    name = f"gpu-{number}"
    config = sandbox.home.state / name
    config.mkdir()
    ipam = {"type": "host-local", "subnet": f"10.201.{number}.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
    network = {"cniVersion": "0.4.0", "name": name, "plugins": [{"type": "ptp", "ipam": ipam}]}
    (config / "pods.conflist").write_text(json.dumps(network))
    (config / "containerd.toml").write_text(_CONTAINERD.format(pause=PAUSE, plugins=CNI, config=config))
    (config / "kubelet.yaml").write_text(yaml.safe_dump(_KUBELET))
    machine = sandbox.process(name)
    machine.start(
        [
            *("unshare", "--mount", "sh", Path(__file__).with_name("machine.sh"), config, os.environ[IMAGES]),
            sandbox.release.program("kubelet"),
            f"--config={config / 'kubelet.yaml'}",
            f"--kubeconfig={sandbox.home.state / 'kubelets.kubeconfig'}",
            f"--hostname-override={name}",
            f"--node-ip={ADDRESS}",
        ]
    )
    return machine
