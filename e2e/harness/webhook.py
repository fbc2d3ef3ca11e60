"""Mutating webhooks on loopback, such as a platform team's that sets every pod's tolerations."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from bulkhead.sandbox.credentials import write_certificates


def replacing_tolerations(cluster, directory, tolerations, **options):
    patch = [{"op": "add", "path": "/spec/tolerations", "value": tolerations}]
    return mutating_pods(cluster, directory, "tolerations.example.com", lambda _: patch, **options)


@contextmanager
def mutating_pods(cluster, directory, name, patch_for, **options):
    """`patch_for` takes a new pod and returns a JSON Patch. It refuses the pod by raising ValueError.

    Yields a function that takes the webhook down, and leaves its configuration.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            try:
                patch = _encoded(json.dumps(patch_for(request["object"])).encode())
                answer = {"allowed": True, "patchType": "JSONPatch", "patch": patch}
            except ValueError as error:
                answer = {"allowed": False, "status": {"code": 403, "message": str(error)}}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review | {"response": answer | {"uid": request["uid"]}}).encode())

    write_certificates(directory, "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "tls.crt", directory / "tls.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        webhook = {
            "name": name,
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": _encoded((directory / "ca.crt").read_bytes()),
            },
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }

        def take_down():
            server.shutdown()
            server.server_close()

        path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
        cluster.client.request("POST", path, {"metadata": {"name": name}, "webhooks": [webhook | options]})
        try:
            yield take_down
        finally:
            cluster.client.request("DELETE", f"{path}/{name}")
            server.shutdown()


def _encoded(data):
    return base64.b64encode(data).decode()
