"""Kubeconfigs, credentials, proxies, TLS and Retry-After, against small servers on loopback."""

import json
import os
import ssl
import sys
import tempfile
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bulkhead.errors import BulkheadError
from bulkhead.kube.client import kubeconfig
from bulkhead.kube.client import rest as client_module
from bulkhead.kube.client.connection import proxy_for
from bulkhead.kube.client.rest import ApiError, Client

API_TEST = x509.DNSName("api.test")


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "POD_NAMESPACE", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def pod(monkeypatch, tmp_path):
    """A pod's environment, with a made-up ServiceAccount."""
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    (tmp_path / "token").write_text("own")
    (tmp_path / "namespace").write_text("ci")
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_CERT_FILENAME", str(old_authority(tmp_path)))
    monkeypatch.setattr(kubeconfig, "POD_NAMESPACE_FILE", tmp_path / "namespace")


@pytest.fixture
def serve():
    """Starts a server that gives its `answers` in turn and then 200, and keeps each request that it has `seen`."""
    servers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.seen.append(self)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.certificate = getattr(self.connection, "getpeercert", dict)()
            status, headers, body = self.server.answers.pop(0) if self.server.answers else (200, {}, {})
            self.send_response(status)
            for each in headers.items():
                self.send_header(*each)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    def start(*answers, tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.answers, server.seen = list(answers), []
        server.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def write(path, server="http://127.0.0.1:1", user=None, cluster=None):
    name = path.name
    config = {
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": server, **(cluster or {})}}],
        "users": [{"name": name, "user": user or {"token": name}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": name}}],
    }
    path.write_text(yaml.safe_dump(config))
    return path


def plugin(directory, **status):
    """A credential plugin beside the kubeconfig. It counts its runs in a file, and its token is that count."""
    script = directory / "plugin"
    script.write_text(
        f"#!{sys.executable} -S\nimport json\nruns = open({str(directory / 'runs')!r}, 'a')\nruns.write('x')\n"
        f"print(json.dumps({{'status': {{'token': str(runs.tell()), **{status!r}}}}}))\n"
    )
    script.chmod(0o700)
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin"}}


def old_authority(directory, host=API_TEST):
    """An authority as EKS and GKE once made them, with no key identifiers, and a certificate for api.test."""
    now, authority = datetime.now(UTC), ec.generate_private_key(ec.SECP256R1())
    for name, key in (("ca", authority), ("tls", ec.generate_private_key(ec.SECP256R1()))):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("ca", name))
        certificate = (
            x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
            .add_extension(x509.BasicConstraints(key is authority, None), critical=True)
            .add_extension(x509.SubjectAlternativeName([host]), critical=False)
            .sign(authority, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        (directory / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
        (directory / f"{name}.key").write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
    return directory / "ca.crt"


@pytest.mark.usefixtures("pod")
def test_a_pod_uses_its_own_cluster_only_when_nothing_names_another(monkeypatch, tmp_path):
    own = Client.connect()
    assert (own.configuration.host, own.namespace) == ("https://127.0.0.1:1", "ci")
    with pytest.raises(BulkheadError, match="no such file"):
        Client.connect(context="b")

    (tmp_path / "empty").touch()
    files = [tmp_path / "missing", tmp_path / "empty", write(tmp_path / "a"), write(tmp_path / "b")]
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, files)))
    assert Client.connect().namespace == "a"
    assert Client.connect(context="b").namespace == "b"
    with pytest.raises(BulkheadError, match=r"no context named 'c'\. Its contexts: a, b"):
        Client.connect(context="c")

    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "missing"))
    with pytest.raises(BulkheadError, match="no such file"):
        Client.connect()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_context_can_be_chosen_in_a_file_that_has_no_current_one(tmp_path, encoding):
    path = write(tmp_path / "a:b")
    path.write_text(path.read_text().replace("current-context", "#"), encoding, newline="\r\n")
    assert Client.connect(path, "a:b").namespace == "a:b"
    with pytest.raises(BulkheadError, match="no current-context"):
        Client.connect(path)


