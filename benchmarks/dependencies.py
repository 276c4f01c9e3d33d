"""A chain of dependencies costs CPU time in proportion to its length, in whatever order its jobs come.

All the Jobs are there before the first ends. They pass the webhooks' rules, the job life cycle and the engine.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from pathlib import Path

import kwota

QUEUES = Path(__file__).parents[1] / "examples" / "teams.yaml"
MOST_GROWTH = 1.5  # of the cost of one job, from the short chain to the long one
ORDERS = {"first to last": lambda jobs: None, "last to first": list.reverse, "shuffled": random.Random(0).shuffle}


def job(number):
    notes = {"kwota/duration": "1s"} | ({"kwota/after": f"step-{number - 1}"} if number else {})
    metadata = {"name": f"step-{number}", "labels": {"kueue.x-k8s.io/queue-name": "vision"}, "annotations": notes}
    container = {"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": template}}


def seconds_for(length, arrange):
    jobs = [job(number) for number in range(length)]
    arrange(jobs)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "chain.json")
        file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": jobs}))
        began = time.process_time()
        results = kwota.simulate(QUEUES, file).jobs
        spent = time.process_time() - began
    assert {each.name: each.started for each in results} == {f"step-{number}": number for number in range(length)}
    return spent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=10_000)
    lengths = parser.parse_args().length // 10, parser.parse_args().length
    seconds_for(10, list.reverse)  # loads the code
    worst = 0
    for order, arrange in ORDERS.items():
        short, long = (seconds_for(length, arrange) / length * 1000 for length in lengths)
        print(f"{order}: {short:.2f} ms a job at {lengths[0]:,}, {long:.2f} ms at {lengths[1]:,}", flush=True)
        worst = max(worst, long / short)
    return worst > MOST_GROWTH


if __name__ == "__main__":
    sys.exit(main())
