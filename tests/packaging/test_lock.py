"""requirements.lock must be in step with pyproject.toml: `make lock` puts it so."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.processes import ROOT

LOCK = (ROOT / "requirements.lock").read_text()
ENTRIES = {
    Requirement(entry.split("\\")[0].strip()): entry
    for entry in re.findall(r"^\w.*\n(?: .*\n)*", LOCK, re.MULTILINE)
}
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


@pytest.mark.parametrize(
    ("declared", "origin"),
    [
        (PYPROJECT["project"]["dependencies"], "(pyproject.toml)"),
        (PYPROJECT["dependency-groups"]["dev"], "(pyproject.toml:dev)"),
    ],
    ids=["run time", "dev"],
)
def test_the_lock_pins_exactly_what_is_declared(declared, origin):
    allowed = {canonicalize_name(each.name): each.specifier for each in map(Requirement, declared)}
    pins = [pin for pin, entry in ENTRIES.items() if origin in entry]
    assert {pin.name for pin in pins} == set(allowed), "run `make lock`"
    for pin in pins:
        [exact] = pin.specifier
        assert exact.version in allowed[pin.name], f"{pin} is out of range: run `make lock`"


def test_the_lock_has_hashes_and_names_no_index():
    assert ENTRIES
    assert all("--hash=sha256:" in entry for entry in ENTRIES.values())
    assert "://" not in LOCK
