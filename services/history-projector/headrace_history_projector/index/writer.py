"""Frames into rows, in one transaction with the cursor that they lead to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine, Table, bindparam, func, select, text

from headrace.describing import Timed
from headrace.engine.log import Cursor
from headrace.errors import LogError
from headrace_history_projector.index.chunks import CHUNK_EVENTS, pack
from headrace_history_projector.index.database import store_of
from headrace_history_projector.index.errors import CursorMoved, PartitionLocked
from headrace_history_projector.index.names import stored
from headrace_history_projector.index.tables import chunks, cursors, runs, tags
from headrace_schemas.common import RunInfo, RunStatus
from headrace_schemas.events import RunClosed, RunResumed, RunStalled
from headrace_schemas.history import Decision, Frame
from headrace_schemas.outputs import DeadLetter

_TICKS_PER_MS = 256
_MOST_CACHED_RUNS = 200_000

_ADD_CURSOR = text(
    "INSERT INTO cursors (partition, next_offset, epoch, number, last_tick) "
    "VALUES (:partition, :offset, :epoch, :number, 0) ON CONFLICT DO NOTHING"
)
# In one order, so that two replicas cannot deadlock.
_LOCK_CURSORS = (
    select(cursors.c.partition, cursors.c.next_offset)
    .where(cursors.c.partition.in_(bindparam("partitions", expanding=True)))
    .order_by(cursors.c.partition)
    .with_for_update()
)
_SET_CURSOR = cursors.update().where(cursors.c.partition == bindparam("of"))
_FIND_RUN = (
    select(
        runs.c.run_key,
        select(func.max(chunks.c.last_seq))
        .where(chunks.c.run_key == runs.c.run_key)
        .scalar_subquery(),
    )
    .where(runs.c.workflow_id == bindparam("workflow_id"), runs.c.run_id == bindparam("run_id"))
    .where(runs.c.status != "rejected")
    .order_by(runs.c.run_key.desc())
    .limit(1)
)


class Advance(NamedTuple):
    """A partition's next frames, and the cursor after them."""

    frames: list[Frame]
    cursor: Cursor


@dataclass(slots=True)
class _Run:
    key: int
    last_seq: int
    unwritten: list[Timed] = field(default_factory=list)


@dataclass
class _Rows:
    """One transaction's changes. A row is in the order of its table's columns."""

    runs: list[tuple[Any, ...]] = field(default_factory=list)
    tags: list[tuple[int, int, str]] = field(default_factory=list)
    statuses: dict[int, tuple[RunStatus, int | None]] = field(default_factory=dict)
    touched: list[_Run] = field(default_factory=list)


