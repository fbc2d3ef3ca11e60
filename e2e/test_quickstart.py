"""The quickstart's commands, run as the page gives them."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from bulkhead.sandbox.cluster import DEFAULT_NODES
from e2e.harness import pod
from e2e.harness.looks import refusal

PAGE = Path(__file__).parents[1] / "docs/tasks/quickstart.md"


@pytest.mark.mutation
@pytest.mark.fleet(DEFAULT_NODES)
def test_the_quickstart_ends_in_an_enforced_split(cluster, tmp_path):
    _, run_a_model, split, _ = re.findall(r"```sh\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    programs = shlex.quote(f"{Path(sys.executable).parent}:{cluster.sandbox.kubectl.parent}")
    plan_may_exit_with_2 = 'bulkhead() { command bulkhead "$@" || [ "$1 $?" = "plan 2" ]; }'
    script = (f"cd {shlex.quote(str(tmp_path))}", f"PATH={programs}:$PATH", plan_may_exit_with_2, run_a_model, split)
    cluster._command(["sh", "-ec", "\n".join(script)])

    assert (len(cluster.nodes("serving")), len(cluster.nodes("training"))) == (4, 4)
    assert "not open to the namespace research" in refusal(cluster, pod("sneak", "research", pool="serving"))
