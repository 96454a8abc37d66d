"""Who may use the HTTP API. Only loopback is ever bound here."""

import httpx
import pytest

from headrace.client.api import Api
from headrace.errors import ConfigurationError
from headrace.settings import Settings
from headrace_history_projector.access import Access
from projector.histories import Run
from projector.served import served_index
from support.processes import headrace, only_error

TOKEN = "0123456789abcdef"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with served_index(tmp_path_factory.mktemp("index"), token=TOKEN) as served:
        served.write(Run("order-7").start())
        yield served


def status(index, path, **headers):
    return httpx.get(f"{index.url}{path}", headers=headers, trust_env=False).status_code


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "shop.example"])
def test_an_address_beyond_loopback_needs_a_token(host):
    with pytest.raises(ConfigurationError, match=r"no authentication.*HEADRACE_API_TOKEN"):
        Access(host)
    access = Access(host, TOKEN)
    assert not access.admits("") and TOKEN not in repr(access)


@pytest.mark.parametrize("token", [TOKEN[:-1], " " * 20, f"{TOKEN}\n{TOKEN}", f"{TOKEN}é"])
def test_a_token_that_is_weak_or_cannot_be_sent_is_refused_and_not_shown(token):
    with pytest.raises(ConfigurationError, match="at least 16 characters") as raised:
        Api(Settings.load(api_token=token))
    assert TOKEN[:-1] not in str(raised.value)


def test_only_the_probes_answer_without_the_token(guarded):
    assert [status(guarded, path) for path in ("/healthz", "/readyz")] == [200, 200]
    for path in ("/api/v1/runs", "/api/v1/run?workflow_id=order-7", "/openapi.json", "/missing"):
        assert status(guarded, path) == 401
    for wrong in (TOKEN, "Bearer", f"Basic {TOKEN}", f"Bearer {TOKEN}0", b"Bearer \xff"):
        assert status(guarded, "/api/v1/runs", Authorization=wrong) == 401


def test_with_a_token_any_host_name_will_do(guarded):
    headers = {"Authorization": f"bearer {TOKEN}", "Host": "shop.example"}
    assert status(guarded, "/api/v1/runs", **headers) == 200


async def test_the_client_sends_the_token_and_explains_a_refusal(guarded):
    async def describe(token):
        api = Api(Settings.load(api_url=guarded.url, api_token=token))
        try:
            return await api.describe("order-7")
        finally:
            await api.close()

    assert (await describe(f"{TOKEN}\n")).status == "running"
    for token, cause in [(None, "needs a token"), (TOKEN.upper(), "refuses this token")]:
        with pytest.raises(ConfigurationError, match=f"{cause}. Set HEADRACE_API_TOKEN"):
            await describe(token)


def test_the_command_line_sends_the_token(guarded, tmp_path):
    env = {"HEADRACE_API_URL": guarded.url}
    assert "needs a token" in only_error(headrace("list", cwd=tmp_path, env=env))
    env["HEADRACE_API_TOKEN"] = TOKEN
    assert "order-7" in headrace("list", cwd=tmp_path, env=env).stdout
