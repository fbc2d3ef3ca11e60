"""Builds a release's files: the wheel, the chart, a manifest for kubectl, and a krew plugin. It publishes nothing."""

import argparse
import hashlib
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

import yaml

from bulkhead import __version__
from bulkhead.sandbox import chart, programs
from hack import manifest

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def check_versions(tag: str) -> None:
    described = yaml.safe_load((chart.PATH / "Chart.yaml").read_text())
    versions = {
        "bulkhead.__version__": __version__,
        "the chart's version": described["version"],
        "the chart's appVersion": described["appVersion"],
    }
    if others := [f"{where} is {version}" for where, version in versions.items() if tag != f"v{version}"]:
        sys.exit(f"The tag is {tag}, but {', and '.join(others)}. Make them agree, run `make generate`, and tag again.")


def package_chart(image: str, out: Path) -> None:
    """The published chart pulls the published image."""
    with tempfile.TemporaryDirectory() as scratch:
        values = shutil.copytree(chart.PATH, Path(scratch) / "bulkhead") / "values.yaml"
        text, found = re.subn(r"(?m)^(  #.*\n)*  repository: bulkhead$", f"  repository: {image}", values.read_text())
        assert found == 1, "values.yaml has no image.repository to replace"
        values.write_text(text)
        subprocess.run([programs.helm(), "package", values.parent, "--destination", out], check=True)


def package_plugin(tag: str, repository: str, out: Path) -> None:
    archive, home = out / f"kubectl-bulkhead-{tag}.tar.gz", f"https://github.com/{repository}"
    with tarfile.open(archive, "w:gz") as tar:
        for path in (ROOT / "hack" / "krew" / "kubectl-bulkhead", ROOT / "constraints.txt", *out.glob("*.whl")):
            tar.add(path, path.name)
    platform = {
        "selector": {"matchExpressions": [{"key": "os", "operator": "In", "values": ["darwin", "linux"]}]},
        "uri": f"{home}/releases/download/{tag}/{archive.name}",
        "sha256": hashlib.sha256(archive.read_bytes()).hexdigest(),
        "bin": "kubectl-bulkhead",
    }
    plugin = {
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "bulkhead"},
        "spec": {
            "version": tag,
            "homepage": home,
            "shortDescription": "Split GPUs between serving and training",
            "description": PROJECT["description"],
            "caveats": "It needs Python 3.11 or later. The first run installs its Python packages with pip.",
            "platforms": [platform],
        },
    }
    (out / "bulkhead.yaml").write_text(yaml.safe_dump(plugin, sort_keys=False))


def build(tag: str, repository: str, image: str, out: Path) -> None:
    check_versions(tag)
    if out.exists() and any(out.iterdir()):
        sys.exit(f"{out} is not empty, and all that is in it would be published. Remove it, or pass --out.")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", out], cwd=ROOT, check=True)
    package_chart(image, out)
    package_plugin(tag, repository, out)
    (out / "install.yaml").write_text(manifest.text({"image": {"repository": image}}))
    sums = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in sorted(out.iterdir())]
    (out / "SHA256SUMS").write_text("".join(sums))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tag", help="like v1.2.3")
    parser.add_argument("repository", help="OWNER/NAME on GitHub")
    parser.add_argument("image", help="the image's name, without a tag")
    parser.add_argument("--out", type=Path, default=ROOT / "dist")
    given = parser.parse_args()
    build(given.tag, given.repository, given.image, given.out.resolve())
