"""Words for a Workload that lacks room on the nodes of a topology."""

from kwota.engine.accounts import PLANNED
from kwota.engine.core import Engine
from kwota.engine.flavors import Choice
from kwota.engine.records import Record
from kwota.engine.topology.cells import EMPTY
from kwota.engine.topology.spreading import most
from kwota.engine.topology.wishes import Wish
from kwota.explain.answers import Cause
from kwota.explain.phrases import job_names, sentence


def crowding_cause(choice: Choice, engine: Engine) -> Cause | None:
    """None if the nodes were not what the engine found lacking."""
    if not choice.crowding:
        return None
    need = choice.crowding[-1][0]
    wishes = [wish for crowded, wish in choice.crowding if crowded is need]
    hopeful = next((wish for wish in wishes if wish.fits(EMPTY)), None)
    wish = hopeful or wishes[0]
    others = [sentence(each.obstacle()) for each in wishes if each is not wish]
    cause = Cause("TopologyFull", sentence(wish.obstacle()), others, ["Ask for fewer pods, or for a looser topology."])
    if hopeful is None:
        cause.code = "ExceedsTopology" if len(wishes) == len(need.options) else cause.code
        cause.remedies.append("Add ready nodes to the flavor that take its pods.")
        return cause
    group = next((group for group in wish.groups if not group.fits(PLANNED)), None)
    if group:
        cause.summary += f" Now {max(0, most(group.survey(PLANNED), group.rule)):,} would fit."
    if tenants := _tenants(wish, engine):
        cause.details.insert(0, f"Its nodes are used by {job_names(tenants)}.")
    cause.remedies.insert(0, "Wait until pods have left those nodes.")
    return cause


def _tenants(wish: Wish, engine: Engine) -> list[Record]:
    flavors = {group.layout.flavor for group in wish.groups}
    running = (booking for queue in engine.setup.queues.values() for booking in queue.running)
    return [booking.record for booking in running if any(account.key[0] in flavors for account in booking.usage)]
