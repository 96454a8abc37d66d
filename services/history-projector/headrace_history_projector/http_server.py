"""Serving the HTTP API on loopback, from a thread of its own."""

import errno
import ipaddress
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from headrace.errors import ConfigurationError


def listen(host: str, port: int) -> socket.socket:
    if not _is_loopback(host):
        raise ConfigurationError(
            f"The HTTP API has no authentication, so it will not listen on {host!r}. "
            "Use --host 127.0.0.1, and reach it through a tunnel or a proxy that authenticates."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise ConfigurationError(
            f"Cannot listen on {host}:{port}: {cause}. Pick another with --port."
        ) from None
    # Connections inherit this. Without it, each answer's body would wait 40 ms behind its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def host_names(host: str) -> list[str]:
    return ["localhost", "127.0.0.1", "[::1]", f"[{host}]" if ":" in host else host]


@contextmanager
def serving(api: FastAPI, listener: socket.socket) -> Iterator[None]:
    config = uvicorn.Config(
        api, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=2
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
