"""Drives `headrace dev` as a newcomer would."""

import shlex

from support.processes import Process


def second_terminal(dev: Process) -> dict[str, str]:
    """Wait until `dev` is ready, and return the variables that it says to export."""
    dev.wait_for("headrace list")
    [line] = [line for line in dev.output.splitlines() if line.strip().startswith("export ")]
    return dict(word.split("=", 1) for word in shlex.split(line)[1:])
