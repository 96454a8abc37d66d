"""An index behind the real HTTP API, fed with frames and needing no Kafka."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from headrace.engine.log import Cursor
from headrace.settings import Settings
from headrace_history_projector.access import Access
from headrace_history_projector.api import build_api
from headrace_history_projector.http_server import listen, serving
from headrace_history_projector.index.database import adopt, open_index
from headrace_history_projector.index.reader import IndexReader
from headrace_history_projector.index.writer import Advance, IndexWriter
from headrace_history_projector.progress import Progress
from projector.histories import PAYLOADS, frame

DOMAIN = "shop"


class ServedIndex:
    def __init__(self, engine, url: str, progress: Progress) -> None:
        self.engine, self.url, self.progress = engine, url, progress
        self.restart()

    def restart(self) -> None:
        self.writer = IndexWriter(self.engine, 2)
        self.writer.take([0, 1])

    def write(self, *entries, partition: int = 0) -> None:
        cursor = Cursor(self.writer.cursors[partition].offset + 1, 0, 0)
        self.writer.write({partition: Advance([frame(*entries)], cursor)})

    def ids(self, **filters) -> list[str]:
        page = IndexReader(self.engine, PAYLOADS).runs(limit=1000, **filters)
        return [run.workflow_id for run in page.runs]


def opened(folder: Path, database_url: str | None = None, domain: str = DOMAIN):
    return open_index(folder, Settings.load(database_url=database_url, domain=domain))


@contextmanager
def served_index(
    folder: Path, database_url: str | None = None, domain: str = DOMAIN, token: str | None = None
) -> Iterator[ServedIndex]:
    progress = Progress(index_checked=True, caught_up=True, history_ends=dict)
    with opened(folder, database_url, domain) as engine, listen("127.0.0.1", 0) as listener:
        adopt(engine, domain, "one")
        api = build_api(IndexReader(engine, PAYLOADS), progress, domain, Access("127.0.0.1", token))
        with serving(api, listener):
            yield ServedIndex(engine, f"http://127.0.0.1:{listener.getsockname()[1]}", progress)
