"""Reads a Holdfast bucket's reports with pyarrow, each row once, as `holdfast views` does.

As a script, it prints JSON Lines:

    python holdfast_reports.py s3://BUCKET results --columns job,task,outcome
    python holdfast_reports.py FOLDER usage --by tenant,day
"""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from pathlib import PurePosixPath
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs

# Enough to hide a cloud's latency.
CONCURRENT_READS = 16

# Each try is overtaken only by a compaction, or by a rewrite of the very file that it reads.
MAX_TRIES = 5

T = TypeVar("T")


@dataclass(frozen=True)
class Layout:
    """How the copies of a table's rows are told from other rows."""

    time: str
    """The column that puts a row into a day."""
    identity: tuple[str, ...]
    """What tells a row from the others of its day and cell."""
    best: tuple[str, ...]
    """Of the rows with one identity, the one that is highest in these counts."""


LAYOUTS = {
    "results": Layout("finished_at", ("job_id", "task_index"), ("attempt",)),
    "attempts": Layout("finished_at", ("job_id", "sandbox_id"), ("attempt",)),
    "events": Layout("occurred_at", ("occurred_at", "event_id"), ("run_ms",)),
    "usage": Layout("period_start", ("period_start", "sandbox_id"), ("billed_ms",)),
    "capacity": Layout(
        "period_start", ("worker", "period_start"), ("period_seconds", "covered_seconds")
    ),
    "demand": Layout("period_start", ("period_start",), ("backlog_tasks",)),
}

# A status has these too, in the rows of its running sandboxes.
USAGE_COLUMNS = (
    *("sandbox_id", "period_start", "billed_ms", "run_ms", "reserved_cpus", "reserved_memory_mib"),
    *("tenant", "job", "job_id", "task_index", "cell", "worker"),
)


class ReportsError(Exception):
    """The reports cannot be read. The text ends with a line of help."""


@dataclass(frozen=True)
class Reports:
    """The reports of every cell of one bucket, on any of pyarrow's file systems."""

    filesystem: fs.FileSystem
    root: str

    @classmethod
    def open(cls, bucket: str) -> "Reports":
        """Of a folder, or of `s3://BUCKET[/PREFIX]` with the `AWS_*` variables."""
        if bucket.startswith("s3://"):
            reports = cls(_s3(), bucket.removeprefix("s3://").rstrip("/"))
        elif "://" in bucket:
            raise ReportsError(
                "this opens only folders and s3://\n"
                "help: for another store, pass its pyarrow file system to Reports()"
            )
        else:
            reports = cls(fs.LocalFileSystem(), os.path.abspath(bucket))
        marker = reports.filesystem.get_file_info(f"{reports.root}/holdfast.json")
        if marker.type != fs.FileType.File:
            raise ReportsError(f"{bucket} has no holdfast.json\nhelp: check the bucket's name")
        return reports

    def read(
        self, name: str, columns: Sequence[str] | None = None, since: date = date.min
    ) -> pa.Table:
        """One of `LAYOUTS` from a day on, with the column `day`, in UTC. It must fit in memory.

        A table that has never had a file has no columns either.
        """
        layout = LAYOUTS[name]
        needed = {"cell", layout.time, *layout.identity, *layout.best, "log", "segment"}
        wanted = None if columns is None else needed.union(columns)
        rows = _retry(lambda: self._copies(name, wanted, since), FileNotFoundError)
        if not rows.column_names:
            return rows
        rows = rows.append_column("day", rows[layout.time].cast(pa.date32()))
        rows = _best_of_each(rows.filter(pc.field("day") >= since), layout)
        if name == "capacity":
            rows = _without_minutes_that_are_rolled_up(rows)
        # That one is for the event feed, and only merged files fill it in.
        known = [it for it in rows.column_names if it != "merged_in"]
        if unknown := set(columns or ()).difference(known):
            raise ReportsError(f"{name} has no column {min(unknown)}\nhelp: check its spelling")
        return rows.select(known if columns is None else list(columns))

    def _copies(self, name: str, columns: set[str] | None, since: date) -> pa.Table:
        """Reads in the order in which a row moves, so that none slips past."""
        parts = []
        if name == "usage":
            kept = {it for it in USAGE_COLUMNS if columns is None or it in columns}
            statuses = self._load(self._glob("status", "*/*.parquet"), kept)
            parts += [it.filter(~pc.field("sandbox_id").is_null()) for it in statuses]
        fresh = self._load(self._glob(name, "*/*/*.parquet"), columns)
        if name == "results":
            catalogs = self._load(self._glob("catalog", "*/current.parquet"), None)
            void_below = {
                row["log"]: row["void_below_segment"] for it in catalogs for row in it.to_pylist()
            }
            fresh = [it for it in fresh if not _is_void(it, void_below)]
        merged = self._glob(name, "*/merged/day=*/*.parquet")
        merged = [it for it in merged if PurePosixPath(it).parent.name >= f"day={since}"]
        parts += fresh + self._load(merged, columns)
        return pa.concat_tables(parts, promote_options="default") if parts else pa.table({})

    def _glob(self, folder: str, pattern: str) -> list[str]:
        base = f"{self.root}/reports/{folder}"
        listing = self.filesystem.get_file_info(
            fs.FileSelector(base, recursive=True, allow_not_found=True)
        )
        below = (PurePosixPath(it.path.removeprefix(base)) for it in listing if it.is_file)
        return [f"{base}{it}" for it in below if it.match(f"/{pattern}")]

    def _load(self, paths: Iterable[str], columns: set[str] | None) -> list[pa.Table]:
        def read(path: str) -> pa.Table:
            with self.filesystem.open_input_file(path) as source:
                file = pq.ParquetFile(source)
                # A file of an earlier release lacks the columns that were added since.
                names = file.schema_arrow.names
                return file.read([it for it in names if columns is None or it in columns])

        def load(path: str) -> pa.Table:
            try:
                # A status or a catalog may be rewritten between two requests for its parts.
                return _retry(lambda: read(path), OSError, pa.ArrowInvalid)
            except FileNotFoundError:
                raise
            except (OSError, pa.ArrowInvalid) as error:
                raise ReportsError(
                    f"cannot read {path}: {error}\n"
                    "help: if it is damaged, `holdfast compact --verify` sets it aside"
                ) from error

        with ThreadPoolExecutor(CONCURRENT_READS) as pool:
            return list(pool.map(load, paths))


