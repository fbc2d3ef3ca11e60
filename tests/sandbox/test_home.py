import json
import platform
import sys

import pytest

from bulkhead.errors import BulkheadError
from bulkhead.sandbox import programs
from bulkhead.sandbox.cluster import Sandbox
from bulkhead.sandbox.home import Home


def test_another_platform_is_pointed_to_kind(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(BulkheadError, match=r"aarch64.*kind"):
        Sandbox.start()


def test_versions():
    assert {programs.Release.chosen(version) for version in ("1.30", "v1.30", "1.30.3")} == {("1.30", "1.30.3")}
    with pytest.raises(BulkheadError, match=r"Choose one of 1\.30"):
        programs.Release.chosen("1.3")


def test_a_folder_of_programs_gives_its_own_version_and_what_is_wrong_with_it(tmp_path, monkeypatch):
    monkeypatch.setenv(programs.KUBERNETES_VARIABLE, str(tmp_path))
    server = tmp_path / "kube-apiserver"
    server.write_text("#!/bin/sh\necho Kubernetes v1.40.1-rc.0+abc\n")
    with pytest.raises(BulkheadError, match="has no kube-scheduler"):
        programs.Release.chosen()
    for name in ("kube-scheduler", "kube-controller-manager"):
        (tmp_path / name).touch()
    with pytest.raises(BulkheadError, match=r"cannot run .*Permission denied"):
        programs.Release.chosen()
    server.chmod(0o700)
    release = programs.Release.chosen()
    assert (release.version, release.minor, release.program(server.name)) == ("1.40.1", 40, server)
    assert release.program("etcd") == programs.kubernetes() / "etcd"
    assert programs.Release.chosen("1.30").minor == 30
    server.write_text("#!/bin/sh\necho Kubernetes v0.0.0-master\n")
    with pytest.raises(BulkheadError, match="names no version"):
        programs.Release.chosen()


def test_a_kubeconfig_that_is_not_a_sandboxs_survives(tmp_path):
    home = Home(tmp_path)
    home.kubeconfig.write_text("production")
    with pytest.raises(BulkheadError, match="left alone"):
        home.claim(temporary=False)
    assert not home.clear()
    assert home.kubeconfig.read_text() == "production"


def test_a_process_id_that_was_reused_is_not_signalled(tmp_path):
    home = Home(tmp_path)
    home.claim(temporary=False)
    ours, stale = home.process("ours"), home.process("stale")
    ours.start([sys.executable, "-c", "import time; time.sleep(30)"])
    record = json.loads(ours.record.read_text())
    stale.record.write_text(json.dumps(record | {"began": record["began"] - 60}))

    stale.kill()
    assert ours.running
    home.clear()
