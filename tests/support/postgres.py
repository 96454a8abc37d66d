"""A real PostgreSQL on a loopback port, with its files in a temporary folder."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg

from headrace_cli.claims import LOOPBACK, free_port
from support.processes import PATIENCE_S, eventually

USER = "headrace"
PASSWORD = "hush@/%hush"
_SETTINGS = {"listen_addresses": LOOPBACK, "unix_socket_directories": "", "shared_buffers": "32MB"}


def find_binaries() -> Path | None:
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(debian, key=lambda each: float(each.parts[-3]), default=None)
    found = shutil.which("initdb") or newest
    return Path(found).resolve().parent if found else None


class Postgres:
    def __init__(self, binaries: Path, folder: Path) -> None:
        self.port = free_port()
        self._binaries, self._data, self._log = binaries, folder / "data", folder / "log"
        self._how = {"cwd": folder, "stdin": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._how |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        login = [f"--username={USER}", "--pwfile=password", "--auth=scram-sha-256"]
        done = subprocess.run(
            [binaries / "initdb", self._data, *login, "--encoding=UTF8", "--locale=C", "--no-sync"],
            capture_output=True,
            text=True,
            **self._how,
        )
        assert done.returncode == 0, done.stderr

    def start(self) -> None:
        settings = {**_SETTINGS, "port": self.port, "fsync": "off"}
        flags = [f"--{name}={value}" for name, value in settings.items()]
        with self._log.open("ab") as log:
            command = [self._binaries / "postgres", "-D", self._data, *flags]
            self._server = subprocess.Popen(command, stdout=log, stderr=log, **self._how)
        eventually(self._answers, "PostgreSQL to start")

    def crash(self) -> None:
        """Stop at once, with no checkpoint and no word to clients."""
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait(PATIENCE_S)

    @contextmanager
    def outage(self) -> Iterator[None]:
        self.crash()
        try:
            yield
        finally:
            self.start()

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://{USER}:{quote(PASSWORD, safe='')}@{LOOPBACK}:{self.port}/{database}"

    def new_database(self, options: str = "LOCALE_PROVIDER icu ICU_LOCALE 'en-US'") -> str:
        """Returns its URL. Like most in the wild, it sorts text by a language's rules."""
        name = f"test_{uuid.uuid4().hex}"
        execute(self.url(), f"CREATE DATABASE {name} TEMPLATE template0 {options}")
        return self.url(name)

    def _answers(self) -> bool:
        assert self._server.poll() is None, self._log.read_text()
        try:
            execute(self.url(), "SELECT")
        except psycopg.OperationalError:
            return False
        return True


def execute(url: str, statements: str) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statements)


@contextmanager
def running_postgres(binaries: Path) -> Iterator[Postgres]:
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="headrace-postgres-") as folder:
        server = Postgres(binaries, Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.crash()