class IndexWriter:
    """Owns some partitions of the index. After `write` raises, `take` them again."""

    def __init__(self, engine: Engine, partitions: int) -> None:
        self.cursors: dict[int, Cursor] = {}
        self._engine, self._partitions = engine, partitions
        self._last_ticks: dict[int, int] = {}
        self._open: dict[str, _Run] = {}
        self._database = store_of(engine)

    def take(self, partitions: Iterable[int]) -> None:
        """Own these partitions and no others, from where the index stands."""
        wanted = sorted(partitions)
        with self._engine.begin() as connection:
            known = set(connection.scalars(select(cursors.c.partition)))
            if new := [{"partition": p, **Cursor()._asdict()} for p in wanted if p not in known]:
                connection.execute(_ADD_CURSOR, new)
            rows = connection.execute(cursors.select().where(cursors.c.partition.in_(wanted))).all()
        found = {row.partition: Cursor(row.next_offset, row.epoch, row.number) for row in rows}
        if found != self.cursors:
            self.cursors, self._open = found, {}
        self._last_ticks = {row.partition: row.last_tick for row in rows}

    def write(self, advances: Mapping[int, Advance], read_to: Mapping[int, int] = {}) -> None:
        """Write all or nothing, and only if each cursor is where this writer left it.

        `read_to` is for partitions that have been read beyond their last whole frame.
        """
        rows, partitions = _Rows(), list({*advances, *read_to})
        try:
            with self._engine.begin() as connection:
                # First, or what a rival has written would look like a gap in history.
                self._compare_cursors(connection, partitions)
                for partition, (frames, _) in advances.items():
                    for frame in frames:
                        for entry in frame.entries:
                            if type(entry) is Decision:
                                self._add_decision(connection, rows, partition, entry)
                            elif type(entry) is DeadLetter and entry.run is not None:
                                self._add_rejection(rows, partition, entry, entry.run)
                self._store(connection, rows)
                self._set_cursors(connection, advances, read_to)
        except BaseException as error:
            self._open = {}  # It has run ahead of the index.
            if isinstance(error, PartitionLocked):
                self._database.evict_stuck_writers(self._engine, partitions)
            raise
        self.cursors.update((partition, each.cursor) for partition, each in advances.items())
        if len(self._open) > _MOST_CACHED_RUNS:
            self._open.clear()

    def _add_decision(
        self, connection: Connection, rows: _Rows, partition: int, decision: Decision
    ) -> None:
        if not decision.events:
            return
        run = self._open.get(decision.run_id)
        if run is None:
            info = getattr(decision.events[0], "run", None)
            if decision.seq == 1 and info is not None:
                run = self._add_run(rows, partition, decision, info)
            else:
                ids = {
                    "workflow_id": stored(decision.workflow_id),
                    "run_id": stored(decision.run_id),
                }
                run = _Run(*connection.execute(_FIND_RUN, ids).first() or (0, 0))
            self._open[decision.run_id] = run
        if decision.seq != run.last_seq + 1 or not run.key:
            raise LogError(
                f"History partition {partition} has event {decision.seq} of the run "
                f"{decision.run_id!r} after event {run.last_seq}. If the topic was restored, "
                "delete the data folder, or drop the schema in PostgreSQL, to rebuild the index."
            )
        run.last_seq += len(decision.events)
        unwritten, at = run.unwritten, decision.at
        if not unwritten:
            rows.touched.append(run)
        for event in decision.events:
            unwritten.append((at, event))
            if type(event) is RunClosed:
                rows.statuses[run.key] = event.status, at
                self._open.pop(decision.run_id, None)
            elif type(event) is RunStalled:
                rows.statuses[run.key] = "stalled", None
            elif type(event) is RunResumed:
                rows.statuses[run.key] = "running", None

    def _add_rejection(self, rows: _Rows, partition: int, of: DeadLetter, info: RunInfo) -> None:
        """A refused start has no history, so it gets the one event that its status implies."""
        run = self._add_run(rows, partition, of, info)
        run.last_seq, run.unwritten = 1, [(of.at, RunClosed(info, "rejected", error=of.error))]
        rows.statuses[run.key] = "rejected", of.at
        rows.touched.append(run)

    def _add_run(
        self, rows: _Rows, partition: int, of: Decision | DeadLetter, info: RunInfo
    ) -> _Run:
        # Keys sort by start time, need no agreement between writers, and survive a rebuild.
        tick = max(self._last_ticks[partition] + 1, of.at * _TICKS_PER_MS)
        self._last_ticks[partition] = tick
        key = tick * self._partitions + partition
        names = stored(of.workflow_id), stored(of.run_id), stored(info.workflow)
        rows.runs.append((key, *names, info.version, of.at))
        if info.tags:
            rows.tags += [(key, ordinal, stored(tag)) for ordinal, tag in enumerate(info.tags)]
        return _Run(key, 0)

    def _compare_cursors(self, connection: Connection, partitions: list[int]) -> None:
        """They stay locked until they are set, which makes the two a compare-and-set."""
        locked = connection.execute(_LOCK_CURSORS, {"partitions": partitions})
        found = {row.partition: row.next_offset for row in locked}
        for partition in partitions:
            if found.get(partition) != self.cursors[partition].offset:
                raise CursorMoved(f"Another projector has written partition {partition}.")

    def _set_cursors(
        self, connection: Connection, advances: Mapping[int, Advance], read_to: Mapping[int, int]
    ) -> None:
        moved = [
            {
                "of": partition,
                "next_offset": cursor.offset,
                "epoch": cursor.epoch,
                "number": cursor.number,
                "last_tick": self._last_ticks[partition],
            }
            for partition, (_, cursor) in advances.items()
        ]
        for changes in moved, [{"of": p, "read_to": offset} for p, offset in read_to.items()]:
            if changes:
                connection.execute(_SET_CURSOR, changes)

    def _store(self, connection: Connection, rows: _Rows) -> None:
        # A run that began in this batch is inserted with its latest status.
        new_runs = [(*run, *rows.statuses.pop(run[0], ("running", None))) for run in rows.runs]
        new_chunks = []
        for run in rows.touched:
            events, run.unwritten = run.unwritten, []
            before = run.last_seq - len(events)
            for start in range(0, len(events), CHUNK_EVENTS):
                chunk = events[start : start + CHUNK_EVENTS]
                new_chunks.append((run.key, before + start + len(chunk), pack(chunk)))
        changes: dict[Table, Sequence[Any]] = {runs: new_runs, tags: rows.tags, chunks: new_chunks}
        for table, new_rows in changes.items():
            if new_rows:
                self._database.insert(connection, table, new_rows)
        if rows.statuses:
            statuses = [(*status, key) for key, status in rows.statuses.items()]
            self._database.set_statuses(connection, statuses)
