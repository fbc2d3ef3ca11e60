"""Each size command on the examples, as a user runs it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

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
def test_a_file_past_its_limit_is_refused(tmp_path, flags, mib):
    with (large := tmp_path / "large").open("wb") as sparse:
        sparse.truncate(mib * 2**20 + 1)
    done = size(*flags.split(), large)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == f"error: {large} is larger than the limit of {mib} MiB. Pass a part of it.\n"


@pytest.mark.parametrize("flag", ["--reserved-price", "--on-demand-price", "--owned-price"])
def test_mix_does_not_take_a_nodes_price_for_a_gpus(flag):
    done = size("mix", *COMMANDS["mix"][0].split(), flag, "16.80 per node-hour")
    assert (done.returncode, "the price is for a node" in done.stderr) == (1, True)


@pytest.mark.parametrize(("more", "message"), [("", '"reservedMiB"'), ("x,40960,1555,0", "line 3: an earlier row")])
def test_nothing_in_a_file_of_cards_is_passed_over(tmp_path, more, message):
    (tmp_path / "cards.csv").write_text(f"name,memoryMiB,bandwidthGBps,reservedMiB\nX,81559,3350,9000\n{more}")
    assert message in size("memory", "--config", "config.json", "--cards", tmp_path / "cards.csv").stderr
