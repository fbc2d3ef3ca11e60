"""A real Prometheus and Alertmanager on loopback, and promtool."""

import contextlib
import json
import shutil
import subprocess
import tempfile
import time
from decimal import Decimal
from pathlib import Path

import platformdirs
import pytest
import requests

from bulkhead.capacity.report.prometheus import Prometheus
from bulkhead.sandbox import programs
from bulkhead.sandbox.processes import LOOPBACK, free_port
from e2e.harness import eventually


def promtool(*args, **options):
    result = subprocess.run([_find_promtool(), *args], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def _find_promtool():
    """conda-forge's Prometheus comes without it, so Debian's is unpacked into the cache: no root, and no service."""
    cached = platformdirs.user_cache_path("bulkhead") / "programs" / "promtool"
    if found := shutil.which("promtool") or (cached.exists() and cached):
        return found
    if not shutil.which("apt-get"):
        pytest.skip("promtool is not on the PATH, and there is no apt-get to fetch it with")
    cached.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
        (Path(scratch) / "lists" / "partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}"]
        subprocess.run([*apt, "update"], check=True)
        # It has a package of its own from Debian 13 on.
        if subprocess.run([*apt, "download", "promtool"], cwd=scratch).returncode:
            subprocess.run([*apt, "download", "prometheus"], cwd=scratch, check=True)
        subprocess.run(["dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), "."], cwd=scratch, check=True)
        (Path(scratch) / "usr" / "bin" / "promtool").replace(cached)
    return cached


class Server(Prometheus):
    def __init__(self, url, config):
        super().__init__(url)
        self.url, self._config = url, config

    def now(self, expression):
        return self.query(expression, round(time.time() * 1000))

    def summaries(self):
        """Of the alerts that are pending or firing."""
        alerts = requests.get(f"{self.url}/api/v1/alerts", timeout=30).json()["data"]["alerts"]
        return [each["annotations"]["summary"] for each in alerts]

    def scrape(self, *operators, rules=(), alertmanager=None):
        """Every half second. The targets have a namespace label, as a pod's has, which clashes with the teams'."""
        targets = [each.metrics_url.split("/")[2] for each in operators]
        job = {
            "job_name": "bulkhead",
            "static_configs": [{"targets": targets, "labels": {"namespace": "bulkhead-system"}}],
        }
        every = {"scrape_interval": "500ms", "evaluation_interval": "1s"}
        config = {"global": every, "scrape_configs": [job], "rule_files": list(map(str, rules))}
        if alertmanager:
            config["alerting"] = {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]}
        self._config.write_text(json.dumps(config))
        requests.post(f"{self.url}/-/reload", timeout=30).raise_for_status()
        eventually(lambda: len(self.now("up == 1")) == len(targets), "the first scrapes")


@contextlib.contextmanager
def serve(folder, history=None, program=None):
    """`history` is OpenMetrics text with timestamps, which the server starts out with."""
    if history:
        (folder / "history.txt").write_text(history)
        promtool(
            "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=2000h", "history.txt", "data", cwd=folder
        )
    (config := folder / "config.json").write_text("{}")
    program = program or programs.install("prometheus=2.34.0") / "prometheus"
    flags = ("--web.enable-lifecycle", "--storage.tsdb.retention.time=100y", "--storage.tsdb.path=data")
    with _running(folder, program, f"--config.file={config}", *flags) as address:
        yield Server(f"http://{address}", config)


def align_ranges(monkeypatch):
    """Stand in for Thanos's query frontend, which moves a range's start and end back to multiples of its step."""
    get = Prometheus._get

    def aligned(self, endpoint, parameters):
        if endpoint == "query_range":
            start, end, step = (Decimal(parameters[name]) for name in ("start", "end", "step"))
            parameters = {**parameters, "start": str(start - start % step), "end": str(end - end % step)}
        return get(self, endpoint, parameters)

    monkeypatch.setattr(Prometheus, "_get", aligned)


def installed(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed. .ci/run installs Debian's")


def alertmanager(folder, config):
    """Gives its address. The empty cluster address turns off gossip, which would listen beyond loopback."""
    (folder / "alertmanager.json").write_text(json.dumps(config))
    flags = ("--config.file=alertmanager.json", "--cluster.listen-address=", "--storage.path=alerts")
    return _running(folder, installed("prometheus-alertmanager"), *flags)


@contextlib.contextmanager
def _running(folder, program, *flags):
    address, log = f"{LOOPBACK}:{free_port()}", folder / f"{Path(program).name}.log"
    command = [program, f"--web.listen-address={address}", *flags]
    with log.open("w") as file, subprocess.Popen(command, cwd=folder, stderr=file) as process:
        try:
            eventually(lambda: process.poll() is not None or _is_ready(address), f"the start of {program}")
            assert process.poll() is None, log.read_text()
            yield address
        finally:
            process.kill()


def _is_ready(address):
    with contextlib.suppress(requests.RequestException):
        return requests.get(f"http://{address}/-/ready", timeout=2).ok
