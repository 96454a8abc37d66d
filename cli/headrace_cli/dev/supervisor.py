"""Runs `headrace` commands as child processes, and merges their logs."""

import itertools
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Self

import click

from headrace.errors import HeadraceError
from headrace.worker.service import GRACE_SECONDS
from headrace_cli.logs import announces_ready
from headrace_cli.processes import Child, describe_exit

# -P keeps a user's file from shadowing a library, and -u keeps their prints in step with the log.
HEADRACE = (sys.executable, "-P", "-u", "-m", "headrace_cli")
STOP_GRACE_S = GRACE_SECONDS + 5  # A worker that is killed sooner costs its tasks an attempt.


def say(name: str, line: str, colour: str = "white") -> None:
    with suppress(OSError):  # The terminal may be gone, and the children must still be stopped.
        click.echo(f"{click.style(f'{name:<9} |', fg=colour)} {line}")


class _Service:
    def __init__(self, arguments: Sequence[str], env: Mapping[str, str], colour: str) -> None:
        self.name = arguments[0]
        self.ready = False
        self.process = Child([*HEADRACE, *arguments], output=subprocess.PIPE, env=env)
        self._relay = threading.Thread(target=self._relay_log, args=[colour], daemon=True)
        self._relay.start()

    def _relay_log(self, colour: str) -> None:
        assert self.process.stdout is not None
        for raw in self.process.stdout:
            line = raw.decode(errors="replace").rstrip()
            say(self.name, line, colour)
            self.ready = self.ready or announces_ready(line)

    def reap(self, deadline: float) -> None:
        self.process.reap(max(0, deadline - time.monotonic()))
        self._relay.join(1)  # Its last words come before ours.


class Supervisor:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._services: list[_Service] = []
        self._colours = itertools.cycle(["cyan", "magenta", "blue", "green"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        deadline = time.monotonic() + STOP_GRACE_S
        with ExitStack() as stopping:
            for service in self._services:
                service.process.terminate()
                stopping.callback(service.process.reap)  # Reached at once on a second Ctrl-C.
            for service in self._services:
                service.reap(deadline)

    def start(self, *arguments: str) -> None:
        self._services.append(_Service(arguments, self._env, next(self._colours)))

    @property
    def ready(self) -> bool:
        return all(service.ready for service in self._services)

    def check(self) -> None:
        """Raise if a child has exited."""
        for service in self._services:
            if (returncode := service.process.poll()) is not None:
                raise HeadraceError(
                    f"The {service.name} {describe_exit(returncode)}, so everything was stopped. "
                    "Its log is above. Start again to carry on."
                )
