"""The page on planning a purchase, followed as it stands."""

import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import kwota
from tests.support.transcripts import ROOT, follow


@pytest.mark.slow
def test_from_an_export_to_a_purchase_figure(tmp_path):
    trace = shutil.copy(ROOT / "examples/planning/sacct.txt", tmp_path)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    follow("docs/planning.md", SimpleNamespace(folder=tmp_path, env=env))
    queues = kwota.simulate(tmp_path / "planned.yaml", trace=trace, demand=1.5, checkpoint="1h").queues.values()
    assert sum(queue.resources["nvidia.com/gpu"].quota for queue in queues) == 88
    assert max(queue.delay.p95 for queue in queues) <= 3600
