"""Runs a container's command as a local process, with its hosts, ports and paths made local."""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from deploy.tools import output_of
from support.processes import ROOT, headrace

ORDERS = ROOT / "examples/orders.py"
BIN = Path(sys.executable).parent
_ADDRESSES = ("HEADRACE_BROKERS", "HEADRACE_API_URL", "HEADRACE_DATABASE_URL")


def rewrite(text: str, replacements: Mapping[str, object]) -> str:
    """Replaces whole names, numbers and folders, the longest first, in one pass."""
    choices = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.-])({choices})(?![\w.-])", lambda it: str(replacements[it[0]]), text)


class Container:
    """`folder` stands for /app, and must be the one in which `spawn` starts processes."""

    def __init__(
        self,
        folder: Path,
        command: Iterable[str],
        env: Mapping[str, str],
        replacements: Mapping[str, object],
    ) -> None:
        self.folder = folder
        self.replacements = {"0.0.0.0": "127.0.0.1", **replacements}
        program, *self.arguments = (rewrite(each, self.replacements) for each in command)
        self.program = [BIN / program]
        self.env = {name: rewrite(value, self.replacements) for name, value in env.items()}
        for name in self.env.keys() & _ADDRESSES:
            assert re.fullmatch(r"(\w+://(.*@)?)?127\.0\.0\.1:\d+(/\w+)?", self.env[name]), name

    def run(self) -> subprocess.CompletedProcess[str]:
        return headrace(*self.arguments, program=self.program, cwd=self.folder, env=self.env)

    def start(self, spawn):
        return spawn(*self.arguments, program=self.program, env=self.env)


def add_app(folder: Path) -> None:
    shutil.copy(ORDERS, folder)


def check_out(site: str, folder: Path, env: Mapping[str, str]) -> None:
    """Take an order through the services, from a terminal that has these settings."""
    order = json.dumps({"number": 7, "site": site, "items": ["tea", "pot"]})
    start = ["start", "checkout", "--id", f"order-{site}", "--input", order, "--wait"]
    assert f"{site.upper()}-00007" in output_of(headrace(*start, cwd=folder, env=env))
