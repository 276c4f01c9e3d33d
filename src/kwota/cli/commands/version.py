"""`kwota version`."""

import typer


def register(app: typer.Typer) -> None:
    app.command()(version)


def version() -> None:
    """Print the version of this program."""
    from importlib import metadata

    print(f"Client Version: v{metadata.version('kwota')}")
