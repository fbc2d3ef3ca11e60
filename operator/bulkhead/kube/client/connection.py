"""How to reach one API server: its address, proxy, TLS settings and the current credential.

The client and kopf both connect through one `Connection`, so they cannot disagree on any of these.
"""

import ssl
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies

import urllib3
from kubernetes.client.rest import should_bypass_proxies

from bulkhead.errors import BulkheadError
from bulkhead.kube.client.errors import ApiError

Headers = Sequence[tuple[str, str]]

_POOL_SIZE = 40


def proxy_for(server: str) -> str | None:
    """The proxy that the environment gives for a server. As in Go, loopback is never proxied."""
    url, proxies = urlsplit(server), getproxies()
    with suppress(ValueError):
        if url.hostname == "localhost" or ip_address(url.hostname or "").is_loopback:
            return None
    if not (proxy := proxies.get(url.scheme)) or should_bypass_proxies(server, proxies.get("no", "")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class Configuration:
    """A `kubernetes.client.Configuration` with its files read. It holds until `expires_at`, by the wall clock."""

    def __init__(self, loaded: Any, expires_at: float) -> None:
        self.host: str = loaded.host
        self.server_name: str | None = loaded.tls_server_name
        self.authorization: str = (loaded.get_api_key_with_prefix("BearerToken") or "").strip()
        self.expires_at = expires_at
        self.certificates = [Path(file).read_bytes() for file in (loaded.ssl_ca_cert, loaded.cert_file) if file]
        self.tls = tls = ssl.create_default_context(cafile=loaded.ssl_ca_cert)
        # Python 3.13 turns on RFC 5280's strict checks. Go has none, and older EKS and GKE authorities fail them.
        tls.verify_flags = tls.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        if not loaded.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        if loaded.cert_file:
            tls.load_cert_chain(loaded.cert_file, loaded.key_file)


class Connection:
    """The settings and pooled connections for one API server and user. It is safe to share between threads."""

    def __init__(
        self, load: Callable[[], Configuration], namespace: str, proxy: str | None = None, impersonation: Headers = ()
    ) -> None:
        self._load, self._lock, self._rejected = load, threading.Lock(), False
        self.configuration, self.namespace, self.impersonation = load(), namespace, impersonation
        self.proxy = proxy or proxy_for(self.configuration.host)
        self._open_pool()

    def authorization(self) -> Headers:
        """The credential is kept until it expires or is rejected, so a plugin runs once for many requests."""
        with self._lock:
            if self._rejected or time.time() >= self.configuration.expires_at:
                before, self.configuration, self._rejected = self.configuration, self._load(), False
                if self.configuration.certificates != before.certificates:
                    self._open_pool()
            return [("Authorization", header)] if (header := self.configuration.authorization) else []

    def reject_credential(self) -> None:
        """The server answered 401, so the next request gets a new credential."""
        self._rejected = True

    def unreachable(self, error: BaseException) -> ApiError:
        """The error for a request that got no answer, which tells a TLS fault from a network fault."""
        host, causes = self.configuration.host, [error]
        while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
            causes.append(cause)
        if untrusted := next((cause for cause in causes if isinstance(cause, ssl.SSLCertVerificationError)), None):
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
        settings: dict[str, Any] = {"maxsize": _POOL_SIZE, "retries": False}
        if self.configuration.host.startswith("https"):
            tls, name = self.configuration.tls, self.configuration.server_name
            settings |= {"ssl_context": tls, "cert_reqs": tls.verify_mode, "server_hostname": name}
        self.pool = _proxy_manager(self.proxy, settings) if self.proxy else urllib3.PoolManager(**settings)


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
