import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.running import kwota

ROOT = Path(__file__).parents[1]


def test_git_ignores_no_file_of_the_package():
    """The build leaves out whatever .gitignore matches, even a file that git tracks."""
    files = [str(path) for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    ignored = subprocess.run(["git", "check-ignore", "--no-index", *files], cwd=ROOT, capture_output=True, text=True)
    assert (ignored.returncode, ignored.stdout) == (1, "")


def test_a_missing_extra_is_named_before_any_work_is_done(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "plotly", None)
    example, report = ROOT / "examples/what-if", tmp_path / "report.html"
    status, output = kwota("simulate", example / "queues.yaml", "--trace", example / "jobs.csv", "--report", report)
    assert (status, output) == (
        1,
        "kwota: --report needs plotly: install Kwota with the extra [report], or with [all]\n",
    )


def test_the_table_of_kubernetes_fields_is_current():
    pytest.importorskip("lightkube", reason="only a developer's installation has the models")
    from tools.kubernetes_fields import TABLE, table

    assert TABLE.read_text() == table(), "run `python -m tools.kubernetes_fields`"
