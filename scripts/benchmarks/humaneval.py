#!/usr/bin/env python3
"""HumanEval, a fresh VM for each task and two at a time: Holdfast, bare restores and Nomad.

Usage: humaneval HumanEval.jsonl.gz [ROUNDS]. Nomad's network namespace needs root.
"""

import re
import subprocess
import sys
import time
from pathlib import Path

from cell import Cell, scratch_cell, spread

HERE = Path(__file__).absolute().parent
JOB = HERE.parents[1] / "examples/humaneval.toml"

IMPORTS = "import collections, copy, hashlib, math, random, re, string, typing"

# As the manual has it: the imports come before the snapshot, and Python does not take itself apart.
RUNNER = f"import os, sys; {IMPORTS}; exec(sys.stdin.read(), {{}}); sys.stdout.flush(); os._exit(0)"


def time_job(cell: Cell, name: str, text: str, tasks: str) -> float:
    began = time.monotonic()
    cell.run("run", "-", f"--name={name}", f"--tasks={tasks}", stdin=text)
    return time.monotonic() - began


def one_round(tasks: str) -> dict[str, float]:
    plain = JOB.read_text()
    prestart = plain + "prestart = true\n"
    tuned = re.sub(r"(?m)^command = .*", f'command = ["python3", "-c", "{RUNNER}"]', prestart)
    with scratch_cell() as cell:
        cell.use_minio()
        warm = f"--warm=python3 -c '{IMPORTS}'"
        cell.run("template", "build", "python", "--from=debian:python3", warm)
        cell.start_daemons(1, "--cpus=2", "--memory=2GiB")
        # The baselines find their image and their snapshot on this machine, and so does Holdfast.
        cell.run(
            "run", "-", stdin="name='w'\ntemplate='python'\ncount=1\ncommand=['sh']\nmemory='256m'"
        )
        jobs = {"Holdfast": plain, "prestart": prestart, "prestart-with-imports": tuned}
        times = {name: time_job(cell, name, text, tasks) for name, text in jobs.items()}
        cell.stop("w0")
        cell.stop("planner")

        def seconds_of(*command: str | Path) -> float:
            return float(subprocess.check_output(command, cwd=cell.folder, env=cell.env))

        bare = ["holdfast-bare", str(JOB), f"--tasks={tasks}", "--state-dir=w0", "--at-once=2"]
        times["bare"] = seconds_of(*bare)
        cell.stop("minio")
        times["Nomad"] = seconds_of(
            "unshare", "--net", sys.executable, HERE / "nomad.py", "w0/cache", tasks
        )
    print(", ".join(f"{name} {seconds:.1f} s" for name, seconds in times.items()), file=sys.stderr)
    return times


def main(tasks: str, rounds: str = "3") -> None:
    runs = [one_round(str(Path(tasks).resolve(strict=True))) for _ in range(int(rounds))]
    for name in runs[0]:
        print(f"{name}: {spread([run[name] for run in runs], 1)} s")
        print(f"  over bare restores' time: {spread([run[name] / run['bare'] for run in runs])}")
        print(f"  times faster than Nomad:  {spread([run['Nomad'] / run[name] for run in runs])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
