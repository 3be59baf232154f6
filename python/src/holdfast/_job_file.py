"""Writes a job's settings and tasks as the files that the binary reads. Only that judges them."""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypedDict, runtime_checkable
from uuid import UUID

from ._binary import Duration, StrPath, duration
from ._errors import InputError


class JobSettings(TypedDict, total=False):
    """The keys of a job file."""

    template: str
    image: StrPath
    arch: str
    count: int
    id: str
    command: Sequence[str]
    entrypoint: Sequence[str]
    workdir: str
    user: str
    stdin: str
    env: Mapping[str, str]
    files: Mapping[str, str]
    inputs: Sequence[StrPath] | Mapping[str, StrPath]
    outputs: str | Sequence[str]
    cpus: int | str
    memory: str
    disk: str
    timeout: Duration
    retries: int
    network: str | Mapping[str, Sequence[str]]
    secrets: Sequence[str]
    config: Sequence[str]
    tenant: str
    priority: int
    max_parallel: int
    requires: Mapping[str, str]
    tier: str
    prestart: bool
    region: str | Sequence[str]
    cell: str | Sequence[str]


@runtime_checkable
class Frame(Protocol):
    """A table of pandas, Polars, pyarrow, DuckDB or any other that speaks Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Tasks: TypeAlias = StrPath | Frame | Iterable[Mapping[str, Any]]


class JobText:
    """TOML with a key on each line, so that an error's line gives the argument."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        given = {key: value for key, value in settings.items() if value is not None}
        if "timeout" in given:
            given["timeout"] = duration(given["timeout"])
        self._keys = list(given)
        lines = (f"{toml(key, key)} = {toml(value, key)}\n" for key, value in given.items())
        # The binary names the line of what is not UTF-8.
        self.encoded = "".join(lines).encode(errors="surrogatepass")

    def reword(self, message: str) -> str:
        def argument(found: re.Match[str]) -> str:
            return f"`{self._keys[int(found[1]) - 1]}`" if found[1] else "the job"

        return re.sub(r"standard input(?:, line (\d+))?(?=[:)])", argument, message)


def toml(value: object, key: str) -> str:
    match value:
        case os.PathLike():
            return toml(os.fspath(value), key)
        case str() | int() | float():
            # TOML has JSON's escapes, and wants one more.
            return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
        case Mapping():
            pairs = (f"{toml(str(name), key)} = {toml(item, key)}" for name, item in value.items())
            return "{" + ", ".join(pairs) + "}"
        case list() | tuple():
            return "[" + ", ".join(toml(item, key) for item in value) + "]"
    raise InputError(
        f"`{key}` cannot hold a value of type {type(value).__name__}\n"
        "help: give text, a number, a list or a dict"
    )


def write_tasks(tasks: Tasks, path: Path) -> StrPath:
    """Returns where the list is. No more than a row, or a frame's batch, is copied in memory."""
    if isinstance(tasks, str | os.PathLike):
        return tasks
    if isinstance(tasks, Frame):
        write_frame(tasks, path)
        return path
    if isinstance(tasks, Mapping) or not isinstance(tasks, Iterable):
        raise InputError(
            f"`tasks` is of type {type(tasks).__name__}\n"
            "help: give a list of dicts, a data frame or a path; for a number of tasks, `count`"
        )
    with path.open("w", encoding="ascii") as file:
        for number, row in enumerate(tasks, 1):
            try:
                if not isinstance(row, Mapping):
                    raise TypeError(f"it is of type {type(row).__name__}")
                file.write(json.dumps({key: cell(key, it) for key, it in row.items()}) + "\n")
            except (TypeError, ValueError, RecursionError) as error:
                raise InputError(
                    f"`tasks`, row {number}: {error}\nhelp: give a dict of values that JSON has"
                ) from None
    return path


def write_frame(frame: Frame, path: Path) -> None:
    import pyarrow
    import pyarrow.parquet

    try:
        batches = pyarrow.RecordBatchReader.from_stream(frame)
        with pyarrow.parquet.ParquetWriter(path, batches.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
    except (pyarrow.ArrowException, ValueError) as error:
        raise InputError(
            f"`tasks` is no table that Arrow can hold: {error}\n"
            "help: give each column one type and a name of its own, or leave it out"
        ) from None


def cell(column: str, value: object) -> object:
    try:
        return plain(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"in `{column}`, {error}") from None


def plain(value: Any) -> Any:
    """As JSON has it. pandas has three ways to say null, which is an error only where it is used."""
    match value:
        case float() if not math.isfinite(value):
            return None
        case None | str() | int() | float():
            return value
        case Mapping():
            return {key: plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case date() | time():
            # pandas' NaT is a date, and the only one that differs from itself.
            return value.isoformat() if value == value else None
        case timedelta():
            return duration(value)
        case Decimal() | UUID() | os.PathLike():
            return str(value)
        case bytes():
            return value.decode()
        case _ if type(value).__name__ == "NAType":
            return None
        case _ if hasattr(value, "tolist"):
            return plain(value.tolist())
    raise TypeError(f"it has a value of type {type(value).__name__}")
