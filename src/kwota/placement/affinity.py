"""Required pod affinity and anti-affinity: the pod's own, and that of the pods already placed."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping

from kwota.placement.demand import AssignedPod, PodDemand, Term
from kwota.placement.nodes import Host
from kwota.placement.refusals import AFFINITY, Refusal, refusal

SEARCHES_KEPT = 64

_NO_FRIEND = refusal(AFFINITY, "node(s) didn't match pod affinity rules")
_FOE = refusal(AFFINITY, "node(s) didn't match pod anti-affinity rules")
_UNWELCOME = refusal(AFFINITY, "node(s) didn't satisfy existing pods anti-affinity rules")

Domain = tuple[str, str]  # a topology key and its value
Search = tuple[tuple[Term, ...], bool]  # terms that must all select a pod, and whether tentative pods count


class Neighbours:
    """Finds the placed pods that a pod must be near or away from."""

    def __init__(self, hosts: Mapping[str, Host], booked: Mapping[str, tuple[AssignedPod, str]]) -> None:
        self._hosts, self._booked = hosts, booked
        self._namespace_labels: dict[str, dict[str, str]] = {}
        self._repelling: dict[Term, Counter[str]] = {}
        self._found: OrderedDict[Search, Counter[str]] = OrderedDict()

    def label_namespace(self, name: str, labels: dict[str, str]) -> bool:
        if self._namespace_labels.get(name, {}) == labels:
            return False
        self._namespace_labels[name] = labels
        if not labels:
            del self._namespace_labels[name]
        self._found.clear()
        return True

    def count(self, assigned: AssignedPod, node: str, sign: int) -> None:
        for term in assigned.repels:
            _tally(self._repelling.setdefault(term, Counter()), node, sign)
            if not self._repelling[term]:
                del self._repelling[term]
        for search, nodes in self._found.items():
            if self._finds(search, assigned):
                _tally(nodes, node, sign)

    def selects(self, terms: Iterable[Term], assigned: AssignedPod) -> bool:
        """Whether any of the terms selects the pod."""
        return any(term.selects(assigned, self._namespace_labels) for term in terms)

    def filter_for(self, demand: PodDemand) -> Callable[[Host], Refusal | None] | None:
        assigned, attracts = demand.assigned, demand.attracts
        if not (attracts or assigned.repels or self._repelling):
            return None
        friends = {domain for term in attracts for domain in self._domains(term, self._nodes_with((attracts, False)))}
        foes = {domain for term in assigned.repels for domain in self._domains(term, self._nodes_with(((term,), True)))}
        unwelcoming = {
            domain
            for term, nodes in self._repelling.items()
            if term.selects(assigned, self._namespace_labels)
            for domain in self._domains(term, nodes)
        }
        # The first of a set of pods that seek each other has nobody to join.
        first = not friends and self._finds((attracts, True), assigned)

        def refuses(host: Host) -> Refusal | None:
            for term in attracts:
                key = term.spec.topology_key
                if key not in host.labels or not (first or (key, host.labels[key]) in friends):
                    return _NO_FRIEND
            if not foes.isdisjoint(host.labels.items()):
                return _FOE
            return None if unwelcoming.isdisjoint(host.labels.items()) else _UNWELCOME

        return refuses

    def _finds(self, search: Search, assigned: AssignedPod) -> bool:
        terms, tentative_too = search
        return (tentative_too or not assigned.tentative) and all(
            t.selects(assigned, self._namespace_labels) for t in terms
        )

    def _nodes_with(self, search: Search) -> Counter[str]:
        """One walk over all pods, which `count` then keeps true for the next pod with the same terms."""
        if search not in self._found:
            self._found[search] = Counter(
                node for assigned, node in self._booked.values() if self._finds(search, assigned)
            )
            if len(self._found) > SEARCHES_KEPT:
                self._found.popitem(last=False)
        self._found.move_to_end(search)
        return self._found[search]

    def _domains(self, term: Term, nodes: Iterable[str]) -> list[Domain]:
        key, hosts = term.spec.topology_key, self._hosts
        return [(key, hosts[name].labels[key]) for name in nodes if name in hosts and key in hosts[name].labels]


def _tally(nodes: Counter[str], node: str, sign: int) -> None:
    nodes[node] += sign
    if not nodes[node]:
        del nodes[node]
