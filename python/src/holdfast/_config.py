"""Configuration: in the bucket, and in the file that a node's agent keeps."""

import json
import os
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import MappingProxyType
from typing import Any

from ._binary import Binary, Duration, StrPath, duration, flags
from ._errors import InputError, UnavailableError
from ._process import call, log

NO_DEFAULT: Any = object()

# How the binary begins that error.
NO_NAMESPACE = "there is no namespace"

# A namespace has at most 8 MiB, so a larger file is not an agent's.
MAX_FILE_BYTES = 32 << 20


@dataclass(frozen=True)
class Revision:
    """A namespace's values. `number` is the latest revision, for `if_revision`."""

    number: int
    values: Mapping[str, Any]


class Namespace:
    """With a `region` or a `cell`, it reads as a node there does, and its edits are overrides."""

    def __init__(self, binary: Binary, name: str, region: str | None, cell: str | None) -> None:
        self._binary, self._place = binary, flags(region=region, cell=cell)
        self.name = name

    def __repr__(self) -> str:
        return f"Namespace({self.name!r})"

    def read(self) -> Revision:
        """One that does not exist yet is empty, at revision 0."""
        try:
            [line] = call(self._binary, ["config", "get", *self._place, "--", self.name])
        except InputError as error:
            if not str(error).startswith(NO_NAMESPACE):
                raise
            return Revision(0, {})
        return Revision(line["latest_revision"], line["values"])

    def get(self, key: str, default: Any = NO_DEFAULT) -> Any:
        """With no `default`, a missing key is a KeyError."""
        values = self.read().values
        return values[key] if default is NO_DEFAULT else values.get(key, default)

    def set(
        self,
        key: str,
        value: object,
        *,
        if_revision: int | None = None,
        ttl: Duration | None = None,
        message: str | None = None,
    ) -> int:
        """Returns the new revision. If `if_revision` is not the latest, it raises RefusedError."""
        try:
            text = json.dumps(value, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"the value of `{key}`: {error}\nhelp: give what JSON has") from None
        with NamedTemporaryFile("w", prefix="holdfast-value-", suffix=".json") as file:
            print(text, file=file, flush=True)
            how = flags(file=file.name, if_revision=if_revision, ttl=duration(ttl), message=message)
            return self._edit("set", how, key)

    def unset(self, key: str, *, if_revision: int | None = None, message: str | None = None) -> int:
        """Returns the new revision."""
        return self._edit("unset", flags(if_revision=if_revision, message=message), key)

    def _edit(self, verb: str, how: list[str], key: str) -> int:
        [line] = call(self._binary, ["config", verb, *self._place, *how, "--", self.name, key])
        return int(line["revision"])


class ConfigFile(Mapping[str, Any]):
    """Follows the file of `holdfast config sync`. It needs neither the binary nor the bucket."""

    def __init__(self, path: StrPath) -> None:
        self._path, self._lock = Path(path).absolute(), threading.Lock()
        self._seen: tuple[int, ...] | None = None
        try:
            self._seen = fingerprint(self._path)
            self._latest = load(self._path)
        except (OSError, ValueError, RecursionError) as error:
            raise UnavailableError(
                f"cannot read {self._path}: {error}\n"
                "help: give the --out of a `holdfast config sync` that has had its first revision"
            ) from None

    def view(self) -> Mapping[str, Any]:
        """All of one revision. If the file goes or is damaged, the last good one stays."""
        with self._lock:
            seen, self._seen = self._seen, fingerprint(self._path)
            if self._seen != seen:
                try:
                    self._latest = load(self._path)
                except (OSError, ValueError, RecursionError) as error:
                    log.warning("keeping the last values of %s: %s", self._path, error)
            return self._latest

    def __getitem__(self, key: str) -> Any:
        return self.view()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.view())

    def __len__(self) -> int:
        return len(self.view())


def fingerprint(path: Path) -> tuple[int, ...] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino, found.st_ctime_ns, found.st_size


def load(path: Path) -> Mapping[str, Any]:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"it is over {MAX_FILE_BYTES >> 20} MiB")
    values = json.loads(content)
    if not isinstance(values, dict):
        raise ValueError("it is no JSON object")
    return MappingProxyType(values)
