"""Times `bulkhead status` on a small sandbox, in turns with another checkout's: `python -m hack.bench_status DIR`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from bulkhead.sandbox.cluster import Sandbox

ROOT = Path(__file__).parents[1]
TRIALS = 30


def main(other: Path) -> None:
    with Sandbox.start() as sandbox, tempfile.TemporaryDirectory() as bytecode:
        env = os.environ | {"KUBECONFIG": str(sandbox.kubeconfig)}
        for action in (
            ["apply", "-f", f"{ROOT}/examples/quickstart.yaml"],
            ["wait", "--for=condition=Ready", "inferencereservations,burstpools", "--all"],
        ):
            subprocess.run([sandbox.kubectl, *action], env=env, check=True, stdout=subprocess.DEVNULL)
        env |= {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}

        def seconds(checkout: Path) -> float:
            began = time.perf_counter()
            command = [sys.executable, "-m", "bulkhead", "status"]
            subprocess.run(
                command, env=env | {"PYTHONPATH": str(checkout / "operator")}, check=True, stdout=subprocess.DEVNULL
            )
            return time.perf_counter() - began

        pairs = [(seconds(ROOT), seconds(other)) for _ in range(TRIALS + 1)][1:]  # the first pair compiles the bytecode
    ours, theirs = map(median, zip(*pairs, strict=True))
    print(f"{ours:.2f} s against {theirs:.2f} s. The median pair's ratio is {median(a / b for a, b in pairs):.2f}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
