import sys
from pathlib import Path

import pytest

from headrace.errors import ConfigurationError
from headrace_cli.apps import load_app

SHOP = "from headrace import App\napp = App('shop')\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Work in an empty folder, and forget what was imported from it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in (getattr(module, "__file__", None) or ""):
            del sys.modules[name]


def write(name: str, source: str) -> None:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(source)


@pytest.mark.parametrize("target", ["my_shop", "my_shop:app", "my_shop.py", "./my_shop.py:app"])
def test_every_form_finds_the_app(target):
    write("my_shop.py", SHOP)
    assert load_app(target).name == "shop"


def test_a_file_can_import_its_neighbours():
    write("src/my_names.py", "NAME = 'neighbour'")
    write("src/my-shop.py", "import headrace, my_names\nshop = headrace.App(my_names.NAME)")
    assert load_app("src/my-shop.py").name == "neighbour"


def test_a_file_in_a_package_is_imported_once_as_part_of_it():
    write("src/my_store/__init__.py", "")
    write("src/my_store/core.py", SHOP)
    write("src/my_store/flows.py", "from .core import app\nalias = app")
    assert load_app("src/my_store/flows.py") is load_app("my_store.core:app")


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (SHOP, "absent.py", "There is no Python file absent.py"),
        (SHOP, "absent.flows:app", "There is no module 'absent.flows'"),
        (SHOP, ":app", "'' is not a module name"),
        (SHOP, "my_shop:other", "my_shop has no attribute 'other'"),
        ("app = 3", "my_shop:app", "my_shop:app has the type int"),
        ("", "my_shop.py", "my_shop.py defines no App"),
        (SHOP + "till = App('till')", "my_shop", "Choose my_shop:app or my_shop:till"),
        ("\nimport absent", "my_shop", "my_shop.py, line 2: ModuleNotFoundError.*'absent'"),
        ("\n\n1 / 0", "my_shop", "my_shop.py, line 3: ZeroDivisionError"),
        ("def", "my_shop", r"SyntaxError.*my_shop.py, line 1"),
    ],
)
def test_a_bad_target_says_what_is_wrong(source, target, message):
    write("my_shop.py", source)
    with pytest.raises(ConfigurationError, match=message):
        load_app(target)


def test_a_file_named_like_a_standard_module_is_not_mistaken_for_it():
    write("signal.py", SHOP)
    with pytest.raises(ConfigurationError, match="another module is called 'signal'"):
        load_app("signal.py")
