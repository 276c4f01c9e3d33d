"""The `kwota` command, without the cost of a new process."""

import functools
from concurrent.futures import ThreadPoolExecutor

from typer.testing import CliRunner

from kwota.cli.main import build_app
from kwota.errors import KwotaError

_app = functools.cache(build_app)


def kwota(*args, stdin=None, env=None):
    """The exit status, and all that it printed."""
    with ThreadPoolExecutor(1) as pool:  # it starts an event loop, and the test may be in one
        invoke = CliRunner().invoke
        result = pool.submit(invoke, _app(), list(map(str, args)), input=stdin, env=env, prog_name="kwota").result()
    if isinstance(result.exception, KwotaError):
        return 1, f"{result.output}kwota: {result.exception}\n"
    if result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    return result.exit_code, result.output