SAVED_AS = {
    "JSON with tabs": lambda text: json.dumps(yaml.safe_load(text), indent="\t"),
    "a tab at the end of a line": lambda text: text.replace("./plugin", "./plugin\t"),
    "a separator at the end": lambda text: text + "---\n",
    "a second document": lambda text: text + "---\ncurrent-context: other\n",
    "a date for a name": lambda text: text.replace(": config", ": 2026-01-01"),
    "a date for an argument": lambda text: text.replace("command:", "args: [2026-01-01]\n      command:"),
    "a variable with no value": lambda text: text.replace("command:", "env: [{name: AWS_PROFILE}]\n      command:"),
    "empty fields": lambda text: text.replace("command:", "interactiveMode: ''\n      installHint:\n      command:"),
}


@pytest.mark.parametrize("change", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_that_kubectl_reads_is_read(tmp_path, change):
    path = write(tmp_path / "config", user=plugin(tmp_path))
    path.write_text(change(path.read_text()))
    assert ("Authorization", "Bearer 1") in Client.connect(path).headers()


@pytest.mark.parametrize(
    ("user", "message"),
    [
        ({"exec": {"apiVersion": "v1", "command": "./absent", "installHint": "Get it."}}, "cannot be run.*Get it"),
        ({"exec": {"apiVersion": "v1", "command": "false"}}, "exited with 1"),
        ({"exec": {"apiVersion": "v1", "command": "true"}}, "did not print an ExecCredential"),
        ({"exec": {"command": "true"}}, "apiVersion: Field required"),
        ({"auth-provider": {"name": "azure"}}, "auth-provider"),
        ({"tokenFile": os.devnull}, "tokenFile .* is empty"),
        ({"tokenFile": "absent"}, "cannot read .*absent: No such file"),
        ({"client-certificate": "absent"}, "does not exist: .*absent"),
        ({"as-groups": ["admins"]}, "without `as`"),
        ({"client-certificate-data": "bm90IFBFTQ=="}, "not valid PEM"),
        ({"auth-provider": {"name": "oidc"}}, "no usable id-token"),
    ],
)
def test_a_user_that_cannot_be_used_is_an_error_and_never_anonymous(tmp_path, user, message):
    with pytest.raises(BulkheadError, match=message):
        Client.connect(write(tmp_path / "a", "https://127.0.0.1:1", user))


@pytest.mark.parametrize("text", ["secret", "users: secret", "users: [{user: secret}]", "a: b\n token: secret: ["])
def test_a_broken_file_is_named_and_not_quoted(tmp_path, text):
    (tmp_path / "a").write_text(text)
    with pytest.raises(BulkheadError, match="cannot use the kubeconfig") as caught:
        Client.connect(tmp_path / "a")
    assert "secret" not in str(caught.value)


def test_the_kubeconfig_impersonates_and_the_flag_overrides_it(tmp_path, serve):
    server = serve()
    (tmp_path / "token").write_text("from-file\n")
    user = {"tokenFile": "token", "as": "ann", "as-groups": ["x", "y"], "as-uid": "7", "as-user-extra": {"a/b": ["c"]}}
    client = Client.connect(write(tmp_path / "a", server.url, user))
    client.request("GET", "/")
    client.acting_as("bob").request("GET", "/")

    first, second = (each.headers for each in server.seen)
    assert first["Authorization"] == "Bearer from-file"
    assert [first[f"Impersonate-{each}"] for each in ("User", "Uid", "Extra-a%2Fb")] == ["ann", "7", "c"]
    assert first.get_all("Impersonate-Group") == ["x", "y"]
    assert second.get_all("Impersonate-User") == ["bob"]


@pytest.mark.parametrize(("life", "tokens"), [(120, "1112"), (-1, "2345")])
def test_a_plugin_runs_again_only_when_its_token_expires_or_is_rejected(tmp_path, serve, life, tokens):
    server = serve((200, {}, {}), (200, {}, {}), (401, {}, {"message": "Unauthorized"}))
    user = plugin(tmp_path, expirationTimestamp=(datetime.now(UTC) + timedelta(seconds=life)).isoformat())
    client = Client.connect(write(tmp_path / "a", server.url, user))
    client.request("GET", "/")
    client.acting_as("bob").request("GET", "/")
    with pytest.raises(ApiError, match="Unauthorized"):
        client.request("GET", "/")
    client.request("GET", "/")
    assert "".join(each.headers["Authorization"][-1] for each in server.seen) == tokens


def test_retry_after_is_waited_out_ten_times_but_not_for_a_disruption_budget(tmp_path, serve, monkeypatch):
    waits = []
    monkeypatch.setattr(client_module.time, "sleep", waits.append)
    busy = 429, {"Retry-After": "2"}, {"message": "too many requests"}
    server = serve(busy, (503, {"Retry-After": "1"}, {}))
    client = Client.connect(write(tmp_path / "a", server.url))
    assert client.request("GET", "/") == {}
    assert waits == [2, 1]

    budget = 429, {"Retry-After": "10"}, {"message": "no", "details": {"causes": [{"reason": "DisruptionBudget"}]}}
    for answers in ([busy] * 11, [budget], [(429, {}, {})], [(429, {"Retry-After": "86400"}, {})]):
        server.answers, server.seen = list(answers), []
        with pytest.raises(ApiError):
            client.request("GET", "/")
        assert len(server.seen) == len(answers)


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("https://api.test", "", True),
        ("https://api.test", "other.test, .test", False),
        ("https://10.96.0.1:443", "10.96.0.0/12", False),
        ("https://[fd00::1]:443", "fd00::/108", False),
        ("https://127.0.0.1:6443", "", False),
        ("http://api.test", "", False),
    ],
)
def test_the_environments_proxy_is_chosen_as_go_does(monkeypatch, server, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(server) == ("http://proxy.test:3128" if proxied else None)


def test_a_kubeconfigs_proxy_wins_over_no_proxy_and_gets_its_password(tmp_path, serve, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    server, proxy = serve(), serve()
    cluster = {"proxy-url": proxy.url.replace("//", "//ann:p%40ss@")}
    Client.connect(write(tmp_path / "a", server.url, cluster=cluster)).request("GET", "/version")
    assert not server.seen
    assert proxy.seen[0].headers["Proxy-Authorization"] == "Basic YW5uOnBAc3M="


def test_an_older_authority_is_trusted_and_a_wrong_certificate_is_not_blamed_on_the_network(
    tmp_path, serve, monkeypatch
):
    def as_in_python_3_13(*args, make=ssl.create_default_context, **kwargs):
        context = make(*args, **kwargs)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    server = serve(tls=serving_tls(tmp_path))
    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    pair = {"clientCertificateData": "tls.crt", "clientKeyData": "tls.key"}
    user = plugin(tmp_path, **{field: (tmp_path / name).read_text() for field, name in pair.items()})

    def get(**cluster):
        cluster = {key.replace("_", "-"): value for key, value in cluster.items()}
        return Client.connect(write(tmp_path / "a", server.url, user, cluster)).request("GET", "/")

    assert get(certificate_authority="ca.crt", tls_server_name="api.test") == {}
    assert server.seen[0].certificate["subject"] == ((("commonName", "tls"),),)
    assert get(insecure_skip_tls_verify=True) == {}
    untrusted = (
        {"certificate_authority": "ca.crt"},
        {"tls_server_name": "api.test"},
        {"insecure_skip_tls_verify": "false"},
    )
    for cluster in untrusted:
        with pytest.raises(ApiError, match=r"certificate of .* is not trusted"):
            get(**cluster)


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({"token": "static"}, "Bearer static"),
        ({"token": "static", "tokenFile": "token"}, "Bearer newer"),
        ({"token": "static", "tokenFile": os.devnull}, "Bearer static"),
        ({"username": "a", "password": "b"}, "Basic YTpi"),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": "e30.e30.e30"}}}, "Bearer e30.e30.e30"),
    ],
)
def test_each_kind_of_static_credential_is_sent(tmp_path, user, header):
    (tmp_path / "token").write_text("newer\n")
    assert ("Authorization", header) in Client.connect(write(tmp_path / "a", user=user)).headers()


