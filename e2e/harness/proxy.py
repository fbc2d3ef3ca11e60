"""A loopback proxy between the operator and the sandbox's API server, in which a test can make requests go wrong."""

import contextlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3
import yaml

from bulkhead.sandbox.processes import LOOPBACK


@dataclass(frozen=True)
class Request:
    method: str
    path: str

    @property
    def is_watch(self):
        return "watch=true" in self.path

    @property
    def is_write(self):
        """A real write, Events and the Lease aside."""
        return self.method != "GET" and not any(each in self.path for each in ("dryRun=", "/events", "/leases"))


class Fault(Exception):
    """Raised by a hook to answer with this status. 0 hangs up, and 410 on a watch is sent as the server sends it."""

    def __init__(self, status, body=None):
        self.status, self.body = status, body


class Proxy:
    def __init__(self, sandbox):
        self.before = self.after = lambda request: None
        """The hooks. `after` runs once the API server has answered, and before the operator hears of it."""
        self._watches = set()
        self._upstream = sandbox.client.configuration.host
        self._pool = urllib3.PoolManager(ssl_context=sandbox.client.configuration.tls, maxsize=40, retries=False)
        self._server = _Server((LOOPBACK, 0), type("Handler", (_Handler,), {"proxy": self}))
        config = yaml.safe_load(sandbox.operator_kubeconfig().read_text())
        self.url = f"http://{LOOPBACK}:{self._server.server_port}"
        config["clusters"][0]["cluster"] = {"server": self.url}
        path = sandbox.home.state / "proxied.kubeconfig"
        path.touch(0o600)
        path.write_text(yaml.safe_dump(config))
        self.flag = f"--kubeconfig={path}"
        """The operator's argument that sends it through here."""

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self.cut_watches()

    def cut_watches(self):
        for response in list(self._watches):
            with contextlib.suppress(OSError, ValueError, RuntimeError):
                response.shutdown()


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def relay(self):
        request, proxy = Request(self.command, self.path), self.proxy
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
        headers = {key: self.headers[key] for key in ("Authorization", "Content-Type", "Accept") if key in self.headers}
        try:
            proxy.before(request)
            url = proxy._upstream + self.path
            response = proxy._pool.request(self.command, url, body=body, headers=headers, preload_content=False)
            if request.is_watch and response.status == 200:
                self._stream(response)
            else:
                data = response.read()
                proxy.after(request)
                self._answer(response.status, data)
        except Fault as fault:
            status = {"kind": "Status", "apiVersion": "v1", "code": fault.status, "message": "an injected fault"}
            if fault.status == 410 and request.is_watch:
                self._answer(200, json.dumps({"type": "ERROR", "object": status}).encode() + b"\n")
            elif fault.status:
                self._answer(fault.status, json.dumps(fault.body or status).encode())
            else:
                self.close_connection = True
        except urllib3.exceptions.HTTPError:
            self.close_connection = True

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def _answer(self, status, data):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, response):
        self.proxy._watches.add(response)
        try:
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for chunk in response.stream():
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")
        finally:
            self.proxy._watches.discard(response)
            response.close()

    def log_message(self, *_):
        pass
