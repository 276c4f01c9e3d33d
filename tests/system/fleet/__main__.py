"""Jobs on a manager and two workers, under cut links and kills: python -m tests.system.fleet"""

import argparse
import asyncio
import contextlib
import os
import sys
import tempfile
from pathlib import Path

from tests.system.fleet.run import run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--keep", metavar="FOLDER", help="an empty folder, in which to leave the logs and each cluster's record"
    )
    args = parser.parse_args()
    os.environ.setdefault("GOGC", "300")  # three control planes then need less CPU
    with contextlib.nullcontext(args.keep) if args.keep else tempfile.TemporaryDirectory() as folder:
        faults, seen = asyncio.run(run(Path(folder).resolve(), args.jobs, args.seed))
    print(*(f"{count:6} {what}" for what, count in seen.items()), *faults, f"{len(faults)} faults", sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
