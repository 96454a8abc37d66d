"""Opening the index, and making sure that it is this domain's."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DatabaseError

from headrace.errors import ConfigurationError
from headrace_history_projector.index import tables

log = logging.getLogger(__name__)

_PRAGMAS = (
    "journal_mode = WAL",
    # A power cut may lose the latest batches, with their cursor, but corrupts nothing.
    "synchronous = NORMAL",
    "wal_autocheckpoint = 8000",
    "journal_size_limit = 67108864",
    "cache_size = -32000",
)


@contextmanager
def open_index(folder: Path) -> Iterator[Engine]:
    """Lock the folder, and create or migrate the index in it."""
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
        engine = _sqlite(folder / "index.sqlite3")
        held.callback(engine.dispose)
        try:
            _migrate(engine)
        except (DatabaseError, CommandError) as error:
            raise ConfigurationError(
                f"The index in {folder} is damaged, or a newer release wrote it "
                f"({getattr(error, 'orig', error)}). Delete the folder to have it rebuilt."
            ) from None
        yield engine


def adopt(engine: Engine, domain: str, domain_id: str) -> None:
    """Make the index this domain's. What it holds of an earlier one with that name is dropped."""
    with engine.begin() as connection:
        found = connection.execute(tables.owner.select()).one_or_none()
        if found is not None:
            if found.domain_id == domain_id:
                return
            if found.domain != domain:
                raise ConfigurationError(
                    f"The index belongs to the domain {found.domain!r}, not {domain!r}. "
                    "Give each domain a folder of its own with --data."
                )
            log.warning("The index is of an earlier domain named %r. Rebuilding it.", domain)
            for table in tables.metadata.sorted_tables:
                connection.execute(table.delete())
        connection.execute(tables.owner.insert().values(domain=domain, domain_id=domain_id))


def _sqlite(file: Path) -> Engine:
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


def _migrate(engine: Engine) -> None:
    config = Config()
    config.set_main_option("script_location", "headrace_history_projector.index:migrations")
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
