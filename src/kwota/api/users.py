"""Whose job it is."""

from kwota.api.meta import ObjectMeta

USER = "kwota/user"


def user_of(metadata: ObjectMeta) -> str:
    """Empty if that is not known."""
    return metadata.annotations.get(USER, "")
