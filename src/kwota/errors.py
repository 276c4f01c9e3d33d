"""The one error that reaches people as a message instead of a traceback."""


class KwotaError(Exception):
    """Something the user can mend. The message names the cause."""
