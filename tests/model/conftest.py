"""Tests that need skipped time, restarts or mocks. Each runs live and with a replay per event."""

import pytest

from headrace.testing import Kit


@pytest.fixture(params=["live", "replayed"])
async def kit(request):
    async with Kit(request.module.app, always_replay=request.param == "replayed") as kit:
        yield kit


@pytest.fixture
def client(kit):
    return kit.client
