"""Run untrusted tasks in fresh QEMU VMs. `Client` is the way in."""

from ._binary import VERSION as __version__
from ._client import Client
from ._command import CommandError, Completed, Exit, Output
from ._config import ConfigFile, Namespace, Revision
from ._errors import (
    BinaryError,
    Error,
    InputError,
    RefusedError,
    TimedOutError,
    UnavailableError,
)
from ._job import Job, Result, Status
from ._sandbox import AsyncSandbox
from ._sync_sandbox import Sandbox

__all__ = [
    "AsyncSandbox",
    "BinaryError",
    "Client",
    "CommandError",
    "Completed",
    "ConfigFile",
    "Error",
    "Exit",
    "InputError",
    "Job",
    "Namespace",
    "Output",
    "RefusedError",
    "Result",
    "Revision",
    "Sandbox",
    "Status",
    "TimedOutError",
    "UnavailableError",
    "__version__",
]
