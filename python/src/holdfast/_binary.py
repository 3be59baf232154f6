"""Finds the `holdfast` program, and turns Python's values into its arguments."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from importlib.metadata import version
from typing import TypeAlias

from ._errors import BinaryError, InputError

VERSION = version("holdfast")

# Seconds, or text such as "10m".
Duration: TypeAlias = float | timedelta | str
StrPath: TypeAlias = str | os.PathLike[str]

# Far above what `--version` takes from a cold disk.
VERSION_PATIENCE_SECONDS = 30

INSTALL = (
    f"help: install Holdfast {VERSION} with `sudo apt install ./holdfast_{VERSION}_*.deb`, or in "
    "its source with `cargo install --locked --path cli`; if it is not on PATH, set HOLDFAST_BINARY"
)


@dataclass(frozen=True)
class Binary:
    """The program, with the variables that lead it to a bucket and a cell."""

    path: str
    env: Mapping[str, str]

    @classmethod
    def find(cls, given: StrPath | None, env: Mapping[str, str]) -> "Binary":
        name = os.fspath(given or env.get("HOLDFAST_BINARY") or "holdfast")
        path = shutil.which(os.path.expanduser(name))
        if path is None:
            raise BinaryError(f"cannot find the program `{name}`\n{INSTALL}")
        check_release(path)
        return cls(os.path.abspath(path), env)


def check_release(path: str) -> None:
    try:
        said = subprocess.run(
            [path, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=VERSION_PATIENCE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BinaryError(f"cannot run {path}: {error}\n{INSTALL}") from None
    found = re.match(r"holdfast (\d+\.\d+\.)\S+", said.stdout.decode(errors="replace"))
    if found is None:
        cause = said.stderr.decode(errors="replace").strip()[:200] or "it is another program"
        raise BinaryError(f"{path} does not answer as Holdfast does: {cause}\n{INSTALL}")
    if not VERSION.startswith(found[1]):
        raise BinaryError(f"{path} is {found[0]}, and this package is {VERSION}\n{INSTALL}")


def flags(**options: object) -> list[str]:
    """Each value is joined to its flag, so that none can be taken for another flag."""
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool) or value is None:
            words += [flag] if value else []
        elif isinstance(value, Mapping):
            if any("=" in key for key in value):
                raise InputError(f"a name in `{name}` has a `=`\nhelp: choose another")
            words += [f"{flag}={key}={item}" for key, item in value.items()]
        elif isinstance(value, Iterable) and not isinstance(value, str):
            words += [f"{flag}={item}" for item in value]
        else:
            words.append(f"{flag}={value}")
    return words


def seconds(time: float | timedelta) -> float:
    number = time.total_seconds() if isinstance(time, timedelta) else time
    if not isinstance(number, int | float) or not 0 <= number < float("inf"):
        raise InputError(f"{time!r} is no length of time\nhelp: give 0 or more seconds")
    return number


def duration(time: Duration | None) -> str | None:
    return time if time is None or isinstance(time, str) else f"{round(seconds(time) * 1000)}ms"
