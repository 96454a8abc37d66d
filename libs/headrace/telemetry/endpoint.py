"""The health port: `/healthz`, `/readyz` and `/metrics`, on threads that no service loop holds."""

import contextlib
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from headrace.errors import ConfigurationError
from headrace.telemetry.health import Health

_TEXT = "text/plain; charset=utf-8"
_PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"


class Endpoint(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, host: str, port: int, health: Health) -> None:
        self.health = health
        self.scrape: Callable[[], bytes] = bytes
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise ConfigurationError(
                f"Cannot serve probes on port {port} of {host} ({error.strerror}): give each "
                "process its own HEADRACE_HEALTH_PORT, and check HEADRACE_HEALTH_HOST."
            ) from None

    @contextlib.contextmanager
    def serving(self) -> Iterator["Endpoint"]:
        threading.Thread(
            target=self.serve_forever, args=(0.2,), name="headrace-probes", daemon=True
        ).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # A prober that gave up waiting.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Endpoint
    timeout = 10

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/healthz":
                self._verdict(self.server.health.why_stuck())
            case "/readyz":
                self._verdict(self.server.health.why_unready())
            case "/metrics":
                self._answer(HTTPStatus.OK, self.server.scrape(), _PROMETHEUS)
            case _:
                self._answer(HTTPStatus.NOT_FOUND, b"Try /healthz, /readyz or /metrics.\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds, for ever."""

    def _verdict(self, problem: str | None) -> None:
        status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
        self._answer(status, f"{problem or 'ok'}\n".encode())

    def _answer(self, status: HTTPStatus, body: bytes, content_type: str = _TEXT) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
