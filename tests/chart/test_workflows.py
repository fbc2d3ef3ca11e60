import subprocess

import yaml

from bulkhead.sandbox import programs
from hack.kind import ROOT


def test_actionlint_finds_no_fault():
    workflows = list((ROOT / ".github" / "workflows").iterdir())
    result = subprocess.run([programs.install("actionlint=1.7.12") / "actionlint", *workflows], capture_output=True)
    assert workflows
    assert result.returncode == 0, result.stdout.decode()


def test_the_workflow_installs_the_helm_that_the_other_tests_use():
    steps = yaml.safe_load((ROOT / ".github" / "workflows" / "ci.yaml").read_text())["jobs"]["kind"]["steps"]
    [pinned] = [step["with"]["version"] for step in steps if "setup-helm" in step.get("uses", "")]
    assert subprocess.check_output([programs.helm(), "version", "--short"], text=True).startswith(pinned)
