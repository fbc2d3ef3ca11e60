"""Each size command on the examples, as a user runs it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bulkhead.cli.main import build
from bulkhead.errors import BulkheadError

EXAMPLES = Path(__file__).parents[3] / "examples/sizing"
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
COMMANDS = {
    "inference": ("-f apps.yaml", {"peakQps": 145, "replicas": 16, "gpus": 48}),
    "memory": ("--config config.json --gpu H100 --tp 4", {"kvBytesPerToken": 81_920, "fits": True}),
    "burst": ("-f jobs.csv", {"nodes": 3, "lowerBoundNodes": 3}),
    "mix": ("--usage usage.csv --reserved-price 2.1 --on-demand-price 3.4", {"hours": 336}),
    "plan": ("-f plan.yaml", {"planMonths": 36, "currency": "USD", "floorOnDemandGpus": 0}),
}


def size(*args, **options):
    command = [sys.executable, "-m", "bulkhead", "size", *map(str, args)]
    return subprocess.run(command, cwd=EXAMPLES, capture_output=True, encoding="utf-8", **options)


@pytest.fixture
def run(monkeypatch):
    """The same within this process, which spares a second of imports."""
    monkeypatch.chdir(EXAMPLES)
    return lambda *args: CliRunner().invoke(build("size"), ["size", *map(str, args)], catch_exceptions=False)


@pytest.mark.parametrize("name", COMMANDS)
def test_json_and_a_page_in_any_locale(name, tmp_path):
    flags, expected = COMMANDS[name]
    done = size(name, *flags.split(), "-o", "json", "--html", tmp_path / "page.html", env=os.environ | ASCII_LOCALE)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert {field: found[field] for field in expected} == expected
    assert any("×" in step["working"] for step in found["steps"])
    assert "<svg" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("flags", "mib"),
    [
        ("inference --replica-qps 1 --trace", 2048),
        ("inference --qps 1 --ttft p99=1s --benchmark", 256),
        ("inference --file", 1),
        ("memory --config", 16),
        ("memory --config config.json --cards", 1),
        ("burst --jobs", 8),
        ("plan --file", 1),
        ("mix --reserved-price 1 --on-demand-price 2 --usage", 64),
    ],
)
def test_a_file_past_its_limit_is_refused(run, tmp_path, flags, mib):
    with (large := tmp_path / "large").open("wb") as sparse:
        sparse.truncate(mib * 2**20 + 1)
    with pytest.raises(BulkheadError) as refusal:
        run(*flags.split(), large)
    assert str(refusal.value) == f"{large} is larger than the limit of {mib} MiB. Pass a part of it."


def test_an_error_is_one_line_and_no_result():
    done = size("plan", "-f", "absent.yaml")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "error: cannot read absent.yaml: No such file or directory.\n"


@pytest.mark.parametrize("flag", ["--reserved-price", "--on-demand-price", "--owned-price"])
def test_mix_takes_a_nodes_price_only_with_its_size(run, flag):
    usual = ("mix", *COMMANDS["mix"][0].split(), "-o", "json", flag)
    with pytest.raises(BulkheadError, match=r"the price is for a node.*--gpus-per-node"):
        run(*usual, "16.80 per node-hour")
    by_node = run(*usual, "16.80 per node-hour", "--gpus-per-node", 8)
    assert by_node.stdout == run(*usual, "2.10", "--multiple-of", 8).stdout != ""


@pytest.mark.parametrize("ago", ["3m", "now-3M"])
def test_a_time_ago_in_m_is_a_question(run, ago):
    with pytest.raises(BulkheadError, match=r"--from: .* could be minutes or months"):
        run("mix", *COMMANDS["mix"][0].split(), "--from", ago)


def test_nothing_in_a_file_of_cards_is_passed_over(run, tmp_path):
    cards, flags = tmp_path / "cards.csv", ("memory", "--config", "config.json", "--memory-column", "VRAM", "--cards")
    cards.write_text(text := "name,VRAM,bandwidthGBps,reservedMiB\nX,81559,3350,9000\n")
    assert '"reservedMiB"' in run(*flags, cards).stderr
    cards.write_text(text + "x,40960,1555,0")
    with pytest.raises(BulkheadError, match="line 3: an earlier row"):
        run(*flags, cards)


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("inference --replica-qps 1 --trace", "made\n2027-01-01 09:00\n2027-01-01 09:07\n"),
        ("mix --reserved-price 1 --on-demand-price 2 --usage", "made,gpus\n2027-01-01 09:00,1\n2027-01-01 10:00,2\n"),
        ("burst --jobs", "made,gpus,hours\n2027-01-01 09:00,1,1\n"),
    ],
)
def test_every_command_takes_a_time_column(run, tmp_path, command, text):
    (table := tmp_path / "table.csv").write_text(text)
    with pytest.raises(BulkheadError, match="-column HEADING"):
        run(*command.split(), table)
    assert run(*command.split(), table, "--time-column", "made").exit_code == 0
