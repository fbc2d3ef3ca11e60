"""Takes each guarantee's guard out of a copy of the source, and insists that a test then fails.

    python -m hack.guards [WORD...]     # all guards, or those whose name has one of the words
    python -m hack.guards --sample 4    # four of them. The source decides which, so each change tries others

A guard's test must pass on the source as it is, which `make test test-slow` shows.
"""

import argparse
import hashlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import yaml

ROOT = Path(__file__).parents[1]
_COPIED = ("operator", "charts", "e2e", "tests", "hack", "examples")


class Guard(NamedTuple):
    """Code that upholds a guarantee, what replaces it, and the test that must notice."""

    name: str
    file: str
    code: str
    without: str
    test: str


def guards() -> list[Guard]:
    return [Guard(**entry) for entry in yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())]


def failure_without(guard: Guard) -> str | None:
    """What the guard's test says when it fails, or None if it passes or cannot be run."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch)
        for name in _COPIED:
            shutil.copytree(ROOT / name, copy / name)
        shutil.copy(ROOT / "pyproject.toml", copy)
        (copy / guard.file).write_text((ROOT / guard.file).read_text().replace(guard.code, guard.without))
        command = [sys.executable, "-m", "pytest", "-qx", "--tb=no", guard.test]
        env = os.environ | {"PYTHONPATH": str(copy / "operator"), "COLUMNS": "300"}
        output = subprocess.run(command, cwd=copy, env=env, capture_output=True, text=True).stdout
    return next((line for line in output.splitlines() if line.startswith("FAILED")), None)


def source_digest() -> str:
    """It changes with any change to the code or the tests, and needs no Git."""
    files = sorted(file for name in _COPIED for file in (ROOT / name).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def sample(candidates: list[Guard], size: int, seed: str) -> list[Guard]:
    return random.Random(seed).sample(candidates, min(size, len(candidates)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--sample", type=int, metavar="N")
    given = parser.parse_args()
    chosen = [guard for guard in guards() if not given.words or any(word in guard.name for word in given.words)]
    if not chosen:
        parser.error("no guard in hack/guards.yaml has such a word in its name")
    if given.sample:
        chosen = sample(chosen, given.sample, source_digest())
    unnoticed = 0
    for guard in chosen:
        failure = failure_without(guard)
        unnoticed += failure is None
        print(f"{guard.name}\n    {failure or f'NOT NOTICED by {guard.test}'}", flush=True)
    return 1 if unnoticed else 0


if __name__ == "__main__":
    sys.exit(main())
