"""A gateway that reads from the model hubs for a job that has no network of its own, and passes on no write."""

import contextlib
import json
import re
import socket
import socketserver
import threading
from collections.abc import Iterable, Iterator, Mapping
from http.server import BaseHTTPRequestHandler
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from rocm_doctor.attempts.containment import hub_rules
from rocm_doctor.core.machine.hub_settings import NO_TELEMETRY
from rocm_doctor.core.redaction import hide_secrets
from rocm_doctor.environment.network import MOST_REDIRECTS, Network
from rocm_doctor.in_target.observer.withholding.hub_routes import (
    SETTINGS_VARIABLE,
    UNREACHABLE_HEADER,
    origin,
    through_gateway,
)

if TYPE_CHECKING:
    from httpx2 import Client, Response

PORT = 18471  # Below the ports that Linux hands out, and none that a launcher uses.

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
# A host that never answers is given up before the client's own 10 seconds. Otherwise the client's patience counts.
_PATIENCE = {"UV_HTTP_CONNECT_TIMEOUT": "8", "UV_HTTP_TIMEOUT": "900"}
_FOR_ANY_HOST = ("accept", "accept-encoding", "range", "if-range", "if-none-match", "user-agent")
_FOR_THE_HUB = (*_FOR_ANY_HOST, "authorization", "cookie", "content-type", "snapshot-identifier", "x-request-id")
_OF_THE_FILE = ("x-repo-commit", "x-linked-etag", "x-linked-size")  # The hub sends these with its redirect.
_NOT_PASSED_BACK = ("connection", "keep-alive", "transfer-encoding", "location", "alt-svc", "x-xet-")

Headers = Iterable[tuple[str, str]]


def gateway_variables(env: Mapping[str, str], port: int = PORT) -> dict[str, str | None]:
    """The variables that lead a job to the gateway; None unsets one.

    Each observed Python finds the way by `hub_routes`. An endpoint that the user has set is rewritten for other
    programs. One that is unset stays so, since a script may give it a default of its own.
    """
    gateway = f"http://127.0.0.1:{port}"
    endpoints = {name: env[name] for name in hub_rules.ENDPOINT_VARIABLES if env.get(name)}
    return {
        **dict.fromkeys(_PROXY_VARIABLES),
        **{name: through_gateway(hub_rules.with_scheme(address), gateway) for name, address in endpoints.items()},
        SETTINGS_VARIABLE: json.dumps({"gateway": gateway, "hubs": hub_rules.hubs(env), "endpoints": endpoints}),
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_ENABLE_HF_TRANSFER": None,
        **NO_TELEMETRY,
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    }


