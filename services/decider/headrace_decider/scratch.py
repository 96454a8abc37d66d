"""A partition's scratch space on disk."""

import sqlite3
import tempfile
from pathlib import Path


class ScratchFile:
    """The file is unlinked as soon as it is open, so no crash leaves unconfirmed state behind."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".sqlite") as file:
            self._db = sqlite3.connect(file.name, isolation_level=None)
            # One transaction that never ends: pages go to the file only when the cache is full.
            self._db.executescript(
                "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA locking_mode=EXCLUSIVE;"
                "CREATE TABLE blobs (key INTEGER PRIMARY KEY, data BLOB NOT NULL); BEGIN"
            )

    def put(self, data: bytes) -> int:
        key = self._db.execute("INSERT INTO blobs (data) VALUES (?)", (data,)).lastrowid
        assert key is not None
        return key

    def get(self, key: int) -> bytes:
        data: bytes = self._db.execute("SELECT data FROM blobs WHERE key = ?", (key,)).fetchone()[0]
        return data

    def delete(self, key: int) -> None:
        self._db.execute("DELETE FROM blobs WHERE key = ?", (key,))

    def close(self) -> None:
        self._db.close()
