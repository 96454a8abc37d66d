"""Runs, their tags and events, the cursors and the owning domain."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "owner",
        sa.Column("domain", sa.Text, primary_key=True),
        sa.Column("domain_id", sa.Text, nullable=False),
    )
    op.create_table(
        "cursors",
        sa.Column("partition", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("next_offset", sa.BigInteger, nullable=False),
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("number", sa.BigInteger, nullable=False),
        sa.Column("last_tick", sa.BigInteger, nullable=False),
    )
    key = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "runs",
        sa.Column("run_key", key, primary_key=True, autoincrement=False),
        sa.Column("workflow_id", name, nullable=False),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("workflow", sa.Text, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("started_at", sa.BigInteger, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("closed_at", sa.BigInteger),
    )
    op.create_index("runs_by_workflow_id", "runs", ["workflow_id", "run_key"])
    not_completed = sa.text("status <> 'completed'")
    op.create_index(
        "runs_by_status",
        "runs",
        ["status", "run_key"],
        sqlite_where=not_completed,
        postgresql_where=not_completed,
    )
    op.create_table(
        "tags",
        sa.Column("run_key", sa.BigInteger, primary_key=True),
        sa.Column("ordinal", sa.Integer, primary_key=True),
        sa.Column("tag", name, nullable=False),
    )
    op.create_index("tags_by_tag", "tags", ["tag", "run_key"])
    op.create_table(
        "chunks",
        sa.Column("run_key", sa.BigInteger, primary_key=True),
        sa.Column("last_seq", sa.BigInteger, primary_key=True),
        sa.Column("events", sa.LargeBinary, nullable=False),
    )
