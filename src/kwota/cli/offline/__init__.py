"""What `run`, `simulate` and `snapshot` show and write."""
