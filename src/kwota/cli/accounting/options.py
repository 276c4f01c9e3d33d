"""The options of the commands that use the history. Quick to import."""

from typing import Annotated

import typer

WHEN = "A month, date or time, in UTC unless it has an offset; or how long ago, such as 7d."

DatabasePlace = Annotated[
    str,
    typer.Option(
        "--database",
        metavar="FILE|URL",
        envvar="KWOTA_DATABASE",
        help="An SQLite file, or postgresql://... By default, the cluster's server or a file in your home folder.",
    ),
]
Since = Annotated[str, typer.Option(metavar="TIME", help=WHEN)]
Until = Annotated[str, typer.Option(metavar="TIME", help="Likewise. The period ends just before it.")]
