"""The limit on a process's files, pipes and sockets. It is often 1,024, which the process itself may raise."""

import sys

_WANTED = 10_240  # the most that macOS grants


def allow_many_open_files() -> None:
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _WANTED:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _WANTED) if hard >= 0 else _WANTED, hard))
