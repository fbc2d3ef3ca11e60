import subprocess

import pytest
import yaml

from bulkhead.sandbox import programs
from hack.kind import ROOT


def test_actionlint_finds_no_fault():
    workflows = list((ROOT / ".github" / "workflows").iterdir())
    result = subprocess.run([programs.install("actionlint=1.7.12") / "actionlint", *workflows], capture_output=True)
    assert workflows
    assert result.returncode == 0, result.stdout.decode()


@pytest.mark.parametrize(("file", "job"), [("ci.yaml", "kind"), ("release.yaml", "publish")])
def test_a_workflow_installs_the_helm_that_the_other_tests_use(file, job):
    steps = yaml.safe_load((ROOT / ".github" / "workflows" / file).read_text())["jobs"][job]["steps"]
    [pinned] = [step["with"]["version"] for step in steps if "setup-helm" in step.get("uses", "")]
    assert subprocess.check_output([programs.helm(), "version", "--short"], text=True).startswith(pinned)
