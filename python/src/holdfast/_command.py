"""A command in a sandbox: how it is asked for, and what comes of it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal, Self, TypedDict

from ._errors import BadCall, RefusedError

# Of stderr, in the text of a CommandError.
QUOTED_CHARS = 1000


class CommandOptions(TypedDict, total=False):
    user: str | int | None
    workdir: str | os.PathLike[str] | None
    env: Mapping[str, str] | None
    stdin: str | bytes | None
    timeout: float | timedelta | None


@dataclass(frozen=True)
class Output:
    """A piece of one stream. In `text`, a character that was split comes whole, with its end."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str


@dataclass(frozen=True)
class Exit:
    """As in a shell: 124 after a time-out, 126 or 127 if it could not start, 128 plus a signal."""

    exit_code: int
    timed_out: bool
    not_runnable: str | None


@dataclass(frozen=True)
class Completed(Exit):
    """In `stdout` and `stderr`, what is not UTF-8 is replaced."""

    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)
    truncated: bool

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    def __repr__(self) -> str:
        shown = f"stdout={self.stdout[:QUOTED_CHARS]!r}, stderr={self.stderr[:QUOTED_CHARS]!r}"
        late = ", timed_out=True" if self.timed_out else ""
        cause = f", not_runnable={self.not_runnable!r}" if self.not_runnable else ""
        return f"Completed(exit_code={self.exit_code}, {shown}{late}{cause})"

    def check(self) -> Self:
        """Raises CommandError unless it has succeeded."""
        if self.exit_code != 0:
            raise CommandError(self)
        return self


class CommandError(RefusedError):
    """A command in a sandbox did not succeed."""

    def __init__(self, exit: Exit) -> None:
        super().__init__(exit)
        self.exit = exit

    def __str__(self) -> str:
        how = "timed out" if self.exit.timed_out else f"exited with {self.exit.exit_code}"
        said = self.exit.stderr[-QUOTED_CHARS:].strip() if isinstance(self.exit, Completed) else ""
        return self.exit.not_runnable or f"the command {how}" + (f": {said!r}" if said else "")


def words_of(command: str | Sequence[str]) -> list[str]:
    words = ["sh", "-c", command] if isinstance(command, str) else list(command)
    if not words:
        raise BadCall("the command is empty\nhelp: give the program, and then its arguments")
    return [text_of(word, "command") for word in words]


def text_of(value: object, argument: str) -> str:
    """A number or a path is taken as written, as in a job."""
    if not isinstance(value, str | int | float | os.PathLike):
        raise BadCall(f"`{argument}` has a value of type {type(value).__name__}\nhelp: give text")
    return str(value)
