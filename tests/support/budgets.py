"""A `Sim` with one budgeted queue, q, whose calls take no time."""

from datetime import timedelta

from kwota.api.policy_accounts import PolicyAccount
from kwota.engine.messages import Observed, Warn
from tests.support import objects
from tests.support.sim import Sim, StrictDriver

HOUR = 3600
DAY = 24 * HOUR
CHECKED = {"admissionChecksStrategy": {"admissionChecks": [{"name": "nodes"}]}}


def budget(**fields):
    return {"per": "User", "resource": "gpu", "period": "Day"} | fields


def grant(at, **fields):
    return {"per": "User", "account": "ann", "resource": "gpu", "at": at.isoformat()} | fields


class WarnedDriver(StrictDriver):
    warnings = ()

    def step(self):
        decisions = super().step()
        self.warnings += tuple(each for each in decisions if isinstance(each, Warn))
        return decisions


class Budgeted(Sim):
    driver_class = WarnedDriver

    def __init__(self, quota=8, within="Never", spec=None, **fields):
        super().__init__()
        self.quota = {"gpu": quota, "cpu": 100}
        self.apply(objects.admission_check("nodes"))
        self.queue("q", within=within, spec=spec, **self.quota)
        self.policy("q", budgets=[budget(**fields)])
        self.store_spending()

    def job(self, name, gpu=1, hours=None, user="ann", queue="q", **more):
        self.now -= timedelta(seconds=1)
        spec = hours and {"maximumExecutionTimeSeconds": int(hours * HOUR)}
        return self.make(name, queue, spec=spec, user=user, gpu=gpu, cpu=1, **more)

    def run(self, name, **fields):
        return self.apply(self.job(name, **fields))

    def end(self, *names):
        return self.settle(*map(self.ending, names))

    def spend(self, hours, user="ann"):
        """By a job that is gone afterwards."""
        self.run("spender", user=user, hours=hours + 1 / 60)
        self.advance(hours * HOUR)
        self.delete("Workload", "default/spender")

    def store_spending(self):
        self.driver.store_spending()
        self.settle()

    def kill(self, down=0):
        """A restart with no last record."""
        self.now += timedelta(seconds=down)
        self.driver.engine, self.driver._receipts = type(self.engine)(self.config), []
        return self.settle(*map(Observed, self.store.values()))

    def allowance(self, name="ann", per="User"):
        return self.engine.inspector.allowances("q", [PolicyAccount(per, name)])[0]

    def warnings(self, reason):
        return [(each.about.metadata.name, each.message) for each in self.driver.warnings if each.reason == reason]
