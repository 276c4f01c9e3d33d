"""Limits, budgets, windows and dependencies in one run, with the judges of all four, amid restarts and kills."""

from msgspec.structs import replace

from tests.cluster.budget_judge import JudgesBudgets
from tests.cluster.budgets import AMPLE, BudgetSetup, BudgetSimulation, RecordingServer, near_midnight
from tests.cluster.dependencies import DependencyJudge, DependencyPeople, DependencyServer
from tests.cluster.elastic import ElasticJudge, ElasticPeople
from tests.cluster.judge import Judge
from tests.cluster.limits import Administrator, Recounting
from tests.cluster.people import People
from tests.cluster.simulation import mixed
from tests.cluster.windows import JudgesWindows, WindowSetup
from tests.support import objects


class PolicySetup(BudgetSetup, WindowSetup):
    def __init__(self, pick, may_provision=False):
        self.begins = near_midnight(pick)
        super().__init__(pick, may_provision)
        self.most_jobs, self.acts = self.most_jobs + 2, self.acts + 6  # since so many are held
        self.windows = {queue.key: list(self._windows()) for queue in self.cluster_queues}

    def budgets(self):
        """Under tight ones, few jobs would last until a window."""
        return super().budgets() if self._pick.random() < 0.6 else [AMPLE]

    def objects(self):
        """The administrator applies the policies."""
        return [each for each in super().objects() if each.kind != "QueuePolicy"]


class EditsEveryRule(Administrator):
    """It never deletes a policy or moves a window: the judges would not know what is counted, or may be over quota."""

    def _policy(self, name):
        rest = self._with_windows(name, budgets=self._setup.budgets()).spec
        self._tell(f"give {name} {rest.budgets} and {rest.windows}")
        policy = super()._policy(name)
        return replace(policy, spec=replace(policy.spec, budgets=rest.budgets, windows=rest.windows))

    def _with_windows(self, name, **spec):
        return objects.queue_policy(name, windows=self._setup.windows[name], **spec)

    def edit_policy(self):
        self._server.apply(self._policy(self._pick.choice(self._setup.cluster_queues).key))

    def lift_policies(self):
        for queue in self._setup.cluster_queues:
            if (policy := self._with_windows(queue.key, budgets=[AMPLE])).spec != self._stored(policy).spec:
                self._server.apply(policy)


class PolicySimulation(BudgetSimulation):
    setup_class, server_class = PolicySetup, mixed(DependencyServer, RecordingServer)

    def _cast(self, is_elastic):
        judges = Recounting, JudgesBudgets, JudgesWindows, DependencyJudge, ElasticJudge if is_elastic else Judge
        return mixed(*judges), mixed(EditsEveryRule, DependencyPeople, ElasticPeople if is_elastic else People)

    def _beginning(self):
        return self._setup.begins
