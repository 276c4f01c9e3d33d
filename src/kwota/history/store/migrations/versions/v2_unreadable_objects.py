"""The objects that cannot be read at present."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    keys = [Column(name, Text, primary_key=True) for name in ("kind", "uid")]
    op.create_table("unreadable", *keys, Column("since", BigInteger, nullable=False))
