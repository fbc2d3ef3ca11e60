"""`python -m e2e.upgrade CHECKOUT VERSION` records a release, with its own sandbox, operator and commands."""

import sys
import tempfile
from pathlib import Path

from bulkhead.sandbox.cluster import Sandbox
from e2e.harness import Cluster
from e2e.harness.loans import borrower, lend
from e2e.harness.state import settled
from e2e.upgrade import commands, state, surface


def record(checkout, release, scratch):
    env, home = surface.environment(checkout), scratch / "sandbox"
    _write(release / "declared.txt", surface.declared(checkout))
    _write(release / "printed-offline.txt", commands.without_a_cluster(commands.runner(env), scratch))

    commands.runner(env)("sandbox", "up", f"--dir={home}", f"--nodes={len(commands.FLEET)}")
    with Sandbox.attach(home) as sandbox:
        cluster, bulkhead = Cluster(sandbox.kubeconfig, sandbox), commands.runner(env, sandbox.kubeconfig)
        cluster.partition(*commands.POOLS)
        cluster.run(*commands.PODS)
        cluster.run(borrower(lend(cluster, commands.LOAN)))
        settled(cluster, quiet=3)
        (release / "state.json").write_text(state.save(cluster))
        (release / "snapshot.json").write_text(bulkhead("snapshot"))
        printed = commands.on_the_cluster(bulkhead, cluster, release)
        sandbox.operator().stop()
        _write(release / "printed.txt", printed | commands.after_the_operator(bulkhead))


def _write(path, lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{each}\n" for each in sorted(lines)))


if __name__ == "__main__":
    checkout, version = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(checkout).resolve(), Path(__file__).parent / version, Path(scratch))
