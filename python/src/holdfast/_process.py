"""Runs the binary. Its lines become values, its notices a log, and its failure an exception."""

import json
import logging
import os
import selectors
import subprocess
import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Sequence
from typing import IO, Any, TypeAlias

from ._binary import INSTALL, Binary
from ._errors import BinaryError, InputError, of_exit_status
from ._threads import raise_if_abandoned

Line: TypeAlias = dict[str, Any]

log = logging.getLogger("holdfast")

# How soon a thread notices that nobody waits for it any more.
LOOK_SECONDS = 0.05

# For an interrupted command to clear up. Then it is killed.
GRACE_SECONDS = 30

# An error is one line. Only a panic or a usage message has more.
MAX_COMPLAINT_LINES = 20


class Process:
    """One command. It has a session of its own, so that only Python hears Ctrl-C."""

    def __init__(
        self,
        binary: Binary,
        words: Sequence[str],
        stdin: IO[bytes] | int = subprocess.DEVNULL,
    ) -> None:
        try:
            self._child = subprocess.Popen(
                [binary.path, "--json", "--log-format=json", *words],
                env=binary.env,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise BinaryError(f"{binary.path} has gone\n{INSTALL}") from None
        except ValueError as error:
            raise InputError(f"bad argument: {error}\nhelp: give text with no NUL") from None
        self._unread: deque[Line] = deque()
        self._complaints: deque[str] = deque(maxlen=MAX_COMPLAINT_LINES)
        self._pipes = selectors.PollSelector()
        for pipe, take in (self._child.stdout, self._take), (self._child.stderr, self._hear):
            assert pipe is not None
            self._pipes.register(pipe, selectors.EVENT_READ, (pipe, bytearray(), take))

    def next_line(self, *, is_firm: bool = False) -> Line | None:
        """None once it has ended. A firm wait goes on when its thread is abandoned."""
        while not self._unread and self._pipes.get_map():
            if not is_firm:
                raise_if_abandoned()
            self._read_what_comes()
        return self._unread.popleft() if self._unread else None

    def check(self, allowed: Collection[int] = ()) -> None:
        """Raises what it has complained of. An `allowed` status is fine if it came without that."""
        status = self._child.wait()
        if status != 0 and (status not in allowed or self._complaints):
            silent = f"holdfast ended with status {status}, and did not say why"
            raise of_exit_status(status, "\n".join(self._complaints).strip() or silent)

    def stop(self) -> None:
        """Returns once it has ended. What it had printed can still be read."""
        self._child.terminate()
        deadline = time.monotonic() + GRACE_SECONDS
        while self._pipes.get_map() and time.monotonic() < deadline:
            self._read_what_comes()
        self.let_go()
        self._child.kill()
        self._child.wait()

    def let_go(self) -> None:
        """It runs on unheard."""
        for key in list(self._pipes.get_map().values()):
            self._close(key.data[0])

    def _read_what_comes(self) -> None:
        for key, _ in self._pipes.select(LOOK_SECONDS):
            (pipe, buffer, take), data = key.data, os.read(key.fd, 1 << 16)
            buffer += data
            if not data:
                self._close(pipe)
            elif b"\n" in data:
                *lines, buffer[:] = buffer.split(b"\n")
                for line in lines:
                    take(line)

    def _close(self, pipe: IO[bytes]) -> None:
        self._pipes.unregister(pipe)
        pipe.close()

    def _take(self, line: bytearray) -> None:
        self._unread.append(json.loads(line))

    def _hear(self, line: bytearray) -> None:
        try:
            said = json.loads(line)
            level, message = said["level"], said["message"]
        except (ValueError, TypeError, KeyError):
            # A bad flag is refused before there is a log.
            level, message = "error", line.decode(errors="replace").removeprefix("error: ")
            if message.startswith(("Usage:", "For more information")):
                return
        if level == "error":
            self._complaints.append(message)
        else:
            log.log(logging.WARNING if level == "warn" else logging.INFO, "%s", message)


def follow(
    binary: Binary, words: Sequence[str], allowed: Collection[int] = ()
) -> Generator[Line, None, None]:
    """Each line as it comes. Closing this ends the command."""
    process = Process(binary, words)
    try:
        while (line := process.next_line()) is not None:
            yield line
        process.check(allowed)
    finally:
        process.stop()


def call(
    binary: Binary,
    words: Sequence[str],
    *,
    stdin: IO[bytes] | int = subprocess.DEVNULL,
    is_firm: bool = False,
    undo: Callable[[Line], object] = lambda _: None,
) -> list[Line]:
    """Every line. An interruption stops the command, or lets a firm one finish.

    If this raises, `undo` gets each line that was printed all the same.
    """
    process, lines = Process(binary, words, stdin), []
    try:
        while (line := process.next_line(is_firm=is_firm)) is not None:
            lines.append(line)
        process.check()
        return lines
    except BaseException:
        if not is_firm:
            process.stop()
        while (line := process.next_line(is_firm=True)) is not None:
            lines.append(line)
        process.stop()
        for line in lines:
            undo(line)
        raise
