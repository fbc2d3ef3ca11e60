"""Builds the operator's image from the real Dockerfile, with no container registry.

The base is a stand-in for python:slim: this machine's C library and shell, and conda-forge's Python.
"""

import os
import re
import shutil
import ssl
import subprocess
from pathlib import Path

from bulkhead.sandbox import programs
from hack.kind import IMAGE, ROOT

PAUSE = "localhost/pause:e2e"
_BASE = "localhost/python:stand-in"
_LIBRARIES = ("libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1", "libgcc_s.so.1")


def build(directory):
    """Leaves an archive of each image in the directory."""
    storage = directory / "storage"

    def buildah(*args):
        flags = ("--storage-driver=vfs", f"--root={storage / 'root'}", f"--runroot={storage / 'run'}")
        return subprocess.run(["buildah", *flags, *args], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    print(f"Building {IMAGE}", flush=True)
    container = buildah("from", "scratch")
    root = Path(buildah("mount", container))
    _add_system(root)
    buildah("config", '--entrypoint=["/bin/sleep", "infinity"]', "--cmd=", "--user=65535:65535", container)
    buildah("commit", "--quiet", container, f"docker-archive:{directory / 'pause.tar'}:{PAUSE}")

    python = programs.install("python=3.11", "pip").parent
    unused = shutil.ignore_patterns("*.a", "include", "share", "conda-meta", "libicu*", "idlelib", "tcl*", "tk8*")
    shutil.copytree(python, root / "usr/local", symlinks=True, ignore=unused)
    # pip in the build must trust, and ask, the same index as pip on this machine.
    shutil.copy(ssl.get_default_verify_paths().cafile or python / "ssl/cacert.pem", root / "etc/authorities.pem")
    env = {"PATH": "/usr/local/bin:/bin", "PIP_CERT": "/etc/authorities.pem", "PIP_ROOT_USER_ACTION": "ignore"}
    env |= {name: os.environ[name] for name in ("PIP_INDEX_URL",) if name in os.environ}
    buildah("config", "--entrypoint=[]", "--user=0", *(f"--env={key}={value}" for key, value in env.items()), container)
    buildah("commit", "--quiet", "--rm", container, _BASE)

    archive = f"docker-archive:{directory / 'bulkhead.tar'}:{IMAGE}"
    buildah("build", "--quiet", "--isolation=chroot", "--pull-never", f"--build-arg=BASE={_BASE}", "-t", archive, ROOT)
    shutil.rmtree(storage)


def _add_system(root):
    for folder in ("bin", "etc", "tmp"):
        (root / folder).mkdir()
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0:root:/tmp:/bin/sh\n")
    libraries = set()
    for program in ("sh", "sleep"):
        shutil.copy(shutil.which(program), root / "bin" / program)
        libraries |= set(
            map(Path, re.findall(r"/\S+", subprocess.check_output(["ldd", root / "bin" / program], text=True)))
        )
    libc = next(each for each in libraries if each.name == "libc.so.6")
    for library in libraries | {libc.with_name(name) for name in _LIBRARIES}:
        target = root / library.relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, target)
