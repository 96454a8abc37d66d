"""The Dockerfile's build stage, replayed in a temporary folder with no network."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from deploy.local import BIN, ORDERS, rewrite
from deploy.tools import lacking, output_of
from support.processes import ROOT

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
_, BUILD, FINAL = (
    re.findall(r"^([A-Z]+) (.*)", stage, re.M) for stage in re.split(r"(?m)^FROM .*", DOCKERFILE)
)
WHEELS = Path(sys.prefix) / "wheels"


def copy_context(source: str, target: Path) -> None:
    """.dockerignore leaves out everything, and then names what to let in."""
    rules = re.findall(r"^[^#\n].*", (ROOT / ".dockerignore").read_text(), re.M)
    assert rules[0] == "*"
    for name in (rule[1:] for rule in rules if rule.startswith("!")):
        if source in (".", name) and (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, target / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        elif source in (".", name):
            shutil.copy(ROOT / name, target)


@pytest.fixture(scope="module")
def run_in_image(tmp_path_factory):
    if not WHEELS.is_dir():
        lacking("the locked wheels, which `make wheels` downloads")
    root = tmp_path_factory.mktemp("image")
    paths = {path: root / path[1:] for path in ("/src", "/wheels", "/opt/headrace")}
    env = {
        "PATH": f"{BIN}{os.pathsep}{os.defpath}",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_COMPILE": "0",  # Only to save time.
    }
    registry = {"PIP_FIND_LINKS": str(WHEELS)}
    for instruction, rest in BUILD:
        match instruction:
            case "ENV":
                env |= dict(each.split("=") for each in rest.split())
            case "WORKDIR":
                (folder := paths[rest]).mkdir()
            case "COPY":
                source, target = rest.split()
                copy_context(source, folder / target)
            case _:
                assert instruction == "RUN"
                assert set(re.findall(r" (/\w+)", rest)) <= {"/wheels", "/opt"}
                offered = {} if "--no-index" in rest else registry
                command = ["sh", "-c", rewrite(rest, paths)]
                output_of(run(command, cwd=folder, env=env | offered))

    final = dict(FINAL)
    _, kept, target = final["COPY"].split()
    assert kept == target, "a virtual environment cannot be moved"
    for path in paths.keys() - {kept}:
        shutil.rmtree(paths[path])
    text = rewrite(final["ENV"], paths | {"$PATH": os.defpath})
    env = dict(each.split("=") for each in text.split())
    (app := root / "app").mkdir()
    shutil.copy(ORDERS, app)
    return lambda *command: output_of(run(command, cwd=app, env=env))


def run(command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_it_runs_a_workflow_of_an_app_that_is_copied_in(run_in_image):
    entrypoint, default = (json.loads(dict(FINAL)[name]) for name in ("ENTRYPOINT", "CMD"))
    assert "decider" in run_in_image(*entrypoint, *default)
    order = json.dumps({"number": 7, "site": "ams", "items": ["tea"]})
    assert "AMS-00007" in run_in_image(*entrypoint, "run", "orders.py", "--input", order)


def test_every_service_can_be_imported(run_in_image):
    modules = "headrace_decider, headrace_activity_router, headrace_history_projector"
    where = run_in_image("python", "-c", f"import {modules}, headrace.worker as it; print(it)")
    assert "/opt/headrace/lib/" in where


def test_it_has_the_locks_versions_and_no_development_tools(run_in_image):
    listed = run_in_image("pip", "freeze", "--exclude", "headrace", "--disable-pip-version-check")
    installed = set(listed.lower().replace("_", "-").split())
    assert installed <= set(
        re.findall(r"^\S+==\S+", (ROOT / "requirements.lock").read_text(), re.M)
    )
    names = {each.partition("==")[0] for each in installed}
    assert "confluent-kafka" in names and not names & {"pytest", "mypy", "ruff", "hatchling"}
