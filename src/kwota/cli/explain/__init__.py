"""`kwota explain`."""
