"""The index's tables. A change here needs a migration."""

from sqlalchemy import (
    BigInteger,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()

# SQLite stores a table in the order of its primary key only if that is spelt INTEGER.
_Key = BigInteger().with_variant(Integer(), "sqlite")
# Byte order, as in SQLite. In a language's order, the ids with a prefix are not one range.
_Name = Text().with_variant(Text(collation="C"), "postgresql")
# Most runs complete, and a scan finds those at once. A query must repeat this to use the index.
NOT_COMPLETED = text("status <> 'completed'")

owner = Table(
    "owner",
    metadata,
    Column("domain", Text, primary_key=True),
    Column("domain_id", Text, nullable=False),
    Column("index_id", Text, nullable=False, server_default="first"),
)

cursors = Table(
    "cursors",
    metadata,
    Column("partition", Integer, primary_key=True, autoincrement=False),
    Column("next_offset", BigInteger, nullable=False),
    Column("epoch", BigInteger, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("last_tick", BigInteger, nullable=False),
    # Beyond the cursor while the log ends inside a frame.
    Column("read_to", BigInteger, nullable=False, server_default="0"),
)

runs = Table(
    "runs",
    metadata,
    Column("run_key", _Key, primary_key=True, autoincrement=False),
    Column("workflow_id", _Name, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("workflow", Text, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("started_at", BigInteger, nullable=False),
    Column("status", Text, nullable=False),
    Column("closed_at", BigInteger),
    Index("runs_by_workflow_id", "workflow_id", "run_key"),
    Index(
        "runs_by_status",
        "status",
        "run_key",
        sqlite_where=NOT_COMPLETED,
        postgresql_where=NOT_COMPLETED,
    ),
)

tags = Table(
    "tags",
    metadata,
    Column("run_key", BigInteger, primary_key=True),
    Column("ordinal", Integer, primary_key=True),
    Column("tag", _Name, nullable=False),
    Index("tags_by_tag", "tag", "run_key"),
)

# A row holds consecutive events of one run: a row for each would cost several times as much.
chunks = Table(
    "chunks",
    metadata,
    Column("run_key", BigInteger, primary_key=True),
    Column("last_seq", BigInteger, primary_key=True),
    Column("events", LargeBinary, nullable=False),
)
