import socket

import pytest
import urllib3
from prometheus_client import CollectorRegistry, Gauge

from bulkhead.cli.run import _address
from bulkhead.controller.endpoints import Address, serve_health, serve_metrics
from bulkhead.errors import BulkheadError
from bulkhead.sandbox import chart


def free_address(host):
    try:
        with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return Address(host, probe.getsockname()[1])
    except OSError:
        pytest.skip(f"this machine has no {host}")


@pytest.mark.parametrize(("host", "written"), [("127.0.0.1", "127.0.0.1"), ("::1", "[::1]")])
def test_health_and_metrics_are_served_on_either_family(host, written):
    registry = CollectorRegistry()
    Gauge("answer", "", registry=registry).set(42)
    serve_health(health := free_address(host), {"/healthz": lambda: None})
    serve_metrics(metrics := free_address(host), registry)

    assert urllib3.request("GET", f"http://{written}:{health.port}/healthz").data == b"ok\n"
    assert b"answer 42" in urllib3.request("GET", f"http://{written}:{metrics.port}/metrics").data
    with pytest.raises(BulkheadError, match="Give --health-address another"):
        serve_health(health, {"/healthz": lambda: None})


def test_the_chart_listens_on_every_address_of_the_pod():
    args = chart.operator_pod(chart.objects(chart.template()))["containers"][0]["args"]
    assert [_address(*each.split("=")) for each in args if "-address=" in each] == [("", 8080), ("", 8081)]
