"""What `init --lend` writes is applied in Warn mode, approved once, and lends after the switch to Enforce."""

import pytest
import yaml

from e2e.harness import autoscaler, deployment, job, pod
from e2e.harness.looks import running


@pytest.mark.slow
@pytest.mark.mutation
@pytest.mark.fleet(6)
def test_the_readmes_walk_with_lend(cluster, tmp_path):
    cluster.apply(deployment(pod("llama", "chat", 8), 1), autoscaler("llama", 4, "chat"))
    cluster.apply(job(pod("pretrain", "research", 8)))
    running(cluster, "llama", 1, "chat")
    running(cluster, "pretrain", 1, "research")
    cluster.user("bob", "bulkhead-approver")
    file = tmp_path / "pools.yaml"

    file.write_text(cluster.bulkhead("init", "--lend").stdout)
    *_, borrow = yaml.safe_load_all(file.read_text())
    cluster.bulkhead("plan", "-f", file, "--check")
    cluster.kubectl("apply", "-f", file)
    cluster.until(borrow, lambda live: live["status"]["observedGeneration"] > 0)
    command = file.read_text().partition("#   bulkhead ")[2].partition("\n")[0]
    cluster.bulkhead(*command.split(), "--yes", "--as", "bob")

    file.write_text(file.read_text().replace("mode: Warn", "mode: Enforce"))
    cluster.kubectl("apply", "-f", file)
    cluster.until(borrow, lambda live: "kubectl rollout restart" in str(live["status"]), "the advice to roll serving")
    assert not cluster.get(borrow)["status"].get("gpus")
    cluster.kubectl("wait", "--for=condition=Ready", "ir", "--all")
    cluster.kubectl("patch", "ir", "serving", "--type=merge", "-p", '{"spec": {"lending": {"idleFor": "1s"}}}')
    cluster.kubectl("-n", "chat", "rollout", "restart", "deploy")
    cluster.until(borrow, lambda live: live["status"].get("gpus") == 24, "a loan of the three idle nodes")
