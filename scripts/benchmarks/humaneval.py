#!/usr/bin/env python3
"""HumanEval, a fresh VM for each task and two at a time: Holdfast, bare restores and Nomad.

Usage: humaneval HumanEval.jsonl.gz [ROUNDS]. Nomad's network namespace needs root.
"""

import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cell import Cell, scratch_cell, spread

HERE = Path(__file__).absolute().parent
JOB = HERE.parents[1] / "examples/humaneval.toml"

IMPORTS = "import collections, copy, hashlib, math, random, re, string, typing"

# As the manual has it: the imports come before the snapshot, and Python does not take itself apart.
RUNNER = f"import os, sys; {IMPORTS}; exec(sys.stdin.read(), {{}}); sys.stdout.flush(); os._exit(0)"

# A shared host drifts by more than Holdfast and bare restores differ, so those two take turns.
# An even number, so that each goes first as often.
TURNS = 6

# The seconds of each way. A way's runs are in order, and so pair with those of another.
Round = dict[str, list[float]]


@contextmanager
def warm_daemons(cell: Cell, job_name: str) -> Iterator[None]:
    """The baselines find their image and their snapshot on this machine, and so does Holdfast."""
    cell.start_daemons(1, "--cpus=2", "--memory=2GiB")
    job = f"name='{job_name}'\ntemplate='python'\ncount=1\ncommand=['sh']\nmemory='256MiB'"
    cell.run("run", "-", stdin=job)
    yield
    cell.stop("w0")
    cell.stop("planner")


def time_job(cell: Cell, name: str, text: str, tasks: str) -> float:
    began = time.monotonic()
    cell.run("run", "-", f"--name={name}", f"--tasks={tasks}", stdin=text)
    return time.monotonic() - began


def time_baseline(cell: Cell, *command: str | Path) -> float:
    return float(subprocess.check_output(command, cwd=cell.folder, env=cell.env))


def one_round(tasks: str) -> Round:
    plain = JOB.read_text()
    prestart = plain + "prestart = true\n"
    tuned = re.sub(r"(?m)^command = .*", f'command = ["python3", "-c", "{RUNNER}"]', prestart)
    bare = "holdfast-bare", JOB, f"--tasks={tasks}", "--state-dir=w0", "--at-once=2"
    nomad = "unshare", "--net", sys.executable, HERE / "nomad.py", "w0/cache", tasks
    times: Round = {"Holdfast": [], "bare": []}
    with scratch_cell() as cell:
        cell.use_minio()
        warm = f"--warm=python3 -c '{IMPORTS}'"
        cell.run("template", "build", "python", "--from=debian:python3", warm)
        for turn in range(TURNS):
            if turn % 2 == 1:
                times["bare"].append(time_baseline(cell, *bare))
            with warm_daemons(cell, f"warm-{turn}"):
                times["Holdfast"].append(time_job(cell, f"plain-{turn}", plain, tasks))
            if turn % 2 == 0:
                times["bare"].append(time_baseline(cell, *bare))
        with warm_daemons(cell, "warm"):
            for name, text in {"prestart": prestart, "prestart-with-imports": tuned}.items():
                times[name] = [time_job(cell, name, text, tasks)]
        cell.stop("minio")
        times["Nomad"] = [time_baseline(cell, *nomad)]
    for name, runs in times.items():
        print(f"{name}:", *(f"{seconds:.1f}" for seconds in runs), file=sys.stderr)
    return times


def main(tasks: str, rounds: str = "3") -> None:
    runs = [one_round(str(Path(tasks).resolve(strict=True))) for _ in range(int(rounds))]
    for name in runs[0]:
        print(f"{name}: {spread([seconds for run in runs for seconds in run[name]], 1)} s")
        if name != "Nomad":
            gains = [run["Nomad"][0] / statistics.median(run[name]) for run in runs]
            print(f"  times faster than Nomad: {spread(gains)}")
    pairs = [pair for run in runs for pair in zip(run["Holdfast"], run["bare"], strict=True)]
    print(f"Holdfast over bare restores' time: {spread([ours / bare for ours, bare in pairs])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
