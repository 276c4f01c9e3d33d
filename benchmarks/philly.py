"""Checks `kwota plan` on Microsoft's Philly trace against the answer of a separate simulation, and times it.

    python -m benchmarks.philly FOLDER

FOLDER holds philly.csv.gz, and a README.md with the 95th-percentile waits on both sides of the answer.
"""

import argparse
import csv
import gzip
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

TEAMS = 6
MOST_SECONDS = 60
COLUMNS = {"name": "job_id", "queue": "user", "submit": "submit_time", "nvidia.com/gpu": "num_gpu"}


def trace_flags(trace: Path) -> list[str]:
    """For the jobs that ask for a GPU, of the teams with the most GPU-hours."""
    use: Counter[str] = Counter()
    with gzip.open(trace, "rt") as rows:
        for row in csv.DictReader(rows):
            use[row["user"]] += int(row["num_gpu"]) * int(row["duration"])
    teams = ",".join(team for team, _ in use.most_common(TEAMS))
    columns = [f"--column={field}={title}" for field, title in COLUMNS.items()]
    return [f"--trace={trace}", *columns, "--unit=time=m", f"--where=user={teams}", "--where=num_gpu>0"]


def expected_minutes(folder: Path) -> dict[int, int]:
    """By the number of GPUs."""
    text = (folder / "README.md").read_text()
    ((short_wait, short, enough_wait, enough),) = re.findall(
        r"(\d+) minutes with (\d+) GPUs and (\d+) with (\d+)", text
    )
    return {int(short): int(short_wait), int(enough): int(enough_wait)}


def kwota(*args: str) -> str:
    return subprocess.run([sys.executable, "-m", "kwota", *args], stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    flags, expected = trace_flags(folder / "philly.csv.gz"), expected_minutes(folder)
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as queues:
        print(kwota("draft", "--pool", *flags), file=queues, flush=True)
        began = time.monotonic()
        plan = json.loads(kwota("plan", queues.name, *flags, "--target=p95<=1h", "--step=8", "--output=json"))
        seconds = time.monotonic() - began
    found = {each["total"]: each["figures"]["p95<=1h"] / 60 for each in plan["trials"] if each["total"] in expected}
    print(f"{plan['total']} GPUs, from a start of {plan['current']['total']}, in {seconds:.0f} s")
    print(f"Minutes of waiting by GPUs: {found}, expected {expected}")
    if plan["total"] != max(expected) or found != expected:
        sys.exit("wrong")
    if seconds > MOST_SECONDS:
        sys.exit(f"slower than {MOST_SECONDS} s")


if __name__ == "__main__":
    main()
