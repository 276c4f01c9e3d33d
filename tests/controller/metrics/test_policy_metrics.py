"""The gauges of limits and budgets."""

from msgspec.structs import replace

from tests.controller.metrics.test_metrics import Watched
from tests.support.budgets import HOUR, Budgeted, budget

OF_ACCOUNTS = ("kwota_limit_usage", "kwota_budget_account_spent_hours")


class Lab(Budgeted, Watched):
    """Ann has held 4 GPUs for three hours, and Bob 1."""

    def __init__(self):
        super().__init__(hours=10)
        self.policy("q", budgets=[budget(hours=10)], limits=[{"per": "User", "resources": {"gpu": 4}, "jobs": 3}])
        self.run("large", gpu=4)
        self.run("small", user="bob")
        self.advance(3 * HOUR)
        self.store_spending()
        self.store_statuses()


def test_each_rule_has_a_few_series_however_many_users_there_are():
    sim = Lab()
    limit = [sim.value(f"kwota_limit{part}", resource="gpu") for part in ("", "_highest_usage", "_full_accounts")]
    assert limit == [4, 4, 1]
    assert sim.value("kwota_limit_highest_usage", per="User", resource="jobs") == 1
    parts = ("hours", "spent_hours", "spent_accounts")
    assert [sim.value(f"kwota_budget_{part}", cluster_queue="q", period="Day") for part in parts] == [10, 15, 1]
    assert [sim.samples(metric) for metric in OF_ACCOUNTS] == [[], []]


def test_a_policy_may_ask_for_a_series_for_each_account():
    sim = Lab()
    policy = sim.store["QueuePolicy", "q"]
    sim.apply(replace(policy, metadata=replace(policy.metadata, annotations={"kwota/account-metrics": "true"})))
    found = [{each.labels["account"]: each.value for each in sim.samples(name, resource="gpu")} for name in OF_ACCOUNTS]
    assert found == [{"ann": 4, "bob": 1}, {"ann": 12, "bob": 3}]


def test_a_faulty_policy_shows_and_the_series_go_with_their_rule():
    sim = Lab()
    assert sim.value("kwota_queue_policy_in_force") == 1
    sim.policy("q", budgets=[budget(hours=10, resource="tpu")])
    sim.store_statuses()
    assert sim.value("kwota_queue_policy_in_force") == 0
    assert sim.samples("kwota_limit") == sim.samples("kwota_budget_hours") == []
