"""The questions that the HTTP API asks of the index. Each sees one snapshot."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Engine, Row, exists, select

from headrace.describing import Timed, describe_run
from headrace.errors import ErrorInfo, RunNotFoundError
from headrace.limits import shown
from headrace.payloads import Payloads
from headrace.views import (
    HistoryEvent,
    HistoryPage,
    RunDescription,
    RunPage,
    RunSummary,
    instant,
)
from headrace_history_projector.index.chunks import unpack
from headrace_history_projector.index.database import is_shared
from headrace_history_projector.index.names import beginning_with, stored
from headrace_history_projector.index.tables import NOT_COMPLETED, chunks, cursors, runs, tags
from headrace_schemas.common import RunStatus

_PAGE_BYTES = 4 * 2**20
# Or PostgreSQL's driver would fetch all of a long history before it gave us the first row.
_GRADUALLY = {"stream_results": True, "max_row_buffer": 125}
_earlier = tags.alias("earlier")
# A run may repeat a tag. DISTINCT would have PostgreSQL sort every match to give the first page.
_FIRST_OF_ITS_TAG = ~exists().where(
    _earlier.c.run_key == tags.c.run_key,
    _earlier.c.ordinal < tags.c.ordinal,
    _earlier.c.tag == tags.c.tag,
)


class IndexReader:
    def __init__(self, engine: Engine, payloads: Payloads) -> None:
        if is_shared(engine):
            engine = engine.execution_options(isolation_level="REPEATABLE READ")
        self._engine, self._payloads = engine, payloads

    def reaches(self, ends: Mapping[int, int]) -> bool:
        """Whether the index has all that comes before these offsets, whoever wrote it."""
        with self._engine.connect() as connection:
            rows = connection.execute(cursors.select())
            read = {row.partition: max(row.next_offset, row.read_to) for row in rows}
        return all(read.get(partition, 0) >= end for partition, end in ends.items())

    def runs(
        self,
        *,
        limit: int,
        after: int | None = None,
        status: RunStatus | None = None,
        workflow: str | None = None,
        tag: str | None = None,
        prefix: str | None = None,
    ) -> RunPage:
        query, key = runs.select(), runs.c.run_key
        if tag is not None:
            query = query.join(tags, tags.c.run_key == key)
            query = query.where(tags.c.tag == stored(tag), _FIRST_OF_ITS_TAG)
            key = tags.c.run_key
        if status is not None:
            query = query.where(runs.c.status == status)
            query = query if status == "completed" else query.where(NOT_COMPLETED)
        if workflow is not None:
            query = query.where(runs.c.workflow == stored(workflow))
        if prefix:
            first, last = beginning_with(prefix)
            query = query.where(runs.c.workflow_id >= first, runs.c.workflow_id <= last)
        if after is not None:
            query = query.where(key < after)
        with self._engine.connect() as connection:
            found = connection.execute(query.order_by(key.desc()).limit(limit + 1)).all()
            summaries = _summaries(connection, found[:limit])
        more = len(found) > limit
        return RunPage(runs=summaries, next=str(found[limit - 1].run_key) if more else None)

    def describe(self, workflow_id: str, run_id: str | None = None) -> RunDescription:
        with self._engine.connect() as connection:
            run = _find(connection, workflow_id, run_id)
            [summary] = _summaries(connection, [run])
            own = chunks.select().where(chunks.c.run_key == run.run_key)
            in_order = own.order_by(chunks.c.last_seq)
            first = connection.execute(in_order.limit(1)).one()
            last = connection.execute(own.order_by(chunks.c.last_seq.desc()).limit(1)).one()

            def history() -> Iterable[Timed]:
                query = in_order.with_only_columns(chunks.c.events)
                with connection.execute(query, execution_options=_GRADUALLY) as rows:
                    for (data,) in rows:
                        yield from unpack(data)

            ends = unpack(first.events)[0][1], unpack(last.events)[-1][1]
            return describe_run(summary, last.last_seq, *ends, history, self._payloads)

    def history(
        self, workflow_id: str, run_id: str | None = None, *, limit: int, after: int = 0
    ) -> HistoryPage:
        events: list[HistoryEvent] = []
        size, more = 0, False
        with self._engine.connect() as connection:
            run = _find(connection, workflow_id, run_id)
            query = select(chunks.c.last_seq, chunks.c.events).order_by(chunks.c.last_seq)
            query = query.where(chunks.c.run_key == run.run_key, chunks.c.last_seq > after)
            with connection.execute(query, execution_options=_GRADUALLY) as rows:
                for last_seq, data in rows:
                    if more := len(events) == limit or size >= _PAGE_BYTES:
                        break
                    chunk, size = unpack(data), size + len(data)
                    unread = chunk[-(last_seq - after) :]
                    for at, event in unread[: limit - len(events)]:
                        after += 1
                        events.append(
                            HistoryEvent.from_event(
                                run.workflow_id, run.run_id, after, at, event, self._payloads
                            )
                        )
                    if more := after < last_seq:
                        break
        return HistoryPage(
            workflow_id=workflow_id,
            run_id=run.run_id,
            events=tuple(events),
            next=str(after) if more else None,
        )


def _find(connection: Connection, workflow_id: str, run_id: str | None) -> Row[Any]:
    query = runs.select().where(runs.c.workflow_id == stored(workflow_id))
    if run_id is not None:
        query = query.where(runs.c.run_id == stored(run_id))
    best_first = (runs.c.closed_at.is_not(None), runs.c.status == "rejected", runs.c.run_key.desc())
    run = connection.execute(query.order_by(*best_first).limit(1)).first()
    if run is None:
        also = "" if run_id is None else f" and the run id {shown(run_id)}"
        message = f"No run has the workflow id {shown(workflow_id)}{also}."
        raise RunNotFoundError(ErrorInfo("RunNotFound", message))
    return run


def _summaries(connection: Connection, found: Sequence[Row[Any]]) -> tuple[RunSummary, ...]:
    query = tags.select().where(tags.c.run_key.in_([run.run_key for run in found]))
    tags_of = defaultdict(list)
    for key, _, tag in connection.execute(query.order_by(tags.c.run_key, tags.c.ordinal)):
        tags_of[key].append(tag)
    return tuple(
        RunSummary(
            workflow_id=run.workflow_id,
            run_id=run.run_id,
            workflow=run.workflow,
            version=run.version,
            status=run.status,
            started_at=instant(run.started_at),
            closed_at=None if run.closed_at is None else instant(run.closed_at),
            tags=tuple(tags_of[run.run_key]),
        )
        for run in found
    )
