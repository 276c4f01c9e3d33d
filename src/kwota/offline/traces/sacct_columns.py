"""The columns of sacct's output, and the mending of rows that have too many."""

import re

from kwota.errors import KwotaError
from kwota.offline.traces.sheet import Sheet

FORMAT = "JobID,JobName,User,Account,State,Submit,Start,End,Elapsed,Timelimit,AllocTRES"
# Where each thing can be read, the best first.
TITLES_FOR = {
    "id": ("jobid", "jobidraw"),
    "only_in_jobs": ("partition", "user", "timelimit", "timelimitraw"),  # a step leaves them empty
    "name": ("jobname",),
    "cluster": ("cluster",),
    "queue": ("account", "partition", "qos"),
    "user": ("user", "uid"),
    "state": ("state",),
    "submit": ("submit", "eligible", "start"),
    "start": ("start",),
    "end": ("end",),
    "elapsed": ("elapsedraw", "elapsed"),
    "suspended": ("suspended",),
    "limit": ("timelimitraw", "timelimit"),
    "nodes": ("allocnodes", "nnodes", "reqnodes"),
    "cpus": ("alloccpus", "ncpus", "reqcpus"),
    "alloctres": ("alloctres",),
    "reqtres": ("reqtres",),
    "reqmem": ("reqmem",),
    "gres": ("allocgres", "reqgres"),
}
SACCT_TITLES = frozenset(title for titles in TITLES_FOR.values() for title in titles)

_FREE_TEXT = (
    *("jobname", "comment", "admincomment", "systemcomment", "constraints", "extra", "submitline", "workdir"),
    *("stdin", "stdout", "stderr"),
)
_TIME = r"\d[-\d:.t ]*|none|unknown|unlimited|partition_limit|invalid|"
_LOOKS = {
    title: re.compile(pattern, re.IGNORECASE)
    for titles, pattern in (
        (TITLES_FOR["id"], r"\d[-\w.+,%\[\]]*"),
        (("submit", "eligible", "start", "end", *TITLES_FOR["elapsed"], *TITLES_FOR["limit"]), _TIME),
        (("state",), r"[a-z_]+\+?( by \d+)?"),
        (("alloctres", "reqtres"), r"([^\s=]+=\S+)?"),
        ((*TITLES_FOR["nodes"], *TITLES_FOR["cpus"]), r"(\d[\d.]*k?)?"),
    )
    for title in titles
}


class Realigner:
    """sacct quotes nothing, so a bar in a job's name makes two cells of it."""

    def __init__(self, sheet: Sheet) -> None:
        self._source, self._delimiter = sheet.source, sheet.delimiter
        self._titles = [title.lower() for title in sheet.titles]
        self._width = max(position for position, title in enumerate(self._titles, 1) if title)
        self._ends_in_bar = True if self._width < len(self._titles) else None if not sheet.header_line else False
        self._free = [self._titles.index(title) for title in _FREE_TEXT if title in self._titles]
        self._read = [n for n, title in enumerate(self._titles) if title in SACCT_TITLES and title not in _FREE_TEXT]

    def aligned(self, line: int, record: list[str]) -> list[str]:
        """With one cell for each title."""
        if self._ends_in_bar is None:  # there is no header to tell
            self._ends_in_bar = len(record) > self._width and not record[-1]
        size = max(len(record) - max(self._ends_in_bar, len(self._titles) - self._width), min(len(record), self._width))
        if size == self._width:
            return record + [""] * (len(self._titles) - len(record))
        readings = [self._joined(record, position, size - self._width) for position in self._free if size > self._width]
        sound = [each for each in readings if self._looks_right(each)]
        if len({tuple(each[position] for position in self._read) for each in sound}) == 1:
            return sound[0]
        problem = f"{size} cells under {self._width} titles: a value holds a {self._delimiter!r} or a line break"
        raise KwotaError(f"{self._source}, line {line}: {problem}. Export again with --parsable2 --format={FORMAT}")

    def _joined(self, record: list[str], position: int, surplus: int) -> list[str]:
        end = position + surplus + 1
        return [*record[:position], self._delimiter.join(record[position:end]), *record[end:]]

    def _looks_right(self, record: list[str]) -> bool:
        return all(_LOOKS[title].fullmatch(record[n]) for n, title in enumerate(self._titles) if title in _LOOKS)
