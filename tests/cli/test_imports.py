import subprocess
import sys


def test_status_loads_no_slow_library():
    program = "import sys, bulkhead.cli.main, bulkhead.cli.status; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "bulkhead.kube.client.rest" in loaded
    assert not {"kubernetes.client.models.v1_pod", "kopf", "aiohttp", "numpy", "duckdb", "jinja2"}.intersection(loaded)