@contextlib.contextmanager
def serving(listener: socket.socket, env: Mapping[str, str]) -> Iterator[list[str]]:
    """Serve on a listening socket, which stays the caller's. The list gains each request that was refused or unmet."""
    gateway = _Gateway(listener, env)
    threading.Thread(target=gateway.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield gateway.unmet
    finally:
        gateway.shutdown()
        for client in list(gateway.clients.values()):
            client.close()


class _Gateway(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listener: socket.socket, env: Mapping[str, str]) -> None:
        socketserver.BaseServer.__init__(self, listener.getsockname(), _Relay)
        self.socket, self.hubs = listener, hub_rules.hubs(env)
        self.unmet: list[str] = []
        self.clients: dict[str, Client] = {}
        bundle = env.get("SSL_CERT_FILE") or env.get("REQUESTS_CA_BUNDLE") or env.get("CURL_CA_BUNDLE", "")
        self._network = Network({**env, **_PATIENCE, "SSL_CERT_FILE": bundle, "UV_INSECURE_HOST": ""})
        self._lock = threading.Lock()

    def client(self, url: str) -> "Client":
        with self._lock:
            if origin(url) not in self.clients:
                self.clients[origin(url)] = self._network.client(url)
            return self.clients[origin(url)]

    def note(self, method: str, url: str, reason: str) -> str:
        """Record a request that went unmet, without its query or login, and return that description."""
        description = f"{method} {origin(url)}{hide_secrets(urlsplit(url).path)[:120]}: {reason}"
        with self._lock:
            if description not in self.unmet:
                self.unmet.append(description)
        return description

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Stay silent when either side hangs up. The job sees its connection end, and resumes as it would alone."""


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Gateway

    def relay(self) -> None:
        url = self.path[1:].replace("/", "://", 1)
        size = self.headers.get("content-length", "0")
        is_bounded = size.isdecimal() and int(size) <= hub_rules.MOST_BODY_BYTES
        body = self.rfile.read(int(size)) if is_bounded and "transfer-encoding" not in self.headers else None
        self.close_connection |= body is None
        treatment = hub_rules.treatment(self.command, url)
        if origin(url) not in self.server.hubs:
            self._refuse(url, "not a model hub")
        elif treatment == "drop":
            self._answer(200, [("content-type", "application/json")], b"{}")
        elif treatment == "refuse" or body is None:
            self._refuse(url, "a rehearsal only reads from a hub")
        else:
            self._forward(url, body if self.command == "POST" else b"")

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing: an address may hold a secret."""

    def _refuse(self, url: str, reason: str) -> None:
        self._answer(403, [("x-error-message", ascii(self.server.note(self.command, url, reason))[1:-1])])

    def _forward(self, url: str, body: bytes) -> None:
        hub, of_the_file = origin(url), dict[str, str]()
        for _hop in range(MOST_REDIRECTS):
            try:
                response = self._ask(url, body, _FOR_THE_HUB if origin(url) == hub else _FOR_ANY_HOST)
            except Exception as error:  # Its text may hold a proxy's login or a signed address.
                cause = "certificate" if "certificate" in str(error).lower() else type(error).__name__
                description = self.server.note(self.command, url, f"could not be reached ({cause})")
                return self._answer(502, [(UNREACHABLE_HEADER, ascii(description)[1:-1])])
            with contextlib.closing(response):
                if origin(url) in self.server.hubs:
                    of_the_file |= {name: response.headers[name] for name in _OF_THE_FILE if name in response.headers}
                if not response.next_request:
                    return self._pass_back(response, of_the_file, from_hub=origin(url) == hub)
            if self.command == "HEAD" and len(of_the_file) == len(_OF_THE_FILE):
                # The client needs no more, and an address that is signed for GET may refuse HEAD.
                size, etag = of_the_file["x-linked-size"], of_the_file["x-linked-etag"]
                return self._begin(200, [*of_the_file.items(), ("content-length", size), ("etag", etag)])
            url = str(response.next_request.url)
            if not self._may_follow(hub, url):
                break
        return self._refuse(url, "a redirect that is not followed")

    def _may_follow(self, hub: str, url: str) -> bool:
        if origin(url) in self.server.hubs:
            return hub_rules.treatment(self.command, url) == "forward"
        return self.command != "POST" and urlsplit(url).scheme in ("https", urlsplit(hub).scheme)

    def _ask(self, url: str, body: bytes, names: Iterable[str]) -> "Response":
        headers = {"accept-encoding": "identity"} | {name: self.headers[name] for name in names if name in self.headers}
        client = self.server.client(url)
        return client.send(client.build_request(self.command, url, headers=headers, content=body or None), stream=True)

    def _pass_back(self, response: "Response", of_the_file: Mapping[str, str], *, from_hub: bool) -> None:
        left_out = (*_NOT_PASSED_BACK, *of_the_file, *(() if from_hub else ("set-cookie",)))
        headers = [
            (name, self._links(value) if name == "link" else value)
            for name, value in ((n.decode().lower(), v.decode("latin-1")) for n, v in response.headers.raw)
            if not name.startswith(left_out)
        ]
        has_body = self.command != "HEAD" and response.status_code not in (204, 304)
        in_chunks = has_body and "content-length" not in response.headers  # So that a cut answer is seen as cut.
        framing = [("transfer-encoding", "chunked")] if in_chunks else []
        self._begin(response.status_code, [*headers, *of_the_file.items(), *framing])
        for piece in filter(None, response.iter_raw()):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if in_chunks else piece)
        if in_chunks:
            self.wfile.write(b"0\r\n\r\n")

    def _links(self, header: str) -> str:
        """Lead the links to a hub's further pages through the gateway."""
        gateway = f"http://127.0.0.1:{self.connection.getsockname()[1]}"
        return re.sub(
            r"<([^>]+)>",
            lambda link: f"<{through_gateway(link[1], gateway)}>" if origin(link[1]) in self.server.hubs else link[0],
            header,
        )

    def _begin(self, status: int, headers: Headers) -> None:
        self.send_response_only(status)
        for name, value in (*headers, *([("connection", "close")] if self.close_connection else [])):
            self.send_header(name, value)
        self.end_headers()

    def _answer(self, status: int, headers: Headers, body: bytes = b"") -> None:
        self._begin(status, [*headers, ("content-length", str(len(body)))])
        if self.command != "HEAD":
            self.wfile.write(body)
