import pytest

from core.driver import MODES, Driver


@pytest.fixture(params=MODES)
def driver(request):
    """A driver of the module's `app`, in each mode."""
    with Driver(request.module.app, request.param) as driver:
        yield driver
