"""Starts and stops the local Kafka."""

import os
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from headrace.errors import HeadraceError
from headrace_cli.broker.config import JVM_FLAGS, LOG_DIR, server_properties
from headrace_cli.broker.jars import class_path
from headrace_cli.broker.java import find_java
from headrace_cli.claims import LOOPBACK, claim_folder, free_port, require_free_port
from headrace_cli.processes import Child, describe_exit

START_TIMEOUT_S = 120
STOP_GRACE_S = 15
_PROPERTIES = "server.properties"
_STARTED = b"Kafka Server started"


class LocalBroker:
    """Kafka on loopback, serving from entry to exit. It can be entered again, with its data."""

    process: Child
    more_properties = ""
    """For a subclass: lines that add to the broker's properties, or replace them."""
    more_class_path: Sequence[Path] = ()
    cluster_id: str | None = None

    def __init__(self, data: Path, port: int, port_option: str = "--port") -> None:
        self.data = data.absolute()
        self.port = port
        self.address = f"{LOOPBACK}:{port}"
        self.log = self.data / "kafka.log"
        self._port_option = port_option

    def __enter__(self) -> Self:
        java = find_java()
        with ExitStack() as running:
            running.enter_context(claim_folder(self.data))
            require_free_port(self.port, self._port_option)
            jars = os.pathsep.join(map(str, [*class_path(), *self.more_class_path]))
            jvm = [str(java), *JVM_FLAGS, "-cp", jars]
            properties = server_properties(self.port, free_port()) + self.more_properties
            (self.data / _PROPERTIES).write_text(properties)
            if not (self.data / LOG_DIR / "meta.properties").exists():
                self._format(jvm)
            self._spawn([*jvm, "kafka.Kafka", _PROPERTIES])
            running.callback(self.process.reap)
            self._wait_until_serving()
            running.callback(self.process.stop, STOP_GRACE_S)
            self._running = running.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._running.close()

    def check(self) -> None:
        """Raise if Kafka has exited."""
        if (returncode := self.process.poll()) is not None:
            raise HeadraceError(f"Kafka {describe_exit(returncode)}. Its log is {self.log}.")

    def _spawn(self, command: list[str]) -> None:
        with self.log.open("wb") as log:
            self.process = Child(command, output=log, cwd=self.data)

    def _format(self, jvm: list[str]) -> None:
        # 16 bytes in base64, never starting with a dash.
        cluster_id = self.cluster_id or uuid.uuid4().hex[:21] + "A"
        tool = ["kafka.tools.StorageTool", "format", "-c", _PROPERTIES, "-t", cluster_id]
        self._spawn([*jvm, *tool])
        if self.process.reap(START_TIMEOUT_S) != 0:
            self.check()

    def _wait_until_serving(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while _STARTED not in self.log.read_bytes():
            self.check()
            if time.monotonic() > deadline:
                raise HeadraceError(
                    f"Kafka did not start within {START_TIMEOUT_S} s. Its log is {self.log}."
                )
            time.sleep(0.02)
