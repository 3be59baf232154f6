"""A long-lived sandbox, for code that blocks."""

import asyncio
from collections.abc import Generator, Sequence
from typing import Self, Unpack

from ._binary import StrPath
from ._command import CommandOptions, Completed, Output
from ._handle import Handle
from ._sandbox import MAX_FILE_BYTES, AsyncSandbox
from ._threads import background_loop, block_on


class Sandbox:
    """As a context manager, it is destroyed when the block ends. Ctrl-C kills a command."""

    def __init__(self, handle: Handle) -> None:
        self._handle, self._async = handle, AsyncSandbox(handle)
        self.id, self.name = handle.id, handle.name

    def __repr__(self) -> str:
        return f"Sandbox({self.name!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def exec(self, command: str | Sequence[str], **options: Unpack[CommandOptions]) -> Completed:
        """Runs a list of words, or a line for `sh`. However it ends, that is no exception."""
        return block_on(self._async.exec(command, **options))

    def stream(
        self, command: str | Sequence[str], **options: Unpack[CommandOptions]
    ) -> Generator[Output, None, None]:
        """Its output as it comes, and then CommandError if it failed. Closing this kills it."""
        pieces = self._async.stream(command, **options)
        try:
            while (piece := block_on(anext(pieces, None))) is not None:
                yield piece
        finally:
            # The garbage collector may get here, on the loop's own thread, so nothing may wait.
            asyncio.run_coroutine_threadsafe(pieces.aclose(), background_loop())

    def read_bytes(
        self, path: StrPath, *, user: str | None = None, limit: int = MAX_FILE_BYTES
    ) -> bytes:
        """It raises what `open` would, and for more than `limit` bytes an OSError with EFBIG."""
        return block_on(self._async.read_bytes(path, user=user, limit=limit))

    def read_text(
        self, path: StrPath, *, user: str | None = None, limit: int = MAX_FILE_BYTES
    ) -> str:
        """As UTF-8, with its line ends as they are."""
        return block_on(self._async.read_text(path, user=user, limit=limit))

    def write(self, path: StrPath, content: str | bytes, *, user: str | None = None) -> None:
        """Replaces the file whole, and makes its folders."""
        block_on(self._async.write(path, content, user=user))

    def fork(self, count: int = 1) -> list["Sandbox"]:
        """Independent copies, with its processes. One that has no room yet waits at its first use."""
        return [Sandbox(copy) for copy in self._handle.fork(count)]

    def hibernate(self) -> None:
        """Frees its CPUs and memory. The next command or transfer wakes it."""
        self._handle.hibernate()

    def state(self) -> str:
        return self._handle.state()

    def destroy(self) -> None:
        """Doing it again is harmless."""
        self._handle.destroy()
