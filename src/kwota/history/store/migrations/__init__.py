"""Alembic's scripts. `Database` runs them."""
