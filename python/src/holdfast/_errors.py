"""One type for each way in which the binary can fail."""

from collections.abc import Iterable


class Error(Exception):
    """Any failure of Holdfast's. Its text gives the cause, and then usually a line of help."""


class RefusedError(Error):
    """A definite no, such as a stale edit."""


class InputError(Error, ValueError):
    """A bad argument, job or name. Trying again will not help."""


class BadCall(InputError):
    """A command or a path that no guest could be given. The sandbox itself is well."""


class TimedOutError(Error, TimeoutError):
    """The waiting has ended, and not what was waited for."""


class UnavailableError(Error):
    """Holdfast could not do the work: no bucket, no QEMU, or a sandbox that is lost."""


class BinaryError(Error):
    """The `holdfast` program is missing, or of another release than this package."""


def of_exit_status(status: int, message: str) -> Error:
    return {1: RefusedError, 2: InputError, 3: TimedOutError}.get(status, UnavailableError)(message)


def check_keywords(given: Iterable[str], known: type, noun: str) -> None:
    """Python itself does not hold `**keywords` to their TypedDict."""
    names = known.__annotations__
    if unknown := set(given) - names.keys():
        raise InputError(f"no {noun} `{min(unknown)}`\nhelp: the {noun}s are {', '.join(names)}")
