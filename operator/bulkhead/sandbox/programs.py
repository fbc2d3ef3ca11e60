"""The programs that a sandbox runs: from conda-forge, installed once into the user's cache, or from a folder.

Each set of packages has a prefix of its own, named after its pins, so a new pin never changes a running sandbox.
"""

import asyncio
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple, Self

from bulkhead.errors import BulkheadError

KUBERNETES = {"1.30": "1.30.3", "1.31": "1.31.4", "1.32": "1.32.3", "1.33": "1.33.4", "1.34": "1.34.3"}
DEFAULT_KUBERNETES = "1.34"
KUBERNETES_VARIABLE = "BULKHEAD_KUBERNETES"
_CONTROL_PLANE = ("kube-apiserver", "kube-scheduler", "kube-controller-manager")


class Release(NamedTuple):
    """The Kubernetes that a sandbox runs."""

    source: str
    """A key of KUBERNETES, or the absolute path of a folder of programs."""
    version: str
    """Such as 1.36.2."""

    @classmethod
    def chosen(cls, choice: str | None = None) -> Self:
        """By a version, such as `1.30` or `v1.30.3`, or by a folder. With neither, the environment chooses."""
        choice = (choice or os.environ.get(KUBERNETES_VARIABLE) or DEFAULT_KUBERNETES).strip()
        if (pinned := ".".join(choice.lower().removeprefix("v").split(".")[:2])) in KUBERNETES:
            return cls(pinned, KUBERNETES[pinned])
        folder = Path(choice).expanduser().absolute()
        if missing := [name for name in _CONTROL_PLANE if not (folder / name).is_file()]:
            problem = f"{folder} has no {missing[0]}" if folder.is_dir() else f"the sandbox has no Kubernetes {choice}"
            raise BulkheadError(
                f"{problem}. Choose one of {', '.join(KUBERNETES)}, or a folder that holds {', '.join(_CONTROL_PLANE)}."
            )
        server = folder / _CONTROL_PLANE[0]
        try:
            printed = subprocess.run([server, "--version"], capture_output=True, text=True).stdout
        except OSError as error:
            raise BulkheadError(f"cannot run {server}: {error.strerror}. Check its mode and its platform.") from error
        if not (found := re.search(r"v(1\.\d+\.\d+)", printed)):
            raise BulkheadError(f"`{server} --version` names no version of Kubernetes. Use the programs of a release.")
        return cls(str(folder), found[1])

    @property
    def minor(self) -> int:
        return int(self.version.split(".")[1])

    def program(self, name: str) -> Path:
        """What a folder lacks, such as etcd or kubectl, comes with the default version."""
        if self.source in KUBERNETES:
            return kubernetes(self.source) / name
        own = Path(self.source, name)
        return own if own.is_file() else kubernetes() / name


def install(*packages: str) -> Path:
    """The `bin` directory that holds these packages, such as `install("actionlint=1.7.12")`."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise BulkheadError(
            f"the sandbox needs Kubernetes binaries that exist only for Linux on x86-64, and this is "
            f"{platform.system()} on {platform.machine()}. Use kind instead: run `make e2e-kind` in a checkout."
        )
    import fcntl  # Windows has none, and must get as far as the message above.

    import platformdirs  # The operator's image has none, and `doctor` reads the chart there.

    cache = platformdirs.user_cache_path("bulkhead")
    prefix = cache / "programs" / re.sub(r"[^\w.+-]", "-", "+".join(sorted(packages)))
    complete = prefix / ".complete"
    if not complete.exists():
        try:
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with (cache / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not complete.exists():
                    shutil.rmtree(prefix, ignore_errors=True)
                    asyncio.run(_download(packages, prefix, cache))
                    complete.touch()
        except OSError as error:
            raise BulkheadError(f"cannot write to the cache {cache}: {error}. Set XDG_CACHE_HOME.") from error
    return prefix / "bin"


def kubernetes(version: str = DEFAULT_KUBERNETES) -> Path:
    """The directory of etcd, the control plane, the kubelet and kubectl."""
    pin = KUBERNETES[version]
    return install("etcd=3.4.16", f"kubernetes-server={pin}", f"kubernetes-client={pin}")


def helm() -> Path:
    return install("kubernetes-helm=4.2.0") / "helm"


async def _download(packages: tuple[str, ...], prefix: Path, cache: Path) -> None:
    import rattler  # Only the first run pays for it.

    print(f"Downloading {', '.join(packages)} from conda-forge, once, into {cache}", file=sys.stderr)
    try:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache / "index", show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=True)
    except Exception as error:  # rattler's errors share no narrower base.
        raise BulkheadError(
            f"cannot install {', '.join(packages)} from conda-forge: {error}\n"
            "Check the network, and HTTPS_PROXY and SSL_CERT_FILE behind a proxy, then try again."
        ) from error
