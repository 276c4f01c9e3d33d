"""Which capacities to try. They are counted in steps.

The search asks for one verdict at a time, so neither the number of cores nor the order in which trials end can change
its answer. Spare cores try what it is likely to ask next.
"""

import heapq
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

_SURPRISE = 3  # a verdict against expectation makes a path as unlikely as so many more trials do


class _Untried(Exception):
    def __init__(self, steps: int) -> None:
        self.steps = steps


@dataclass(frozen=True)
class CapacitySearch:
    """`ceiling` is known to meet the targets. `guess` says where to begin."""

    guess: int
    ceiling: int
    around: int

    def run(self, meets: Callable[[int], bool]) -> int:
        """A capacity that meets the targets while none of the `around` below it does. As many above are tried too."""
        short, enough = self._bracket(meets)
        while enough - short > 1:
            middle = (short + enough) // 2
            short, enough = (short, middle) if meets(middle) else (middle, enough)
        while (lower := next(filter(meets, self.below(enough)), None)) is not None:
            enough = lower
        for steps in self.above(enough):
            meets(steps)
        return enough

    def below(self, steps: int) -> range:
        return range(steps - 1, max(steps - 1 - self.around, -1), -1)

    def above(self, steps: int) -> range:
        return range(steps + 1, steps + 1 + self.around)

    def upcoming(self, known: Mapping[int, bool]) -> Iterator[int]:
        """What is still to be tried: first what is needed now, then the likeliest. It may repeat itself."""
        serials = itertools.count()
        paths = [(0, next(serials), dict(known))]
        while paths:
            cost, _, verdicts = heapq.heappop(paths)
            if (steps := self._next(verdicts)) is not None:
                yield steps
                expected = self._expected(steps, verdicts)
                heapq.heappush(paths, (cost + 1, next(serials), verdicts | {steps: expected}))
                heapq.heappush(paths, (cost + 1 + _SURPRISE, next(serials), verdicts | {steps: not expected}))

    def trials_left(self, known: Mapping[int, bool]) -> int:
        """If there is no surprise."""
        verdicts = dict(known)
        self.run(lambda steps: verdicts.setdefault(steps, self._expected(steps, verdicts)))
        return len(verdicts) - len(known)

    def _bracket(self, meets: Callable[[int], bool]) -> tuple[int, int]:
        """Ever longer strides from the guess, until the verdict changes."""
        here, stride = min(self.guess, self.ceiling), 1
        if meets(here):
            while (lower := max(here - stride, 0)) < here and meets(lower):
                here, stride = lower, 2 * stride
            return (lower if lower < here else -1), here
        while not meets(higher := min(here + stride, self.ceiling)):
            here, stride = higher, 2 * stride
        return here, higher

    def _next(self, verdicts: Mapping[int, bool]) -> int | None:
        def recall(steps: int) -> bool:
            if steps not in verdicts:
                raise _Untried(steps)
            return verdicts[steps]

        try:
            self.run(recall)
        except _Untried as untried:
            return untried.steps
        return None

    def _expected(self, steps: int, verdicts: Mapping[int, bool]) -> bool:
        if any(met for other, met in verdicts.items() if other < steps):
            return True
        if steps >= self.guess:
            return all(met for other, met in verdicts.items() if other > steps)
        return False
