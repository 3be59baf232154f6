#!/usr/bin/env python3
"""What idle sandboxes of 256 MiB cost their worker. Usage: idle-sandboxes [COUNT [SECONDS]]"""

import sys
import time
from contextlib import suppress
from pathlib import Path

from cell import cpu_seconds, memory_mib, scratch_cell, spread

# For the last one to have done what its first command began.
SETTLE_SECONDS = 15


def qemus_in(folder: Path) -> list[int]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_qemu = (process / "exe").readlink().name.startswith("qemu-system")
            if is_qemu and (process / "cwd").readlink().is_relative_to(folder):
                found.append(int(process.name))
    return found


def main(count: int = 100, seconds: int = 60) -> None:
    with scratch_cell() as cell:
        cell.build_busybox()
        room = [f"--cpus={count}", f"--memory={count * 256}MiB", f"--disk={count}GiB"]
        cell.start_daemons(1, *room)
        names = [f"idle-{number}" for number in range(count)]
        for name in names:
            settings = ["--template=busybox", "--memory=256MiB", "--idle=never"]
            cell.run("sandbox", "create", f"--name={name}", *settings)
            cell.run("sandbox", "exec", name, "--", "true")
        time.sleep(SETTLE_SECONDS)

        daemon, vms = cell.daemons["w0"].pid, qemus_in(cell.folder)
        if len(vms) != count:
            raise SystemExit(f"{len(vms)} VMs run, and not {count}")
        before = [cpu_seconds(pid) for pid in (daemon, *vms)]
        time.sleep(seconds)
        of_daemon, *of_vms = (
            100 * (cpu_seconds(pid) - then) / seconds
            for pid, then in zip((daemon, *vms), before, strict=True)
        )
        private = [memory_mib(pid, "Private_Clean", "Private_Dirty") for pid in vms]
        print(
            f"a VM's private memory: {spread(private, 1)} MiB; {max(private) / 256:.0%} of its RAM"
        )
        print(f"a VM's CPU: {spread(of_vms)}% of a core")
        resident, anonymous = (memory_mib(daemon, field) for field in ("Rss", "Anonymous"))
        print(f"the daemon's memory: {resident:.1f} MiB resident, {anonymous:.1f} of it anonymous")
        print(f"the daemon's CPU: {of_daemon:.2f}% of a core")
        cell.run("sandbox", "destroy", *names)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
