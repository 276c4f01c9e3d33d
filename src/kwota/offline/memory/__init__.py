"""A cluster in memory, for `simulate`, `run`, `explain` and the tests. Its caller says what time it is."""
