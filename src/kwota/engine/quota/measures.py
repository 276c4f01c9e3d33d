"""The ways in which usage is measured. They are plain numbers, since the hottest code indexes lists by them."""

from typing import Final, NewType

Measure = NewType("Measure", int)

# Quota and node capacity are both kept in these two. An admission has to fit both.
PLANNED: Final = Measure(0)  # once every evicted job has stopped and every preemptor has started
HELD: Final = Measure(1)  # what must not be handed out now

# Only for node capacity.
EMPTY: Final = Measure(2)  # with no Workload at all, but with the pods that no queue placed
NOW: Final = Measure(3)  # PLANNED and HELD together: it reads as the tighter, and a change goes to both
