"""Each scenario runs on the test kit, there again with a replay after every event, and on Kafka.

A module defines `app`, and its tests take `client`. On Kafka the app runs in other processes, so a
test learns what happened from results, history, status events and files.
"""

import pytest

from headrace import Client
from headrace.testing import Kit


@pytest.fixture(scope="module")
def cluster(request, start_module_cluster):
    return start_module_cluster(request.path, env={"HEADRACE_CHECK_REPLAYS": "true"})


@pytest.fixture(params=["kit", "replayed", "kafka"])
def settings(request):
    return (
        request.getfixturevalue("cluster").settings if request.param == "kafka" else request.param
    )


@pytest.fixture
async def client(request, settings):
    app = request.module.app
    if isinstance(settings, str):
        async with Kit(app, always_replay=settings == "replayed") as kit:
            yield kit.client
    else:
        async with Client(app, settings=settings) as client:
            yield client
