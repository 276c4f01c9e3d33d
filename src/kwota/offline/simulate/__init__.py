"""`kwota simulate`: jobs that only take time, on a virtual clock."""
