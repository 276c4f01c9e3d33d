"""Which jobs the names in `kwota/after` and `kwota/after-any` stand for, and how those have ended."""