def billed(usage: pa.Table, by: Sequence[str]) -> pa.Table:
    """Adds up the table `usage` by some of its columns, as `holdfast usage` does."""
    if not usage.column_names:
        return usage
    if unknown := set(by).difference(usage.column_names):
        raise ReportsError(f"usage has no column {min(unknown)}\nhelp: check its spelling")
    usage = usage.filter(pc.field("billed_ms") > 0)
    milliseconds = usage["billed_ms"]
    # Whole numbers until the end, so that the sums are exact.
    amounts = {
        "seconds": (milliseconds, 1e3),
        "reserved_cpu_seconds": (pc.multiply_checked(milliseconds, usage["reserved_cpus"]), 1e3),
        "reserved_gib_seconds": (
            pc.multiply_checked(milliseconds, usage["reserved_memory_mib"]),
            1024e3,
        ),
    }
    rows = usage.select(list(by))
    for name, (amount, _) in amounts.items():
        rows = rows.append_column(name, amount)
    sums = rows.group_by(list(by)).aggregate([(name, "sum") for name in amounts])
    totals = sums.select(list(by))
    for name, (_, unit) in amounts.items():
        total = sums[f"{name}_sum"].cast(pa.float64(), safe=False)
        totals = totals.append_column(name, pc.divide(total, pa.scalar(unit)))
    return totals.sort_by([(name, "ascending") for name in by])


def _s3() -> fs.FileSystem:
    """Takes only explicit keys. Without them, the SDK would call the cloud's metadata address."""
    key, secret = os.getenv("AWS_ACCESS_KEY_ID"), os.getenv("AWS_SECRET_ACCESS_KEY")
    if not key or not secret:
        raise ReportsError(
            "there are no keys for S3\n"
            "help: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "or pass a file system of your own to Reports()"
        )
    return fs.S3FileSystem(
        access_key=key,
        secret_key=secret,
        session_token=os.getenv("AWS_SESSION_TOKEN"),
        region=os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION") or "us-east-1",
        endpoint_override=os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL"),
    )


def _retry(work: Callable[[], T], *passing: type[Exception]) -> T:
    for _ in range(MAX_TRIES - 1):
        try:
            return work()
        except passing:
            continue
    return work()


def _is_void(segment: pa.Table, void_below: dict[str, int]) -> bool:
    """Whether it was written, by a worker that had been declared lost, where one was merged."""
    if not segment.num_rows or "log" not in segment.column_names:
        return False
    (row,) = segment.slice(0, 1).select(["log", "segment"]).to_pylist()
    return row["log"] in void_below and bool(row["segment"] < void_below[row["log"]])


def _numbered(rows: pa.Table, columns: Sequence[str]) -> pa.Table:
    numbers = pa.array(range(rows.num_rows), pa.int64())
    return rows.select(list(columns)).append_column("row", numbers)


def _best_of_each(rows: pa.Table, layout: Layout) -> pa.Table:
    identity = ["day", "cell", *layout.identity]
    keys = _numbered(rows, [*identity, *layout.best])
    keys = keys.sort_by([(name, "descending") for name in layout.best])
    best = keys.group_by(identity, use_threads=False).aggregate([("row", "first")])
    return rows.take(best["row_first"])


def _without_minutes_that_are_rolled_up(rows: pa.Table) -> pa.Table:
    keys = _numbered(rows, ["cell", "worker", "period_seconds"])
    keys = keys.append_column("hour", pc.floor_temporal(rows["period_start"], unit="hour"))
    hour = ["cell", "worker", "hour"]
    keys = keys.join(keys.group_by(hour).aggregate([("period_seconds", "max")]), hour)
    longest = keys.filter(pc.field("period_seconds") == pc.field("period_seconds_max"))
    return rows.take(longest["row"])


def main() -> int:
    """Returns the exit status."""
    parser = argparse.ArgumentParser(description="Prints a table of reports as JSON Lines.")
    parser.add_argument("bucket", help="a folder, or s3://BUCKET")
    parser.add_argument("table", choices=LAYOUTS)
    parser.add_argument("--since", type=date.fromisoformat, default=date.min, metavar="DAY")
    shape = parser.add_mutually_exclusive_group()
    shape.add_argument("--columns", type=lambda text: text.split(","), help="only these")
    shape.add_argument("--by", type=lambda text: text.split(","), help="add usage up by these")
    given = parser.parse_args()
    if given.by and given.table != "usage":
        parser.error("--by adds up only usage")
    try:
        rows = Reports.open(given.bucket).read(given.table, given.columns, given.since)
        rows = billed(rows, given.by) if given.by else rows
    except (ReportsError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 4
    for batch in rows.to_batches():
        for row in batch.to_pylist():
            print(json.dumps(row, default=lambda moment: moment.isoformat()))
    return 0


if __name__ == "__main__":
    sys.exit(main())
