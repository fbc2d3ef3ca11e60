"""CI runs only a sample of `make guards`. This keeps the whole table in step with the code and the guarantees."""

import re

import pytest

from hack.guards import ROOT, guards, sample


@pytest.mark.parametrize("guard", guards(), ids=lambda guard: guard.name)
def test_a_guard_names_code_and_a_test_that_exist(guard):
    path, _, function = guard.test.partition("::")
    assert (ROOT / guard.file).read_text().count(guard.code) == 1
    assert f"def {function}(" in (ROOT / path).read_text() if function else (ROOT / path).exists()


def test_every_guarantee_has_a_guard_with_a_test_on_the_control_plane():
    numbers = re.findall(r"^## (\d+)\.", (ROOT / "docs/concepts/guarantees.md").read_text(), re.MULTILINE)
    assert {guard.name.partition(".")[0] for guard in guards() if guard.test.startswith("e2e/")} == set(numbers)


def test_one_commit_always_samples_the_same_guards_and_commits_reach_them_all():
    table = guards()
    assert sample(table, 4, "a") == sample(table, 4, "a")
    assert {guard for commit in range(200) for guard in sample(table, 4, str(commit))} == set(table)
