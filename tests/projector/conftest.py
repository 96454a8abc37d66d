import pytest

from headrace.client.api import Api
from headrace.settings import Settings
from projector.served import DOMAIN, served_index


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """Runs a test on each store."""
    return request.getfixturevalue("postgres").new_database() if request.param != "sqlite" else None


@pytest.fixture
def index(tmp_path, database_url):
    with served_index(tmp_path, database_url) as served:
        yield served


@pytest.fixture
async def api(index):
    client = Api(Settings.load(api_url=index.url, domain=DOMAIN))
    yield client
    await client.close()
