"""A mutating webhook on loopback, such as a platform team's that sets every pod's tolerations."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from bulkhead.sandbox.credentials import write_certificates


@contextmanager
def replacing_tolerations(cluster, directory, tolerations, **options):
    patch = json.dumps([{"op": "add", "path": "/spec/tolerations", "value": tolerations}]).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            answer = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review | {"response": answer | {"patch": _encoded(patch)}}).encode())

    write_certificates(directory, "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "tls.crt", directory / "tls.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        webhook = {
            "name": "tolerations.example.com",
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": _encoded((directory / "ca.crt").read_bytes()),
            },
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
        cluster.client.request("POST", path, {"metadata": {"name": "tolerations"}, "webhooks": [webhook | options]})
        try:
            yield
        finally:
            cluster.client.request("DELETE", f"{path}/tolerations")
            server.shutdown()


def _encoded(data):
    return base64.b64encode(data).decode()
