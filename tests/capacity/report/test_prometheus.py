"""What the client sends, and what it says when it gets no answer. Real answers are tested in e2e/test_report.py."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from bulkhead.capacity.report.prometheus import TOKEN_VARIABLE, Prometheus
from bulkhead.errors import BulkheadError


@pytest.fixture
def gateway():
    """A server that refuses every request, and keeps its headers."""

    class Refuse(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.seen = self.headers
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield server


def test_a_token_and_a_tenant_are_sent(gateway, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "made-up\n")
    with pytest.raises(BulkheadError, match=r"refused the request \(HTTP 401\)"):
        Prometheus(f"127.0.0.1:{gateway.server_port}", ["X-Scope-OrgID:finance"]).query("up", 0)
    assert (gateway.seen["Authorization"], gateway.seen["X-Scope-OrgID"]) == ("Bearer made-up", "finance")


def test_a_password_is_sent_and_never_repeated(gateway):
    with pytest.raises(BulkheadError) as refused:
        Prometheus(f"http://alice:made-up@127.0.0.1:{gateway.server_port}").query("up", 0)
    assert gateway.seen["Authorization"].startswith("Basic ")
    assert "made-up" not in str(refused.value)


@pytest.mark.parametrize("url", ["", "file:///tmp", "http://[", "http://localhost:9090/graph?g0.expr=up"])
def test_what_is_not_a_base_url(url):
    with pytest.raises(BulkheadError, match="base URL"):
        Prometheus(url)