def serving_tls(directory, host=API_TEST):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=old_authority(directory, host))
    tls.load_cert_chain(directory / "tls.crt", directory / "tls.key")
    tls.verify_mode, tls.verify_flags = ssl.CERT_OPTIONAL, ssl.VERIFY_DEFAULT
    return tls


def test_contexts_that_share_a_key_connect_at_once_and_leave_it_on_no_disk(tmp_path, serve, monkeypatch):
    server = serve(tls=serving_tls(tmp_path))
    ca, certificate, key = (
        b64encode((tmp_path / name).read_bytes()).decode() for name in ("ca.crt", "tls.crt", "tls.key")
    )
    user = {"client-certificate-data": certificate, "client-key-data": key, **plugin(tmp_path)}
    path = write(tmp_path / "a", server.url, user, {"certificate-authority-data": ca, "tls-server-name": "api.test"})
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    with ThreadPoolExecutor(8) as threads:
        clients = list(threads.map(Client.connect, [path] * 32))
    assert not list(scratch.iterdir())
    assert clients[-1].request("GET", "/") == {}
    assert server.seen[0].certificate["subject"] == ((("commonName", "tls"),),)
    assert not (tmp_path / "runs").exists()


def test_a_rotated_token_and_authority_are_read_within_a_minute_and_a_missing_file_is_an_api_error(
    tmp_path, serve, monkeypatch
):
    server = serve(tls=serving_tls(tmp_path))
    authority = (tmp_path / "ca.crt").read_text()
    (token := tmp_path / "token").write_text("old")
    cluster = {"certificate-authority": str(old_authority(tmp_path)), "tls-server-name": "api.test"}
    client = Client.connect(write(tmp_path / "a", server.url, {"tokenFile": "token"}, cluster))
    with pytest.raises(ApiError, match="is not trusted"):
        client.request("GET", "/")

    token.unlink()
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(ApiError, match="cannot read"):
        client.request("GET", "/")
    token.write_text("new")
    (tmp_path / "ca.crt").write_text(f"# Főtanúsítvány\n{authority}", "utf-8")
    client.request("GET", "/")
    assert server.seen[0].headers["Authorization"] == "Bearer new"


