"""The `inspect` command, which finds the provider by its entry point."""

import os
import sys
import tarfile
from pathlib import Path

import holdfast
import pytest
from holdfast.inspect import HoldfastConfig, settle
from inspect_ai.log import read_eval_log
from rig import DEADLINE, cli, commands, ctrl_c, eventually, vms

INSPECT = Path(sys.executable).with_name("inspect")

TASK = """
import anyio
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool
from inspect_ai.util import sandbox
from holdfast.inspect import HoldfastConfig

@tool
def shell():
    async def execute(line: str):
        '''Runs a line.

        Args:
            line: The line.
        '''
        return (await sandbox().exec(["sh", "-c", line])).stdout
    return execute

@task
def small(then="true"):
    asked = []

    async def mock(messages, *_):
        asked.append(messages)
        while len(asked) < 4:
            await anyio.sleep(0.05)
        if messages[-1].role == "tool":
            output = ModelOutput.from_content("mockllm", messages[-1].text)
        else:
            line = f"cat *.txt; hostname; {then}"
            output = ModelOutput.for_tool_call("mockllm", "shell", {"line": line})
        # Or Inspect would download a tokenizer, to count them.
        output.usage = ModelUsage()
        return output

    return Task(
        [Sample("hello", target=f"word-{n}", files={f"{n}.txt": f"word-{n} "}) for n in range(6)],
        solver=[use_tools(shell()), generate()],
        scorer=includes(),
        model=get_model("mockllm/model", custom_outputs=mock),
        sandbox=("holdfast", HoldfastConfig(template="busybox", memory="128MiB")),
    )
"""


@pytest.fixture
def inspect_eval(start, busybox, tmp_path):
    (tmp_path / "small.py").write_text(TASK)
    # Whatever Inspect might ask of the internet meets a closed port here. So would the provider,
    # if it took a proxy to its worker.
    closed = dict.fromkeys(["http_proxy", "https_proxy"], "http://127.0.0.1:1")
    env = {**os.environ, **closed, "HOLDFAST_CPUS": "1"}
    words = "eval small.py --model mockllm/model --max-samples 4 --display plain --log-dir logs"
    return lambda *more: start(INSPECT, *words.split(), *more, env=env)


def log_in(folder):
    [file] = (folder / "logs").glob("*.eval")
    return read_eval_log(file)


def assert_nothing_is_left():
    assert (vms(), commands(), cli("sandbox", "list")) == ([], [], [])


@pytest.mark.parametrize("is_image", [False, True], ids=["template", "image"])
def test_each_sample_has_its_own_vm(inspect_eval, tmp_path, busybox_root, is_image):
    if is_image:
        with tarfile.open(tmp_path / "image.tar", "w") as tar:
            tar.add(busybox_root, ".")
    process = inspect_eval(*["--sandbox", "holdfast:./image.tar"] if is_image else [])
    printed, _ = process.communicate(timeout=DEADLINE)
    log = log_in(tmp_path)
    assert log.status == "success", printed
    words, hosts = zip(*(it.output.completion.split() for it in log.samples), strict=True)
    assert (words, len(set(hosts))) == (tuple(f"word-{n}" for n in range(6)), 6)
    assert is_image or log.eval.sandbox.config == HoldfastConfig(
        template="busybox", memory="128MiB"
    )
    assert_nothing_is_left()


@pytest.mark.parametrize("moment", [1, 4], ids=["while they start", "while they run"])
def test_ctrl_c_leaves_no_vm(inspect_eval, tmp_path, moment):
    process = inspect_eval("-T", "then=sleep 3600")
    eventually(lambda: len(vms()) >= moment)
    for it in cli("sandbox", "list") if moment == 4 else []:
        wait = "until ps | grep -q '[s]leep 360[0]'; do sleep 0.1; done"
        cli("sandbox", "exec", it["id"], "--", "sh", "-c", wait)
    ctrl_c(process)
    process.communicate(timeout=DEADLINE)
    assert log_in(tmp_path).status == "cancelled"
    assert_nothing_is_left()


def test_sandboxes_can_be_kept_and_cleared_up_later(inspect_eval, start, tmp_path):
    inspect_eval("--no-sandbox-cleanup", "--limit", "4").communicate(timeout=DEADLINE)
    assert log_in(tmp_path).status == "success"
    assert [it["state"] for it in cli("sandbox", "list")] == ["hibernated"] * 4
    printed, _ = start(INSPECT, "sandbox", "cleanup", "holdfast").communicate(timeout=DEADLINE)
    assert printed.count("destroyed inspect-small-") == 4
    assert_nothing_is_left()


def test_text_is_a_template_or_an_image_and_never_a_dockerfile():
    assert settle("python") == HoldfastConfig(template="python")
    assert settle("python:3.13") == HoldfastConfig(image="python:3.13")
    for config in None, "/task/Dockerfile", "compose.yaml":
        with pytest.raises(holdfast.InputError, match="a template or an image"):
            settle(config)
