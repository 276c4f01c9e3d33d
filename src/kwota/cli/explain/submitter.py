"""Whose the jobs of a file would be. Limits and budgets go by that."""

from collections.abc import Sequence

from msgspec.structs import replace

from kwota.api.cluster_state import ClusterState
from kwota.api.queue_policy import QueuePolicy
from kwota.api.users import USER, rights_to_name, user_of
from kwota.api.workload import Workload
from kwota.explain.submissions import Outcome
from kwota.kube.client import Client
from kwota.kube.identity import may_i, who_am_i


async def with_users(client: Client, state: ClusterState, outcomes: Sequence[Outcome]) -> list[Outcome]:
    """As the webhook would record them: whoever asks, or a user whom the job names and for whom they may submit."""
    if not (state.of_type(QueuePolicy) or state.own_standings):
        return list(outcomes)
    asker = await who_am_i(client)
    users: dict[tuple[str, str], str] = {}  # by namespace and named user
    found: list[Outcome] = []
    for each in outcomes:
        if isinstance(each, Workload):
            key = _, named = each.metadata.namespace, user_of(each.metadata)
            if key not in users:
                may_name = named and any([await may_i(client, right) for right in rights_to_name(*key)])
                users[key] = named if may_name else asker
            metadata = replace(each.metadata, annotations=each.metadata.annotations | {USER: users[key]})
            found.append(replace(each, metadata=metadata))
        else:
            found.append(each)
    return found
