"""Snapshots from before `kwota/ends`, whose annotations would make a replay invent failures."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import PurePath

from kwota.api import annotations
from kwota.api.annotations import DURATION, ENDS, READY_AFTER, SUBMIT_AT, Ends
from kwota.api.config import Configuration
from kwota.api.unstructured import annotations_of, put
from kwota.api.workload import Workload
from kwota.manifests import Manifest
from kwota.offline.pasts import limit_of
from kwota.offline.setup import is_job
from kwota.offline.wording import counted

_SNAPSHOT_FILE = re.compile(r"workloads-\d{3,}\.json")
_WHOLE_SECONDS = re.compile(r"\d+s")


def with_endings(manifests: Sequence[Manifest], config: Configuration) -> tuple[list[Manifest], list[str]]:
    """Such a snapshot gives a job that has not ended exactly its limit, and counts a recovery as start-up."""
    mended, ended, recovered = [], 0, 0
    rules = config.wait_for_pods_ready
    for manifest in manifests:
        if not _is_of_an_early_snapshot(manifest):
            mended.append(manifest)
            continue
        stated, limit = annotations_of(manifest.body), limit_of(manifest.body)
        ready_after = annotations.ready_after(stated) or timedelta()
        duration = annotations.duration(stated) or timedelta()
        if limit and duration == max(timedelta(seconds=limit) - ready_after, timedelta()):
            changes = {ENDS: Ends.AT_LIMIT.value}
        else:
            changes = {ENDS: Ends.SUCCEEDED.value}
            ended += 1
        if rules and ready_after > rules.timeout:  # it was not evicted, so its start-up cannot have taken so long
            changes |= {READY_AFTER: "0s", DURATION: f"{(ready_after + duration).total_seconds():.0f}s"}
            recovered += 1
        mended.append(replace(manifest, body=put(manifest.body, ("metadata", "annotations"), stated | changes)))
    notes = []
    if ended:
        notes.append(f"Nothing says whether {counted(ended, 'Workload')} failed; a new snapshot does, in {ENDS}")
    if recovered:
        notes.append(
            f"Took the {READY_AFTER} of {counted(recovered, 'Workload')} for part of the run, as it is beyond the "
            f"timeout of waitForPodsReady. With {ENDS} it is believed"
        )
    return mended, notes


def _is_of_an_early_snapshot(manifest: Manifest) -> bool:
    """A person may write the same annotations and mean them, so the file must have the name that a snapshot gave it."""
    if not (manifest.kind == Workload.kind and is_job(manifest)):
        return False
    if not _SNAPSHOT_FILE.fullmatch(PurePath(manifest.source).name):
        return False
    stated = annotations_of(manifest.body)
    times = (stated.get(key, "") for key in (SUBMIT_AT, READY_AFTER, DURATION))
    return ENDS not in stated and all(map(_WHOLE_SECONDS.fullmatch, times))
