"""The pages that show commands with their output, followed on a real queue."""

import sys
from pathlib import Path

import pytest

from tests.support.transcripts import follow, reader

pytestmark = pytest.mark.slow


@pytest.fixture
def home(tmp_path):
    with reader(tmp_path, Path(sys.executable).with_name("kwota")) as home:
        yield home


def test_the_tutorial(home):
    follow("docs/tutorial.md", home)


@pytest.mark.parametrize("page", ["admission-checks", "dependencies", "users"])
def test_a_task_on_a_queue_that_is_up(home, page):
    home.run("up")
    home.env["KUBECONFIG"] = str(home.state / "kubeconfig")
    follow(f"docs/{page}.md", home)


def test_a_manager_and_a_worker(home):
    try:
        follow("docs/multikueue.md", home)
    finally:
        for name in ("manager", "east"):
            home.run("down", "--delete", env={"XDG_STATE_HOME": str(home.folder / name)})
