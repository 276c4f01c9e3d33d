"""The judge of admission checks: every answer takes effect, and none outlives its reservation."""

from collections import defaultdict
from datetime import timedelta

from tests.cluster.reading import condition, has_quota, require


class Answers:
    """Remembers by the UID of each Workload what it was told."""

    def __init__(self, driver, checks):
        self._driver, self._checks = driver, set(checks)
        self._ready = defaultdict(set)
        self._must_deactivate, self._must_release = set(), set()
        self._not_before = {}
        driver.watch(self._workload_changed)

    def note(self, workload, check, state, delay):
        uid = workload.metadata.uid
        if state == "Ready":
            self._ready[uid].add(check)
        elif state == "Rejected" and workload.spec.active:
            self._must_deactivate.add(uid)
        elif state == "Retry" and workload.spec.active:
            if has_quota(workload):
                self._must_release.add(uid)
            if delay:
                self._not_before[uid] = self._driver.now + timedelta(seconds=delay)

    def _workload_changed(self, before, after, urgent):
        if not before or not after:
            return
        uid = after.metadata.uid
        if condition(after, "Admitted") and not condition(before, "Admitted"):
            require(self._ready[uid] >= self._checks, "admitted without fresh checks", after.key)
        if not after.spec.active:
            self._must_deactivate.discard(uid)
            self._not_before.pop(uid, None)
        if has_quota(before) and not has_quota(after):
            self._must_release.discard(uid)
            self._ready[uid].clear()
        if has_quota(after) and not has_quota(before):
            require(
                self._driver.now >= self._not_before.get(uid, self._driver.now), "a Retry's delay is lost", after.key
            )

    def check_at_rest(self, workload):
        if condition(workload, "Finished") or workload.metadata.deletion_timestamp or not workload.spec.active:
            return
        require(workload.metadata.uid not in self._must_deactivate, "a Rejected is lost", workload.key)
        require(workload.metadata.uid not in self._must_release, "a Retry is lost", workload.key)
        for check in workload.status.admission_checks:
            over_at = check.last_transition_time + timedelta(seconds=check.requeue_after_seconds or 0)
            is_stuck = check.state == "Rejected" or (check.state == "Retry" and over_at <= self._driver.now)
            require(not is_stuck, "a refusal is never acted on", f"{check.state} for {workload.key}")
