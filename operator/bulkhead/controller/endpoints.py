"""What the operator serves: /metrics, and the health checks."""

import socket
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import NamedTuple

from prometheus_client import CollectorRegistry, MetricsHandler

from bulkhead.errors import BulkheadError


class Address(NamedTuple):
    """Where to listen. An empty host means every address, of IPv4 and IPv6 alike."""

    host: str
    port: int


class _Server(ThreadingHTTPServer):
    """An HTTP server of the address's own family. An IPv6 wildcard takes IPv4 too, as a Go server's does."""

    def __init__(self, address: Address, handler: type[BaseHTTPRequestHandler]) -> None:
        host = address.host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, address.port), handler)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        TCPServer.server_bind(self)  # HTTPServer's own waits for a reverse DNS lookup


def serve_metrics(address: Address, registry: CollectorRegistry) -> None:
    _serve(address, MetricsHandler.factory(registry), "metrics")


def serve_health(address: Address, checks: Mapping[str, Callable[[], str | None]]) -> None:
    """`checks` has a function for each path, which returns what is wrong."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            problem = checks[self.path]() if self.path in checks else "not found"
            self.send_response(404 if self.path not in checks else 503 if problem else 200)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{problem or 'ok'}\n".encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    _serve(address, Handler, "health")


def _serve(address: Address, handler: type[BaseHTTPRequestHandler], name: str) -> None:
    try:
        server = _Server(address, handler)
    except OSError as error:
        where = f"[{address.host}]" if ":" in address.host else address.host
        raise BulkheadError(
            f"cannot listen on {where}:{address.port}: {error.strerror}. Give --{name}-address another."
        ) from error
    threading.Thread(target=server.serve_forever, name=name, daemon=True).start()
