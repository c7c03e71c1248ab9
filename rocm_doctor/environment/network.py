"""Make a request as uv would: with its time-out, retries, proxy, certificates, trusted hosts and logins."""

import contextlib
import ipaddress
import logging
import os
import ssl
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from httpx2 import Response
    from unearth.fetchers import PyPIClient

MOST_REDIRECTS = 10
_UV_DEFAULTS = {"UV_HTTP_TIMEOUT": 30, "UV_HTTP_CONNECT_TIMEOUT": 10, "UV_HTTP_RETRIES": 3}

logging.getLogger("unearth").addHandler(logging.NullHandler())  # It would print URLs, which may hold a token.


@dataclass(frozen=True)
class Network:
    variables: Mapping[str, str]  # Those that uv is given.
    logins: Sequence[str] = ()  # URLs with a login, which serves for their host.

    def request(self, method: str, url: str, headers: Mapping[str, str] | None = None) -> "Response":
        """Return the last answer, whatever its status. Raise ConnectionError, with the reason, if there is none."""
        for attempt in range(self._number("UV_HTTP_RETRIES")):
            try:
                response = self._follow(method, url, headers)
                if response.status_code not in (408, 429) and not response.is_server_error:
                    return response
            except ConnectionError as error:
                if "certificate" in str(error).lower():
                    raise
            time.sleep(min(0.1 * 2**attempt, 10))
        return self._follow(method, url, headers)

    def _follow(self, method: str, url: str, headers: Mapping[str, str] | None) -> "Response":
        """Follow redirects one by one, since each host has its own proxy and trust."""
        logins = [url, *self.logins]
        try:
            for _hop in range(MOST_REDIRECTS):
                with self.client(url, logins) as client:
                    response = client.request(method, url, headers=headers)
                if not response.next_request:
                    break
                url = str(response.next_request.url)
        except Exception as error:
            raise ConnectionError(f"{type(error).__name__}: {error}") from error
        return response

    def client(self, url: str, logins: Sequence[str] = ()) -> "PyPIClient":
        """Make a client with the proxy and trust of a URL's host. Without logins it does not look for any."""
        from unearth.auth import MultiDomainBasicAuth
        from unearth.fetchers import PyPIClient

        scheme, seconds = urlsplit(url).scheme, self._number("UV_HTTP_TIMEOUT")
        usable = [login for login in logins if urlsplit(login).username and urlsplit(login).scheme == scheme]
        return PyPIClient(
            verify=scheme == "https" and self._tls(url),
            proxy=self._proxy(url),
            trust_env=False,
            timeout=(self._number("UV_HTTP_CONNECT_TIMEOUT"), seconds, seconds, seconds),
            auth=MultiDomainBasicAuth(prompting=False, index_urls=usable) if logins else None,
        )

    def _number(self, name: str) -> int:
        given = self.variables.get(name, "")
        return int(given) if given.isdecimal() else _UV_DEFAULTS[name]

    def _tls(self, url: str) -> ssl.SSLContext | bool:
        file, folder, own = (
            self.variables.get(name) or None for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "SSL_CLIENT_CERT")
        )
        context = ssl.create_default_context(cafile=file if file and os.path.isfile(file) else None, capath=folder)
        if self._is_trusted(url):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif not (file or folder or own):
            return True  # The library finds the system's store also where OpenSSL does not.
        if own:
            context.load_cert_chain(own)
        return context

    def _is_trusted(self, url: str) -> bool:
        parts = urlsplit(url)
        trusted = {host.rpartition("://")[2].rstrip("/") for host in self.variables.get("UV_INSECURE_HOST", "").split()}
        return not trusted.isdisjoint(("*", parts.hostname, f"{parts.hostname}:{parts.port or 443}"))

    def _proxy(self, url: str) -> str | None:
        parts = urlsplit(url)
        proxy = self._either_case(f"{parts.scheme}_proxy") or self._either_case("all_proxy")
        spared = (entry.strip() for entry in self._either_case("no_proxy").split(","))
        if not proxy or not parts.hostname or any(_covers(entry, parts.hostname) for entry in spared if entry):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    def _either_case(self, name: str) -> str:
        return self.variables.get(name.upper()) or self.variables.get(name, "")


def _covers(entry: str, host: str) -> bool:
    """Whether an entry of NO_PROXY stands for this host."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    return entry == "*" or f".{host}".endswith("." + entry.lower().lstrip("."))
