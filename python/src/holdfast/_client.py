"""The way to one bucket or fleet, and the owner of what a script leaves behind."""

import atexit
import hashlib
import os
import re
import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Self, TypedDict, Unpack

from ._binary import Binary, Duration, StrPath, duration, flags
from ._config import Namespace
from ._errors import Error, InputError, check_keywords
from ._handle import Handle
from ._job import Job
from ._job_file import JobSettings, JobText, Tasks, write_tasks
from ._local import LocalCell
from ._process import Line, call, log
from ._sandbox import Creation
from ._sync_sandbox import Sandbox


class SandboxSettings(TypedDict, total=False):
    """The flags of `holdfast sandbox create`, and `image` in place of a template."""

    image: StrPath | None
    name: str | None
    cpus: int | None
    memory: str | None
    disk: str | None
    ttl: Duration | None
    idle: Duration | None
    wait: Duration | None
    tenant: str | None
    env: Mapping[str, str] | None
    network: str | Sequence[str] | None
    secrets: Sequence[str] | None
    config: Sequence[str] | None
    requires: Mapping[str, str] | None


class Client:
    """It closes at the end of a `with` block, or else when Python exits.

    What is not given comes from the binary's variables, such as HOLDFAST_BUCKET. `local` is False
    to start no cell here, or that cell's flags, such as `{"cpus": 8}`.
    """

    def __init__(
        self,
        bucket: StrPath | None = None,
        *,
        fleet: StrPath | None = None,
        cell: str | None = None,
        local: bool | Mapping[str, object] = True,
        binary: StrPath | None = None,
    ) -> None:
        self._binary = Binary.find(binary, variables(bucket, fleet, cell))
        local_flags = flags(**local) if isinstance(local, Mapping) else [] if local else None
        self._cell = LocalCell(self._binary, local_flags)
        self._sandboxes: set[Handle] = set()
        self._jobs: list[Job] = []
        self._images: dict[str, str] = {}
        self._importing = threading.Lock()
        self._process = os.getpid()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Destroys its nameless sandboxes, and stops the local cell, with its nameless jobs."""
        if self._process != os.getpid():
            return
        chores = [it.destroy for it in list(self._sandboxes)] + [it.cancel for it in self._jobs]
        self._jobs.clear()
        try:
            for chore in chores:
                attempt(chore)
        finally:
            self._cell.stop()
            atexit.unregister(self.close)

    def build_template(
        self,
        name: str,
        source: StrPath,
        *,
        run: str | Sequence[str] = (),
        warm: str | None = None,
        network: str | Sequence[str] | None = None,
        arch: str | None = None,
        kernel: StrPath | None = None,
    ) -> None:
        """As `holdfast template build`. The same content again changes nothing."""
        how = flags(run=run, warm=warm, network=network, arch=arch, kernel=kernel)
        call(self._binary, ["template", "build", f"--from={source}", *how, "--", name])

    def submit(
        self,
        file: StrPath | None = None,
        *,
        tasks: Tasks | None = None,
        name: str | None = None,
        **settings: Unpack[JobSettings],
    ) -> Job:
        """Submits a job file, or the job that `settings` describe: all its tasks, or none.

        The same name and content again give the job that exists. With no name, it is always new.
        """
        if file is not None and settings:
            raise InputError(
                f"both a job file and `{min(settings)}` are given\n"
                "help: beside a file, give only `tasks` and `name`; a template goes in `template=`"
            )
        made_up = f"job-{secrets.token_hex(6)}"
        text = JobText({"name": made_up, **settings})
        with TemporaryDirectory(prefix="holdfast-") as folder, TemporaryFile() as stdin:
            scratch = Path(folder, "tasks")
            listed = None if tasks is None else write_tasks(tasks, scratch)
            stdin.write(text.encoded)
            stdin.seek(0)
            self._ensure_cell()
            # Beforehand, since Ctrl-C may come just as the job goes in.
            if self._cell.is_in_use and file is None and name is None:
                self._jobs.append(Job(self._binary, self._cell, made_up))
            words = ["submit", *flags(name=name, tasks=listed), "--", os.fspath(file or "-")]
            try:
                [line] = call(self._binary, words, stdin=stdin)
            except InputError as error:
                message = text.reword(str(error)).replace(f"{scratch}, line", f"{scratch}, row")
                raise InputError(message.replace(str(scratch), "`tasks`")) from None
        job = Job(self._binary, self._cell, line["job"])
        if self._cell.is_in_use:
            refuse_if_stalled(job, line)
        return job

    def job(self, name: str) -> Job:
        """One that was submitted earlier, by anyone."""
        job = Job(self._binary, self._cell, name)
        job.status()
        self._close_at_exit()
        return job

    def sandbox(self, template: str | None = None, **settings: Unpack[SandboxSettings]) -> Sandbox:
        """Returns when it can be used. A `name` alone finds one that exists."""
        return Sandbox(self._create(template, settings))

    def async_sandbox(
        self, template: str | None = None, **settings: Unpack[SandboxSettings]
    ) -> Creation:
        """The same, for `await` or `async with`."""
        return Creation(lambda: self._create(template, settings))

    def sandboxes(self) -> list[Sandbox]:
        """All that have not ended, whoever made them."""
        return [Sandbox(self._handle(line)) for line in call(self._binary, ["sandbox", "list"])]

    def config(
        self, namespace: str, *, region: str | None = None, cell: str | None = None
    ) -> Namespace:
        return Namespace(self._binary, namespace, region, cell)

    def _create(self, template: str | None, settings: SandboxSettings) -> Handle:
        check_keywords(settings, SandboxSettings, "setting")
        image = settings.get("image")
        if template is None and settings.keys() == {"name"}:
            self._ensure_cell()
            [line] = call(self._binary, ["sandbox", "wake", "--", str(settings["name"])])
            return self._handle(line)
        if (template is None) == (image is None):
            raise InputError("a sandbox needs a template or an `image`\nhelp: give one of them")
        how = {
            **settings,
            "template": template if image is None else self._template_of(os.fspath(image)),
            "image": None,
            "secret": settings.get("secrets"),
            "secrets": None,
            "ttl": duration(settings.get("ttl")),
            "idle": duration(settings.get("idle")),
            "wait": duration(settings.get("wait")),
        }
        self._ensure_cell()
        words = ["sandbox", "create", *flags(**how)]
        [line] = call(self._binary, words, undo=lambda it: self._handle(it).discard())
        handle = self._handle(line)
        if settings.get("name") is None:
            self._sandboxes.add(handle)
        return handle

    def _template_of(self, image: str) -> str:
        """It is built once for each client, so a tag that has moved is seen by the next."""
        with self._importing:
            source = os.path.abspath(image) if os.path.exists(image) else image
            if source not in self._images:
                label = re.sub(r"[^a-z0-9]+", "-", source.lower())[-40:].strip("-")
                name = f"image-{label}-{hashlib.sha256(os.fsencode(source)).hexdigest()[:8]}"
                # To `template build`, that would be a list of packages.
                self.build_template(name, re.sub(r"^debian:", "docker://debian:", source))
                self._images[source] = name
            return self._images[source]

    def _handle(self, line: Line) -> Handle:
        return Handle(self._binary, line, self._sandboxes, self._ensure_cell)

    def _ensure_cell(self) -> None:
        self._close_at_exit()
        self._cell.ensure()

    def _close_at_exit(self) -> None:
        atexit.unregister(self.close)
        atexit.register(self.close)


def variables(bucket: StrPath | None, fleet: StrPath | None, cell: str | None) -> dict[str, str]:
    """Its paths are absolute, since the script may change its folder."""
    env = dict(os.environ)
    if bucket is not None or fleet is not None:
        env.pop("HOLDFAST_BUCKET", None)
        env.pop("HOLDFAST_FLEET", None)
    for name, given in ("HOLDFAST_BUCKET", bucket), ("HOLDFAST_FLEET", fleet):
        if given is not None:
            env[name] = os.fspath(given)
        if env.get(name) and ":/" not in env[name]:
            env[name] = os.path.abspath(os.path.expanduser(env[name]))
    return env if cell is None else {**env, "HOLDFAST_CELL": cell}


def refuse_if_stalled(job: Job, line: Line) -> None:
    """No other worker will join a local cell, so what this one cannot run would wait for ever."""
    for found in line["problems"]:
        if found["kind"] == "stalled_backlog":
            job.cancel()
            job.wait(progress=False)
            job.remove()
            raise InputError(
                f"the local cell cannot run the job: {found['problem'].partition(' waits: ')[2]}\n"
                "help: ask for less, or give `Client(local=…)` the `cpus`, `memory`, `label` or `secret`"
            )


def attempt(chore: Callable[[], None]) -> None:
    try:
        chore()
    except InputError:
        # It has been removed, or was never submitted.
        pass
    except Error as error:
        log.warning("could not clear up: %s", error)
