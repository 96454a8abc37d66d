"""What replicas must know of each other: which index they share, and how far each has read."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("owner", sa.Column("index_id", sa.Text, nullable=False, server_default="first"))
    op.add_column(
        "cursors", sa.Column("read_to", sa.BigInteger, nullable=False, server_default="0")
    )
