"""Fetching jars, from a Maven repository on loopback."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from headrace.errors import HeadraceError
from headrace_cli.broker.jars import Jar, fetch
from headrace_cli.claims import LOOPBACK

CONTENT = b"a jar" * 10_000
JAR = Jar("org.example", "thing", "1.0", hashlib.sha256(CONTENT).hexdigest())


class Repository(ThreadingHTTPServer):
    body = CONTENT
    downloads = 0

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.server_port}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/org/example/thing/1.0/thing-1.0.jar":
            self.send_error(404)
            return
        self.server.downloads += 1
        self.send_response(200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(self.server.body)


@pytest.fixture
def repository(monkeypatch):
    monkeypatch.setenv("no_proxy", LOOPBACK)
    with Repository((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_jar_is_downloaded_once_however_many_ask(repository, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: fetch([JAR], tmp_path, repository.url), range(8)))
    assert [path.read_bytes() for [path] in answers] == [CONTENT] * 8
    assert repository.downloads == 1


def test_a_damaged_jar_in_the_cache_is_replaced(repository, tmp_path):
    (tmp_path / JAR.filename).write_bytes(b"damaged")
    [path] = fetch([JAR], tmp_path, repository.url)
    assert path.read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("body", "message"),
    [(CONTENT.upper(), "pinned SHA-256"), (CONTENT[:20_000], "Cannot download thing-1.0.jar")],
    ids=["altered", "cut short"],
)
def test_a_bad_download_is_refused_and_the_next_try_recovers(repository, tmp_path, body, message):
    repository.body = body
    with pytest.raises(HeadraceError, match=message):
        fetch([JAR], tmp_path, repository.url)
    assert not (tmp_path / JAR.filename).exists()

    repository.body = CONTENT
    [path] = fetch([JAR], tmp_path, repository.url)
    assert path.read_bytes() == CONTENT
