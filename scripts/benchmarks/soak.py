#!/usr/bin/env python3
"""Trivial tasks in real VMs on one worker, in ten jobs. Usage: soak [TASKS]

After each job, with no VM left, it notes what the worker holds. A shared host's speed drifts over
such a run, so the baseline for speed is a new cell, with which the soaked one then takes turns.
"""

import os
import subprocess
import sys
import time
from collections.abc import Sequence

from cell import Cell, cpu_seconds, memory_mib, scratch_cell, spread, trivial_job

JOBS = 10

# Of each cell, with a tenth of a job's tasks. Even, so that each goes first as often.
TURNS = 6

PACE = "tasks/s", "CPU ms/task"

# A host may take back the pages of the program itself, which would hide a leak in resident memory.
HOLDINGS = "anonymous, MiB", "descriptors", "disk, KiB"

# For the planner to finish a job, and the worker to let go of it.
SETTLE_SECONDS = 3


def start(cell: Cell) -> None:
    cell.build_busybox()
    cell.start_daemons()
    cell.time_trivial_job("warm-up")


def pace_of_job(cell: Cell, name: str, count: int) -> tuple[float, float]:
    pid = cell.daemons["w0"].pid
    began, cpu = time.monotonic(), cpu_seconds(pid)
    cell.run("run", "-", stdin=trivial_job(name, count))
    pace = count / (time.monotonic() - began), 1000 * (cpu_seconds(pid) - cpu) / count
    time.sleep(SETTLE_SECONDS)
    if len(attempts := cell.run("results", name, "--all-attempts")) != count:
        raise SystemExit(f"{name} took {len(attempts)} attempts")
    return pace


def holdings(cell: Cell) -> tuple[float, int, int]:
    pid = cell.daemons["w0"].pid
    disk = int(subprocess.check_output(["du", "-sk", cell.folder / "w0"]).split()[0])
    return memory_mib(pid, "Anonymous"), len(os.listdir(f"/proc/{pid}/fd")), disk


def soak(cell: Cell, count: int) -> None:
    titles = *PACE, *HOLDINGS
    rows: list[Sequence[float]] = []
    print(f"{'job':>4}", *(f"{title:>14}" for title in titles))
    for number in range(1, JOBS + 1):
        rows.append((*pace_of_job(cell, f"soak-{number}", count), *holdings(cell)))
        print(f"{number:4}", *(f"{value:14.1f}" for value in rows[-1]), flush=True)
    for title, values in zip(titles, zip(*rows, strict=True), strict=True):
        print(f"{title}: {spread(values, 1)}; last over first {values[-1] / values[0]:.2f}")


def take_turns(soaked: Cell, new: Cell, count: int) -> None:
    turns = []
    for turn in range(TURNS):
        order = (soaked, new) if turn % 2 else (new, soaked)
        turns.append({cell: pace_of_job(cell, f"turn-{turn}", count) for cell in order})
    for at, title in enumerate(PACE):
        print(f"{title}, soaked over new: {spread([it[soaked][at] / it[new][at] for it in turns])}")


def main(tasks: int = 20_000) -> None:
    with scratch_cell() as soaked, scratch_cell() as new:
        start(soaked)
        soak(soaked, tasks // JOBS)
        start(new)
        take_turns(soaked, new, max(1, tasks // JOBS // 10))
        warnings = (soaked.folder / "w0.log").read_text().count("warning:")
        print(f"every task succeeded at its first attempt; the worker logged {warnings} warnings")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
