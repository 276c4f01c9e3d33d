"""The buckets behind the dashboard's charts."""

import random
from collections import Counter

import msgspec
import pytest

from kwota.api.status import Phase, phase_of
from kwota.errors import KwotaError
from kwota.history.questions import EVERY_NAMESPACE, as_time
from kwota.history.rules.records import DAY
from kwota.history.series import SeriesQuestion
from kwota.history.store.series import series_of
from tests.history.test_store import finish_now, lab, sum_days  # noqa: F401
from tests.support import objects
from tests.support.history import HOUR, T0, LoggedSim, Replica


def series(replica, readable=EVERY_NAMESPACE, since=T0, **question):
    return series_of(replica.database, readable, SeriesQuestion(since=as_time(since), **question), replica.sim.second)


def test_each_bucket_has_its_use_quota_and_waits(lab):  # noqa: F811
    found = series(lab, since=T0 - 20 * HOUR)
    assert (found.step_seconds, found.resource, found.resources) == (HOUR, "cpu", ["cpu"])
    assert [(each.hours, each.quota_hours) for each in found.buckets] == [(0, None)] * 20 + [(1, 8)] * 4
    a, b = (group.points for group in found.groups)
    assert [(each.used_hours, each.borrowed_hours) for each in a] == [(6, 2), (6, 2), (0, 0), (6, 2)]
    assert [(each.queued_hours, each.waited_seconds) for each in a[2:]] == [(1, 0), (0, HOUR)]
    assert [(each.bucket, each.quota_hours) for each in b if each.used_hours] == [(22, 4)]
    assert [gap.reason for gap in found.gaps] == ["NotBegun"]


@pytest.mark.parametrize("by", ["user", "namespace", "queue", "cohort", "flavor"])
def test_a_tenant_gets_their_own_use_and_the_quota_of_their_own_queues(lab, by):  # noqa: F811
    found = series(lab, frozenset(["speech"]), by=by)
    assert sum(point.used_hours for group in found.groups for point in group.points) == 4
    assert sum(bucket.quota_hours for bucket in found.buckets) == 16
    assert [name for name in ('"ann"', '"a"') if name in msgspec.json.encode(found).decode()] == []
    refused = series(lab, frozenset(["speech"]), by=by, namespace="default")
    assert (refused.groups, refused.resources) == ([], [])


def test_a_period_that_is_too_long_or_to_come_is_refused(lab):  # noqa: F811
    with pytest.raises(KwotaError, match="longer than 800 days"):
        series(lab, since=T0 - 900 * DAY)
    with pytest.raises(KwotaError, match="future"):
        series(lab, since=T0 + DAY)


@pytest.mark.parametrize(("seed", "hours"), [(0, 2), (1, 30), (2, 200), (3, 3000)])
def test_the_buckets_add_up_to_usage(database, seed, hours):
    chance, sim = random.Random(seed), LoggedSim(prompt=True)
    sim.queue("a", cohort="lab", cpu=4)
    sim.queue("b", cohort="lab", cpu=4, reclaim="Any")
    sim.apply(*(objects.local_queue(name, namespace="speech") for name in "ab"))
    sim.now = as_time(T0 + max(0, hours - 200) * HOUR)
    keys = []
    for number in range(30):
        keys.append(f"{(namespace := chance.choice(['default', 'speech']))}/w{number}")
        fields = {"cpu": chance.randint(1, 5), "spec": {"namespace": namespace}, "user": chance.choice("xyz")}
        sim.submit(f"w{number}", chance.choice("ab"), **fields)
        sim.advance(chance.randrange(min(hours, 200) * HOUR // 15))
        for key in keys:
            if phase_of(sim[key]) is Phase.ADMITTED and chance.random() < 0.3:
                finish_now(sim, key)
    replica, since = Replica(sim, database).begin().follow(), T0 + 77
    sum_days(database)
    for by, readable in [("queue", None), ("user", None), ("flavor", None), ("user", frozenset(["speech"]))]:
        found, expected, added = series(replica, readable, since, by=by), Counter(), Counter()
        for group in replica.usage(by, since, readable=readable).groups:
            for use in group.resources:
                expected[group.name, "used_hours"] = use.used_hours
                expected[group.name, "borrowed_hours"] = use.borrowed_hours
                expected[group.name, "quota_hours"] = use.quota_hours or 0
            if waits := group.waits:
                expected[group.name, "starts"], expected[group.name, "queued_hours"] = waits.starts, waits.queued_hours
                expected[group.name, "waited_seconds"] = waits.starts * (waits.mean_wait_seconds or 0)
        for group in found.groups:
            for field in {field for _, field in expected}:
                added[group.name, field] = sum(getattr(point, field) or 0 for point in group.points)
        assert len(found.buckets) > 5
        assert any(field == "borrowed_hours" for _, field in +expected)
        assert dict(+added) == pytest.approx(dict(+expected))
