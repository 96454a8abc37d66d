import pytest

from headrace.client.api import Api
from headrace.settings import Settings
from projector.served import DOMAIN, served_index


@pytest.fixture
def index(tmp_path):
    with served_index(tmp_path) as served:
        yield served


@pytest.fixture
async def api(index):
    client = Api(Settings.load(api_url=index.url, domain=DOMAIN))
    yield client
    await client.close()
