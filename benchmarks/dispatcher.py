"""What one forecast of the dispatcher kwota/soonest-start costs, on three full workers.

python -m benchmarks.dispatcher
"""

import gc
import time
from itertools import chain

from kwota.checks.multikueue.soonest.contents import SETTINGS, WorkerContents
from kwota.checks.multikueue.soonest.forecast import FleetForecast, SeenWorker, WorkerQuestion
from tests.support.sim import Sim

WORKERS = ("east", "west", "north")
# Running and waiting on each worker, and arriving at the manager.
CASES = (100, 200, 1), (100, 1000, 1), (100, 10000, 1), (100, 10000, 200), (1000, 200, 200), (5000, 0, 1)
DAY = {"maximumExecutionTimeSeconds": 86400}


def measure(running, waiting, arriving):
    sim, contents = Sim(), WorkerContents()
    sim.queue("q", cpu=running)
    sim.apply(*[sim.make(f"own-{n}", "q", cpu=1, spec=DAY) for n in range(running + waiting)])
    for workload in sim.driver.workloads.values():
        contents.note(None, workload)
    settings = [obj for obj in sim.driver.objects.values() if isinstance(obj, SETTINGS)]
    jobs = [sim.make(f"new-{n}", "q", cpu=1, spec=DAY) for n in range(arriving)]
    gc.collect()
    gc.disable()  # as in the controller
    began = resumed = time.process_time()
    seen = {name: SeenWorker(contents.extract(sim.config, settings, jobs)) for name in WORKERS}
    questions = [WorkerQuestion(each, WORKERS) for each in jobs]
    forecast = FleetForecast(questions, seen, sim.config, sim.now, lambda: time.process_time() < resumed + 0.005)
    longest = 0
    for _ in chain(forecast.run(), forecast.clear()):
        longest, resumed = max(longest, time.process_time() - resumed), time.process_time()
    gc.enable()
    print(f"{running:8} {waiting:8} {arriving:8} {time.process_time() - began:8.2f} {longest * 1000:16.0f}")


if __name__ == "__main__":
    print(" running  waiting arriving  seconds longest slice/ms")
    for case in CASES:
        measure(*case)
