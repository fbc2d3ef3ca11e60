import hashlib
import os
import subprocess
import tarfile

import pytest
import yaml

from bulkhead import __version__
from bulkhead.sandbox import chart, programs
from hack import release

VERSION, IMAGE = __version__, "registry.example.com/acme/bulkhead"


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    release.build(f"v{VERSION}", "Acme/bulkhead", IMAGE, out := tmp_path_factory.mktemp("dist"))
    return out


def test_a_tag_of_another_version_builds_nothing(tmp_path):
    with pytest.raises(SystemExit, match=f"bulkhead.__version__ is {VERSION}"):
        release.build("v99.0.0", "Acme/bulkhead", IMAGE, tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_chart_and_the_manifest_pull_the_published_image(dist):
    packaged = subprocess.check_output([programs.helm(), "template", dist / f"bulkhead-{VERSION}.tgz"], text=True)
    for text in (packaged, (dist / "install.yaml").read_text()):
        assert chart.operator_pod(chart.objects(text))["containers"][0]["image"] == f"{IMAGE}:{VERSION}"
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=dist, check=True)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_kubectl_runs_the_plugin_as_krew_would_install_it(dist, tmp_path):
    [platform] = yaml.safe_load((dist / "bulkhead.yaml").read_text())["spec"]["platforms"]
    archive = dist / platform["uri"].removeprefix(f"https://github.com/Acme/bulkhead/releases/download/v{VERSION}/")
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == platform["sha256"]
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path / "store", filter="data")
    (tmp_path / "kubectl-bulkhead").symlink_to(tmp_path / "store" / platform["bin"])

    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "KUBECONFIG": str(tmp_path / "none")}
    command = [programs.kubernetes() / "kubectl", "bulkhead", "--version"]
    first, second = (subprocess.run(command, env=env, capture_output=True, text=True) for _ in range(2))
    assert (first.stdout, second.stdout, second.stderr) == (f"{VERSION}\n", f"{VERSION}\n", ""), first.stderr