def test_an_expired_id_token_is_refreshed_once_and_only_at_a_trusted_issuer(tmp_path, serve):
    issuer = serve(tls=serving_tls(tmp_path, x509.IPAddress(ip_address("127.0.0.1"))))
    tokens = {"access_token": "a", "id_token": "e30.e30.new", "refresh_token": "second"}
    issuer.answers = [(200, {}, {"token_endpoint": f"{issuer.url}/token"}), (200, {}, tokens)]
    expired = "e30." + urlsafe_b64encode(b'{"exp": 1}').decode().rstrip("=") + ".old"
    settings = {
        "id-token": expired,
        "refresh-token": "first",
        "client-id": "a",
        "client-secret": "b",
        "idp-issuer-url": issuer.url,
    }

    def connect():
        return Client.connect(write(tmp_path / "a", user={"auth-provider": {"name": "oidc", "config": settings}}))

    with pytest.raises(BulkheadError, match=r"(?s)cannot be refreshed.*certificate verify failed"):
        connect()
    assert not issuer.seen

    settings["idp-certificate-authority"] = str(tmp_path / "ca.crt")
    client = connect()
    client.connection.reject_credential()
    assert ("Authorization", "Bearer e30.e30.new") in client.headers()
    assert len(issuer.seen) == 2
