"""An index on disk behind the real HTTP API, fed with frames and needing no Kafka."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from headrace.engine.log import Cursor
from headrace_history_projector.api import build_api
from headrace_history_projector.http_server import host_names, listen, serving
from headrace_history_projector.index.database import open_index
from headrace_history_projector.index.reader import IndexReader
from headrace_history_projector.index.writer import Advance, IndexWriter
from headrace_history_projector.projection import Progress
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


@contextmanager
def served_index(folder: Path) -> Iterator[ServedIndex]:
    progress = Progress(index_checked=True, caught_up=True)
    with open_index(folder) as engine, listen("127.0.0.1", 0) as listener:
        api = build_api(IndexReader(engine, PAYLOADS), progress, DOMAIN, host_names("127.0.0.1"))
        with serving(api, listener):
            yield ServedIndex(engine, f"http://127.0.0.1:{listener.getsockname()[1]}", progress)
