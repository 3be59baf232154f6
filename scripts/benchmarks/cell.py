"""A cell of real daemons in a scratch folder, and what the benchmarks measure it with."""

import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

Daemon = subprocess.Popen[bytes]

# For a daemon to start or stop.
PATIENCE_SECONDS = 300

# Loopback needs no proxy.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Cell:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("HOLDFAST_", "AWS_"))}
        self.env |= {
            "HOLDFAST_BUCKET": str(folder / "bucket"),
            "HOLDFAST_ACCEL": os.environ.get("HOLDFAST_ACCEL", "tcg"),
            "HOLDFAST_NOTICE_PERIOD": "0s",
            "XDG_STATE_HOME": str(folder / "state"),
        }
        self.daemons: dict[str, Daemon] = {}
        self.workers: list[str] = []

    def start(self, name: str, *command: str, **env: str) -> Daemon:
        """In a session of its own, so that Ctrl-C reaches only the benchmark."""
        with (self.folder / f"{name}.log").open("ab") as log:
            self.daemons[name] = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.env | env,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.daemons[name]

    def use_minio(self) -> int:
        """Makes a MinIO on loopback the bucket, and returns its port."""
        port = free_port()
        (self.folder / "data/fleet").mkdir(parents=True)
        settings = {"ROOT_USER": "benchmark", "ROOT_PASSWORD": "benchmark", "BROWSER": "off"}
        env = {f"MINIO_{k}": v for k, v in {**settings, "UPDATE": "off", "CI_CD": "on"}.items()}
        self.start("minio", "minio", "server", "--address", f"127.0.0.1:{port}", "data", **env)
        until(lambda: answers(f"http://127.0.0.1:{port}/minio/health/cluster"))
        self.env |= {
            "HOLDFAST_BUCKET": "s3://fleet",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "benchmark",
            "AWS_SECRET_ACCESS_KEY": "benchmark",
        }
        return port

    def build_busybox(self) -> None:
        programs = self.folder / "root/bin"
        programs.mkdir(parents=True)
        shutil.copy("/bin/busybox", programs)
        for applet in "sh", "true":
            (programs / applet).symlink_to("busybox")
        self.run("template", "build", "busybox", "--from", "root", "--warm", "/bin/true")

    def start_daemons(self, workers: int = 1, *flags: str) -> None:
        """A planner and workers `w0`, `w1` and so on, which get the flags."""
        self.start("planner", "holdfast", "planner")
        for name in (f"w{number}" for number in range(workers)):
            self.start(name, "holdfast", "worker", "--name", name, "--state-dir", name, *flags)
            self.workers.append(name)
        until(lambda: sum(it["state"] == "live" for it in self.run("workers")) == workers)

    def run(self, *words: str, stdin: str = "") -> list[dict[str, Any]]:
        ran = subprocess.run(
            ["holdfast", "--json", *words],
            cwd=self.folder,
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
        )
        if ran.returncode != 0:
            raise SystemExit(f"`holdfast {' '.join(words)}` failed:\n{ran.stdout}{ran.stderr}")
        return [json.loads(line) for line in ran.stdout.splitlines()]

    def time_trivial_job(self, name: str) -> float:
        """From before `holdfast run` starts until it has seen its one task succeed."""
        began = time.monotonic()
        self.run("run", "-", stdin=trivial_job(name, 1))
        return time.monotonic() - began

    def stop(self, name: str) -> None:
        """A worker is drained, which ends its VMs."""
        daemon = self.daemons.pop(name)
        daemon.send_signal(signal.SIGUSR1 if name in self.workers else signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            daemon.wait(PATIENCE_SECONDS)
        daemon.kill()


@contextmanager
def scratch_cell() -> Iterator[Cell]:
    with tempfile.TemporaryDirectory(prefix="holdfast-bench-") as folder:
        cell = Cell(Path(folder))
        try:
            yield cell
        finally:
            for name in reversed(list(cell.daemons)):
                cell.stop(name)


def trivial_job(name: str, count: int) -> str:
    return f"name='{name}'\ntemplate='busybox'\ncount={count}\ncommand=['true']\nmemory='256MiB'"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def answers(url: str) -> bool:
    with suppress(OSError), DIRECT.open(url, timeout=5):
        return True
    return False


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("a daemon did not come up in time")
        time.sleep(0.2)


def memory_mib(pid: int, *fields: str) -> float:
    """The sum of those lines of its `smaps_rollup`."""
    lines = (line.split() for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(line[1]) for line in lines if line[0].rstrip(":") in fields) / 1024


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, and the range."""
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f}, of {len(values)})"
