"""The baseline of Nomad's QEMU driver. It must be alone in a network namespace.

Usage: nomad.py CACHE HumanEval.jsonl.gz. CACHE is a worker's, so the kernel and the image are the
same as Holdfast's, and so is the machine. Prints the seconds from the first dispatch to the last end.
"""

import base64
import gzip
import json
import shutil
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from typing import Any

from cell import DIRECT, Cell, answers, scratch_cell, until

API = "http://127.0.0.1:4646/v1"

# Two tasks fit at once.
AGENT = """
disable_update_check = true
client {
  network_interface = "lo"
  cpu_total_compute = 2000
  memory_total_mb   = 2048
  gc_max_allocs     = 1000
  gc_disk_usage_threshold = 100
  options = { "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault" }
}
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
plugin "qemu" {
  config { image_paths = ["%s"] }
}
"""

INIT = """#!/busybox sh
b=/busybox
$b mkdir -p /dev /image /scratch /new
$b mount -t devtmpfs dev /dev
for module in /modules/*; do $b insmod $module 2>/dev/null; done
$b mount -t erofs /dev/vdb /image
$b mount -t tmpfs scratch /scratch
$b mkdir /scratch/upper /scratch/work
$b mount -t overlay -o lowerdir=/image,upperdir=/scratch/upper,workdir=/scratch/work root /new
$b mkdir -p /new/dev
$b mount --bind /dev /new/dev
$b cat /dev/vda | $b chroot /new /usr/bin/python3 -
echo "task exited with $?"
$b reboot -f
"""

KERNEL_LINE = (
    "console=ttyS0 reboot=t no_timer_check tsc_early_khz=2500000 tsc=reliable "
    "loglevel=1 panic=-1 cryptomgr.notests mitigations=off"
)


def ask(path: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    with DIRECT.open(urllib.request.Request(API + path, data)) as answer:
        return json.load(answer)


def make_guest(cell: Cell, cache: Path) -> None:
    """Writes `kernel`, `image` and `initramfs`. A cache names its files by their hashes."""
    for file in filter(Path.is_file, cache.rglob("*")):
        with file.open("rb") as part:
            name = {b"\x7fELF": "kernel", b"0707": "initramfs"}.get(part.read(4), "image")
        shutil.copy(file, cell.folder / name)
    (cell.folder / "init").write_text(INIT)
    (cell.folder / "init").chmod(0o755)
    shutil.copy("/bin/busybox", cell.folder)
    pack = ["cpio", "--create", "--quiet", "--format=newc"]
    more = subprocess.check_output(pack, input=b"init\nbusybox\n", cwd=cell.folder)
    modules = (cell.folder / "initramfs").read_bytes()
    (cell.folder / "initramfs").write_bytes(modules + bytes(-len(modules) % 4) + more)


def job(folder: Path) -> dict[str, Any]:
    words = f"""-nodefaults -no-user-config -no-reboot -machine microvm,acpi=on
        -cpu max,la57=off,erms=off -serial stdio -kernel {folder}/kernel -initrd {folder}/initramfs
        -drive if=none,id=task,format=raw,read-only=on,file=${{NOMAD_TASK_DIR}}/task
        -drive if=none,id=image,format=raw,read-only=on,file={folder}/image
        -device virtio-blk-device,drive=task -device virtio-blk-device,drive=image"""
    config = {
        # The driver insists on a disk of its own, which this guest never sees.
        "image_path": str(folder / "unused"),
        "drive_interface": "none",
        "accelerator": "tcg",
        "args": [*words.split(), "-append", KERNEL_LINE],
    }
    (folder / "unused").write_bytes(bytes(1 << 20))
    task = {
        "Name": "vm",
        "Driver": "qemu",
        "Config": config,
        "DispatchPayload": {"File": "task"},
        "Resources": {"CPU": 1000, "MemoryMB": 256},
    }
    group = {"Name": "task", "Tasks": [task], "RestartPolicy": {"Attempts": 0, "Mode": "fail"}}
    dispatch = {"Payload": "required"}
    return {"ID": "humaneval", "Type": "batch", "ParameterizedJob": dispatch, "TaskGroups": [group]}


def payload(row: dict[str, str]) -> str:
    """The program, as a disk of whole pages."""
    program = "{prompt}{canonical_solution}\n{test}\ncheck({entry_point})\n".format(**row)
    data = program.encode()
    return base64.b64encode(data + b"\n" * (-len(data) % 4096)).decode()


def main(cache: str, tasks: str) -> None:
    if subprocess.check_output(["ip", "-oneline", "link", "show", "up"]):
        raise SystemExit("this is not an empty network namespace")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with gzip.open(tasks, "rt") as lines:
        payloads = [payload(json.loads(line)) for line in lines]
    with scratch_cell() as cell:
        make_guest(cell, Path(cache))
        (cell.folder / "agent.hcl").write_text(AGENT % cell.folder)
        flags = ["-dev", "-log-level=warn", "-config=agent.hcl", f"-data-dir={cell.folder}/nomad"]
        cell.start("nomad", "nomad", "agent", *flags)
        until(
            lambda: answers(API + "/nodes") and [it["Status"] for it in ask("/nodes")] == ["ready"]
        )
        ask("/jobs", {"Job": job(cell.folder)})

        began, states = time.monotonic(), list[str]()
        for data in payloads:
            ask("/job/humaneval/dispatch", {"Payload": data})
        while states.count("complete") < len(payloads):
            time.sleep(0.5)
            summary = ask("/allocations?task_states=false")
            states = [it["ClientStatus"] for it in summary]
            if "failed" in states:
                failed = ask(f"/allocation/{summary[states.index('failed')]['ID']}")
                raise SystemExit(f"a task failed under Nomad: {failed['TaskStates']}")
        seconds = time.monotonic() - began

        logs = [it.read_text() for it in cell.folder.glob("nomad/**/logs/vm.stdout.0")]
        if (passed := sum("task exited with 0" in log for log in logs)) != len(payloads):
            raise SystemExit(f"{passed} of {len(payloads)} tasks passed under Nomad: {logs[:1]}")
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
