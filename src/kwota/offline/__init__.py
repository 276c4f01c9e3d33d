"""The engine driven in memory, with no cluster."""
