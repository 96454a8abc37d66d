"""All that is particular to SQLite. A file serves one projector."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event
from sqlalchemy.exc import DatabaseError

from headrace.errors import ConfigurationError

_PRAGMAS = (
    "journal_mode = WAL",
    # A power cut may lose the latest batches, with their cursor, but corrupts nothing.
    "synchronous = NORMAL",
    "wal_autocheckpoint = 8000",
    "journal_size_limit = 67108864",
    "cache_size = -32000",
)


@contextmanager
def open_folder(folder: Path) -> Iterator[Engine]:
    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(folder / "index.lock", blocking=False))
        except OSError as error:
            cause = (
                "another projector is using it" if isinstance(error, Timeout) else error.strerror
            )
            raise ConfigurationError(
                f"Cannot use the data folder {folder}: {cause}. Pick another with --data."
            ) from None
        engine = _engine(folder / "index.sqlite3")
        held.callback(engine.dispose)
        try:
            engine.connect().close()
        except DatabaseError as error:
            raise ConfigurationError(
                f"The index in {folder} is damaged ({error.orig}). "
                "Delete the folder to have it rebuilt."
            ) from None
        yield engine


def how_to_rebuild(domain: str) -> str:
    return "delete the projector's data folder."


def prepare(connection: Connection, domain: str) -> None:
    """The folder's lock has kept others out already."""


def insert(connection: Connection, table: Table, rows: Sequence[Any]) -> None:
    columns, marks = ", ".join(table.c.keys()), ", ".join("?" * len(table.c))
    connection.exec_driver_sql(f"INSERT INTO {table.name} ({columns}) VALUES ({marks})", rows)


def set_statuses(connection: Connection, changes: Sequence[tuple[str, int | None, int]]) -> None:
    statement = "UPDATE runs SET status = ?, closed_at = ? WHERE run_key = ?"
    connection.exec_driver_sql(statement, changes)


def evict_stuck_writers(engine: Engine, partitions: Iterable[int]) -> None:
    """There are no others."""


def _engine(file: Path) -> Engine:
    # Parameters hold users' data, which must stay out of error messages.
    engine = create_engine(URL.create("sqlite", database=str(file)), hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    # Left to itself, the driver begins no transaction for reads or for a migration.
    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    return engine
