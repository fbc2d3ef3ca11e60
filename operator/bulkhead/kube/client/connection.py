"""How to reach one API server: its address, proxy, TLS settings and the current credential.

The client and kopf both connect through one `Connection`, so they cannot disagree on any of these.
"""

import ssl
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies

import urllib3

from bulkhead.errors import BulkheadError
from bulkhead.kube.client.credentials import Source
from bulkhead.kube.client.errors import ApiError

Headers = Sequence[tuple[str, str]]

_POOL_SIZE = 40


def proxy_for(server: str) -> str | None:
    """The proxy that the environment gives for a server. As in Go, loopback is never proxied."""
    url, proxies = urlsplit(server), getproxies()
    with suppress(ValueError):
        if url.hostname == "localhost" or ip_address(url.hostname or "").is_loopback:
            return None
    if not (proxy := proxies.get(url.scheme)):
        return None
    from kubernetes.client.rest import should_bypass_proxies  # slow to import, and seldom needed

    if should_bypass_proxies(server, proxies.get("no", "")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@dataclass(frozen=True, slots=True)
class Configuration:
    """An API server's address, and how its certificate is checked. With no authority, the system's are trusted."""

    host: str
    authority_file: str | None = None
    authority_pem: str | None = None
    verify: bool = True
    server_name: str | None = None


class Connection:
    """The settings and pooled connections for one API server and user. It is safe to share between threads."""

    def __init__(
        self,
        configuration: Configuration,
        source: Source,
        proxy: str | None,
        namespace: str,
        impersonation: Headers = (),
    ) -> None:
        self.configuration, self.proxy, self.namespace = configuration, proxy, namespace
        self.impersonation = impersonation
        self.server_name = configuration.server_name
        self._source, self._lock = source, threading.Lock()
        self._credential, self._rejected = source(), False
        self._open_pool()

    def authorization(self) -> Headers:
        """The credential is kept until it expires or is rejected, so a plugin runs once for many requests."""
        with self._lock:
            if self._rejected or time.time() >= self._credential.expires_at:
                before, self._credential, self._rejected = self._credential, self._source(), False
                if self._credential.certificate != before.certificate:
                    self._open_pool()
            return [("Authorization", self._credential.authorization)] if self._credential.authorization else []

    def reject_credential(self) -> None:
        """The server answered 401, so the next request gets a new credential."""
        self._rejected = True

    def unreachable(self, error: BaseException) -> ApiError:
        """The error for a request that got no answer, which tells a TLS fault from a network fault."""
        host, causes = self.configuration.host, [error]
        while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
            causes.append(cause)
        if untrusted := next((each for each in causes if isinstance(each, ssl.SSLCertVerificationError)), None):
            reason = getattr(untrusted, "verify_message", str(untrusted)).rstrip(".")
            advice = "Check the kubeconfig's certificate-authority and tls-server-name."
            return ApiError(0, f"the certificate of {host} is not trusted: {reason}. {advice}")
        reason = str(error.__cause__ or error) or "timed out"
        if self.proxy:
            through = urlsplit(self.proxy).netloc.rpartition("@")[2]
            advice = "Check HTTPS_PROXY, NO_PROXY and the kubeconfig's proxy-url."
            return ApiError(0, f"no answer from {host} through the proxy {through}: {reason}. {advice}")
        return ApiError(0, f"no answer from {host}: {reason}. Is the cluster up, and the context right?")

    def _open_pool(self) -> None:
        self.tls = self._tls_context()
        settings: dict[str, Any] = {"maxsize": _POOL_SIZE, "retries": False}
        if self.configuration.host.startswith("https"):
            settings |= {"ssl_context": self.tls, "cert_reqs": self.tls.verify_mode}
            settings |= {"server_hostname": self.server_name}
        self.pool = _proxy_manager(self.proxy, settings) if self.proxy else urllib3.PoolManager(**settings)

    def _tls_context(self) -> ssl.SSLContext:
        configuration = self.configuration
        context = ssl.create_default_context(cafile=configuration.authority_file, cadata=configuration.authority_pem)
        # Python 3.13 turns on RFC 5280's strict checks. Go has none, and older EKS and GKE authorities fail them.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if not configuration.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        if self._credential.certificate:
            with tempfile.TemporaryDirectory() as directory:  # `ssl` loads a certificate only from a file
                (file := Path(directory) / "client.pem").write_text(self._credential.certificate)
                context.load_cert_chain(file)
        return context


def _proxy_manager(proxy: str, settings: dict[str, Any]) -> urllib3.PoolManager:
    if proxy.startswith("socks"):
        try:
            from urllib3.contrib.socks import SOCKSProxyManager
        except ImportError as error:
            raise BulkheadError("a SOCKS proxy needs PySocks. Install it: pip install pysocks") from error
        return SOCKSProxyManager(proxy, **settings)
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=unquote(login)) if login else None
    return urllib3.ProxyManager(proxy, proxy_headers=headers, **settings)
