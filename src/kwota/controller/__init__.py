"""`kwota controller`: runs the engine against an API server."""
