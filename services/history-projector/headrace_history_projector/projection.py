"""The order of the projector's I/O: read by the log rule, index, and only then publish."""

import logging
import threading
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Engine

from headrace.engine.log import Cursor, FrameReader
from headrace.errors import LogError
from headrace.kafka.domain import Domain, patiently
from headrace_history_projector.index.writer import Advance, IndexWriter
from headrace_history_projector.publisher import Publisher
from headrace_schemas.history import Frame

log = logging.getLogger(__name__)


class LogRecord(NamedTuple):
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None


@dataclass
class Progress:
    """How far the projector has come, for the HTTP API's threads to read."""

    index_checked: bool = False
    caught_up: bool = False


class Projection:
    """For one thread at a time."""

    def __init__(
        self, domain: Domain, engine: Engine, progress: Progress, stopping: threading.Event
    ) -> None:
        self.publisher = Publisher(domain, stopping)
        self._index = IndexWriter(engine, domain.partitions)
        self._domain, self._progress, self._stopping = domain, progress, stopping
        self._readers: dict[int, FrameReader] = {}
        self._ends: dict[int, int] | None = None
        """Where each partition ended when it was taken, until all have been read that far."""

    def take(self, partitions: Collection[int]) -> dict[int, int]:
        """Own these partitions and no others. Returns the offsets to read from."""
        self._progress.caught_up = False
        self._readers, self._ends = {}, None
        self._index.take(partitions)
        self._ends = patiently(
            self._domain.connection, self._stopping, lambda: self._locate(partitions)
        )
        for partition in partitions:
            behind = min(self._index.cursors[partition], self.publisher.cursors[partition])
            self._readers[partition] = FrameReader(partition, behind)
        if len(partitions) < self._domain.partitions:
            log.warning(
                "Another projector has %d of the %d partitions, so this index misses their runs. "
                "Run one projector for each domain.",
                self._domain.partitions - len(partitions),
                self._domain.partitions,
            )
        return {partition: each.next_offset for partition, each in self._readers.items()}

    def project(self, records: Iterable[LogRecord]) -> None:
        try:
            self._index_then_publish(records)
        except BaseException:
            self._readers, self._ends = {}, None  # They have run ahead of the cursors.
            raise
        self.publisher.save()
        self._note_progress()

    def _index_then_publish(self, records: Iterable[LogRecord]) -> None:
        frames: dict[int, list[tuple[int, Frame]]] = {each: [] for each in self._readers}
        try:
            for partition, offset, key, value in records:
                if (frame := self._readers[partition].read(offset, key, value)) is not None:
                    frames[partition].append((offset, frame))
        finally:  # What came before a record that halts us still counts.
            if unindexed := self._beyond(self._index.cursors, frames):
                self._index.write(unindexed)
            if unpublished := self._beyond(self.publisher.cursors, frames):
                self.publisher.publish(unpublished)

    def _beyond(
        self, cursors: Mapping[int, Cursor], frames: Mapping[int, list[tuple[int, Frame]]]
    ) -> dict[int, Advance]:
        """Reading starts at the earlier of two cursors, so the other has seen some frames."""
        return {
            partition: Advance(
                [frame for offset, frame in frames[partition] if offset >= cursor.offset],
                reader.cursor,
            )
            for partition, reader in self._readers.items()
            if reader.cursor > (cursor := cursors[partition])
        }

    def _locate(self, partitions: Collection[int]) -> dict[int, int]:
        self.publisher.take(partitions)
        ends = {}
        for partition in partitions:
            start, ends[partition] = self.publisher.log_bounds(partition)
            for name, cursors in ("index", self._index.cursors), ("status", self.publisher.cursors):
                if not start <= (offset := cursors[partition].offset) <= ends[partition]:
                    raise LogError(
                        f"The {name} cursor is at offset {offset} of partition {partition} of "
                        f"{self._domain.topics.history}, outside the log ({start} to "
                        f"{ends[partition]}), so the topic was truncated or recreated. "
                        "Restore it from a backup."
                    )
        return ends

    def _note_progress(self) -> None:
        if self._ends is not None and all(
            self._readers[partition].next_offset >= end for partition, end in self._ends.items()
        ):
            self._ends, self._progress.caught_up = None, True
            log.info("The projector of %s is ready.", self._domain.topics.domain)
