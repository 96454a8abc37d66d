"""Where payloads go that are too large for a record: a folder or S3. Each is named by its hash."""

import hashlib
import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from headrace.errors import ConfigurationError, CryptoError, PayloadUnavailableError

MAX_BLOB_BYTES = 256 * 2**20
_NAME = re.compile(rb"[0-9a-f]{64}")
# A decider waits for its blobs, so it must hear of an outage soon, and stall only that run.
_RETRIES = {"max_retries": 2, "retry_timeout": timedelta(seconds=2)}


class BlobStore:
    def __init__(self, location: str) -> None:
        from obstore.store import LocalStore, from_url

        self._location, self._folder = location, _folder_of(location)
        try:
            self._store: Any = (
                from_url(location, retry_config=_RETRIES)  # type: ignore[call-overload]
                if self._folder is None
                else LocalStore(self._folder, mkdir=True)
            )
        except Exception as error:
            raise ConfigurationError(
                f"HEADRACE_BLOBS is not usable ({_first_line(error)}). "
                "Give a folder, or a URL such as s3://bucket/prefix."
            ) from None

    def put(self, data: bytes) -> bytes:
        """Returns the blob's name once it is durable."""
        name = hashlib.sha256(data).hexdigest()
        try:
            self._store.put(name, data)
            if self._folder is not None:
                _sync(self._folder / name)
                _sync(self._folder)
        except Exception as error:
            raise self._unavailable("written to", error) from None
        return name.encode()

    def get(self, name: bytes) -> bytes:
        if not _NAME.fullmatch(name):
            raise CryptoError("The payload's blob name is not a SHA-256 in hex.")
        try:
            found = self._store.get(name.decode())
            data = bytes(found.bytes()) if found.meta["size"] <= MAX_BLOB_BYTES else b""
        except Exception as error:
            raise self._unavailable("read from", error) from None
        if hashlib.sha256(data).hexdigest().encode() != name:
            raise PayloadUnavailableError(
                f"The blob {name.decode()} was altered: restore it from a backup."
            )
        return data

    def _unavailable(self, verb: str, error: Exception) -> PayloadUnavailableError:
        return PayloadUnavailableError(
            f"A blob cannot be {verb} {self._location}: {_first_line(error)}"
        )


def _folder_of(location: str) -> Path | None:
    url = urlsplit(location)
    if url.scheme == "file":
        return Path(url2pathname(url.path))
    return None if "://" in location else Path(location).expanduser().absolute()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:300]
