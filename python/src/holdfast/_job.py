"""A job that has been submitted."""

import sys
import warnings
from base64 import b64decode
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Any, Self

from ._binary import Binary, Duration, StrPath, duration, flags
from ._local import LocalCell
from ._process import Line, call, follow

if TYPE_CHECKING:
    import pyarrow

# `wait` exits with this if some tasks did not succeed, which here is an answer.
SOME_FAILED = 1

# It fits 80 columns.
BAR = "{desc} |{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}{postfix}]"


@dataclass(frozen=True)
class Status:
    """How far a job is. `outcomes` counts every outcome, also those that no task had."""

    state: str
    tasks: int
    finished: int
    running: int
    outcomes: Mapping[str, int]

    @property
    def succeeded(self) -> int:
        return self.outcomes["succeeded"]

    @property
    def is_over(self) -> bool:
        return self.state in ("finished", "cancelled")


@dataclass(frozen=True)
class Result:
    """A task's accepted result. `Job.table` has further columns."""

    task: str
    task_index: int
    attempt: int
    outcome: str
    reason: str | None
    exit_code: int | None
    stdout: str
    stdout_truncated: bool
    stderr: str
    stderr_truncated: bool
    worker: str | None
    started_at: datetime | None
    finished_at: datetime
    duration_ms: int | None
    cpu_used_seconds: float | None
    peak_memory_bytes: int | None

    @property
    def succeeded(self) -> bool:
        return self.outcome == "succeeded"


class Job:
    """As a context manager, it cancels what is unfinished when the block ends."""

    def __init__(self, binary: Binary, cell: LocalCell, name: str) -> None:
        self._binary, self._cell = binary, cell
        self.name = name

    def __repr__(self) -> str:
        return f"Job({self.name!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def status(self) -> Status:
        # Its one line comes before any complaint that the time is up.
        with closing(self._waiting("0s", progress=False)) as lines:
            return status_in(next(lines))

    def wait(self, timeout: Duration | None = None, *, progress: bool | None = None) -> Status:
        """Until every task has a result, of any outcome. Ctrl-C and `timeout` end only the waiting.

        By default there is a progress bar in a terminal and in a notebook.
        """
        status = self._see_to_a_cell()
        with (
            progress_bar(self.name, status, progress) as bar,
            closing(self._waiting(timeout, progress=True)) as lines,
        ):
            for status in map(status_in, lines):
                others = status.finished - status.succeeded
                bar.set_postfix_str(f"{others} failed" if others else "", refresh=False)
                bar.update(status.finished - bar.n)
                bar.refresh()
        return status

    def results(self, *, follow: bool = True) -> Generator[Result, None, None]:
        """Each result as it arrives, until the job is over; or without `follow`, those so far."""
        if follow:
            self._see_to_a_cell()
        with closing(self._following("results", *flags(follow=follow))) as lines:
            yield from map(result_in, lines)

    def table(self) -> "pyarrow.Table":
        """The results so far, with every column of the reports, in the order of the tasks."""
        import pyarrow.parquet

        with NamedTemporaryFile(prefix="holdfast-") as file:
            call(self._binary, ["results", *flags(parquet=file.name), "--", self.name])
            return pyarrow.parquet.read_table(file.name).sort_by("task_index")

    def logs(self, task: str) -> tuple[bytes, bytes]:
        """A task's exact stdout and stderr, of which a result has only the start."""
        [line] = call(self._binary, ["logs", "--", self.name, str(task)])
        return b64decode(line["stdout_base64"]), b64decode(line["stderr_base64"])

    def download(
        self, to: StrPath, task: str | None = None, *, overwrite: bool = False
    ) -> dict[str, Path]:
        """Writes each task's `outputs` into a folder of its own, and returns those by task."""
        names = [self.name] if task is None else [self.name, str(task)]
        words = ["download", *flags(to=to, overwrite=overwrite), "--", *names]
        return {line["task"]: Path(line["folder"]) for line in call(self._binary, words)}

    def cancel(self) -> None:
        """Finished tasks keep their results. `wait` returns once the others have stopped."""
        call(self._binary, ["cancel", "--", self.name], is_firm=True)

    def remove(self) -> None:
        """Deletes a finished job's results and files, and frees its name."""
        call(self._binary, ["remove", "--", self.name])

    def _see_to_a_cell(self) -> Status:
        status = self.status()
        if not status.is_over:
            self._cell.ensure()
        return status

    def _waiting(self, timeout: Duration | None, progress: bool) -> Generator[Line, None, None]:
        return self._following("wait", *flags(timeout=duration(timeout), progress=progress))

    def _following(self, *words: str) -> Generator[Line, None, None]:
        return follow(self._binary, [*words, "--", self.name], [SOME_FAILED])


def status_in(line: Line) -> Status:
    return Status(*(line[field.name] for field in fields(Status)))


def result_in(line: Line) -> Result:
    values = {field.name: line[field.name] for field in fields(Result)}
    for name in "started_at", "finished_at":
        values[name] = values[name] and datetime.fromisoformat(values[name])
    return Result(**values)


def progress_bar(name: str, status: Status, is_wanted: bool | None) -> Any:
    with warnings.catch_warnings():
        # A notebook without ipywidgets gets a bar of text, which is no cause for alarm.
        warnings.simplefilter("ignore")
        from tqdm.auto import tqdm
    if is_wanted is None:
        is_wanted = "ipykernel" in sys.modules or sys.stderr.isatty()
    return tqdm(
        desc=name,
        total=status.tasks,
        initial=status.finished,
        bar_format=BAR,
        disable=not is_wanted,
    )
