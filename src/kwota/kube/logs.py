"""Structured logs on standard error: JSON lines, or plain text on a terminal."""

import logging
import re
import sys

import structlog
from structlog.typing import EventDict, Processor

_SECRET_FIELD = re.compile(r"token|password|authorization|secret_data|private_key|client_key", re.IGNORECASE)
_SECRET_TEXT = re.compile(
    r"(?<=Bearer )[^\s'\"]+"
    r"|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*PRIVATE KEY-----)?"
)
_HIDDEN = "[hidden]"


def _hide(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, dict):
        return {key: _HIDDEN if _SECRET_FIELD.search(str(key)) else _hide(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_hide(item) for item in value]
    return _SECRET_TEXT.sub(_HIDDEN, str(value))


def _hide_credentials(_logger: object, _method: str, event: EventDict) -> EventDict:
    return {key: _HIDDEN if _SECRET_FIELD.search(key) else _hide(value) for key, value in event.items()}


def configure_logging(level: int = logging.INFO) -> None:
    """Set up structlog, and send what libraries log through the same steps."""
    steps: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,  # plain tracebacks: richer ones print local variables
        _hide_credentials,
    ]
    render: Processor = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback, repr_native_str=True)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[*steps, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=steps))
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
