"""Dependencies in `kwota check` and in the flags of `kwota submit`."""

import pytest
import yaml

from tests.cli.running import kwota
from tests.cli.test_check import check, sound
from tests.jobs.test_dependencies import after
from tests.jobs.world import job

DRY_RUN = ("submit", "--dry-run", "-o", "yaml", "--queue", "q", "--image", "busybox")


def test_check_names_missing_jobs_and_cycles():
    status, printed = check(*sound(), job("train"), after("judge", "trian,job/train"), after("a", "b"), after("b", "a"))
    assert status == 0
    missing, cycle, _ = printed.splitlines()
    assert missing.endswith("metadata.annotations[kwota/after]: trian is not in these files (did you mean train?)")
    assert cycle.endswith("its dependencies form a cycle of Job default/a, Job default/b")


def test_submit_turns_its_flags_into_annotations():
    _, printed = kwota(*DRY_RUN, "--after", "a,b", "--after", "jobset/c", "--after-any", "d", "--", "true")
    annotations = yaml.safe_load(printed)["metadata"]["annotations"]
    assert annotations == {"kwota/after": "a,b,jobset/c", "kwota/after-any": "d"}


@pytest.mark.parametrize(("name", "problem"), [("", "--after: the name is empty"), ("a b", "--after: 'a b' must be")])
def test_submit_refuses_what_is_no_name(name, problem):
    status, printed = kwota(*DRY_RUN, "--after", name, "--", "true")
    assert (status, problem in printed) == (1, True)
