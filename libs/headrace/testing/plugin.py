"""The `headrace_kit` fixture, which pytest finds by itself."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from headrace.testing.kit import Kit


@pytest.fixture
def headrace_kit() -> "Iterator[Callable[..., Kit]]":
    """In an async test, `kit = headrace_kit(app)` gives a kit that is closed afterwards."""
    from headrace.testing.kit import Kit

    kits: list[Kit] = []

    def make(*args: Any, **options: Any) -> Kit:
        kits.append(Kit(*args, **options))
        return kits[-1]

    yield make
    for kit in kits:
        kit.close()
