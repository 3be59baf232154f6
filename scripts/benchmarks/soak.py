#!/usr/bin/env python3
"""Trivial tasks in real VMs on one worker, in ten jobs. Usage: soak [TASKS]

After each job, with no VM left, it notes what the worker holds. The first job is the baseline.
"""

import os
import subprocess
import sys
import time

from cell import memory_mib, scratch_cell, trivial_job

JOBS = 10

# For the planner to finish a job, and the worker to let go of it.
SETTLE_SECONDS = 3


def main(tasks: int = 20_000) -> None:
    with scratch_cell() as cell:
        cell.build_busybox()
        cell.start_daemons()
        cell.time_trivial_job("warm-up")
        pid, rows = cell.daemons["w0"].pid, []
        print(f"{'job':>4} {'tasks/s':>9} {'MiB':>9} {'files open':>11} {'disk, KiB':>11}")
        for number in range(JOBS):
            name, began = f"soak-{number}", time.monotonic()
            cell.run("run", "-", stdin=trivial_job(name, tasks // JOBS))
            rate = tasks // JOBS / (time.monotonic() - began)
            time.sleep(SETTLE_SECONDS)
            if len(attempts := cell.run("results", name, "--all-attempts")) != tasks // JOBS:
                raise SystemExit(f"{name} took {len(attempts)} attempts")
            disk = int(subprocess.check_output(["du", "-sk", cell.folder / "w0"]).split()[0])
            rows.append((rate, memory_mib(pid, "Rss"), len(os.listdir(f"/proc/{pid}/fd")), disk))
            print("{:4} {:9.2f} {:9.1f} {:11} {:11}".format(number + 1, *rows[-1]), flush=True)
        ratios = (last / first for first, last in zip(rows[0], rows[-1], strict=True))
        print("last {:9.2f} {:9.2f} {:11.2f} {:11.2f}  times the first".format(*ratios))
        warnings = (cell.folder / "w0.log").read_text().count("warning:")
        print(f"every task succeeded at its first attempt; the worker logged {warnings} warnings")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
