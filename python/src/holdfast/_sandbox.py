"""A long-lived sandbox, for asyncio."""

import codecs
import errno
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from contextlib import aclosing
from typing import Any, Self, Unpack

from ._binary import StrPath, seconds
from ._channel import STREAMS, Channel
from ._command import CommandError, CommandOptions, Completed, Exit, Output, text_of, words_of
from ._errors import BadCall, InputError, check_keywords
from ._handle import Handle
from ._process import Line
from ._threads import in_thread

# A guest can print for ever. This is also what a task may.
MAX_OUTPUT_BYTES = 64 << 20

# And it can pass an endless device off as a file.
MAX_FILE_BYTES = 1 << 30


class AsyncSandbox:
    """As a context manager, it is destroyed when the block ends."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self.id, self.name = handle.id, handle.name

    def __repr__(self) -> str:
        return f"AsyncSandbox({self.name!r})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.destroy()

    async def exec(
        self, command: str | Sequence[str], **options: Unpack[CommandOptions]
    ) -> Completed:
        """Runs a list of words, or a line for `sh`. However it ends, that is no exception."""
        return await gather(self._command(command, options), MAX_OUTPUT_BYTES)

    async def stream(
        self, command: str | Sequence[str], **options: Unpack[CommandOptions]
    ) -> AsyncGenerator[Output, None]:
        """Its output as it comes, and then CommandError if it failed. Closing this kills it."""
        decoders = {it: codecs.getincrementaldecoder("utf-8")("replace") for it in STREAMS}
        async with aclosing(self._command(command, options).pieces()) as pieces:
            async for piece in pieces:
                if isinstance(piece, tuple):
                    yield Output(*piece, decoders[piece[0]].decode(piece[1]))
                elif piece["exit_code"] != 0:
                    raise CommandError(Exit(*ending_in(piece)))

    async def read_bytes(
        self, path: StrPath, *, user: str | None = None, limit: int = MAX_FILE_BYTES
    ) -> bytes:
        """It raises what `open` would, and for more than `limit` bytes an OSError with EFBIG."""
        return await self._transfer("read", path, user, b"", limit)

    async def read_text(
        self, path: StrPath, *, user: str | None = None, limit: int = MAX_FILE_BYTES
    ) -> str:
        """As UTF-8, with its line ends as they are."""
        return (await self.read_bytes(path, user=user, limit=limit)).decode()

    async def write(self, path: StrPath, content: str | bytes, *, user: str | None = None) -> None:
        """Replaces the file whole, and makes its folders."""
        await self._transfer("write", path, user, encoded(content), MAX_OUTPUT_BYTES)

    async def fork(self, count: int = 1) -> list["AsyncSandbox"]:
        """Independent copies, with its processes. One that has no room yet waits at its first use."""
        copies = await in_thread(
            lambda: self._handle.fork(count), lambda made: list(map(Handle.destroy, made))
        )
        return [AsyncSandbox(copy) for copy in copies]

    async def hibernate(self) -> None:
        """Frees its CPUs and memory. The next command or transfer wakes it."""
        await in_thread(self._handle.hibernate)

    async def state(self) -> str:
        return await in_thread(self._handle.state)

    async def destroy(self) -> None:
        """Once begun, it is done even if the task is cancelled. Doing it again is harmless."""
        await in_thread(self._handle.destroy)

    def _command(self, command: str | Sequence[str], options: CommandOptions) -> Channel:
        check_keywords(options, CommandOptions, "option")
        timeout, user, workdir = options.get("timeout"), options.get("user"), options.get("workdir")
        call = {
            "command": words_of(command),
            "env": {name: text_of(it, "env") for name, it in (options.get("env") or {}).items()},
            "user": None if user is None else text_of(user, "user"),
            "workdir": None if workdir is None else text_of(workdir, "workdir"),
            "timeout_seconds": None if timeout is None else seconds(timeout),
        }
        return Channel(self._handle, "exec", call, encoded(options.get("stdin") or b""))

    async def _transfer(
        self, verb: str, path: StrPath, user: str | None, content: bytes, limit: int
    ) -> bytes:
        name = os.fspath(path)
        channel = Channel(self._handle, "files", {verb: name, "user": user}, content)
        try:
            done = await gather(channel, limit, is_strict=True)
        except OverflowError:
            raise OSError(errno.EFBIG, f"File is over the limit of {limit} bytes", name) from None
        if done.not_runnable:
            raise BadCall(f"cannot {verb} `{name}`: {done.not_runnable}")
        if done.exit_code != 0:
            is_plain = done.exit_code != errno.EIO and done.exit_code in errno.errorcode
            cause = os.strerror(done.exit_code) if is_plain else done.stderr.strip()
            raise OSError(done.exit_code if is_plain else errno.EIO, cause, name)
        return done.stdout_bytes


class Creation:
    """Await it for a sandbox, or enter it with `async with`."""

    def __init__(self, create: Callable[[], Handle]) -> None:
        self._create = create

    def __await__(self) -> Generator[Any, None, AsyncSandbox]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncSandbox:
        self._sandbox = AsyncSandbox(await in_thread(self._create, Handle.discard))
        return self._sandbox

    def __aexit__(self, *_: object) -> Awaitable[None]:
        return self._sandbox.destroy()


async def gather(channel: Channel, limit: int, *, is_strict: bool = False) -> Completed:
    """Keeps the first `limit` bytes of each stream. If strict, more of stdout ends the call."""
    kept, truncated = {it: bytearray() for it in STREAMS}, False
    async with aclosing(channel.pieces()) as pieces:
        async for piece in pieces:
            if not isinstance(piece, tuple):
                ending = ending_in(piece)
                continue
            (stream, data), room = piece, limit - len(kept[piece[0]])
            if len(data) > room and is_strict and stream == "stdout":
                raise OverflowError
            kept[stream] += data[:room]
            truncated |= len(data) > room
    return Completed(*ending, bytes(kept["stdout"]), bytes(kept["stderr"]), truncated)


def ending_in(line: Line) -> tuple[int, bool, str | None]:
    return line["exit_code"], line["timed_out"], line["not_runnable"]


def encoded(content: str | bytes) -> bytes:
    if isinstance(content, str):
        return content.encode()
    if not isinstance(content, bytes | bytearray | memoryview):
        raise InputError(
            f"cannot send a value of type {type(content).__name__}\nhelp: give text or bytes"
        )
    return bytes(content)
