"""Inspect's own checks of a provider, in real VMs, as an ordinary user and as root."""

import holdfast
import pytest
from holdfast.inspect import HoldfastConfig
from holdfast.inspect import HoldfastSandboxEnvironment as Provider
from inspect_ai.util._sandbox.self_check import *  # noqa: F403
from rig import eventually, vms

pytestmark = pytest.mark.anyio

# docs/python.md names these.
ROOT_IGNORES_MODES = {
    "test_read_file_not_allowed",
    "test_write_binary_file_without_permissions",
    "test_write_text_file_without_permissions",
}


@pytest.fixture(scope="module", params=["app", None], ids=["user", "root"])
async def environment(request, busybox):
    workdir = request.param and "/tmp"
    config = HoldfastConfig(template=busybox, memory="256MiB", user=request.param, workdir=workdir)
    await Provider.task_init("checks", config)
    environments = await Provider.sample_init("checks", config, {})
    yield environments["default"], config
    await Provider.sample_cleanup("checks", config, environments, False)
    await Provider.task_cleanup("checks", config, True)


@pytest.fixture
def sandbox_env(request, environment):
    if environment[1].user is None and request.node.originalname in ROOT_IGNORES_MODES:
        request.node.add_marker(pytest.mark.xfail(reason="root may read and write any file"))
    return environment[0]


async def test_what_a_model_may_write_does_not_end_an_evaluation(sandbox_env):
    for call in sandbox_env.exec(["echo", "a\0b"]), sandbox_env.read_file("a\0b"):
        with pytest.raises(ValueError, match="embedded null byte"):
            await call
    for command in [], ["echo", "x" * (2 << 20)], ["echo", "\ud800"]:
        assert (await sandbox_env.exec(command)).returncode == 127


@pytest.mark.parametrize("setting", [{"user": "nope"}, {"workdir": "/nope"}])
async def test_a_misspelt_user_or_folder_fails_the_sample_at_its_start(environment, setting):
    with pytest.raises(holdfast.InputError, match="nope"):
        await Provider.sample_init("checks", environment[1].model_copy(update=setting), {})
    eventually(lambda: len(vms()) == 1)
