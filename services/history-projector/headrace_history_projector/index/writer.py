"""Frames into rows, in one transaction with the cursor that they lead to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine, bindparam, func, select

from headrace.describing import Timed
from headrace.engine.log import Cursor
from headrace.errors import HeadraceError, LogError
from headrace_history_projector.index.chunks import CHUNK_EVENTS, pack
from headrace_history_projector.index.tables import chunks, cursors, runs, tags
from headrace_schemas.common import RunInfo, RunStatus
from headrace_schemas.events import RunClosed, RunResumed, RunStalled
from headrace_schemas.history import Decision, Frame
from headrace_schemas.outputs import DeadLetter

_TICKS_PER_MS = 256
_MOST_CACHED_RUNS = 200_000

_MOVE_CURSOR = cursors.update().where(
    cursors.c.partition == bindparam("of"), cursors.c.next_offset == bindparam("expected")
)
_SET_STATUS = (
    runs.update()
    .values(status=bindparam("status"), closed_at=bindparam("closed_at"))
    .where(runs.c.run_key == bindparam("key"))
)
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


class CursorMoved(HeadraceError):
    """Another writer has indexed the partition meanwhile."""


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
    """One transaction's changes, each in the order of its statement's parameters."""

    runs: list[tuple[Any, ...]] = field(default_factory=list)
    tags: list[tuple[int, int, str]] = field(default_factory=list)
    statuses: dict[int, tuple[RunStatus, int | None]] = field(default_factory=dict)
    touched: list[_Run] = field(default_factory=list)


class IndexWriter:
    """Owns some partitions of the index. After any exception, `take` them again."""

    def __init__(self, engine: Engine, partitions: int) -> None:
        self.cursors: dict[int, Cursor] = {}
        self._engine, self._partitions = engine, partitions
        self._last_ticks: dict[int, int] = {}
        self._open: dict[str, _Run] = {}
        # Compiled once and given plain tuples: Core's work per row would exceed SQLite's.
        self._statements = [
            str(each.compile(engine))
            for each in (runs.insert(), tags.insert(), _SET_STATUS, chunks.insert())
        ]

    def take(self, partitions: Iterable[int]) -> None:
        """Own these partitions and no others, from where the index stands."""
        self.cursors, self._last_ticks, self._open = {}, {}, {}
        with self._engine.begin() as connection:
            stored = {row[0]: tuple(row[1:]) for row in connection.execute(cursors.select())}
            for partition in partitions:
                if partition not in stored:
                    stored[partition] = (*Cursor(), 0)
                    connection.execute(cursors.insert().values((partition, *stored[partition])))
                *cursor, self._last_ticks[partition] = stored[partition]
                self.cursors[partition] = Cursor(*cursor)

    def write(self, advances: Mapping[int, Advance]) -> None:
        rows = _Rows()
        with self._engine.begin() as connection:
            for partition, (frames, cursor) in advances.items():
                for frame in frames:
                    for entry in frame.entries:
                        if type(entry) is Decision:
                            self._add_decision(connection, rows, partition, entry)
                        elif type(entry) is DeadLetter and entry.run is not None:
                            self._add_rejection(rows, partition, entry, entry.run)
                self._move_cursor(connection, partition, cursor)
            self._store(connection, rows)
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
                ids = {"workflow_id": decision.workflow_id, "run_id": decision.run_id}
                run = _Run(*connection.execute(_FIND_RUN, ids).first() or (0, 0))
            self._open[decision.run_id] = run
        if decision.seq != run.last_seq + 1 or not run.key:
            raise LogError(
                f"History partition {partition} has event {decision.seq} of the run "
                f"{decision.run_id!r} after event {run.last_seq}. If the topic was restored, "
                "delete the projector's data folder to rebuild the index."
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
        rows.runs.append((key, of.workflow_id, of.run_id, info.workflow, info.version, of.at))
        if info.tags:
            rows.tags += [(key, *each) for each in enumerate(info.tags)]
        return _Run(key, 0)

    def _move_cursor(self, connection: Connection, partition: int, cursor: Cursor) -> None:
        values = {
            "of": partition,
            "expected": self.cursors[partition].offset,
            "next_offset": cursor.offset,
            "epoch": cursor.epoch,
            "number": cursor.number,
            "last_tick": self._last_ticks[partition],
        }
        if connection.execute(_MOVE_CURSOR, values).rowcount != 1:
            raise CursorMoved(f"Another projector has written partition {partition} of the index.")

    def _store(self, connection: Connection, rows: _Rows) -> None:
        # A run that began in this batch is inserted with its latest status.
        new_runs = [(*run, *rows.statuses.pop(run[0], ("running", None))) for run in rows.runs]
        statuses = [(*status, key) for key, status in rows.statuses.items()]
        new_chunks = []
        for run in rows.touched:
            events, run.unwritten = run.unwritten, []
            before = run.last_seq - len(events)
            for start in range(0, len(events), CHUNK_EVENTS):
                chunk = events[start : start + CHUNK_EVENTS]
                new_chunks.append((run.key, before + start + len(chunk), pack(chunk)))
        changes: list[list[Any]] = [new_runs, rows.tags, statuses, new_chunks]
        for statement, parameters in zip(self._statements, changes, strict=True):
            if parameters:
                connection.exec_driver_sql(statement, parameters)
