"""Whole scripts, and how they end."""

import signal
import subprocess

import pytest
from rig import DEADLINE, cli, commands, ctrl_c, eventually, vms

CREATE = "box = hf.sandbox('busybox', memory='128MiB'{})\n"
SLEEPS = "hf.submit(template='busybox', count=9, command=['sleep', '3600'], memory='128MiB'{})"


def output_of(process):
    printed, _ = process.communicate(timeout=DEADLINE)
    assert process.returncode == 0
    return printed


def test_a_script_takes_its_cell_along_and_only_a_named_sandbox_stays(script):
    named = CREATE.format(", name='kept'")
    assert output_of(script(CREATE.format("") + named + "box.write('/note', 'still here')")) == ""
    assert (vms(), commands()) == ([], [])
    assert [(it["name"], it["state"]) for it in cli("sandbox", "list")] == [("kept", "hibernated")]
    assert (
        output_of(script("with hf.sandbox(name='kept') as box: print(box.read_text('/note'))"))
        == "still here\n"
    )
    assert cli("sandbox", "list") == []


@pytest.mark.parametrize(
    "lines",
    [
        CREATE.format("") + "for piece in box.stream('echo; sleep 3600'): print('ready')",
        f"job = {SLEEPS.format('')}\nprint('ready')\njob.wait()",
    ],
    ids=["command", "job"],
)
def test_ctrl_c_leaves_nothing(script, lines):
    process = script(lines, stderr=subprocess.PIPE)
    assert process.stdout.readline() == "ready\n"
    eventually(vms)
    ctrl_c(process)
    assert process.communicate(timeout=DEADLINE)[1].endswith("\nKeyboardInterrupt\n")
    assert (process.returncode, vms(), commands()) == (-signal.SIGINT, [], [])
    assert cli("sandbox", "list") == []
    assert {it["state"] for it in cli("jobs")} <= {"finished", "cancelled"}


def test_a_script_that_is_killed_leaves_no_process_and_its_named_job_can_go_on(script):
    submit = SLEEPS.format(", name='resumed'")
    process = script(f"{submit}.wait()")
    eventually(lambda: vms() and len(commands()) == 2)
    process.kill()
    eventually(lambda: not vms() and not commands())
    assert cli("results", "resumed") == []

    process = script(f"with {submit}: input()")
    eventually(vms)
    process.communicate("\n", timeout=DEADLINE)
    assert [it["outcome"] for it in cli("results", "resumed")] == ["cancelled"] * 9


def test_the_cell_stays_for_as_long_as_any_script_uses_it(script, tmp_path):
    lines = CREATE.format("") + "print('ready'); input(); print(box.exec('echo alive').stdout)"
    first = script(lines)
    assert first.stdout.readline() == "ready\n"
    second = script(lines)
    assert second.stdout.readline() == "ready\n"
    assert first.communicate("\n", timeout=DEADLINE)[0] == "alive\n\n"

    job = tmp_path / "job.toml"
    job.write_text(
        "name = 'by-hand'\ntemplate = 'busybox'\ncount = 1\ncommand = ['true']\nmemory = '128m'"
    )
    ran = subprocess.run(["holdfast", "run", job], capture_output=True, text=True, timeout=DEADLINE)
    assert (ran.returncode, "goes next" in ran.stderr) == (0, False)

    assert second.communicate("\n", timeout=DEADLINE)[0] == "alive\n\n"
    eventually(lambda: not vms() and not commands())


def test_a_forked_child_neither_holds_the_cell_nor_ends_it(script):
    lines = CREATE.format("") + (
        "import os, sys\n"
        "box.exec('true')\n"
        "if os.fork() == 0: print(box.exec('echo child').stdout); sys.exit()\n"
        "os.wait()\n"
        "print(box.exec('echo parent').stdout)\n"
        "if os.fork() == 0: input(); os._exit(0)\n"
    )
    process = script(lines)
    assert process.wait(DEADLINE) == 0
    assert (vms(), commands()) == ([], [])
    assert process.communicate("\n")[0].split() == ["child", "parent"]
