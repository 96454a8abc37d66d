"""Headrace works when installed away from the checkout, with only what it declares."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from collections.abc import Iterable
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from headrace_cli.claims import free_port
from support.dev import second_terminal
from support.processes import ROOT, TESTS, environment, headrace

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
OFFLINE = ["--quiet", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]


def run(*command: str | Path, cwd: Path, path: Path | str = "") -> str:
    env = environment({"PYTHONPATH": str(path)})
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def lend(requirements: Iterable[str], folder: Path, extras: Iterable[str] = ()) -> None:
    """Link these packages and all that they require into `folder`, as tests download nothing."""
    for requirement in map(Requirement, requirements):
        marker = requirement.marker
        if marker and not any(marker.evaluate({"extra": extra}) for extra in ["", *extras]):
            continue
        package = distribution(requirement.name)
        names = {file.parts[0] for file in package.files} - {"..", "__pycache__"}
        new = [name for name in names if not (folder / name).exists()]
        for name in new:
            (folder / name).symlink_to(package.locate_file(name))
        if new or requirement.extras:
            lend(package.requires or [], folder, requirement.extras)


@pytest.fixture(scope="module")
def repository(tmp_path_factory) -> Path:
    """The working tree as a git repository of its own, so that uncommitted edits are tested."""
    copy = tmp_path_factory.mktemp("source") / "headrace"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    shutil.copy(ROOT / ".gitignore", copy)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", *identity, "commit", "--no-gpg-sign", "--no-verify", "-m", "Copy", cwd=copy)
    return copy


@pytest.fixture(params=["wheel", "git"])
def installed(request, repository, tmp_path) -> Path:
    """The `bin` folder of a new virtual environment with Headrace in it."""
    home, tools = tmp_path / "venv", tmp_path / "build-tools"
    venv.create(home, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    lend(PYPROJECT["project"]["dependencies"], site)
    tools.mkdir()
    lend(PYPROJECT["build-system"]["requires"], tools)

    pip = [sys.executable, "-m", "pip"]
    source: str | Path = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        run(*pip, "wheel", *OFFLINE, "--no-deps", repository, cwd=tmp_path)
        [source] = tmp_path.glob("headrace-*.whl")
    run(*pip, "--python", home, "install", *OFFLINE, source, cwd=tmp_path, path=tools)
    return home / "bin"


def test_dev_runs_a_workflow(installed, spawn, tmp_path):
    where = run(installed / "python", "-c", "import headrace; print(headrace)", cwd=tmp_path)
    assert str(installed.parent) in where

    shutil.copy(TESTS / "support" / "greeter.py", tmp_path)
    program, isolated = [installed / "headrace"], {"PYTHONPATH": ""}
    ports = ["--kafka-port", free_port(), "--http-port", free_port()]
    dev = spawn("dev", "greeter.py", *ports, program=program, env=isolated)
    terminal = {"cwd": tmp_path, "program": program, "env": isolated | second_terminal(dev)}

    started = headrace("start", "greet", "--id", "greeting-1", "--input", '"Ada"', **terminal)
    assert started.returncode == 0, started.stderr
    assert "Hello, Ada!" in headrace("result", "greeting-1", **terminal).stdout
    assert dev.stop() == 0
