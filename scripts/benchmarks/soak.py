#!/usr/bin/env python3
"""Trivial tasks in real VMs on one worker, in ten jobs. Usage: soak [TASKS]

After each job, with no VM left, it notes what the worker holds. The first job is the baseline.
"""

import os
import subprocess
import sys
import time

from cell import cpu_seconds, memory_mib, scratch_cell, spread, trivial_job

JOBS = 10

# The rate follows the host's speed. The daemon's own time a task would show a slowing sooner.
COLUMNS = "tasks/s", "CPU ms/task", "memory, MiB", "descriptors", "disk, KiB"

# For the planner to finish a job, and the worker to let go of it.
SETTLE_SECONDS = 3


def main(tasks: int = 20_000) -> None:
    with scratch_cell() as cell:
        cell.build_busybox()
        cell.start_daemons()
        cell.time_trivial_job("warm-up")
        pid, rows = cell.daemons["w0"].pid, []
        print(f"{'job':>4}", *(f"{title:>11}" for title in COLUMNS))
        for number in range(JOBS):
            name, count = f"soak-{number}", tasks // JOBS
            began, cpu = time.monotonic(), cpu_seconds(pid)
            cell.run("run", "-", stdin=trivial_job(name, count))
            pace = count / (time.monotonic() - began), 1000 * (cpu_seconds(pid) - cpu) / count
            time.sleep(SETTLE_SECONDS)
            if len(attempts := cell.run("results", name, "--all-attempts")) != count:
                raise SystemExit(f"{name} took {len(attempts)} attempts")
            disk = int(subprocess.check_output(["du", "-sk", cell.folder / "w0"]).split()[0])
            rows.append((*pace, memory_mib(pid, "Rss"), len(os.listdir(f"/proc/{pid}/fd")), disk))
            print(f"{number + 1:4}", *(f"{value:11.1f}" for value in rows[-1]), flush=True)
        for title, values in zip(COLUMNS, zip(*rows, strict=True), strict=True):
            print(f"{title}: {spread(values, 1)}; last over first {values[-1] / values[0]:.2f}")
        warnings = (cell.folder / "w0.log").read_text().count("warning:")
        print(f"every task succeeded at its first attempt; the worker logged {warnings} warnings")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
