"""How a request to the API server can fail."""

from kwota.errors import KwotaError


class ApiError(KwotaError):
    """`status` is the HTTP status, or 0 when there was no answer."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class NotFound(ApiError):
    pass


class Conflict(ApiError):
    """The object has changed since the version given, or exists already."""


class Gone(ApiError):
    """The version to list or watch from is too old."""


class Forbidden(ApiError):
    pass


class Invalid(ApiError):
    """The server will never take this request."""


class Unavailable(ApiError):
    """Nothing was changed, and trying again may help."""


class UnknownFate(ApiError):
    """A write may have been applied, or may still be."""


_BY_STATUS = {401: Forbidden, 403: Forbidden, 404: NotFound, 409: Conflict, 410: Gone, 429: Unavailable}


def error_for(status: int, message: str, *, writing: bool) -> ApiError:
    if 400 <= status < 500 and status != 408:
        return _BY_STATUS.get(status, Invalid)(message, status)
    return (UnknownFate if writing else Unavailable)(message, status)
