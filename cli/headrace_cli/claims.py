"""Checks that a port or a folder is free, before anything slow is started on it."""

import errno
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from headrace.errors import ConfigurationError

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        port: int = server.getsockname()[1]
        return port


def require_free_port(port: int, option: str) -> None:
    """`option` is the flag that chooses another port."""
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ConfigurationError(
                f"Port {port} is in use. Stop what is listening there, "
                f"or pick another port with {option}."
            ) from None
        raise ConfigurationError(
            f"Cannot listen on port {port}: {error.strerror}. Pick another with {option}."
        ) from error


@contextmanager
def claim_folder(folder: Path) -> Iterator[None]:
    """Create `folder` and keep other processes out of it. The lock dies with this process."""
    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(folder / "headrace.lock", blocking=False))
        except Timeout:
            raise ConfigurationError(
                f"The data folder {folder} is in use by another headrace process. "
                "Stop that one, or pick another folder with --data."
            ) from None
        except OSError as error:
            raise ConfigurationError(
                f"Cannot use {folder} as a data folder: {error.strerror}. Pick another with --data."
            ) from error
        yield
