"""A sandbox provider for Inspect AI, which finds it by the name `holdfast`."""

import errno
import os
import posixpath
import re
import secrets
import shlex
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from typing import Any, ClassVar, Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    sandboxenv,
)
from pydantic import BaseModel

from . import AsyncSandbox, Client, CommandError, Exit, InputError, UnavailableError
from ._binary import flags
from ._errors import BadCall
from ._process import log
from ._threads import in_thread

__all__ = ["HoldfastConfig", "HoldfastSandboxEnvironment"]

# Of every sample's sandbox, so that `inspect sandbox cleanup` knows them.
PREFIX = "inspect-"

# A sample mostly waits for its model, so memory runs out before the processor does.
LOCAL_CPU_OVERCOMMIT = 8

# For room in the cell. Inspect may start more samples than that has.
WAIT = "1h"

NOT_EXECUTABLE, NOT_RUNNABLE = 126, 127


class HoldfastConfig(BaseModel, frozen=True, extra="forbid"):
    """It has a `template` or an `image`. `ttl` ends the VMs of an evaluation that was killed."""

    template: str | None = None
    image: str | None = None
    cpus: int | None = None
    memory: str | None = None
    disk: str | None = None
    user: str | None = None
    workdir: str | None = None
    env: dict[str, str] = {}
    network: str | tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    requires: dict[str, str] = {}
    tenant: str | None = None
    ttl: str = "24h"

    def __hash__(self) -> int:
        return hash((self.template, self.image))


@sandboxenv(name="holdfast")
class HoldfastSandboxEnvironment(SandboxEnvironment):
    """One sample's VM, which is `sandbox`."""

    # One for all the tasks of a run, each of which has a `task_init` and a `task_cleanup`.
    _client: ClassVar[Client | None] = None
    _users: ClassVar[int] = 0
    _alive: ClassVar[set[AsyncSandbox]] = set()

    def __init__(self, sandbox: AsyncSandbox, config: HoldfastConfig) -> None:
        super().__init__()
        self.sandbox, self._config = sandbox, config

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return HoldfastConfig(**config)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        image, client = settle(config).image, cls._connect()
        if image is not None:
            await in_thread(lambda: client._template_of(image))
        cls._users += 1

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        cls._users -= 1
        if cls._users > 0 or (client := cls._client) is None:
            return
        left, cls._alive, cls._client = cls._alive, set(), None
        try:
            for sandbox in left:
                if cleanup:
                    await sandbox.destroy()
                else:
                    log.warning("kept %s; `inspect sandbox cleanup holdfast` ends it", sandbox.name)
        finally:
            await in_thread(client.close)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        settled, label = settle(config), re.sub(r"[^a-z0-9]+", "-", task_name.lower())[:30]
        sandbox = await cls._connect().async_sandbox(
            name=f"{PREFIX}{label}-{secrets.token_hex(6)}",
            idle="never",
            wait=WAIT,
            **settled.model_dump(exclude={"user", "workdir"}),
        )
        cls._alive.add(sandbox)
        if settled.user or settled.workdir:
            try:
                await check_setting(sandbox, settled)
            except BaseException:
                await sandbox.destroy()
                cls._alive.discard(sandbox)
                raise
        return {"default": cls(sandbox, settled)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            sandbox = environment.as_type(cls).sandbox
            await sandbox.destroy()
            cls._alive.discard(sandbox)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        with Client() as client:
            for sandbox in client.sandboxes():
                if id in (sandbox.name, sandbox.id) if id else sandbox.name.startswith(PREFIX):
                    client._ensure_cell()
                    sandbox.destroy()
                    print(f"destroyed {sandbox.name}")

    @classmethod
    def _connect(cls) -> Client:
        if cls._client is None:
            factor = os.environ.get("HOLDFAST_CPU_OVERCOMMIT", LOCAL_CPU_OVERCOMMIT)
            cls._client = Client(local={"cpu_overcommit": factor})
        return cls._client

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        user, folder = (
            user or self._config.user,
            self._resolve(cwd) if cwd else self._config.workdir,
        )
        pieces = self.sandbox.stream(
            cmd, stdin=input, workdir=folder, env=env, user=user, timeout=timeout
        )
        # As with Docker, what is over the limit loses its beginning.
        tails, ending = {"stdout": bytearray(), "stderr": bytearray()}, Exit(0, False, None)
        try:
            with as_inspect_expects(*cmd, folder, *(env or {}).values()):
                async with aclosing(pieces):
                    async for piece in pieces:
                        tails[piece.stream] += piece.data
                        del tails[piece.stream][: -SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE]
        except CommandError as error:
            ending = error.exit
        except BadCall as error:
            ending = Exit(NOT_RUNNABLE, False, str(error))
        stdout, stderr = (tail.decode(errors="replace") for tail in tails.values())
        if ending.timed_out:
            message = f"Command timed out after {timeout} seconds"
            raise SandboxTimeoutError(message, stdout + stderr or None, reason="command")
        if ending.not_runnable and ending.exit_code == NOT_EXECUTABLE:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        stderr = ending.not_runnable or stderr
        return ExecResult(ending.exit_code == 0, ending.exit_code, stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with as_inspect_expects(file):
            await self.sandbox.write(self._resolve(file), contents, user=user or self._config.user)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limits = SandboxEnvironmentLimits
        try:
            with as_inspect_expects(file):
                content = await self.sandbox.read_bytes(
                    self._resolve(file),
                    user=user or self._config.user,
                    limit=limits.MAX_READ_FILE_SIZE,
                )
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
            raise OutputLimitExceededError(limits.MAX_READ_FILE_SIZE_STR, None) from None
        return content.decode() if text else content

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        who, where = user or self._config.user, self._config.workdir
        words = ["holdfast", "sandbox", "shell", self.sandbox.name, *flags(user=who, workdir=where)]
        return SandboxConnection(type="holdfast", command=shlex.join(words))

    def default_polling_interval(self) -> float:
        return 0.2

    def _resolve(self, path: str) -> str:
        return posixpath.join(self._config.workdir or "", path)


@contextmanager
def as_inspect_expects(*texts: str | None) -> Iterator[None]:
    """Inspect tells the model of these errors. Any other would end the evaluation."""
    if any("\0" in text for text in texts if isinstance(text, str)):
        raise ValueError("embedded null byte")
    try:
        yield
    except BadCall:
        raise
    except (InputError, UnavailableError) as error:
        raise SandboxUnavailableError(str(error)) from None


async def check_setting(sandbox: AsyncSandbox, config: HoldfastConfig) -> None:
    """With a misspelt user or folder every command would fail, which looks like a weak model."""
    try:
        await sandbox.read_bytes(f"{config.workdir or '.'}/", user=config.user)
    except IsADirectoryError:
        pass
    except OSError as error:
        raise InputError(f"`workdir`: {error}\nhelp: name a folder that the image has") from None


def settle(config: SandboxEnvironmentConfigType | None) -> HoldfastConfig:
    """Text is an image if it has a `:` or a `/`, which no template's name has."""
    if isinstance(config, HoldfastConfig):
        return config
    if not isinstance(config, str) or re.search(r"(Dockerfile[^/]*|\.ya?ml)$", config):
        raise InputError(
            f"the `holdfast` sandbox needs a template or an image, and has {config!r}\n"
            'help: give `sandbox=("holdfast", "TEMPLATE")`; for a Dockerfile, build and name its image'
        )
    is_image = ":" in config or "/" in config
    return HoldfastConfig(image=config) if is_image else HoldfastConfig(template=config)
