"""What the tests see from outside the package."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

# Far above anything that a test waits for, even on a machine that is busy emulating.
DEADLINE = 180

SMALL = {"memory": "128MiB"}


def eventually(condition):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.1)


def processes(is_wanted):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if is_wanted(process):
                found.append(int(process.name))
    return found


def vms():
    """The QEMUs that work inside the tests' state folder."""
    home = os.environ["XDG_STATE_HOME"]
    return processes(
        lambda it: (
            (it / "exe").readlink().name.startswith("qemu-system")
            and (it / "cwd").readlink().is_relative_to(home)
        )
    )


def commands():
    """The `holdfast` processes that use the tests' state folder."""
    mark = f"XDG_STATE_HOME={os.environ['XDG_STATE_HOME']}".encode()
    return processes(
        lambda it: (
            (it / "exe").readlink().name == "holdfast"
            and mark in (it / "environ").read_bytes().split(b"\0")
        )
    )


def cli(*words):
    printed = subprocess.check_output(["holdfast", "--json", *words], timeout=DEADLINE)
    return [json.loads(line) for line in printed.splitlines()]


def ctrl_c(process):
    os.killpg(process.pid, signal.SIGINT)
