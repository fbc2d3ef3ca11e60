"""What `hack/kind.py` does when a step goes wrong. Shell scripts stand in for kind and docker."""

import subprocess

import pytest
import yaml

from bulkhead.errors import BulkheadError
from hack import kind


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Installs the stand-ins, and returns the file in which kind's calls are kept."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(kind, "KUBECONFIG", tmp_path / "kubeconfig")

    def install(create, version="0.30.0"):
        cases = f"version) echo kind v{version} go1.24;; create) {create};; export) exit 9;;"
        scripts = {"kind": f'echo "$@" >> {tmp_path}/calls; case $1 in {cases} esac'}
        for name in ("kind", "docker", "helm", "kubectl"):
            (tmp_path / name).write_text(f"#!/bin/sh\n{scripts.get(name, '')}\n")
            (tmp_path / name).chmod(0o700)
        return tmp_path / "calls"

    return install


def verbs(calls):
    return [line.split()[0] for line in calls.read_text().splitlines()]


def test_a_failed_create_keeps_its_logs_and_its_own_error(programs):
    calls = programs(create="exit 3")
    with pytest.raises(subprocess.CalledProcessError) as caught:
        kind.main(["--node-image=mirror.example/node:v1.34.3"])
    assert caught.value.returncode == 3
    assert {"--retain", "--image=mirror.example/node:v1.34.3"} <= set(caught.value.cmd)
    assert verbs(calls) == ["version", "delete", "create", "export", "delete"]


def test_an_interrupted_create_leaves_no_nodes(programs, monkeypatch):
    def interrupted(*command, run=kind.run, **options):
        run(*command, **options)
        if "create" in command:
            raise KeyboardInterrupt

    calls = programs(create="true")
    monkeypatch.setattr(kind, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        kind.main([])
    assert verbs(calls)[-2:] == ["create", "delete"]


def test_an_old_kind_is_refused(programs):
    programs(create="true", version="0.26.0")
    with pytest.raises(BulkheadError, match=r"Install kind 0\.27 or later"):
        kind.main([])


@pytest.mark.parametrize(("tag", "gated"), [("v1.30.13", False), ("v1.34.0", True), ("v1.36.1", False)])
def test_the_feature_gate_is_set_only_where_it_is_needed(tag, gated):
    assert ("featureGates" in yaml.safe_load(kind.cluster_config(f"kindest/node:{tag}"))) is gated
