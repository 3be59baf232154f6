#!/usr/bin/env python3
"""One trivial task on an idle, warm cell, from submit to result. Usage: one-task [ROUNDS]

The baseline is the same task restored with no scheduler.
"""

import random
import statistics
import subprocess
import sys
import time

from cell import Cell, scratch_cell, spread, trivial_job


def measure(cell: Cell, title: str, rounds: int) -> None:
    cell.build_busybox()
    cell.start_daemons()
    cell.time_trivial_job("warm-up")
    times = []
    for number in range(rounds):
        # So that a round meets each poll at any phase.
        time.sleep(random.uniform(1, 2))
        times.append(cell.time_trivial_job(f"round-{number}") * 1000)
    cell.stop("w0")
    (cell.folder / "bare.toml").write_text(trivial_job("bare", rounds))
    command = ["holdfast-bare", "bare.toml", "--state-dir=w0", "--at-once=1"]
    bare = float(subprocess.check_output(command, cwd=cell.folder, env=cell.env)) * 1000 / rounds
    ratio = statistics.median(times) / bare
    print(f"{title:20} {spread(times, 0)} ms; {ratio:.1f} times a bare restore's {bare:.0f} ms")


def main(rounds: int = 20) -> None:
    with scratch_cell() as cell:
        measure(cell, "a folder", rounds)
    with scratch_cell() as cell:
        cell.use_minio()
        cell.env["HOLDFAST_NUDGE"] = "127.0.0.1"
        measure(cell, "MinIO, with nudges", rounds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
