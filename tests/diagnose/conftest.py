import json
import sys
from dataclasses import dataclass

import pytest
import yaml

from bulkhead.cli.main import main


@dataclass
class Answer:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def bulkhead(monkeypatch, capsys, tmp_path):
    """Runs the command in a scratch folder, where no cluster can be found."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["bulkhead", *map(str, args)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Answer(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def plan(bulkhead, tmp_path):
    """Plans files, as text or as objects, against a cluster of these objects."""

    def run(files, cluster, *flags, output="json"):
        (tmp_path / "pools.yaml").write_text(files if isinstance(files, str) else yaml.safe_dump_all(files))
        (tmp_path / "cluster.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": cluster}))
        return bulkhead("plan", "-f", "pools.yaml", "--snapshot", "cluster.json", "-o", output, *flags)

    return run
