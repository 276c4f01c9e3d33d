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


class TooLarge(Invalid):
    """The request, or the object that it would leave, is more than the API server or etcd takes."""


class Unavailable(ApiError):
    """Nothing was changed, and trying again may help."""


class UnknownFate(ApiError):
    """A write may have been applied, or may still be."""


_BY_STATUS = {401: Forbidden, 403: Forbidden, 404: NotFound, 409: Conflict, 410: Gone, 429: Unavailable}
# The API server passes these on as a 500: from etcd, and from its own connection to etcd.
_TOO_LARGE = ("etcdserver: request is too large", "message larger than max")


def error_for(status: int, message: str, *, writing: bool) -> ApiError:
    if status == 413 or (status == 500 and writing and _says_too_large(message)):
        return TooLarge(message, status)
    if 400 <= status < 500 and status != 408:
        return _BY_STATUS.get(status, Invalid)(message, status)
    return (UnknownFate if writing else Unavailable)(message, status)


def _says_too_large(answer: str) -> bool:
    return any(words in answer for words in _TOO_LARGE)


def is_refusal(error: ApiError) -> bool:
    """Did the server object to this very write? A 401 is about our credentials, which get renewed."""
    return isinstance(error, Invalid | Forbidden) and error.status != 401
