"""The records in SQL, on SQLite or PostgreSQL."""
