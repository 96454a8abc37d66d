"""What the index refuses."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from headrace.engine.log import Cursor
from headrace.errors import ConfigurationError, LogError
from headrace_history_projector.index.database import adopt, open_index
from headrace_history_projector.index.reader import IndexReader
from headrace_history_projector.index.tables import metadata
from headrace_history_projector.index.writer import Advance, CursorMoved, IndexWriter
from projector.histories import PAYLOADS, Run, frame


def indexed(index):
    return [run.workflow_id for run in IndexReader(index.engine, PAYLOADS).runs(limit=10).runs]


def test_the_migrations_build_the_declared_tables(index):
    with index.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_writer_whose_cursor_was_moved_writes_nothing(index):
    stale = IndexWriter(index.engine, 2)
    stale.take([0, 1])
    index.write(Run("first").start(), partition=1)
    with pytest.raises(CursorMoved):
        stale.write({p: Advance([frame(Run(f"s{p}").start())], Cursor(1, 0, 0)) for p in (0, 1)})
    assert indexed(index) == ["first"]
    stale.take([0, 1])
    assert [each.offset for each in stale.cursors.values()] == [0, 1]


@pytest.mark.parametrize("started", [True, False])
def test_a_gap_in_a_history_halts(index, started):
    run = Run("order-7")
    start = run.start()
    index.write(*[start] * started)
    run.call(1)
    with pytest.raises(LogError, match="has event 3 of the run"):
        index.write(run.finish(1))


def test_an_index_is_never_mixed_with_another_domain(index):
    adopt(index.engine, "shop", "one")
    index.write(Run("order-7").start())
    with pytest.raises(ConfigurationError, match="belongs to the domain 'shop'"):
        adopt(index.engine, "bank", "two")
    adopt(index.engine, "shop", "one")
    assert indexed(index) == ["order-7"]

    adopt(index.engine, "shop", "recreated")
    index.restart()
    assert (indexed(index), index.writer.cursors[0]) == ([], Cursor())


def test_a_damaged_index_names_the_remedy(tmp_path):
    (tmp_path / "index.sqlite3").write_bytes(b"not a database" * 100)
    with pytest.raises(ConfigurationError, match="Delete the folder"), open_index(tmp_path):
        pass


def test_a_folder_serves_one_projector(index, tmp_path):
    with pytest.raises(ConfigurationError, match="another projector"), open_index(tmp_path):
        pass
